"""Buffers: the memory that the loop IR loads from and stores to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from te.ir import make
from te.ir.dialect import Hook
from te.ir.expr import ONE, Expr, Var


class Placement(Protocol):
    """What a buffer needs of a `layouts.Layout`."""

    def locate(self, indices: Sequence[Expr]) -> Expr: ...


class View(NamedTuple):
    """The layout of an argument whose rows may lie anywhere."""

    strides: tuple[Var, ...]  # of all axes but the last, of any sign
    # On a GPU, the buffer starts at an aligned address, so many elements before the lowest one.
    skew: Var

    @staticmethod
    def of(name: str, rank: int) -> View:
        strides = tuple(Var(f"{name}.stride{axis}") for axis in range(rank - 1))
        return View(strides, Var(f"{name}.skew", nonnegative=True))


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory that holds a tensor or a part of one."""

    name: str
    dtype: str
    shape: tuple[Expr, ...]
    scope: str = "global"
    # (dimension, factor, offset): pad until that dimension's stride % factor == offset.
    alignments: tuple[tuple[int, int, int], ...] = ()
    is_cold: bool = False  # rarely used, so it should take none of a GPU thread's registers
    view: View | None = None
    layout: Placement | None = None  # in place of the strides
    declared: str | None = None  # the dtype of its arrays, if it only holds their bytes

    data, access_ptr = Hook(), Hook()

    @cached_property
    def _strides(self) -> list[Expr]:
        """The size, and then the strides."""
        if self.view:
            reaches = (make.maximum(x, make.sub(0, x)) for x in self._reaches)
            return [make.total([self.view.skew, self.shape[-1], *reaches]), *self.view.strides, ONE]
        strides: list[Expr] = [ONE]
        for dimension in reversed(range(len(self.shape))):
            for aligned, factor, offset in self.alignments:
                if aligned == dimension:
                    padding = make.floormod(make.sub(offset, strides[0]), factor)
                    strides[0] = make.add(strides[0], padding)
            strides.insert(0, make.mul(strides[0], self.shape[dimension]))
        return strides

    @property
    def _reaches(self) -> list[Expr]:
        pairs = zip(self.shape, self.view.strides if self.view else (), strict=False)
        return [make.mul(make.sub(extent, 1), stride) for extent, stride in pairs]

    @cached_property
    def origin(self) -> Expr:
        """The position of the first element. A negative stride puts others before it."""
        before = make.total(make.maximum(make.sub(0, reach), 0) for reach in self._reaches)
        return make.add(before, self.view.skew) if self.view else before

    @property
    def view_variables(self) -> tuple[Var, ...]:
        return (*self.view.strides, self.view.skew) if self.view else ()

    @property
    def strides(self) -> tuple[Expr, ...]:
        return tuple(self._strides[1:])

    @property
    def size(self) -> Expr:
        """The number of elements, padding included."""
        return self._strides[0]

    def offset(self, indices: Sequence[Expr]) -> Expr:
        """The position of an element. A lone index is a position already."""
        if len(indices) == 1:
            return indices[0]
        if self.layout is not None:
            return self.layout.locate(indices)
        return make.total([self.origin, *map(make.mul, indices, self.strides)])
