"""`compute_gathered`: computes just the rows of a stage that a reader picks by loaded indices.

    C[i, j] = sum(A[i, k] * B[k, j])            G[n, j] = sum(A[I[n], k] * B[k, j])
    Y[n, j] = C[I[n], j]                  ->    Y[n, j] = G[n, j]

A region cannot follow a loaded index, so attaching `C` would still compute all of it.
"""

from typing import NamedTuple

from te.declare import spatial_axis
from te.ir import walk
from te.ir.expr import TRUE, Expr, IterVar, Read, Var, integer, read
from te.recurrence import cell_of
from te.schedule.calls import Call
from te.schedule.scans.rewiring import drop_unread
from te.schedule.stage import Stage
from te.tensor import ComputeOp, Operation, ScanOp


class Gather(NamedTuple):
    dimension: int
    picked: Expr
    axes: list[IterVar]  # of the reader, on which the index depends


def _reads(op: ComputeOp) -> list[tuple[Read, bool]]:
    """Each with whether it happens for every element."""
    reduction, found = op.formula.reduction, []
    counts = [integer(x.extent) for x in reduction.ranges] if reduction else []
    has_terms = reduction is None or (reduction.where is TRUE and all((n or 0) > 0 for n in counts))
    for root in op.formula.operands:
        for expr, reached in walk.reaching_conditions(root, lambda x: isinstance(x, Read)):
            assert isinstance(expr, Read)
            found.append((expr, has_terms and reached is TRUE))
    return found


def find_gather(stage: Stage, reader: Stage) -> Gather | str:
    """How `reader` picks from `stage`, or else the reason why this cannot be rewritten."""
    op, outer = stage.op, reader.op
    if not isinstance(op, ComputeOp) or not isinstance(outer, ComputeOp):
        return "both must be computes"
    if any(x.op is not x.definition or x.relations or x.layout for x in (stage, reader)):
        return "apply it before other primitives"
    scans = (x.op for x in stage._schedule._stages if isinstance(x.op, ScanOp))
    if any(reader.origin_op in cell_of(scan) for scan in scans):
        return f"{reader.name} is a step of a scan"
    uses = [(x, always) for x, always in _reads(outer) if x.tensor.op is stage.origin_op]
    picks = {(n, x.serial): x for y, _ in uses for n, x in enumerate(y.args) if x.reads_memory}
    if len(picks) != 1:
        return f"{reader.name} must pick along one dimension of {stage.name}, by one loaded index"
    (((dimension, _), index),) = picks.items()
    axes = [axis for axis in outer.axis if axis in index.variables]
    is_own = all(x in {*axes} for x in index.variables if isinstance(x, IterVar))
    if not is_own or not any(always for _, always in uses):
        return f"each element of {reader.name} must pick one row, under no condition"
    if any(x.args[dimension] is not index for x, _ in uses):
        return f"{reader.name} also reads other rows"
    # The new stage then raises for a bad index, as the reader would have.
    axis = op.axis[dimension]
    sizes = (zip(x.args, x.tensor.shape, strict=True) for x, always in _reads(op) if always)
    if not any(i is axis and n is axis.bounds.extent for pairs in sizes for i, n in pairs):
        return f"{stage.name} must always read a tensor at {axis.name}, whose size it has"
    return Gather(dimension, index, axes)


def compute_gathered(stage: Stage, reader: Stage, call: Call) -> Operation:
    if isinstance(gather := find_gather(stage, reader), str):
        call.refuse(f"{gather}.")
    schedule, op, outer, at = stage._schedule, stage.op, reader.op, gather.dimension
    assert isinstance(op, ComputeOp) and isinstance(outer, ComputeOp)

    old = [*op.axis[:at], *gather.axes, *op.axis[at + 1 :]]
    axes = [spatial_axis(axis.name, axis.bounds.extent) for axis in old]
    new: dict[Var, Expr] = dict(zip(old, axes, strict=True))
    element = new | {op.axis[at]: walk.substitute(gather.picked, new)}
    formula = op.formula.map(lambda expr: walk.substitute(expr, element))
    copy = ComputeOp(f"{op.name}.gathered", axes, formula, op.tag, op.attrs)
    schedule._add(copy, schedule._stages.index(reader), "global")

    def redirect(expr: Expr) -> Expr:
        if isinstance(expr, Read) and expr.tensor.op is stage.origin_op:
            indices = *expr.args[:at], *gather.axes, *expr.args[at + 1 :]
            return read(copy.output(expr.tensor.value_index), indices)
        return expr

    formula = outer.formula.map(lambda expr: walk.rewrite(expr, redirect))
    reader.op = reader.definition = ComputeOp(
        outer.name, outer.axis, formula, outer.tag, outer.attrs
    )
    schedule.stage_by_op[reader.op] = reader
    drop_unread(reader)
    return copy
