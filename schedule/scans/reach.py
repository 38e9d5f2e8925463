"""Which elements of the states, and of the stages between, one element of a step needs.

This looks at the definition alone. For `New[t, x] = State[t - 1, x - 1] + State[t - 1, x + 1]`,
`State` is needed at the offsets (-1, -1) and (-1, 1).
"""

import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from te.arith.facts import Facts
from te.arith.form import Form, form_of
from te.arith.interval import Relaxer
from te.arith.simplify import simple_form
from te.ir import make, walk
from te.ir.expr import IterVar, Read, integer
from te.recurrence import cell_of
from te.tensor import ComputeOp, Operation, ScanOp

_MOST_OFFSETS = 64  # beyond these, the box around them stands for all
_WIDEST_CLAMP = 8  # a bound that only the prover can find lies within this, or is in the index


class Reach(NamedTuple):
    """One dimension's index lies from `low` to `high` beyond the step's."""

    dimension: int
    low: int
    high: int


# For time, and then for each of the scan's axes. None is anywhere.
Offset: TypeAlias = tuple[Reach | None, ...]
_known: weakref.WeakKeyDictionary[ScanOp, dict[Operation, list[Offset]]]
_known = weakref.WeakKeyDictionary()


def offsets_in(scan: ScanOp) -> dict[Operation, list[Offset]]:
    """For the stages of the cell, and the states that are read."""
    if scan not in _known:
        _known[scan] = _offsets(scan)
    return _known[scan]


def around(offsets: Iterable[Offset]) -> Offset:
    def joined(reaches: tuple[Reach | None, ...]) -> Reach | None:
        known = [x for x in reaches if x is not None]
        if len(known) < len(reaches) or len({x.dimension for x in known}) > 1:
            return None
        return Reach(known[0].dimension, min(x.low for x in known), max(x.high for x in known))

    return tuple(map(joined, zip(*offsets, strict=True)))


def columns_of(scan: ScanOp) -> list[int]:
    """The positions of the axes along which no element needs another."""
    boxes = list(map(around, offsets_in(scan).values()))
    return [
        n
        for n in range(len(scan.axis))
        if all((x := box[n + 1]) is not None and x.low == x.high == 0 for box in boxes)
    ]


def _offsets(scan: ScanOp) -> dict[Operation, list[Offset]]:
    cell, states = cell_of(scan), {state.op for state in scan.state_placeholder}
    own: Offset = tuple(Reach(n, 0, 0) for n in range(len(scan.axis) + 1))
    found: dict[Operation, list[Offset]] = {x.op: [own] for x in scan.update if x.op in cell}
    inside = {*cell, *states}
    for op in reversed(cell):
        if not isinstance(op, ComputeOp):  # which lowering refuses
            found |= {x.op: [(None,) * len(own)] for x in op.input_tensors if x.op in inside}
            continue
        reader = _Reader(op)
        for read in walk.memory_nodes(op.formula.operands):
            if isinstance(read, Read) and read.tensor.op in inside:
                is_state = read.tensor.op in states
                new = (reader.follow(offset, read, is_state) for offset in found[op])
                known = list(dict.fromkeys([*found.get(read.tensor.op, ()), *new]))
                found[read.tensor.op] = known if len(known) <= _MOST_OFFSETS else [around(known)]
    return found


class _Reader:
    def __init__(self, op: ComputeOp) -> None:
        reduction, self.axes, self.facts = op.formula.reduction, op.axis, Facts()
        ranges = dict(zip(reduction.axes, reduction.ranges, strict=True)) if reduction else {}
        for axis, bounds in [*((x, x.bounds) for x in op.axis), *ranges.items()]:
            self.facts = self.facts.bind(axis, bounds.min, make.add(*bounds))
        self.relaxer = Relaxer({}, self.facts)
        for axis, bounds in ranges.items():
            self.relaxer.relax(axis, *bounds)

    def follow(self, offset: Offset, read: Read, is_state: bool) -> Offset:
        """In a state, each axis has its own dimension. In another stage, any may take it."""

        def candidates(n: int, reach: Reach) -> Iterator[Reach]:
            axis = self.axes[reach.dimension]
            moved = (place for place, x in enumerate(read.args) if axis in x.variables)
            for place in [n] if is_state else moved:
                index = simple_form(read.args[place], self.facts)
                low, high = self.least(index, axis, 1), self.least(index, axis, -1)
                if low is not None and high is not None:
                    yield Reach(place, reach.low + low, reach.high - high)

        return tuple(reach and next(candidates(n, reach), None) for n, reach in enumerate(offset))

    def least(self, index: Form, axis: IterVar, sign: int) -> int | None:
        """A constant that `sign * (index - axis)` is never below."""
        difference = (index - form_of(axis)) * sign
        low = self.relaxer.of(difference).low
        if low is not None and low.value is not None:
            return low.value
        clamps = (x for x in index.terms if x.op in ("min", "max"))
        shifts = {-abs(n) for x in walk.postorder(clamps) if (n := integer(x)) is not None}
        tried = sorted({*range(-_WIDEST_CLAMP, 2), *shifts}, reverse=True)
        return next((n for n in tried if self.facts.nonnegative(difference - n)), None)
