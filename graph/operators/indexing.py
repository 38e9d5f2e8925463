"""Operators that read or write at indices which a tensor holds. One out of range is an error."""

from typing import Any

import numpy as np

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import Scalar, compute, flattened, shape_of, spliced


def _normalized_index(index: Scalar, size: int) -> Scalar:
    index = index.astype("int64")
    return te.if_then_else(index < 0, index + size, index)


def check_indices(indices: Any, size: int) -> None:
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise te.BoundsError(f"The index {outside[0]} is out of range for an axis of size {size}.")


def _take_arrays(x: Any, indices: Any, axis: int) -> Any:
    check_indices(indices, x.shape[axis])
    return np.take(x, indices, axis)


take = operator(Kind.INJECTIVE, _take_arrays)(topi.take)
trilu = operator(Kind.INJECTIVE)(topi.trilu)
scatter = operator(Kind.OPAQUE)(topi.scatter)


@operator(Kind.INJECTIVE)
def gather(x: te.Tensor, indices: te.Tensor, axis: int) -> te.Tensor:
    return topi.gather(x, axis, indices)


@operator(Kind.INJECTIVE)
def gather_nd(x: te.Tensor, indices: te.Tensor, batch_rank: int) -> te.Tensor:
    outer, depth = shape_of(indices)[:-1], int(indices.shape[-1])
    sizes = shape_of(x)[batch_rank : batch_rank + depth]

    def element(*at: Scalar) -> Scalar:
        batch = [0 if n == 1 else i for i, n in zip(at[:batch_rank], shape_of(x), strict=False)]
        chosen = [_normalized_index(indices(*at[: len(outer)], k), n) for k, n in enumerate(sizes)]
        return x(*batch, *chosen, *at[len(outer) :])

    return compute((*outer, *shape_of(x)[batch_rank + depth :]), element, "gather_nd")


@operator(Kind.OPAQUE)
def flat_index(indices: te.Tensor, sizes: Shape, wraps: bool = True) -> te.Tensor:
    """The row-major position of each tuple on the last axis, which must lie within `sizes`.

    If it `wraps`, a negative index counts from the back.
    """
    # Only a read is checked when a kernel runs, so each index is looked up in a table of itself.
    tables = [compute((n,), lambda i: i.astype("int64"), "the_indexed_axis") for n in sizes]

    def element(*at: Scalar) -> Scalar:
        given = [indices(*at, k) for k in range(len(sizes))]
        places = map(_normalized_index, given, sizes) if wraps else given
        found = [table(place) for table, place in zip(tables, places, strict=True)]
        return te.tir.Cast("int64", flattened(found, sizes))

    return compute(shape_of(indices)[:-1], element, "flat_index")


@operator(Kind.INJECTIVE)
def cache_indices(starts: te.Tensor, count: int, size: int, wraps: bool) -> te.Tensor:
    """Where `count` new entries go in each row of a cache of `size`, from that row's start."""

    def element(b: Scalar, i: Scalar) -> Scalar:
        place = starts(b) + i
        return place % size if wraps else te.if_then_else(starts(b) < 0, size, place)

    return compute((shape_of(starts)[0], count), element, "cache_indices")


@operator(Kind.INJECTIVE)
def one_hot(indices: te.Tensor, values: te.Tensor, depth: int, axis: int, wraps: bool) -> te.Tensor:
    def element(*at: Scalar) -> Scalar:
        index = indices(*spliced(at, axis))
        index = _normalized_index(index, depth) if wraps else index
        return te.if_then_else(index.equal(at[axis]), values(1), values(0))

    shape = shape_of(indices)
    return compute((*shape[:axis], depth, *shape[axis:]), element, "one_hot")


@operator(Kind.INJECTIVE)
def reverse_sequence(x: te.Tensor, lengths: te.Tensor, time: int) -> te.Tensor:
    """Of the first two axes, one is `time`, and the other has an entry in `lengths`."""

    def element(*at: Scalar) -> Scalar:
        length, step = lengths(at[1 - time]), at[time]
        # A negative length makes a negative index, and so an error.
        is_reversed = te.any(step < length, length < 0)
        return x(*spliced(at, time, te.if_then_else(is_reversed, length - 1 - step, step)))

    return compute(shape_of(x), element, "reverse_sequence")


@operator(Kind.OPAQUE)
def top_k(x: te.Tensor, k: int, axis: int, is_ascending: bool) -> Any:
    found = topi.topk(x, k, axis, "both", is_ascending, "int64")
    # topi cannot know that a symbolic axis is long enough, and it takes a k of 0 for all.
    shape = spliced(shape_of(x), axis, k)

    def cut(y: te.Tensor) -> te.Tensor:
        return y if shape_of(y) == shape else compute(shape, lambda *at: y(*at), "top_k")

    return list(map(cut, found))
