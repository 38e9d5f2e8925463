"""Chooses a reduction's tile.

Every choice of axes and of shape is costed, with the packing that it needs and the waste at its
edges.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from te import dtypes
from te.arith.form import form_of
from te.ir.expr import IterVar, integer
from te.ir.stmt import WIDEST_VECTOR
from te.reduction import Reduction
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.cpu.packing import Packing, packing_cycles
from te.schedule.auto.cpu.strides import long_axes, stride, trailing_run
from te.schedule.auto.cpu.terms import CONVERSION, NIBBLES_OF_A_WORD, Term, Work
from te.schedule.auto.cpu.tiles import Operand, Tile
from te.schedule.auto.pipeline import Access, Pipeline, StageInfo

_STREAMS = 4  # a core reads several runs of memory at once faster than one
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
    term = Term(info, pipeline, machine)
    return [x for vector in vectors for x in _Lanes(term, vector).choices(free)]


class _Lanes:
    """The tiles that have their lanes along given axes."""

    def __init__(self, term: Term, vector: list[IterVar]) -> None:
        info, machine = term.info, term.machine
        self.info, self.pipeline, self.machine, self.vector = info, term.pipeline, machine, vector
        self.lanes = machine.lanes(info.itemsize)
        self.length = math.prod(info.extents[axis] for axis in vector)
        self._jumps: dict[tuple[Access, int], float] = {}
        self._works: dict[tuple[int, ...], Work] = {}
        self.period = 0  # if not 0, some operand stays the same for this many lanes at a time
        self.along = [read for read in info.operands if self.moves(read)]
        self.reduce_axes = long_axes(info, info.reduce_axes)
        self.can_reorder = reduction_of(info).combiner.builtin and not info.range_axes
        self.term, self.instruction = term, term.instruction(vector[-1])
        self.group = self.instruction.group if self.instruction else 1
        self.terms = self.instruction.terms if self.instruction else 1
        weights = [x.tensor.dtype for x in self.along if term.is_narrow_constant(x)]
        self.has_narrow_weights = bool(weights)
        if term.is_sum and not info.range_axes and set(weights) & {*dtypes.NIBBLES}:
            self.terms = max(self.terms, NIBBLES_OF_A_WORD)
        self.grouped_axis = term.grouped_axis if self.terms > 1 else None
        if self.grouped_axis is None:
            self.terms = 1
        elif info.is_exact(self.grouped_axis):
            self.terms = max(min(self.terms, info.extents[self.grouped_axis]), self.group)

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
        dtype = self.term.copy_dtype(read, self.instruction, by_lane=True)
        packing = Packing((*others, *depth, found[0]), width, len(depth), dtype=dtype)
        if self.has_narrow_weights:  # in panels of one vector, which tiles of any width can share
            along = self.grouped_axis is not None and read.dimension_of(self.grouped_axis)
            is_grouped = depth and along == (depth[-1], 1) and self.term.is_narrow_constant(read)
            group = NIBBLES_OF_A_WORD if dtype in dtypes.NIBBLES else self.group
            return replace(packing, width=min(width, self.lanes), group=group if is_grouped else 1)
        return replace(packing, streams=_STREAMS) if self.waits_for(read, depth) else packing

    def is_read_once(self, read: Access) -> bool:
        """Whether it is an earlier stage's result, of which no element serves twice."""
        size = math.prod(read.box(self.info.extents))
        is_computed = self.pipeline.producer(read) and not self.pipeline.is_constant(read.tensor)
        return bool(is_computed) and size == self.info.size * self.info.iterations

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
        reads = (read for read in self.info.operands if read not in self.along and rows)
        indices = (x for read in reads for x in read.indices if rows[-1] in x.variables)
        return {axis for index in indices for axis in self.reduce_axes if axis in index.variables}

    def reduction_order(self, rows: Sequence[IterVar]) -> list[IterVar]:
        axes = self.info.reduce_axes
        if not self.can_reorder:
            return axes
        # Putting those innermost shortens the live range of a shared vector.
        last = self.slides(rows) if len(self.reduce_axes) <= 2 else set()
        order = sorted(self.reduce_axes, key=lambda axis: axis in last)
        if len(order) > 2 and order[-1] in self.repeats(rows):
            order[-2:] = order[-1], order[-2]
        order += [axis for axis in axes if axis not in set(order)]
        return sorted(order, key=lambda axis: axis is self.grouped_axis)

    def choices(self, free: Sequence[IterVar]) -> Iterator[Choice]:
        rest = [axis for axis in free if axis not in set(self.vector)]
        shared = [x for x in rest if not all(read.uses(x) for read in self.along)]
        # Tasks are best cut along outer axes, so one of those serves only if the last is too short.
        last = (shared or rest)[:-3:-1]
        is_short = bool(last) and self.info.extents[last[0]] < self.machine.accumulators
        rows = [[axis] for axis in last[: 1 + is_short]] + [[]]
        if len(shared) > 1 and all(map(self.info.is_exact, shared[-2:])):
            rows.append(shared[-2:])
        most = min(WIDEST_VECTOR // self.lanes, -(-self.length // self.lanes), 8)
        widths = [n * self.lanes for n in range(1, most + 1)]
        if self.period:
            widths = [n for n in widths if self.period % n == 0] or [
                math.gcd(self.period, self.lanes)
            ]
        is_outer_sum = any(map(self.is_read_once, self.along))  # it may take the inner one's shape
        # A tile that cannot be the best only serves a search.
        is_searching, best = self.info.decide.is_searching, math.inf
        least = self.info.size / self.lanes * self.info.iterations / self.machine.arithmetic_ports
        least *= self.term.share(self.term.outer_test(self.vector))
        least /= self.group * 2 if self.instruction else 1
        for axes, width in itertools.product(rows, widths):
            if is_searching or is_outer_sum or self.can_fill(axes, width, best / least):
                for choice in (x for n in range(3) for x in self.shapes(axes, shared, width, n)):
                    best = min(best, choice.cycles)
                    yield choice

    def can_fill(self, rows: Sequence[IterVar], width: int, slack: float) -> bool:
        """Whether a tile could come within this factor of the time of its multiply-adds."""
        machine, vectors = self.machine, -(-width // self.lanes)
        height = min(machine.accumulators // vectors, math.prod(self.info.extents[x] for x in rows))
        step = machine.step(height * vectors, 0) * machine.arithmetic_ports
        return step <= slack * height * vectors

    def jump(self, read: Access, axes: Sequence[IterVar]) -> float:
        """The bytes by which the last of these axes moves the read."""
        if axes and (key := (read, axes[-1].serial)) not in self._jumps:
            itemsize = self.info.itemsize / self.group
            self._jumps[key] = abs(stride(read, axes[-1], {})) * itemsize
        return self._jumps[key] if axes else 0

    def line_cycles(self, read: Access) -> float:
        """Of a line that is not next to that of the iteration before."""
        machine, is_long = self.machine, self.info.iterations > self.machine.prefetch_streams
        conflicts = is_long and machine.conflicts(self.jump(read, self.reduce_axes))
        return machine.line_cycles.conflicting if conflicts else machine.line_cycles.near

    def vector_operand(
        self, read: Access, rows: Sequence[IterVar], width: int, is_reused: bool
    ) -> tuple[Operand, float]:
        """One that is read as it lies. Also returns the cycles to fetch it in that order."""
        machine, jump, size = (
            self.machine,
            self.jump(read, self.reduce_axes),
            width * self.info.itemsize,
        )
        loads = machine.loads(abs(stride(read, self.vector[-1], {})), self.lanes)
        steps = (self.jump(read, [axis]) for axis in self.reduce_axes)
        straddles = any(x % machine.vector_bytes for x in steps if x < math.inf)
        stall, fetching = straddles * machine.line_cycles.near, 0.0
        if jump > 2 * size and is_reused:
            stall += max(size / machine.line_bytes, 1) * self.line_cycles(read)
            if self.info.iterations > machine.prefetch_streams:
                total = math.prod(read.box(self.info.extents)) * self.info.itemsize
                missing = machine.byte_cost(total) / machine.byte_cost(math.inf)
                fetching = total / machine.line_bytes * machine.line_cycles.far * missing
        operand = Operand(any(map(read.uses, rows)), True, loads * (1 + read.guarded), stall, False)
        return operand, fetching

    def scalar_operand(self, read: Access, rows: Sequence[IterVar]) -> Operand:
        """One that the lanes share. It costs most if each row of the tile has lines of its own."""
        line = self.machine.line_bytes
        lines = min(self.jump(read, self.reduce_axes) / line, 1)
        stall = lines * self.line_cycles(read) if lines == 1 else 0
        is_apart = self.jump(read, rows) >= line
        loads = 1.0 + read.guarded
        if self.group > 1 and not self.is_word(read):  # it is put together piece by piece
            loads *= self.machine.loads(self.group, self.lanes)
        runs = (self.info.extents[x] for x in self.reduce_axes if self.jump(read, [x]) >= line)
        is_short = 0 < self.jump(read, rows) < self.machine.vector_bytes
        hops = is_short and math.prod(runs) > self.machine.prefetch_streams
        return Operand(any(map(read.uses, rows)), False, loads, stall, is_apart, hops)

    def is_word(self, read: Access) -> bool:
        """Whether the terms of a group lie in memory as the instruction takes them."""
        assert self.instruction is not None and self.grouped_axis is not None
        is_dense = stride(read, self.grouped_axis, {}) == 1
        return is_dense and dtypes.BITS[read.tensor.dtype] == self.instruction.bits

    def scalar_packing(self, read: Access) -> Packing | None:
        """A copy of an operand that the lanes share, if it is better read in another form."""
        axis = self.reduce_axes[-1] if self.grouped_axis is None else self.grouped_axis
        dtype = self.term.copy_dtype(read, self.instruction, by_lane=False)
        if self.group > 1:
            is_strided = not self.is_word(read)
        else:
            is_strided = self.jump(read, self.reduce_axes) >= self.machine.line_bytes
        order = range(read.tensor.ndim)
        if is_strided and (found := read.dimension_of(axis)):
            return Packing((*(n for n in order if n != found[0]), found[0]), dtype=dtype)
        return None if dtype == read.tensor.dtype else Packing(tuple(order), dtype=dtype)

    def work(self, rows: Sequence[IterVar], packings: Mapping[Access, Packing]) -> Work:
        if self.instruction is None:
            if (key := tuple(axis.serial for axis in rows)) not in self._works:
                self._works[key] = self.term.work(rows, self.vector)
            work = self._works[key]
            # A copy in float32 has been converted already.
            widened = [x for x, packing in packings.items() if packing.dtype != x.tensor.dtype]
            by_vector = CONVERSION * sum(x in self.along for x in widened)
            by_row = 2 * sum(x not in self.along for x in widened)
            return Work(work.each, max(work.by_row - by_row, 0), max(work.by_vector - by_vector, 0))
        shuffles = [0.0, 0.0]  # to interleave or to widen, if the rows share it and if not
        for read in self.along:
            is_grouped = read in packings and packings[read].group > 1
            own = dtypes.BITS[read.tensor.dtype]
            steps = (own != self.instruction.bits) + (own == 4) + (0 if is_grouped else self.group)
            shuffles[any(map(read.uses, rows))] += CONVERSION * steps
        return Work(self.instruction.cost + shuffles[1], 0, shuffles[0])

    def operands(
        self, rows: Sequence[IterVar], width: int, packs: int, is_reused: bool
    ) -> tuple[list[Operand], dict[Access, Packing], float]:
        """Also returns their packings, and the cycles to pack or to fetch them."""
        info, operands, packings, cycles = self.info, [], dict[Access, Packing](), 0.0
        for read in info.operands:
            by_lane, packing = read in self.along, None
            if by_lane and packs and not self.is_read_once(read):
                packing = self.panels(read, width, self.reduction_order(rows))
            elif not by_lane and packs == 2 and not (info.in_scan or read.guarded):
                packing = self.scalar_packing(read) if self.reduce_axes else None
            if packing is not None:
                packings[read] = packing
                operand = Operand(any(map(read.uses, rows)), by_lane, 1, 0, False)
                cycles += packing_cycles(info, read, packing, self.pipeline, self.machine)
            elif by_lane:
                operand, fetching = self.vector_operand(read, rows, width, is_reused)
                cycles += fetching
            else:
                operand = self.scalar_operand(read, rows)
            operands.append(operand)
        return operands, packings, cycles

    def traversal(
        self, packings: Mapping[Access, Packing], width: int, is_reused: bool
    ) -> tuple[bool, int]:
        """Whether tiles go down the columns, and how many terms they take at a time."""
        info, machine, reduction = self.info, self.machine, reduction_of(self.info)
        panels = [read for read, packing in packings.items() if packing.width]
        is_packed_here = any(
            not (info.in_scan or self.pipeline.is_constant(x.tensor)) for x in panels
        )
        # Down a column each row of a tile stores to another line, which a short sum cannot hide.
        hides_stores = info.iterations >= machine.line_cycles.far or (info.in_scan and not panels)
        columns_outer = is_reused and hides_stores and not is_packed_here
        # What the next tile reads again gets half of the first cache.
        kept = width if columns_outer else machine.registers // 2
        depth = machine.caches[0] // 2 // (kept * info.itemsize) * self.group
        is_near = info.in_scan and all(map(self.pipeline.producer, self.along))
        if not (panels or is_reused or is_near) and self.length > 4 * width:
            depth = machine.prefetch_streams  # so few rows at a time keep the reads sequential
        is_whole = info.iterations <= depth * 1.25 or info.range_axes
        return columns_outer, 0 if is_whole or not reduction.combiner.builtin else depth

    def store_cycles(self) -> float:
        """A prefetcher follows one stream in a page, so short rows of a large result all miss."""
        info, machine = self.info, self.machine
        is_far = info.pinned and info.size * info.itemsize > machine.caches[2]
        misses = is_far and self.length * info.itemsize < machine.page_bytes
        return misses * machine.line_cycles.far * info.itemsize / machine.line_bytes

    def tallest(self, tile: Tile, rows: Sequence[IterVar]) -> int:
        """The height that fills the registers."""
        info, machine, vectors = self.info, self.machine, -(-tile.width // self.lanes)
        held = vectors * sum(x.by_lane and not x.by_row for x in tile.operands) * bool(rows)
        temporaries = min(int(tile.work.each - 1) + (tile.work.by_vector > 1), 4)
        if self.instruction is not None:
            held *= -(-self.terms // self.group)
            temporaries = self.instruction.temporaries
        elif self.terms > 1 and not rows:  # each vector's word and scale outlast a step
            held = vectors * len(self.along)
        masks = 2 * bool(self.length < tile.width and machine.registers <= 16)
        spare = machine.registers - held - masks - 1 - temporaries
        per_row = vectors * len(reduction_of(info).sources)
        most = min(spare, machine.accumulators) // per_row
        # Rows that are no constant distance apart each need a register for their address.
        if len(rows) > 1 or not all(map(info.is_exact, (*info.axes, *info.reduce_axes))):
            most = min(most, machine.address_registers * 3 // 8 + 2 * (machine.registers > 16))
        if self.slides(rows):
            most = min(most, max(spare // (2 * vectors), 1))
        elif all(operand.by_row for operand in tile.operands):  # more rows would only hide latency
            enough = (machine.latency + 1) * machine.arithmetic_ports
            most = min(most, max(int(enough) // vectors, 1))
        return min(most, math.prod(info.extents[x] for x in rows))

    def shapes(
        self, rows: list[IterVar], shared: list[IterVar], width: int, packs: int
    ) -> Iterator[Choice]:
        """`packs` is 1 to pack the operands along the lanes, and 2 to pack the others too."""
        info, machine = self.info, self.machine
        # Whether several tiles read the same vectors.
        is_reused = math.prod(info.extents[axis] for axis in shared) > (_FEW_ROWS if rows else 1)
        operands, packings, extra = self.operands(rows, width, packs, is_reused)
        if packs and not any(bool(x.width) == (packs == 1) for x in packings.values()):
            return
        columns_outer, depth = self.traversal(packings, width, is_reused)
        position = {axis: n for n, axis in enumerate(info.axes)}
        numbers = {axis: n for n, axis in enumerate(info.reduce_axes)}
        test = self.term.outer_test([*rows, *self.vector])
        order = self.reduction_order(rows)
        # A test that skips terms goes around as many of them as it can.
        tested = [
            x for x in order[1:] if x in test.variables and self.can_reorder and self.terms == 1
        ]
        order = [order[0], *tested, *(x for x in order[1:] if x not in set(tested))]
        base = Tile(
            machine=machine,
            vector=tuple(position[axis] for axis in self.vector),
            rows=tuple(position[axis] for axis in rows),
            outer=tuple(n for x, n in position.items() if x not in {*self.vector, *rows, *shared}),
            height=1,
            width=width,
            lanes=self.lanes,
            operands=tuple(operands),
            work=self.work(rows, packings),
            finish=1 / machine.store_ports + info.element_cost / machine.arithmetic_ports,
            iterations=info.iterations,
            share=self.term.share(test),
            extents=tuple(info.extents[axis] for axis in info.axes),
            transposed=self.vector[-1] is not long_axes(info, info.axes)[-1],
            depth=depth,
            columns_outer=columns_outer,
            order=tuple(numbers[x] for x in order),
            kept_rolled=frozenset(numbers[x] for x in (*self.repeats(rows), *tested)),
            tested=len(tested),
            aligned=bool(self.period) or any(packing.width for packing in packings.values()),
            store_cycles=self.store_cycles(),
            most_unrolled=machine.loop_operations,
            streams=max((packing.streams for packing in packings.values()), default=1),
            group=self.group,
            terms=self.terms,
            by_vectors=self.group > 1 or (self.has_narrow_weights and bool(packs)),
        )
        extra += info.size * machine.copy(info.itemsize, transposes=True) * base.transposed
        placed = {info.operands.index(read): packing for read, packing in packings.items()}
        tallest = self.tallest(base, rows)
        for height in range(max(tallest - 5, 1), tallest + 1):
            tile = replace(base, height=height)
            yield Choice(tile.cycles(tile.extents) + extra, tile, placed, packs, tallest)


def reduction_of(info: StageInfo) -> Reduction:
    assert info.op.formula.reduction is not None
    return info.op.formula.reduction
