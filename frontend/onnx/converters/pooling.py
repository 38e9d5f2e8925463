"""Pools over windows and over whole images."""

import math
from collections.abc import Sequence
from typing import Any

import te
from te.frontend.graph import operators
from te.frontend.graph.ir import Kind, Shape, Value, operator
from te.frontend.onnx.converters.arithmetic import absolute
from te.frontend.onnx.converters.elements import Scalar, compute, flattened, shape_of, unflattened
from te.frontend.onnx.converters.indexing import scatter_along
from te.frontend.onnx.converters.reductions import reduce
from te.frontend.onnx.converters.shapes import broadcast
from te.frontend.onnx.converters.windows import AUTO_PADS, Window, declared_window, sliding_window
from te.frontend.onnx.errors import Unsupported
from te.frontend.onnx.operation import Operation, converter


def _window(op: Operation) -> Window:
    return sliding_window(op, op["kernel_shape"], op.input().shape[2:])


def _pool(op: Operation, x: Value, kind: str, window: Window) -> Value:
    return op.call(
        operators.pool,
        x,
        kind=kind,
        window=window.sizes,
        strides=window.strides,
        pads=window.pads,
        dilations=window.dilations,
        ceil_mode=bool(op["ceil_mode"]),
        counts_padding=bool(op["count_include_pad"]),
    )


@converter("AveragePool", auto_pad=AUTO_PADS)
def _average_pool(op: Operation) -> Value:
    x, window = op.input(), _window(op)
    found = _pool(op, x, "avg", window)
    hangs_over = list(found.shape[2:]) != window.positions(x.shape[2:])
    if hangs_over and op["count_include_pad"] and max(window.dilations) > 1:
        # ONNX's tests count what hangs over here, while ONNX Runtime never does.
        raise Unsupported("AveragePool with dilations, ceil_mode and count_include_pad together")
    return found


def _taps(window: Window, at: Sequence[Scalar], lengths: Sequence[int]) -> tuple[Any, Any, Scalar]:
    """The axes that run over a window, the place that they stand for, and whether that exists."""
    taps = [te.reduce_axis((0, size), "tap") for size in window.sizes]
    parts = zip(at, window.strides, taps, window.dilations, window.pads, strict=False)
    place = [i * stride + tap * step - before for i, stride, tap, step, before in parts]
    inside = [te.all(i >= 0, i < size) for i, size in zip(place, lengths, strict=True)]
    return taps, place, te.all(*inside)


@operator(Kind.OPAQUE)
def pool_indices(
    x: te.Tensor, largest: te.Tensor, geometry: tuple[Shape, ...], is_column_major: bool
) -> te.Tensor:
    """The position in `x` of the first element of each window that is its `largest`."""
    window, (_, channels, *lengths) = Window(*geometry), shape_of(x)

    def first(n: Scalar, c: Scalar, *at: Scalar) -> Scalar:
        taps, place, is_inside = _taps(window, at, lengths)
        value = x(n, c, *place)
        wins = te.all(is_inside, te.any(value == largest(n, c, *at), te.isnan(value)))
        return te.min(flattened(place, lengths).astype("int64"), taps, where=wins)

    places = compute(shape_of(largest), first, "first")

    def element(n: Scalar, c: Scalar, *at: Scalar) -> Scalar:
        place = places(n, c, *at)
        if is_column_major:
            place = flattened(unflattened(place, lengths)[::-1], lengths[::-1])
        return (n * channels + c).astype("int64") * math.prod(lengths) + place

    return compute(shape_of(largest), element, "pool_indices")


@converter("MaxPool", auto_pad=AUTO_PADS, storage_order=(0, 1))
def _max_pool(op: Operation) -> list[Value]:
    x, window, order = op.input(), _window(op), bool(op["storage_order"])
    found = _pool(op, x, "max", window)
    if not op.wants(1):
        return [found]
    return [found, op.call(pool_indices, x, found, geometry=window, is_column_major=order)]


@converter("MaxUnpool")
def _max_unpool(op: Operation) -> Value:
    x, indices, rank = op.input(0), op.input(1), op.input().ndim - 2
    sizes, strides, _, pads = declared_window(op, op["kernel_shape"], rank)
    op.require(indices.shape == x.shape, "the indices and the input differ in shape")
    reach = [(x.shape[2 + n] - 1) * strides[n] + sizes[n] for n in range(rank)]
    own = *x.shape[:2], *(reach[n] - pads[n] - pads[rank + n] for n in range(rank))
    shape = op.numbers(2) or own
    zeros = broadcast(op, op.constant(0, x.dtype), (math.prod(shape),))
    flat = [op.reshape(y, (y.size,)) for y in (indices, x)]
    return op.reshape(scatter_along(op, zeros, flat[0], flat[1], 0), shape)


@converter("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(op: Operation) -> Value:
    x = op.input()
    return reduce(op, "Max" if op.type == "GlobalMaxPool" else "Mean", x, tuple(range(2, x.ndim)))


@operator(Kind.OPAQUE)
def window_norm(
    x: te.Tensor, largest: te.Tensor, geometry: tuple[Shape, ...], p: float
) -> te.Tensor:
    """The norm of each window of magnitudes. In units of its `largest`, no power overflows."""
    window = Window(*geometry)

    def element(n: Scalar, c: Scalar, *at: Scalar) -> Scalar:
        taps, place, is_inside = _taps(window, at, shape_of(x)[2:])
        top = largest(n, c, *at)
        unit = te.if_then_else(te.all(top > 0, te.isfinite(top)), top, 1)
        total = te.sum(_power(x(n, c, *place) / unit, p), taps, where=is_inside)
        return _power(total, 1 / p) * unit

    return compute(shape_of(largest), element, "window_norm")


def _power(x: Scalar, p: float) -> Scalar:
    return x if p == 1 else x * x if p == 2 else te.sqrt(x) if p == 0.5 else te.power(x, p)


@converter("LpPool", "GlobalLpPool", auto_pad=AUTO_PADS)
def _lp_pool(op: Operation) -> Value:
    x, p = op.call(absolute, op.input()), op["p"]
    op.require(p > 0, f"p is {p}")
    if op.type == "LpPool":
        window = _window(op)
        largest = _pool(op, x, "max", window)
    else:
        ones = (1,) * (x.ndim - 2)
        window = Window(x.shape[2:], ones, ones, (0,) * (2 * len(ones)))
        largest = reduce(op, "Max", x, tuple(range(2, x.ndim)))
    return op.call(window_norm, x, largest, geometry=window, p=p)
