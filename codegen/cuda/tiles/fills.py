"""Has all the threads of a block fill a shared tile, 16 bytes at a time along its rows."""

import math
from typing import NamedTuple

from te import dtypes
from te.codegen.cuda.tiles.registers import unrolled
from te.codegen.cuda.tiles.spreads import perfect_nest
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import ZERO, Expr, Var, integer
from te.ir.layouts import CHUNK_BYTES
from te.ir.rebind import rebind


class Fill(NamedTuple):
    loops: list[ir.For]
    store: ir.Store


def as_fill(stmt: ir.Stmt) -> Fill | None:
    """A shared stage that the schedule has left as plain loops of constant extents."""
    if (
        not isinstance(stmt, ir.Produce)
        or len(stmt.body) != 1
        or not isinstance(stmt.body[0], ir.For)
    ):
        return None
    loops, (store, *others) = perfect_nest(stmt.body[0])
    is_plain = all(
        x.kind is ir.LoopKind.SERIAL and x.begin is ZERO and integer(x.end) for x in loops
    )
    if others or not is_plain or not isinstance(store, ir.Store):
        return None
    is_map = all(loop.var in store.target.variables for loop in loops)
    return Fill(loops, store) if is_map and store.target.buffer.scope in ir.SHARED else None


def share_fills(body: ir.Body, threads: int) -> ir.Body:
    def change(stmt: ir.Stmt) -> ir.Body:
        fill = as_fill(stmt)
        return (ir.map_bodies(stmt, lambda _: _by_threads(fill, threads)) if fill else stmt,)

    return ir.transform(body, change)


def _by_threads(fill: Fill, threads: int) -> ir.Body:
    *extents, columns = (int(loop.end) for loop in fill.loops)
    lanes = math.gcd(columns, CHUNK_BYTES // dtypes.itemsize(fill.store.target.type))
    chunks, count = columns // lanes, math.prod(extents) * columns // lanes
    turn, thread, lane = Var("turn"), Var("thread"), Var("lane")
    number = rest = make.add(make.mul(turn, threads), thread)
    places: list[Expr] = []
    for extent in reversed([*extents, chunks][1:]):
        places.insert(0, make.floormod(rest, extent))
        rest = make.floordiv(rest, extent)
    *rows, chunk = rest, *places
    values = [*rows, make.add(make.mul(chunk, lanes), lane)]
    store = rebind((fill.store,), dict(zip((x.var for x in fill.loops), values, strict=True)), {})
    vector = ir.For(lane, ZERO, make.index(lanes), ir.LoopKind.VECTORIZED, store)
    turns = unrolled(turn, -(-count // threads), ir.If(make.lt(number, count), (vector,)))
    return (ir.For(thread, ZERO, make.index(threads), ir.LoopKind.THREAD_X, (turns,)),)
