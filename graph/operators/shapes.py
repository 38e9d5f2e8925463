"""Operators that move elements to positions which are known at compile time."""

import math
from typing import Any

import numpy as np

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import Scalar, compute, shape_of


@operator(Kind.INJECTIVE, lambda x, shape: x.reshape(shape))
def reshape(x: te.Tensor, shape: Shape) -> te.Tensor:
    """`shape` has no -1. Between kernels this is free, so squeezes and flattens use it too."""
    if math.prod(shape) == 0 == math.prod(map(int, x.shape)):
        return topi.full(shape, x.dtype, 0)
    return topi.reshape(x, shape)


# The `axes` of a transpose are not negative.
transpose = operator(Kind.INJECTIVE, np.transpose)(topi.transpose)
tile = operator(Kind.INJECTIVE, np.tile)(topi.tile)


@operator(Kind.INJECTIVE, lambda x, shape: np.broadcast_to(x, shape).copy())
def broadcast_to(x: te.Tensor, shape: Shape) -> te.Tensor:
    return topi.broadcast_to(x, shape)


@operator(Kind.INJECTIVE, lambda *parts, axis: np.concatenate(parts, axis))
def concatenate(*parts: te.Tensor, axis: int) -> te.Tensor:
    return topi.concatenate(parts, axis)


@operator(Kind.INJECTIVE, lambda x, starts, stops, steps: x[*map(slice, starts, stops, steps)])
def slice_(x: te.Tensor, starts: Shape, stops: tuple[int | None, ...], steps: Shape) -> te.Tensor:
    """One of Python's slices for each axis."""
    return topi.strided_slice(x, starts, stops, steps)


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
        folded = (i - first) % (2 * size - 2)
        return te.min(folded, 2 * size - 2 - folded)

    shape = list(map(sum, zip(shape_of(x), before, after, strict=True)))
    return compute(shape, lambda *at: x(*map(source, at, before, after, shape_of(x))), "pad_border")
