"""Operators that rearrange or repeat the elements of one tensor."""

import itertools
import math
from collections.abc import Sequence

import te
from topi import _checks, tag
from topi._checks import Scalar, Size
from topi._indices import compute, flattened, inserted, spliced, unflattened


def _inferred(old: Sequence[Size], new: Sequence[Size]) -> Sequence[Size]:
    """`new`, with the size that is left over in place of a -1."""
    open_axes = [n for n, size in enumerate(new) if _checks.fixed(size) == -1]
    if not open_axes:
        return new
    dividend, divisor = list(old), 1
    for size in spliced(new, open_axes[0]):  # symbolic sizes only divide by cancelling
        runs = itertools.starmap(slice, itertools.combinations(range(len(dividend) + 1), 2))
        same = [run for run in runs if _checks.is_same(math.prod(dividend[run]), size)]
        if same and _checks.fixed(size) is None:
            del dividend[same[0]]
        else:
            divisor *= size
    if len(open_axes) > 1 or _checks.fixed(divisor) == 0:
        raise _checks.error("reshape", f"the -1 in newshape {new} could stand for several sizes")
    return spliced(new, open_axes[0], math.prod(dividend) // divisor)


def _groups(old: Sequence[Size], new: Sequence[Size]) -> list[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    cuts = [(0, 0)]
    for i in range(1, len(old)):
        for j in range(cuts[-1][1] + 1, len(new)):
            if _checks.is_same(math.prod(old[:i]), math.prod(new[:j])):
                cuts.append((i, j))
                break
    ends = [*cuts[1:], (len(old), len(new))]
    return [(slice(a[0], b[0]), slice(a[1], b[1])) for a, b in zip(cuts, ends, strict=True)]


def _reshaped(a: te.Tensor, shape: Sequence[Size], name: str) -> te.Tensor:
    # Indices are divided only within a group, so all other axes stay affine.
    old_axes = [n for n, size in enumerate(a.shape) if _checks.fixed(size) != 1]
    new_axes = [n for n, size in enumerate(shape) if _checks.fixed(size) != 1]
    old, new = [_checks.shape_of(a)[n] for n in old_axes], [shape[n] for n in new_axes]
    groups = _groups(old, new)

    def element(*indices: Scalar) -> Scalar:
        position: dict[int, Scalar] = {}
        for before, after in groups:
            flat = flattened([indices[n] for n in new_axes[after]], new[after])
            position.update(zip(old_axes[before], unflattened(flat, old[before]), strict=True))
        return a(*(position.get(n, 0) for n in range(a.ndim)))

    return compute(shape, element, name)


@te.tag_scope(tag.INJECTIVE)
def reshape(a: te.Tensor, newshape: Sequence[Size]) -> te.Tensor:
    """The elements of `a`, in row-major order, in `newshape`. One size may be -1 for the rest."""
    old = _checks.shape_of(_checks.tensor("reshape", "a", a))
    new = _inferred(old, _checks.sizes("reshape", "newshape", newshape, least=-1))
    before, after = math.prod(old), math.prod(new)
    if not _checks.is_same(before, after):
        if _checks.fixed(before) is not None and _checks.fixed(after) is not None:
            raise _checks.error("reshape", f"a of shape {old} does not fill newshape {newshape}")
        a = _checks.shaped("reshape", "a, flattened,", _reshaped(a, [before], "T_flat"), [after])
    return _reshaped(a, new, "T_reshape")


def flat_if_no_axis(operator: str, a: te.Tensor, axis: int | None) -> tuple[te.Tensor, int]:
    """The tensor and the axis to work on, where an axis of None means all elements in a row."""
    if axis is None:
        return a if a.ndim == 1 else reshape(a, [-1]), 0
    return a, _checks.axis(operator, "axis", axis, a.ndim)


@te.tag_scope(tag.INJECTIVE)
def transpose(a: te.Tensor, axes: Sequence[int] | None = None) -> te.Tensor:
    """Axis n of the result is axis `axes[n]` of `a`. By default the axes are reversed."""
    _checks.tensor("transpose", "a", a)
    order = _checks.axes("transpose", "axes", range(a.ndim)[::-1] if axes is None else axes, a.ndim)
    if len(order) != a.ndim:
        raise _checks.error("transpose", f"axes must name all {a.ndim} axes, got {axes!r}")
    return compute(
        [a.shape[n] for n in order],
        lambda *indices: a(*(indices[order.index(n)] for n in range(a.ndim))),
        "T_transpose",
    )


@te.tag_scope(tag.BROADCAST)
def expand_dims(a: te.Tensor, axis: int, num_newaxis: int = 1) -> te.Tensor:
    """`a` with new axes of size 1 before `axis`. An axis of -1 puts them last."""
    shape = _checks.shape_of(_checks.tensor("expand_dims", "a", a))
    axis = _checks.axis("expand_dims", "axis", axis, a.ndim + 1)
    count = _checks.integer("expand_dims", "num_newaxis", num_newaxis, least=0)
    return _reshaped(a, inserted(shape, axis, *[1] * count), "T_expand_dims")


@te.tag_scope(tag.INJECTIVE)
def squeeze(a: te.Tensor, axis: int | Sequence[int] | None = None) -> te.Tensor:
    """`a` without these axes, which have the fixed size 1. By default, without all such axes."""
    shape = _checks.shape_of(_checks.tensor("squeeze", "a", a))
    named = _checks.axes("squeeze", "axis", axis, a.ndim)
    dropped = [n for n in named if _checks.fixed(shape[n]) == 1]
    if axis is not None and len(dropped) < len(named):
        raise _checks.error("squeeze", f"axis {axis} of shape {shape} does not have size 1")
    return _reshaped(a, [size for n, size in enumerate(shape) if n not in dropped], "T_squeeze")


@te.tag_scope(tag.INJECTIVE)
def flip(a: te.Tensor, axis: int | Sequence[int] | None = 0) -> te.Tensor:
    """out[..., i, ...] = a[..., n - 1 - i, ...] along `axis`, or along several."""
    _checks.tensor("flip", "a", a)
    axes = _checks.axes("flip", "axis", axis, a.ndim)

    def element(*indices: Scalar) -> Scalar:
        return a(*(a.shape[n] - 1 - i if n in axes else i for n, i in enumerate(indices)))

    return compute(a.shape, element, "T_flip")


@te.tag_scope(tag.INJECTIVE)
def tile(a: te.Tensor, reps: Sequence[Size]) -> te.Tensor:
    """Copies of `a` side by side, `reps[n]` along axis n. The two are aligned at the back."""
    shape = _checks.shape_of(_checks.tensor("tile", "a", a))
    reps = _checks.sizes("tile", "reps", reps, least=0)
    shape, reps = (1,) * (len(reps) - len(shape)) + shape, (1,) * (len(shape) - len(reps)) + reps

    def element(*indices: Scalar) -> Scalar:
        axes = zip(indices, shape, reps, strict=True)
        wrapped = [i if _checks.fixed(count) == 1 else i % size for i, size, count in axes]
        return a(*wrapped[len(shape) - a.ndim :])

    return compute(
        [size * count for size, count in zip(shape, reps, strict=True)], element, "T_tile"
    )


@te.tag_scope(tag.INJECTIVE)
def repeat(a: te.Tensor, repeats: Size, axis: int | None) -> te.Tensor:
    """out[..., i, ...] = a[..., i // repeats, ...]. An axis of None flattens `a` first."""
    a, along = flat_if_no_axis("repeat", _checks.tensor("repeat", "a", a), axis)
    count = _checks.size("repeat", "repeats", repeats, least=0)
    return compute(
        spliced(a.shape, along, a.shape[along] * count),
        lambda *indices: a(*spliced(indices, along, indices[along] // count)),
        "T_repeat",
    )
