"""Reductions whose terms pick their element: histograms, segment sums, gradients of gathers.

A task that has a part of the picked axes goes through all the indices, and takes the terms that are
its own. So no two threads meet in an element, and the order of its terms is fixed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from te.schedule import reassociation
from te.schedule.auto.cpu.loops import Block
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.pipeline import StageInfo
from te.schedule.schedule import Schedule

_INDEX_OPERATIONS = 12  # to load, widen and check one, and to find its element


@dataclass(frozen=True)
class Scatter:
    machine: Machine
    picked: tuple[int, ...]
    inside: tuple[int, ...]  # the axes for which a term has the same index
    extents: tuple[int, ...]
    terms: int
    lanes: int
    cost: float  # of a vector of terms

    def cycles(self, extents: Sequence[int]) -> float:
        picked, width = (math.prod(extents[n] for n in axes) for axes in (self.picked, self.inside))
        share = picked / math.prod(self.extents[n] for n in self.picked)
        # Whether a term is another task's may be a toss-up.
        each = min(share, 1 - share) * self.machine.branch_miss
        each += _INDEX_OPERATIONS / self.machine.scalar_ports
        each += share * self.cost * -(-width // self.lanes)
        return math.prod(extents) * (self.terms * each / picked / width + 2 / self.lanes)

    def apply(self, block: Block, info: StageInfo) -> None:
        *rows, last = self.inside or [None]
        lanes = block.split(None if last is None else block.loops[last], 2 * self.lanes)
        outer = block.take(block.rest(self.picked, self.inside))
        inner = block.take([*self.picked, *(n for n in rows if n is not None)])
        block.arrange(*outer, *info.reduce_axes, *inner, *lanes)
        block.vectorize(lanes[1])


def plan_scatter(info: StageInfo, machine: Machine) -> Scatter:
    reduction = info.op.formula.reduction
    assert reduction is not None
    picked = tuple(n for n, axis in enumerate(info.axes) if axis in info.scattered)
    used = reduction.where.variables | info.range_axes
    inside = tuple(n for n, x in enumerate(info.axes) if n > picked[0] and x not in used)
    extents = tuple(info.extents[axis] for axis in info.axes)
    lanes = machine.lanes(info.itemsize)
    cost = machine.latency + info.iteration_cost / lanes
    return Scatter(machine, picked, inside, extents, info.iterations, lanes, cost)


def give_threads_their_own(schedule: Schedule, info: StageInfo, machine: Machine) -> bool:
    """Splits the terms among the threads, if each can have a small result to itself."""
    axis, bins = (
        info.reduce_axes[0],
        math.prod(info.extents[x] for x in info.axes if x in info.scattered),
    )
    is_small = all(map(info.is_exact, info.axes)) and info.size * info.itemsize <= machine.caches[1]
    is_long = info.iterations >= machine.threads * max(
        machine.wake_cycles * bins / info.size, 4 * bins
    )
    is_plain = not (info.range_axes or info.in_scan or axis.bounds.extent.reads_memory)
    if machine.threads == 1 or not (is_small and is_plain and (is_long or not info.is_exact(axis))):
        return False
    if not reassociation.is_proved(info.stage, False):
        return False
    schedule.rfactor(info.tensor, info.stage.split(axis, nparts=machine.threads)[0])
    return True
