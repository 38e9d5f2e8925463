"""Operators that read or write at indices which a tensor holds. One out of range is an error."""

from typing import Any

import numpy as np

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import Scalar, compute, shape_of, spliced


def check_indices(indices: Any, size: int) -> None:
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise te.BoundsError(f"The index {outside[0]} is out of range for an axis of size {size}.")


def _take_arrays(x: Any, indices: Any, axis: int) -> Any:
    check_indices(indices, x.shape[axis])
    return np.take(x, indices, axis)


take = operator(Kind.INJECTIVE, _take_arrays)(topi.take)
trilu = operator(Kind.INJECTIVE)(topi.trilu)
reverse_sequence = operator(Kind.INJECTIVE)(topi.reverse_sequence)
scatter = operator(Kind.OPAQUE)(topi.scatter)


@operator(Kind.INJECTIVE)
def gather(x: te.Tensor, indices: te.Tensor, axis: int) -> te.Tensor:
    return topi.gather(x, axis, indices)


def _tuples_first(indices: te.Tensor) -> te.Tensor:
    return topi.transpose(indices, [-1, *range(indices.ndim - 1)])


@operator(Kind.INJECTIVE)
def gather_nd(x: te.Tensor, indices: te.Tensor, batch_rank: int) -> te.Tensor:
    """The tuples are on the last axis of `indices`."""
    return topi.gather_nd(x, _tuples_first(indices), batch_rank)


@operator(Kind.OPAQUE)
def scatter_nd(x: te.Tensor, indices: te.Tensor, updates: te.Tensor, reduction: str) -> te.Tensor:
    return topi.scatter_nd(x, _tuples_first(indices), updates, reduction)


@operator(Kind.OPAQUE)
def flat_index(indices: te.Tensor, sizes: Shape, wraps: bool = True) -> te.Tensor:
    """The row-major position of each tuple on the last axis, which must lie within `sizes`."""
    return topi.ravel_index(_tuples_first(indices), sizes, wraps)


@operator(Kind.INJECTIVE)
def cache_indices(starts: te.Tensor, count: int, size: int, wraps: bool) -> te.Tensor:
    """Where `count` new entries go in each row of a cache of `size`, from that row's start."""

    def element(b: Scalar, i: Scalar) -> Scalar:
        place = starts(b) + i
        return place % size if wraps else te.if_then_else(starts(b) < 0, size, place)

    return compute((shape_of(starts)[0], count), element, "cache_indices")


@operator(Kind.INJECTIVE)
def one_hot(indices: te.Tensor, values: te.Tensor, depth: int, axis: int, wraps: bool) -> te.Tensor:
    """`values` are off and on. If it `wraps`, a negative index counts from the back."""
    if wraps:
        indices = topi.where(topi.less(indices, 0), topi.add(indices, depth), indices)
    return topi.one_hot(indices, values(1), values(0), depth, axis, values.dtype)


@operator(Kind.OPAQUE)
def top_k(x: te.Tensor, k: int, axis: int, is_ascending: bool) -> Any:
    found = topi.topk(x, k, axis, "both", is_ascending, "int64")
    # topi cannot know that a symbolic axis is long enough, and it takes a k of 0 for all.
    shape = spliced(shape_of(x), axis, k)

    def cut(y: te.Tensor) -> te.Tensor:
        return y if shape_of(y) == shape else compute(shape, lambda *at: y(*at), "top_k")

    return list(map(cut, found))
