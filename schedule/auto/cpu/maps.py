"""Inner loops of stages with no reduction: vectors along the rows, or transposed tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from te.ir.stmt import WIDEST_VECTOR
from te.schedule.auto.cpu.loops import Block, fuse
from te.schedule.auto.cpu.machine import WIDEST_STRIDE, Machine
from te.schedule.auto.cpu.strides import Orders, long_axes, order_of, period, stride, trailing_run
from te.schedule.auto.pipeline import StageInfo
from te.tensor import Tensor

_MOST_UNROLLED = 64


@dataclass(frozen=True)
class Map:
    machine: Machine
    order: tuple[int, ...]  # the axes, as they are stored
    run: tuple[int, ...]  # the last of them, which can be one loop of vectors
    across: int | None  # an axis along which a read is contiguous, if it is not along `run`
    unrolled: tuple[int, ...]
    extents: tuple[int, ...]
    lanes: int
    cost: float  # of one vector
    scalar_cost: float  # of one element on its own
    masked: bool  # whether a condition differs between the lanes
    vectors: int  # in one step of a long row
    aliases: bool  # whether the rows along `across` compete for cache sets

    def vector_axes(self, extents: Sequence[int]) -> tuple[int, ...]:
        """The part of the run that is contiguous in a block of these extents, and worth fusing."""
        for count in range(1, len(self.run)):
            inner = self.run[-count:]
            length = math.prod(extents[n] for n in inner)
            if extents[inner[0]] < self.extents[inner[0]] or length % (2 * self.lanes) == 0:
                return inner
        return self.run

    def cycles(self, extents: Sequence[int]) -> float:
        length = math.prod(extents[n] for n in self.vector_axes(extents))
        # Its conditions would not constant-fold.
        if any(extents[n] < self.extents[n] for n in self.unrolled):
            return math.inf
        if math.prod(extents) == 1:
            return self.scalar_cost
        padded = list(extents)
        if self.across is not None:
            padded[self.across] = -(-extents[self.across] // self.lanes) * self.lanes
        rows, machine, cost = math.prod(padded) / length, self.machine, self.cost
        if self.across is not None and self.aliases:
            # Each row then takes a page's share of a cache, so a tall column evicts its own lines.
            taken = max(extents[self.across] * machine.page_bytes, machine.caches[1]) / 2
            missed = machine.byte_cost(taken) - machine.byte_cost(machine.caches[1] / 2)
            cost += machine.line_bytes * missed
        tail = bool(length % self.lanes) * 2 / machine.store_ports  # it is stored in pieces
        return rows * (-(-length // self.lanes) * cost + machine.latency + tail)

    def apply(self, block: Block, streams: Sequence[tuple[Tensor, int]]) -> None:
        """`streams` has the tensors to prefetch, each with its lead in elements."""
        vector = self.vector_axes(block.extents)
        length = math.prod(block.extents[n] for n in vector)
        width = self.lanes * (1 if length <= self.lanes else self.vectors)
        across = [] if self.across is None else [self.across]
        outer = block.take(n for n in self.order if n in block.rest(vector, across, self.unrolled))
        chunk, lane = block.split(block.fused(vector), width)
        tiles, row = block.split(block.fused(across), min(self.lanes, 8))
        lines, tiles = block.split(tiles, 2 if across and block.extents[across[0]] % 16 == 0 else 1)
        copies = block.take(self.unrolled)
        block.arrange(*outer, chunk, lines, tiles, *copies, row, lane)
        block.unroll(*copies, row)
        block.vectorize(lane)
        whole = all(block.extents[n] == self.extents[n] for n in vector)
        if (
            self.masked
            and whole
            and length <= 8 * width
            and not (across or copies)
            and self.cost < 16
        ):
            block.unroll(chunk)  # the masks are then constants
        elif chunk is not None and length >= 4 * width:
            for tensor, lead in streams:
                block.stage.prefetch(tensor, chunk, -(-lead // width))

    def apply_flat(self, block: Block, count: int, task_cycles: float | None) -> None:
        """Makes one loop of the last `count` axes, in tasks of about so many cycles if any."""
        stage, loop = block.stage, block.fused(self.order[-count:])
        if task_cycles is not None:
            vectors = 2 << int(task_cycles / self.cost / 2).bit_length()
            _, loop = block.split(loop, vectors * self.lanes)
            if (task := fuse(stage, stage.leaf_iter_vars[:-1])) is not None:
                stage.parallel(task)
        block.vectorize(block.split(loop, self.vectors * self.lanes)[1])


def plan_map(info: StageInfo, machine: Machine, orders: Orders) -> Map:
    order = tuple(order_of(info.tensor, orders))
    position = {axis: n for n, axis in enumerate(info.axes)}
    stored = long_axes(info, [info.axes[n] for n in order])
    unrolled, copies = [], 1
    for axis in reversed(stored[:-1]):
        if axis in info.chosen_by and info.is_exact(axis) and info.extents[axis] <= 8:
            copies *= info.extents[axis]
            unrolled += [position[axis]] if copies <= _MOST_UNROLLED else []
    run = trailing_run(info, stored, info.reads, orders)
    lanes, across = machine.lanes(info.itemsize), None
    cost, vectors = info.element_cost / machine.arithmetic_ports, 1 if unrolled else 2
    load, shuffle = 1 / machine.load_ports, 1 / machine.shuffle_ports
    for read in info.reads if run else ():
        step = abs(stride(read, run[-1], orders))
        along = [x for x in stored if x not in set(run) and stride(read, x, orders) == 1]
        if 0 < (repeats := period(read, run[-1])) <= 2 * lanes:  # a load and a shuffle
            cost, vectors = cost + load + shuffle, max(vectors, repeats // math.gcd(repeats, lanes))
        elif step <= WIDEST_STRIDE:
            cost += machine.loads(step, lanes) * load * (1 + 2 * read.guarded)
        elif along and not unrolled and across in (None, position[along[0]]):
            across, cost = position[along[0]], cost + 2 * load + math.log2(lanes) * shuffle
        else:
            cost += lanes * machine.gather_cycles
    # Each unrolled copy keeps one branch, and they share loads.
    cost = cost / math.prod(info.extents[info.axes[n]] for n in unrolled) + 1 / machine.store_ports
    masked = any(x.guarded and any(map(x.uses, run)) for x in info.reads) and all(
        map(info.is_exact, run)
    )
    extents = tuple(info.extents[axis] for axis in info.axes)
    vector = tuple(position[axis] for axis in run)
    # A core sees too little of a long chain, as of exp, to overlap iterations by itself.
    is_chain = machine.latency * machine.arithmetic_ports < info.element_cost
    is_long = all(map(info.is_exact, run)) and math.prod(extents[n] for n in vector) >= 8 * lanes
    if is_chain and is_long and vectors == 2 and across is None and not info.fallback_axes:
        vectors = 4 if 4 * info.element_cost <= machine.loop_operations else 2
    vectors = info.decide("vectors", (1, 2, 4), min(vectors, WIDEST_VECTOR // lanes))
    inside = () if across is None else order[order.index(across) + 1 :]
    is_exact = all(info.is_exact(info.axes[n]) for n in inside)
    aliases = (
        is_exact and math.prod(extents[n] for n in inside) * info.itemsize % machine.page_bytes == 0
    )
    copied = tuple(unrolled[::-1])
    scalar = (1 + info.element_cost + len(info.reads)) / machine.scalar_ports
    return Map(
        machine=machine,
        order=order,
        run=vector,
        across=across,
        unrolled=copied,
        extents=extents,
        lanes=lanes,
        cost=cost,
        scalar_cost=scalar,
        masked=masked,
        vectors=vectors,
        aliases=aliases,
    )
