"""Chooses how a scan is cut into tasks that each take many steps.

Columns that need nothing of each other are tasks outside the time loop, and those of the scan's one
consumer if it has one. A stencil that exceeds the cache is tiled in time too. Any other scan runs
step by step, and its stages are grouped like those outside.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from te import dtypes
from te.arith.form import form_of
from te.ir.expr import IterVar, integer
from te.schedule.auto.cpu import costs
from te.schedule.auto.cpu.costs import Extents
from te.schedule.auto.cpu.groups import Search, descend, make_groups, sizes_to_try
from te.schedule.auto.cpu.loops import arrange, avoid_conflicts, fuse
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.cpu.packing import Panels
from te.schedule.auto.cpu.tiles import Tile
from te.schedule.auto.pipeline import StageInfo
from te.schedule.scans.reach import around, columns_of, offsets_in
from te.schedule.stage import Stage
from te.tensor import ScanOp, Tensor

_STEPS_IN_TILE = 32  # of a stencil. More save no more traffic.
_FEWEST_STEPS, _STEEPEST = 4, 8


@dataclass
class ScanTasks:
    scan: Stage
    block: Extents  # along the scan's axes
    whole: Extents
    cycles: float
    regions: dict[StageInfo, Extents]  # of all that runs in a task, consumers first
    parallel: bool
    host: StageInfo | None = None  # the consumer, whose tasks these are
    time: int | None = None  # its axis along which each element follows one step, if it does
    once: list[StageInfo] = field(default_factory=list)  # what a task computes before its steps
    steps: int = 0  # of a tile, if time is tiled
    slopes: Sequence[int] = ()  # how far each axis is then skewed


def plan_scan(scan: Stage, search: Search, taken: set[StageInfo]) -> ScanTasks | None:
    """None if it is best run step by step."""
    planner = _Planner(scan, search, taken)
    if not planner.updates:
        return None
    tiled = planner.tiled_in_time()
    if tiled is not None and planner.decide.whether("tiles_time", True):
        return tiled
    if not planner.columns and planner.rows is None and planner.time is None:
        return None
    tasks = planner.in_columns()
    if planner.rows is not None:
        return tasks
    is_better = tasks.cycles < planner.step_by_step()
    return (
        tasks if tasks.cycles < math.inf and planner.decide.whether("columns", is_better) else None
    )


class _Planner:
    def __init__(self, scan: Stage, search: Search, taken: set[StageInfo]) -> None:
        op = scan.op
        assert isinstance(op, ScanOp)
        self.scan, self.op, self.search, self.machine = scan, op, search, search.machine
        self.pipeline = pipeline = search.plans.pipeline
        self.decide, stages = pipeline.decisions.about(scan), pipeline.stages[::-1]
        self.members = [info for info in stages if info.scan is scan]
        self.updates = [x for x in self.members if any(x.tensor.op is y.op for y in op.update)]
        self.inits = [x for x in stages if x.tensor in op.init and not x.consumers]
        self.inits = [x for x in self.inits if x not in taken and not x.stage.is_output]
        self.steps = self.members[0].steps if self.members else 0
        self.whole = tuple(pipeline.shape_of(op.output(0))[1 : len(op.axis) + 1])
        self.columns, self.sites = columns_of(op), pipeline.sites_of(scan)
        self.rows = pipeline.decisions.rows.get(scan)
        self.is_private = not scan.is_output and scan not in pipeline.pinned
        self.host: StageInfo | None = None
        self.places: dict[int, int] = {}  # the host's axis for each of the scan's
        self.time: int | None = None  # the host's axis that goes through the steps in order
        hosts = {site.host for site in self.sites}
        if self.is_private and len(hosts) == 1 and hosts.isdisjoint(taken):
            self._try_host(hosts.pop())

    def _try_host(self, host: StageInfo) -> None:
        """It must have axes of its own for enough of the columns."""
        positions, places = (
            {axis: n for n, axis in enumerate(host.axes)},
            dict[int, int](),
        )
        for n in self.columns:
            index, *others = (site.indices[n + 1] for site in self.sites)
            if (
                isinstance(index, IterVar)
                and index in positions
                and all(x is index for x in others)
            ):
                places[n] = positions[index]
        shared, total = (math.prod(self.whole[n] for n in x) for x in (places, self.columns))
        is_enough = shared >= (total if self.rows else min(total, 4 * self.machine.threads))
        is_plain = not host.in_scan and not isinstance(self.search.plans[host], Panels)
        times = [form_of(site.indices[0]) for site in self.sites]
        moving = (
            n
            for axis, n in positions.items()
            if all((x - form_of(axis)).value is not None for x in times)
        )
        time = next((n for n in moving if n not in places.values()), None)
        is_distinct = len({*places.values()}) == len(places)
        if (places or time is not None) and is_enough and is_plain and is_distinct:
            self.host, self.places, self.columns, self.time = host, places, list(places), time

    def is_folded(self, result: Tensor) -> bool:
        reads = (x for site in self.sites for x in site.host.reads if x.tensor is result)
        return self.is_private and not any(
            isinstance(var, IterVar) for x in reads for var in x.indices[0].variables
        )

    def step_bytes(self, result: Tensor, block: Extents) -> int:
        rest = self.pipeline.shape_of(result)[len(block) + 1 :]
        return math.prod([*block, *rest]) * dtypes.itemsize(result.dtype)

    def stored(self, block: Extents, is_attached: bool, is_streamed: bool) -> float:
        """The cycles to keep a block of the states, through all steps."""
        cycles = 0.0
        for result in self.op.output_tensors:
            kept = size = self.step_bytes(result, block)
            if not (is_streamed or self.is_folded(result)):
                kept = self.steps * (size if is_attached else self.step_bytes(result, self.whole))
                box = [1, *block, *self.pipeline.shape_of(result)[len(block) + 1 :]]
                size = size if is_attached else int(self.search.costs.transfer(result, box)[0])
            cycles += 2 * size * self.steps * self.machine.byte_cost(kept)
        return cycles

    def blocks_of(self, stages: Sequence[StageInfo], block: Extents) -> dict[StageInfo, Extents]:
        whole = {x: [x.extents[axis] for axis in x.axes] for x in stages}
        return {x: (own[0], *block, *own[len(block) + 1 :]) for x, own in whole.items()}

    def blocks_in_cell(self, block: Extents) -> dict[StageInfo, Extents]:
        """A stage is whole along the dimensions that do not follow the scan's."""
        found, offsets = self.blocks_of(self.updates, block), offsets_in(self.op)
        for info in self.members:
            if info not in found and info.tensor.op in offsets and self.rows is None:
                extents = [info.extents[axis] for axis in info.axes]
                reaches = around(offsets[info.tensor.op])[1:]
                for reach, size, whole in zip(reaches, block, self.whole, strict=True):
                    if reach is not None and size < whole:
                        n = reach.dimension
                        extents[n] = min(extents[n], size + reach.high - reach.low)
                found[info] = tuple(extents)
        return found

    def step_by_step(self) -> float:
        groups = make_groups(self.search, self.members[::-1])
        after = self.search.alone(self.host).cycles if self.host else 0
        stored = self.stored(self.whole, is_attached=False, is_streamed=False)
        return sum(group.cycles for group in groups) * self.steps + stored + after

    def cost(self, block: Extents, time: int | None = None) -> ScanTasks:
        model, machine = self.search.costs, self.machine
        cycles, regions, needed, held = model.task(self.members, self.blocks_in_cell(block))
        tasks = math.prod(-(-n // size) for n, size in zip(self.whole, block, strict=True))
        share, once = math.prod(self.whole) / math.prod(block), []
        for tensor, box in needed.items():
            if tensor in self.op.state_placeholder:
                continue
            pairs = [(x, read) for x in self.members for read in x.reads if read.tensor is tensor]
            moved, _, boxes, size = model.transfer(tensor, box)
            if any(self.pipeline.varies_by_step(*pair) for pair in pairs):
                if all(not read.indices[-1].variables.isdisjoint(x.timed) for x, read in pairs):
                    moved = size  # the next step goes on in the same cache lines
                cycles += moved * machine.byte_cost(
                    size * boxes * min(boxes / self.steps / share, 1)
                )
                continue
            cycles += size * machine.byte_cost(size + held)
            producer = self.pipeline.producer(pairs[0][1])
            is_own = producer and not (producer.pinned or producer.is_constant) and boxes >= share
            if producer and is_own and {*producer.consumers} <= {*self.members}:
                once.append(producer)
                regions[producer] = tuple(box)
        cycles = cycles * self.steps + self.stored(block, self.host is not None, time is not None)
        if (host := self.host) is not None:
            extents = [host.extents[axis] for axis in host.axes]
            for n, place in self.places.items():
                extents[place] = block[n]
            cycles += model.traffic(host.tensor, extents, tasks, held)
            repeats = 1
            if time is not None:
                repeats, extents[time] = extents[time], 1
            regions = {host: tuple(extents), **regions, **self.blocks_of(self.inits, block)}
            cycles += self.search.plans[host].cycles(extents) * repeats
        exact = [integer(axis.bounds.extent) is not None for axis in self.op.axis]
        unevenness = costs.imbalance(self.whole, block, exact, machine.threads)
        share += costs.PARTIAL_TASK * (tasks - share)
        together = (
            cycles * (share / machine.threads * unevenness + costs.DELAY) + machine.wake_cycles
        )
        parallel = machine.threads > 1 and (together < cycles * share or not all(exact))
        cycles = together if parallel else cycles * share
        return ScanTasks(
            self.scan, block, self.whole, cycles, regions, parallel, self.host, time, once
        )

    def in_columns(self) -> ScanTasks:
        if self.rows is not None:
            return self.cost(self.rows)
        plans = (self.search.plans[info] for info in self.members)
        steps = {1, 2 * self.machine.lanes(self.updates[0].itemsize)}
        steps |= {n for x in plans if isinstance(x, Tile) for n in (x.height, x.width)}
        options = [
            sizes_to_try(size, sorted(steps), self.machine.threads) if n in self.columns else [size]
            for n, size in enumerate(self.whole)
        ]
        found = {}
        for time in {None, self.time}:
            cost = functools.partial(self.cost, time=time)
            smallest = tuple(sizes[-1] for sizes in options)
            start = min(cost(self.whole), cost(smallest), key=lambda x: x.cycles)
            found[time is not None] = descend(start, options, cost)
        best = found[self.decide("follows", found, min(found, key=lambda x: found[x].cycles))]
        block = tuple(self.decide(f"block{n}", x, best.block[n]) for n, x in enumerate(options))
        return best if block == best.block else self.cost(block, best.time)

    def tiled_in_time(self) -> ScanTasks | None:
        op, threads = self.op, self.machine.threads
        offsets = [x for state in op.state_placeholder for x in offsets_in(op).get(state.op, ())]
        reaches = [x for x in around(offsets) if x is not None]
        if len(reaches) <= len(op.axis) or not all(map(self.is_folded, op.output_tensors)):
            return None
        slopes = [max(-x.low, x.high) for x in reaches[1:]]
        size = sum(self.step_bytes(x, self.whole) for x in op.output_tensors) * (1 - reaches[0].low)
        is_known = all(integer(axis.bounds.extent) is not None for axis in op.axis)
        apart = math.prod(n for n, slope in zip(self.whole, slopes, strict=True) if not slope)
        is_large = size / apart > 2 * threads * self.machine.caches[1] or not is_known
        if (
            not 0 < max(slopes, default=0) <= _STEEPEST
            or not is_large
            or self.steps < _FEWEST_STEPS
        ):
            return None
        # From the last axis outwards, as much as fills half of the second cache.
        room = self.machine.caches[1] / 2 / size * math.prod(self.whole)
        block, moving = list(self.whole), [n for n, slope in enumerate(slopes) if slope]
        for n in reversed(range(len(block))):
            left = sum(x <= n for x in moving)
            most = room ** (1 / left) if left else 1
            if n == len(block) - 1 and left > 1:
                # The prefetcher starts anew in each page, so shorter rows stall at their ends.
                most = max(
                    most, self.machine.page_bytes / self.updates[0].itemsize / (left - 1) ** 2
                )
            usual = 1 << max(int(most).bit_length() - 1, 0)
            usual = min(usual, self.whole[n]) if is_known else usual
            options = [max(usual * x // 4, 1) for x in (1, 2, 4, 8, 16)]
            block[n] = self.decide(f"tile{n}", options, usual)
            room /= block[n]
        most = min(_STEPS_IN_TILE, *(block[n] // slopes[n] for n in moving))
        count = -(-self.steps // (max(most, 1) * threads)) * threads  # of tiles in time
        usual = max(-(-self.steps // count), _FEWEST_STEPS)
        steps = self.decide("tile_steps", (4, 8, 16, 32, 64), usual)
        line = self.machine.line_bytes // self.updates[0].itemsize
        if block[-1] >= self.whole[-1] and is_known and len(moving) > 1:
            slopes[-1] = 0  # whole rows
        slopes[-1] = -(-slopes[-1] // line) * line  # so that the vectors stay aligned
        task = self.search.costs.task(self.members, self.blocks_in_cell(tuple(block)))
        cycles = task.cycles * self.steps * math.prod(self.whole) / math.prod(block) / threads
        return ScanTasks(
            self.scan, tuple(block), self.whole, cycles, task.regions, threads > 1,
            steps=steps, slopes=slopes,
        )  # fmt: skip


def cut_columns(tasks: ScanTasks) -> IterVar | None:
    """Gives the scan a loop over its own tasks, and returns that."""
    stage, outer = tasks.scan, []
    assert isinstance(stage.op, ScanOp)
    columns = columns_of(stage.op)
    for n, (axis, size) in enumerate(zip(stage.op.axis, tasks.block, strict=True)):
        is_batch = size == 1 and integer(axis.bounds.extent) is None
        if n in columns and (size < tasks.whole[n] or is_batch):
            outer.append(axis if size == 1 else stage.split(axis, size)[0])
    arrange(stage, [leaf for leaf in stage.leaf_iter_vars if leaf not in set(outer)])
    task = fuse(stage, outer)
    if task is not None and tasks.parallel:
        stage.parallel(task)
    return task


def tile_time(tasks: ScanTasks, machine: Machine) -> None:
    """Parallelogram tiles, which run in wavefronts."""
    stage, op = tasks.scan, tasks.scan.op
    assert isinstance(op, ScanOp)
    row, itemsize = integer(op.axis[-1].bounds.extent), dtypes.itemsize(op.output(0).dtype)
    if len(op.axis) > 1:
        avoid_conflicts(stage, op.axis[-2], row, itemsize, machine)
    front, steps = stage.split(op.scan_axis, tasks.steps)
    pairs = zip(op.axis, tasks.slopes, strict=True)
    axes = [stage.skew(axis, steps, slope) if slope else axis for axis, slope in pairs]
    is_cut = [
        bool(x) or size < n
        for x, size, n in zip(tasks.slopes, tasks.block, tasks.whole, strict=True)
    ]
    outer = {n: stage.split(axes[n], size)[0] for n, size in enumerate(tasks.block) if is_cut[n]}
    n = next(n for n, slope in enumerate(tasks.slopes) if slope)
    tiles = [*(outer[x] for x in outer if x < n), front, *(outer[x] for x in outer if x >= n)]
    stage.reorder(*tiles, *(leaf for leaf in stage.leaf_iter_vars if leaf not in set(tiles)))
    if tasks.parallel:
        # Each tile of time follows the one before, far enough behind to find its values ready.
        lag = -(-tasks.slopes[n] * tasks.steps // tasks.block[n]) + 1
        stage.reorder(stage.skew(outer[n], front, lag), front)
        stage.parallel(front)
