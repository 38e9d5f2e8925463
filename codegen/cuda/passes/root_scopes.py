"""Puts all that outlives a kernel in global memory, whatever scope it was given."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

from te.errors import ScheduleError, ScheduleWarning, user_frame
from te.ir import stmt as ir
from te.ir.rebind import Move, rebind


def globalize_roots(function: ir.Function) -> ir.Function:
    stages = [buffer for buffer in _outside_kernels(function.body) if buffer.scope != "global"]
    for buffer in stages:
        problem = (
            f"{buffer.name} has the scope {buffer.scope}, which ends with a kernel, but it is "
            "computed at the root"
        )
        advice = f"Attach it with s[{buffer.name}].compute_at, inside a loop that is bound."
        if buffer.scope in (*ir.FRAGMENTS, ir.FRAGMENT):
            raise ScheduleError(f"{problem}. {advice}")
        message = f"{problem}, so it is kept in global memory. {advice}"
        warnings.warn(message, ScheduleWarning, stacklevel=user_frame()[1])
    passed = (each.target for each in function.parameters if isinstance(each.target, ir.Buffer))
    moves: dict[ir.Buffer, Move] = {
        buffer: (replace(buffer, scope="global"), list)
        for buffer in (*stages, *passed)
        if buffer.scope != "global"
    }
    if not moves:
        return function
    parameters = tuple(
        replace(each, target=moves[each.target][0])
        if isinstance(each.target, ir.Buffer) and each.target in moves
        else each
        for each in function.parameters
    )
    return replace(function, parameters=parameters, body=rebind(function.body, {}, moves))


def _outside_kernels(body: ir.Body) -> Iterator[ir.Buffer]:
    for stmt in body:
        if isinstance(stmt, ir.Allocate):
            yield stmt.buffer
        elif not isinstance(stmt, ir.Produce) or stmt.role.mapping == "host":
            yield from _outside_kernels(ir.children(stmt))
