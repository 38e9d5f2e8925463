"""Rounds a register tile's lanes up to whole vectors, and masks the extra ones.

    T = allocate([13])                T = allocate([16])
    for j in vectorized(13):    ->    for j in vectorized(16):
        T[j] += ...                       if j < 13: T[j] += ...

LLVM carries a vector of 13 lanes through a loop as 13 scalars.
"""

from dataclasses import replace

from te.arith.form import margin
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Access, const, integer
from te.ir.rebind import Move, rebind


def pad_tiles(body: ir.Body, vector_bytes: int) -> ir.Body:
    shapes: dict[ir.Buffer, list[int]] = {}

    def change(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.For) or stmt.kind is not ir.LoopKind.VECTORIZED:
            return (stmt,)
        lanes = integer(stmt.end) or 1
        step = min(vector_bytes // 4, 1 << (lanes - 1).bit_length())
        padded = -(-lanes // step) * step
        if padded == lanes or padded > ir.WIDEST_VECTOR or stmt.begin is not ZERO:
            return (stmt,)
        nodes = walk.memory_nodes(ir.all_expressions(stmt.body))
        tiles = (x for x in nodes if isinstance(x, Access) and x.buffer.scope == ir.REGISTER)
        places = [
            (x.buffer, n) for x in tiles for n, index in enumerate(x.args) if index is stmt.var
        ]
        for buffer, dimension in places:
            shapes.setdefault(buffer, [int(x) for x in buffer.shape])[dimension] = padded
        guarded = (ir.If(make.lt(stmt.var, lanes), stmt.body),)
        return (replace(stmt, end=const(padded), body=guarded) if places else stmt,)

    changed = ir.transform(body, change)
    moves: dict[ir.Buffer, Move] = {
        buffer: (replace(buffer, shape=tuple(map(const, shape))), list)
        for buffer, shape in shapes.items()
    }
    return rebind(changed, {}, moves) if moves else body


def narrow_tails(body: ir.Body, vector_bytes: int) -> ir.Body:
    """Drops the half of a vector loop in which a constant guard leaves no lane on."""

    def change(stmt: ir.Stmt) -> ir.Body:
        if not (isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.VECTORIZED and stmt.body):
            return (stmt,)
        guard, *others = stmt.body
        if others or not isinstance(guard, ir.If) or guard.otherwise:
            return (stmt,)
        forms = (margin(part) for part in make.conjuncts(guard.condition))
        counts = [x.constant + 1 for x in forms if x is not None and x.terms == {stmt.var: -1}]
        lanes, needed = int(stmt.end), max(min(counts, default=ir.WIDEST_VECTOR), vector_bytes // 4)
        while lanes % 2 == 0 and lanes // 2 >= needed:
            lanes //= 2
        is_own = any(isinstance(x, ir.Allocate) for x in ir.statements(stmt.body))
        return (stmt if is_own else replace(stmt, end=const(lanes)),)

    return ir.transform(body, change)
