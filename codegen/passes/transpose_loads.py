"""Reads a tile along its contiguous axis and transposes it in registers, in place of gathers.

    for i in unrolled(8):               for j in unrolled(8):
        for j in vectorized(8):             for i in vectorized(8): tile[j, i] = A[j, i]
            B[i, j] = A[j, i]     ->    transpose(tile)
                                        for i in unrolled(8):
                                            for j in vectorized(8): B[i, j] = tile[i, j]

The tile is read whatever guards the load had, as far as it lies in its buffer.
"""

import math

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import Form, form_of
from te.arith.simplify import simple_form
from te.arith.simplify_body import inside, transform_with_facts
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Expr, Load, Var, const, integer, load
from te.ir.stmt import LoopKind

# Up to this stride a load is one wide load and a shuffle.
_WIDEST_STRIDE = 4
_LARGEST_TILE = 1024


def transpose_loads(body: ir.Body, facts: Facts, vector_bytes: int) -> ir.Body:
    def change(stmt: ir.Stmt, known: Facts) -> ir.Body:
        if isinstance(stmt, ir.For) and stmt.kind is LoopKind.UNROLLED and stmt.begin is ZERO:
            return _transposed(stmt, known, vector_bytes)
        return (stmt,)

    kinds = {stmt.kind for stmt in ir.statements(body) if isinstance(stmt, ir.For)}
    has_tiles = {LoopKind.UNROLLED, LoopKind.VECTORIZED} <= kinds
    return transform_with_facts(body, facts, change) if has_tiles else body


def _unguarded(body: ir.Body) -> ir.Body:
    while len(body) == 1 and isinstance(body[0], ir.If) and not body[0].otherwise:
        body = body[0].body
    return body


def _transposed(rows: ir.For, facts: Facts, vector_bytes: int) -> ir.Body:
    lanes, *others = _unguarded(rows.body) or (None,)
    if others or not isinstance(lanes, ir.For) or lanes.kind is not LoopKind.VECTORIZED:
        return (rows,)
    # A reduction inside the lanes ends in a store too.
    store = next(reversed(_unguarded(lanes.body)), None)
    height, width = integer(rows.end) or 0, integer(lanes.end) or 0
    if not isinstance(store, ir.Store) or min(height, width) < 3:
        return (rows,)
    inner = list(ir.statements(lanes.body))
    if any(isinstance(stmt, ir.Let | ir.Evaluate | ir.CallPython) for stmt in inner):
        return (rows,)
    written = {stmt.target.buffer for stmt in inner if isinstance(stmt, ir.Store)}
    known = inside(inside(facts, rows), lanes)
    before: list[ir.Stmt] = []
    replacements: dict[int, Expr] = {}
    for item in walk.memory_nodes([store.value]):
        if not isinstance(item, Load) or item.buffer in written:
            continue
        offset = simple_form(item.buffer.offset(item.args), known)
        if offset.slope(rows.var) != 1 or offset.expr().reads_memory:
            continue
        stride = offset.slope(lanes.var)
        block = min(
            vector_bytes // dtypes.itemsize(item.type),
            8,
            1 << (min(height, width) - 1).bit_length(),
        )
        padded = [-(-extent // block) * block for extent in (width, height)]
        if (stride is not None and abs(stride) <= _WIDEST_STRIDE) or math.prod(
            padded
        ) > _LARGEST_TILE:
            continue
        tile = ir.Buffer(
            f"{item.buffer.name}.tile", item.type, (const(math.prod(padded)),), ir.REGISTER
        )
        before += _fill(tile, item.buffer, offset, lanes, rows.var, padded[1])
        before.append(ir.Transpose(load(tile, [ZERO]), padded[0], padded[1], block))
        replacements[item.serial] = load(tile, [make.add(make.mul(rows.var, padded[0]), lanes.var)])
    changed = ir.transform_expressions((rows,), lambda expr: walk.replace(expr, replacements))
    return (*before, *changed) if before else (rows,)


def _fill(
    tile: ir.Buffer, source: ir.Buffer, offset: Form, lanes: ir.For, along: Var, length: int
) -> ir.Body:
    """Row `n` of the tile gets what lane `n` reads, and more up to the tile's padded length."""
    row, column = Var(lanes.var.name), Var(along.name)
    place = walk.substitute(offset.expr(), {lanes.var: row, along: column})
    exists = make.within(place, 0, source.size)
    value = make.select(exists, load(source, [place]), const(0, source.dtype))
    target = load(tile, [(form_of(row) * length + form_of(column)).expr()])
    vector = ir.For(column, ZERO, const(length), LoopKind.VECTORIZED, (ir.Store(target, value),))
    return ir.Allocate(tile), ir.For(row, ZERO, lanes.end, LoopKind.UNROLLED, (vector,))
