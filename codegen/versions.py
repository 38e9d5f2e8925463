"""Joins functions of one computation into one, which chooses among them by its sizes.

    first.C:   if n <= 8: ...
    second.C:  if not n <= 8: ...

Each stage stays at the root, so the versions share their memory as stages do.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import TRUE, Expr, integer
from te.ir.rebind import Move, rebind


def join_versions(versions: Sequence[tuple[Expr, ir.Function]]) -> ir.Function:
    """A call runs the first version whose condition holds. That of the last must always hold.

    A version that needs a constant in another layout than the last is left out, so that weights
    are held once.
    """
    general = versions[-1][1]
    checks = [stmt for stmt in general.body if isinstance(stmt, ir.If)]
    body: list[ir.Stmt] = [*checks]
    is_open: Expr = TRUE
    for condition, function in versions:
        if (moves := _onto(function, general)) is not None:
            stages = tuple(stmt for stmt in function.body if not isinstance(stmt, ir.If))
            body += _only_if(make.all_of([is_open, condition]), stages, moves)
            is_open = make.all_of([is_open, make.negate(condition)])
    return replace(general, body=tuple(body))


def _onto(function: ir.Function, general: ir.Function) -> dict[ir.Buffer, Move] | None:
    """Moves from the parameters of one function to those of the other, if it has them all."""
    if function is general:
        return {}

    def by_meaning(of: ir.Function) -> dict[object, ir.Buffer]:
        return {
            (of.meanings.get(x.target) or id(of.constants.get(x.target, x.target)),)
            if x.role == "constant"
            else n: x.target
            for n, x in enumerate(of.parameters)
            if isinstance(x.target, ir.Buffer)
        }

    own, theirs = by_meaning(function), by_meaning(general)
    return (
        {x: (theirs[key], list) for key, x in own.items()} if own.keys() <= theirs.keys() else None
    )


def _only_if(condition: Expr, stages: ir.Body, moves: dict[ir.Buffer, Move]) -> Iterator[ir.Stmt]:
    if condition is TRUE:
        yield from stages
        return
    # Where another version runs, the buffers of this one take no memory.
    for buffer in (x.buffer for x in ir.statements(stages) if isinstance(x, ir.Allocate)):
        if integer(buffer.size) is None:
            shape = make.select(condition, buffer.shape[0], 0), *buffer.shape[1:]
            moves[buffer] = replace(buffer, shape=shape), list
    guard = functools.partial(ir.guarded, condition)
    for stmt in rebind(stages, {}, moves):
        yield ir.map_bodies(stmt, guard)
