"""Tests the ends of a loaded range once, in place of each index in it.

begin = P[i]; count = P[i + 1] - begin            if 0 <= begin and begin + count <= n:
for k in range(count):                      ->        for k in range(count): ... X[begin + k]
    ... X[begin + k] if inside else fail(...)     else: the loop as it was
"""

from te.arith.conditions import everywhere
from te.arith.facts import Facts
from te.arith.form import margin
from te.arith.interval import Relaxer
from te.dtypes import INDEX
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import FALSE, TRUE, Expr, Fail, Var


def check_ranges(body: ir.Body, facts: Facts) -> ir.Body:
    result: list[ir.Stmt] = []
    is_loaded = False
    for stmt in _with_named_ends(body):
        is_loaded |= isinstance(stmt, ir.Let) and stmt.value.reads_memory
        if is_loaded and isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.SERIAL:
            result.append(_versioned(stmt, facts))
        elif isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.VECTORIZED:
            result.append(stmt)  # each lane has a range of its own
        else:
            result.append(ir.map_bodies(stmt, lambda inner: check_ranges(inner, facts)))
    return tuple(result)


def _with_named_ends(body: ir.Body) -> ir.Body:
    """After `rfactor`, indices and guards load the ends again. The prover needs variables."""
    for position, stmt in enumerate(body):
        if not isinstance(stmt, ir.Let) or not stmt.value.reads_memory or stmt.value.op == "cast":
            continue
        rest, nodes = body[position:], walk.postorder([stmt.value], walk.eager_operands)
        ends = [x for x in nodes if x.op == "cast" and x.type == INDEX and x.args[0].op == "load"]
        stores = (x for x in ir.statements(rest) if isinstance(x, ir.Store))
        if ends and {x.args[0].payload for x in ends}.isdisjoint(x.target.buffer for x in stores):
            names = {x.serial: Var("end") for x in ends}
            named = ir.transform_expressions(rest, lambda x: walk.replace(x, names))  # noqa: B023
            lets = (ir.Let(names[x.serial], x) for x in ends)
            return *body[:position], *lets, named[0], *_with_named_ends(named[1:])
    return body


def _versioned(loop: ir.For, facts: Facts) -> ir.Stmt:
    statements, relaxer = list(ir.statements((loop,))), Relaxer({}, facts)
    for each in (x for x in statements if isinstance(x, ir.For)):
        known = relaxer.ranges.get(each.var)  # from another loop of that variable
        relaxer.relax(each.var, each.begin, make.sub(each.end, each.begin))
        if known is not None:
            relaxer.ranges[each.var] = relaxer.union(known, relaxer.ranges[each.var])
    inner = {x.var for x in statements if isinstance(x, ir.Let)}
    conditions: dict[int, Expr] = {}
    for expr in walk.memory_nodes(ir.all_expressions((loop,))):
        if expr.op == "select" and isinstance(expr.args[2], Fail):
            for part in make.conjuncts(expr.args[0]):
                form = None if part.reads_memory else margin(part)
                full = FALSE if form is None else everywhere([form], relaxer)
                if full is not FALSE and full.variables.isdisjoint(inner):
                    conditions[part.serial] = full
    if not conditions:
        return ir.map_bodies(loop, lambda body: check_ranges(body, facts))
    passed = dict.fromkeys(conditions, TRUE.as_expr())
    plain = ir.transform_expressions((loop,), lambda expr: walk.replace(expr, passed))
    return ir.If(make.all_of(conditions.values()), plain, (loop,))
