"""Operators that move elements to places which depend on sizes alone."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import te
from te.frontend.onnx.operation import Operation, converter
from te.frontend.onnx.precision import unrounded
from te.graph import operators as ops
from te.graph.evaluation import value_of
from te.graph.ir import Value
from te.graph.operators.common import spliced
from te.graph.sizes import Size, broadcast_shapes, is_known, is_symbolic, simplified

_OPEN_END = 2**56  # no tensor is longer


@converter("Reshape")
def _reshape(op: Operation) -> Value:
    x, given = op.input(), list(op.sizes(1) or ())
    problem = f"{x.type} cannot take the shape {given}"
    shape = given
    least = 0 if op["allowzero"] else 1
    changed = (size for n, size in enumerate(given) if (size,) != x.shape[n : n + 1])
    if any(op.is_late(size) and not is_known(op.simplified(size >= least)) for size in changed):
        shape = _late_shape(op, x, given)
    elif not op["allowzero"]:
        op.require(0 not in given[x.ndim :], problem)
        shape = [x.shape[n] if size == 0 else size for n, size in enumerate(given)]
        for n, size in enumerate(shape):
            if is_symbolic(size) and (size,) != x.shape[n : n + 1] and not op.is_late(size):
                op.assume(size >= 1)  # a 0 would mean that size
    if shape.count(-1) == 1 and 0 not in shape:
        others = [size for size in shape if size != -1]
        for size in others:
            op.require(size >= 1, problem)
        rest = op.simplified(x.size // math.prod(others))
        shape = [rest if size == -1 else size for size in shape]
    for size in shape:
        op.require(size >= 0, problem)
    op.require(math.prod(shape) == x.size, problem)
    return op.reshape(x, shape)


def _late_shape(op: Operation, x: Value, given: Sequence[Size]) -> list[Size]:
    """The result's shape, where a 0 or a -1 may turn up as the model runs."""
    if not op["allowzero"]:
        pairs = zip(given, x.shape, strict=False)
        given = [*(te.if_then_else(a == 0, b, a) for a, b in pairs), *given[x.ndim :]]
    rest = x.size // te.max(math.prod(te.abs(size) for size in given), 1)
    return op.named([te.if_then_else(size == -1, rest, size) for size in given])


@converter("Flatten")
def _flatten(op: Operation) -> Value:
    x = op.input()
    axis = x.ndim if op["axis"] == x.ndim else op.axis(op["axis"], x.ndim)
    return op.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converter("Squeeze")
def _squeeze(op: Operation) -> Value:
    x, given = op.input(), op.numbers(1, "axes")
    ones = [n for n, size in enumerate(x.shape) if size == 1]
    axes = ones if given is None else op.axes(given, x.ndim)
    for n, size in enumerate(x.shape):
        if n in axes:
            op.require(size == 1, f"the axes {list(axes)} are not all of size 1")
        elif given is None:
            op.assume(size != 1)
    return op.reshape(x, [size for n, size in enumerate(x.shape) if n not in axes])


@converter("Unsqueeze")
def _unsqueeze(op: Operation) -> Value:
    x, given = op.input(), op.numbers(1, "axes") or ()
    rank, sizes = x.ndim + len(given), iter(x.shape)
    axes = op.axes(given, rank)
    return op.reshape(x, [1 if n in axes else next(sizes) for n in range(rank)])


@converter("Transpose")
def _transpose(op: Operation) -> Value:
    x = op.input()
    return op.transpose(x, op.axes(op.get("perm", range(x.ndim)[::-1]), x.ndim))


def broadcast(op: Operation, x: Value, shape: Sequence[Size]) -> Value:
    return x if x.shape == simplified(shape) else op.call(ops.broadcast_to, x, shape=shape)


@converter("Expand")
def _expand(op: Operation) -> Value:
    x = op.input()
    given = op.sizes(1) or ()
    shape = broadcast_shapes(x.shape, given)
    for size, whole in zip(given[::-1], shape[::-1], strict=False):
        op.require(te.any(size == 1, size == whole), f"{x.type} cannot be expanded to {given}")
    return broadcast(op, x, shape)


@converter("Tile")
def _tile(op: Operation) -> Value:
    x, repeats = op.input(), op.sizes(1) or ()
    op.require(len(repeats) == x.ndim, f"it has {len(repeats)} repeats for {x.ndim} axes")
    return op.call(ops.tile, x, reps=repeats)


def concatenate(op: Operation, parts: Sequence[Value], axis: int) -> Value:
    filled = [x for x in parts if x.shape[axis : axis + 1] != (0,)] or parts[:1]
    return filled[0] if len(filled) == 1 else op.call(ops.concatenate, *filled, axis=axis)


@converter("Concat")
def _concatenate(op: Operation) -> Value:
    return concatenate(op, op.inputs(), op.axis(op["axis"], op.input().ndim))


class Cut(NamedTuple):
    """As a `range`, but it may be symbolic."""

    start: Size
    length: Size
    step: int = 1


def slice_axes(op: Operation, x: Value, ranges: Mapping[int, range | Cut]) -> Value:
    """The elements at these indices of some axes."""
    every = whole = [Cut(0, size) for size in x.shape]
    for axis, cut in ranges.items():
        cut = Cut(cut.start, len(cut), cut.step) if isinstance(cut, range) else cut
        start, length = simplified(cut[:2])
        cut = Cut(0 if length == 0 else start, length, 1 if length in (0, 1) else cut.step)
        every = list(spliced(every, axis, cut))
    if every == whole:
        return x
    starts, counts, steps = zip(*every, strict=True)
    return op.call(ops.slice_, x, starts=starts, counts=counts, steps=steps)


def _bound(op: Operation, bound: Size, size: Size, low: Size, high: Size) -> Size:
    """A slice's bound, counted from the front and held in [low, high]."""
    if not is_symbolic(bound) and abs(bound) >= _OPEN_END:
        return low if bound < 0 else high
    if op.is_late(bound, size):
        place = te.if_then_else(bound < 0, bound + size, bound)
        return op.simplified(te.min(te.max(place, low), high))
    is_behind = is_known(bound <= 0) and bound != 0
    op.assume(bound < 0 if is_behind else bound >= 0)
    place = bound + size if is_behind else bound
    # A bound that is computed from sizes, or picks an end, is all but always inside. To assume so
    # gives `length` where clamping would give min(length, 512).
    if is_symbolic(bound) or abs(bound) <= 1:
        op.assume(place >= low if is_behind else place <= high)
        return place
    return te.max(place, low) if is_behind else te.min(place, high)


def _cut(op: Operation, size: Size, start: Size, end: Size, step: int) -> range | Cut:
    if not is_symbolic(size, start, end):
        # Unlike Python, ONNX holds a start before the axis at 0 when it steps back too.
        return range(size)[max(start, -size) : end : step]
    low, high = (0, size) if step > 0 else (-1, size - 1)
    is_late = op.is_late(size, start, end)
    op.assume(is_late or high >= 0)
    first, stop = _bound(op, start, size, 0, high), _bound(op, end, size, low, high)
    span = stop - first if step > 0 else first - stop
    if is_symbolic(start, end) and not is_late:
        op.assume(span >= 0)
    step = max(-_OPEN_END, min(step, _OPEN_END))
    return Cut(first, op.named([(te.max(span, 0) + abs(step) - 1) // abs(step)])[0], step)


@converter("Slice")
def _slice(op: Operation) -> Value:
    x, starts, ends = op.input(), op.sizes(1, "starts") or (), op.sizes(2, "ends") or ()
    axes = op.axes(op.numbers(3, "axes") or range(len(starts)), x.ndim)
    steps = op.numbers(4) or [1] * len(starts)
    op.require(len(starts) == len(ends) == len(axes) == len(steps), "its lists differ in length")
    op.require(0 not in steps, "a step is 0")
    bounds = zip(axes, starts, ends, steps, strict=True)
    return slice_axes(op, x, {axis: _cut(op, x.shape[axis], *rest) for axis, *rest in bounds})


@converter("Split")
def _split(op: Operation) -> list[Value]:
    x, sizes, count = op.input(), op.sizes(1, "split"), op.output_count
    axis = op.axis(op["axis"], x.ndim)
    length = x.shape[axis]
    op.require(op.get("num_outputs", count) == count, f"num_outputs is not {count}")
    if not sizes:
        op.require(op.version >= 18 or length % count == 0, f"{count} does not divide {length}")
        part = op.simplified((length + count - 1) // count)
        ends = [op.simplified(te.min(n * part, length)) for n in range(count)]
        sizes = simplified(b - a for a, b in itertools.pairwise([*ends, length]))
    problem = f"{list(sizes)} are not {count} parts of {length}"
    for fits in (len(sizes) == count, sum(sizes) == length, *(size >= 0 for size in sizes)):
        op.require(fits, problem)
    starts = itertools.accumulate(sizes, initial=0)
    return [slice_axes(op, x, {axis: Cut(*cut)}) for cut in zip(starts, sizes, strict=False)]


@converter("DepthToSpace", "SpaceToDepth", mode=("DCR", "CRD"))
def _blocks(op: Operation) -> Value:
    x, size, is_spread = op.input(), op["blocksize"], op.type == "DepthToSpace"
    op.require(x.ndim == 4 and size > 0, "it takes images, and a positive blocksize")
    n, c, h, w = x.shape
    # The reshape says what must be a multiple of the block.
    whole = (c // size**2 * size**2, h, w) if is_spread else (c, h // size * size, w // size * size)
    move = ops.depth_to_space if is_spread else ops.space_to_depth
    return op.call(move, op.reshape(x, (n, *whole)), block_size=size, mode=op.get("mode", "DCR"))


@converter("Pad", mode=("constant", "edge", "reflect", "wrap"))
def _pad(op: Operation) -> Value:
    x, pads = op.input(), op.sizes(1, "pads") or ()
    axes = op.axes(op.numbers(3) or range(x.ndim), x.ndim)
    op.require(len(pads) == 2 * len(axes), f"it has {len(pads)} pads for {len(axes)} axes")
    before, after = (
        [dict(zip(axes, side, strict=True)).get(n, 0) for n in range(x.ndim)]
        for side in (pads[: len(axes)], pads[len(axes) :])
    )
    fill = op.optional(2) or op.constant(op.get("value", 0), x.dtype)
    if all(amount == 0 for amount in pads) and op["mode"]:
        return x
    if op["mode"] != "constant":
        cuts = {}
        for n, (size, a, b) in enumerate(zip(x.shape, before, after, strict=True)):
            length = size + te.min(a, 0) + te.min(b, 0)
            op.require(length >= 0, "it crops more than there is")
            op.require(te.any(te.max(a, b) <= 0, length >= 1), "it pads an empty axis")
            cuts[n] = Cut(*op.named([te.max(-a, 0), length]))
        x = slice_axes(op, x, cuts)
        before, after = (op.named([te.max(n, 0) for n in side]) for side in (before, after))
        return op.call(ops.pad_border, x, before=before, after=after, mode=op["mode"])
    fill = op.reshape(fill, ()) if fill.size else op.constant(0, x.dtype)
    known = value_of(unrounded(fill))
    padded = op.call(
        ops.pad, x, before=before, after=after, value=0 if known is None else known.item()
    )
    if known is not None:
        return padded
    everywhere = broadcast(op, op.constant(True), x.shape)
    return op.call(
        ops.where, op.call(ops.pad, everywhere, before=before, after=after, value=0), padded, fill
    )


def stack(op: Operation, parts: Sequence[Value], axis: int) -> Value:
    return concatenate(
        op, [op.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis
    )


def select(op: Operation, x: Value, axis: int, index: Size) -> Value:
    """`x` at one index of an axis, which is then gone."""
    return op.reshape(slice_axes(op, x, {axis: Cut(index, 1)}), spliced(x.shape, axis))
