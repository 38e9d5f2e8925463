"""Recognizes a reduction as a product of matrices, each side of which may be several axes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from te import dtypes
from te.ir.expr import TRUE, Expr, IterVar, Read, Var
from te.reduction import Reduction
from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.contractions import as_access, find_contraction, group_size
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.reducers import reduction_of
from te.schedule.auto.matching import MATRIX_PRODUCT, axes_for, bind_operands, reads_of, term_of
from te.schedule.auto.pipeline import StageInfo
from te.schedule.loop_caches import padded_read, through_casts
from te.schedule.schedule import Schedule
from te.targets.target import Target
from te.tensor import ComputeOp
from te.tensor_cores import MMA_TYPES

INSTRUCTION = 16  # the rows and the columns that a warp takes at least
_TERM_BYTES = 32  # likewise
# A side that is not known. Too large a tile costs microseconds, and too small a one a share.
_UNKNOWN = 4096
_MOST_PADDING = 16  # beyond which plain arithmetic is as fast


class Factors(NamedTuple):
    first: Read
    second: Read
    operands: str  # as `te.mma_intrinsics` names them

    @property
    def itemsize(self) -> int:
        return dtypes.itemsize(self.first.type)


def find_factors(schedule: Schedule, reduction: Reduction, target: Target) -> Factors | None:
    """The two reads whose products are summed, if fragments can hold the sums."""
    if not reduction.combiner.builtin or reduction.combiner.name != "sum":
        return None
    source = through_casts(schedule, reduction.sources[0])
    operands_found = bind_operands(term_of(MATRIX_PRODUCT), source, lambda _, x: padded_read(x))
    first, second = next(operands_found, {}).values() or (None, None)
    if not (isinstance(first, Read) and isinstance(second, Read)):
        return None
    if any(x.reads_memory for x in first.args + second.args):
        return None
    is_rounded = first.type == "float32" and "tf32" in target.options
    operands = "tfloat32" if is_rounded else first.type
    if operands in MMA_TYPES and second.type.lstrip("u") == first.type.lstrip("u"):
        _, summed, capability = MMA_TYPES[operands]
        if source.type == summed and target.gpu.capability >= capability:
            return Factors(first, second, operands)
    is_plain = source.type == "float32" and all(dtypes.is_float(x.type) for x in (first, second))
    return Factors(first, second, "float32") if is_plain else None


@dataclass(frozen=True)
class Product:
    """The first factor moves with the rows, and the second with the columns."""

    info: StageInfo
    factors: Factors
    rows: list[IterVar]
    columns: list[IterVar]
    terms: list[IterVar]  # the longest last
    groups: dict[Var, int]  # only so many steps of these axes are rows or columns

    def count(self, axes: list[IterVar]) -> int:
        count = math.prod(self.groups.get(axis) or self.info.extents[axis] for axis in axes)
        is_known = all(map(self.info.is_exact, axes)) or self.info.decide.decisions.sizes
        return count if is_known else max(count, _UNKNOWN)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.count(self.rows), self.count(self.columns), self.count(self.terms)

    @property
    def batch(self) -> int:
        sides, extents = {*self.rows, *self.columns}, self.info.extents
        return math.prod(
            extents[x] // self.groups.get(x, 1)
            for x in self.info.axes
            if x in self.groups or x not in sides
        )

    @property
    def sides(self) -> list[tuple[Read, list[IterVar]]]:
        return [(self.factors.first, self.rows), (self.factors.second, self.columns)]


def find_product(planner: Planner, info: StageInfo) -> Product | None:
    contraction = None if info.in_scan or info.scattered else find_contraction(info)
    if contraction is None:
        return None
    reduction, rows, columns = reduction_of(info.stage), contraction.rows, contraction.columns
    factors = find_factors(planner.schedule, reduction, planner.target)
    if factors is None or factors.operands == "float32":
        return None
    if reduction.where is not TRUE and not _is_piece(info):
        return None
    groups = {x: n for x, n in contraction.groups.items() if x in {*rows, *columns}}

    def moves(read: Expr, axis: IterVar) -> bool:
        assert isinstance(read, Read)
        size = group_size(as_access(read, info.stage), axis)
        return axis in read.variables and size != groups.get(axis, 0)

    def fits(factors: Factors) -> bool:
        operands = dict(zip(reads_of(MATRIX_PRODUCT), factors[:2], strict=True))
        parts = axes_for(MATRIX_PRODUCT, operands, info.axes, moves)
        i, j = MATRIX_PRODUCT.axis
        return {*rows} <= {*parts[i]} and {*columns} <= {*parts[j]}

    if not fits(factors):
        factors = Factors(factors.second, factors.first, factors.operands)
    if not fits(factors):
        return None
    if any(not info.is_exact(x) or info.extents[x] % groups[x] for x in info.axes if x in groups):
        return None
    terms = sorted(info.reduce_axes, key=info.extents.__getitem__)
    product = Product(info, factors, rows, columns, terms, groups)
    steps = INSTRUCTION, INSTRUCTION, _TERM_BYTES // factors.itemsize
    padded = math.prod(device.ceildiv(n, x) * x for n, x in zip(product.shape, steps, strict=True))
    if padded > _MOST_PADDING * math.prod(product.shape) or planner.has_checks(info):
        return None
    return product if info.decide.whether("tensor_cores", True) else None


def _is_piece(info: StageInfo) -> bool:
    """Whether its only condition ends the last piece of a split sum, and so both operands."""
    whole = info.stage.source_op
    reduction = whole.formula.reduction if isinstance(whole, ComputeOp) else None
    return info.stage.factoring is not None and reduction is not None and reduction.where is TRUE
