"""Convolutions and pooling, and their gradients."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from te.frontend.torch.dynamo.converters.products import declared
from te.frontend.torch.dynamo.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.operators.common import Window
from te.graph.sizes import Shape, Size, is_symbolic

_Sizes = Sequence[Size]


def _window(rank: int, sizes: _Sizes, strides: _Sizes, pads: _Sizes, dilations: _Sizes) -> Window:
    """One number stands for all axes, and no strides for the window's size."""
    given = sizes, strides or sizes, dilations, pads
    sizes, strides, dilations, pads = (tuple(x) * (rank // len(x)) for x in given)
    return Window(sizes, strides, dilations, pads * 2)


def _convolved(op: Operation, x: Value, weight: Value, window: Window, groups: int) -> Value:
    _, strides, dilations, pads = window
    geometry = {"strides": strides, "pads": pads, "dilations": dilations, "groups": groups}
    return op.call(ops.conv, x, weight, **geometry, **declared(x))


def _spread(
    op: Operation, x: Value, weight: Value, window: Window, groups: int, lengths: Shape
) -> Value:
    """The transposed convolution, whose result has these lengths."""
    before = window.pads[: len(lengths)]
    parts = zip(x.shape[2:], window.strides, window.spans, before, lengths, strict=True)
    after = [(n - 1) * stride + span - pad - length for n, stride, span, pad, length in parts]
    geometry = {"strides": window.strides, "dilations": window.dilations, "groups": groups}
    return op.call(ops.conv_transpose, x, weight, pads=(*before, *after), **geometry, **declared(x))


@converter("convolution")
def _convolution(op: Operation, x: Value, weight: Value, bias: Value | None, *rest: Any) -> Value:
    strides, pads, dilations, is_transposed, _, groups = rest
    op.require(x.is_float and x.dtype == weight.dtype, "integers")
    window = _window(x.ndim - 2, weight.shape[2:], strides, pads, dilations)
    if is_transposed:
        found = _spread(op, x, weight, window, groups, op.shape[2:])
    else:
        found = _convolved(op, x, weight, window, groups)
    return op.call(ops.add, found, op.along(op.widen(bias), 1, x.ndim)) if bias else found


@converter("convolution_backward")
def _convolution_backward(
    op: Operation, head: Value, x: Value, weight: Value, *rest: Any
) -> list[Value | None]:
    _, strides, pads, dilations, is_transposed, _, groups, _ = rest
    window = _window(x.ndim - 2, weight.shape[2:], strides, pads, dilations)
    found: list[Value | None] = [None, None, op.sum(op.widen(head), (0, *range(2, x.ndim)))]
    if op.wants(0) and is_transposed:
        data = _convolved(op, head, weight, window, groups)
        for axis in range(2, x.ndim):  # an output padding may have added a position
            data = op.slice(data, axis, 0, x.shape[axis])
        found[0] = data
    elif op.wants(0):
        found[0] = _spread(op, head, weight, window, groups, x.shape[2:])
    if op.wants(1):
        operands = map(op.widen, (head, x) if is_transposed else (x, head))
        found[1] = op.call(ops.conv_weight_gradient, *operands, geometry=window, groups=groups)
    return found


def _batched(op: Operation, x: Value, rank: int) -> Value:
    return op.widen(x if x.ndim == rank + 2 else op.reshape(x, (1, *x.shape)))


def _pooling(window: Window, kind: str, ceil_mode: bool, counts_padding: bool) -> dict[str, Any]:
    sizes, strides, dilations, pads = window
    geometry = {"window": sizes, "strides": strides, "pads": pads, "dilations": dilations}
    return {"kind": kind, "ceil_mode": ceil_mode, "counts_padding": counts_padding, **geometry}


def _max_pool(rank: int, op: Operation, x: Value, *rest: Any) -> list[Value]:
    x, window = _batched(op, x, rank), _window(rank, *rest[:4])
    largest = op.call(ops.pool, x, **_pooling(window, "max", rest[4], False))
    if not op.wants(1):
        return [largest]
    return [largest, op.call(ops.max_pool_places, x, largest, geometry=window)]


def _max_pool_backward(rank: int, op: Operation, head: Value, x: Value, *rest: Any) -> Value:
    def by_channel(shape: Shape) -> Shape:
        return math.prod(shape[:-rank]), math.prod(shape[-rank:])

    places, head = (op.reshape(each, by_channel(each.shape)) for each in (rest[5], op.widen(head)))
    zeros = op.broadcast(op.widen(0), by_channel(x.shape))
    return op.call(ops.scatter, zeros, places, head, axis=1, reduction="add")


def _averaging(rank: int, op: Operation, *arguments: Any) -> dict[str, Any]:
    sizes, strides, pads, ceil_mode, counts_padding, divisor = arguments
    op.require(divisor is None and "float" in op.dtype, "integers, or a divisor")
    return _pooling(_window(rank, sizes, strides, pads, [1]), "avg", ceil_mode, counts_padding)


def _average_pool(rank: int, op: Operation, x: Value, *rest: Any) -> Value:
    return op.call(ops.pool, _batched(op, x, rank), **_averaging(rank, op, *rest))


def _average_pool_backward(rank: int, op: Operation, head: Value, x: Value, *rest: Any) -> Value:
    shape, attributes = _batched(op, x, rank).shape, _averaging(rank, op, *rest)
    return op.call(ops.average_pool_gradient, _batched(op, head, rank), shape=shape, **attributes)


for _rank in 2, 3:
    for _name, _convert in (
        (f"max_pool{_rank}d_with_indices", _max_pool),
        (f"max_pool{_rank}d_with_indices_backward", _max_pool_backward),
        (f"avg_pool{_rank}d", _average_pool),
        (f"avg_pool{_rank}d_backward", _average_pool_backward),
    ):
        converter(_name)(functools.partial(_convert, _rank))


@converter("_adaptive_avg_pool2d")
def _adaptive_pool(op: Operation, x: Value, lengths: _Sizes) -> Value:
    op.require(not is_symbolic(lengths), "a symbolic result")
    return op.call(ops.adaptive_average_pool, _batched(op, x, 2), lengths=lengths)
