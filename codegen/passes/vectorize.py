"""Puts vector and parallel loops in the form that code generation runs.

Afterwards a vectorized loop counts from 0 to a small constant and holds no other vectorized or
parallel loop, and each of its lanes has its own part of what is allocated inside it.

    for i in vectorized(n):            for chunk in range((n + 15) // 16):
        T = allocate([3])       ->         for i in vectorized(16):
        ...                                    if chunk * 16 + i < n:
                                                   T = allocate([3, 16])
"""

import warnings
from dataclasses import replace

from te import dtypes
from te.arith.form import form_of
from te.errors import ScheduleWarning, user_frame
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Address, Call, Expr, Var, const
from te.ir.rebind import Move, rebind
from te.ir.stmt import LoopKind


def vectorize(
    body: ir.Body, vector_bytes: int, stage: str = "", in_parallel: bool = False
) -> ir.Body:
    result: list[ir.Stmt] = []
    for stmt in body:
        inside = in_parallel
        if isinstance(stmt, ir.For) and stmt.kind is LoopKind.PARALLEL:
            # The outermost parallel loop already has every thread.
            stmt, inside = replace(stmt, kind=LoopKind.SERIAL) if in_parallel else stmt, True
        name = stmt.name if isinstance(stmt, ir.Produce) else stage
        stmt = ir.map_bodies(stmt, lambda inner: vectorize(inner, vector_bytes, name, inside))  # noqa: B023
        if isinstance(stmt, ir.For) and stmt.kind is LoopKind.VECTORIZED:
            stmt = _settle(stmt, vector_bytes, stage)
        result.append(stmt)
    return tuple(result)


def find_obstacle(body: ir.Body) -> str | None:
    for stmt in ir.statements(body):
        if isinstance(stmt, ir.For) and stmt.kind in (LoopKind.VECTORIZED, LoopKind.PARALLEL):
            return f"the {stmt.kind.value} loop {stmt.var.name}"
        if isinstance(stmt, ir.While | ir.CallPython):
            return "a while loop or a call of Python"
    own = {stmt.buffer for stmt in ir.statements(body) if isinstance(stmt, ir.Allocate)}
    uses = (s for s in ir.statements(body) if not isinstance(s, ir.Prefetch))
    for expr in walk.memory_nodes(x for stmt in uses for x in ir.expressions(stmt)):
        if isinstance(expr, Address) and expr.buffer in own:  # its lanes would be interleaved
            return f"the address of {expr.buffer.name}"
        if isinstance(expr, Call) and not expr.callee.pure:
            return f"a call of {expr.callee.name}"
    return None


def _settle(loop: ir.For, vector_bytes: int, stage: str) -> ir.For:
    extent = form_of(loop.end) - form_of(loop.begin)
    if extent.value is not None and extent.value <= 1:
        return replace(loop, kind=LoopKind.UNROLLED)
    if obstacle := find_obstacle(loop.body):
        warnings.warn(
            f"The loop {loop.var.name} of {stage} is not vectorized, since it holds {obstacle}.",
            ScheduleWarning,
            stacklevel=user_frame()[1],
        )
        return replace(
            loop, kind=LoopKind.UNROLLED if ir.indexes_registers(loop) else LoopKind.SERIAL
        )
    if extent.value is not None and extent.value <= ir.WIDEST_VECTOR:
        # LLVM would hold 24 lanes in the registers of 32, and spill a tile that fits.
        piece = extent.value & -extent.value
        if vector_bytes // 4 <= piece < extent.value and _uses_registers(loop):
            part = Var(f"{loop.var.name}.part")
            body = _shifted(loop, make.add(loop.begin, make.mul(part, piece)), loop.body)
            vector = ir.For(
                loop.var, ZERO, const(piece), loop.kind, _widened(body, loop.var, piece)
            )
            count = const(extent.value // piece)
            return ir.For(part, ZERO, count, LoopKind.UNROLLED, (vector,), loop.pragmas)
        body = _shifted(loop, loop.begin, loop.body)
        return ir.For(
            loop.var,
            ZERO,
            const(extent.value),
            loop.kind,
            _widened(body, loop.var, extent.value),
            loop.pragmas,
        )
    stores = (stmt for stmt in ir.statements(loop.body) if isinstance(stmt, ir.Store))
    narrowest = min((dtypes.itemsize(store.target.type) for store in stores), default=4)
    lanes = min(2 * vector_bytes // narrowest, ir.WIDEST_VECTOR)
    chunk = Var(f"{loop.var.name}.chunk")
    start = make.add(loop.begin, make.mul(chunk, lanes))
    body = _shifted(loop, start, (ir.If(make.lt(loop.var, loop.end), loop.body),))
    vector = ir.For(loop.var, ZERO, const(lanes), loop.kind, _widened(body, loop.var, lanes))
    return ir.For(
        chunk, ZERO, make.ceildiv(extent.expr(), lanes), LoopKind.SERIAL, (vector,), loop.pragmas
    )


def _uses_registers(loop: ir.For) -> bool:
    return any(buffer.scope == ir.REGISTER for buffer in ir.used_buffers(loop.body))


def _shifted(loop: ir.For, start: Expr, body: ir.Body) -> ir.Body:
    if start is ZERO:
        return body
    values = {loop.var: make.add(start, loop.var)}
    return ir.transform_expressions(body, lambda expr: walk.substitute(expr, values))


def _widened(body: ir.Body, lane: Var, lanes: int) -> ir.Body:
    def move(buffer: ir.Buffer) -> Move:
        size = form_of(buffer.size).constant * lanes * dtypes.itemsize(buffer.dtype)
        spills = buffer.scope == ir.REGISTER and size > ir.LARGEST_TILE_BYTES
        scope = "local" if spills else buffer.scope  # so that it counts toward the stack budget
        wide = ir.Buffer(buffer.name, buffer.dtype, (buffer.size, const(lanes)), scope)
        return wide, lambda indices: [buffer.offset(indices), lane]

    moves = {s.buffer: move(s.buffer) for s in ir.statements(body) if isinstance(s, ir.Allocate)}
    return rebind(body, {}, moves) if moves else body
