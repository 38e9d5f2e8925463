"""Pools over windows and over whole images."""

import math

from te.frontend.onnx.converters.indexing import scatter_along
from te.frontend.onnx.converters.reductions import reduce
from te.frontend.onnx.converters.shapes import broadcast
from te.frontend.onnx.converters.windows import AUTO_PADS, declared_window, sliding_window
from te.frontend.onnx.errors import Unsupported
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.operators.common import Window


def _window(op: Operation) -> Window:
    return sliding_window(op, op["kernel_shape"], op.input().shape[2:])


def pool(op: Operation, x: Value, kind: str, window: Window) -> Value:
    return op.call(
        ops.pool,
        x,
        kind=kind,
        window=window.sizes,
        strides=window.strides,
        pads=window.pads,
        dilations=window.dilations,
        ceil_mode=bool(op["ceil_mode"]) and not op.get("auto_pad", "").startswith("SAME"),
        counts_padding=bool(op["count_include_pad"]),
    )


@converter("AveragePool", auto_pad=AUTO_PADS)
def _average_pool(op: Operation) -> Value:
    x, window = op.input(), _window(op)
    found = pool(op, x, "avg", window)
    hangs_over = list(found.shape[2:]) != window.positions(x.shape[2:])
    if hangs_over and op["count_include_pad"] and max(window.dilations) > 1:
        op.require_fixed(x.shape[2:])
        # ONNX's tests count what hangs over here, while ONNX Runtime never does.
        raise Unsupported("AveragePool with dilations, ceil_mode and count_include_pad together")
    return found


@converter("MaxPool", auto_pad=AUTO_PADS, storage_order=(0, 1))
def _max_pool(op: Operation) -> list[Value]:
    x, window, order = op.input(), _window(op), bool(op["storage_order"])
    found = pool(op, x, "max", window)
    if not op.wants(1):
        return [found]
    return [found, op.call(ops.max_pool_indices, x, found, geometry=window, is_column_major=order)]


@converter("MaxUnpool")
def _max_unpool(op: Operation) -> Value:
    x, indices, rank = op.input(0), op.input(1), op.input().ndim - 2
    sizes, strides, _, pads = declared_window(op, op["kernel_shape"], rank)
    op.require_same(indices.shape, x.shape, "the indices and the input differ in shape")
    reach = [(x.shape[2 + n] - 1) * strides[n] + sizes[n] for n in range(rank)]
    own = *x.shape[:2], *(reach[n] - pads[n] - pads[rank + n] for n in range(rank))
    shape = op.sizes(2) or own
    zeros = broadcast(op, op.constant(0, x.dtype), (math.prod(shape),))
    flat = [op.reshape(y, (y.size,)) for y in (indices, x)]
    return op.reshape(scatter_along(op, zeros, flat[0], flat[1], 0), shape)


@converter("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(op: Operation) -> Value:
    x = op.input()
    return reduce(op, "Max" if op.type == "GlobalMaxPool" else "Mean", x, tuple(range(2, x.ndim)))


@converter("LpPool", "GlobalLpPool", auto_pad=AUTO_PADS)
def _lp_pool(op: Operation) -> Value:
    x, p = op.call(ops.absolute, op.input()), op["p"]
    op.require(p > 0, f"p is {p}")
    if op.type == "LpPool":
        window = _window(op)
        largest = pool(op, x, "max", window)
    else:
        ones = (1,) * (x.ndim - 2)
        window = Window(x.shape[2:], ones, ones, (0,) * (2 * len(ones)))
        largest = reduce(op, "Max", x, tuple(range(2, x.ndim)))
    return op.call(ops.lp_pool, x, largest, geometry=window, p=p)
