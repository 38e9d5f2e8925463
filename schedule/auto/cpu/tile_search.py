"""Chooses a reduction's tile.

Every choice of axes and of shape is costed, with the packing that it needs and the waste at its
edges.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from te.arith.form import form_of
from te.ir.expr import IterVar, integer
from te.ir.stmt import WIDEST_VECTOR
from te.schedule.auto.cpu.borders import has_border
from te.schedule.auto.cpu.machine import CACHE_LINE, Machine
from te.schedule.auto.cpu.packing import Packing, packing_cycles
from te.schedule.auto.cpu.strides import long_axes, stride, trailing_run
from te.schedule.auto.cpu.tiles import Operand, Tile
from te.schedule.auto.pipeline import Access, Pipeline, StageInfo

_TRANSPOSE_COST = 0.45  # for each element of the result
# Rows this many bytes apart conflict in the sets of the L1 cache.
_ALIASING_BYTES = 1024
_INDEPENDENT_ACCUMULATORS = 10  # enough to hide the latency of the arithmetic units
_STREAMS = 4  # a core reads this many runs of memory at once faster than one
_FEW_ROWS = 4  # fit one tile on any CPU
# What a search may try.
_DEPTHS = 16, 32, 64, 128, 192, 256, 384, 512, 1024, 2048
_UNROLLED_OPERATIONS = 1, 80, 160, 320, 640


class Choice(NamedTuple):
    cycles: float
    tile: Tile
    packings: dict[int, Packing]  # by the position of the operand
    packs: int  # see `shapes`
    tallest: int  # the height that fills the registers


def choose_tile(info: StageInfo, choices: Sequence[Choice]) -> tuple[Tile, dict[Access, Packing]]:
    decide, reduction = info.decide, info.op.formula.reduction
    _, tile, packings, _, tallest = decide.among(
        choices,
        lambda choice: choice.cycles,
        lanes=lambda choice: str(list(choice.tile.vector)),
        rows=lambda choice: str(list(choice.tile.rows)),
        packs=lambda choice: choice.packs,
        width=lambda choice: choice.tile.width,
    )
    can_block = reduction is not None and reduction.combiner.builtin and not info.range_axes
    depths = [n for n in _DEPTHS if can_block and n < info.iterations]
    tile = replace(
        tile,
        height=decide("height", range(1, tallest + 1), tile.height),
        depth=decide("depth", [*depths, info.iterations], tile.depth or info.iterations)
        % info.iterations,
        columns_outer=decide.whether("columns_outer", tile.columns_outer),
        most_unrolled=decide("unrolled", _UNROLLED_OPERATIONS, tile.most_unrolled),
        prefetches=decide.whether("prefetch", tile.prefetches),
    )
    vectors = -(-tile.width // tile.lanes)
    decide.note(accumulators=tile.height * vectors, step=tile.step(tile.height, vectors))
    return tile, {info.operands[n]: packing for n, packing in packings.items()}


def list_tiles(info: StageInfo, pipeline: Pipeline, machine: Machine) -> list[Choice]:
    decisions = info.decide.decisions
    key = "tiles", info.decide.label, *decisions.answers
    return decisions.recall(key, lambda: _all_tiles(info, pipeline, machine))


def _all_tiles(info: StageInfo, pipeline: Pipeline, machine: Machine) -> list[Choice]:
    free = [x for x in long_axes(info, info.axes) if x not in info.range_axes]
    stored = long_axes(info, info.axes)
    vectors = [[axis] for axis in free if not info.in_scan or axis is stored[-1]]
    run = trailing_run(info, stored, info.reads, {})
    if len(run) > 1 and info.range_axes.isdisjoint(run):
        vectors.append(run)
    return [x for vector in vectors for x in _Lanes(info, pipeline, machine, vector).choices(free)]


class _Lanes:
    """The tiles that have their lanes along given axes."""

    def __init__(
        self, info: StageInfo, pipeline: Pipeline, machine: Machine, vector: list[IterVar]
    ) -> None:
        self.info, self.pipeline, self.machine, self.vector = info, pipeline, machine, vector
        self.lanes = machine.lanes(info.itemsize)
        self.length = math.prod(info.extents[axis] for axis in vector)
        self.period = 0  # if not 0, some operand stays the same for this many lanes at a time
        self.along = [read for read in info.operands if self.moves(read)]
        self.reduce_axes = long_axes(info, info.reduce_axes)
        run = trailing_run(info, self.reduce_axes, info.operands, {})  # which act as one axis
        self.run_length = math.prod(info.extents[axis] for axis in run)
        self.has_border = any(has_border(info, read, machine) for read in info.operands)

    def moves(self, read: Access) -> bool:
        axis = self.vector[-1]
        atoms = [atom for index in read.indices for atom in index.terms if axis in atom.variables]
        periods = [
            integer(x.args[1]) or 0 for x in atoms if x.op == "floordiv" and x.args[0] is axis
        ]
        if atoms and len(periods) == len(atoms) and math.gcd(*periods) % 4 == 0:
            self.period = math.gcd(self.period, *periods)
            return False
        return bool(atoms)

    def is_whole_row(self, width: int) -> bool:
        return width == self.length and self.vector[0] is self.info.axes[-1]

    def panels(self, read: Access, width: int, reduce_axes: Sequence[IterVar]) -> Packing | None:
        """The layout in which a tile reads `read` in sequence."""
        found = read.dimension_of(self.vector[-1])
        if found is None or len(self.vector) > 1 or read.guarded:
            return None
        if self.pipeline.varies_by_step(self.info, read):
            return None
        if (read.indices[found[0]] - form_of(self.vector[-1])).value != 0:
            return None
        depth = [
            n
            for axis in reduce_axes
            if axis in set(self.reduce_axes)
            for n, x in enumerate(read.indices)
            if axis in x.variables
        ]
        depth = [n for n in dict.fromkeys(depth) if n != found[0]]
        others = [n for n in range(read.tensor.ndim) if n not in (*depth, found[0])]
        packing = Packing((*others, *depth, found[0]), width, len(depth))
        return replace(packing, streams=_STREAMS) if self.waits_for(read, depth) else packing

    def waits_for(self, read: Access, depth: Sequence[int]) -> bool:
        """Whether these are weights from memory, which may meet too few rows to hide that."""
        info = self.info
        if len(depth) != 1 or len(info.reduce_axes) != 1 or info.in_scan:
            return False
        rows = [axis for axis in info.axes if not read.uses(axis)]
        return (
            self.pipeline.is_constant(read.tensor)
            and read.indices[depth[0]].expr() is info.reduce_axes[0]
            and info.iterations % (_STREAMS * self.lanes) == 0
            and math.prod(read.shape) * info.itemsize > self.machine.caches[1]
            and math.prod(info.extents[x] for x in rows if info.is_exact(x)) <= 2 * self.lanes
        )

    def slides(self, rows: Sequence[IterVar]) -> set[IterVar]:
        """The reduction axes that slide a window along the rows, so rows share vectors."""
        indices = (
            x for read in self.along for x in read.indices if not x.variables.isdisjoint(rows)
        )
        return {axis for index in indices for axis in self.reduce_axes if axis in index.variables}

    def repeats(self, rows: Sequence[IterVar]) -> set[IterVar]:
        """The reduction axes that slide a window along the rows, so rows share scalars.

        Unrolled, LLVM would keep those scalars in registers, and spill the accumulators.
        """
        reads = (read for read in self.info.operands if read not in self.along and len(rows) == 1)
        indices = (x for read in reads for x in read.indices if rows[0] in x.variables)
        return {axis for index in indices for axis in self.reduce_axes if axis in index.variables}

    def reduction_order(self, rows: Sequence[IterVar]) -> list[IterVar]:
        axes, reduction = self.info.reduce_axes, self.info.op.formula.reduction
        if reduction is None or not reduction.combiner.builtin or self.info.range_axes:
            return axes
        # Putting those innermost shortens the live range of a shared vector.
        last = self.slides(rows) if len(self.reduce_axes) <= 2 else set()
        order = sorted(self.reduce_axes, key=lambda axis: axis in last)
        if len(order) > 2 and order[-1] in self.repeats(rows):
            order[-2:] = order[-1], order[-2]
        return order + [axis for axis in axes if axis not in set(order)]

    def choices(self, free: Sequence[IterVar]) -> Iterator[Choice]:
        rest = [axis for axis in free if axis not in set(self.vector)]
        shared = [x for x in rest if not all(read.uses(x) for read in self.along)]
        rows = [[axis] for axis in (shared or rest)[-2:]] + [[]]
        if len(shared) > 1 and all(map(self.info.is_exact, shared[-2:])):
            rows.append(shared[-2:])
        most = min(WIDEST_VECTOR // self.lanes, -(-self.length // self.lanes), 8)
        widths = [n * self.lanes for n in range(1, most + 1)]
        if self.period:
            widths = [n for n in widths if self.period % n == 0] or [
                math.gcd(self.period, self.lanes)
            ]
        for axes, width in itertools.product(rows, widths):
            for packs in range(3):
                yield from self.shapes(axes, shared, width, packs)

    def shapes(
        self, rows: list[IterVar], shared: list[IterVar], width: int, packs: int
    ) -> Iterator[Choice]:
        """`packs` is 1 to pack the operands along the lanes, and 2 to pack the others too."""
        info, machine = self.info, self.machine
        packings: dict[Access, Packing] = {}
        operands, slowdown, reduce_axes = [], 1.0, self.reduction_order(rows)
        # Whether several tiles read the same vectors.
        is_reused = math.prod(info.extents[axis] for axis in shared) > (_FEW_ROWS if rows else 1)
        for read in info.operands:
            cost, by_lane = 1.0 + read.guarded, read in self.along
            jump = (
                abs(stride(read, self.reduce_axes[-1], {})) * info.itemsize
                if self.reduce_axes
                else 0
            )
            aliases = jump and jump % _ALIASING_BYTES == 0 and info.iterations > 16
            if by_lane and packs and (packing := self.panels(read, width, reduce_axes)) is not None:
                packings[read] = packing
            elif by_lane:
                step = abs(stride(read, self.vector[-1], {}))
                cost *= 1.1 if step == 1 else 1.5 * step if step <= 4 else 4 * self.lanes
                if jump > 2 * width * info.itemsize and info.iterations > 16 and is_reused:
                    slowdown *= 1.4 if aliases else 1.2 if jump % machine.vector_bytes else 1.06
            elif (
                jump >= CACHE_LINE
                and packs == 2
                and (found := read.dimension_of(self.reduce_axes[-1]))
                and not info.in_scan
                and not read.guarded
            ):
                order = [n for n in range(read.tensor.ndim) if n != found[0]]
                packings[read] = Packing((*order, found[0]))
            elif jump and (jump >= CACHE_LINE or self.run_length * jump < CACHE_LINE):
                # A cache line serves few iterations, so the number of lines per tile matters.
                apart = abs(stride(read, rows[-1], {})) * info.itemsize if rows else 0
                slowdown *= (
                    1.4
                    if aliases
                    else 1.3
                    if apart >= CACHE_LINE
                    else 1.15
                    if jump >= CACHE_LINE
                    else 1.02
                )
            operands.append(Operand(any(map(read.uses, rows)), by_lane, cost))
        if packs and not any(bool(x.width) == (packs == 1) for x in packings.values()):
            return
        slowdown *= 1 if width.bit_count() == 1 else 1.03  # it also doubles the code
        folds_border = self.has_border and not rows and self.is_whole_row(width)
        slowdown *= 1.5 if self.has_border and not folds_border else 1  # its masks are computed
        if rows and shared and rows[-1] is not shared[-1]:  # tasks are best cut along outer axes
            slowdown *= 1.1
        position = {axis: n for n, axis in enumerate(info.axes)}
        transposed = self.vector[-1] is not long_axes(info, info.axes)[-1]
        reduction = info.op.formula.reduction
        assert reduction is not None
        fuses = reduction.combiner.results[0].op == "add" and reduction.sources[0].op == "mul"
        is_float = reduction.sources[0].type.startswith(("float", "bfloat"))
        operations = max(info.iteration_cost - (fuses and is_float), 1)
        panels = any(packing.width for packing in packings.values())
        is_packed_here = any(
            x.width and not (info.in_scan or self.pipeline.is_constant(read.tensor))
            for read, x in packings.items()
        )
        # In a short reduction the stores dominate, and they are sequential along the rows.
        columns_outer = is_reused and not is_packed_here and not (panels and info.iterations < 24)
        depth = machine.caches[0] // 64
        is_near = info.in_scan and all(map(self.pipeline.producer, self.along))
        if columns_outer:
            depth = machine.caches[0] // 2 // (width * info.itemsize)
        elif not (panels or is_reused or is_near) and self.length > 4 * width:
            depth = 16  # nothing is reused, so a few rows at a time keep the reads sequential
        if info.iterations <= depth * 1.25 or info.range_axes or not reduction.combiner.builtin:
            depth = 0
        numbers = {axis: n for n, axis in enumerate(info.reduce_axes)}
        base = Tile(
            vector=tuple(position[axis] for axis in self.vector),
            rows=tuple(position[axis] for axis in rows),
            outer=tuple(n for x, n in position.items() if x not in {*self.vector, *rows, *shared}),
            height=1,
            width=width,
            lanes=self.lanes,
            operands=tuple(operands),
            operations=operations,
            finish=1 + info.element_cost / 2,
            iterations=info.iterations,
            extents=tuple(info.extents[axis] for axis in info.axes),
            transposed=transposed,
            depth=depth,
            columns_outer=columns_outer,
            order=tuple(numbers[x] for x in reduce_axes),
            kept_rolled=frozenset(numbers[x] for x in self.repeats(rows)),
            aligned=panels or bool(self.period),
            slowdown=slowdown,
            streams=max((packing.streams for packing in packings.values()), default=1),
        )
        if folds_border:
            base = replace(base, most_unrolled=_UNROLLED_OPERATIONS[-1])
        extra = sum(packing_cycles(info, read, x, self.pipeline) for read, x in packings.items())
        extra += info.size * _TRANSPOSE_COST * transposed
        vectors = -(-width // self.lanes)
        held = vectors * sum(x.by_lane and not x.by_row for x in operands) * bool(rows)
        spare = machine.registers - held - 1 - min(int(operations - 1), 4)
        tallest = min(
            spare // (vectors * len(reduction.sources)), math.prod(info.extents[x] for x in rows)
        )
        # Rows that are no constant distance apart each need a register for their address.
        regular = len(rows) == 1 and all(map(info.is_exact, (*info.axes, *info.reduce_axes)))
        tallest = min(tallest, 14 if regular else 6 if machine.registers <= 16 else 8)
        if self.slides(rows):
            tallest = min(tallest, max((spare - 1) // (2 * vectors), 1))
        elif all(operand.by_row for operand in operands):  # more rows would only hide latency
            tallest = min(tallest, max(_INDEPENDENT_ACCUMULATORS // vectors, 1))
        placed = {info.operands.index(read): packing for read, packing in packings.items()}
        for height in range(max(tallest - 5, 1), tallest + 1):
            tile = replace(base, height=height)
            yield Choice(tile.cycles(tile.extents) + extra, tile, placed, packs, tallest)
