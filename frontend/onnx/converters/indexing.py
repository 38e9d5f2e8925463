"""Operators that read or write at indices which a tensor holds. One out of range is an error."""

import math

import te
from te.frontend.onnx.converters.shapes import Cut, broadcast, slice_axes
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.operators.common import spliced
from te.graph.shape_arithmetic import expressions_of
from te.graph.sizes import broadcast_shapes, is_known, is_symbolic

_REDUCTIONS = {"none": "update"} | {x: x for x in ("add", "mul", "max", "min", "mean")}


@converter("Gather")
def _gather(op: Operation) -> Value:
    x, indices = op.inputs()
    axis = op.axis(op["axis"], x.ndim)
    size = x.shape[axis]
    if indices.array is not None and not is_symbolic(size):
        ops.check_indices(indices.array, size)
    if indices.size == 1 and (known := expressions_of(indices)) is not None:
        index = known.item()  # a slice needs no check when it runs
        if op.is_late(index) or is_known(index < 0):
            index = op.simplified(te.if_then_else(index < 0, index + size, index))
        for fits in index >= 0, index < size:
            op.require(fits, f"the index {known.item()} is out of range")
        found = slice_axes(op, x, {axis: Cut(index, 1)})
        return op.reshape(found, spliced(x.shape, axis, *indices.shape))
    return op.call(ops.take, x, indices, axis=axis)


@converter("GatherElements")
def _gather_elements(op: Operation) -> Value:
    return op.call(ops.gather, *op.inputs(), axis=op.axis(op["axis"], op.input().ndim))


@converter("GatherND")
def _gather_nd(op: Operation) -> Value:
    (x, indices), rank = op.inputs(), op.get("batch_dims", 0)
    fits = 0 <= rank < indices.ndim and rank + indices.shape[-1] <= x.ndim
    op.require(fits, f"the indices do not fit, with batch_dims={rank}")
    batch = broadcast_shapes(x.shape[:rank], indices.shape[:rank])
    for size, whole in zip(x.shape, batch, strict=False):
        op.assume(size == (1 if size == 1 else whole))
    return op.call(
        ops.gather_nd, x, broadcast(op, indices, batch + indices.shape[rank:]), batch_rank=rank
    )


def scatter_along(
    op: Operation, x: Value, indices: Value, updates: Value, axis: int, reduction: str = "update"
) -> Value:
    indices = broadcast(op, indices, updates.shape)
    if reduction == "mean":
        return op.call(ops.scatter_mean, x, indices, updates, axis=axis)
    return op.call(ops.scatter, x, indices, updates, axis=axis, reduction=reduction)


@converter("Scatter", "ScatterElements", reduction=_REDUCTIONS)
def _scatter_elements(op: Operation) -> Value:
    (x, indices, updates), reduction = op.inputs(), _REDUCTIONS[op.get("reduction", "none")]
    op.require_same(indices.shape, updates.shape, "the indices and the updates differ in shape")
    return scatter_along(op, x, indices, updates, op.axis(op["axis"], x.ndim), reduction)


@converter("ScatterND", reduction=_REDUCTIONS)
def _scatter_nd(op: Operation) -> Value:
    (x, indices, updates), reduction = op.inputs(), _REDUCTIONS[op.get("reduction", "none")]
    *outer, depth = indices.shape
    op.require(depth <= x.ndim, "the indices do not fit")
    op.require_same(updates.shape, (*outer, *x.shape[depth:]), "the updates do not fit")
    if reduction != "mean":
        return op.call(ops.scatter_nd, x, indices, updates, reduction=reduction)
    count, sizes, width = math.prod(outer), x.shape[:depth], math.prod(x.shape[depth:])
    rows = op.reshape(op.call(ops.flat_index, indices, sizes=sizes), (count, 1))
    matrix, updates = op.reshape(x, (math.prod(sizes), width)), op.reshape(updates, (count, width))
    return op.reshape(scatter_along(op, matrix, rows, updates, 0, reduction), x.shape)


@converter("TensorScatter", mode=("linear", "circular"))
def _tensor_scatter(op: Operation) -> Value:
    cache, update = op.input(0), op.input(1)
    axis = op.axis(op["axis"], cache.ndim)
    starts = op.optional(2) or broadcast(op, op.constant(0, "int64"), cache.shape[:1])
    problem = "the update does not fit the cache"
    op.require(axis > 0, problem)
    op.require_same(spliced(cache.shape, axis), spliced(update.shape, axis), problem)
    op.require_same(starts.shape, cache.shape[:1], problem)
    count, wraps = update.shape[axis], op["mode"] == "circular"
    places = op.call(ops.cache_indices, starts, count=count, size=cache.shape[axis], wraps=wraps)
    shape = [size if n in (0, axis) else 1 for n, size in enumerate(update.shape)]
    return scatter_along(op, cache, op.reshape(places, shape), update, axis)


@converter("OneHot")
def _one_hot(op: Operation) -> Value:
    indices, values = op.input(0), op.input(2)
    depth = op.size_in(op.round(op.input(1), "int64"))
    op.require(depth >= 0, f"its depth is {depth}")
    (depth,) = op.named([te.max(depth, 0)])
    op.require(values.size == 2, "it takes two values")
    axis, values = op.axis(op["axis"], indices.ndim + 1), op.reshape(values, (2,))
    wraps = op.version >= 11 and not indices.dtype.startswith("uint")
    return op.call(
        ops.one_hot, op.cast(indices, "int64"), values, depth=depth, axis=axis, wraps=wraps
    )


@converter("Trilu")
def _triangle(op: Operation) -> Value:
    x, offset = op.input(), op.optional(1) or op.constant(0, "int64")
    op.require(x.ndim >= 2, "it takes matrices")
    return op.call(ops.trilu, x, op.reshape(offset, ()), upper=bool(op["upper"]))


@converter("ReverseSequence", batch_axis=(0, 1), time_axis=(0, 1))
def _reverse_sequence(op: Operation) -> Value:
    (x, lengths), batch, time = op.inputs(), op["batch_axis"], op["time_axis"]
    op.require(batch != time and x.ndim >= 2, "it needs a batch axis and a time axis")
    op.require_same(lengths.shape, (x.shape[batch],), "it needs a length for each sequence")
    lengths = op.reshape(lengths, (lengths.size, 1))
    lengths = op.call(ops.flat_index, lengths, sizes=[x.shape[time] + 1], wraps=False)
    return op.call(ops.reverse_sequence, x, lengths, seq_axis=time, batch_axis=batch)


@converter("TopK")
def _top_k(op: Operation) -> tuple[Value, ...]:
    x, k, is_ascending = op.input(), op.size(1, "k"), not op.get("largest", 1)
    axis = op.axis(op["axis"], x.ndim)
    op.has_no_effect("sorted")  # without it any order will do
    for fits in k >= 0, k <= x.shape[axis]:
        op.require(fits, f"k is {k}, for an axis of size {x.shape[axis]}")
    return op.call_many(ops.top_k, x, k=k, axis=axis, is_ascending=is_ascending)
