"""Activation functions. Each is one elementwise operator."""

import math

import numpy as np

import te
import topi
from te.graph.operators.arithmetic import scalar_expm1
from te.graph.operators.common import (
    Scalar,
    elementwise,
    from_scalar_function,
)

relu, gelu = elementwise(topi.nn.relu), elementwise(topi.nn.gelu)


def scalar_softplus(x: Scalar) -> Scalar:
    return te.max(x, 0) + te.tir.log1p(te.exp(-te.abs(x)))


softplus = from_scalar_function(scalar_softplus)


@from_scalar_function
def affine(x: Scalar, slope: float, offset: float) -> Scalar:
    return x * slope + offset


@from_scalar_function
def scaled_softplus(x: Scalar, outer: float, inner: float) -> Scalar:
    return outer * scalar_softplus(x * inner)


@from_scalar_function
def scaled_tanh(x: Scalar, outer: float, inner: float) -> Scalar:
    return outer * te.tanh(x * inner)


@from_scalar_function
def leaky_relu(x: Scalar, slope: Scalar) -> Scalar:
    return te.if_then_else(x < 0, x * slope, x)


@from_scalar_function
def selu(x: Scalar, alpha: float, scale: float = 1.0) -> Scalar:
    return scale * te.if_then_else(x > 0, x, alpha * scalar_expm1(x))


@from_scalar_function
def celu(x: Scalar, alpha: float) -> Scalar:
    return te.max(x, 0) + te.min(alpha * scalar_expm1(x / alpha), 0)


@from_scalar_function
def thresholded_relu(x: Scalar, threshold: float) -> Scalar:
    return te.if_then_else(x > threshold, x, 0)


@from_scalar_function
def hard_sigmoid(x: Scalar, slope: float, offset: float) -> Scalar:
    return te.max(te.min(x * slope + offset, 1), 0)


@from_scalar_function
def hard_swish(x: Scalar) -> Scalar:
    return x * te.max(te.min(x * (1 / 6) + 0.5, 1), 0)


@from_scalar_function
def softsign(x: Scalar) -> Scalar:
    return x / (1 + te.abs(x))


@from_scalar_function
def mish(x: Scalar) -> Scalar:
    return x * te.tanh(scalar_softplus(x))


@from_scalar_function
def swish(x: Scalar, beta: float) -> Scalar:
    return x * te.sigmoid(x * beta)


@from_scalar_function
def shrink(x: Scalar, bias: float, threshold: float) -> Scalar:
    if "float" in x.dtype:
        return te.if_then_else(
            x < -threshold, x + bias, te.if_then_else(x > threshold, x - bias, 0)
        )
    # No float holds every integer of 64 bits.
    limits = np.iinfo(x.dtype)

    def exceeds(bound: float) -> Scalar:
        if not limits.min <= bound < limits.max:
            return te.const(bound < limits.min, "bool")
        return x > te.const(math.floor(bound), x.dtype)

    def plus(amount: float) -> Scalar:
        """Truncated toward zero, and wrapped."""
        whole = math.floor(amount)
        total = x + te.const(whole % 2**64, "uint64").astype(x.dtype)
        return total if whole == amount else total + (~exceeds(-whole - 1)).astype(x.dtype)

    is_low = ~exceeds(math.ceil(-threshold) - 1 if math.isfinite(threshold) else -threshold)
    zero = te.const(0, x.dtype)
    return te.if_then_else(
        is_low, plus(bias), te.if_then_else(exceeds(threshold), plus(-bias), zero)
    )
