"""Softmax and the norms."""

import math
from collections.abc import Sequence
from typing import Any

from te.frontend.torch.dynamo.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.sizes import Shape, Size, is_symbolic


def _rows(op: Operation, x: Value) -> Value:
    return op.widen(x if x.ndim else op.reshape(x, (1,)))


@converter("_softmax")
def _softmax(op: Operation, x: Value, dim: int, half_to_float: bool) -> Value:
    return op.call(ops.softmax, _rows(op, x), axis=dim % max(x.ndim, 1))


@converter("_safe_softmax")
def _safe_softmax(op: Operation, x: Value, dim: int, dtype: Any) -> Value:
    return op.call(ops.safe_softmax, _rows(op, x), axis=dim % max(x.ndim, 1))


@converter("_log_softmax")
def _log_softmax(op: Operation, x: Value, dim: int, half_to_float: bool) -> Value:
    return op.call(ops.log_softmax, _rows(op, x), axis=dim % max(x.ndim, 1))


def _affine(op: Operation, x: Value, weight: Value | None, bias: Value | None) -> Value:
    for operator, operand in (ops.multiply, weight), (ops.add, bias):
        x = x if operand is None else op.call(operator, x, op.widen(operand))
    return x


def _by_channel(op: Operation, x: Value, *parameters: Value | None) -> Value:
    return _affine(op, x, *(each and op.along(each, 1, x.ndim) for each in parameters))


def _standardized(op: Operation, x: Value, axes: Shape, epsilon: float) -> list[Value]:
    """With the mean, the reciprocal of the deviation, and the variance."""
    mean, variance = op.moments(x, axes)
    scale = op.call(ops.rsqrt, op.call(ops.add, variance, epsilon))
    return [op.call(ops.standardize, x, mean, scale), mean, scale, variance]


@converter("native_layer_norm")
def _layer_norm(
    op: Operation, x: Value, shape: Sequence[Size], weight: Any, bias: Any, epsilon: float
) -> list[Value]:
    x, axes = op.widen(x), tuple(range(x.ndim - len(shape), x.ndim))
    found, mean, scale, _ = _standardized(op, x, axes, epsilon)
    if not (op.wants(1) or op.wants(2)):
        found = op.call(ops.layer_norm, x, axes=axes, epsilon=epsilon)
    return [_affine(op, found, weight, bias), mean, scale]


@converter("native_group_norm")
def _group_norm(op: Operation, x: Value, weight: Any, bias: Any, *sizes: Any) -> list[Value]:
    batch, channels, pixels, groups, epsilon = sizes
    grouped = op.reshape(x := op.widen(x), (batch, groups, channels // groups * pixels))
    found, mean, scale, _ = _standardized(op, grouped, (2,), epsilon)
    if not (op.wants(1) or op.wants(2) or is_symbolic(channels)):
        found = op.call(ops.group_norm, x, groups=groups, epsilon=epsilon)
    return [_by_channel(op, op.reshape(found, x.shape), weight, bias), mean, scale]


@converter("_native_batch_norm_legit_no_training")
def _batch_norm(op: Operation, x: Value, weight: Any, bias: Any, *rest: Any) -> list[Value | None]:
    mean, variance, _, epsilon = rest
    given = weight or 1, bias or 0, mean, variance
    parameters = (op.broadcast(op.widen(each), mean.shape) for each in given)
    found = op.call(ops.batch_norm, op.widen(x), *parameters, epsilon=epsilon)
    return [
        found,
        op.widen(mean),
        op.call(ops.rsqrt, op.call(ops.add, op.widen(variance), epsilon)),
    ]


@converter("_native_batch_norm_legit.no_stats")
def _batch_norm_of_batch(
    op: Operation, x: Value, weight: Any, bias: Any, training: bool, _: float, epsilon: float
) -> list[Value]:
    op.require(training, "no statistics")
    found, *statistics = _standardized(op, op.widen(x), (0, *range(2, x.ndim)), epsilon)
    return [_by_channel(op, found, weight, bias), *statistics]


@converter("_native_batch_norm_legit_functional")
def _batch_norm_training(
    op: Operation, x: Value, weight: Any, bias: Any, *rest: Any
) -> list[Value]:
    old_mean, old_variance, training, momentum, epsilon = rest
    found, mean, scale, variance = _batch_norm_of_batch(op, x, weight, bias, training, 0, epsilon)
    count = op.widen(math.prod(x.shape[2:], start=x.shape[0]))
    unbiased = op.call(ops.divide, count, op.call(ops.subtract, count, 1))

    def moved(old: Value, new: Value) -> Value:
        kept = op.call(ops.multiply, op.reshape(op.widen(old), new.shape), 1 - momentum)
        return op.call(ops.add, kept, op.call(ops.multiply, new, momentum))

    variance = op.call(ops.multiply, variance, unbiased)
    return [found, mean, scale, moved(old_mean, mean), moved(old_variance, variance)]
