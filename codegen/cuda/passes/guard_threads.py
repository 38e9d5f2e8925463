"""Gives every bound loop the extent of the launch, and guards the threads that have no work.

    for i in threadIdx.x(16):            for i in threadIdx.x(18):
        fill the halo, with 18    ->         fill the halo, with 18
        B[i] = ...                           if i < 16: B[i] = ...

Along an axis that a stage does not bind, all threads would store the same values, so only the
first does. Tensor cores need a whole warp there, and the first warp does.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from te.arith.facts import Facts
from te.arith.form import Form, form_of
from te.arith.simplify import maximum, proves, simplify
from te.codegen.cuda.geometry import BLOCK, GRID, Geometry
from te.errors import ScheduleError
from te.ir import make
from te.ir import stmt as ir
from te.ir.divergence import guard_except, holds
from te.ir.expr import ONE, TRUE, ZERO, Expr
from te.ir.rebind import rebind
from te.ir.stmt import LoopKind
from te.targets import gpus
from te.tir.wmma import operation_of


def uses_tensor_cores(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Evaluate) and operation_of(stmt.value) is not None


def find_geometry(kernel: ir.Produce, facts: Facts, is_known: Callable[[Expr], bool]) -> Geometry:
    """The block is as large as the largest stage needs. The host can evaluate what `is_known`."""
    found: dict[LoopKind, Form] = {}
    for loop in ir.statements(kernel.body):
        if isinstance(loop, ir.For) and loop.kind in GRID + BLOCK:
            if not is_known(loop.end) and kernel.role.mapping == "written":
                raise ScheduleError(
                    f"In {kernel.name}, the host must compute {loop.end}, the extent of "
                    f"{loop.kind.value}, before the launch. It may use sizes, integer scalars, "
                    "+ - * // %, min, max and conditions. Open more threads, and guard them."
                )
            if not is_known(loop.end):
                raise ScheduleError(
                    f"In {kernel.name}, {loop.var.name} is bound to {loop.kind.value}, but its "
                    f"extent {loop.end} is not known at the launch. Split it by a constant, and "
                    "bind that piece."
                )
            # An empty reduction still needs a thread to store its result.
            least = found.get(loop.kind, Form(None, int(loop.kind in BLOCK)))
            found[loop.kind] = maximum(least, form_of(loop.end), facts)
    extents = {kind: found[kind].expr() if kind in found else ONE for kind in GRID + BLOCK}
    if holds(kernel.body, uses_tensor_cores):
        warps = make.ceildiv(extents[LoopKind.THREAD_X], gpus.WARP_SIZE)
        extents[LoopKind.THREAD_X] = simplify(make.mul(warps, gpus.WARP_SIZE), facts)
    return Geometry(extents)


def guard_threads(kernel: ir.Produce, geometry: Geometry, facts: Facts) -> ir.Body:
    def change(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.For) and stmt.kind in geometry.extents:
            return _widened(stmt, geometry.extents[stmt.kind], facts)
        if not isinstance(stmt, ir.Produce):
            return (stmt,)
        if any(buffer.scope in ir.SHARED for buffer in stmt.role.outputs):
            stmt = _with_one_writer(stmt, geometry)
        return (replace(stmt, body=ir.transform(stmt.body, by_hardware_name)),)

    def by_hardware_name(stmt: ir.Stmt) -> ir.Body:
        """One variable for each axis serves all the attached stages."""
        if isinstance(stmt, ir.For) and stmt.kind in BLOCK:
            return rebind(stmt.body, {stmt.var: geometry.indices[stmt.kind]}, {})
        return (stmt,)

    if kernel.role.mapping != "written":
        _check_warps(kernel)
    kernel = replace(kernel, body=ir.transform(kernel.body, change))
    body = (kernel if kernel.role.mapping == "written" else _with_one_writer(kernel, geometry)).body
    for kind, var in geometry.indices.items():
        body = (ir.For(var, ZERO, geometry.extents[kind], kind, body),)
    return body


def _ignores(kind: LoopKind, stmt: ir.Stmt) -> bool:
    """Whether the threads that a guard on this axis turns away must run `stmt` all the same."""
    if isinstance(stmt, ir.Produce):
        return kind in stmt.role.spans
    return isinstance(stmt, ir.AllReduce | ir.Barrier)


def _widened(loop: ir.For, extent: Expr, facts: Facts) -> ir.Body:
    if proves(make.le(extent, loop.end), facts):
        return (loop,)
    body = guard_except(make.lt(loop.var, loop.end), loop.body, partial(_ignores, loop.kind))
    # The body was simplified on the assumption that the loop runs.
    runs = simplify(make.lt(0, loop.end), facts)
    return ir.guarded(runs, (replace(loop, end=extent, body=body),))


def _own_statements(body: ir.Body) -> Iterator[ir.Stmt]:
    for stmt in body:
        if not isinstance(stmt, ir.Produce):
            yield stmt
            yield from _own_statements(ir.children(stmt))


def _with_one_writer(stage: ir.Produce, geometry: Geometry) -> ir.Produce:
    own, body = list(_own_statements(stage.body)), stage.body
    reduced = {stmt.axis for stmt in own if isinstance(stmt, ir.AllReduce)}
    bound = {stmt.kind for stmt in own if isinstance(stmt, ir.For)}
    first: list[Expr] = []
    for kind in BLOCK:
        index, extent = geometry.indices[kind], geometry.extents[kind]
        condition = make.eq(index, 0)
        if kind is LoopKind.THREAD_X and any(map(uses_tensor_cores, own)):
            one_warp = extent is make.index(gpus.WARP_SIZE)
            condition = TRUE if one_warp else make.lt(index, gpus.WARP_SIZE)
        if extent is not ONE and kind in reduced:
            first.append(condition)
        elif extent is not ONE and kind not in bound:
            body = guard_except(condition, body, partial(_ignores, kind))

    def guard_store(stmt: ir.Stmt) -> ir.Body:
        stores = isinstance(stmt, ir.Store) and stmt.target.buffer in stage.role.outputs
        return ir.guarded(make.all_of(first) if stores else TRUE, (stmt,))

    return replace(stage, body=ir.transform(body, guard_store) if first else body)


def _check_warps(stmt: ir.Stmt, lane: ir.For | None = None, stage: str = "") -> None:
    """Refuses a tensor-core operation that the lanes of a warp would not run as one."""
    if isinstance(stmt, ir.Produce):
        lane, stage = None if LoopKind.THREAD_X in stmt.role.spans else lane, stmt.name
    elif isinstance(stmt, ir.For) and stmt.kind is LoopKind.THREAD_X:
        lane = stmt
    elif lane is not None and uses_tensor_cores(stmt):
        raise ScheduleError(
            f"{stage} uses tensor cores inside the loop {lane.var.name}, which is bound to "
            "threadIdx.x. That axis holds the 32 lanes of a warp, which work on one tile together. "
            "Bind the loops over tiles to threadIdx.y and threadIdx.z."
        )
    for child in ir.children(stmt):
        _check_warps(child, lane, stage)
