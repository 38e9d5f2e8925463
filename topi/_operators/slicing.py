"""Operators that cut parts out of a tensor, by the rules of Python's slices."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import te
from topi import _checks, tag
from topi._checks import Scalar, Size
from topi._indices import compute, range_size, spliced

# No tensor is longer, so a bound beyond this is an open end, and needs no arithmetic.
_LONGEST = 2**56

Bounds: TypeAlias = te.Tensor | Sequence[Size | None]


class _Cut(NamedTuple):
    start: Size
    step: Size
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


def _loaded_cut(
    operator: str, begin: Size | None, end: Size | None, step: Size, size: Size
) -> _Cut:
    """`_cut`, where any of the three may be an element of a tensor."""
    begin, end, step = (
        x if x is None else te.max(te.min(x, _LONGEST), -_LONGEST) for x in (begin, end, step)
    )
    step = te.tir.check_index(step, ~step.equal(0), f"topi.{operator} got a stride of 0.")
    first, last = te.if_then_else(step > 0, 0, -1), te.if_then_else(step > 0, size, size - 1)
    start, stop = (
        te.if_then_else(step > 0, *ends) if bound is None else _position(bound, size, first, last)
        for bound, ends in ((begin, (first, last)), (end, (last, first)))
    )
    return _Cut(start, step, te.max(-((start - stop) // step), 0))


def _with_size(operator: str, axis: int, cut: _Cut, size: Size, what: str) -> _Cut:
    """`cut`, which must select `size` elements."""
    problem = f"the slice has {{}} elements on axis {axis}, but {what} has {{}}"
    if _checks.fixed(cut.size - size):
        raise _checks.error(operator, problem.format(cut.size, size))
    fits, message = te.abs(cut.size - size) <= 0, str(_checks.error(operator, problem))
    return _Cut(te.tir.check_index(cut.start, fits, message, cut.size, size), cut.step, size)


@te.tag_scope(tag.INJECTIVE)
def _sliced(a: te.Tensor, cuts: Mapping[int, _Cut], name: str) -> te.Tensor:
    every = [cuts.get(n, _Cut(0, 1, size)) for n, size in enumerate(a.shape)]

    def element(*indices: Scalar) -> Scalar:
        return a(*(cut.start + i * cut.step for cut, i in zip(every, indices, strict=True)))

    return compute([cut.size for cut in every], element, name)


def _bounds(operator: str, argument: str, given: object) -> list[Size | None]:
    items = given if isinstance(given, Sequence) else _checks.entries(operator, argument, given)
    return [x if x is None else _checks.size(operator, argument, x) for x in items]


def _cuts(
    operator: str,
    a: te.Tensor,
    begin: Bounds,
    end: Bounds,
    strides: Bounds | None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
) -> dict[int, _Cut]:
    """By axis, for those that have a bound or a stride."""
    shape = _checks.shape_of(_checks.tensor(operator, "a", a))
    along = _checks.axes(operator, "axes", axes, a.ndim)
    _checks.one_of(operator, "slice_mode", slice_mode, ("end", "size"))
    begins, ends = _bounds(operator, "begin", begin), _bounds(operator, "end", end)
    steps: Sequence[Size] = ()
    if strides is not None and slice_mode == "end":
        read = _checks.entries if isinstance(strides, te.Tensor) else _checks.integers
        steps = read(operator, "strides", strides)
    if 0 in map(_checks.fixed, steps):
        raise _checks.error(operator, f"strides must not hold 0, got {strides!r}")
    for argument, given in (("begin", begins), ("end", ends), ("strides", steps)):
        if len(given) > len(along):
            problem = f"{argument} has {len(given)} entries, for {len(along)} axes"
            raise _checks.error(operator, problem)
    is_loaded = any(isinstance(x, te.Tensor) for x in (begin, end, strides))
    cut = functools.partial(_loaded_cut, operator) if is_loaded else _cut
    cuts = {}
    for n, (first, last, step) in zip(
        along, itertools.zip_longest(begins, ends, steps), strict=False
    ):
        if slice_mode == "end":
            cuts[n] = cut(first, last, 1 if step is None else step, shape[n])
        else:
            rest = cut(first, None, 1, shape[n])
            count = -1 if last is None else last
            size = te.if_then_else(count < 0, rest.size, te.min(count, rest.size))
            cuts[n] = _Cut(rest.start, 1, size)
    return cuts


def strided_slice(
    a: te.Tensor,
    begin: Bounds,
    end: Bounds,
    strides: Bounds | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
    assume_inbound: bool = True,
) -> te.Tensor:
    """a[begin[0]:end[0]:strides[0], ...] along `axes`, which by default are the first ones.

    A bound may be negative, beyond the end, None or symbolic, whatever `assume_inbound` says.
    Missing entries select everything. With the `slice_mode` "size", `end` holds counts, a negative
    one takes the rest, and `strides` is not used.

    If any of the three is a tensor, each sliced axis gets a new symbolic size, which the output
    array settles at the call. If the slice has another size, the kernel raises `te.BoundsError`.
    """
    name = "strided_slice"
    cuts = _cuts(name, a, begin, end, strides, axes, slice_mode)
    if any(isinstance(x, te.Tensor) for x in (begin, end, strides)):
        for n, cut in cuts.items():
            cuts[n] = _with_size(name, n, cut, te.size_var(f"dim{n}"), "the output")
    return _sliced(a, cuts, "T_strided_slice")


def _every_cut(operator: str, a: te.Tensor, *bounds: Any) -> list[_Cut]:
    cuts = _cuts(operator, a, *bounds)
    return [cuts.get(n, _Cut(0, 1, size)) for n, size in enumerate(_checks.shape_of(a))]


def dynamic_strided_slice(
    a: te.Tensor, begin: Bounds, end: Bounds, strides: Bounds, output_shape: Sequence[Size]
) -> te.Tensor:
    """`strided_slice`, whose result has `output_shape`. Otherwise it raises `te.BoundsError`."""
    name = "dynamic_strided_slice"
    cuts = _every_cut(name, a, begin, end, strides)
    shape = _checks.sizes(name, "output_shape", output_shape, least=0)
    if len(shape) != a.ndim:
        raise _checks.error(name, f"output_shape must have {a.ndim} entries, got {shape}")
    sized = {n: _with_size(name, n, cut, shape[n], "output_shape") for n, cut in enumerate(cuts)}
    return _sliced(a, sized, "T_dynamic_strided_slice")


@te.tag_scope(tag.INJECTIVE)
def strided_set(
    a: te.Tensor, v: te.Tensor, begin: Bounds, end: Bounds, strides: Bounds | None = None
) -> te.Tensor:
    """A copy of `a` with a[begin[0]:end[0]:strides[0], ...] = v, as in `strided_slice`.

    A size of 1 in `v` broadcasts. Any other that is not the slice's raises `te.BoundsError`.
    """
    name = "strided_set"
    cuts = _every_cut(name, a, begin, end, strides)
    sizes = _checks.shape_of(_checks.tensor(name, "v", v, a.ndim))
    _checks.same_dtype(name, "v", v, a)

    def sources(axis: int) -> te.Tensor:
        """For each index of `a`, that of `v` or -1. So no element needs a division."""
        repeats = _checks.fixed(sizes[axis]) == 1
        cut = cuts[axis] if repeats else _with_size(name, axis, cuts[axis], sizes[axis], "v")

        def element(i: Scalar) -> Scalar:
            n = (i - cut.start) // cut.step
            is_set = te.all(((i - cut.start) % cut.step).equal(0), n >= 0, n < cut.size)
            return te.if_then_else(is_set, 0 if repeats else n, -1).astype("int64")

        return compute([a.shape[axis]], element, "T_strided_set_source")

    tables = list(map(sources, range(a.ndim)))

    def element(*at: Scalar) -> Scalar:
        places = [table(i) for table, i in zip(tables, at, strict=True)]
        is_set = te.min(0, 0, *places) >= 0  # `te.all` would skip the checks of later axes
        return te.if_then_else(is_set, v(*places), a(*at))

    return compute(a.shape, element, "T_strided_set")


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
