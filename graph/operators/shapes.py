"""Operators that move elements to positions which depend on sizes alone."""

import math
from typing import Any

import numpy as np

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import Scalar, compute, flattened, shape_of, spliced
from te.graph.sizes import Size


@operator(Kind.INJECTIVE, lambda x, shape: x.reshape(shape))
def reshape(x: te.Tensor, shape: Shape) -> te.Tensor:
    """`shape` has no -1. Between kernels this is free, so squeezes and flattens use it too."""
    if math.prod(shape) == 0 == math.prod(shape_of(x)):
        return topi.full(shape, x.dtype, 0)
    return topi.reshape(x, shape)


# The `axes` of a transpose are not negative.
transpose = operator(Kind.INJECTIVE, np.transpose)(topi.transpose)
repeat = operator(Kind.INJECTIVE)(topi.repeat)
depth_to_space = operator(Kind.INJECTIVE)(topi.nn.depth_to_space)
space_to_depth = operator(Kind.INJECTIVE)(topi.nn.space_to_depth)
tile = operator(Kind.INJECTIVE, np.tile)(topi.tile)


@operator(Kind.INJECTIVE, lambda x, shape: np.broadcast_to(x, shape).copy())
def broadcast_to(x: te.Tensor, shape: Shape) -> te.Tensor:
    return topi.broadcast_to(x, shape)


@operator(Kind.INJECTIVE)
def stretch(x: te.Tensor, shape: Shape) -> te.Tensor:
    """As `broadcast_to` within one rank, but a symbolic size that is 1 repeats too."""

    def index(i: Scalar, size: Size, whole: Size) -> Scalar:
        return i if size == whole else te.if_then_else(size == 1, 0, i)

    return compute(shape, lambda *at: x(*map(index, at, shape_of(x), shape)), "stretch")


@operator(Kind.INJECTIVE, lambda *parts, axis: np.concatenate(parts, axis))
def concatenate(*parts: te.Tensor, axis: int) -> te.Tensor:
    return topi.concatenate(parts, axis)


def _sliced(x: Any, starts: Shape, counts: Shape, steps: Shape) -> Any:
    ahead = x[*(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
    return ahead[*map(slice, counts)]


@operator(Kind.INJECTIVE, _sliced)
def slice_(x: te.Tensor, starts: Shape, counts: Shape, steps: Shape) -> te.Tensor:
    """So many elements of each axis, all of which must exist."""

    def element(*at: Scalar) -> Scalar:
        return x(*(a + i * step for a, i, step in zip(starts, at, steps, strict=True)))

    return compute(counts, element, "slice")


@operator(Kind.INJECTIVE)
def replace_slice(x: te.Tensor, part: te.Tensor, axis: int, start: Size, step: Size) -> te.Tensor:
    """`x` with `part` in place of a slice along one axis."""

    def element(*at: Scalar) -> Scalar:
        place, rest = (at[axis] - start) // step, (at[axis] - start) % step
        is_inside = te.all(at[axis] >= start, place < shape_of(part)[axis], rest == 0)
        return te.if_then_else(is_inside, part(*spliced(at, axis, place)), x(*at))

    return compute(shape_of(x), element, "replace_slice")


@operator(Kind.INJECTIVE)
def sizes(values: Shape, shape: Shape, dtype: str) -> te.Tensor:
    """A small tensor of these expressions, in row-major order."""

    def element(*at: Scalar) -> Scalar:
        found = te.tir.Cast(dtype, values[0])
        for n, value in enumerate(values[1:], 1):
            found = te.if_then_else(flattened(at, shape) >= n, te.tir.Cast(dtype, value), found)
        return found

    return compute(shape, element, "sizes")


@operator(Kind.OPAQUE)
def measure(x: te.Tensor) -> te.Tensor:
    """Integers as int64, for a node that `defines` a dimension with each."""
    return topi.identity(topi.cast(x, "int64"))


@operator(Kind.INJECTIVE, lambda start, count, step, dtype: start + np.arange(count) * step)
def arange(start: Size, count: Size, step: Size, dtype: str) -> te.Tensor:
    return compute((count,), lambda i: te.tir.Cast(dtype, start + i * step), "arange")


def _padded(x: Any, before: Shape, after: Shape, value: float) -> Any:
    amounts = list(zip(before, after, strict=True))
    is_plain = x.dtype.kind in "iu" and min(before + after, default=-1) >= 0
    return np.pad(x, amounts, constant_values=value) if is_plain else None


@operator(Kind.INJECTIVE, _padded)
def pad(x: te.Tensor, before: Shape, after: Shape, value: float) -> te.Tensor:
    """A negative amount crops."""
    return topi.nn.pad(x, before, after, te.const(value, x.dtype))


@operator(Kind.INJECTIVE)
def pad_border(x: te.Tensor, before: Shape, after: Shape, mode: str) -> te.Tensor:
    """Pads with its own elements, in NumPy's mode "edge", "reflect" or "wrap"."""

    def source(i: Scalar, first: int, last: int, size: int) -> Scalar:
        if first == last == 0:
            return i
        if size == 0:
            raise te.DefinitionError(f"an empty axis cannot be padded in the mode {mode}.")
        if mode == "edge" or size == 1:
            return te.min(te.max(i - first, 0), size - 1)
        if mode == "wrap":
            return (i - first) % size
        folded = (i - first) % te.max(2 * size - 2, 1)
        return te.min(folded, 2 * size - 2 - folded)

    shape = list(map(sum, zip(shape_of(x), before, after, strict=True)))
    return compute(shape, lambda *at: x(*map(source, at, before, after, shape_of(x))), "pad_border")
