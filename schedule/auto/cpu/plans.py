"""Chooses the inner loops of every stage, and adds the stages that those choices need."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from te.ir import make
from te.ir.expr import Var
from te.schedule import reassociation
from te.schedule.auto.cpu import dots, tile_search
from te.schedule.auto.cpu.dots import Dot
from te.schedule.auto.cpu.inlining import inline_stages
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.cpu.maps import Map, plan_map
from te.schedule.auto.cpu.packing import Packing, Panels, is_absorbed, plan_panels
from te.schedule.auto.cpu.scatters import Scatter, give_threads_their_own, plan_scatter
from te.schedule.auto.cpu.strides import long_axes
from te.schedule.auto.cpu.tiles import Tile
from te.schedule.auto.decisions import Decisions
from te.schedule.auto.pipeline import Access, Pipeline, StageInfo
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage

# Constant stages cheaper than this many cycles take longer to optimize than to run.
LEAST_AT_BUILD = 2e7


@dataclass(frozen=True)
class Plain:
    """A reduction that stays scalar."""

    cost: float  # of one element

    def cycles(self, extents: Sequence[int]) -> float:
        return math.prod(extents) * self.cost


Plan: TypeAlias = Map | Panels | Tile | Dot | Scatter | Plain


@dataclass
class Plans:
    pipeline: Pipeline
    machine: Machine
    inner: dict[Stage, Plan] = field(default_factory=dict)
    layouts: dict[Stage, Packing] = field(default_factory=dict)
    # Sums of which each tile is one term of its reader's tile, and so can stay in registers.
    nested: set[Stage] = field(default_factory=set)

    def __getitem__(self, info: StageInfo) -> Plan:
        return self.inner[info.stage]

    def packs_by_block(self, info: StageInfo) -> bool:
        """Whether it is a copy into panels that is made for each block of its reader's terms."""
        consumer, *others = info.consumers
        tile = self[consumer]
        if others or not (isinstance(self[info], Panels) and isinstance(tile, Tile) and tile.depth):
            return False
        reads = [read for read in consumer.reads if read.tensor is info.tensor]
        # The windows that the loops outside slide would be copied once for each position.
        outer = {consumer.axes[n] for n in tile.outer if tile.extents[n] > 1}
        slides = any(len(x.variables) > 1 and x.variables & outer for y in reads for x in y.indices)
        return not slides and all(read.in_reduction for read in reads)


def make_plans(schedule: Schedule, machine: Machine, decisions: Decisions) -> Plans:
    pipeline = inline_stages(schedule, machine, decisions)
    if [info for info in pipeline.stages if _cut_long_reduction(schedule, info, machine)]:
        pipeline = Pipeline(schedule, decisions)
    plans = Plans(pipeline, machine)
    for info in pipeline.stages:
        if info.scattered:
            plans.inner[info.stage] = plan_scatter(info, machine)
        elif info.reduce_axes:
            _plan_reduction(info, plans, machine)
    if plans.layouts:
        plans.pipeline = inline_stages(schedule, machine, decisions, list(plans.layouts))
    orders = {
        tensor: packing.order
        for stage, packing in plans.layouts.items()
        for tensor in stage.origin_op.output_tensors
    }
    for info in plans.pipeline.stages:
        packing = plans.layouts.get(info.stage)
        if packing is not None and packing.width:
            plans.inner[info.stage] = plan_panels(info, packing, machine)
        elif not info.reduce_axes:
            plans.inner[info.stage] = plan_map(info, machine, orders)
    return plans


def _cut_long_reduction(schedule: Schedule, info: StageInfo, machine: Machine) -> bool:
    """Splits the reduction among the threads, if there are too few results to parallelize."""
    if info.scattered:
        return give_threads_their_own(schedule, info, machine)
    reduction, reduce_axes = info.op.formula.reduction, long_axes(info, info.reduce_axes)
    # Results that share a cache line are best left to one thread, as one vector.
    is_narrow = info.size * info.itemsize <= machine.line_bytes
    few = info.size < machine.threads or (is_narrow and info.iterations > machine.wake_cycles)
    shortest = int(machine.task_cycles)  # terms
    if reduction is None or not reduce_axes or machine.threads == 1 or not few or info.in_scan:
        return False
    dependent = info.range_axes or any(x.reads_memory for pair in reduction.ranges for x in pair)
    exact = all(map(info.is_exact, reduce_axes))
    if dependent or (exact and info.iterations * info.size < 4 * shortest):
        return False
    if not reassociation.is_proved(info.stage, reduce_axes[0] is not info.reduce_axes[0]):
        return False
    inner = info.iterations // info.extents[reduce_axes[0]] * info.size
    length = max(shortest // inner, info.extents[reduce_axes[0]] // (8 * machine.threads), 1)
    length = 1 << (length - 1).bit_length()
    length = info.decide("piece", [-(-length // 4), length, 4 * length], length)
    schedule.rfactor(info.tensor, info.stage.split(reduce_axes[0], length)[0])
    return True


def _plan_reduction(info: StageInfo, plans: Plans, machine: Machine) -> None:
    pipeline, stage = plans.pipeline, info.stage
    step = max(info.iteration_cost / machine.arithmetic_ports, machine.latency - 1)
    plain = Plain(info.iterations * step + info.element_cost + 2)
    if info.is_constant and plain.cost * info.size < LEAST_AT_BUILD:
        plans.inner[stage] = plain
        return
    tiles = tile_search.list_tiles(info, pipeline, machine)
    around = _around_inner_sum(info, tiles, plans)
    tiles, may_regroup = around or tiles, not around and stage not in pipeline.decisions.in_order
    dot_choices = dots.list_dots(info, pipeline, machine) if may_regroup else []
    costs = {"plain": plain.cost * info.size}
    costs |= {"tile": min(x.cycles for x in tiles)} if tiles else {}
    costs |= {"dot": min(x.cycles for x in dot_choices)} if dot_choices else {}
    form = info.decide("form", costs, min(costs, key=costs.__getitem__))
    chosen: Plan = plain
    packings: dict[Access, Packing] = {}
    if form == "tile":
        chosen, packings = tile_search.choose_tile(info, tiles)
    elif form == "dot":
        chosen, packings = dots.choose_dot(info, dot_choices)
    _note_large_sizes(info, chosen, packings, pipeline)
    packed = set()
    for read, packing in packings.items():
        if read.tensor not in packed:
            packed.add(read.tensor)
            _pack(read, packing, plans)
    if isinstance(chosen, Tile) and chosen.transposed:
        cache = pipeline.schedule.cache_write(info.tensor, "global")
        stage = pipeline.schedule[cache[0] if isinstance(cache, list) else cache]
        order = [n for n in range(len(info.axes)) if n not in chosen.vector]
        plans.layouts[stage] = Packing((*order, *chosen.vector))
    plans.inner[stage] = chosen


def _around_inner_sum(
    info: StageInfo, tiles: Sequence[tile_search.Choice], plans: Plans
) -> list[tile_search.Choice]:
    """If each term takes a sum of its own, as of a quantized block: tiles of its shape."""
    axes = {*long_axes(info, [*info.axes, *info.reduce_axes])}
    for read in info.operands:
        inner, indices = plans.pipeline.producer(read), [x.expr() for x in read.indices]
        if inner is None or not isinstance(tile := plans.inner.get(inner.stage), Tile):
            continue
        is_once = len(plans.pipeline.sites_of(inner.stage)) == 1 and axes <= {*indices}
        if not is_once or inner.size != info.size * info.iterations or inner.pinned or tile.depth:
            continue
        wanted = [[indices[n] for n in part] for part in (tile.vector, tile.rows)]
        height, columns_outer = tile.height, tile.columns_outer
        found = [
            x._replace(
                tile=replace(
                    x.tile, depth=0, height=height, columns_outer=columns_outer, most_unrolled=1
                ),
                tallest=height,
            )
            for x in tiles
            if x.tile.width == tile.width
            and all(
                make.same([info.axes[n] for n in part], same)
                for part, same in zip((x.tile.vector, x.tile.rows), wanted, strict=True)
            )
        ]
        if found and not tile.transposed and info.decide.whether("nested", True):
            plans.nested.add(inner.stage)
            return found
    return []


def _note_large_sizes(
    info: StageInfo, plan: Plan, packings: Collection[Access], pipeline: Pipeline
) -> None:
    """Lanes must be filled, and an operand that is packed at each call must be reused."""
    axes = [info.axes[n] for n in plan.vector] if isinstance(plan, Tile) else []
    for read in packings:
        if not pipeline.is_constant(read.tensor):
            axes += [axis for axis in long_axes(info, info.axes) if not read.uses(axis)]
    sizes = (axis.bounds.extent for axis in axes)
    pipeline.decisions.needs_large |= {size: None for size in sizes if isinstance(size, Var)}


def _pack(read: Access, packing: Packing, plans: Plans) -> None:
    schedule, absorbed = plans.pipeline.schedule, is_absorbed(read, plans.pipeline)
    if read.tensor not in read.reader.op.input_tensors:  # another reduction packed it
        return
    dtype = None if packing.dtype == read.tensor.dtype else packing.dtype
    copy = schedule.cache_read(read.tensor, "global", [read.reader.op], dtype=dtype)
    plans.layouts[schedule[copy]] = packing
    if absorbed:
        schedule[read.tensor].compute_inline()
