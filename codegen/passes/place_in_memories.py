"""Gives each buffer in a `te.Memory` its place there, and checks that they all fit.

A = allocate(int8[16, 16], scope="memory.input")    ->    dma(512, &X[i, 0])
dma(&A[0, 0], &X[i, 0])
"""

import math
from dataclasses import replace

from te import dtypes
from te.arith.simplify_body import function_facts, simplify_body
from te.codegen import memory
from te.codegen.passes.virtual_threads import interleave_virtual_threads
from te.errors import ScheduleError
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Access, Address, Expr, integer
from te.ir.memories import Memory, is_closed
from te.ir.verify import verify

_CONCURRENT = {ir.LoopKind.PARALLEL, ir.LoopKind.VECTORIZED, *ir.BLOCKS, *ir.THREADS}


def place_in_memories(function: ir.Function) -> ir.Function:
    for parameter in function.parameters:
        if isinstance(scope := getattr(parameter.target, "scope", None), Memory):
            raise ScheduleError(
                f"{parameter.name} is given from outside, so it cannot lie in {scope.name}. "
                "Use s.cache_read or s.cache_write, and tensorize the copy."
            )
    if not _allocated(function.body):
        return function
    for buffer in _allocated(function.body):
        if isinstance(scope := buffer.scope, Memory) and integer(buffer.size) is None:
            raise ScheduleError(
                f"{buffer.name} has {buffer.size} elements, but {scope.name} needs a fixed size. "
                "Compute it at a loop over tiles."
            )
    _check_uses(function.body, None, None)
    body = interleave_virtual_threads(function.body)
    offsets: dict[ir.Buffer, Expr] = {}
    for scope in dict.fromkeys(x.scope for x in _allocated(body)):
        assert isinstance(scope, Memory)
        offsets |= _placed(body, scope)

    def offset(expr: Expr) -> Expr:
        if not isinstance(expr, Address) or not is_closed(expr.buffer.scope):
            return expr
        within = make.mul(expr.buffer.offset(expr.args), dtypes.itemsize(expr.buffer.dtype))
        return make.cast(make.add(offsets[expr.buffer], within), "int64")

    def change(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Allocate) and is_closed(stmt.buffer.scope):
            return ()
        return (ir.map_expressions(stmt, lambda x: walk.rewrite(x, offset)),)

    body = simplify_body(ir.transform(body, change), function_facts(function))
    return replace(function, body=verify("place_in_memories", function, body))


def _allocated(body: ir.Body) -> list[ir.Buffer]:
    buffers = (x.buffer for x in ir.statements(body) if isinstance(x, ir.Allocate))
    return [x for x in buffers if isinstance(x.scope, Memory)]


def _check_uses(body: ir.Body, stage: str | None, threads: ir.For | None) -> None:
    for stmt in body:
        if isinstance(stmt, ir.Allocate) and is_closed(stmt.buffer.scope) and threads:
            raise ScheduleError(
                f"{stmt.buffer.name} is inside {threads.var.name}, whose threads would share its "
                'memory. To overlap iterations, bind the loop to te.thread_axis("vthread").'
            )
        for expr in walk.memory_nodes(ir.expressions(stmt)):
            is_whole = isinstance(stmt, ir.CallPython) and any(expr is x for x in stmt.values)
            is_operand = isinstance(expr, Address) and not isinstance(stmt, ir.Prefetch)
            is_plain = isinstance(expr, Access) and (is_whole or not is_operand)
            if is_plain and is_closed((buffer := expr.payload).scope):
                raise ScheduleError(
                    f"{buffer.scope.name} allows only intrinsics, but {buffer.name} has a plain "
                    f"load or store. Tensorize the stage {stage}, in tiles that divide its loops."
                )
        is_threads = isinstance(stmt, ir.For) and stmt.kind in _CONCURRENT
        _check_uses(
            ir.children(stmt),
            stmt.name if isinstance(stmt, ir.Produce) else stage,
            stmt if isinstance(stmt, ir.For) and is_threads else threads,
        )


def _placed(body: ir.Body, scope: Memory) -> dict[ir.Buffer, Expr]:
    lives = memory.lifetimes(
        body, lambda x: x.scope == scope, lambda x: isinstance(x, ir.For | ir.While)
    )
    requests = {}
    for buffer, life in lives.items():
        itemsize = dtypes.itemsize(buffer.dtype)
        if repr(buffer.scope) != repr(scope):
            raise ScheduleError(f"Two memories have one name: {scope!r} and {buffer.scope!r}.")
        alignment = math.lcm(scope.alignment, itemsize)
        requests[buffer] = memory.Request(make.mul(buffer.size, itemsize), life, alignment)
    offsets, total = memory.place(requests)
    if int(total) > scope.capacity:
        sizes = ", ".join(f"{x.name} {int(request.size)}" for x, request in requests.items())
        raise ScheduleError(
            f"{scope.name} holds {scope.capacity} bytes, and the schedule needs {int(total)} "
            f"({sizes}). Use smaller tiles, or fewer virtual threads."
        )
    return offsets
