"""Finds the reductions that `rolling_update` can fuse, for both back ends."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from te.errors import ScheduleError
from te.ir import walk
from te.ir.expr import ONE, IterVar, Read
from te.schedule.calls import Call
from te.schedule.scans.members import Fusion
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage
from te.tensor import ComputeOp, topological


class Chain(NamedTuple):
    """A maximum or a minimum, and the stages that go through the same terms."""

    leader: Stage
    followers: list[Stage]
    sources: list[Stage]  # the computes that make the terms, producers first
    products: list[Stage]  # the reductions among those, such as attention's scores
    is_closed: bool  # whether nothing else needs the terms, or anything as wide that they make

    def can_fuse(self, schedule: Schedule) -> bool:
        return fused_with(schedule, self.leader, self.followers) is not None

    def axes_along(self, row: IterVar) -> dict[Stage, IterVar]:
        """The axis of each source that an axis of the leader picks."""
        return axes_along(self.leader, self.sources, row)


def fused_with(schedule: Schedule, leader: Stage, wanted: Sequence[Stage]) -> list[Stage] | None:
    """All that follows `leader` if `rolling_update` fuses `wanted` with it. None if it refuses."""
    ops = [stage.origin_op for stage in wanted]
    try:
        fusion = Fusion(schedule.stage_by_op, leader.origin_op, ops, Call("", ""))
    except ScheduleError:
        return None
    followers = [schedule[member.op] for member in fusion.followers]
    return followers if all(stage.op is stage.definition for stage in followers) else None


def axes_along(consumer: Stage, sources: Sequence[Stage], row: IterVar) -> dict[Stage, IterVar]:
    """The axis of each source that an axis of their consumer picks. Producers are listed first."""
    found = {consumer: row}
    for reader in consumer, *reversed(sources):
        for element in reads_of(reader) if reader in found else ():
            for source in (x for x in sources if x.origin_op is element.tensor.op):
                pairs = zip(source.storage_axes, element.args, strict=True)
                found.update((source, axis) for axis, index in pairs if index is found[reader])
    return found


def reads_of(stage: Stage) -> list[Read]:
    assert isinstance(stage.op, ComputeOp)
    return [x for x in walk.memory_nodes(stage.op.formula.operands) if isinstance(x, Read)]


def find_chains(schedule: Schedule) -> Iterator[Chain]:
    """The schedule may change between two of them."""
    for stage, op in [(x, x.definition) for x in schedule.stages]:
        is_untouched = stage.op is op and op in schedule.stage_by_op
        if can_lead(stage) and is_untouched and (chain := _chain(schedule, stage)).followers:
            yield chain


def can_roll(stage: Stage) -> bool:
    """Whether it is a reduction whose loops can become the steps of a scan."""
    reduction = stage.reduction
    if not reduction or not reduction.combiner.builtin or reduction.scattered:
        return False
    return not any(x.reads_memory for bounds in reduction.ranges for x in bounds)


def can_lead(stage: Stage) -> bool:
    reduction = stage.reduction
    if reduction is None or reduction.combiner.name == "sum":
        return False
    return can_roll(stage) and len(reduction.axes) == 1


def _chain(schedule: Schedule, leader: Stage) -> Chain:
    def producers(stage: Stage) -> list[Stage]:
        return [schedule[tensor] for tensor in stage.op.input_tensors]

    def is_map(stage: Stage) -> bool:
        return isinstance(stage.op, ComputeOp) and stage.reduction is None

    def wide_inputs(reader: Stage) -> list[Stage]:
        """What it reads with an element for each of the leader's terms."""
        if reader is not leader and not is_map(reader):
            return []
        axes = {x for x in reader._roots if x.bounds.extent is not ONE}
        found = (x for x in reads_of(reader) if axes <= x.variables)
        return [schedule[x.tensor] for x in found]

    terms = topological(wide_inputs(leader), wide_inputs)
    sources = [stage for stage in terms if isinstance(stage.op, ComputeOp)]
    made = {stage for stage in sources if not stage.is_inlined}
    wide, dependent, followers = set(terms), {leader}, []
    for stage in schedule._stages:
        if dependent.isdisjoint(producers(stage)):
            continue
        is_wide = not wide.isdisjoint(producers(stage))
        if is_wide and is_map(stage):
            wide.add(stage)
            made.add(stage)
        elif is_wide:
            followers.append(stage)
        if is_wide or is_map(stage):
            dependent.add(stage)
    inside = {leader, *wide, *followers}
    is_read = any(not made.isdisjoint(producers(x)) for x in schedule._stages if x not in inside)
    is_closed = not is_read and not any(stage.is_output for stage in made)
    return Chain(leader, followers, sources, [x for x in sources if x.reduction], is_closed)
