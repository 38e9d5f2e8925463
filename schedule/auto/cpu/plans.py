"""Chooses the inner loops of every stage, and adds the stages that those choices need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from te.schedule import reassociation
from te.schedule.auto.cpu import dots, tile_search
from te.schedule.auto.cpu.dots import Dot
from te.schedule.auto.cpu.inlining import inline_stages
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.cpu.maps import Map, plan_map
from te.schedule.auto.cpu.packing import Packing, Panels, is_absorbed, plan_panels
from te.schedule.auto.cpu.strides import long_axes
from te.schedule.auto.cpu.tiles import Tile
from te.schedule.auto.decisions import Decisions
from te.schedule.auto.pipeline import Access, Pipeline, Work
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage

# A reduction with fewer results than there are threads is cut into pieces of at least this many.
_SHORTEST_PIECE = 1 << 15


@dataclass(frozen=True)
class Plain:
    """A reduction that stays scalar."""

    cost: float  # of one element

    def cycles(self, extents: Sequence[int]) -> float:
        return math.prod(extents) * self.cost


Plan: TypeAlias = Map | Panels | Tile | Dot | Plain


@dataclass
class Plans:
    pipeline: Pipeline
    inner: dict[Stage, Plan] = field(default_factory=dict)
    layouts: dict[Stage, Packing] = field(default_factory=dict)

    def __getitem__(self, work: Work) -> Plan:
        return self.inner[work.stage]


def make_plans(schedule: Schedule, machine: Machine, decisions: Decisions) -> Plans:
    pipeline = inline_stages(schedule, machine, decisions)
    if [work for work in pipeline.works if _cut_long_reduction(schedule, work, machine)]:
        pipeline = Pipeline(schedule, decisions)
    plans = Plans(pipeline)
    for work in pipeline.works:
        if work.reduce_axes:
            _plan_reduction(work, plans, machine)
    if plans.layouts:
        plans.pipeline = inline_stages(schedule, machine, decisions, list(plans.layouts))
    orders = {
        tensor: packing.order
        for stage, packing in plans.layouts.items()
        for tensor in stage.origin_op._outputs
    }
    for work in plans.pipeline.works:
        packing = plans.layouts.get(work.stage)
        if packing is not None and packing.width:
            plans.inner[work.stage] = plan_panels(work, packing, machine.lanes(work.itemsize))
        elif not work.reduce_axes:
            plans.inner[work.stage] = plan_map(work, machine, orders)
    return plans


def _cut_long_reduction(schedule: Schedule, work: Work, machine: Machine) -> bool:
    """Gives the threads a piece each, where there are too few results to share out."""
    reduction, terms = work.op._formula.reduction, long_axes(work, work.reduce_axes)
    few = work.size < machine.threads or (work.size <= 16 and work.terms > 4096 * work.size)
    if reduction is None or not terms or machine.threads == 1 or not few or work.in_scan:
        return False
    dependent = work.range_axes or any(x.reads_memory for pair in reduction.ranges for x in pair)
    exact = all(map(work.is_exact, terms))
    if dependent or (exact and work.terms * work.size < 4 * _SHORTEST_PIECE):
        return False
    if not reassociation.is_proved(work.stage, terms[0] is not work.reduce_axes[0]):
        return False
    inner = work.terms // work.extents[terms[0]] * work.size
    length = max(_SHORTEST_PIECE // inner, work.extents[terms[0]] // (8 * machine.threads), 1)
    length = 1 << (length - 1).bit_length()
    length = work.decide("piece", [-(-length // 4), length, 4 * length], length)
    schedule.rfactor(work.tensor, work.stage.split(terms[0], length)[0])
    return True


def _plan_reduction(work: Work, plans: Plans, machine: Machine) -> None:
    pipeline, stage = plans.pipeline, work.stage
    plain = Plain(work.terms * max(work.term_cost / 2, 3) + work.element_cost + 2)
    tiles = tile_search.list_tiles(work, pipeline, machine)
    sums = dots.list_dots(work, pipeline, machine)
    costs = {"plain": plain.cost * work.size}
    costs |= {"tile": min(x.cycles for x in tiles)} if tiles else {}
    costs |= {"dot": min(x.cycles for x in sums)} if sums else {}
    form = work.decide("form", costs, min(costs, key=costs.__getitem__))
    chosen: Plan = plain
    packings: dict[Access, Packing] = {}
    if form == "tile":
        chosen, packings = tile_search.choose_tile(work, tiles)
    elif form == "dot":
        chosen, packings = dots.choose_dot(work, sums)
    packed = set()
    for read, packing in packings.items():
        if read.tensor not in packed:
            packed.add(read.tensor)
            _pack(read, packing, plans)
    if isinstance(chosen, Tile) and chosen.transposed:
        cache = pipeline.schedule.cache_write(work.tensor, "global")
        stage = pipeline.schedule[cache[0] if isinstance(cache, list) else cache]
        order = [n for n in range(len(work.axes)) if n not in chosen.vector]
        plans.layouts[stage] = Packing((*order, *chosen.vector))
    plans.inner[stage] = chosen


def _pack(read: Access, packing: Packing, plans: Plans) -> None:
    schedule, absorbed = plans.pipeline.schedule, is_absorbed(read, plans.pipeline)
    if read.tensor not in read.reader.op.input_tensors:  # another reduction packed it
        return
    copy = schedule.cache_read(read.tensor, "global", [read.reader.op])
    plans.layouts[schedule[copy]] = packing
    if absorbed:
        schedule[read.tensor].compute_inline()
