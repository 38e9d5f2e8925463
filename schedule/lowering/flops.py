"""Counts the arithmetic of a definition, for reports of speed."""

from collections.abc import Iterable

from te.arith.facts import Facts
from te.dtypes import INDEX
from te.ir import make, walk
from te.ir.expr import Expr, IterVar, Range, Read
from te.schedule.lowering.demand import Demand
from te.schedule.ranges import hull
from te.tensor import ComputeOp, Operation


def operation_count(exprs: Iterable[Expr]) -> int:
    nodes = walk.postorder(exprs, lambda expr: () if isinstance(expr, Read) else expr.args)
    counted = (x for x in nodes if type(x) is Expr and x.type not in (INDEX, "bool"))
    return sum({"cast": 0, "select": 0, "fma": 2}.get(expr.op, 1) for expr in counted)


def _points(scope: dict[IterVar, Range], facts: Facts) -> Expr:
    """The size of an iteration space. A triangle counts as its box, an axis set by data as 1."""
    extents = []
    for axis, (_, extent) in scope.items():
        if extent.reads_memory or not extent.variables.isdisjoint(scope):
            extent = (hull(axis, scope, facts) or Range(extent, make.index(1))).extent
        plain = all(expr.type in (INDEX, "bool") for expr in walk.postorder([extent]))
        extents.append(make.maximum(extent if plain else 1, 0))
    return make.product(extents)


def count_flops(demand: Demand, skipped: set[Operation], facts: Facts) -> Expr:
    counts = []
    for source, box in demand.boxes.items():
        if isinstance(op := demand.definition(source), ComputeOp) and source not in skipped:
            scan = demand.cells.get(source)
            scope = {scan.scan_axis: scan.scan_axis.bounds} if scan else {}
            scope |= dict(zip(op.axis, box, strict=True))
            counts.append(make.mul(_points(scope, facts), operation_count(op.formula.values)))
            if reduction := op.formula.reduction:
                scope = {
                    x: bounds for x, bounds in scope.items() if x not in {*reduction.scattered}
                }
                scope |= dict(zip(reduction.axes, reduction.ranges, strict=True))
                each = operation_count(reduction.sources) + operation_count(
                    reduction.combiner.results
                )
                counts.append(make.mul(_points(scope, facts), each))
    return make.total(counts)
