"""What a reduction's term costs in a tile, and which dot-product instruction takes it."""

import itertools
import math
from collections.abc import Collection
from typing import NamedTuple

from te import dtypes
from te.arith.value_ranges import within
from te.ir import make, walk
from te.ir.expr import Expr, IterVar, Read, Var, integer
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.cpu.strides import long_axes, stride
from te.schedule.auto.matching import DOT_PRODUCT, axes_for, reads_of
from te.schedule.auto.pipeline import Access, Pipeline, StageInfo, own_cost
from te.schedule.spans import span, span_of_tensor
from te.targets import dot_products
from te.targets.dot_products import DotProduct
from te.tensor import ComputeOp

_MOST_POINTS = 1024  # at which a condition is tried
NIBBLES_OF_A_WORD = 8
CONVERSION = 0.5  # of an operation, since conversions and shuffles also run on other ports


class Work(NamedTuple):
    """The operations of one step of a tile."""

    each: float  # for each accumulator
    by_row: float = 0
    by_vector: float = 0


class Term:
    def __init__(self, info: StageInfo, pipeline: Pipeline, machine: Machine) -> None:
        reduction = info.op.formula.reduction
        assert reduction is not None
        self.info, self.pipeline, self.machine = info, pipeline, machine
        self.sources = [self._composed(x) for x in reduction.sources]
        self.where = reduction.where
        self._shares: dict[Expr, float] = {}
        self.is_sum = reduction.combiner.builtin and reduction.combiner.results[0].op == "add"
        is_plain = self.is_sum and not reduction.where.variables and not info.range_axes
        self.factors = dot_products.factors(self.sources[0], span) if is_plain else None

    def _composed(self, root: Expr) -> Expr:
        """With the formulas of the stages that are inlined into it."""

        def rule(expr: Expr) -> Expr:
            if not isinstance(expr, Read) or not self.pipeline.schedule[expr.tensor].is_inlined:
                return expr
            op = self.pipeline.schedule[expr.tensor].op
            assert isinstance(op, ComputeOp)
            value = self._composed(op.formula.values[expr.tensor.value_index])
            return walk.substitute(value, dict(zip(op.axis, expr.args, strict=True)))

        return walk.rewrite(root, rule)

    def instruction(self, lane: Var) -> DotProduct | None:
        if self.factors is None or self.grouped_axis is None or self.machine.processor is None:
            return None
        a, b = sorted(self.factors, key=lambda x: lane in x.variables)
        return dot_products.for_cpu(self.machine.processor, span(a), span(b))

    @property
    def grouped_axis(self) -> IterVar | None:
        """The reduction axis from which several terms are taken at once: a long, dense one."""
        info = self.info

        def merit(axis: IterVar) -> tuple[int, int]:
            dense = sum(stride(x, axis, {}) == 1 for x in info.operands)
            return min(info.extents[axis], NIBBLES_OF_A_WORD), dense

        axes = long_axes(info, info.reduce_axes)
        if self.factors is not None:
            factors = zip(reads_of(DOT_PRODUCT), self.factors, strict=True)
            operands = {own: x for own, x in factors if x.reads_memory}
            axes = axes_for(DOT_PRODUCT, operands, axes)[DOT_PRODUCT.reduce_axis[0]]
        return max(reversed(axes), key=merit, default=None)

    def work(self, rows: Collection[Var], lanes: Collection[Var]) -> Work:
        """What depends on the rows or on the lanes alone, several accumulators share."""
        by_row = by_vector = shared = 0.0
        for expr in walk.postorder([*self.sources, self.where]):
            has_lanes, cost = not expr.variables.isdisjoint(lanes), own_cost(expr)
            has_rows = (
                not expr.variables.isdisjoint(rows) if rows else expr.reads_memory or has_lanes
            )
            if not (has_rows and has_lanes):
                shared += cost
                cost *= CONVERSION if expr.op == "cast" and has_lanes else 1
                by_row, by_vector = by_row + has_rows * cost, by_vector + has_lanes * cost
        by_row += bool(by_row)  # a broadcast from a register
        source = self.sources[0]
        fuses = self.is_sum and source.op == "mul" and dtypes.is_float(source.type)
        return Work(max(self.info.iteration_cost - shared - fuses, 1), by_row, by_vector)

    def outer_test(self, inner: Collection[Var]) -> Expr:
        """The part of the condition that is the same for a whole tile over the axes `inner`."""
        tests = (x for x in make.conjuncts(self.where) if x.variables.isdisjoint(inner))
        return make.all_of(x for x in tests if not x.reads_memory)

    def share(self, test: Expr) -> float:
        """Of the terms that pass it."""
        info, axes = self.info, list(test.variables)
        # Inside a scan, an extent may be that of one step.
        is_fixed = all(
            isinstance(x, IterVar) and [*map(integer, x.bounds)] == [0, info.extents.get(x, -1)]
            for x in axes
        )
        if not is_fixed or not 1 < math.prod(info.extents[x] for x in axes) <= _MOST_POINTS:
            return 1
        if test not in self._shares:
            points = itertools.product(*(range(info.extents[x]) for x in axes))
            taken = [walk.evaluate([test], dict(zip(axes, x, strict=True)))[0] for x in points]
            self._shares[test] = max(sum(map(bool, taken)), 1) / len(taken)
        return self._shares[test]

    def is_narrow_constant(self, read: Access) -> bool:
        is_narrow = dtypes.itemsize(read.tensor.dtype) < min(self.info.itemsize, 4)
        return is_narrow and self.pipeline.is_constant(read.tensor)

    def copy_dtype(self, read: Access, instruction: DotProduct | None, by_lane: bool) -> str:
        """That in which a tile reads a copy fastest. Weights are never made wider."""
        own = read.tensor.dtype
        if own in ("float16", "bfloat16") and not self.pipeline.is_constant(read.tensor):
            return "float32"
        if instruction is None or not dtypes.is_integer(own) or own in dtypes.NIBBLES:
            return own
        values = span_of_tensor(read.tensor)
        fitting = [x for x in (own, "int8", "uint8", "int16") if within(values, x)]
        least = 8 if by_lane else instruction.bits
        return min(fitting, key=lambda x: dtypes.BITS[x] if dtypes.BITS[x] >= least else math.inf)
