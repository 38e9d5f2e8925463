"""Has each real thread run all its virtual threads, interleaved.

    for v in vthread(2):                 T = allocate([2, 4])
        T = allocate([4])                for k in range(n):
        for k in range(n):        ->         fill the shared tile
            fill the shared tile             for v in unrolled(2):
            T[...] += ...                        T[v, ...] += ...

What is the same for all of them runs once, and only the arrays that differ are repeated.
"""

import itertools
import math
from dataclasses import replace

from te import dtypes
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Access, Address, Expr, integer
from te.ir.memories import Memory
from te.ir.rebind import Move, rebind
from te.ir.stmt import LoopKind


def expand_virtual_threads(body: ir.Body) -> ir.Body:
    return ir.transform(body, lambda stmt: _expand(stmt, _Expansion))


def interleave_virtual_threads(body: ir.Body) -> ir.Body:
    """For an accelerator: they take turns at whole steps, so one copies while another computes."""
    return ir.transform(body, lambda stmt: _expand(stmt, _Turns))


def _expand(loop: ir.Stmt, kind: type["_Expansion"]) -> ir.Body:
    if not isinstance(loop, ir.For) or loop.kind is not LoopKind.VIRTUAL:
        return (loop,)
    if integer(loop.end) is None:
        return (replace(loop, kind=LoopKind.SERIAL),)
    expansion = kind(loop)
    while True:
        known = len(expansion.repeated)
        body = expansion.distribute(loop.body)
        if len(expansion.repeated) == known:
            return rebind(body, {}, {x: expansion.move(x) for x in expansion.repeated})


class _Expansion:
    def __init__(self, loop: ir.For) -> None:
        self.loop = loop
        allocated = (s.buffer for s in ir.statements(loop.body) if isinstance(s, ir.Allocate))
        self.private = set(filter(self.is_private, allocated))
        self.repeated: set[ir.Buffer] = set()

    def is_private(self, buffer: ir.Buffer) -> bool:
        return buffer.scope not in ir.SHARED

    def move(self, buffer: ir.Buffer) -> Move:
        # A lone index would be a position, whatever the stride, so a scalar gets a dimension.
        is_flat = buffer.alignments or (isinstance(buffer.scope, Memory) and not buffer.shape)
        shape = (buffer.size,) if is_flat else buffer.shape
        aligned: tuple[tuple[int, int, int], ...] = ()
        if isinstance(buffer.scope, Memory):
            itemsize = dtypes.itemsize(buffer.dtype)
            aligned = ((0, math.lcm(buffer.scope.alignment, itemsize) // itemsize, 0),)
        copies = replace(buffer, shape=(self.loop.end, *shape), alignments=aligned)
        size = copies.strides[0] if aligned else buffer.size

        def place(indices: tuple[Expr, ...]) -> list[Expr]:
            if len(indices) == len(shape):
                return [self.loop.var, *indices]
            return [make.add(make.mul(self.loop.var, size), buffer.offset(indices))]

        return copies, place

    def differs(self, expr: Expr) -> bool:
        return self.loop.var in expr.variables or any(
            isinstance(x, Access) and x.buffer in self.repeated for x in walk.memory_nodes([expr])
        )

    def distribute(self, body: ir.Body) -> ir.Body:
        result: list[ir.Stmt] = []
        for position, stmt in enumerate(body):
            differs = any(map(self.differs, ir.expressions(stmt)))
            if isinstance(stmt, ir.For) and stmt.kind is LoopKind.VECTORIZED:  # stays innermost
                differs = any(map(self.differs, ir.all_expressions((stmt,))))
            if differs and isinstance(stmt, ir.Let):
                return (*result, self.repeat(body[position:]))
            if differs:
                result.append(self.repeat((stmt,)))
            else:
                result.append(ir.map_bodies(stmt, self.distribute))
        return tuple(result)

    def repeat(self, body: ir.Body) -> ir.For:
        """`body` for each virtual thread, which then needs its own copy of what that writes."""
        own = {stmt.buffer for stmt in ir.statements(body) if isinstance(stmt, ir.Allocate)}
        written = {s.target.buffer for s in ir.statements(body) if isinstance(s, ir.Store)}
        for stmt in ir.statements(body):
            if isinstance(stmt, ir.AllReduce):
                written |= {accumulator.buffer for accumulator in stmt.accumulators}
        nodes = walk.memory_nodes(ir.all_expressions(body))
        written |= {expr.buffer for expr in nodes if isinstance(expr, Address)}
        self.repeated |= (written & self.private) - own
        return replace(self.loop, kind=LoopKind.UNROLLED, body=body)


class _Turns(_Expansion):
    """A turn is a run of statements between the loops that hold buffers of their own."""

    def is_private(self, buffer: ir.Buffer) -> bool:
        return True  # outside a GPU, "shared" is only a label

    def distribute(self, body: ir.Body) -> ir.Body:
        if any(isinstance(x, ir.Let) and self.differs(x.value) for x in body):
            return (self.repeat(body),)
        result: list[ir.Stmt] = [x for x in body if self.is_hoisted(x)]
        rest = (x for x in body if not self.is_hoisted(x))
        for is_shared, run in itertools.groupby(rest, self.is_shared):
            if is_shared:
                result += (ir.map_bodies(x, self.distribute) for x in run)
            else:
                result.append(self.repeat(tuple(run)))
        return tuple(result)

    def is_hoisted(self, stmt: ir.Stmt) -> bool:
        return isinstance(stmt, ir.Allocate) and not stmt.buffer.size.variables

    def is_shared(self, stmt: ir.Stmt) -> bool:
        inner = ir.statements(ir.children(stmt))
        opens = isinstance(stmt, ir.Let | ir.Allocate) or any(map(self.is_hoisted, inner))
        return opens and not any(map(self.differs, ir.expressions(stmt)))
