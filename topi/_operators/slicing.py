"""Operators that cut parts out of a tensor, by the rules of Python's slices."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import te
from topi import _checks, tag
from topi._checks import Scalar, Size
from topi._indices import compute, range_size, spliced

# No tensor is longer, so a bound beyond this is an open end, and needs no arithmetic.
_LONGEST = 2**56


class _Cut(NamedTuple):
    start: Size
    step: int
    size: Size


def _position(bound: Size, size: Size, lowest: Size | None, highest: Size | None) -> Size:
    """A bound counted from the front, and held between the limits that are given."""
    behind = bound + size if lowest is None else te.max(bound + size, lowest)
    ahead = bound if highest is None else te.min(bound, highest)
    return te.if_then_else(bound < 0, behind, ahead)


def _cut(begin: Size | None, end: Size | None, step: int, size: Size) -> _Cut:
    """What [begin:end:step] selects of an axis."""
    step = max(-_LONGEST, min(step, _LONGEST))
    lower, upper = (begin, end) if step > 0 else (end, begin)
    if isinstance(lower, int):
        is_open = lower <= -_LONGEST or (lower == 0 and step > 0)
        lower = None if is_open else min(lower, _LONGEST)
    if isinstance(upper, int):
        is_open = upper >= _LONGEST or (upper == -1 and step < 0)
        upper = None if is_open else max(upper, -_LONGEST)
    # A bound that overshoots on its other side leaves nothing, and so needs no limit there.
    first, last = (0, size) if step > 0 else (-1, size - 1)
    low = first if lower is None else _position(lower, size, first, None)
    high = last if upper is None else _position(upper, size, None, last)
    start, stop = (low, high) if step > 0 else (high, low)
    if lower is None and upper is None:  # a symbolic size is not known to be at least 0
        return _Cut(start, step, (size + abs(step) - 1) // abs(step))
    return _Cut(start, step, range_size(start, stop, step))


@te.tag_scope(tag.INJECTIVE)
def _sliced(a: te.Tensor, cuts: Mapping[int, _Cut], name: str) -> te.Tensor:
    every = [cuts.get(n, _Cut(0, 1, size)) for n, size in enumerate(a.shape)]

    def element(*indices: Scalar) -> Scalar:
        return a(*(cut.start + i * cut.step for cut, i in zip(every, indices, strict=True)))

    return compute([cut.size for cut in every], element, name)


def _bounds(argument: str, given: object) -> list[Size | None]:
    items = (
        given if isinstance(given, Sequence) else _checks.sizes("strided_slice", argument, given)
    )
    return [x if x is None else _checks.size("strided_slice", argument, x) for x in items]


def strided_slice(
    a: te.Tensor,
    begin: Sequence[Size | None],
    end: Sequence[Size | None],
    strides: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
) -> te.Tensor:
    """a[begin[0]:end[0]:strides[0], ...] along `axes`, which by default are the first ones.

    A bound may be negative, beyond the end, None or symbolic. Missing entries select everything.
    """
    shape = _checks.shape_of(_checks.tensor("strided_slice", "a", a))
    along = _checks.axes("strided_slice", "axes", axes, a.ndim)
    begins, ends = _bounds("begin", begin), _bounds("end", end)
    steps = () if strides is None else _checks.integers("strided_slice", "strides", strides)
    if 0 in steps:
        raise _checks.error("strided_slice", f"strides must not hold 0, got {strides!r}")
    for argument, given in (("begin", begins), ("end", ends), ("strides", steps)):
        if len(given) > len(along):
            problem = f"{argument} has {len(given)} entries, for {len(along)} axes"
            raise _checks.error("strided_slice", problem)
    entries = itertools.zip_longest(along, begins, ends, steps)
    cuts = {n: _cut(first, last, step or 1, shape[n]) for n, first, last, step in entries}
    return _sliced(a, cuts, "T_strided_slice")


def split(
    ary: te.Tensor, indices_or_sections: int | Sequence[Size], axis: int = 0
) -> list[te.Tensor]:
    """`ary` cut along `axis` into that many equal parts, or before each of these indices."""
    shape = _checks.shape_of(_checks.tensor("split", "ary", ary))
    axis = _checks.axis("split", "axis", axis, ary.ndim)
    if isinstance(indices_or_sections, Sequence) or getattr(indices_or_sections, "ndim", 0) > 0:
        points = _checks.sizes("split", "indices_or_sections", indices_or_sections)
        cuts = [_cut(*ends, 1, shape[axis]) for ends in itertools.pairwise([None, *points, None])]
    else:
        count = _checks.integer("split", "indices_or_sections", indices_or_sections, least=1)
        if _checks.fixed(shape[axis] % count):
            raise _checks.error("split", f"size {shape[axis]} has no {count} equal parts")
        size = shape[axis] // count
        ary = _checks.shaped("split", "ary", ary, spliced(shape, axis, size * count))
        cuts = [_Cut(n * size, 1, size) for n in range(count)]
    return [_sliced(ary, {axis: cut}, "T_split") for cut in cuts]
