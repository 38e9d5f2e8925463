"""Estimates how long a group of stages takes, if each task computes a given block of its root."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from te import dtypes
from te.ir.expr import Var
from te.schedule.auto.cpu.footprints import Footprint, footprints
from te.schedule.auto.cpu.machine import Machine, overlapped
from te.schedule.auto.cpu.plans import Plans
from te.schedule.auto.cpu.tiles import Tile
from te.schedule.auto.pipeline import StageInfo
from te.tensor import Tensor

# Allowances for what the model does not count, each as a share of a full task.
PARTIAL_TASK = 0.3  # what is left of the fixed costs of one that is all but empty
DELAY = 0.02  # by which some thread is late, and so small tasks balance the load better
_EDGE_CODE = 0.04  # a second version of the code, with masks that are not constants
_SMALLER = 1, 6, 24, 96  # how many times smaller than its guess a symbolic size may be
Extents = tuple[int, ...]


@dataclass
class Group:
    members: list[StageInfo]  # the root first, and each stage before those that it reads
    block: Extents
    cycles: float
    parallel: bool
    regions: dict[StageInfo, Extents]
    tasks: int
    held_bytes: float  # by a task, between its stages


class Task(NamedTuple):
    cycles: float  # without the traffic to and from the tensors outside
    regions: dict[StageInfo, Extents]
    needed: dict[Tensor, list[int]]  # the extents of what it reads of those
    held_bytes: float


class Transfer(NamedTuple):
    bytes_with_overhead: float
    cycles_per_byte: float
    boxes_in_tensor: float
    box_bytes: int


def imbalance(
    whole: Sequence[int], block: Extents, is_exact: Sequence[bool], threads: int
) -> float:
    """How much longer than an even share the busiest thread works, on average over real sizes."""
    ratios = []
    for divisor in _SMALLER:
        sizes = [
            n if exact else max(n // divisor, 1) for n, exact in zip(whole, is_exact, strict=True)
        ]
        largest = math.prod(map(min, sizes, block))
        share = math.prod(sizes) / largest
        tasks = math.prod(-(-n // size) for n, size in zip(sizes, block, strict=True))
        busiest = max(share / threads, 1, -(-tasks // threads) - (tasks - share))
        ratios.append(busiest * threads / share)
    return sum(ratios) / len(ratios)


class Costs:
    def __init__(self, plans: Plans, machine: Machine) -> None:
        self.plans, self.machine = plans, machine
        self.footprints: dict[StageInfo, dict[Tensor, Footprint]] = {}
        self.transfers: dict[tuple[Tensor, Extents], Transfer] = {}
        self.parts: dict[tuple[StageInfo, Extents], tuple[float, dict[Tensor, list[int]]]] = {}

    def part(self, info: StageInfo, extents: Extents) -> tuple[float, dict[Tensor, list[int]]]:
        """The cycles of a block of the stage, and the extents of what it reads of each tensor."""
        if (info, extents) not in self.parts:
            ranges: dict[Var, int] = info.extents | dict(zip(info.axes, extents, strict=True))
            if info not in self.footprints:
                self.footprints[info] = footprints(info)
            boxes = {tensor: each.box(ranges) for tensor, each in self.footprints[info].items()}
            start = 0 if info.in_scan else self.machine.stage_cycles  # which a scan pays once
            self.parts[info, extents] = self.plans[info].cycles(extents) + start, boxes
        return self.parts[info, extents]

    def task(self, members: list[StageInfo], given: Mapping[StageInfo, Extents]) -> Task:
        """Computes the `given` blocks, and what they need of the other members."""
        machine, regions = self.machine, dict[StageInfo, Extents]()
        needed: dict[Tensor, list[int]] = {}
        again: dict[Tensor, int] = {}  # the bytes of inputs that several stages read
        stages = {info.stage for info in members}
        cycles = held = 0.0
        for info in members:
            boxes = [needed.pop(x) for x in info.stage.origin_op.output_tensors if x in needed]
            regions[info] = given[info] if info in given else tuple(map(max, *boxes, boxes[0]))
            if info not in given:
                held += self.held_bytes(info, regions)
                cycles += math.inf if self.is_misaligned(info, regions[info]) else 0
            own, reads = self.part(info, regions[info])
            cycles += own + self.reloading(info, regions)
            for tensor, box in reads.items():
                if tensor in needed and self.plans.pipeline.schedule[tensor] not in stages:
                    again[tensor] = math.prod(box) * dtypes.itemsize(tensor.dtype)
                needed[tensor] = list(map(max, box, needed.get(tensor, box)))
        held += sum(again.values())
        cycles += 2 * held * machine.byte_cost(held)
        # What leaves the second cache comes back to loops that were not made to stream.
        cycles += max(held - machine.caches[1], 0) / machine.line_bytes * machine.line_cycles.far
        return Task(cycles, regions, needed, held)

    def cost(self, members: list[StageInfo], block: Extents, parallel: bool | None = None) -> Group:
        """Unless `parallel` is given, the tasks run whichever way is faster."""
        machine, root = self.machine, members[0]
        cycles, regions, needed, held = self.task(members, {root: block})
        whole = [root.extents[axis] for axis in root.axes]
        tasks = math.prod(-(-n // size) for n, size in zip(whole, block, strict=True))
        for tensor, box in (*needed.items(), (root.tensor, list(block))):
            cycles += self.traffic(tensor, box, tasks, held)
        share = math.prod(whole) / math.prod(block)  # in units of a full task
        share += PARTIAL_TASK * (tasks - share)
        cycles *= 1 + _EDGE_CODE * sum(n % size > 0 for n, size in zip(whole, block, strict=True))
        threads = machine.threads
        rounds = max(share / threads, 1, -(-tasks // threads) - (tasks - share))
        is_exact = list(map(root.is_exact, root.axes))
        if not all(is_exact):  # the real size may be far from the guess
            cycles *= 1 + DELAY / 2 * max(math.log2(cycles / machine.task_cycles), 0)
            rounds = max(rounds, share / threads * imbalance(whole, block, is_exact, threads))
        together = cycles * (rounds + DELAY) + self.starting(root)
        if parallel is None:
            parallel = together < cycles * share
        parallel = parallel and threads > 1 and tasks > 1
        cycles = together if parallel else cycles * share
        return Group(members, block, cycles, parallel, regions, tasks, held)

    def starting(self, root: StageInfo) -> float:
        """The cycles to start the threads."""
        return self.machine.handover_cycles if root.in_scan else self.machine.wake_cycles

    def held_bytes(self, info: StageInfo, regions: dict[StageInfo, Extents]) -> float:
        size = math.prod(regions[info]) * info.itemsize * info.op.num_outputs
        if self.plans.packs_by_block(info) or info.stage in self.plans.nested:
            return 0  # `reloading` counts it, one reduction block at a time
        return size

    def reloading(self, info: StageInfo, regions: dict[StageInfo, Extents]) -> float:
        """The cycles that a tile spends reloading operands and accumulators from outer caches."""
        tile, extents = self.plans[info], regions[info]
        if not isinstance(tile, Tile):
            return 0
        size, depth = math.prod(extents), tile.depth or tile.iterations
        columns = math.prod(extents[n] for n in tile.vector)
        rows = size // columns // math.prod(extents[n] for n in tile.outer)
        if tile.columns_outer:
            box = self.part(info, extents)[1].values()
            resident = min(rows * tile.iterations, max(map(math.prod, box), default=0))
            streamed, accumulators = resident / rows * size / tile.width, rows * tile.width
        else:
            resident, streamed = columns * depth, size * tile.iterations / tile.height
            accumulators = rows * columns
        passes = -(-tile.iterations // depth) - 1
        cost, own = self.machine.byte_cost, self.part(info, extents)[0]
        itemsize = info.itemsize / tile.group  # of the operands
        loading = streamed * itemsize * cost(resident * itemsize)
        cycles = overlapped(own, loading) - own if own < math.inf else 0
        is_far = tile.columns_outer and resident * itemsize > self.machine.caches[1]
        if is_far and any(x.hops for x in tile.operands):  # each of its lines is then a miss
            cycles += streamed * itemsize / self.machine.line_bytes * self.machine.line_cycles.far
        if tile.columns_outer and size * info.itemsize > self.machine.caches[1]:
            cycles += size / tile.width * self.machine.line_cycles.far  # stores go by columns
        return cycles + passes * size * info.itemsize * cost(accumulators * info.itemsize)

    def is_misaligned(self, info: StageInfo, extents: Extents) -> bool:
        """Whether a block might start in the middle of a panel."""
        plan = self.plans[info]
        if not isinstance(plan, Tile) or not plan.aligned:
            return False
        n = plan.vector[0]
        reads = (
            x for each in info.consumers for x in each.reads if x.tensor.op is info.stage.origin_op
        )
        plain = all(isinstance(read.indices[n].expr(), Var) for read in reads)
        return extents[n] < plan.extents[n] and not plain

    def traffic(self, tensor: Tensor, box: list[int], tasks: int, held: float) -> float:
        """The cycles to read or write a box of a tensor that lies outside the group."""
        key = tensor, tuple(box)
        if key not in self.transfers:
            self.transfers[key] = self.transfer(tensor, box)
        moved, cost, boxes, size = self.transfers[key]
        # Consecutive tasks that read the same box find it in the cache.
        fresh = min(max(boxes, self.machine.threads) / tasks, 1)
        near = cost if fresh == 1 else min(cost, self.machine.byte_cost(held + size))
        return moved * (fresh * cost + (1 - fresh) * near)

    def transfer(self, tensor: Tensor, box: list[int]) -> Transfer:
        shape, itemsize = self.plans.pipeline.shape_of(tensor), dtypes.itemsize(tensor.dtype)
        packing = self.plans.layouts.get(self.plans.pipeline.schedule[tensor])
        run, size = itemsize, math.prod(box) * itemsize
        for n in reversed(packing.order if packing else range(len(box))):
            run *= box[n]
            if box[n] < shape[n] and not (packing and packing.width):
                break
        # Data from earlier groups has mostly been evicted from the inner caches.
        cost = self.machine.byte_cost(4 * math.prod(shape) * itemsize)
        # A run starts with a miss, during which a whole stream of bytes could have come.
        start = self.machine.line_cycles.far * self.machine.bandwidths[-1]
        moved = size / run * (max(run, self.machine.line_bytes) + start)
        return Transfer(moved, cost, math.prod(shape) / math.prod(box), size)
