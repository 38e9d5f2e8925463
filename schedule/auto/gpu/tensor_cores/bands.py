"""Recognizes reductions along the rows of a product, which one block can take in its registers.

S[i, j] = sum(Q[i, d] * K[j, d])        an inner product, of rows and terms
M[i] = max(S[i, j])                     the leader
O[i, e] = sum(f(S, M)[i, j] * V[j, e])  a follower, which is a product with columns of its own
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from te import dtypes
from te.errors import ScheduleError
from te.ir import walk
from te.ir.expr import ONE, TRUE, ZERO, Expr, IterVar, Read, Var, integer
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.reducers import reduction_of
from te.schedule.auto.gpu.tensor_cores.products import INSTRUCTION, find_factors
from te.schedule.auto.rolling import can_roll, reads_of
from te.schedule.calls import Call
from te.schedule.loop_caches import padded_read, through_casts
from te.schedule.scans.members import Fusion, Member
from te.schedule.stage import Stage
from te.tensor import ComputeOp, topological

_WIDEST = 256  # of an inner product's depth, and of a result
_MOST_EPILOGUES = 8


class _Unfit(Exception):
    """The stages are no band."""


class Axes(NamedTuple):
    """Those of a stage that stand for the band's rows, and for its terms or its columns."""

    row: Var
    other: Var | None = None


def padded(extent: Expr) -> int:
    known = integer(extent)
    if known is None or not 1 < known <= _WIDEST:
        raise _Unfit
    return -(-known // INSTRUCTION) * INSTRUCTION


@dataclass
class Band:
    leader: Stage
    followers: list[Stage]
    sources: list[Stage]  # producers first
    row: IterVar  # of the leader
    term: IterVar  # the longest of its reduction axes. A step has one value of each other.
    root: Stage = field(init=False)  # the one stage whose result leaves the kernel
    axes: dict[Stage, Axes] = field(default_factory=dict)
    # For each product, the bytes of a row of its operands: of those that stay, and of the others.
    held: list[int] = field(default_factory=list)
    streamed: list[int] = field(default_factory=list)
    stays: bool = True  # whether all steps have the same operands along the rows
    width: int = 0  # of all the results' columns
    is_narrow: bool = True  # whether all products take 16-bit floats

    @property
    def inner(self) -> list[Stage]:
        return [stage for stage in self.sources if stage.reduction]


def find_band(
    planner: Planner, leader: Stage, followers: Sequence[Stage], sources: Sequence[Stage]
) -> Band | None:
    """`sources` are the stages that have an element for each row and term."""
    try:
        return _Finder(planner, leader, list(followers), list(sources)).band
    except (_Unfit, ScheduleError):  # the latter from a fusion that `rolling_update` would refuse
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _Unfit


class _Finder:
    def __init__(
        self, planner: Planner, leader: Stage, followers: list[Stage], sources: list[Stage]
    ) -> None:
        self.planner, self.schedule = planner, planner.schedule
        _require(planner.taken.isdisjoint([leader, *followers, *sources]))
        _require(any(x.reduction for x in sources) and all(map(can_roll, (leader, *followers))))
        wanted = [stage.origin_op for stage in followers]
        self.fusion = Fusion(self.schedule.stage_by_op, leader.origin_op, wanted, Call("", ""))
        _require({self.schedule[x.op] for x in self.fusion.followers} == {*followers})
        wide = [x for x in reads_of(leader) if self.schedule[x.tensor] in sources]
        rows = [x for x in self.fusion.rows if any(x in read.variables for read in wide)]
        _require(rows)
        *outer, self.term = sorted(reduction_of(leader).axes, key=_length)
        self.band = band = Band(leader, followers, sources, rows[-1], self.term)
        self.moving = {leader: set[Var](outer)}  # the other axes that change with the steps
        _require(min(map(_length, (band.row, self.term))) >= INSTRUCTION)
        self.wide: dict[Stage, Axes] = {}
        for member in self.fusion.leader, *self.fusion.followers:
            self.add_member(member, [x for x in self.fusion.rows if x not in {*rows}])
        for stage in reversed(sources):
            _require(stage in self.wide and stage.op.num_outputs == 1)
            self.follow(reads_of(stage), self.wide[stage], self.moving[stage])
            if stage.reduction:
                self.add_inner(stage)
        band.root = self.find_root()
        _require(not any(map(planner.is_checked, (leader, *followers, *sources))))
        band.axes |= self.wide

    def follow(self, reads: Sequence[Read], axes: Axes, moving: set[Var]) -> None:
        """Passes the rows and the terms on to the sources, which must be read just there."""
        for read in (x for x in reads if self.schedule[x.tensor] in self.band.sources):
            stage = self.schedule[read.tensor]
            found = [_dimension(read, axis) for axis in axes]
            pairs = zip(stage.storage_axes, read.args, strict=True)
            self.moving.setdefault(stage, set()).update(x for x, i in pairs if i.variables & moving)
            own = Axes(*(stage.storage_axes[n] for n in found))
            _require(
                all(a is b for a, b in zip(self.wide.setdefault(stage, own), own, strict=True))
            )

    def add_member(self, member: Member, unshared: list[IterVar]) -> None:
        band, reduction, core = self.band, member.reduction, member.term.core
        _require(all(x.min is ZERO and not _has_axes(x.extent) for x in reduction.ranges))
        reads = (x for x in walk.memory_nodes([core, reduction.where]) if isinstance(x, Read))
        self.follow(list(reads), Axes(band.row, self.term), self.moving[band.leader])
        columns = [*unshared, *member.own]
        _require(len(columns) <= 1 and not (unshared and band.followers))
        own = {x: axis for axis, x in member.element.items() if isinstance(x, Var)}
        band.axes[self.schedule[member.op]] = Axes(
            own[band.row], own[columns[0]] if columns else None
        )
        if not columns:
            return
        _require(core.op == "mul" and core.type == "float32" and reduction.where is TRUE)
        _require(reduction.combiner.name == "sum")
        weight, other = sorted(core.args, key=lambda x: columns[0] in x.variables)
        operand = padded_read(through_casts(self.schedule, other))
        _require(operand is not None and band.row not in other.variables)
        _require(columns[0] not in weight.variables and self.term in other.variables)
        assert operand is not None
        _require(dtypes.is_float(operand.type) and not any(x.reads_memory for x in operand.args))
        if self.fusion.extreme not in weight.variables:
            held = padded_read(through_casts(self.schedule, weight))
            is_plain = all(x.op != "select" for x in walk.postorder([weight]))
            _require(held is not None and self.schedule[held.tensor] in band.sources and is_plain)
            assert held is not None
            weight = held
        stored = weight.args[0].type if weight.op == "cast" else weight.type
        _require(stored in ("float16", "bfloat16", "float32"))
        band.is_narrow &= stored == operand.type != "float32"
        band.width += (width := padded(columns[0].bounds.extent))
        band.streamed.append(width * dtypes.itemsize(operand.type))

    def add_inner(self, stage: Stage) -> None:
        reduction, (row, term) = stage.reduction, self.wide[stage]
        assert reduction is not None
        factors = find_factors(self.schedule, reduction, self.planner.target)
        if factors is None or len(reduction.axes) > 1 or reduction.where is not TRUE:
            raise _Unfit
        held, streamed = sorted(factors[:2], key=lambda x: row not in x.variables)
        _require(row in held.variables - streamed.variables)
        _require(term in streamed.variables - held.variables)
        _require(all(reduction.axes[0] in x.variables for x in (held, streamed)))
        _require(all(self.schedule[x.tensor] not in self.band.sources for x in (held, streamed)))
        _require(reduction.ranges[0].min is ZERO and reduction.sources[0].type == "float32")
        depth = padded(reduction.ranges[0].extent)
        self.band.is_narrow &= factors.operands in ("float16", "bfloat16")
        self.band.stays &= held.variables.isdisjoint(self.moving[stage])
        self.band.held.append(depth * dtypes.itemsize(held.type))
        self.band.streamed.append(depth * dtypes.itemsize(streamed.type))

    def find_root(self) -> Stage:
        """The last of the elementwise stages after the band through which all its results go."""
        band, stages = self.band, self.schedule._stages
        inputs = {x: {self.schedule[y] for y in x.op.input_tensors} for x in stages}
        members = band.leader, *band.followers
        made = {self.schedule[op] for op in self.fusion.dependent}
        needed = topological(members, lambda x: [y for y in inputs[x] if y in made])
        inside = set[Stage](needed)
        root: Stage | None = None
        for _ in range(_MOST_EPILOGUES):
            readers = [x for x in stages if x not in inside and inputs[x] & inside]
            exits = [x for x in inside if x.is_output or any(x in inputs[y] for y in readers)]
            if len(exits) == 1 and exits[0] in band.axes and self.can_be_root(exits[0]):
                root = exits[0]
            if not readers or any(x.is_output for x in inside) or not self.extend(readers[0]):
                break
            inside.add(readers[0])
        if root is None:
            raise _Unfit
        return root

    def can_be_root(self, stage: Stage) -> bool:
        has_columns = self.band.axes[stage].other is not None
        return self.planner.is_whole(stage) and has_columns == bool(self.band.width)

    def extend(self, stage: Stage) -> bool:
        """Finds the rows and columns of a stage that reads results element by element."""
        known = self.band.axes
        if not isinstance(stage.op, ComputeOp) or stage.reduction or stage.layout:
            return False
        reads = [x for x in reads_of(stage) if self.schedule[x.tensor] in known]
        long = [x for x in stage.storage_axes if x.bounds.extent is not ONE]
        if stage in self.planner.taken or not all(
            any(x in y.variables for y in reads) for x in long
        ):
            return False
        found: list[dict[int, Var]] = [{}, {}]
        for read in reads:
            source = self.schedule[read.tensor]
            places: Mapping[Var, Expr] = dict(zip(source.storage_axes, read.args, strict=True))
            for axis, seen in zip(known[source], found, strict=True):
                if axis is None:
                    continue
                index = places[axis]
                if (
                    not isinstance(index, IterVar)
                    or sum(index in x.variables for x in read.args) > 1
                ):
                    return False
                assert isinstance(axis, IterVar)
                if index.bounds.extent is not axis.bounds.extent:
                    return False
                seen[index.serial] = index
        if len(found[0]) != 1 or len(found[1]) > 1 or found[0].keys() & found[1].keys():
            return False
        known[stage] = Axes(*found[0].values(), *found[1].values())
        return True


def _length(axis: IterVar) -> float:
    known = integer(axis.bounds.extent)
    return math.inf if known is None else known


def _has_axes(expr: Expr) -> bool:
    return any(isinstance(var, IterVar) for var in expr.variables)


def _dimension(read: Read, axis: Var | None) -> int:
    found = [n for n, index in enumerate(read.args) if axis in index.variables]
    _require(len(found) == 1 and read.args[found[0]] is axis)
    return found[0]
