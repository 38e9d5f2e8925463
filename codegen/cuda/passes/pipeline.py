"""Fetches shared stages some iterations ahead, into a ring of buffers.

    for k in range(n):            for k in range(2): start to fill S[k]; commit
        fill S                    for k in range(n):
        use S              ->         wait until one commit is pending
                                      if k + 2 < n: start to fill S[(k + 2) % 3]
                                      commit
                                      use S[k % 3]

A plain copy is asynchronous. Other values rest in registers until the iteration's work is done,
which hides the wait for their loads.
"""

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace

from te import dtypes
from te.arith.facts import Facts
from te.arith.simplify_body import inside, simplify_body, transform_with_facts
from te.codegen.cuda.calls import calls_in, instruction
from te.codegen.cuda.passes.wide_accesses import copy_asynchronously
from te.errors import ScheduleWarning, user_frame
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Access, Expr, Var, integer, load
from te.ir.rebind import Move, free_variables, rebind
from te.ir.stmt import LoopKind

# Each slot starts at an address that wide accesses and tensor cores accept.
_ALIGNMENT = 32
# More than this for each thread would crowd the accumulators out of the registers.
_MOST_STAGED_BYTES = 256


def pipeline(body: ir.Body, facts: Facts, has_async: bool) -> ir.Body:
    sizes = frozenset(free_variables(body)).union(
        *(x.view_variables for x in ir.used_buffers(body))
    )

    def change(stmt: ir.Stmt, known: Facts) -> ir.Body:
        def started(stage: ir.Produce, within: Facts) -> ir.Produce:
            if _reads_what_it_writes(stage):
                return stage
            return replace(
                stage, body=copy_asynchronously(simplify_body(stage.body, within), within, sizes)
            )

        return _pipeline(stmt, known, started if has_async else lambda stage, _: stage)

    return transform_with_facts(body, facts, change)


def _reads_what_it_writes(stage: ir.Produce) -> bool:
    """As a reduction does, or a stage with another inside it. Neither could wait for a copy."""
    stores = [x for x in ir.statements(stage.body) if isinstance(x, ir.Store)]
    written = {x.target.buffer for x in stores}
    reads = (x for x in walk.memory_nodes([x.value for x in stores]) if isinstance(x, Access))
    return not written <= {*stage.role.outputs} or any(x.buffer in written for x in reads)


def _pipeline(
    loop: ir.Stmt, facts: Facts, started: Callable[[ir.Produce, Facts], ir.Produce]
) -> ir.Body:
    if not isinstance(loop, ir.For) or loop.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED):
        return (loop,)
    conditions, body = [], loop.body
    while len(body) == 1 and isinstance(body[0], ir.If) and not body[0].otherwise:
        conditions.append(body[0].condition)
        body = body[0].body
    runs = make.all_of(conditions)
    stages = [s for s in body if isinstance(s, ir.Produce) and s.role.slots > 1]
    stages = [stage for stage in stages if _can_run_ahead(stage, body, runs, loop)]
    if not stages:
        return (loop,)

    rest = [stmt for stmt in body if stmt not in stages]
    stages = [started(stage, inside(facts, loop)) for stage in stages]
    slots = max(stage.role.slots for stage in stages)
    rings = {x: _ring(x, slots) for stage in stages for x in stage.role.outputs}
    slot = make.floormod(make.sub(loop.var, loop.begin), slots)

    def in_slot(statements: Iterable[ir.Stmt]) -> ir.Body:
        return rebind(tuple(statements), {}, {x: _move(x, ring, slot) for x, ring in rings.items()})

    def at(iteration: Expr, statements: Iterable[ir.Stmt]) -> ir.Body:
        condition = walk.substitute(runs, {loop.var: iteration})
        moved = rebind(in_slot(statements), {loop.var: iteration}, {})
        return ir.guarded(make.all_of([make.lt(iteration, loop.end), condition]), moved)

    is_async = any(calls_in(stage.body, "te_copy_async") for stage in stages)
    commit = [instruction("te_copy_commit")] * is_async
    # A thread waits for its own copies alone.
    wait = [instruction(f"te_copy_wait<{slots - 2}>"), ir.Barrier()] * is_async
    parts = [_Staging(_marked(stage, ahead=True)) for stage in stages]
    ahead, turn = make.add(loop.var, slots - 1), Var(f"{loop.var.name}.first")
    rest = [s for s in rest if getattr(s, "buffer", None) not in rings]
    pipelined = (
        *wait,
        *(ir.Allocate(buffer) for part in parts for buffer in part.registers),
        *at(ahead, (stmt for part in parts for stmt in part.fetch)),
        *commit,
        *ir.guarded(runs, in_slot(rest)),
        *at(ahead, (stmt for part in parts for stmt in part.commit)),
    )
    # The slots that are filled first are distinct, so no barrier need stand between them.
    first = *at(make.add(loop.begin, turn), (_marked(x, ahead=False) for x in stages)), *commit
    role = ir.Role(outputs=tuple(rings.values()), spans=stages[0].role.spans)
    opening = ir.For(turn, ZERO, make.index(slots - 1), LoopKind.UNROLLED, _unwrapped(first))
    return (
        *map(ir.Allocate, rings.values()),
        ir.Produce(stages[0].name, (opening,), role),
        replace(loop, body=pipelined),
    )


def _unwrapped(body: ir.Body) -> ir.Body:
    def change(stmt: ir.Stmt) -> ir.Body:
        is_pipelined = isinstance(stmt, ir.Produce) and stmt.role.slots == 0
        return ir.children(stmt) if is_pipelined else (stmt,)

    return ir.transform(body, change)


def _can_run_ahead(stage: ir.Produce, body: ir.Body, runs: Expr, loop: ir.For) -> bool:
    made = {stmt.buffer for stmt in body if isinstance(stmt, ir.Allocate)}
    # The state of a scan is older than the loop, but each step adds what the next one reads.
    others = ir.statements(tuple(stmt for stmt in body if stmt is not stage))
    made |= {x for stmt in others if isinstance(stmt, ir.Produce) for x in stmt.role.outputs}
    needed = [x.name for x in ir.used_buffers(stage.body) if x in made - set(stage.role.outputs)]
    free = free_variables(stage.body)
    needed += [stmt.var.name for stmt in body if isinstance(stmt, ir.Let) and stmt.var in free]
    if needed:
        warnings.warn(
            f"{stage.name} is not pipelined, since it needs {needed[0]}, which the loop "
            f"{loop.var.name} computes. Inline that or attach it inside {stage.name}, if you can.",
            ScheduleWarning,
            stacklevel=user_frame()[1],
        )
    return not (needed or runs.reads_memory or loop.begin.reads_memory or loop.end.reads_memory)


def _marked(stage: ir.Produce, ahead: bool) -> ir.Produce:
    return replace(stage, role=replace(stage.role, slots=0, ahead=ahead))


def _ring(buffer: ir.Buffer, slots: int) -> ir.Buffer:
    step = _ALIGNMENT // dtypes.itemsize(buffer.dtype)
    size = make.mul(make.ceildiv(buffer.size, step), step)
    return ir.Buffer(buffer.name, buffer.dtype, (make.index(slots), size), buffer.scope)


def _move(buffer: ir.Buffer, ring: ir.Buffer, slot: Expr) -> Move:
    return ring, lambda indices: [slot, buffer.offset(indices)]


class _Staging:
    """A stage in two parts: one computes its values into registers, and one stores them."""

    def __init__(self, stage: ir.Produce) -> None:
        self.outputs = stage.role.outputs
        self.registers: list[ir.Buffer] = []
        parts = None if calls_in(stage.body, "te_copy_async") else self.split(stage.body, [])
        size = sum(int(x.size) * dtypes.itemsize(x.dtype) for x in self.registers)
        self.fetch: ir.Body = (stage,)
        self.commit: ir.Body = ()
        if parts is None or size > _MOST_STAGED_BYTES:
            self.registers = []
        else:
            self.fetch = (ir.Produce(self.registers[0].name, parts[0]),)
            self.commit = (replace(stage, body=parts[1]),)

    def split(self, body: ir.Body, loops: list[tuple[Var, int]]) -> tuple[ir.Body, ir.Body] | None:
        """The two parts, if `body` is one store in loops of known length."""
        stmt = body[0] if len(body) == 1 else None
        if isinstance(stmt, ir.Store):
            reads = (x.buffer for x in walk.memory_nodes([stmt.value]) if isinstance(x, Access))
            if any(buffer in self.outputs for buffer in reads):
                return None
            shape = tuple(make.index(extent) for _, extent in loops)
            buffer = stmt.target.buffer
            self.registers.append(ir.Buffer(f"{buffer.name}.next", buffer.dtype, shape, "local"))
            held = load(self.registers[-1], [var for var, _ in loops])
            return (ir.Store(held, stmt.value),), (ir.Store(stmt.target, held),)
        if isinstance(stmt, ir.For) and stmt.kind not in ir.THREADS:
            extent = integer(stmt.end)
            if extent is None or stmt.begin is not ZERO:
                return None
            loops = [*loops, (stmt.var, extent)]
            if math.prod(extent for _, extent in loops) > _MOST_STAGED_BYTES:
                return None
            if stmt.kind is not LoopKind.VECTORIZED:
                stmt = replace(stmt, kind=LoopKind.UNROLLED)
        if not isinstance(stmt, ir.For | ir.If) or ir.children(stmt) != stmt.body:
            return None
        parts = self.split(stmt.body, loops)
        return parts and ((replace(stmt, body=parts[0]),), (replace(stmt, body=parts[1]),))
