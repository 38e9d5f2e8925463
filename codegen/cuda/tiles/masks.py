"""Gives the tiles that lie wholly inside a mask, or a tensor, a version with no tests."""

from te.arith.conditions import everywhere, usual_cases
from te.arith.facts import Facts
from te.arith.form import margin
from te.arith.interval import Interval, Relaxer
from te.arith.simplify_body import inside, simplify_body
from te.codegen.cuda.tiles.spreads import is_spread
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import FALSE, TRUE, Expr, Var


def separate_full_tiles(body: ir.Body, facts: Facts) -> ir.Body:
    result: list[ir.Stmt] = []
    for stmt in body:
        if is_spread(stmt):
            result += _versions(stmt, facts)
        else:
            known = facts if isinstance(stmt, ir.If) and stmt.otherwise else inside(facts, stmt)
            result.append(ir.map_bodies(stmt, lambda x: separate_full_tiles(x, known)))  # noqa: B023
    return tuple(result)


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
