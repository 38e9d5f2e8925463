"""What a tile of one stage needs of another tensor.

Shared memory is sized by these bounds, so unlike `Access.box` they never guess or fall short.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from te.arith.form import Form, atom_form, form_of
from te.ir import make
from te.ir.expr import Expr, IterVar, Var, integer
from te.schedule.auto.pipeline import Access, StageInfo
from te.tensor import Tensor


@dataclass(frozen=True)
class Span:
    """The indices from `low` to `low + reach`. `low` is in the axes of the stage that is tiled."""

    low: Form
    reach: int = 0

    def extent(self, tile: Mapping[Var, int], aligned: bool = False) -> int:
        """How many indices a tile covers. `aligned` tiles start at multiples of their extents."""
        moves = (abs(c) * _move(atom, tile, aligned) for atom, c in self.low.terms.items())
        return 1 + self.reach + sum(moves)

    @property
    def axes(self) -> frozenset[Var]:
        return _axes_of(self.low)


# A span for each dimension of a tensor.
Footprint: TypeAlias = tuple[Span, ...]
# The span of each axis of a stage, as far as it has one.
Spans: TypeAlias = dict[Var, Span]


def _axes_of(thing: Form | Expr) -> frozenset[Var]:
    return frozenset(var for var in thing.variables if isinstance(var, IterVar))


def _move(atom: Expr, tile: Mapping[Var, int], aligned: bool) -> int:
    """By how much an atom can grow within a tile."""
    if isinstance(atom, Var):
        return tile.get(atom, 1) - 1
    if not _axes_of(atom):
        return 0
    numerator, divisor = atom.args[0], int(atom.args[1])
    count = Span(form_of(numerator)).extent(tile)
    if aligned and isinstance(numerator, Var) and not (count % divisor and divisor % count):
        return (count - 1) // divisor
    return (count + divisor - 2) // divisor


def own_spans(axes: Iterable[IterVar]) -> Spans:
    """For the axes of the stage that is tiled."""
    return {axis: Span(atom_form(axis)) for axis in axes}


def window_spans(info: StageInfo) -> Spans:
    """For the reduction axes that have a fixed range."""
    reduction = info.op.formula.reduction
    pairs = zip(reduction.axes, reduction.ranges, strict=True) if reduction else ()
    ranges = {axis: (integer(bounds.min), integer(bounds.extent)) for axis, bounds in pairs}
    return {
        axis: Span(Form(None, first), count - 1)
        for axis, (first, count) in ranges.items()
        if first is not None and count
    }


def _span(index: Form, spans: Mapping[Var, Span]) -> Span | None:
    low, reach = Form(None, index.constant), 0
    for atom, coefficient in index.terms.items():
        part = _atom_span(atom, spans)
        if part is None:
            return None
        low += (part.low + (part.reach if coefficient < 0 else 0)) * coefficient
        reach += abs(coefficient) * part.reach
    return Span(low, reach)


def _atom_span(atom: Expr, spans: Mapping[Var, Span]) -> Span | None:
    if atom.reads_memory:
        return None
    if not _axes_of(atom):
        return Span(atom_form(atom))
    if isinstance(atom, Var):
        return spans.get(atom)
    if atom.op == "floordiv" and (integer(atom.args[1]) or 0) > 0:
        inner = _span(form_of(atom.args[0]), spans)
        if inner is not None and not inner.reach:
            return Span(form_of(make.floordiv(inner.low.expr(), atom.args[1])))
    return None


def _union(parts: Sequence[Span | None]) -> Span | None:
    """Only spans that move together have a union of fixed size."""
    first, ends = parts[0], list[int]()
    for part in parts:
        if first is None or part is None or (shift := (part.low - first.low).value) is None:
            return None
        ends += shift, shift + part.reach
    return first and Span(first.low + min(ends), max(ends) - min(ends))


def footprint(reads: Sequence[tuple[Access, Mapping[Var, Span]]]) -> Footprint | None:
    """What these reads of one stage cover, each with the spans of the axes that it is in."""
    found = []
    for dimension, size in enumerate(reads[0][0].tensor.shape):
        parts = [_span(read.indices[dimension], spans) for read, spans in reads]
        if (span := Span(Form()) if integer(size) == 1 else _union(parts)) is None:
            return None
        found.append(span)
    return tuple(found)


def tile_shape(
    tensor: Tensor, covered: Footprint, tile: Mapping[Var, int], aligned: bool = False
) -> list[int]:
    pairs = zip(covered, tensor.shape, strict=True)
    return [int(min(x.extent(tile, aligned), integer(size) or math.inf)) for x, size in pairs]
