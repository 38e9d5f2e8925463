"""Operators that choose elements by their values, so that a size of the result comes from data."""

import math

from te.frontend.onnx.converters.shapes import Cut, concatenate, slice_axes
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.operators.common import spliced


def _true_positions(op: Operation, mask: Value) -> Value:
    """In row-major order."""
    padded, count = op.call_many(ops.true_positions, op.reshape(mask, (mask.size,)))
    return slice_axes(op, padded, {0: Cut(0, 0 if mask.size == 0 else op.count(count))})


def _flat_if_no_axis(op: Operation) -> tuple[Value, int]:
    x, axis = op.input(), op["axis"]
    return (op.reshape(x, (x.size,)), 0) if axis is None else (x, op.axis(axis, x.ndim))


def _take(op: Operation, x: Value, indices: Value, axis: int = 0) -> Value:
    return op.call(ops.take, x, indices, axis=axis)


@converter("NonZero")
def _non_zero(op: Operation) -> Value:
    x = op.input()
    return op.call(ops.coordinates, _true_positions(op, op.round(x, "bool")), shape=x.shape)


@converter("Compress")
def _compress(op: Operation) -> Value:
    (x, axis), condition = _flat_if_no_axis(op), op.input(1)
    op.require(condition.ndim == 1, "its condition is no vector")
    return _take(op, x, _true_positions(op, condition), axis)


def _order(op: Operation, vector: Value) -> Value:
    return op.call(ops.row_order, op.reshape(vector, (vector.size, 1)))


@converter("Unique", sorted=(0, 1))
def _unique(op: Operation) -> list[Value]:
    x, axis = _flat_if_no_axis(op)
    rows = op.transpose(x, [axis, *spliced(range(x.ndim), axis)])
    rows = op.reshape(rows, (x.shape[axis], math.prod(rows.shape[1:])))
    rows = op.round(rows, "uint8") if x.dtype == "bool" else rows
    order = op.call(ops.row_order, rows)
    is_new = op.call(ops.run_starts, _take(op, rows, order))
    starts = _true_positions(op, is_new)
    firsts, counts = _take(op, order, starts), op.call(ops.run_lengths, starts, total=order.size)
    groups = op.call(ops.subtract, op.call(ops.cumsum, is_new, axis=0, dtype="int64"), 1)
    groups = op.call(ops.scatter, order, order, groups, axis=0, reduction="update")
    if not op["sorted"]:
        by_first = _order(op, firsts)
        firsts, counts = _take(op, firsts, by_first), _take(op, counts, by_first)
        groups = _take(op, _order(op, by_first), groups)
    return [_take(op, x, firsts, axis), firsts, groups, counts]


@converter("NonMaxSuppression", center_point_box=(0, 1))
def _non_max_suppression(op: Operation) -> Value:
    boxes, scores, threshold = op.input(0), op.input(1), op.optional(4)
    problem = f"{boxes.type} are not the boxes of {scores.type}"
    op.require(boxes.ndim == scores.ndim == 3, problem)
    for size, wanted in zip(boxes.shape, (scores.shape[0], scores.shape[2], 4), strict=True):
        op.require(size == wanted, problem)
    limits = [
        op.optional(2) or op.constant(0, "int64"),
        op.optional(3) or op.constant(0, scores.dtype),
        *([threshold] if threshold else []),
    ]
    vectors = (op.reshape(x, (1,)) for x in limits)
    is_centered = bool(op["center_point_box"])
    chosen = op.call(ops.suppress_boxes, boxes, scores, *vectors, is_centered=is_centered)
    places = _true_positions(op, op.call(ops.greater_equal, chosen, 0))
    owners = slice_axes(op, op.call(ops.coordinates, places, shape=chosen.shape), {0: Cut(0, 2)})
    numbers = _take(op, op.reshape(chosen, (chosen.size,)), places)
    return op.transpose(concatenate(op, [owners, op.reshape(numbers, (1, places.size))], 0), (1, 0))
