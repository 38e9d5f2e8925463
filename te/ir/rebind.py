"""Puts a body to work on other variables and other memory."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from te.ir import stmt as ir
from te.ir import walk
from te.ir.expr import Access, Expr, Var, node

# Where an access goes instead: the buffer, and its indices from the old ones.
Move = tuple[ir.Buffer, Callable[[tuple[Expr, ...]], list[Expr]]]


def rebind(body: ir.Body, values: Mapping[Var, Expr], moves: Mapping[ir.Buffer, Move]) -> ir.Body:
    """`body` with `values` substituted, also in what it allocates, and its accesses moved."""
    moves = dict(moves)
    for stmt in ir.statements(body):
        if isinstance(stmt, ir.Allocate) and stmt.buffer not in moves and values:
            shape = tuple(walk.substitute(extent, values) for extent in stmt.buffer.shape)
            moves[stmt.buffer] = replace(stmt.buffer, shape=shape), list

    def move(expr: Expr) -> Expr:
        if not isinstance(expr, Access) or expr.buffer not in moves:
            return expr
        buffer, indices = moves[expr.buffer]
        return node(type(expr), expr.op, expr.type, indices(expr.args), buffer)

    memo: dict[int, Expr] = {var.serial: value for var, value in values.items()}

    def change(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Allocate):
            return (ir.Allocate(moves[stmt.buffer][0]) if stmt.buffer in moves else stmt,)
        if isinstance(stmt, ir.Produce):
            outputs = tuple(moves[x][0] if x in moves else x for x in stmt.role.outputs)
            return (replace(stmt, role=replace(stmt.role, outputs=outputs)),)
        return (ir.map_expressions(stmt, lambda expr: walk.rewrite(expr, move, memo=memo)),)

    return ir.transform(body, change)


def free_variables(body: ir.Body) -> set[Var]:
    """The variables that `body` uses and does not define."""
    used: set[Var] = set()
    defined: set[Var] = set()
    for stmt in ir.statements(body):
        shape = stmt.buffer.shape if isinstance(stmt, ir.Allocate) else ()
        if isinstance(stmt, ir.CallPython):  # an array is passed with its shape
            shape = tuple(x for v in stmt.values if isinstance(v, Access) for x in v.buffer.shape)
        if isinstance(stmt, ir.Launch):  # and here with its size
            shape = tuple(v.buffer.size for v in stmt.values if isinstance(v, Access))
        used.update(*(expr.variables for expr in shape + ir.expressions(stmt)))
        if isinstance(stmt, ir.For | ir.Let):
            defined.add(stmt.var)
    return used - defined
