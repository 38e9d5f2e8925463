"""Moves the arrays that a thread cannot hold to global memory, with a part for each thread.

A thread's own arrays must have constant sizes, and the hardware limits their total.
"""

from dataclasses import replace

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import form_of
from te.codegen.cuda.geometry import BLOCK, GRID, Geometry
from te.ir import make
from te.ir import stmt as ir
from te.ir.rebind import Move, rebind

# The driver reserves this much for every thread that the GPU can hold, whatever is launched.
_MOST_LOCAL_BYTES = 16 << 10


def place_private(
    body: ir.Body, geometry: Geometry, facts: Facts
) -> tuple[ir.Body, list[ir.Buffer]]:
    """Also returns the global buffers that the kernel then needs."""
    moves: dict[ir.Buffer, Move] = {}
    budget: float = _MOST_LOCAL_BYTES
    for stmt in ir.statements(body):
        if isinstance(stmt, ir.Allocate) and stmt.buffer.scope not in (*ir.SHARED, *ir.FRAGMENTS):
            buffer = stmt.buffer
            most = facts.limits(form_of(buffer.size))[1]
            fits = most * dtypes.itemsize(buffer.dtype) <= budget
            if fits:
                budget -= most * dtypes.itemsize(buffer.dtype)
                moves[buffer] = _in_thread(buffer, int(most))
            else:
                moves[buffer] = _in_global(buffer, geometry)
    outside = [buffer for buffer, _ in moves.values() if buffer.scope == "global"]

    def without_allocation(stmt: ir.Stmt) -> ir.Body:
        return () if isinstance(stmt, ir.Allocate) and stmt.buffer in outside else (stmt,)

    return ir.transform(rebind(body, {}, moves), without_allocation), outside


def _in_thread(buffer: ir.Buffer, size: int) -> Move:
    flat = replace(buffer, shape=(make.index(max(size, 1)),), scope="local", alignments=())
    return flat, lambda indices: [buffer.offset(indices)]


def _in_global(buffer: ir.Buffer, geometry: Geometry) -> Move:
    axes = BLOCK + GRID
    parts = ir.Buffer(buffer.name, buffer.dtype, (geometry.count(axes), buffer.size))
    return parts, lambda indices: [geometry.position(axes), buffer.offset(indices)]
