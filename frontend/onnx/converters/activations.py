"""Activations. Each is one elementwise operator."""

import math

import numpy as np

import te
import topi
from te.frontend.graph.ir import Value
from te.frontend.onnx.converters.arithmetic import exp_minus_one
from te.frontend.onnx.converters.elements import Scalar, elementwise, formula
from te.frontend.onnx.converters.shapes import broadcast
from te.frontend.onnx.errors import Unsupported
from te.frontend.onnx.operation import Operation, converter

relu, gelu = elementwise(topi.nn.relu), elementwise(topi.nn.gelu)


def soft_plus(x: Scalar) -> Scalar:
    return te.max(x, 0) + te.tir.log1p(te.exp(-te.abs(x)))


@formula
def leaky_relu(x: Scalar, alpha: Scalar) -> Scalar:
    return te.if_then_else(x < 0, x * alpha, x)


@formula
def selu(x: Scalar, alpha: float, gamma: float = 1.0) -> Scalar:
    return gamma * te.if_then_else(x > 0, x, alpha * exp_minus_one(x))


@formula
def celu(x: Scalar, alpha: float) -> Scalar:
    return te.max(x, 0) + te.min(alpha * exp_minus_one(x / alpha), 0)


@formula
def thresholded_relu(x: Scalar, alpha: float) -> Scalar:
    return te.if_then_else(x > alpha, x, 0)


@formula
def hard_sigmoid(x: Scalar, alpha: float, beta: float) -> Scalar:
    return te.max(te.min(x * alpha + beta, 1), 0)


@formula
def hard_swish(x: Scalar) -> Scalar:
    return x * te.max(te.min(x * (1 / 6) + 0.5, 1), 0)


@formula
def softplus(x: Scalar) -> Scalar:
    return soft_plus(x)


@formula
def softsign(x: Scalar) -> Scalar:
    return x / (1 + te.abs(x))


@formula
def mish(x: Scalar) -> Scalar:
    return x * te.tanh(soft_plus(x))


@formula
def swish(x: Scalar, alpha: float) -> Scalar:
    return x * te.sigmoid(x * alpha)


@formula
def shrink(x: Scalar, bias: float, lambd: float) -> Scalar:
    if "float" in x.dtype:
        return te.if_then_else(x < -lambd, x + bias, te.if_then_else(x > lambd, x - bias, 0))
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

    is_low = ~exceeds(math.ceil(-lambd) - 1 if math.isfinite(lambd) else -lambd)
    zero = te.const(0, x.dtype)
    return te.if_then_else(is_low, plus(bias), te.if_then_else(exceeds(lambd), plus(-bias), zero))


# The operator, and the attributes that it takes as they are.
_ACTIVATIONS = {
    "Celu": (celu, ["alpha"]),
    "Elu": (selu, ["alpha"]),
    "Gelu": (gelu, ["approximate"]),
    "HardSigmoid": (hard_sigmoid, ["alpha", "beta"]),
    "HardSwish": (hard_swish, []),
    "LeakyRelu": (leaky_relu, ["alpha"]),
    "Mish": (mish, []),
    "Relu": (relu, []),
    "Selu": (selu, ["alpha", "gamma"]),
    "Shrink": (shrink, ["bias", "lambd"]),
    "Softplus": (softplus, []),
    "Softsign": (softsign, []),
    "Swish": (swish, ["alpha"]),
    "ThresholdedRelu": (thresholded_relu, ["alpha"]),
}


@converter(*_ACTIVATIONS, approximate=("none", "tanh"))
def _activation(op: Operation) -> Value:
    operator, names = _ACTIVATIONS[op.type]
    return op.call(operator, op.input(), **{name: op[name] for name in names})


@converter("PRelu")
def _parametric_relu(op: Operation) -> Value:
    x, slope = op.inputs()
    op.require(np.broadcast_shapes(x.shape, slope.shape) == x.shape, "the slope is too large")
    return op.call(leaky_relu, x, slope)


@converter("Dropout")
def _dropout(op: Operation) -> list[Value]:
    x, ratio = op.input(), op.optional(1)
    op.has_no_effect("ratio", "seed")
    if op.number(2, default=False) and (ratio is None or op.fixed(ratio).any()):
        raise Unsupported("Dropout in training mode, which is random")
    return [x, broadcast(op, op.constant(1, x.dtype if op.version < 10 else "bool"), x.shape)]
