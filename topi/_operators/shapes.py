"""Operators of shapes: reading one, and stretching or summing a tensor to one."""

import math
from collections.abc import Sequence
from typing import Any

import te
from topi import _checks, tag
from topi._checks import Scalar, Size
from topi._indices import compute
from topi._operators import reductions
from topi._operators.reshaping import reshape


@te.tag_scope(tag.INJECTIVE)
def shape(array: te.Tensor, dtype: Any = "int32") -> te.Tensor:
    """The sizes of `array`, which is not read, as a vector."""
    sizes = _checks.shape_of(_checks.tensor("shape", "array", array))
    name = _checks.dtype("shape", "dtype", dtype)

    def element(axis: Scalar) -> Scalar:
        found = te.const(0, name)
        for n, size in enumerate(sizes):
            found = te.if_then_else(axis.equal(n), te.tir.Cast(name, size), found)
        return found

    result = compute([len(sizes)], element, "T_shape")
    return _checks.require_held("shape", result, te.max(0, 0, *sizes), "sizes")


@te.tag_scope(tag.INJECTIVE)
def ndarray_size(array: te.Tensor, dtype: Any = "int32") -> te.Tensor:
    """The number of elements of `array`, which is not read, as a tensor of rank 0."""
    size = math.prod(_checks.shape_of(_checks.tensor("ndarray_size", "array", array)))
    name = _checks.dtype("ndarray_size", "dtype", dtype)
    result = compute((), lambda: te.tir.Cast(name, size), "T_ndarray_size")
    return _checks.require_held("ndarray_size", result, size, "sizes")


@te.tag_scope(tag.INJECTIVE)
def meshgrid(a_tuple: Sequence[te.Tensor], indexing: str = "ij") -> list[te.Tensor]:
    """Each vector or scalar, repeated along the axes of the others. "xy" swaps the first two."""
    vectors = _checks.tensors("meshgrid", "a_tuple", a_tuple)
    _checks.one_of("meshgrid", "indexing", indexing, ("ij", "xy"))
    if any(x.ndim > 1 for x in vectors):
        shapes = ", ".join(str(x.shape) for x in vectors)
        raise _checks.error("meshgrid", f"a_tuple must hold vectors or scalars, got {shapes}")
    axes = list(range(len(vectors)))
    axes[:2] = axes[:2] if indexing == "ij" else axes[:2][::-1]
    sizes = [math.prod(vectors[n].shape) for n in axes]

    def grid(x: te.Tensor, axis: int) -> te.Tensor:
        return compute(sizes, lambda *at: x(*at[axis : axis + x.ndim]), "T_meshgrid")

    return list(map(grid, vectors, axes))


@te.tag_scope(tag.BROADCAST)
def expand_like(a: te.Tensor, shape_like: te.Tensor, axis: int | Sequence[int]) -> te.Tensor:
    """`a`, repeated along the new axes `axis` to the shape of `shape_like`, which is not read."""
    name = "expand_like"
    sizes = _checks.shape_of(_checks.tensor(name, "shape_like", shape_like))
    new = _checks.axes(name, "axis", axis, len(sizes))
    kept = [n for n in range(len(sizes)) if n not in new]
    if not kept and _checks.shape_of(_checks.tensor(name, "a", a)) == (1,):
        a = reshape(a, ())
    source = _checks.shaped(name, "a", a, [sizes[n] for n in kept])
    return compute(sizes, lambda *at: source(*(at[n] for n in kept)), "T_expand_like")


def collapse_sum(data: te.Tensor, target_shape: Sequence[Size]) -> te.Tensor:
    """The adjoint of `broadcast_to`: sums over the axes that `target_shape` lacks or has as 1."""
    name = "collapse_sum"
    _checks.tensor(name, "data", data)
    target = _checks.sizes(name, "target_shape", target_shape, least=0)
    # Leading ones beyond the rank of `data` change nothing.
    extra = max(len(target) - data.ndim, 0)
    if any(_checks.fixed(size) != 1 for size in target[:extra]):
        raise _checks.error(name, f"target_shape {target} does not broadcast to {data.shape}")
    padded = (1,) * (data.ndim - len(target)) + target[extra:]
    wanted = [None if _checks.fixed(size) == 1 else size for size in padded]
    summed = [n for n, size in enumerate(wanted) if size is None]
    dtype = None if data.dtype == "bool" else data.dtype
    total = reductions.sum(_checks.shaped(name, "data", data, wanted), summed, dtype=dtype)
    return reshape(total, target)
