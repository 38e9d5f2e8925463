"""Softmax and the norms. Only `batch_norm` applies a scale and a shift itself."""

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.reductions import log_sum_exp

softmax = operator(Kind.REDUCTION)(topi.nn.softmax)
lrn = operator(Kind.REDUCTION)(topi.nn.lrn)


@operator(Kind.REDUCTION)
def safe_softmax(x: te.Tensor, axis: int) -> te.Tensor:
    """A row that is all minus infinity gives zeros."""
    largest = topi.maximum(topi.max(x, axis, keepdims=True), te.min_value(x.dtype))
    terms = topi.exp(topi.subtract(x, largest))
    total = topi.maximum(topi.sum(terms, axis, keepdims=True), 1)
    result: te.Tensor = topi.multiply(terms, topi.divide(1, total))
    return result


@operator(Kind.REDUCTION)
def log_softmax(x: te.Tensor, axis: int) -> te.Tensor:
    """Unlike topi's, it keeps the digits of a result near 0."""
    shifted = topi.subtract(x, topi.max(x, axis, keepdims=True))
    result: te.Tensor = topi.subtract(shifted, log_sum_exp.define(shifted, (axis,)))
    return result


@operator(Kind.REDUCTION)
def layer_norm(x: te.Tensor, axes: Shape, epsilon: float) -> te.Tensor:
    return topi.nn.layer_norm(x, None, None, axes, epsilon)


@operator(Kind.REDUCTION)
def rms_norm(x: te.Tensor, axes: Shape, epsilon: float) -> te.Tensor:
    return topi.nn.rms_norm(x, None, axes, epsilon)


@operator(Kind.REDUCTION)
def group_norm(x: te.Tensor, groups: int, epsilon: float) -> te.Tensor:
    return topi.nn.group_norm(x, None, None, groups, epsilon=epsilon)


@operator(Kind.INJECTIVE)
def batch_norm(
    x: te.Tensor,
    scale: te.Tensor,
    shift: te.Tensor,
    mean: te.Tensor,
    variance: te.Tensor,
    epsilon: float,
) -> te.Tensor:
    """With given statistics, for the channels on axis 1."""
    return topi.nn.batch_norm(x, scale, shift, mean, variance, 1, epsilon)[0]
