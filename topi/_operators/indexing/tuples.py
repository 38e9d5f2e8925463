"""Operators of index tuples, which lie along the first axis of a tensor."""

import math
from collections.abc import Sequence

import te
from topi import _checks, tag
from topi._checks import Scalar, Size
from topi._indices import compute, flattened, from_the_front, unflattened, widened
from topi._operators.broadcasting import broadcast_to
from topi._operators.elementwise import full
from topi._operators.gathering import scatter
from topi._operators.reductions import product
from topi._operators.reshaping import reshape, transpose

_FOLDS = {"add": te.sum, "mul": product, "max": te.max, "min": te.min}


def _depth(operator: str, indices: te.Tensor, most: int) -> int:
    """How many entries each tuple has."""
    if _checks.tensor(operator, "indices", indices).ndim == 0 or indices.dtype == "bool":
        raise _checks.error(operator, f"indices must hold tuples of integers, but is {indices}")
    depth = _checks.integer(operator, "the first size of indices", indices.shape[0])
    if depth > most:
        raise _checks.error(operator, f"indices has tuples of {depth}, for {most} axes")
    return depth


@te.tag_scope(tag.INJECTIVE)
def gather_nd(a: te.Tensor, indices: te.Tensor, batch_dims: int = 0) -> te.Tensor:
    """out[p..., q...] = a[indices[0, p...], indices[1, p...], ..., q...].

    The first `batch_dims` of the axes p also come first in `a`, where a size of 1 broadcasts.
    Floats are truncated. A negative index counts from the back, and one out of range raises
    `te.BoundsError`.
    """
    shape = _checks.shape_of(_checks.tensor("gather_nd", "a", a))
    batch = _checks.integer("gather_nd", "batch_dims", batch_dims, least=0)
    if batch >= max(_checks.tensor("gather_nd", "indices", indices).ndim, 1) or batch > a.ndim:
        problem = f"batch_dims is {batch}, for a of rank {a.ndim} and indices of {indices.ndim}"
        raise _checks.error("gather_nd", problem)
    depth = _depth("gather_nd", indices, a.ndim - batch)
    shared = [None if _checks.fixed(size) == 1 else size for size in shape[:batch]]
    wanted = [None, *shared, *[None] * (indices.ndim - 1 - batch)]
    indices = _checks.shaped("gather_nd", "indices", indices, wanted)
    outer = indices.shape[1:]

    def element(*at: Scalar) -> Scalar:
        first = [0 if size is None else i for size, i in zip(shared, at, strict=False)]
        given = (indices(k, *at[: len(outer)]) for k in range(depth))
        return a(*first, *map(from_the_front, given, shape[batch:]), *at[len(outer) :])

    return compute((*outer, *shape[batch + depth :]), element, "T_gather_nd")


def _countable(operator: str, sizes: Sequence[Size]) -> Sequence[Size]:
    """`sizes`, within which every position must be an int64."""
    if math.prod(size for size in map(_checks.fixed, sizes) if size is not None) >= 2**63:
        raise _checks.error(operator, f"shape {sizes} has more elements than int64 can count")
    return sizes


def _positions(
    operator: str, indices: te.Tensor, sizes: Sequence[Size], wraps: bool = True
) -> te.Tensor:
    def element(*at: Scalar) -> Scalar:
        places = []
        for axis, size in enumerate(sizes):
            given = widened(indices(axis, *at))
            place = from_the_front(given, size) if wraps else given
            message = (
                f"topi.{operator} got the index {{}}, but the indexed axis {axis} has size {{}}."
            )
            is_inside = te.all(place >= 0, place < size)
            places.append(te.tir.check_index(place, is_inside, message, given, size))
        return te.tir.Cast("int64", flattened(places, sizes))

    return compute(indices.shape[1:], element, f"T_{operator}_positions")


@te.tag_scope(tag.INJECTIVE)
def ravel_index(indices: te.Tensor, shape: Sequence[Size], wraps: bool = True) -> te.Tensor:
    """The row-major position of each tuple within `shape`, as int64. `unravel_index` undoes it.

    If it `wraps`, a negative index counts from the back. One out of range raises `te.BoundsError`.
    """
    sizes = _countable("ravel_index", _checks.sizes("ravel_index", "shape", shape, least=0))
    wanted = len(sizes), *_checks.indices("ravel_index", "indices", indices).shape[1:]
    indices = _checks.shaped("ravel_index", "indices", indices, wanted)
    return _positions("ravel_index", indices, sizes, wraps)


def _scatter_nd(
    operator: str, data: te.Tensor, indices: te.Tensor, updates: te.Tensor, mode: str
) -> te.Tensor:
    shape, outer = _checks.shape_of(data), _checks.shape_of(indices)[1:]
    depth, count = int(indices.shape[0]), math.prod(outer)
    sizes, inner = shape[:depth], shape[depth:]
    positions, total = reshape(_positions(operator, indices, sizes), [count]), math.prod(sizes)
    if mode == "update":  # only the numbers of the slices are scattered, and then each is read once
        numbers = compute([count], lambda n: n.astype("int64"), f"T_{operator}_numbers")
        winners = scatter(full([total], "int64", -1), positions, numbers)

        def last(*at: Scalar) -> Scalar:
            winner = winners(flattened(at[:depth], sizes))
            new = updates(*unflattened(winner, outer), *at[depth:])
            return te.if_then_else(winner < 0, data(*at), new)

        return compute(shape, last, f"T_{operator}")
    n, working = te.reduce_axis((0, count), "n"), _checks.accumulator(data.dtype)

    def combined(row: Scalar, *at: Scalar) -> Scalar:
        term = updates(*unflattened(n, outer), *at).astype(working)
        first = data(*unflattened(row, sizes), *at).astype(working)
        return _FOLDS[mode](term, axis=n, init=first, at={row: positions(n)})

    rows = compute((total, *inner), combined, f"T_{operator}_rows")

    def element(*at: Scalar) -> Scalar:
        return rows(flattened(at[:depth], sizes), *at[depth:]).astype(data.dtype)

    return compute(shape, element, f"T_{operator}")


@te.tag_scope("scatter_nd")
def scatter_nd(
    data: te.Tensor, indices: te.Tensor, updates: te.Tensor, mode: str = "update"
) -> te.Tensor:
    """A copy of `data` with out[indices[0, p...], ..., q...] = updates[p..., q...].

    The last update of an element wins. With the mode "add", "mul", "max" or "min" they are combined
    with it. A negative index counts from the back, and one out of range raises `te.BoundsError`.
    """
    name = "scatter_nd"
    shape = _checks.shape_of(_checks.tensor(name, "data", data))
    _checks.one_of(name, "mode", mode, ["update", *_FOLDS])
    depth = _depth(name, _checks.indices(name, "indices", indices), data.ndim)
    wanted = _checks.shape_of(indices)[1:] + shape[depth:]
    updates = _checks.shaped(name, "updates", updates, wanted)
    _checks.same_dtype(name, "updates", updates, data)
    return _scatter_nd(name, data, indices, updates, mode)


@te.tag_scope(tag.INJECTIVE)
def sparse_to_dense(
    sparse_indices: te.Tensor,
    output_shape: Sequence[Size],
    sparse_values: te.Tensor,
    default_value: Scalar = 0,
) -> te.Tensor:
    """A tensor of `default_value`, with `sparse_values[n]` at `sparse_indices[n]`.

    That is a row of indices, or one index into a vector. A scalar value serves all rows. The last
    value for an element wins, and an index out of range raises `te.BoundsError`.
    """
    name = "sparse_to_dense"
    shape = _checks.sizes(name, "output_shape", output_shape, least=0)
    given = _checks.shape_of(_checks.indices(name, "sparse_indices", sparse_indices))
    count, depth = (*given, 1, 1)[:2]
    if len(given) > 2 or _checks.fixed(depth) != len(shape):
        problem = f"sparse_indices of shape {given} are no indices into output_shape {shape}"
        raise _checks.error(name, problem)
    if _checks.tensor(name, "sparse_values", sparse_values).ndim == 0:
        sparse_values = broadcast_to(sparse_values, [count])
    values = _checks.shaped(name, "sparse_values", sparse_values, [count])
    fill = _checks.scalar_as(name, "default_value", default_value, values.dtype)
    indices = transpose(reshape(sparse_indices, (count, depth)))
    return _scatter_nd(name, full(shape, values.dtype, fill), indices, values, "update")


@te.tag_scope(tag.INJECTIVE)
def unravel_index(indices: te.Tensor, shape: te.Tensor | Sequence[Size]) -> te.Tensor:
    """out[k, p...] is the index on axis k of the row-major position indices[p...] within `shape`.

    `shape` is a vector or a tuple of sizes. A position outside it raises `te.BoundsError`.
    """
    name = "unravel_index"
    _checks.indices(name, "indices", indices)
    sizes = _countable(name, _checks.entries(name, "shape", shape))
    total = math.prod(te.max(size, 0) for size in sizes)
    message = "topi.unravel_index got the position {}, but the shape has {} elements."

    def element(axis: Scalar, *at: Scalar) -> Scalar:
        given = widened(indices(*at))
        position = te.tir.check_index(given, (given >= 0) & (given < total), message, given, total)
        found = te.const(0, "int64")
        for n, index in enumerate(unflattened(position, sizes)):
            found = te.if_then_else(axis.equal(n), index, found)
        return found.astype(indices.dtype)

    return compute((len(sizes), *indices.shape), element, "T_unravel_index")
