"""Operators on packed sequences: the elements of tensors one after another, and their shapes."""

import math

import te
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import Scalar, compute, flattened, shape_of, spliced, unflattened
from te.graph.sizes import Size


@operator(Kind.OPAQUE)
def pack_parts(x: te.Tensor, axis: int, part: Size) -> list[te.Tensor]:
    """The packed pieces of `part` indices of an axis. The last may be shorter."""
    shape = shape_of(x)
    outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])

    def own_length(piece: Scalar) -> Scalar:
        return te.min(part, length - piece * part)

    def element(position: Scalar) -> Scalar:
        row, whole = position // te.max(inner, 1), te.max(outer * part, 1)
        piece, rest = row // whole, row % whole
        own = te.max(own_length(piece), 1)
        place = flattened([rest // own, piece * part + rest % own], [outer, length])
        return x(*unflattened(place * inner + position % te.max(inner, 1), shape))

    def size(piece: Scalar, n: Scalar) -> Scalar:
        found = te.const(0, "int64")
        for k, value in enumerate(spliced(shape, axis, own_length(piece))):
            found = te.if_then_else(n == k, te.tir.Cast("int64", value), found)
        return found

    count = (length + part - 1) // te.max(part, 1)
    return [
        compute((math.prod(shape),), element, "parts"),
        compute((count, x.ndim), size, "shapes"),
    ]


@operator(Kind.OPAQUE)
def concatenate_packed(elements: te.Tensor, ends: te.Tensor, shape: Shape, axis: int) -> te.Tensor:
    """`ends` has the index of the result's axis at which each tensor ends."""
    (count,), length = shape_of(ends), shape[axis]
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])

    def start(i: Scalar) -> Scalar:
        k = te.reduce_axis((0, count), "k")
        return te.max(te.if_then_else(ends(k) <= i, ends(k), 0), k)

    def stop(i: Scalar) -> Scalar:
        k = te.reduce_axis((0, count), "k")
        return te.min(ends(k), k, where=ends(k) > i)

    starts, stops = compute((length,), start, "starts"), compute((length,), stop, "stops")

    def element(*at: Scalar) -> Scalar:
        i, before = at[axis], flattened(at[:axis], shape[:axis])
        row = starts(i) * outer + before * (stops(i) - starts(i)) + i - starts(i)
        return elements(row * inner + flattened(at[axis + 1 :], shape[axis + 1 :]))

    return compute(shape, element, "concatenate_packed")
