"""Decides where each buffer lives: on the stack, or at an offset in the call's workspace.

The workspace has a shared part, and then one part for each thread, which holds what is
allocated inside parallel loops. Buffers whose lives do not overlap share a slot.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.simplify import maximum, simplify
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import Const, Expr, Var, const

_ALIGNMENT = 64
_LARGEST_ON_STACK = 4 << 10
# For each root stage, and again for what lies between them. A thread's stack may be small.
_STACK_BUDGET = 12 << 10
# No allocation succeeds at this size, and sums of it do not overflow.
_TOO_LARGE = 1 << 50


class Plan(NamedTuple):
    body: ir.Body
    offsets: tuple[ir.Let, ...]  # come first, and define what `body` and the sizes use
    shared_bytes: Expr
    bytes_per_thread: Expr
    worker: Var  # the number of the thread, inside a parallel loop


@dataclass(eq=False)
class _Slot:
    size: Expr
    offset: Var = field(default_factory=lambda: Var("offset"))


@dataclass
class _Pool:
    slots: list[_Slot] = field(default_factory=list)
    free: list[_Slot] = field(default_factory=list)

    def take(self, size: Expr, facts: Facts) -> _Slot:
        def waste(slot: _Slot) -> float:
            difference = (form_of(slot.size) - form_of(size)).value
            return math.inf if difference is None else abs(difference)

        if not self.free:
            self.slots.append(_Slot(size))
            return self.slots[-1]
        slot = min(self.free, key=waste)
        self.free.remove(slot)
        slot.size = maximum(form_of(slot.size), form_of(size), facts).expr()
        return slot

    def lay_out(self, start: Expr, lets: list[ir.Let]) -> Expr:
        for slot in self.slots:
            lets.append(ir.Let(slot.offset, start))
            start = make.add(slot.offset, slot.size)
        return start


def plan_memory(body: ir.Body, facts: Facts) -> Plan:
    planner = _Planner(facts)
    body = planner.place(body, planner.shared, [_STACK_BUDGET], root=True)
    lets: list[ir.Let] = []
    shared = planner.shared.lay_out(const(0), lets)
    private = planner.private.lay_out(const(0), lets)
    lets += [ir.Let(planner.first_private, shared), ir.Let(planner.private_bytes, private)]
    return Plan(body, tuple(lets), shared, private, planner.worker)


def _bytes(buffer: ir.Buffer, facts: Facts) -> Expr:
    sizes = [make.maximum(extent, 0) for extent in buffer.shape]
    exact = make.mul(make.maximum(buffer.size, 0), dtypes.itemsize(buffer.dtype))
    rounded = simplify(make.mul(make.ceildiv(exact, _ALIGNMENT), _ALIGNMENT), facts)
    if isinstance(rounded, Const):
        return const(min(rounded.value, 1 << 60))
    estimate: Expr = const(1, "float64")
    for size in sizes:
        estimate = make.apply("mul", estimate, make.cast(simplify(size, facts), "float64"))
    return make.select(make.lt(estimate, const(_TOO_LARGE, "float64")), rounded, _TOO_LARGE)


class _Planner:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.shared, self.private = _Pool(), _Pool()
        self.worker, self.first_private, self.private_bytes = map(
            Var, ("worker", "shared", "private")
        )

    def place(self, body: ir.Body, pool: _Pool, stack: list[int], root: bool = False) -> ir.Body:
        deaths = _deaths(body)
        live: dict[int, list[_Slot]] = {}
        result: list[ir.Stmt] = []
        for position, stmt in enumerate(body):
            if isinstance(stmt, ir.Allocate):
                size = _bytes(stmt.buffer, self.facts)
                fixed = isinstance(stmt.buffer.size, Const)
                small = fixed and size.payload <= min(_LARGEST_ON_STACK, stack[0])
                if stmt.buffer.scope != ir.REGISTER and small:
                    stack[0] -= size.payload
                elif stmt.buffer.scope != ir.REGISTER:
                    slot = pool.take(size, self.facts)
                    live.setdefault(deaths[position], []).append(slot)
                    own = make.add(self.first_private, make.mul(self.worker, self.private_bytes))
                    stmt = ir.Allocate(
                        stmt.buffer,
                        make.add(own, slot.offset) if pool is self.private else slot.offset,
                    )
            else:
                parallel = isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.PARALLEL
                inner, budget = (
                    self.private if parallel else pool,
                    [_STACK_BUDGET] if root else stack,
                )
                stmt = ir.map_bodies(stmt, lambda nested: self.place(nested, inner, budget))  # noqa: B023
            result.append(stmt)
            pool.free += live.pop(position, [])
        return tuple(result)


def _deaths(body: ir.Body) -> dict[int, int]:
    """For the position of each allocation, that of the last statement that uses it."""
    born: dict[ir.Buffer, int] = {}
    deaths: dict[int, int] = {}
    for position, stmt in enumerate(body):
        if isinstance(stmt, ir.Allocate):
            born[stmt.buffer] = deaths[position] = position
        elif born:
            # Once a variable holds an address, there is no telling where it is last used.
            escapes = isinstance(stmt, ir.Let) and stmt.var.type == dtypes.HANDLE
            end = len(body) - 1 if escapes else position
            for start in (born[buffer] for buffer in ir.used_buffers((stmt,)) if buffer in born):
                deaths[start] = max(deaths[start], end)
    return deaths
