"""Reductions whose accumulators are a tile of vectors: products, convolutions, pools.

The lanes run along one spatial axis and the tile's rows along another. An operand that depends on
just one of the two is loaded once for several accumulators.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from te.ir.expr import IterVar
from te.schedule.auto.cpu.loops import Block, even_size, pieces
from te.schedule.auto.cpu.machine import Machine, overlapped
from te.schedule.auto.cpu.terms import Work
from te.schedule.auto.pipeline import StageInfo

_UNROLL = 4


class Operand(NamedTuple):
    by_row: bool  # whether it differs from row to row of the tile
    by_lane: bool
    cost: float  # of loading one vector, in plain loads
    stall: float  # the cycles that it loses to the caches in an iteration
    stalls_by_row: bool  # whether each row adds that
    hops: bool = False  # whether a tile takes a few bytes from more runs than a prefetcher follows


@dataclass(frozen=True, kw_only=True)
class Tile:
    machine: Machine
    vector: tuple[int, ...]  # the axes along the lanes
    rows: tuple[int, ...]
    outer: tuple[int, ...]  # the axes across which no vector operand is reused
    height: int
    width: int
    lanes: int
    operands: tuple[Operand, ...]
    work: Work
    finish: float  # the cycles of an accumulator's epilogue
    iterations: int
    share: float  # of those that no condition skips
    extents: tuple[int, ...]
    transposed: bool  # the result is stored with the vector axis last, and then copied out
    depth: int = 0  # the reduction iterations between spills of the accumulators to memory
    columns_outer: bool = False
    order: tuple[int, ...] = ()  # of the reduction's axes
    kept_rolled: frozenset[int] = frozenset()  # those of them that must not be unrolled
    tested: int = 0  # so many after the first have a condition, and go outside its block
    aligned: bool = False  # a block must start at a multiple of `width`
    store_cycles: float = 0  # that a result waits for memory, if several rows are written by turns
    most_unrolled: int  # operations, in the body of the innermost plain loop
    prefetches: bool = True
    streams: int = 1  # of its packed weights
    group: int = 1  # the terms that one instruction takes, and so one step
    terms: int = 1  # of the last reduction axis, which are unrolled together
    by_vectors: bool = False  # whether each vector of a row has a loop of its own

    def step(self, height: int, vectors: int) -> float:
        """The cycles for one reduction iteration of a tile."""
        loads = sum(
            (height if x.by_row else 1) * (vectors if x.by_lane else 1) * x.cost
            for x in self.operands
        )
        if (height + 1) * vectors + 1 >= self.machine.registers:  # with none to spare, one spills
            loads += 2
        stalls = sum(x.stall * (height if x.stalls_by_row else 1) for x in self.operands)
        each, by_row, by_vector = self.work
        operations = height * (vectors * each + by_row) + vectors * by_vector
        step = self.machine.step(operations, loads, self.group == 1)
        # Rows mostly have the same offset in their lines, so two loads meet in one bank.
        is_turn = self.terms == self.group or self.group == 1  # and not a run along one row
        apart = height * is_turn * any(x.by_row and not x.by_lane for x in self.operands)
        return max(step, 2 * apart / self.machine.load_ports) / self.group + stalls

    def cycles(self, extents: Sequence[int]) -> float:
        columns, rows = (math.prod(extents[n] for n in axes) for axes in (self.vector, self.rows))
        cut = [n for n in self.vector if extents[n] < self.extents[n]]
        if cut and (cut[-1] != self.vector[0] or (self.aligned and columns % self.width)):
            return math.inf
        machine, total = self.machine, 0.0
        passes = -(-self.iterations // (self.depth or self.iterations))
        for (height, m), (width, n) in itertools.product(
            pieces(rows, self.height), pieces(columns, self.width)
        ):
            vectors = -(-width // self.lanes)
            # An edge is not unrolled, and may have a mask. Fused rows need a division each.
            edge = ((height < self.height < rows) + bool(width % self.lanes)) / machine.load_ports
            addresses = machine.latency * (len(self.rows) > 1)
            setup = passes * (machine.drain + height * (vectors / machine.store_ports + addresses))
            steps = self.iterations * self.share * (self.step(height, vectors) + edge)
            if height > 1:
                steps = overlapped(steps, height * width * self.store_cycles)
            total += m * n * (steps + setup + height * vectors * self.finish)
        return total * math.prod(extents) / (columns * rows)

    def apply(self, block: Block, info: StageInfo) -> IterVar | None:
        """Returns the loop over reduction blocks."""
        column_tiles, lane = block.split(block.fused(self.vector), self.width)
        row_tiles, row = block.split(block.fused(self.rows), self.height)
        is_split = self.by_vectors and self.width > self.lanes
        part, lane = block.split(lane, self.lanes) if is_split else (None, lane)
        blocks, rolled, unrolled = self.split_reduction(block, info)
        others = block.take(block.rest(self.vector, self.rows, self.outer))
        tiles = [blocks, *others, row_tiles, column_tiles]
        if self.columns_outer:
            tiles = [column_tiles, blocks, *others, row_tiles]
        block.arrange(*block.take(self.outer), *tiles, *rolled, *unrolled, row, part, lane)
        block.unroll(*unrolled, row, part)
        block.vectorize(lane)
        accumulator_bytes = math.prod(block.extents) * info.itemsize
        is_long = (
            self.iterations * self.machine.latency > self.height * self.machine.line_cycles.far
        )
        is_far = (
            accumulator_bytes > self.machine.caches[1] / 2 and is_long and not self.columns_outer
        )
        is_box = max(len(self.rows), len(self.vector)) == 1  # or else whole rows would be fetched
        if self.prefetches and is_far and is_box and column_tiles is not None:
            # The prefetch of the accumulators overlaps with the tile's reduction loop.
            block.stage.prefetch(info.tensor, column_tiles, 0)
        return blocks

    def split_reduction(
        self, block: Block, info: StageInfo
    ) -> tuple[IterVar | None, list[IterVar], list[IterVar]]:
        """The loop over reduction blocks, the rolled loops inside it, and those to unroll."""
        reduce_axes = [info.reduce_axes[n] for n in self.order]
        rolled, blocks = list(reduce_axes), None
        steps = info.extents[reduce_axes[0]]  # of the first loop
        if self.depth:
            most = max(self.depth * steps // self.iterations, 1)
            multiple = max(_UNROLL, self.terms) if steps == self.iterations else 1
            steps = even_size(steps, most, multiple)
            blocks, rolled[0] = block.stage.split(reduce_axes[0], steps)
        unrolled: list[IterVar] = []
        operations = self.height * self.width / self.lanes * self.work.each / self.group
        room, copies = self.most_unrolled / operations, 1
        is_exact = all(map(info.is_exact, reduce_axes))
        is_grouped_whole = (
            info.is_exact(reduce_axes[-1]) and not info.extents[reduce_axes[-1]] % self.terms
        )
        if self.group > 1 and not is_grouped_whole:  # the back end has the better tail
            return blocks, rolled, unrolled
        if self.terms > 1:
            rolled[-1], last = block.stage.split(rolled[-1], self.terms)
            unrolled, copies = [last], self.terms
            steps = -(-steps // self.terms) if len(rolled) == 1 else steps
        for axis in reversed(reduce_axes[bool(self.depth) :]):
            count, rest = divmod(info.extents[axis], self.terms if axis is reduce_axes[-1] else 1)
            if any(axis is info.reduce_axes[n] for n in self.kept_rolled) or rest:
                break
            if not info.is_exact(axis) or copies * count > max(room, copies):
                break
            unrolled.insert(0, rolled.pop())
            copies *= count
        is_plain = copies == self.terms and not self.kept_rolled and is_exact and bool(rolled)
        room /= self.terms
        if self.terms > 1:  # a tail is left to the last of single steps
            is_plain = is_plain and info.extents[reduce_axes[-1]] % (_UNROLL * self.terms) == 0
        if is_plain and (room >= _UNROLL or self.streams > 1):
            factor = self.streams if self.streams > 1 else _UNROLL if room > _UNROLL**2 else 2
            rolled[-1], last = block.stage.split(rolled[-1], factor)
            unrolled.insert(0, last)
            steps //= factor if len(rolled) == 1 else 1
        # Weights that come from memory are fetched a block ahead, while the rows reuse this one.
        streamed = (
            x.tensor for x in info.operands if x.reader is info.stage and x.tensor.op in block.far
        )
        if self.prefetches and self.columns_outer and len(rolled) == 1 and self.streams == 1:
            for tensor in dict.fromkeys(streamed):
                block.stage.prefetch(tensor, rolled[0], steps)
        if self.tested:
            rolled.insert(self.tested, rolled.pop(0))
        return blocks, rolled, unrolled
