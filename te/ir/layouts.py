"""Layouts: where each element of a buffer lives, in memory or in the registers of a block.

An index is read as digits, and each digit goes to a *place*: the offset in memory, or the number of
a register, a lane or a warp. It may be XORed with another digit on the way, which is a swizzle.
Threads that differ only in what no digit sets hold the same elements.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from te.ir import make
from te.ir.expr import ZERO, Expr

OFFSET, REGISTER, LANE, WARP = "offset", "register", "lane", "warp"
CHUNK_BYTES = 16  # what a swizzle moves as one
_BANK_BYTES = 128


class Digit(NamedTuple):
    dimension: int
    stride: int
    extent: int

    def of(self, indices: Sequence[Expr]) -> Expr:
        return make.floormod(make.floordiv(indices[self.dimension], self.stride), self.extent)


class Field(NamedTuple):
    """A digit, and what one more of it adds to its place."""

    digit: Digit
    place: str
    weight: int
    swizzle: Digit | None = None


@dataclass(frozen=True)
class Layout:
    fields: tuple[Field, ...]

    def count(self, place: str) -> int:
        return math.prod(x.digit.extent for x in self.fields if x.place == place)

    def locate(self, indices: Sequence[Expr], place: str = OFFSET) -> Expr:
        def value(field: Field) -> Expr:
            own = field.digit.of(indices)
            return make.apply("bit_xor", own, field.swizzle.of(indices)) if field.swizzle else own

        return make.total(make.mul(value(x), x.weight) for x in self.fields if x.place == place)

    def index(self, places: Mapping[str, Expr], dimension: int = 0) -> Expr:
        """The inverse of `locate`, where there is no swizzle. A place that is left out is 0."""
        return make.total(
            make.mul(
                make.floormod(make.floordiv(places.get(x.place, ZERO), x.weight), x.digit.extent),
                x.digit.stride,
            )
            for x in self.fields
            if x.digit.dimension == dimension
        )


def swizzle_bytes(row_bytes: int) -> int | None:
    """The widest of the hardware's swizzles that divides a row."""
    return next((width for width in (128, 64, 32) if row_bytes % width == 0), None)


def swizzled(shape: Sequence[int], itemsize: int) -> Layout:
    """A matrix as blocks of columns, in which eight rows have a chunk in eight different banks."""
    (*rows, columns), last = shape, len(shape) - 1
    width = swizzle_bytes(columns * itemsize)
    assert width is not None
    chunk, row, chunks = CHUNK_BYTES // itemsize, width // itemsize, width // CHUNK_BYTES
    dimensions = enumerate(rows)
    by_row = Digit(last - 1, _BANK_BYTES // width, chunks)
    return Layout((
        Field(Digit(last, 1, chunk), OFFSET, 1),
        Field(Digit(last, chunk, chunks), OFFSET, chunk, by_row),
        *(Field(Digit(n, 1, x), OFFSET, math.prod(rows[n + 1 :]) * row) for n, x in dimensions),
        Field(Digit(last, row, columns // row), OFFSET, row * math.prod(rows)),
    ))  # fmt: skip


class Spread(tuple[tuple[str, int, int], ...]):
    """How one dimension is dealt out: for its lowest digits, a place, an extent and a weight."""

    @staticmethod
    def of(*digits: tuple[str, int, int]) -> Spread:
        return Spread(digit for digit in digits if digit[1] > 1)

    @property
    def period(self) -> int:
        return math.prod(extent for _, extent, _ in self)

    @property
    def run(self) -> int:
        """How many neighbours one thread holds."""
        return self[0][1] if self[0][0] == REGISTER else 1

    def over(self, extent: int) -> Layout:
        """What is left of the extent goes to further registers."""
        registers = math.prod(n for place, n, _ in self if place == REGISTER)
        fields, stride = [], 1
        for place, count, weight in (*self, (REGISTER, extent // self.period, registers)):
            fields.append(Field(Digit(0, stride, count), place, weight))
            stride *= count
        return Layout(tuple(fields))


# The operands of `mma.sync` and `wgmma`. A quad is four neighbouring lanes.


def across_quads(warps: int, weight: int) -> Spread:
    """The rows of the result and of the first operand, and the columns of the second."""
    return Spread.of((LANE, 8, 4), (REGISTER, 2, 1), (WARP, warps, weight))


def within_quads(run: int, warps: int = 1) -> Spread:
    """The columns of the result, in runs of two, and the terms, in runs of four bytes."""
    return Spread.of((REGISTER, run, 1), (LANE, 4, 1), (REGISTER, 2, run), (WARP, warps, 1))
