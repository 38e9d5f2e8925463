"""Makes the statements of a stage fit for threads that work together.

A guard that differs between threads wraps the stage's own stores and no more. What is attached
has guards of its own, so every thread gets to do its share of that, and to reach each barrier.
"""

from dataclasses import replace

from te.arith.form import form_of
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.divergence import guard_except, holds, is_joint, uneven_loop
from te.ir.expr import Access, Var, integer
from te.ir.stmt import BLOCKS, BOUND, LoopKind
from te.schedule.lowering.graph import Node

# No thread has more registers than this.
_MOST_COPIES = 256


def cooperate(node: Node, body: ir.Body) -> ir.Body:
    """`body` is that of `node`, and what is attached in it has been through here."""
    varying: set[Var] = set()
    outer: Node | None = node
    while outer is not None:
        varying |= {x.var for x in outer.loops.levels if x.kind in BOUND - BLOCKS}
        outer = outer.parent
    body = _sink(body, frozenset(varying))
    if node is node.root:
        _check_loops(body, frozenset(), node.name)
        private = {s.buffer for s in ir.statements(body) if isinstance(s, ir.Allocate)}
        body, _ = _unroll(body, {buffer for buffer in private if buffer.scope not in ir.SHARED})
    return body


def _is_not_own(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Produce | ir.AllReduce)


def _sink(body: ir.Body, varying: frozenset[Var]) -> ir.Body:
    result: list[ir.Stmt] = []
    for stmt in body:
        if isinstance(stmt, ir.Let) and not stmt.value.variables.isdisjoint(varying):
            varying |= {stmt.var}
        if not isinstance(stmt, ir.Produce):
            stmt = ir.map_bodies(stmt, lambda inner: _sink(inner, varying))  # noqa: B023
        if isinstance(stmt, ir.If) and not stmt.otherwise and holds(stmt.body, _is_not_own):
            parts = make.conjuncts(stmt.condition)
            alike = make.all_of(part for part in parts if part.variables.isdisjoint(varying))
            differing = make.all_of(x for x in parts if not x.variables.isdisjoint(varying))
            result += ir.guarded(alike, guard_except(differing, stmt.body, _is_not_own))
        else:
            result.append(stmt)
    return tuple(result)


def _check_loops(body: ir.Body, varying: frozenset[Var], stage: str) -> None:
    for stmt in body:
        inside = varying
        differs = any(not x.variables.isdisjoint(varying) for x in ir.expressions(stmt))
        if isinstance(stmt, ir.Let) and differs:
            varying |= {stmt.var}
        elif isinstance(stmt, ir.For) and stmt.kind in BOUND - BLOCKS:
            inside |= {stmt.var}
        elif isinstance(stmt, ir.For) and differs and holds(stmt.body, is_joint):
            raise uneven_loop(stmt, stage)
        _check_loops(
            ir.children(stmt), inside, stmt.name if isinstance(stmt, ir.Produce) else stage
        )


def _unroll(body: ir.Body, private: set[ir.Buffer]) -> tuple[ir.Body, int]:
    """Unrolls the loops that index a thread's own arrays, which then live in registers.

    Also returns how many copies of its innermost statements `body` then has, at the most.
    """
    result: list[ir.Stmt] = []
    most = 1
    for stmt in body:
        copies = 1

        def visit(inner: ir.Body) -> ir.Body:
            nonlocal copies
            inner, count = _unroll(inner, private)
            copies = max(copies, count)
            return inner

        stmt = ir.map_bodies(stmt, visit)
        if isinstance(stmt, ir.For) and (extent := integer(stmt.end)) is not None:
            small = stmt.kind is LoopKind.SERIAL and 1 < extent <= _MOST_COPIES // copies
            if small and integer(stmt.begin) == 0 and _indexes(stmt, private):
                stmt = replace(stmt, kind=LoopKind.UNROLLED)
            if stmt.kind in (LoopKind.UNROLLED, LoopKind.VECTORIZED):
                copies *= max(extent, 1)
        result.append(stmt)
        most = max(most, copies)
    return tuple(result), most


def _indexes(loop: ir.For, private: set[ir.Buffer]) -> bool:
    return any(
        isinstance(expr, Access)
        and expr.buffer in private
        and any(loop.var in form_of(index).variables for index in expr.args)
        for expr in walk.memory_nodes(ir.all_expressions(loop.body))
    )
