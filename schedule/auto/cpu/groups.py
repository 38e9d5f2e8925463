"""Fuses stages into groups, and cuts each group into tasks that keep their data in cache.

A group is a root stage and producers that nothing else reads. A task computes one block of the
root, and before that the part of each producer that the block needs. A producer joins if the
memory traffic that this saves is worth more than what the tasks then compute twice.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from te.schedule.auto.cpu import costs
from te.schedule.auto.cpu.costs import Extents, Group
from te.schedule.auto.cpu.dots import Dot
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.cpu.packing import Panels
from te.schedule.auto.cpu.plans import LEAST_AT_BUILD, Plans
from te.schedule.auto.cpu.tiles import Tile
from te.schedule.auto.pipeline import StageInfo

_LARGEST_GROUP = 10


def make_groups(search: "Search", stages: Sequence[StageInfo]) -> list[Group]:
    """Of these stages alone, which are listed producers first. The groups are consumers first."""
    groups: list[Group] = []
    taken = set(search.plans.pipeline.stages) - set(stages)
    for root in reversed(stages):
        if root not in taken:
            groups.append(search.for_any_size(search.decided(_grow(root, search, taken))))
            taken.update(groups[-1].members)
    return groups


def _grow(root: StageInfo, search: "Search", taken: set[StageInfo]) -> Group:
    group, refused = search.alone(root), set(taken)
    while len(group.members) < _LARGEST_GROUP and search.can_lead(root):
        producer = search.next_producer(group.members, refused)
        if producer is None:
            break
        larger, apart = search.joined(group, producer), group.cycles + search.alone(producer).cycles
        # Fusing a stage may pay off only together with one of its producers.
        if apart <= larger.cycles < math.inf:
            further = search.next_producer(larger.members, refused, of=producer)
            if further is not None:
                larger, apart = search.joined(larger, further), apart + search.alone(further).cycles
        if larger.cycles < math.inf and producer.decide.whether("attach", larger.cycles < apart):
            group = larger
        else:
            refused.add(producer)
    return group


def sizes_to_try(extent: int, steps: Sequence[int], threads: int) -> list[int]:
    """The sizes of block to try along an axis: even cuts, and multiples of each step."""
    counts = [threads << n for n in range(extent.bit_length())]
    sizes = {-(-extent // (count * step)) * step for count in counts for step in steps}
    sizes |= {n for n in range(1, min(extent, 128)) if extent % n == 0}
    sizes |= {step << n for step in steps for n in range(extent.bit_length())}

    def merit(size: int) -> tuple[int, ...]:
        waste = -extent % (size * threads) // max(extent // 16, 1)
        return (
            sum(size % step == 0 for step in steps) + (extent % size == 0),
            -waste,
            extent % size == 0,
        )

    # Within a factor of two, only the two most promising.
    kept: dict[int, list[int]] = {}
    for size in sorted((size for size in sizes if size < extent), key=merit, reverse=True):
        kept.setdefault(size.bit_length(), []).append(size)
    return sorted(
        {extent, *(size for similar in kept.values() for size in similar[:2])}, reverse=True
    )


class Search:
    def __init__(self, plans: Plans, machine: Machine) -> None:
        self.plans, self.machine = plans, machine
        self.place = {info: n for n, info in enumerate(plans.pipeline.stages)}
        self.costs = costs.Costs(plans, machine)
        self.cost = self.costs.cost
        self.singles: dict[StageInfo, Group] = {}
        self.planned = tuple(plans.pipeline.decisions.answers)

    def can_lead(self, root: StageInfo) -> bool:
        return not isinstance(self.plans[root], Panels)

    def next_producer(
        self, members: list[StageInfo], refused: set[StageInfo], of: StageInfo | None = None
    ) -> StageInfo | None:
        """A stage that only members read, and `of` among them if that is given."""
        inside = set(members)
        reads = (read for info in ([of] if of else members) for read in info.reads)
        ready = [
            x
            for x in map(self.plans.pipeline.producer, reads)
            if x and x not in refused and x not in inside and inside.issuperset(x.consumers)
            if not x.pinned
            and x.scan is members[0].scan
            and x.is_constant == members[0].is_constant
        ]
        # Packing comes last. It would favour large blocks, which leave no room for the rest.
        return max(
            ready,
            key=lambda x: (not isinstance(self.plans[x], Panels), self.place[x]),
            default=None,
        )

    def joined(self, group: Group, producer: StageInfo) -> Group:
        members = sorted([*group.members, producer], key=lambda info: -self.place[info])
        return self.best(members, group.block)

    def for_any_size(self, group: Group) -> Group:
        """Parallelizes a group of symbolic size, even if the guessed size is too small for it."""
        root = group.members[0]
        unknown = [n for n, axis in enumerate(root.axes) if not root.is_exact(axis)]
        unknown = [n for n in unknown if root.axes[n] not in root.timed]
        if not unknown or group.parallel or self.machine.threads == 1 or not self.can_lead(root):
            return group
        block = [root.extents[axis] for axis in root.axes]
        times = math.ceil(self.machine.task_cycles / group.cycles)
        block[unknown[0]] = 1 << (block[unknown[0]] * times).bit_length()
        regions = group.regions | {root: tuple(block)}
        is_whole = group.block == tuple(root.extents[axis] for axis in root.axes)
        return (
            replace(group, block=tuple(block), parallel=True, regions=regions)
            if is_whole
            else replace(group, parallel=True)
        )

    def alone(self, info: StageInfo) -> Group:
        if info not in self.singles:
            self.singles[info] = self.best([info], None)
        return self.singles[info]

    def block_sizes(self, members: list[StageInfo]) -> list[list[int]]:
        """For each axis of the root."""
        root = members[0]
        steps = {1, 2 * self.machine.lanes(root.itemsize)}
        for plan in (self.plans[info] for info in members):
            steps |= {plan.height, plan.width} if isinstance(plan, Tile) else set()
            steps |= {plan.lanes} if isinstance(plan, Dot) and plan.across else set()
        return [
            sizes_to_try(root.extents[x], sorted(steps), self.machine.threads) for x in root.axes
        ]

    def decided(self, group: Group) -> Group:
        members, decide = group.members, group.members[0].decide
        if not decide.is_searching or members[0].is_constant:
            return group
        sizes = enumerate(zip(self.block_sizes(members), group.block, strict=True))
        block = tuple(decide(f"block{n}", options, usual) for n, (options, usual) in sizes)
        group = self.cost(members, block)
        if self.machine.threads > 1 and group.tasks > 1:
            group = self.cost(members, block, decide.whether("parallel", group.parallel))
        decide.note(cycles=group.cycles, tasks=group.tasks, held_bytes=group.held_bytes)
        return group

    def best(self, members: list[StageInfo], hint: Extents | None) -> Group:
        key = "block", self.planned, hint, *(self.place[info] for info in members)
        decisions = self.plans.pipeline.decisions
        return self.cost(members, decisions.recall(key, lambda: self.climb(members, hint).block))

    def climb(self, members: list[StageInfo], hint: Extents | None) -> Group:
        root = members[0]
        whole = tuple(root.extents[axis] for axis in root.axes)
        best = self.cost(members, whole)
        if best.cycles < (LEAST_AT_BUILD if root.is_constant else self.costs.starting(root)):
            return best
        options = self.block_sizes(members)
        if hint is not None:
            best = min(best, self.cost(members, hint), key=lambda group: group.cycles)
        return descend(best, options, lambda block: self.cost(members, block))


class _Blocked(Protocol):
    block: Extents
    cycles: float


_Found = TypeVar("_Found", bound=_Blocked)


def descend(
    best: _Found, options: Sequence[Sequence[int]], cost: Callable[[Extents], _Found]
) -> _Found:
    """Coordinate descent: takes the best change of the block along one axis, until none helps."""
    seen = {best.block}
    for _ in range(len(options) + 1):
        start = best.block
        blocks = (
            (*start[:n], size, *start[n + 1 :]) for n, sizes in enumerate(options) for size in sizes
        )
        for block in (block for block in blocks if block not in seen):
            seen.add(block)
            tried = cost(block)
            best = tried if tried.cycles < best.cycles * 0.997 else best
        if best.block == start:
            break
    return best
