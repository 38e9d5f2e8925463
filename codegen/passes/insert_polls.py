"""Lets a long kernel be interrupted, by a poll in each loop that may do much work.

    for i in range(n):             for i in range(n):
        for j in range(m):   ->        poll(cost=2)
            ...                        for j in range(m): ...
                                       poll(cost=8 * m)

A poll subtracts its cost from a counter, and calls the runtime only when that runs out. A cheap
innermost loop that walks through an array ends in good time, and is charged afterwards. Any other
is cut into chunks. Either way its own code stays as it is.
"""

import math
from dataclasses import replace

from te.arith.facts import Facts
from te.arith.form import form_of
from te.ir import make, semantics, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Call, Load, Var
from te.ir.stmt import LoopKind

# Costs are rough counts of operations. A loop below this many is charged to the one around it.
SHORT_LOOP = 1 << 18


def insert_polls(body: ir.Body, facts: Facts) -> ir.Body:
    return _polled(body, facts, in_lanes=False)[0]


def _polled(body: ir.Body, facts: Facts, in_lanes: bool) -> tuple[ir.Body, int]:
    """Also returns the cost that no poll inside `body` accounts for."""
    result: list[ir.Stmt] = []
    total = 0
    for stmt in body:
        kind = stmt.kind if isinstance(stmt, ir.For) else None
        cost = sum(expr.height for expr in ir.expressions(stmt))

        def visit(inner: ir.Body, kind: LoopKind | None = kind) -> ir.Body:
            nonlocal cost
            inner, more = _polled(inner, facts, in_lanes or kind is LoopKind.VECTORIZED)
            cost += more
            return inner

        stmt = ir.map_bodies(stmt, visit)
        if isinstance(stmt, ir.For | ir.While) and kind is not LoopKind.VECTORIZED:
            whole = cost * _most_iterations(stmt, facts)
            if whole > SHORT_LOOP:
                *first, stmt = _with_poll(stmt, cost, in_lanes)
                result += first
                # Each task has a counter of its own, which may never run out.
                whole = SHORT_LOOP if kind is LoopKind.PARALLEL else 1
            cost = int(whole)
        result.append(stmt)
        total += cost
    return tuple(result), total


def _most_iterations(loop: ir.For | ir.While, facts: Facts) -> float:
    if isinstance(loop, ir.While):
        return math.inf
    extent = form_of(loop.end) - form_of(loop.begin)
    if loop.end.op == "min":  # a block of a longer loop
        ends = (form_of(end) - form_of(loop.begin) for end in loop.end.args)
        return max(min(facts.limits(end)[1] for end in ends), 0)
    return max(facts.limits(extent)[1], 0)


def _with_poll(loop: ir.For | ir.While, cost: int, in_lanes: bool) -> ir.Body:
    loops = (x for x in ir.statements(loop.body) if isinstance(x, ir.For))
    if (
        isinstance(loop, ir.While)
        or loop.kind is not LoopKind.SERIAL
        or in_lanes  # each of which may have a range of its own
        or loop.begin.reads_memory
        or loop.end.reads_memory
        or any(inner.kind is not LoopKind.VECTORIZED for inner in loops)
    ):
        return (replace(loop, body=(ir.Poll(make.index(cost)), *loop.body)),)
    if _streams(loop):
        return loop, ir.Poll(make.mul(make.maximum(make.sub(loop.end, loop.begin), 0), cost))
    chunk, length = Var(f"{loop.var.name}.chunk"), 1 << (SHORT_LOOP // cost).bit_length()
    start = make.add(loop.begin, make.mul(chunk, length))
    end = make.minimum(loop.end, make.add(start, length))
    body = replace(loop, begin=start, end=end), ir.Poll(make.mul(make.sub(end, start), cost))
    count = make.ceildiv(make.sub(loop.end, loop.begin), length)
    return (ir.For(chunk, ZERO, count, LoopKind.SERIAL, body),)


def _streams(loop: ir.For) -> bool:
    """Whether each iteration moves on in memory, and calls nothing."""
    nodes = walk.postorder(ir.all_expressions(loop.body))
    calls = any(isinstance(x, Call) or x.op in semantics.INEXACT_MATH for x in nodes)
    return not calls and any(
        isinstance(x, Load) and form_of(x.args[0]).slope(loop.var) for x in nodes
    )
