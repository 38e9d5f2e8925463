"""Gives each access one offset, and makes every expression safe to evaluate in full.

Code generation evaluates both arms of a select. So a load that a lazy operator was guarding
gets a second operand, a predicate, unless it is provably inside its buffer. Where there are few
conditions, the predicate is those around the load. Otherwise it is the load's own range check, so
that shared expressions stay shared.

    B[j - 1] if j >= 1 else 0     ->     B[j - 1, when j >= 1] if j >= 1 else 0

A guarded external call gets the conditions around it as its first operand. Divisions of indices
that cannot be negative become `udiv` and `urem`. The guard of a vector loop is wrapped in
`some_lane` if it holds for lane 0, which spares the test of whether any lane is active.
"""

import functools
import itertools

from te.arith.facts import Facts
from te.arith.form import form_of, weighted_sum
from te.arith.simplify import proves, simplify
from te.arith.simplify_body import under
from te.dtypes import INDEX
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import TRUE, ZERO, Access, Call, Expr, Load, integer, node

_FEW_CONDITIONS = 4
_LAZY = frozenset(["select", "and", "or"])


def flatten(body: ir.Body, facts: Facts) -> ir.Body:
    return tuple(map(_flatten_statement, body, itertools.repeat(facts)))


def _flatten_statement(stmt: ir.Stmt, facts: Facts) -> ir.Stmt:
    flat = ir.map_expressions(stmt, lambda expr: _flatten(expr, facts))
    if isinstance(stmt, ir.If) and isinstance(flat, ir.If):
        body = flatten(stmt.body, under(facts, stmt.condition))
        return ir.If(flat.condition, body, flatten(stmt.otherwise, facts))
    inside = facts.bind(stmt.var, stmt.begin, stmt.end) if isinstance(stmt, ir.For) else facts
    flat = ir.map_bodies(flat, functools.partial(flatten, facts=inside))
    if isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.VECTORIZED and len(stmt.body) == 1:
        (guard,), (flat_guard,) = stmt.body, ir.children(flat)
        if (
            isinstance(guard, ir.If)
            and isinstance(flat_guard, ir.If)
            and not guard.otherwise
            and proves(walk.substitute(guard.condition, {stmt.var: ZERO}), facts)
        ):
            marked = ir.If(node(Expr, "some_lane", "bool", [flat_guard.condition]), flat_guard.body)
            return ir.map_bodies(flat, lambda _: (marked,))
    return flat


def _flatten(root: Expr, facts: Facts) -> Expr:
    if not root.args and not isinstance(root, Access):
        return root
    nodes = walk.postorder([root])
    ops = [expr.op for expr in nodes]
    lazy = not _LAZY.isdisjoint(ops)
    certain = {x.serial for x in walk.postorder([root], walk.eager_operands)} if lazy else None
    reached: dict[int, Expr] = {}
    if 0 < ops.count("select") <= _FEW_CONDITIONS:
        found = walk.reaching_conditions(root, lambda expr: isinstance(expr, Load))
        reached = {load.serial: when for load, when in found if not when.reads_memory}
    done: dict[int, Expr] = {}
    for expr in (x for x in nodes if x.reads_memory):
        new = make.rebuild(expr, [done.get(arg.serial, arg) for arg in expr.args])
        if isinstance(new, Access):
            offset = _offset(new, facts)
            operands = [offset]
            if isinstance(new, Load) and certain is not None and expr.serial not in certain:
                inside = simplify(_is_inside(new, offset), facts)
                when = reached.get(expr.serial, inside)
                # A condition on other loops would make a vector of a load that all lanes share.
                when = when if when.variables <= offset.variables else inside
                operands += [] if inside is TRUE else [when]
            new = new.with_args(operands)
        done[expr.serial] = new
    flat = done.get(root.serial, root)
    if lazy and any(isinstance(expr, Call) for expr in nodes):
        flat = _guard_calls(flat)
    nodes = walk.postorder([flat])
    if any(expr.op in ("floordiv", "floormod") for expr in nodes):
        done = {}
        for expr in (x for x in nodes if x.args):
            args = [done.get(arg.serial, arg) for arg in expr.args]
            done[expr.serial] = _unsigned(make.rebuild(expr, args), facts)
        flat = done[flat.serial]
    return flat


def _is_inside(access: Access, offset: Expr) -> Expr:
    buffer = access.buffer
    # The prover can tell nothing from a view's strides. A loaded row is one test for all lanes.
    if (buffer.view or offset.reads_memory) and len(access.args) > 1:
        return make.all_of(map(make.within, access.args, itertools.repeat(0), buffer.shape))
    return make.within(offset, 0, buffer.size)


def _offset(access: Access, facts: Facts) -> Expr:
    if access.buffer.view and len(access.args) > 1:
        return access.buffer.offset([simplify(index, facts) for index in access.args])
    buffer, strides = access.buffer, list(map(integer, access.buffer.strides))
    if len(access.args) > 1 and buffer.layout is None and None not in strides:
        # The same as below, without the nodes of a sum that is only taken apart again.
        form = weighted_sum(zip(access.args, strides, strict=False))  # type: ignore[arg-type]
        return simplify(form.expr(), facts)
    offset = simplify(buffer.offset(access.args), facts)
    divisors = (x.args[1] for x in walk.postorder([offset]) if x.op == "floormod")
    if all(integer(divisor) is not None for divisor in divisors):
        return offset
    # `f // n * n + f % n` is `f` unless `n` is 0, and an empty buffer is never accessed.
    return simplify(offset, facts.adding(form_of(size) - 1 for size in access.buffer.shape))


def _guard_calls(root: Expr) -> Expr:
    replacements: dict[int, Expr] = {}
    for call, condition in walk.reaching_conditions(root, lambda expr: isinstance(expr, Call)):
        if condition is not TRUE:
            operands = [walk.replace(operand, replacements) for operand in (condition, *call.args)]
            replacements[call.serial] = node(
                Call, "guarded_call", call.type, operands, call.payload
            )
    return walk.replace(root, replacements)


def _unsigned(expr: Expr, facts: Facts) -> Expr:
    if expr.type == INDEX and expr.op in ("floordiv", "floormod") and not expr.reads_memory:
        numerator, divisor = map(form_of, expr.args)
        if divisor.value is not None and divisor.value > 0 and facts.nonnegative(numerator):
            return node(Expr, "udiv" if expr.op == "floordiv" else "urem", INDEX, expr.args)
    return expr
