"""Moves the checks inside expressions to statements before them.

B[i] = A[x] if x < n else fail(...)     ->     if not x < n: abort(...)
                                               B[i] = A[x] if x < n else 0
"""

from te.ir import stmt as ir
from te.ir import walk
from te.ir.expr import Expr, Fail, const


def hoist_checks(body: ir.Body) -> ir.Body:
    return ir.transform(body, _hoist)


def _is_check(expr: Expr) -> bool:
    return isinstance(expr, Fail)


def _hoist(stmt: ir.Stmt) -> ir.Body:
    exprs = ir.expressions(stmt)
    if not any(map(_is_check, walk.memory_nodes(exprs))):
        return (stmt,)
    memo: dict[int, Expr] = {}

    def unchecked(expr: Expr) -> Expr:
        return walk.rewrite(expr, _without_check, memo=memo)

    checks: list[ir.Stmt] = []
    for expr in exprs:
        # An index is checked before anything that is computed from what it loads.
        for check, reached in walk.reaching_conditions(expr, _is_check):
            abort = ir.Abort(check.payload, tuple(map(unchecked, check.args)))
            checks += ir.guarded(unchecked(reached), (abort,))
    return (*checks, ir.map_expressions(stmt, unchecked))


def _without_check(expr: Expr) -> Expr:
    return const(0, expr.type) if _is_check(expr) else expr
