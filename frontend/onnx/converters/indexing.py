"""Operators that read or write at indices which a tensor holds. One out of range is an error."""

import math
from typing import Any

import numpy as np

import te
import topi
from te.frontend.graph.ir import Kind, Shape, Value, operator
from te.frontend.onnx.converters.elements import Scalar, compute, flattened, shape_of, spliced
from te.frontend.onnx.converters.shapes import broadcast, cut
from te.frontend.onnx.operation import Operation, converter

_REDUCTIONS = {"none": "update", "add": "add", "mul": "mul", "max": "max", "min": "min"}


def _from_the_front(index: Scalar, size: int) -> Scalar:
    index = index.astype("int64")
    return te.if_then_else(index < 0, index + size, index)


def _check_range(indices: Any, size: int) -> None:
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise te.BoundsError(f"The index {outside[0]} is out of range for an axis of size {size}.")


def _taken(x: Any, indices: Any, axis: int) -> Any:
    _check_range(indices, x.shape[axis])
    return np.take(x, indices, axis)


@operator(Kind.INJECTIVE, _taken)
def take(x: te.Tensor, indices: te.Tensor, axis: int) -> te.Tensor:
    end = axis + indices.ndim

    def element(*at: Scalar) -> Scalar:
        index = _from_the_front(indices(*at[axis:end]), shape_of(x)[axis])
        return x(*at[:axis], index, *at[end:])

    return compute(spliced(shape_of(x), axis, *shape_of(indices)), element, "take")


@converter("Gather")
def _gather(op: Operation) -> Value:
    x, indices = op.inputs()
    axis = op.axis(op["axis"], x.ndim)
    if indices.array is not None:
        _check_range(indices.array, x.shape[axis])
        if indices.size == 1:  # a slice needs no check when it runs
            index = indices.array.item() % x.shape[axis]
            found = cut(op, x, {axis: range(index, index + 1)})
            return op.reshape(found, spliced(x.shape, axis, *indices.shape))
    return op.call(take, x, indices, axis=axis)


@operator(Kind.INJECTIVE)
def gather(x: te.Tensor, indices: te.Tensor, axis: int) -> te.Tensor:
    return topi.gather(x, axis, indices)


@converter("GatherElements")
def _gather_elements(op: Operation) -> Value:
    return op.call(gather, *op.inputs(), axis=op.axis(op["axis"], op.input().ndim))


@operator(Kind.INJECTIVE)
def gather_nd(x: te.Tensor, indices: te.Tensor, batch_rank: int) -> te.Tensor:
    *outer, depth = shape_of(indices)
    sizes = shape_of(x)[batch_rank : batch_rank + depth]

    def element(*at: Scalar) -> Scalar:
        batch = [0 if n == 1 else i for i, n in zip(at[:batch_rank], shape_of(x), strict=False)]
        chosen = [_from_the_front(indices(*at[: len(outer)], k), n) for k, n in enumerate(sizes)]
        return x(*batch, *chosen, *at[len(outer) :])

    return compute((*outer, *shape_of(x)[batch_rank + depth :]), element, "gather_nd")


@converter("GatherND")
def _gather_nd(op: Operation) -> Value:
    (x, indices), rank = op.inputs(), op.get("batch_dims", 0)
    fits = 0 <= rank < indices.ndim and rank + indices.shape[-1] <= x.ndim
    op.require(fits, f"the indices do not fit, with batch_dims={rank}")
    batch = np.broadcast_shapes(x.shape[:rank], indices.shape[:rank])
    return op.call(
        gather_nd, x, broadcast(op, indices, batch + indices.shape[rank:]), batch_rank=rank
    )


@operator(Kind.OPAQUE)
def flat_index(indices: te.Tensor, sizes: Shape, wraps: bool = True) -> te.Tensor:
    """The row-major position of each tuple on the last axis, which must lie within `sizes`.

    If it `wraps`, a negative index counts from the back.
    """
    # Only a read is checked when a kernel runs, so each index is looked up in a table of itself.
    tables = [
        te.constant(np.arange(size, dtype="int64"), name="the_indexed_axis") for size in sizes
    ]

    def element(*at: Scalar) -> Scalar:
        given = [indices(*at, k) for k in range(len(sizes))]
        places = map(_from_the_front, given, sizes) if wraps else given
        found = [table(place) for table, place in zip(tables, places, strict=True)]
        return te.tir.Cast("int64", flattened(found, sizes))

    return compute(shape_of(indices)[:-1], element, "scatter")


@operator(Kind.OPAQUE)
def scatter(
    x: te.Tensor, indices: te.Tensor, updates: te.Tensor, axis: int, reduction: str
) -> te.Tensor:
    return topi.scatter(x, indices, updates, axis, reduction)


def scatter_along(
    op: Operation, x: Value, indices: Value, updates: Value, axis: int, reduction: str = "update"
) -> Value:
    checked = op.call(flat_index, op.reshape(indices, (*indices.shape, 1)), sizes=[x.shape[axis]])
    checked = broadcast(op, checked, updates.shape)
    return op.call(scatter, x, checked, updates, axis=axis, reduction=reduction)


@converter("Scatter", "ScatterElements", reduction=_REDUCTIONS)
def _scatter_elements(op: Operation) -> Value:
    (x, indices, updates), reduction = op.inputs(), _REDUCTIONS[op.get("reduction", "none")]
    op.require(indices.shape == updates.shape, "the indices and the updates differ in shape")
    return scatter_along(op, x, indices, updates, op.axis(op["axis"], x.ndim), reduction)


@converter("ScatterND", reduction=_REDUCTIONS)
def _scatter_nd(op: Operation) -> Value:
    (x, indices, updates), reduction = op.inputs(), _REDUCTIONS[op.get("reduction", "none")]
    *outer, depth = indices.shape
    sizes, inner = x.shape[:depth], x.shape[depth:]
    op.require(depth <= x.ndim and updates.shape == (*outer, *inner), "the updates do not fit")
    count, width = math.prod(outer), math.prod(inner)
    rows = op.reshape(op.call(flat_index, indices, sizes=sizes), (count, 1))
    matrix, rows = op.reshape(x, (math.prod(sizes), width)), broadcast(op, rows, (count, width))
    found = op.call(
        scatter, matrix, rows, op.reshape(updates, rows.shape), axis=0, reduction=reduction
    )
    return op.reshape(found, x.shape)


@operator(Kind.INJECTIVE)
def cache_places(starts: te.Tensor, count: int, size: int, wraps: bool) -> te.Tensor:
    def element(b: Scalar, i: Scalar) -> Scalar:
        place = starts(b) + i
        return place % size if wraps else te.if_then_else(starts(b) < 0, size, place)

    return compute((shape_of(starts)[0], count), element, "cache_places")


@converter("TensorScatter", mode=("linear", "circular"))
def _tensor_scatter(op: Operation) -> Value:
    cache, update = op.input(0), op.input(1)
    axis = op.axis(op["axis"], cache.ndim)
    starts = op.optional(2) or op.constant([0] * cache.shape[0], "int64")
    fits = spliced(cache.shape, axis) == spliced(update.shape, axis) and axis > 0
    op.require(fits and starts.shape == cache.shape[:1], "the update does not fit the cache")
    count, wraps = update.shape[axis], op["mode"] == "circular"
    places = op.call(cache_places, starts, count=count, size=cache.shape[axis], wraps=wraps)
    shape = [size if n in (0, axis) else 1 for n, size in enumerate(update.shape)]
    return scatter_along(op, cache, op.reshape(places, shape), update, axis)


@operator(Kind.INJECTIVE)
def one_hot(indices: te.Tensor, values: te.Tensor, depth: int, axis: int, wraps: bool) -> te.Tensor:
    def element(*at: Scalar) -> Scalar:
        index = indices(*spliced(at, axis))
        index = _from_the_front(index, depth) if wraps else index
        return te.if_then_else(index.equal(at[axis]), values(1), values(0))

    shape = shape_of(indices)
    return compute((*shape[:axis], depth, *shape[axis:]), element, "one_hot")


@converter("OneHot")
def _one_hot(op: Operation) -> Value:
    indices, depth, values = op.input(0), int(op.number(1)), op.input(2)
    op.require(values.size == 2, "it takes two values")
    axis, values = op.axis(op["axis"], indices.ndim + 1), op.reshape(values, (2,))
    wraps = op.version >= 11 and not indices.dtype.startswith("uint")
    return op.call(one_hot, op.cast(indices, "int64"), values, depth=depth, axis=axis, wraps=wraps)


@operator(Kind.INJECTIVE)
def triangle(x: te.Tensor, offset: te.Tensor, is_upper: bool) -> te.Tensor:
    def element(*at: Scalar) -> Scalar:
        diagonal = (at[-1] - at[-2]).astype("int64")
        is_kept = diagonal >= offset() if is_upper else diagonal <= offset()
        return te.if_then_else(is_kept, x(*at), te.const(0, x.dtype))

    return compute(shape_of(x), element, "triangle")


@converter("Trilu")
def _triangle(op: Operation) -> Value:
    x, offset = op.input(), op.optional(1) or op.constant(0, "int64")
    op.require(x.ndim >= 2, "it takes matrices")
    return op.call(triangle, x, op.reshape(offset, ()), is_upper=bool(op["upper"]))


@operator(Kind.INJECTIVE)
def reverse_sequence(x: te.Tensor, lengths: te.Tensor, time: int) -> te.Tensor:
    """Of the first two axes, one is `time`, and the other has an entry in `lengths`."""

    def element(*at: Scalar) -> Scalar:
        length, step = lengths(at[1 - time]), at[time]
        # A negative length makes a negative index, and so an error.
        is_reversed = te.any(step < length, length < 0)
        return x(*spliced(at, time, te.if_then_else(is_reversed, length - 1 - step, step)))

    return compute(shape_of(x), element, "reverse_sequence")


@converter("ReverseSequence", batch_axis=(0, 1), time_axis=(0, 1))
def _reverse_sequence(op: Operation) -> Value:
    (x, lengths), batch, time = op.inputs(), op["batch_axis"], op["time_axis"]
    op.require(batch != time and x.ndim >= 2, "it needs a batch axis and a time axis")
    op.require(lengths.shape == (x.shape[batch],), "it needs a length for each sequence")
    return op.call(reverse_sequence, x, lengths, time=time)


@operator(Kind.OPAQUE)
def top_k(x: te.Tensor, k: int, axis: int, is_ascending: bool) -> Any:
    return topi.topk(x, k, axis, "both", is_ascending, "int64")


@converter("TopK")
def _top_k(op: Operation) -> tuple[Value, ...]:
    x, k, is_ascending = op.input(), op.number(1, "k"), not op.get("largest", 1)
    axis = op.axis(op["axis"], x.ndim)
    op.has_no_effect("sorted")  # without it any order will do
    op.require(0 <= k <= x.shape[axis], f"k is {k}, for an axis of size {x.shape[axis]}")
    if k == 0:
        return tuple(
            op.constant(np.zeros(spliced(x.shape, axis, 0)), y) for y in (x.dtype, "int64")
        )
    return op.call_many(top_k, x, k=k, axis=axis, is_ascending=is_ascending)
