"""Lays out a kernel's shared memory.

Buffers are arrays of their own where they can be. Otherwise they are parts of dynamic shared
memory, which may be larger and of any size, and where one can take the place of another that
is no longer needed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from te import dtypes
from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.codegen import memory
from te.ir import make
from te.ir import stmt as ir
from te.ir.divergence import holds, is_joint
from te.ir.expr import ZERO, Expr, integer
from te.targets import gpus

# Sharing a place costs barriers, so it has to save this much to be worth it.
_WORTH_REUSING = 8 << 10


@dataclass(frozen=True)
class SharedPlan:
    sizes: dict[ir.Buffer, Expr]  # in bytes
    offsets: dict[ir.Buffer, Expr]  # in dynamic memory. Either all buffers are there, or none.
    total: Expr
    lifetimes: dict[ir.Buffer, memory.Lifetime] = field(default_factory=dict)

    def overlap(self, a: ir.Buffer, b: ir.Buffer) -> bool:
        """Whether the two may have a byte in common."""
        if a is b or not self.offsets:
            return a is b
        numbers = [integer(table[x]) for x in (a, b) for table in (self.offsets, self.sizes)]
        start, size, other, other_size = numbers
        if start is None or size is None or other is None or other_size is None:
            return not self.lifetimes[a].meets(self.lifetimes[b])
        return start < other + other_size and other < start + size


def plan_shared(body: ir.Body, facts: Facts, alignments: Mapping[ir.Buffer, int]) -> SharedPlan:
    lives = memory.lifetimes(body, lambda buffer: buffer.scope in ir.SHARED, _is_atomic)
    sizes = {x: simplify(make.mul(x.size, dtypes.itemsize(x.dtype)), facts) for x in lives}
    requests = {
        x: memory.Request(
            make.maximum(sizes[x], ZERO), lives[x], alignments.get(x, dtypes.itemsize(x.dtype))
        )
        for x in lives
    }
    offsets, total = memory.place(requests)
    if (packed := integer(total)) is not None and all(x.scope == "shared" for x in sizes):
        step = max((each.alignment for each in requests.values()), default=1)
        apart = sum(-(-int(size) // step) * step for size in sizes.values())
        if apart <= gpus.MOST_STATIC_SHARED_BYTES and apart - packed < _WORTH_REUSING:
            return SharedPlan(sizes, {}, make.total(sizes.values()))
    offsets = {buffer: simplify(offset, facts) for buffer, offset in offsets.items()}
    return SharedPlan(sizes, offsets, simplify(total, facts), lives)


def _is_atomic(stmt: ir.Stmt) -> bool:
    """Whether no buffer can hand its place to another inside `stmt`.

    A loop comes back to the first, and a branch that only some threads take can hold no barrier.
    """
    if isinstance(stmt, ir.If):
        return not holds(stmt.body, is_joint)
    return isinstance(stmt, ir.While) or (isinstance(stmt, ir.For) and stmt.kind not in ir.BOUND)
