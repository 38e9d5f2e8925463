"""Separates full tiles from partial ones, so that full tiles have no guards.

Guards of plain loops are loop bounds already. Those left are inside vectorized and unrolled
loops, whose extents must stay constant. Each belongs to the innermost plain loop that it
depends on, which gets one version without it and one, for the edge, with it.

    for o in range((n + 7) // 8):          for o in range(n // 8):
        for i in vectorized(8):                for i in vectorized(8): ...
            if o * 8 + i < n: ...     ->   for o in range(n // 8, (n + 7) // 8):
                                               for i in vectorized(8):
                                                   if o * 8 + i < n: ...

The masks and the clamped indices of a stored value go the same way, as at a stencil's border.
"""

from dataclasses import replace
from typing import NamedTuple

from te.arith.conditions import usual_cases
from te.arith.facts import Facts
from te.arith.form import at_least_zero, form_of, margin
from te.arith.interval import Interval, Relaxer
from te.arith.simplify import maximum, minimum, simplify
from te.arith.simplify_body import solve_for, under
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import FALSE, ZERO, Expr, Var
from te.ir.stmt import LoopKind

# An edge of an edge is rare, so beyond this depth it is not worth more code.
_DEEPEST_EDGE = 2
_TILE_KINDS = (LoopKind.VECTORIZED, LoopKind.UNROLLED)
_SHORTEST_MASKED = 4  # most iterations of a shorter loop are at its border


class _Mask(NamedTuple):
    full: Expr  # the condition for a whole tile to be away from the border
    value: Expr


def peel_tails(body: ir.Body, facts: Facts, edges: int = 0) -> ir.Body:
    result: list[ir.Stmt] = []
    for stmt in body:
        if isinstance(stmt, ir.For):
            result += _peel_loop(stmt, facts, edges)
        else:
            result.append(ir.map_bodies(stmt, lambda inner: peel_tails(inner, facts, edges)))
    return tuple(result)


def _peel_loop(loop: ir.For, outer: Facts, edges: int) -> ir.Body:
    facts = outer.bind(loop.var, loop.begin, loop.end)
    guards: dict[int, Expr] = {}
    masks: dict[int, _Mask] = {}
    if loop.kind not in _TILE_KINDS and edges < _DEEPEST_EDGE:
        _collect(loop.body, loop.var, {}, frozenset(), facts, guards, masks)
    if (form_of(loop.end) - form_of(loop.begin)).value in range(_SHORTEST_MASKED):
        masks = {key: x for key, x in masks.items() if x.full.variables - {loop.var}}
    if not guards and not masks:
        return (replace(loop, body=peel_tails(loop.body, facts, edges)),)

    parts = (
        x for c in [*guards.values(), *(x.full for x in masks.values())] for x in make.conjuncts(c)
    )
    conditions = list({part.serial: part for part in parts}.values())
    full = make.all_of(conditions)
    main = peel_tails(_without(loop.body, guards, masks), under(facts, full), edges)
    if not conditions:
        return (replace(loop, body=main),)
    edge = peel_tails(ir.transform(loop.body, _rolled), facts, edges + 1)
    bounds = [solve_for(loop.var, part, outer) for part in conditions if loop.var in part.variables]
    is_plain = loop.kind is LoopKind.SERIAL and not (
        loop.begin.reads_memory or loop.end.reads_memory
    )
    if not is_plain or None in bounds:
        return (replace(loop, body=(ir.If(full, main, edge),)),)
    begin, end = form_of(loop.begin), form_of(loop.end)
    low, high = begin, end
    for is_begin, bound in filter(None, bounds):
        low, high = (
            (maximum(low, bound, outer), high) if is_begin else (low, minimum(high, bound, outer))
        )
    first = low.expr() if low is begin else minimum(low, maximum(begin, end, outer), outer).expr()
    always = make.all_of(part for part in conditions if loop.var not in part.variables)
    last = make.select(always, maximum(form_of(first), high, outer).expr(), first)
    inside = replace(loop, begin=first, end=last, body=main)
    if low is begin:
        return inside, replace(loop, begin=last, body=edge)
    # One copy of the code serves both edges.
    side = Var(f"{loop.var.name}.side")
    ends = (
        make.select(make.eq(side, 0), *pair) for pair in ((loop.begin, last), (first, loop.end))
    )
    both = (
        replace(loop, begin=next(ends), end=next(ends), body=edge),
        ir.If(make.eq(side, 0), (inside,)),
    )
    return (ir.For(side, ZERO, make.index(2), LoopKind.SERIAL, both),)


def _collect(
    body: ir.Body,
    var: Var,
    tile: dict[Var, Interval],
    inner: frozenset[Var],
    facts: Facts,
    found: dict[int, Expr],
    masks: dict[int, _Mask],
) -> None:
    """Finds the guards that belong to `var`, each with the condition for a full tile."""
    for stmt in body:
        nested_tile, nested = tile, inner
        if isinstance(stmt, ir.Let):
            inner |= {stmt.var}
        elif isinstance(stmt, ir.For):
            bounds = stmt.begin.variables | stmt.end.variables
            if stmt.kind in _TILE_KINDS and not bounds and not stmt.end.reads_memory:
                nested_tile = tile | {
                    stmt.var: Interval.counting(stmt.begin, make.sub(stmt.end, stmt.begin))
                }
            else:
                nested = inner | {stmt.var}
        elif isinstance(stmt, ir.If) and not stmt.otherwise:
            for part in make.conjuncts(stmt.condition):
                form = margin(part)
                ours = var in part.variables and part.variables.isdisjoint(inner)
                if form is None or not ours or part.reads_memory or part.variables.isdisjoint(tile):
                    continue
                least = Relaxer(tile, facts).of(form).low
                if (
                    least is not None
                    and (full := simplify(at_least_zero(least), facts)) is not FALSE
                ):
                    # One guard may stand in several loops of a variable, of different extents.
                    known = found.get(part.serial, full)
                    found[part.serial] = full if known is full else make.all_of([known, full])
        elif isinstance(stmt, ir.Store) and tile and stmt.target.buffer.scope != ir.REGISTER:
            for node, value, forms in usual_cases(stmt.value, frozenset(tile)):
                used = node.variables
                if var not in used or used.isdisjoint(tile) or not used.isdisjoint(inner):
                    continue
                lows = [x for form in forms if (x := Relaxer(tile, facts).of(form).low) is not None]
                earlier = [masks[node.serial].full] if node.serial in masks else []
                full = make.all_of([*earlier, *(simplify(at_least_zero(x), facts) for x in lows)])
                if len(lows) == len(forms) and (earlier or full is not FALSE):
                    masks[node.serial] = _Mask(full, value)
        _collect(ir.children(stmt), var, nested_tile, nested, facts, found, masks)


def _without(body: ir.Body, guards: dict[int, Expr], masks: dict[int, _Mask]) -> ir.Body:
    def usual(expr: Expr) -> Expr:
        """A clamp's value may hold another."""
        while (new := walk.replace(expr, {n: x.value for n, x in masks.items()})) is not expr:
            expr = new
        return expr

    def change(stmt: ir.Stmt) -> ir.Body:
        if masks and isinstance(stmt, ir.Store) and stmt.target.buffer.scope != ir.REGISTER:
            return (ir.Store(stmt.target, usual(stmt.value)),)
        if not isinstance(stmt, ir.If) or stmt.otherwise:
            return (stmt,)
        kept = (part for part in make.conjuncts(stmt.condition) if part.serial not in guards)
        return ir.guarded(make.all_of(kept), stmt.body)

    return ir.transform(body, change)


def _rolled(stmt: ir.Stmt) -> ir.Body:
    """At an edge, unrolling is kept only where it keeps accumulators in registers.

    A loop of two steps stays unrolled too. LLVM spills the accumulators that go around one.
    """
    if (
        isinstance(stmt, ir.For)
        and stmt.kind is LoopKind.UNROLLED
        and (form_of(stmt.end) - form_of(stmt.begin)).value != 2
        and not ir.indexes_registers(stmt)
    ):
        return (replace(stmt, kind=LoopKind.SERIAL),)
    return (stmt,)
