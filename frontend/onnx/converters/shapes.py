"""Operators that move elements to places which are known at compile time."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from te.frontend.onnx.operation import Operation, converter
from te.frontend.onnx.precision import unrounded
from te.graph import operators as ops
from te.graph.evaluation import value_of
from te.graph.ir import Value
from te.graph.operators.common import spliced


@converter("Reshape")
def _reshape(op: Operation) -> Value:
    x, given = op.input(), list(op.numbers(1) or ())
    problem = f"{x.type} cannot take the shape {given}"
    shape = given
    if not op["allowzero"]:
        op.require(0 not in given[x.ndim :], problem)
        shape = [size or x.shape[n] for n, size in enumerate(given)]
    if shape.count(-1) == 1 and 0 not in shape:
        shape = [x.size // -math.prod(shape) if size == -1 else size for size in shape]
    op.require(min(shape, default=0) >= 0 and math.prod(shape) == x.size, problem)
    return op.reshape(x, shape)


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
    op.require(set(axes) <= set(ones), f"the axes {list(axes)} are not all of size 1")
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


def broadcast(op: Operation, x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else op.call(ops.broadcast_to, x, shape=shape)


@converter("Expand")
def _expand(op: Operation) -> Value:
    x = op.input()
    return broadcast(op, x, np.broadcast_shapes(x.shape, op.numbers(1) or ()))


@converter("Tile")
def _tile(op: Operation) -> Value:
    x, repeats = op.input(), op.numbers(1) or ()
    op.require(len(repeats) == x.ndim, f"it has {len(repeats)} repeats for {x.ndim} axes")
    return op.call(ops.tile, x, reps=repeats)


def concatenate(op: Operation, parts: Sequence[Value], axis: int) -> Value:
    filled = [x for x in parts if x.shape[axis : axis + 1] != (0,)] or parts[:1]
    return filled[0] if len(filled) == 1 else op.call(ops.concatenate, *filled, axis=axis)


@converter("Concat")
def _concatenate(op: Operation) -> Value:
    return concatenate(op, op.inputs(), op.axis(op["axis"], op.input().ndim))


def slice_axes(op: Operation, x: Value, ranges: dict[int, range]) -> Value:
    """The elements at these indices of some axes."""
    whole = list(map(range, x.shape))
    every = [ranges.get(n, found) for n, found in enumerate(whole)]
    if every == whole:
        return x
    starts = [found.start if found else 0 for found in every]
    steps = [found.step if len(found) > 1 else 1 for found in every]
    ends = (a + step * len(found) for a, step, found in zip(starts, steps, every, strict=True))
    stops = [None if end < 0 else end for end in ends]
    return op.call(ops.slice_, x, starts=starts, stops=stops, steps=steps)


@converter("Slice")
def _slice(op: Operation) -> Value:
    x, starts, ends = op.input(), op.numbers(1, "starts") or (), op.numbers(2, "ends") or ()
    axes = op.axes(op.numbers(3, "axes") or range(len(starts)), x.ndim)
    steps = op.numbers(4) or [1] * len(starts)
    op.require(len(starts) == len(ends) == len(axes) == len(steps), "its lists differ in length")
    op.require(0 not in steps, "a step is 0")
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike Python, ONNX holds a start before the axis at 0 when it steps back too.
        ranges[axis] = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
    return slice_axes(op, x, ranges)


@converter("Split")
def _split(op: Operation) -> list[Value]:
    x, sizes, count = op.input(), op.numbers(1, "split"), op.output_count
    axis = op.axis(op["axis"], x.ndim)
    length = x.shape[axis]
    op.require(op.get("num_outputs", count) == count, f"num_outputs is not {count}")
    if not sizes:
        op.require(op.version >= 18 or length % count == 0, f"{count} does not divide {length}")
        part = -(-length // count)
        sizes = tuple(len(range(length)[n * part : (n + 1) * part]) for n in range(count))
    fits = len(sizes) == count and sum(sizes) == length and min(sizes) >= 0
    op.require(fits, f"{list(sizes)} are not {count} parts of {length}")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [slice_axes(op, x, {axis: range(*ends)}) for ends in bounds]


@converter("DepthToSpace", "SpaceToDepth", mode=("DCR", "CRD"))
def _blocks(op: Operation) -> Value:
    x, size, is_depth_first = op.input(), op["blocksize"], op.get("mode", "DCR") == "DCR"
    op.require(x.ndim == 4 and size > 0, "it takes images, and a positive blocksize")
    n, c, h, w = x.shape
    # The axes of the deep form, by their places in (n, c, h, row, w, column).
    order = (0, 3, 5, 1, 2, 4) if is_depth_first else (0, 1, 3, 5, 2, 4)
    if op.type == "SpaceToDepth":
        h, w = h // size, w // size
        blocks = op.transpose(op.reshape(x, (n, c, h, size, w, size)), order)
        return op.reshape(blocks, (n, c * size * size, h, w))
    wide = n, c // size**2, h, size, w, size
    blocks = op.transpose(op.reshape(x, [wide[k] for k in order]), np.argsort(order).tolist())
    return op.reshape(blocks, (n, wide[1], h * size, w * size))


@converter("Pad", mode=("constant", "edge", "reflect", "wrap"))
def _pad(op: Operation) -> Value:
    x, pads = op.input(), op.numbers(1, "pads") or ()
    axes = op.axes(op.numbers(3) or range(x.ndim), x.ndim)
    op.require(len(pads) == 2 * len(axes), f"it has {len(pads)} pads for {len(axes)} axes")
    before, after = (
        [dict(zip(axes, side, strict=True)).get(n, 0) for n in range(x.ndim)]
        for side in (pads[: len(axes)], pads[len(axes) :])
    )
    fill = op.optional(2) or op.constant(op.get("value", 0), x.dtype)
    if not any(pads) and op["mode"]:
        return x
    if op["mode"] != "constant":
        kept = zip(x.shape, before, after, strict=True)
        x = slice_axes(
            op, x, {n: range(max(-a, 0), s + min(b, 0)) for n, (s, a, b) in enumerate(kept)}
        )
        before, after = ([max(amount, 0) for amount in side] for side in (before, after))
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


def select(op: Operation, x: Value, axis: int, index: int) -> Value:
    """`x` at one index of an axis, which is then gone."""
    return op.reshape(slice_axes(op, x, {axis: range(index, index + 1)}), spliced(x.shape, axis))
