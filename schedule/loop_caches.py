"""`cache_read` with `loops`: a copy that has a dimension for each of some loops of its reader.

    C[p, o] = sum(X[p // w + r // 3, p % w + r % 3] * W[r, o])
        ->    Y[p, r] = X[p // w + r // 3, p % w + r % 3];  C[p, o] = sum(Y[p, r] * W[r, o])

Where a condition on those loops keeps the reader from the element, the copy has a zero.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from te import dtypes
from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.declare import spatial_axis
from te.ir import make, walk
from te.ir.expr import TRUE, ZERO, Expr, IterVar, Read, Var, const, read
from te.schedule.calls import Call
from te.schedule.rewrites import _inherit, _require_separable, _revised, _unfold
from te.schedule.stage import Stage
from te.tensor import ComputeOp, Formula, Tensor

if TYPE_CHECKING:
    from te.schedule.schedule import Schedule


def cache_by_loops(
    schedule: Schedule, tensor: Tensor, scope: str, reader: Stage, loops: list[IterVar], call: Call
) -> Tensor:
    op, source, reduction = _require_separable(reader, call), schedule[tensor], reader.reduction
    reader._slots(loops, call)
    ranges = {axis: axis.bounds for axis in op.axis}
    ranges |= zip(reduction.axes, reduction.ranges, strict=True) if reduction else ()
    bounds = (x for pair in ranges.values() for x in pair)
    if reader.layout or any(x.reads_memory or x.variables & ranges.keys() for x in bounds):
        call.refuse(f"{reader.name} must have no layout, and ranges that depend on sizes alone.")
    unfolding = _unfold(reader, {axis: bounds.extent for axis, bounds in ranges.items()})
    known, facts = unfolding.covered(loops).intersection(ranges), Facts()
    for axis, (begin, extent) in ranges.items():
        facts = facts.bind(axis, begin, make.add(begin, extent))

    def is_known(expr: Expr) -> bool:
        return expr.variables & ranges.keys() <= known

    def plain(expr: Expr) -> Expr:
        if isinstance(expr, Read) and expr.tensor is tensor:
            return expr.with_args([simplify(x, facts) for x in expr.args])
        return expr

    formula = op.formula.map(lambda x: walk.rewrite(through_casts(schedule, x, tensor), plain))
    terms = formula.reduction.sources if formula.reduction else ()
    # With a tensor on both sides of a product, the loops tell which is meant.
    found = [
        (x, make.all_of([reached, reduction.where if reduction and root in {*terms} else TRUE]))
        for root in formula.operands
        for x, reached in walk.reaching_conditions(root, lambda x: isinstance(x, Read))
        if isinstance(x, Read) and x.tensor is tensor and is_known(x)
    ]
    if len(found) != 1 or any(index.reads_memory for index in found[0][0].args):
        call.refuse(
            f"{reader.name} must have one read of {tensor.name} whose indices come from whole "
            "axes that these loops make up."
        )
    ((original, reached),) = found
    tests = {x.serial: x for x in make.conjuncts(reached) if is_known(x) and not x.reads_memory}

    axes = [spatial_axis(loop.name, unfolding.extents[loop]) for loop in loops]
    given = dict.fromkeys(reader._leaves, ZERO.as_expr()) | dict(zip(loops, axes, strict=True))
    values = unfolding.values(given)
    point: dict[Var, Expr] = {axis: make.add(ranges[axis].min, values[axis]) for axis in known}
    value = make.select(make.all_of(tests.values()), original, const(0, original.type))
    copy = ComputeOp(f"{tensor.name}.{scope}", axes, Formula((walk.substitute(value, point),)))
    stage = schedule._add(copy, schedule._stages.index(source) + 1, scope)
    stage.source_op = source.source_op
    stage._source_slot = tensor.value_index if source._source_slot is None else source._source_slot
    stage._coordinates = indices = walk.substitute(original, point).args
    if isinstance(source.op, ComputeOp) and source._coordinates is not None:
        _inherit(stage, source, dict(zip(source.op.axis, indices, strict=True)))
    stage._guards += tuple(guard.condition for guard in unfolding.guards(values))
    stage._is_padded |= bool(tests)
    stage._loop_reader = reader.source_op, call

    places = unfolding.leaves_at({axis: make.sub(axis, ranges[axis].min) for axis in ranges})
    held = read(copy.output(0), [places[loop] for loop in loops])

    def redirect(expr: Expr) -> Expr:
        if expr.op == "select" and padded_read(expr) is held:
            is_moved = all(x.serial in tests for x in make.conjuncts(expr.args[0]))
            return expr.args[1] if is_moved else expr
        return held if expr is original else expr

    reader.op = _revised(
        schedule, reader, op.axis, formula.map(lambda x: walk.rewrite(x, redirect))
    )
    return copy.output(0)


def _widens(expr: Expr) -> bool:
    return expr.op == "cast" and dtypes.itemsize(expr.args[0].type) < dtypes.itemsize(expr.type)


def padded_read(expr: Expr) -> Read | None:
    """The read that `expr` is, but for a widening cast, and for zeros at some indices."""
    if expr.op == "select" and expr.args[2] is const(0, expr.type):
        return None if expr.args[0].reads_memory else padded_read(expr.args[1])
    if _widens(expr):
        return padded_read(expr.args[0])
    return expr if isinstance(expr, Read) else None


def through_casts(schedule: Schedule, root: Expr, wanted: Tensor | None = None) -> Expr:
    """Expands the stages that only widen a tensor and move its elements, or those of `wanted`."""

    def expand(expr: Expr) -> Expr:
        op = schedule[expr.tensor].op if isinstance(expr, Read) else None
        if not isinstance(op, ComputeOp) or op.num_outputs > 1 or op.formula.reduction:
            return expr
        if padded_read(op.formula.values[0]) is None:
            return expr
        value = through_casts(schedule, op.formula.values[0], wanted)
        inner = padded_read(value)
        if inner is None or inner.type == expr.type or wanted not in (None, inner.tensor):
            return expr
        return walk.substitute(value, dict(zip(op.axis, expr.args, strict=True)))

    return walk.rewrite(root, expand, lambda x: not x.reads_memory)
