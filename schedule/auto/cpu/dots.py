"""Reductions vectorized along a reduction axis: row sums, and products with few results."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from te.ir.expr import IterVar
from te.schedule import reassociation
from te.schedule.auto.cpu.loops import Block, arrange, fuse
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.cpu.packing import Packing, packing_cycles
from te.schedule.auto.cpu.strides import long_axes, stride, trailing_run
from te.schedule.auto.cpu.terms import Term
from te.schedule.auto.pipeline import Access, Pipeline, StageInfo
from te.schedule.schedule import Schedule
from te.tensor import Tensor


@dataclass(frozen=True)
class Dot:
    run: tuple[IterVar, ...]  # the reduction axes along the lanes
    tile: tuple[tuple[int, int], ...]  # spatial axes, each with how many results it has at once
    lanes: int
    vectors: int  # of partial results, for each result
    cost: float  # of one tile
    # Whether the tile is of short rows, which take turns, and are then finished as one vector.
    across: bool = False
    group: int = 1  # the consecutive terms that a lane takes at once

    def cycles(self, extents: Sequence[int]) -> float:
        padded = list(extents)
        for position, count in self.tile:
            padded[position] = -(-extents[position] // count)
        return math.prod(padded) * self.cost

    def factor(self, schedule: Schedule, info: StageInfo) -> list[Tensor]:
        """Adds the stages of partial results, consumers first. The stage gets new axes."""
        stage = info.stage
        reduce_loop = fuse(stage, self.run)
        assert reduce_loop is not None
        lane = stage.split(reduce_loop, self.lanes * self.vectors * self.group)[1]
        lane = stage.split(lane, self.group)[0] if self.group > 1 else lane
        parts = [schedule.rfactor(info.tensor, lane, -1)]
        widths = [self.lanes] if self.vectors > 1 else []  # combined before the lanes are
        # Lane by lane, a reducer that picks would branch on the data. Halving keeps it in vectors.
        reduction = info.op.formula.reduction
        if reduction is not None and reduction.combiner.slot_operators is None:
            widths += [self.lanes >> n for n in range(1, self.lanes.bit_length() - 1)]
        for width in widths:
            (reduce_loop,) = stage.leaf_iter_vars[-1:]
            parts.insert(0, schedule.rfactor(info.tensor, stage.split(reduce_loop, width)[1], -1))
        return [part[0] if isinstance(part, list) else part for part in parts]

    def apply(self, block: Block, schedule: Schedule, parts: Sequence[Tensor]) -> None:
        stage, lanes = block.stage, block.stage.leaf_iter_vars[-1]
        positions = [position for position, _ in self.tile]
        splits = [block.split(block.loops[position], count) for position, count in self.tile]
        inner = [piece for _, piece in splits if piece is not None]
        outer = block.take(block.rest(positions))
        block.arrange(*outer, *(tiles for tiles, _ in splits[::-1]), *inner, lanes)
        block.unroll(lanes)
        around = stage.leaf_iter_vars[: -len(inner) - 1]
        place = around[-1] if around else stage.fuse()
        is_across, home = self.across and bool(inner), stage
        if is_across:
            block.arrange(lanes, *inner)
            block.vectorize(inner[0])
        for part in map(schedule.__getitem__, parts):
            part.compute_at(home, place)
            *axes, lane = (loop for loop in part.leaf_iter_vars if not loop.reduces)
            reduce_axes = [loop for loop in part.leaf_iter_vars if loop.reduces]
            rows = [
                axes[n]
                for n, (_, piece) in zip(positions, splits, strict=True)
                if piece is not None
            ]
            if is_across and home is stage:
                arrange(part, [*rows, *reduce_axes, lane])
                home, place = part, rows[0]
            rows = [] if is_across else rows
            arrange(part, [*reduce_axes, *rows, lane])
            for loop in rows + (reduce_axes if part is not schedule[parts[-1]] else []):
                part.unroll(loop)
            part.vectorize(lane)


class Choice(NamedTuple):
    cycles: float
    dot: Dot
    packings: dict[Access, Packing]


def choose_dot(info: StageInfo, choices: Sequence[Choice]) -> tuple[Dot, dict[Access, Packing]]:
    _, dot, packings = info.decide.among(
        choices,
        lambda choice: choice.cycles,
        results=lambda choice: choice.dot.tile,
        partial_vectors=lambda choice: choice.dot.vectors,
    )
    return dot, packings


def list_dots(info: StageInfo, pipeline: Pipeline, machine: Machine) -> list[Choice]:
    reduction, reduce_axes = info.op.formula.reduction, long_axes(info, info.reduce_axes)
    assert reduction is not None
    if not reduce_axes or not reassociation.is_proved(info.stage, reorders=True):
        return []
    if not info.range_axes.isdisjoint(info.reduce_axes):
        return []
    # Vectorize the axis with the smallest stride, wherever it was declared.
    reduce_axes.sort(key=lambda axis: -sum(abs(stride(read, axis, {})) for read in info.operands))
    ragged = any(bound.reads_memory for pair in reduction.ranges for bound in pair)
    packings: dict[Access, Packing] = {}
    loads: dict[Access, float] = {}
    lanes = machine.lanes(info.itemsize)
    for read in info.operands:
        step, found = abs(stride(read, reduce_axes[-1], {})), read.dimension_of(reduce_axes[-1])
        loads[read] = machine.loads(step, lanes)
        if step == 1 and read.shape[-1] * info.itemsize % machine.vector_bytes:
            loads[read] += machine.vector_bytes / machine.line_bytes  # so many straddle two lines
        if any(
            x.reads_memory and reduce_axes[-1] in x.variables for i in read.indices for x in i.terms
        ):
            loads[read] *= 2  # each lane's index is also widened and checked
        reused = info.size * info.iterations > 2 * math.prod(read.box(info.extents))
        if step > 1 and found and found[1] == 1 and reused and not (info.in_scan or read.guarded):
            packings[read] = Packing(
                (*(n for n in range(read.tensor.ndim) if n != found[0]), found[0])
            )
            loads[read] = 1
    plain = not (packings or ragged or info.range_axes)
    run = trailing_run(info, reduce_axes, info.operands, {}) if plain else reduce_axes[-1:]
    length = math.prod(info.extents[axis] for axis in run)
    free = [x for x in long_axes(info, info.axes) if x not in info.range_axes and not ragged]
    streamed = [read for read in info.operands if any(map(read.uses, run))]
    shared = [x for x in free if not all(read.uses(x) for read in streamed)][-2:]
    operations, group = max(info.iteration_cost - 1, 1), 1
    instruction = Term(info, pipeline, machine).instruction(run[-1]) if plain else None
    is_dense = all(stride(read, run[-1], {}) in (0, 1) for read in info.operands)
    if instruction and is_dense and length >= lanes * instruction.group:
        operations, group = instruction.cost, instruction.group
    extra = sum(
        packing_cycles(info, read, packing, pipeline, machine) for read, packing in packings.items()
    )

    # A task then takes a vector of rows, all of whose stages should stay in the first cache.
    is_short = info.iterations * lanes * info.itemsize <= machine.caches[0] // 4
    is_last = bool(free) and free[-1] is long_axes(info, info.axes)[-1]
    can_cross = is_short and is_last and reduction.combiner.slot_operators is not None
    choices = []
    for *counts, vectors in itertools.product(*[(1, 2, 3, 4)] * len(shared), (1, 2, 4)):
        results, tile = math.prod(counts), dict(zip(shared, counts, strict=True))
        held = (
            results * len(reduction.sources) + (max(counts) if len(counts) > 1 else len(counts)) + 1
        ) * vectors
        too_long = vectors > 1 and (ragged or vectors * lanes * group * 2 > length)
        too_wide = any(count > info.extents[axis] for axis, count in tile.items())
        if too_long or too_wide or (held > machine.registers and results * vectors > 1):
            continue
        loaded = sum(
            cost * math.prod(n for x, n in tile.items() if read.uses(x))
            for read, cost in loads.items()
        )
        steps = info.iterations // length * -(-length // (lanes * vectors * group))
        # The core starts the next results while a short chain still waits.
        is_long = steps > machine.drain and group == 1
        step = machine.step(results * vectors * operations, loaded * vectors, is_long)
        cost = (
            steps * step
            + results * (lanes + vectors + info.element_cost) * len(reduction.sources)
            + machine.drain
        )
        places = tuple((n, tile[x]) for n, x in enumerate(info.axes) if tile.get(x, 1) > 1)
        choices.append(Dot(tuple(run), places, lanes, vectors, cost, group=group))
        if results == 1 and can_cross:
            shuffles = math.log2(lanes) / machine.shuffle_ports
            ending = (shuffles + vectors + 1 + info.element_cost / lanes) * len(reduction.sources)
            cost = lanes * (steps * step + ending) + machine.drain
            places = ((next(n for n, x in enumerate(info.axes) if x is free[-1]), lanes),)
            choices.append(Dot(tuple(run), places, lanes, vectors, cost, across=True, group=group))
    whole = [info.extents[x] for x in info.axes]
    return [Choice(dot.cycles(whole) + extra, dot, packings) for dot in choices]
