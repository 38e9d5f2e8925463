"""Operators that move elements to places which are known at compile time."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import te
import topi
from te.frontend.graph.evaluation import value_of
from te.frontend.graph.ir import Kind, Shape, Value, operator
from te.frontend.onnx.converters.arithmetic import where
from te.frontend.onnx.converters.elements import Scalar, compute, shape_of, spliced
from te.frontend.onnx.operation import Operation, converter
from te.frontend.onnx.precision import unrounded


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


@operator(Kind.INJECTIVE, lambda x, shape: np.broadcast_to(x, shape).copy())
def broadcast_to(x: te.Tensor, shape: Shape) -> te.Tensor:
    return topi.broadcast_to(x, shape)


def broadcast(op: Operation, x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else op.call(broadcast_to, x, shape=shape)


@converter("Expand")
def _expand(op: Operation) -> Value:
    x = op.input()
    return broadcast(op, x, np.broadcast_shapes(x.shape, op.numbers(1) or ()))


@operator(Kind.INJECTIVE, lambda x, repeats: np.tile(x, repeats))
def tile(x: te.Tensor, repeats: Shape) -> te.Tensor:
    return topi.tile(x, repeats)


@converter("Tile")
def _tile(op: Operation) -> Value:
    x, repeats = op.input(), op.numbers(1) or ()
    op.require(len(repeats) == x.ndim, f"it has {len(repeats)} repeats for {x.ndim} axes")
    return op.call(tile, x, repeats=repeats)


@operator(Kind.INJECTIVE, lambda *parts, axis: np.concatenate(parts, axis))
def concatenate(*parts: te.Tensor, axis: int) -> te.Tensor:
    return topi.concatenate(parts, axis)


def join(op: Operation, parts: Sequence[Value], axis: int) -> Value:
    filled = [x for x in parts if x.shape[axis : axis + 1] != (0,)] or parts[:1]
    return filled[0] if len(filled) == 1 else op.call(concatenate, *filled, axis=axis)


@converter("Concat")
def _concatenate(op: Operation) -> Value:
    return join(op, op.inputs(), op.axis(op["axis"], op.input().ndim))


def _sliced(x: Any, starts: Shape, steps: Shape, shape: Shape) -> Any:
    ahead = x[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
    return ahead[tuple(map(slice, shape))]


@operator(Kind.INJECTIVE, _sliced)
def slice_(x: te.Tensor, starts: Shape, steps: Shape, shape: Shape) -> te.Tensor:
    def element(*at: Scalar) -> Scalar:
        return x(*(start + i * step for start, i, step in zip(starts, at, steps, strict=True)))

    return compute(shape, element, "slice")


def cut(op: Operation, x: Value, ranges: dict[int, range]) -> Value:
    """The elements at these indices of some axes."""
    whole = list(map(range, x.shape))
    every = [ranges.get(n, found) for n, found in enumerate(whole)]
    if every == whole:
        return x
    starts = [found.start if found else 0 for found in every]
    steps = [found.step if len(found) > 1 else 1 for found in every]
    return op.call(slice_, x, starts=starts, steps=steps, shape=list(map(len, every)))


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
    return cut(op, x, ranges)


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
    return [cut(op, x, {axis: range(*ends)}) for ends in bounds]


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


def _padded(x: Any, before: Shape, after: Shape, value: float) -> Any:
    amounts = list(zip(before, after, strict=True))
    is_plain = x.dtype.kind in "iu" and min(before + after, default=-1) >= 0
    return np.pad(x, amounts, constant_values=value) if is_plain else None


@operator(Kind.INJECTIVE, _padded)
def pad(x: te.Tensor, before: Shape, after: Shape, value: float) -> te.Tensor:
    """A negative amount crops."""
    return topi.nn.pad(x, before, after, te.const(value, x.dtype))


@operator(Kind.INJECTIVE)
def extend(x: te.Tensor, before: Shape, after: Shape, mode: str) -> te.Tensor:
    """Pads with its own elements."""

    def source(i: Scalar, first: int, last: int, size: int) -> Scalar:
        if first == last == 0:
            return i
        if size == 0:
            raise te.DefinitionError(f"an empty axis cannot be padded in the mode {mode}.")
        if mode == "edge" or size == 1:
            return te.min(te.max(i - first, 0), size - 1)
        if mode == "wrap":
            return (i - first) % size
        folded = (i - first) % (2 * size - 2)
        return te.min(folded, 2 * size - 2 - folded)

    shape = list(map(sum, zip(shape_of(x), before, after, strict=True)))
    return compute(shape, lambda *at: x(*map(source, at, before, after, shape_of(x))), "extend")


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
        x = cut(op, x, {n: range(max(-a, 0), s + min(b, 0)) for n, (s, a, b) in enumerate(kept)})
        before, after = ([max(amount, 0) for amount in side] for side in (before, after))
        return op.call(extend, x, before=before, after=after, mode=op["mode"])
    fill = op.reshape(fill, ()) if fill.size else op.constant(0, x.dtype)
    known = value_of(unrounded(fill))
    padded = op.call(pad, x, before=before, after=after, value=0 if known is None else known.item())
    if known is not None:
        return padded
    everywhere = broadcast(op, op.constant(True), x.shape)
    return op.call(
        where, op.call(pad, everywhere, before=before, after=after, value=0), padded, fill
    )


def stack(op: Operation, parts: Sequence[Value], axis: int) -> Value:
    return join(op, [op.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def pick(op: Operation, x: Value, axis: int, index: int) -> Value:
    """`x` at one index of an axis, which is then gone."""
    return op.reshape(cut(op, x, {axis: range(index, index + 1)}), spliced(x.shape, axis))
