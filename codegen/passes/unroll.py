"""Replaces each unrolled loop by copies of its body.

for i in unrolled(2):      ->      A[0] = 0
    A[i] = 0                       A[1] = 0
"""

from te.arith.form import form_of
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Expr, Var


def unroll(body: ir.Body, values: dict[Var, Expr] | None = None) -> ir.Body:
    given = values or {}
    result: list[ir.Stmt] = []
    for stmt in body:
        if given:
            stmt = ir.map_expressions(stmt, lambda expr: walk.substitute(expr, given))
        if isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.UNROLLED:
            for step in range((form_of(stmt.end) - form_of(stmt.begin)).constant):
                result += unroll(stmt.body, given | {stmt.var: make.add(stmt.begin, step)})
        else:
            result.append(ir.map_bodies(stmt, lambda inner: unroll(inner, given)))
    return tuple(result)
