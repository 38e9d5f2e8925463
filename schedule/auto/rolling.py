"""Finds the reductions that `rolling_update` can fuse, for both back ends."""

from collections.abc import Iterator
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
        wanted = [stage.origin_op for stage in self.followers]
        try:
            Fusion(schedule.stage_by_op, self.leader.origin_op, wanted, Call("", ""))
        except ScheduleError:
            return False
        return all(stage.op is stage.definition for stage in self.followers)

    def axes_along(self, row: IterVar) -> dict[Stage, IterVar]:
        """The axis of each source that an axis of the leader picks."""
        found = {self.leader: row}
        for reader in self.leader, *reversed(self.sources):
            for element in reads_of(reader) if reader in found else ():
                for source in (x for x in self.sources if x.origin_op is element.tensor.op):
                    pairs = zip(source.storage_axes, element.args, strict=True)
                    found.update((source, axis) for axis, index in pairs if index is found[reader])
        return found


def reads_of(stage: Stage) -> list[Read]:
    assert isinstance(stage.op, ComputeOp)
    return [x for x in walk.memory_nodes(stage.op.formula.operands) if isinstance(x, Read)]


def find_chains(schedule: Schedule) -> Iterator[Chain]:
    """The schedule may change between two of them."""
    for stage in schedule.stages:
        reduction = stage.reduction
        if not reduction or not reduction.combiner.builtin or reduction.combiner.name == "sum":
            continue
        is_plain = (
            len(reduction.axes) == 1
            and not reduction.scattered
            and not any(x.reads_memory for x in reduction.ranges[0])
        )
        is_untouched = stage.op is stage.origin_op and stage.op in schedule.stage_by_op
        if is_plain and is_untouched and (chain := _chain(schedule, stage)).followers:
            yield chain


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
    wide, made, dependent, followers = set(terms), set(sources), {leader}, []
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
