"""Decides where each buffer lives: on the stack, or at an offset in the call's workspace.

The workspace has a shared part, and then one part for each thread, which holds what is
allocated inside parallel loops. The kernels that a host program calls take turns with the rest.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from te import dtypes
from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.codegen import memory
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import ZERO, Const, Expr, Var, const, integer

ALIGNMENT = 64
_GPU_ALIGNMENT = 128  # which the maps of Hopper's copy engine need
_LARGEST_ON_STACK = 4 << 10
# For each root stage, and again for what lies between them. A thread's stack may be small.
_STACK_BUDGET = 12 << 10
# No allocation succeeds at this size, and sums of it do not overflow.
_TOO_LARGE = 1 << 50
_SHARED, _PRIVATE = Var("shared"), Var("private")  # stand for offsets that are not planned yet


class Plan(NamedTuple):
    body: ir.Body
    offsets: tuple[ir.Let, ...]  # come first, and define what `body` uses
    own_bytes: Expr  # of the shared part, without what called kernels need
    shared_bytes: Expr
    bytes_per_thread: Expr
    worker: Var  # the number of the thread, inside a parallel loop


def plan_memory(
    body: ir.Body, facts: Facts, is_host_program: bool = False, on_gpu: bool = False
) -> Plan:
    """A host program never reads its buffers, which may be on a GPU, so none is on the stack."""
    budget = -1 if is_host_program else _STACK_BUDGET
    body = _choose_places(body, _SHARED, [budget], budget)
    statements = list(ir.statements(body))
    placed = [x for x in statements if isinstance(x, ir.Allocate) and x.offset is not None]
    wanted = {stmt.buffer for stmt in placed}
    # A stage is a function whose buffers are `noalias`, so no two of them may share memory.
    is_atomic: Callable[[ir.Stmt], bool] = _is_loop if is_host_program else lambda _: True
    lives = memory.lifetimes(body, wanted.__contains__, is_atomic) if placed else {}
    step = _GPU_ALIGNMENT if on_gpu else 1
    shared, private = (
        memory.place(
            {
                x.buffer: memory.Request(
                    _bytes(x.buffer, facts), lives[x.buffer], step, integer(x.offset)
                )
                for x in placed
                if x.offset is not None and (x.offset is _PRIVATE) == is_private
            }
        )
        for is_private in (False, True)
    )
    worker, lets = Var("worker"), dict[int, ir.Let]()
    calls = [stmt.workspace for stmt in statements if isinstance(stmt, ir.CallKernel)]
    if on_gpu and any(needs[0] is not ZERO for needs in calls):
        shared = shared._replace(total=make.mul(make.ceildiv(shared.total, step), step))

    def named(value: Expr) -> Expr:
        if isinstance(value, Const):
            return value
        return lets.setdefault(value.serial, ir.Let(Var("offset"), value)).var

    def change(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.CallKernel):
            stmt = replace(stmt, workspace_offset=named(shared.total))
        elif isinstance(stmt, ir.Allocate) and stmt.offset is _PRIVATE:
            own = make.add(named(shared.total), make.mul(worker, named(private.total)))
            stmt = ir.Allocate(stmt.buffer, make.add(own, named(private.offsets[stmt.buffer])))
        elif isinstance(stmt, ir.Allocate) and stmt.offset is _SHARED:
            stmt = ir.Allocate(stmt.buffer, named(shared.offsets[stmt.buffer]))
        return (stmt,)

    body = ir.transform(body, change) if placed else body
    return Plan(
        body,
        tuple(lets.values()),
        shared.total,
        make.add(shared.total, memory.largest(needs[0] for needs in calls)),
        make.add(private.total, memory.largest(needs[1] for needs in calls)),
        worker,
    )


def _is_loop(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.For | ir.While)


def _choose_places(body: ir.Body, part: Var, stack: list[int], renewed: int | None) -> ir.Body:
    """Marks what is not on the stack with its part of the workspace."""
    result: list[ir.Stmt] = []
    for stmt in body:
        if not isinstance(stmt, ir.Allocate):
            is_parallel = isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.PARALLEL
            inner = functools.partial(
                _choose_places,
                part=_PRIVATE if is_parallel else part,
                stack=stack if renewed is None else [renewed],
                renewed=None,
            )
            stmt = ir.map_bodies(stmt, inner)
        elif stmt.offset is None and stmt.buffer.scope != ir.REGISTER:
            size = integer(_bytes(stmt.buffer, Facts())) if not stmt.buffer.size.args else None
            if size is not None and size <= min(_LARGEST_ON_STACK, stack[0]):
                stack[0] -= size
            else:
                stmt = ir.Allocate(stmt.buffer, part)
        result.append(stmt)
    return tuple(result)


def _bytes(buffer: ir.Buffer, facts: Facts) -> Expr:
    sizes = [make.maximum(extent, ZERO) for extent in buffer.shape]
    exact = make.mul(make.maximum(buffer.size, 0), dtypes.itemsize(buffer.dtype))
    rounded = simplify(make.mul(make.ceildiv(exact, ALIGNMENT), ALIGNMENT), facts)
    if isinstance(rounded, Const):
        return const(min(rounded.value, 1 << 60))
    estimate: Expr = const(1, "float64")
    for size in sizes:
        estimate = make.apply("mul", estimate, make.cast(simplify(size, facts), "float64"))
    return make.select(make.lt(estimate, const(_TOO_LARGE, "float64")), rounded, _TOO_LARGE)
