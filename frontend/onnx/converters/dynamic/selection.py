"""Operators that choose elements by their values, so that a size of the result comes from data."""

from te.frontend.onnx.converters.shapes import Cut, slice_axes
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.operators.common import spliced


def _first_rows(op: Operation, count: Value, *padded: Value) -> list[Value]:
    cut = Cut(0, 0 if padded[0].shape[0] == 0 else op.count(count))
    return [slice_axes(op, x, {0: cut}) for x in padded]


def _true_positions(op: Operation, mask: Value) -> Value:
    """In row-major order."""
    padded, count = op.call_many(ops.true_positions, op.reshape(mask, (mask.size,)))
    return _first_rows(op, count, padded)[0]


def _flat_if_no_axis(op: Operation) -> tuple[Value, int]:
    x, axis = op.input(), op["axis"]
    return (op.reshape(x, (x.size,)), 0) if axis is None else (x, op.axis(axis, x.ndim))


@converter("NonZero")
def _non_zero(op: Operation) -> Value:
    x = op.input()
    return op.call(ops.unravel_index, _true_positions(op, op.round(x, "bool")), shape=x.shape)


@converter("Compress")
def _compress(op: Operation) -> Value:
    (x, axis), condition = _flat_if_no_axis(op), op.input(1)
    op.require(condition.ndim == 1, "its condition is no vector")
    return op.call(ops.take, x, _true_positions(op, condition), axis=axis)


@converter("Unique", sorted=(0, 1))
def _unique(op: Operation) -> list[Value]:
    x, axis = _flat_if_no_axis(op)
    rows = op.transpose(x, [axis, *spliced(range(x.ndim), axis)])
    _, firsts, groups, count, sizes = op.call_many(ops.unique, rows, is_sorted=bool(op["sorted"]))
    firsts, sizes = _first_rows(op, count, firsts, sizes)
    return [op.call(ops.take, x, firsts, axis=axis), firsts, groups, sizes]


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
    rows, count = op.call_many(ops.suppress_boxes, boxes, scores, *vectors, is_centered=is_centered)
    return _first_rows(op, count, rows)[0]
