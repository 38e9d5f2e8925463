"""The nest of a reduction: where its accumulators live, and when they are set and read.

The innermost reduction loops accumulate in registers, if all the spatial loops inside them are
unrolled or vectorized. Reduction loops further out accumulate in memory: in the output, or in a
buffer of partial results when the output is something made from them.

    for i: (C[i, :] = 0)
        for k_outer:
            for j_outer:
                tile[:] = C[i, j_outer, :]
                for k_inner:
                    for j_inner in vectorized(8): tile[j_inner] += ...
                C[i, j_outer, :] = tile[:]
"""

import math
from collections.abc import Sequence

from te import dtypes
from te.arith.simplify import simplify
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Expr, Load, Var, integer, load
from te.schedule.lowering.nest import Nest, assign
from te.schedule.relations import Guard, mixes_kinds
from te.tensor import Formula

# Accumulators beyond this would only be spilled. AVX-512's register file is half as large.
_LARGEST_TILE_BYTES = 4096


class ReductionNest:
    def __init__(self, nest: Nest, formula: Formula, outputs: list[Load]) -> None:
        assert formula.reduction is not None
        self.nest, self.formula, self.outputs = nest, formula, outputs
        self.reduction = formula.reduction
        self.count = len(nest.levels)
        nest.add_guard(Guard(self.reduction.where, True))

    def spatial(self, begin: int) -> list[int]:
        return [n for n in range(begin, self.count) if not self.nest.levels[n].leaf.reduces]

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
        return assign(
            accumulators, self.reduction.combiner.combine(accumulators, self.reduction.sources)
        )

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
                if extent is None or extent > most.get(level.kind, 0) or size > _LARGEST_TILE_BYTES:
                    break
        return start

    def build(self) -> ir.Body:
        nest, first = self.nest, self.nest.first_reduction
        if mixes_kinds(nest.node.stage._relations):
            return self.build_mixed()
        tensorized = nest.tensorized
        pieces = tensorized if tensorized is not None and tensorized.position > first else None
        start = None if pieces else self.tile_start()
        if start == first:
            body = self.in_registers(first, self.reduction.initial, None)
        else:
            inner, home = self.spatial(first), self.outputs
            if self.formula.has_epilogue:
                home = self.over_loops("partial", "global", inner)
            reset = nest.wrap(
                inner, assign(home, self.reduction.initial), False, pieces.reset if pieces else None
            )
            if start is None:
                update = nest.wrap(
                    range(first, self.count),
                    self.update(home),
                    True,
                    pieces.update if pieces else None,
                )
            else:
                update = nest.wrap(range(first, start), self.in_registers(start, home, home))
            body = (*reset, *update)
            if home is not self.outputs:
                finish = nest.wrap(inner, assign(self.outputs, self.formula.finish(home)), False)
                body = (*(ir.Allocate(x.buffer) for x in home), *body, *finish)
        if tensorized is not None and tensorized.position == first:
            body = nest.or_intrinsic(tensorized.body, body, True)
        whole = tensorized.body if tensorized is not None and tensorized.position < first else None
        return nest.wrap(range(first), body, True, whole)

    def in_registers(
        self, start: int, initial: Sequence[Expr], home: Sequence[Load] | None
    ) -> ir.Body:
        """The loops from `start`, between reading a tile and writing it `home`, or finishing it."""
        nest, inner = self.nest, self.spatial(start)
        tile = self.over_loops("tile", ir.REGISTER, inner)
        store = assign(home, tile) if home else assign(self.outputs, self.formula.finish(tile))
        return (
            *(ir.Allocate(x.buffer) for x in tile),
            *nest.wrap(inner, assign(tile, initial), False),
            *nest.wrap(range(start, self.count), self.update(tile)),
            *nest.wrap(inner, store, False),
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
