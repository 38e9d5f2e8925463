"""Whether the loops of a scan run each element after those that it needs.

A dependence is a distance between two points, in time and along the scan's axes. Splits, fuses and
skews turn it into distances along the loops. The first of those that is not zero must be positive,
and its loop must run in order.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from te.ir.expr import IterVar, integer
from te.ir.stmt import BOUND, LoopKind
from te.schedule.relations import Fuse, Relation, Skew, Split, descendants
from te.schedule.scans.reach import Reach, offsets_in
from te.tensor import ScanOp, Tensor

# An infinity stands for any distance of its sign.
Distances: TypeAlias = Mapping[IterVar, float]
_ANY = -math.inf, 0, math.inf
_MOST_LISTED, _LONGEST_LISTED = 512, 9  # distances of one read: in all, or else along one axis
_IN_ORDER = None, LoopKind.SERIAL, LoopKind.UNROLLED


class Order(NamedTuple):
    """The loops of a scan."""

    scan: ScanOp
    relations: Sequence[Relation]
    leaves: Sequence[IterVar]
    kinds: Mapping[IterVar, LoopKind]

    def objection(self) -> str | None:
        """The dependence that these loops break."""
        for state in self.scan.state_placeholder:
            for distance in _dependences(self.scan, state):
                if problem := self._broken(distance):
                    return f"{_described(self.scan, state, distance)}, {problem}"
        return None

    def allows_window(self, state: Tensor, steps: int) -> bool:
        """Whether an element may take the place of the one that is so many steps earlier."""
        overwrites = [(steps, *(0 for _ in self.scan.axis))] + [
            (steps - time, *(-x for x in space)) for time, *space in _dependences(self.scan, state)
        ]
        return all(distance[0] > 0 and not self._broken(distance) for distance in overwrites)

    def _broken(self, distance: Sequence[float]) -> str | None:
        cases: list[Distances] = [dict(zip([self.scan.scan_axis, *self.scan.axis], distance))]  # noqa: B905
        for relation in self.relations:
            cases = [{**case, **more} for case in cases for more in _through(relation, case)]
        for case in cases:
            moved = [leaf for leaf in self.leaves if case.get(leaf, 0)]
            # A GPU's threads run in no order, wherever their loop stands.
            at_once = [x for x in moved if self.kinds.get(x) in BOUND] or [
                x for x in moved[:1] if self.kinds.get(x) not in _IN_ORDER
            ]
            if at_once:
                return f"which another iteration of {at_once[0].name} computes at the same time."
            if moved and case[moved[0]] < 0:
                return f"which a later iteration of {moved[0].name} computes." + self._advice(
                    distance
                )
        return None

    def _advice(self, distance: Sequence[float]) -> str:
        time, *space = distance
        for axis, x in zip(self.scan.axis, space, strict=True):
            if -math.inf < x < 0:
                factor = math.ceil(-x / time) or 1
                return f" Skew {axis.name} along time by at least {factor}, before it is split."
        return ""

    def step_position(self, attached: int = -1) -> int:
        """The loop in which the cell runs. Those inside it only give the part that it covers.

        That part must be a box, and `attached` is a loop that must be a real one.
        """
        for position in range(attached, len(self.leaves)):
            inside = set(self.leaves[position + 1 :])
            plain = (x.iter_type == IterVar.DataPar and x not in self.kinds for x in inside)
            if all(plain) and self._is_box(inside):
                return position
        raise AssertionError("no loops at all are a box")

    def _is_box(self, inside: set[IterVar]) -> bool:
        def leaves(axis: IterVar) -> set[IterVar]:
            return descendants(self.relations, [axis]).intersection(self.leaves)

        def spoils(r: Relation) -> bool:
            if isinstance(r, Split):
                return bool(leaves(r.outer) & inside) and not leaves(r.inner) <= inside
            if isinstance(r, Skew):
                return bool(leaves(r.along) & inside)
            return isinstance(r, Fuse) and bool(leaves(r.fused) & inside)

        return not any(map(spoils, self.relations))


def _dependences(scan: ScanOp, state: Tensor) -> list[tuple[float, ...]]:
    """From an element of `state` to one that needs it. The steepest come first."""

    def distances(reach: Reach | None, is_small: bool) -> Sequence[float]:
        if reach is None:
            return _ANY
        if is_small or reach.high - reach.low < _LONGEST_LISTED:
            return range(-reach.high, -reach.low + 1)
        return [x for x in _ANY if x == 0 or (reach.high > 0 if x < 0 else reach.low < 0)]

    found: dict[tuple[float, ...], None] = {}
    for offset in offsets_in(scan).get(state.op, ()):
        is_small = math.prod(x.high - x.low + 1 for x in offset if x) <= _MOST_LISTED
        time, *space = (distances(reach, is_small) for reach in offset)
        # Reading the present step or a later one is an error.
        found |= dict.fromkeys(itertools.product([x for x in time if x > 0], *space))
    return sorted(found, key=lambda x: min(x[1:], default=0) / (x[0] if x[0] < math.inf else 1))


def _through(relation: Relation, case: Distances) -> Iterator[Distances]:
    """The distances that the new axes may have."""
    if isinstance(relation, Split):
        distance, width = case.get(relation.parent, 0), integer(relation.amount)
        pairs: list[tuple[float, float]] = [(0, 0)]
        if relation.by_factor and width and math.isfinite(distance):
            tiles = {distance // width, -(-distance // width)}
            pairs = [(outer, distance - outer * width) for outer in tiles]
        elif distance:
            some = math.copysign(math.inf, distance)
            pairs = [(0, some), *((some, inner) for inner in _ANY)]
        yield from ({relation.outer: outer, relation.inner: inner} for outer, inner in pairs)
    elif isinstance(relation, Fuse):
        outer, inner = case.get(relation.outer, 0), case.get(relation.inner, 0)
        yield {relation.fused: math.copysign(math.inf, outer) if outer else inner}
    elif isinstance(relation, Skew):
        own, shift = case.get(relation.axis, 0), case.get(relation.along, 0) * relation.factor
        is_open = own * shift < 0 and math.isinf(own * shift)
        yield from ({relation.skewed: x} for x in (_ANY if is_open else [own + shift]))


def _described(scan: ScanOp, state: Tensor, distance: Sequence[float]) -> str:
    def index(name: str, x: float) -> str:
        amount = "..." if math.isinf(x) else abs(int(x))
        return f"{name} {'-' if x > 0 else '+'} {amount}" if x else name

    names = ["t", *(axis.name for axis in scan.axis)]
    needed = ", ".join(map(index, names, distance))
    return f"in the time of {scan.name}, [{', '.join(names)}] needs {state.name}[{needed}]"
