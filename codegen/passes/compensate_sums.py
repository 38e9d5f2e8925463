"""Keeps long float32 sums from drifting, whatever their schedule.

An accumulator in a register takes a block of terms, and is then emptied into a total by Kahan's
compensated addition. One in memory takes each of its terms by that addition.

    tile = 0                      tile = total = error = 0
    for k in range(n):     ->     for block in range(0, n, 128):
        tile += A[k]                  if block > 0: total, error = kahan(tile); tile = 0
                                      for k in range(block, min(block + 128, n)): tile += A[k]
                                  tile = total + (tile - error)

Where the length is symbolic, a test of it picks between the old statements and the new.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.interval import Relaxer
from te.arith.simplify import simplify
from te.dtypes import INDEX
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import FALSE, TRUE, ZERO, Access, Expr, Var, const, integer, load
from te.ir.stmt import LoopKind

# The error of so many additions is at most 128 * 2**-25, or 4e-6, of the sum of the magnitudes.
BLOCK = 128
# A tile of a matrix product is bound by its arithmetic, and would feel every further addition. It
# is left alone up to so many terms, and so is a run of a length that is fixed for the cache.
LONG_PRODUCT, _CACHE_BLOCK = 1 << 15, 1024
_LEAST_REUSE = 16  # the rows times the columns of such a tile
_MOST_REGISTERS = 256  # of a GPU thread
_UNKNOWN = 1 << 40  # stands for the length of a loop that data decides
_ZERO = const(0, "float32")
_TILE_KINDS = (LoopKind.UNROLLED, LoopKind.VECTORIZED)


class _Loop(NamedTuple):
    stmt: ir.For
    most: Expr  # iterations, in terms of the kernel's sizes
    reduces: bool


class _Sum(NamedTuple):
    store: ir.Store
    loops: tuple[_Loop, ...]  # of its stage, around it
    own: tuple[_Loop, ...]  # the reduction loops among them that its accumulator outlives


@dataclass
class _Additions:
    """What a reduction loop gets."""

    before: list[ir.Stmt] = field(default_factory=list)
    after: list[ir.Stmt] = field(default_factory=list)
    emptying: list[ir.Stmt] = field(default_factory=list)  # between two blocks
    period: int = 0  # iterations in a block
    nest: Sequence[_Loop] = ()  # the reduction loops, down to this one
    is_long: Expr = FALSE

    def in_blocks(self, loop: ir.For) -> ir.For:
        position = make.floormod(_iteration(self.nest), self.period)
        # Attached stages make a test cheap, and may be pipelined across the iterations.
        if _has_stages(loop) or loop.kind is LoopKind.UNROLLED:
            is_due = make.all_of([self.is_long, make.eq(position, 0)])
            return replace(loop, body=(*ir.guarded(is_due, tuple(self.emptying)), *loop.body))
        block, extent = Var(f"{loop.var.name}.block"), make.sub(loop.end, loop.begin)
        start = make.add(loop.begin, make.mul(block, self.period))
        end = make.minimum(loop.end, make.add(start, self.period))
        # A short loop takes several runs to fill a block.
        is_full = make.lt(walk.substitute(position, {loop.var: loop.begin}), extent)
        is_due = make.any_of([make.lt(0, block), is_full if self.nest[1:] else FALSE])
        body = ir.If(is_due, tuple(self.emptying)), replace(loop, begin=start, end=end)
        return ir.For(block, ZERO, make.ceildiv(extent, self.period), LoopKind.SERIAL, body)


def _has_stages(loop: ir.For) -> bool:
    return any(isinstance(stmt, ir.Produce) for stmt in ir.statements(loop.body))


def compensate_sums(body: ir.Body, facts: Facts) -> ir.Body:
    has_sums = any(isinstance(x, ir.Store) and _is_accumulation(x) for x in ir.statements(body))
    return _visit(body, Relaxer({}, facts), {}, is_root=True) if has_sums else body


def _visit(
    body: ir.Body,
    ranges: Relaxer,
    errors: dict[ir.Buffer, list[ir.Buffer]],
    is_root: bool = False,
) -> ir.Body:
    """`errors` collects, for each accumulator in memory, the buffers to allocate beside it."""
    result: list[ir.Stmt] = []
    for stmt in body:
        inner = _inside(ranges, stmt)
        stmt = ir.map_bodies(stmt, lambda nested: _visit(nested, inner, errors))  # noqa: B023
        ranges = inner if isinstance(stmt, ir.Let) else ranges
        result.append(_Stage(stmt, ranges, errors).run() if isinstance(stmt, ir.Produce) else stmt)
    placed: list[ir.Stmt] = []
    for stmt in result:
        if isinstance(stmt, ir.Allocate):
            placed += map(ir.Allocate, errors.pop(stmt.buffer, ()))
        placed.append(stmt)
    # Those that are left belong to the kernel's own outputs.
    left = [buffer for each in errors.values() for buffer in each] if is_root else []
    first = next((n for n, stmt in enumerate(placed) if not _is_check(stmt)), 0) if left else 0
    return (*placed[:first], *map(ir.Allocate, left), *placed[first:])


def _is_check(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.If) and all(isinstance(x, ir.Abort) for x in stmt.body)


def _inside(ranges: Relaxer, stmt: ir.Stmt) -> Relaxer:
    if isinstance(stmt, ir.For):
        begin, extent = stmt.begin, make.sub(stmt.end, stmt.begin)
    elif isinstance(stmt, ir.Let) and stmt.var.type == INDEX:
        begin, extent = stmt.value, make.index(1)
    else:
        return ranges
    inner = Relaxer(ranges.ranges, ranges.facts)
    inner.relax(stmt.var, begin, extent)
    return inner


def _find_sums(
    body: ir.Body,
    spatial: frozenset[Var],
    ranges: Relaxer,
    loops: tuple[_Loop, ...],
    depths: dict[ir.Buffer, int],
) -> Iterator[_Sum]:
    """`depths` has the number of loops around each allocation."""
    for stmt in body:
        inner = loops
        if isinstance(stmt, ir.Allocate):
            depths[stmt.buffer] = len(loops)
        elif isinstance(stmt, ir.Store) and _is_accumulation(stmt):
            own = loops[depths.get(stmt.target.buffer, 0) :]
            yield _Sum(stmt, loops, tuple(loop for loop in own if loop.reduces))
        elif isinstance(stmt, ir.For) and stmt.kind not in ir.BOUND:
            high = ranges.of(form_of(stmt.end) - form_of(stmt.begin)).high
            most = make.index(_UNKNOWN) if high is None else high.expr()
            if any(x.type not in (INDEX, "bool") for x in walk.postorder([most])):
                most = make.index(_UNKNOWN)
            inner = (*loops, _Loop(stmt, most, stmt.var not in spatial))
        if isinstance(stmt, ir.Let):
            ranges = _inside(ranges, stmt)
        elif not isinstance(stmt, ir.Produce) and (children := ir.children(stmt)):
            yield from _find_sums(children, spatial, _inside(ranges, stmt), inner, depths)


def _is_accumulation(store: ir.Store) -> bool:
    return store.value.op == "accumulate" and store.value.type == "float32"


def _kahan(total: Access, error: Access, term: Expr) -> ir.Body:
    corrected, new = Var("term", "float32"), Var("sum", "float32")
    lost = make.sub(make.sub(new, total), corrected)
    # Beside an infinity the error is NaN, which must not get into the sum.
    is_finite = make.lt(make.apply("abs", lost), const(math.inf, "float32"))
    return (
        ir.Let(corrected, make.sub(term, error)),
        ir.Let(new, make.add(total, corrected)),
        ir.Store(error, make.select(is_finite, lost, _ZERO)),
        ir.Store(total, new),
    )


class _Stage:
    def __init__(
        self, stage: ir.Produce, ranges: Relaxer, errors: dict[ir.Buffer, list[ir.Buffer]]
    ) -> None:
        self.stage, self.facts, self.errors = stage, ranges.facts, errors
        self.sums = list(_find_sums(stage.body, stage.role.spatial, ranges, (), {}))
        self.is_product = any(map(self.is_matrix_tile, self.sums))
        self.additions: dict[Var, _Additions] = defaultdict(_Additions)
        self.in_memory: dict[ir.Buffer, tuple[ir.Buffer, Expr]] = {}

    def limit(self, loops: Sequence[_Loop]) -> float:
        return math.prod(max(self.facts.limits(form_of(loop.most))[1], 1) for loop in loops)

    def exceeds(self, loops: Sequence[_Loop], count: int) -> Expr:
        if any(integer(loop.most) == _UNKNOWN for loop in loops):
            return TRUE
        return simplify(make.lt(count, make.product(loop.most for loop in loops)), self.facts)

    def is_matrix_tile(self, found: _Sum) -> bool:
        term = found.store.value.args[1]
        first = next((n for n, loop in enumerate(found.loops) if loop.reduces), len(found.loops))
        spatial = [loop for loop in found.loops[first:] if not loop.reduces]
        reuses = [
            self.limit([loop for loop in spatial if loop.stmt.var not in factor.variables])
            for factor in term.args
        ]
        return term.op == "mul" and min(reuses) > 1 and math.prod(reuses) >= _LEAST_REUSE

    def is_long(self, found: _Sum) -> Expr:
        if self.limit(found.own) <= BLOCK:
            return FALSE
        if not self.is_product:
            return self.exceeds(found.own, BLOCK)
        # Each term of an outer sum is a block of the inner one's, so the deepest counts them all.
        nests = ([loop for loop in each.loops if loop.reduces] for each in self.sums)
        condition = self.exceeds(max(nests, key=len), LONG_PRODUCT)
        return FALSE if condition.args and self.limit(found.own) <= _CACHE_BLOCK else condition

    def run(self) -> ir.Produce:
        for found in () if self.stage.role.is_rearranged else self.sums:
            is_long, buffer = self.is_long(found), found.store.target.buffer
            if is_long is FALSE:
                continue
            is_small = 0 < (integer(buffer.size) or 0) <= _MOST_REGISTERS
            in_thread = self.stage.role.mapping == "bound" and buffer.scope == "local" and is_small
            if buffer.scope == ir.REGISTER or in_thread:
                self.in_blocks(found, is_long)
            else:
                shape = [make.select(is_long, extent, 0) for extent in buffer.shape[:1]]
                error = replace(
                    buffer, name=f"{buffer.name}.error", shape=(*shape, *buffer.shape[1:])
                )
                self.in_memory[buffer] = error, is_long
                self.errors.setdefault(buffer, []).append(error)
        if not (self.additions or self.in_memory):
            return self.stage
        role = self.stage.role
        outputs = (self.in_memory[x][0] for x in role.outputs if x in self.in_memory)
        role = replace(role, outputs=(*role.outputs, *outputs))
        body = self.rewritten(self.stage.body)
        return replace(self.stage, body=ir.transform(body, self.with_errors), role=role)

    def with_errors(self, stmt: ir.Stmt) -> ir.Body:
        """Allocates the errors of partial results that the stage itself allocates."""
        errors = self.errors.pop(stmt.buffer, ()) if isinstance(stmt, ir.Allocate) else ()
        return (*map(ir.Allocate, errors), stmt)

    def in_blocks(self, found: _Sum, is_long: Expr) -> None:
        tile, own = found.store.target, found.own
        is_cold = self.is_product  # whose tile fills the registers
        total, error = (
            replace(tile.buffer, name=f"{tile.buffer.name}.{word}", is_cold=is_cold)
            for word in ("total", "error")
        )

        def under(loop: _Loop) -> tuple[list[Access], list[ir.For]]:
            """An element of each buffer, and the loops over all that `loop` adds to."""
            place = next(n for n, each in enumerate(found.loops) if each is loop)
            kinds = {x.stmt.var: x.stmt.kind for x in found.loops[place:]}
            indices, nest = list(tile.args), []
            for n, (index, extent) in enumerate(zip(tile.args, tile.buffer.shape, strict=True)):
                if not index.variables.isdisjoint(kinds):
                    is_lane = isinstance(index, Var) and kinds[index] is LoopKind.VECTORIZED
                    indices[n] = var = Var("lane" if is_lane else "row")
                    nest.append(ir.For(var, ZERO, extent, _TILE_KINDS[is_lane], ()))
            return [load(x, indices) for x in (tile.buffer, total, error)], nest

        def wrapped(nest: Sequence[ir.For], *body: ir.Stmt) -> ir.Body:
            for loop in reversed(nest):
                body = (replace(loop, body=body),)
            return body

        (part, whole, lost), nest = under(own[0])
        outermost = self.additions[own[0].stmt.var]
        outermost.is_long = is_long
        outermost.before += ir.Allocate(total), ir.Allocate(error)
        clearing = wrapped(nest, ir.Store(whole, _ZERO), ir.Store(lost, _ZERO))
        outermost.before += ir.guarded(is_long, clearing)
        finish = ir.Store(part, make.add(whole, make.sub(part, lost)))
        outermost.after += ir.guarded(is_long, wrapped(nest, finish))

        # Blocks are counted in iterations of the innermost loop that has more than one in it.
        place = max(n for n in range(len(own)) if self.limit(own[n:]) > BLOCK)
        (part, whole, lost), nest = under(own[place])
        cut = self.additions[own[place].stmt.var]
        cut.emptying += wrapped(nest, *_kahan(whole, lost, part), ir.Store(part, _ZERO))
        cut.period = 1 << int(BLOCK // self.limit(own[place + 1 :])).bit_length() - 1
        cut.nest, cut.is_long = own[: place + 1], is_long

    def rewritten(self, body: ir.Body) -> ir.Body:
        result: list[ir.Stmt] = []
        for stmt in body:
            if isinstance(stmt, ir.Produce):
                result.append(stmt)
            elif (condition := self.stores_when_long(stmt)) is not None:
                compensated = ir.transform((stmt,), self.compensated)
                result += (
                    [ir.If(condition, compensated, (stmt,))] if condition.args else compensated
                )
            elif isinstance(stmt, ir.For) and stmt.var in self.additions:
                result += self.with_additions(stmt, self.additions[stmt.var])
            else:
                result.append(ir.map_bodies(stmt, self.rewritten))
        return tuple(result)

    def with_additions(self, loop: ir.For, added: _Additions) -> ir.Body:
        changed = replace(loop, body=self.rewritten(loop.body))
        changed = added.in_blocks(changed) if added.emptying else changed
        body = *added.before, changed, *added.after
        # A short sum gets the loop as it was, unless that would double the code of other stages.
        if added.before and added.is_long is not TRUE and not _has_stages(loop):
            return (ir.If(added.is_long, body, (loop,)),)
        return body

    def stores_when_long(self, stmt: ir.Stmt) -> Expr | None:
        """For straight-line code that stores accumulators in memory, when their sum is long."""
        condition = None
        for each in ir.statements((stmt,)) if self.in_memory else ():
            if isinstance(each, ir.Store) and each.target.buffer in self.in_memory:
                condition = self.in_memory[each.target.buffer][1]
            elif isinstance(each, ir.For):
                if each.kind not in _TILE_KINDS or each.var in self.additions:
                    return None
            elif not isinstance(each, ir.If | ir.Let | ir.Store):
                return None
        return condition

    def compensated(self, stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.Store) or stmt.target.buffer not in self.in_memory:
            return (stmt,)
        error = load(self.in_memory[stmt.target.buffer][0], stmt.target.args)
        if _is_accumulation(stmt):
            return _kahan(stmt.target, error, stmt.value.args[1])
        return stmt, ir.Store(error, _ZERO)


def _iteration(loops: Sequence[_Loop]) -> Expr:
    """Counts the iterations of the last loop, across the outer ones while its length is fixed."""
    *outer, (loop, most, _) = loops
    own = make.sub(loop.var, loop.begin)
    if not outer or (form_of(loop.end) - form_of(loop.begin) - form_of(most)).value != 0:
        return own
    return make.add(make.mul(_iteration(outer), most), own)
