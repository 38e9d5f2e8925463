"""Takes tests out of the loops over a tile, as for one that is wholly inside a mask or a tensor."""

from dataclasses import replace

from te.arith.conditions import everywhere, usual_cases
from te.arith.facts import Facts
from te.arith.form import margin
from te.arith.interval import Interval, Relaxer
from te.arith.simplify_body import inside, simplify_body
from te.codegen.cuda.tiles.spreads import is_spread
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import FALSE, TRUE, Const, Expr, Load, Var


def separate_full_tiles(body: ir.Body, facts: Facts) -> ir.Body:
    result: list[ir.Stmt] = []
    for stmt in body:
        if is_spread(stmt):
            result += _versions(stmt, facts)
        else:
            known = facts if isinstance(stmt, ir.If) and stmt.otherwise else inside(facts, stmt)
            result.append(ir.map_bodies(stmt, lambda x: separate_full_tiles(x, known)))  # noqa: B023
    return tuple(result)


def with_reset_apart(loop: ir.For) -> ir.Body | None:
    """Turns a row's `x = 0 if c else x * f` into `x *= f`, and then `if c: x = 0`.

    nvcc would make it a branch with a second set of registers, and copy the row twice.
    """
    store = loop.body[0] if len(loop.body) == 1 else None
    if not isinstance(store, ir.Store) or store.value.op != "select":
        return None
    target, (test, reset, scaled) = store.target, store.value.args
    if not isinstance(reset, Const) or scaled.op != "mul" or scaled.args[0] is not target:
        return None
    factor = scaled.args[1]
    if not isinstance(factor, Load) or {target.buffer.scope, factor.buffer.scope} != {ir.FRAGMENT}:
        return None
    if loop.var in test.variables or target.buffer in ir.used_buffers((ir.Evaluate(test),)):
        return None
    scale, clear = (replace(loop, body=(ir.Store(target, x),)) for x in (scaled, reset))
    return scale, ir.If(test, (clear,))


def _versions(nest: ir.Stmt, facts: Facts) -> ir.Body:
    statements = list(ir.statements((nest,)))
    loops = [x for x in statements if isinstance(x, ir.For) and is_spread(x)]
    tile: dict[Var, Interval] = {x.var: Interval.counting(x.begin, x.end) for x in loops}
    others = {x.var for x in statements if isinstance(x, ir.For | ir.Let)} - tile.keys()
    values: dict[int, Expr] = {}
    conditions: dict[int, Expr] = {}
    for stmt in statements:
        cases = list(usual_cases(stmt.value, frozenset(tile))) if isinstance(stmt, ir.Store) else []
        for part in make.conjuncts(stmt.condition) if isinstance(stmt, ir.If) else ():
            cases += [(part, TRUE, [form])] if (form := margin(part)) else []
        for node, value, forms in cases:
            if node.reads_memory or node.variables.isdisjoint(tile) or node.variables & others:
                continue
            if (full := everywhere(forms, Relaxer(tile, facts))) is not FALSE:
                values[node.serial] = value
                conditions |= {part.serial: part for part in make.conjuncts(full)}
    if not values:
        return (nest,)
    plain = ir.transform_expressions((nest,), lambda expr: walk.replace(expr, values))
    plain = simplify_body(plain, facts)
    return (ir.If(make.all_of(conditions.values()), plain, (nest,)),) if conditions else plain
