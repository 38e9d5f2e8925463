"""The nest of a reduction: where its accumulators live, and when they are set and read.

The innermost reduction loops accumulate in registers, if all the spatial loops inside them are
unrolled or vectorized. Reduction loops further out accumulate in memory: in the output, or in a
buffer of partial results when the output is something made from them.

    for k_outer:
        for j_outer:
            tile[:] = 0 if k_outer == 0 else C[j_outer, :]
            for k_inner:
                for j_inner in vectorized(8): tile[j_inner] += ...
            C[j_outer, :] = tile[:]
"""

import math
import operator
from collections.abc import Sequence

from te import dtypes
from te.arith.simplify import simplify
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import FALSE, TRUE, ZERO, Expr, Load, Var, integer, load
from te.schedule import reassociation
from te.schedule.lowering.gpu.fragments import product_position
from te.schedule.lowering.loops import Level
from te.schedule.lowering.nest import Nest, assign
from te.schedule.lowering.rising_index import without_tie_break
from te.schedule.relations import Guard, mixes_kinds
from te.tensor import Formula

# Terms in registers that hide one more operation, and terms in all that would drift without it.
_LONG_RUN, _LONG_SUM = 8, 4096


class ReductionNest:
    def __init__(self, nest: Nest, formula: Formula, outputs: list[Load]) -> None:
        assert formula.reduction is not None
        self.nest, self.formula, self.outputs = nest, formula, outputs
        self.reduction = formula.reduction
        self.count = len(nest.levels)
        where = self.reduction.where
        self.product = product_position(nest.node)
        if self.product is not None:  # its accumulators are set before all of its loops
            nest.first_reduction = min(nest.first_reduction, self.product)
        if not mixes_kinds(nest.node.stage.relations):
            where = nest.solve_loops(nest.add_gate(where))
        nest.add_guard(Guard(where, True))

    def accumulators(
        self, label: str, scope: str, shape: Sequence[Expr], indices: Sequence[Expr]
    ) -> list[Load]:
        name = f"{self.nest.node.name}.{label}"
        facts = self.nest.node.loops.facts[0]
        extents = tuple(simplify(make.maximum(extent, 0), facts) for extent in shape)
        return [
            load(ir.Buffer(name, x.type, extents, scope), indices) for x in self.reduction.sources
        ]

    def over_loops(self, label: str, scope: str, positions: Sequence[int]) -> list[Load]:
        levels = [self.nest.levels[n] for n in positions]
        levels = [level for level in levels if integer(level.extent) != 1]
        return self.accumulators(label, scope, [x.extent for x in levels], [x.var for x in levels])

    def update(self, accumulators: Sequence[Load]) -> ir.Body:
        return self.nest.guard(self.count, self.fold(accumulators, self.reduction.sources))

    def run(self, start: int, tile: Sequence[Load]) -> ir.Body:
        """The loops from `start`, around the update of a tile."""
        nest, loops = self.nest, range(start, self.count)
        usual = nest.wrap(loops, self.update(tile))
        combiner, holds = without_tie_break(
            self.reduction, nest.levels[nest.first_reduction :], nest.node.loops.plain_facts
        )
        has_stages = any(n >= start for n in nest.node.attached)  # which must not be there twice
        if holds is FALSE or (has_stages and holds is not TRUE):
            return usual
        update = assign(tile, combiner.combine(tile, self.reduction.sources))
        cheaper = nest.wrap(loops, nest.guard(self.count, update))
        return cheaper if holds is TRUE else (ir.If(holds, cheaper, usual),)

    def fold(self, accumulators: Sequence[Load], terms: Sequence[Expr]) -> ir.Body:
        """Marks sums of floats as such, so that a back end may fuse them and sum in blocks."""
        combiner = self.reduction.combiner
        values = list(combiner.combine(accumulators, terms))
        if (
            self.nest.tensorized is not None
            or self.nest.node.is_tile
            or not any(combiner.float_sums)
        ):
            return assign(accumulators, values)
        for slot in (slot for slot, is_sum in enumerate(combiner.float_sums) if is_sum):
            values[slot] = make.apply("accumulate", accumulators[slot], terms[slot])
        return tuple(map(ir.Store, accumulators, values))  # no component reads another

    def tile_start(self) -> int | None:
        """The outermost reduction loop across which the accumulators can stay in registers."""
        size = sum(dtypes.itemsize(source.type) for source in self.reduction.sources)
        start = None
        for position, level in reversed(list(enumerate(self.nest.levels))):
            extent = integer(level.extent)
            if level.leaf.reduces:
                start = position
            elif extent != 1:
                most = {ir.LoopKind.UNROLLED: math.inf, ir.LoopKind.VECTORIZED: ir.WIDEST_VECTOR}
                size *= extent or 0
                if (
                    extent is None
                    or extent > most.get(level.kind, 0)
                    or size > ir.LARGEST_TILE_BYTES
                ):
                    break
        return start

    def build(self) -> ir.Body:
        nest, first = self.nest, self.nest.first_reduction
        if mixes_kinds(nest.node.stage.relations):
            return self.build_mixed()
        if any(level.kind in ir.THREADS for level in nest.levels[first:]):
            return nest.wrap(range(first), self.across_threads(first))
        tensorized = nest.tensorized
        pieces = tensorized if tensorized is not None and tensorized.position > first else None
        # A GPU thread's own array is in registers as it is.
        in_place = nest.node.on_gpu and nest.node.scope == "local" and nest.node.parent is not None
        start = (
            None if pieces or (in_place and not self.formula.has_epilogue) else self.tile_start()
        )
        start = start if self.product is None else None
        if start == first:
            body = self.in_registers(first, None, TRUE)
        else:
            inner, home = nest.spatial(first), self.outputs
            if self.formula.has_epilogue:
                home = self.over_loops(
                    "partial", ir.FRAGMENT if nest.node.is_tile else "global", inner
                )
            reset, update = assign(home, self.reduction.initial), self.update(home)
            reset = nest.wrap(inner, reset, False, pieces.reset if pieces else None)
            if start is None:
                update = nest.wrap(
                    range(first, self.count), update, True, pieces.update if pieces else None
                )
            else:
                is_first_pass, happens = self.first_pass(start)
                reset = ir.guarded(make.negate(happens), reset)
                update = nest.wrap(
                    range(first, start), self.in_registers(start, home, is_first_pass)
                )
            body = (*reset, *update)
            if home is not self.outputs:
                finish = nest.wrap(inner, assign(self.outputs, self.formula.finish(home)), False)
                body = (*(ir.Allocate(x.buffer) for x in home), *body, *finish)
        if tensorized is not None and tensorized.position == first:
            body = nest.or_intrinsic(tensorized.body, body, True)
        whole = tensorized.body if tensorized is not None and tensorized.position < first else None
        return nest.wrap(range(first), body, True, whole)

    def first_pass(self, start: int) -> tuple[Expr, Expr]:
        """Whether the reduction loops before `start` are all at 0, and whether they get there.

        If they do, that pass sets the accumulators, which saves a sweep over their memory.
        """
        nest, first = self.nest, self.nest.first_reduction
        levels = [level for level in nest.levels[first:start] if level.leaf.reduces]
        zeros: dict[Var, Expr] = {level.var: ZERO for level in levels}
        guards = [
            g.condition for n in range(first, start) for g in nest.guards.get(n, ()) if g.reduces
        ]
        runs = make.all_of([*(make.lt(0, level.extent) for level in levels), *guards])
        happens = walk.substitute(runs, zeros)
        if happens.reads_memory or nest.depth(happens) >= first:
            return FALSE, FALSE
        return make.all_of(make.eq(var, 0) for var in zeros), happens

    def starts_afresh(self, start: int) -> bool:
        """Whether the run in registers is summed on its own, which takes one more operation."""

        def terms(levels: Sequence[Level]) -> float:
            return math.prod(integer(x.extent) or math.inf for x in levels if x.leaf.reduces)

        combiner, levels = self.reduction.combiner, self.nest.levels
        is_long = terms(levels[start:]) >= _LONG_RUN or terms(levels) > _LONG_SUM
        return is_long and (combiner.builtin or all(combiner.float_sums))

    def in_registers(self, start: int, home: Sequence[Load] | None, is_first_pass: Expr) -> ir.Body:
        """The loops from `start`, between setting a tile and writing it `home` or finishing it."""
        nest, inner = self.nest, self.nest.spatial(start)
        tile = self.over_loops("tile", ir.REGISTER, inner)

        def copy(targets: Sequence[Load], values: Sequence[Expr]) -> ir.Body:
            return nest.wrap(inner, assign(targets, values), False)

        before = copy(tile, self.reduction.initial)
        if home is None:
            after = copy(self.outputs, self.formula.finish(tile))
        elif self.starts_afresh(start):
            # Starting afresh leaves the whole run for memory to arrive in, and rounds less.
            combiner = self.reduction.combiner
            first: Sequence[Expr] = tile
            if any(map(operator.is_not, self.reduction.initial, combiner.identities)):
                first = combiner.combine(self.reduction.initial, tile)
            before = copy(tile, combiner.identities)
            later = nest.wrap(inner, self.fold(home, tile), False)
            after = (ir.If(is_first_pass, copy(home, first), later),)
        else:
            before, after = (ir.If(is_first_pass, before, copy(tile, home)),), copy(home, tile)
        return (*(ir.Allocate(x.buffer) for x in tile), *before, *self.run(start, tile), *after)

    def across_threads(self, first: int) -> ir.Body:
        """Each thread folds its own terms, and then the threads fold their results."""
        nest, combiner = self.nest, reassociation.for_parts(self.reduction.combiner)
        total = self.accumulators("part", ir.REGISTER, [], [])
        axes = [level.kind for level in nest.levels[first:] if level.kind in ir.THREADS]
        results: Sequence[Expr] = total
        if any(map(operator.is_not, self.reduction.initial, combiner.identities)):
            results = combiner.combine(self.reduction.initial, total)
        return (
            *(ir.Allocate(x.buffer) for x in total),
            *map(ir.Store, total, combiner.identities),
            *nest.wrap(range(first, self.count), self.update(total)),
            *(ir.AllReduce(tuple(total), axis, combiner) for axis in reversed(axes)),
            *assign(self.outputs, self.formula.finish(results)),
        )

    def build_mixed(self) -> ir.Body:
        """With a spatial loop fused into a reduction loop, elements are set and read apart."""
        nest, node = self.nest, self.nest.node
        assert node.formula is not None and node.formula.reduction is not None
        dimensions, home = node.region.dimensions, self.outputs
        offsets = [Var(axis.name) for axis in node.axes]
        indices = [make.add(d.base, offset) for d, offset in zip(dimensions, offsets, strict=True)]
        element = dict(node.loops.outer)
        element.update(zip(node.axes, indices, strict=True))
        outputs = [nest.storage.element(node, slot, indices) for slot in range(len(home))]
        apart = outputs
        if self.formula.has_epilogue:
            apart = self.accumulators("partial", "global", [d.size for d in dimensions], offsets)
            positions = [node.loops.at(node.loops.offsets[axis]) for axis in node.axes]
            home = [load(x.buffer, positions) for x in apart]

        def everywhere(targets: Sequence[Load], values: Sequence[Expr]) -> ir.Body:
            values = [nest.storage.resolve(walk.substitute(value, element)) for value in values]
            condition = walk.substitute(make.all_of(nest.element_conditions), element)
            body = ir.guarded(condition, assign(targets, values))
            for offset, dimension in reversed(list(zip(offsets, dimensions, strict=True))):
                body = (ir.For(offset, ZERO, dimension.size, ir.LoopKind.SERIAL, body),)
            return body

        body = everywhere(apart, node.formula.reduction.initial)
        body += nest.wrap(range(self.count), self.update(home))
        if apart is outputs:
            return body
        finish = everywhere(outputs, node.formula.finish(apart))
        return (*(ir.Allocate(x.buffer) for x in apart), *body, *finish)
