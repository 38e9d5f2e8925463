"""The memory planner: buffers that are never alive together share the bytes of one block.

It serves the stages of a kernel, the intermediates of a host program, and shared memory.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from te import dtypes
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Access, Expr, integer

# Symbolic sizes are ordered as if each variable had this value. The plan is right for any other.
_TYPICAL_SIZE = 100


class Lifetime(NamedTuple):
    """The first and the last statement at which a buffer holds anything, by their order."""

    first: float
    last: float

    def meets(self, other: "Lifetime") -> bool:
        return self.first <= other.last and other.first <= self.last


class Request(NamedTuple):
    size: Expr  # in bytes, and not negative
    lifetime: Lifetime
    alignment: int = 1
    offset: int | None = None  # if the user has chosen it, which needs a constant size


class Placement(NamedTuple):
    offsets: dict[ir.Buffer, Expr]
    total: Expr


def lifetimes(
    body: ir.Body, is_wanted: Callable[[ir.Buffer], bool], is_atomic: Callable[[ir.Stmt], bool]
) -> dict[ir.Buffer, Lifetime]:
    """A buffer that an atomic statement uses, and does not allocate, lives all through it."""
    found: dict[ir.Buffer, Lifetime] = {}
    clock = 0

    def extend(buffer: ir.Buffer, first: float, last: float) -> None:
        known = found.get(buffer, (first, last))
        found[buffer] = Lifetime(min(known[0], first), max(known[1], last))

    def visit(body: ir.Body) -> set[ir.Buffer]:
        nonlocal clock
        used: set[ir.Buffer] = set()
        for stmt in body:
            start = clock = clock + 1
            # Shared memory is declared for a whole kernel, so only its uses count.
            is_born = isinstance(stmt, ir.Allocate) and stmt.buffer.scope not in ir.SHARED
            if isinstance(stmt, ir.Allocate) and is_born and is_wanted(stmt.buffer):
                extend(stmt.buffer, start, start)
            # Once a variable holds an address, there is no telling where it is last used.
            escapes = isinstance(stmt, ir.Let) and stmt.var.type == dtypes.HANDLE
            for expr in walk.memory_nodes(ir.expressions(stmt)):
                if isinstance(expr, Access) and is_wanted(expr.buffer):
                    used.add(expr.buffer)
                    extend(expr.buffer, *((0, math.inf) if escapes else (start, start)))
            inner = visit(ir.children(stmt))
            used |= inner
            if inner and is_atomic(stmt):
                for buffer in inner:
                    extend(buffer, start, clock)
        return used - {stmt.buffer for stmt in body if isinstance(stmt, ir.Allocate)}

    visit(body)
    return found


def place(requests: Mapping[ir.Buffer, Request]) -> Placement:
    """Constant sizes get constant offsets, and the others lie above those that they meet."""
    rivals = _rivals(requests)
    sizes = {buffer: _estimate(each.size) for buffer, each in requests.items()}
    free = [buffer for buffer, each in requests.items() if each.offset is None]

    def duration(buffer: ir.Buffer) -> float:
        first, last = requests[buffer].lifetime
        return min(last - first + 1, 1 << 30)

    # The best placement is NP-hard. Each of these orders does well where another leaves gaps.
    orders = (
        sorted(free, key=lambda x: -sizes[x]),
        sorted(free, key=lambda x: -sizes[x] * duration(x)),
        free,
        free[::-1],
    )
    starts = min(
        (_first_fit(order, requests, sizes, rivals) for order in orders),
        key=lambda plan: max((plan[x] + sizes[x] for x in plan), default=0),
    )
    offsets: dict[ir.Buffer, Expr] = {}
    ends: dict[ir.Buffer, Expr] = {}
    for buffer in sorted(requests, key=lambda x: (_is_symbolic(requests[x]), starts[x])):
        request, offset = requests[buffer], make.index(starts[buffer])
        if _is_symbolic(request):
            offset = largest(ends[x] for x in rivals[buffer] if x in ends)
            offset = make.mul(make.ceildiv(offset, request.alignment), request.alignment)
        offsets[buffer], ends[buffer] = offset, make.add(offset, request.size)
    return Placement({buffer: offsets[buffer] for buffer in requests}, largest(ends.values()))


def _is_symbolic(request: Request) -> bool:
    return integer(request.size) is None


def _estimate(size: Expr) -> int:
    if (known := integer(size)) is not None:
        return known
    return max(int(walk.evaluate([size], dict.fromkeys(size.variables, _TYPICAL_SIZE))[0]), 1)


def largest(values: Iterable[Expr]) -> Expr:
    """The greatest of sizes that are not negative, or 0 if there are none."""
    distinct = {value.serial: value for value in values}.values()
    constant = max((known for x in distinct if (known := integer(x)) is not None), default=0)
    parts = [x for x in distinct if integer(x) is None] + [make.index(constant)] * (constant > 0)
    return functools.reduce(make.maximum, parts) if parts else ZERO


def _rivals(requests: Mapping[ir.Buffer, Request]) -> dict[ir.Buffer, list[ir.Buffer]]:
    """For each buffer, those that are alive at the same time."""
    found: dict[ir.Buffer, list[ir.Buffer]] = {}
    alive: list[ir.Buffer] = []
    for buffer in sorted(requests, key=lambda x: requests[x].lifetime.first):
        alive = [x for x in alive if requests[x].lifetime.meets(requests[buffer].lifetime)]
        found[buffer] = alive.copy()
        for other in alive:
            found[other].append(buffer)
        alive.append(buffer)
    return found


def _first_fit(
    order: Sequence[ir.Buffer],
    requests: Mapping[ir.Buffer, Request],
    sizes: Mapping[ir.Buffer, int],
    rivals: Mapping[ir.Buffer, Sequence[ir.Buffer]],
) -> dict[ir.Buffer, int]:
    """Puts each buffer into the lowest gap that fits it."""
    starts = {buffer: x.offset for buffer, x in requests.items() if x.offset is not None}
    for buffer in sorted(order, key=lambda x: _is_symbolic(requests[x])):
        start, alignment = 0, requests[buffer].alignment
        taken = [(starts[x], starts[x] + sizes[x]) for x in rivals[buffer] if x in starts]
        if _is_symbolic(requests[buffer]):  # it may grow, and a constant offset cannot make way
            fixed = (x for x in rivals[buffer] if not _is_symbolic(requests[x]))
            taken.append((-1, max((starts[x] + sizes[x] for x in fixed), default=0)))
        for begin, end in sorted(taken):
            if start + sizes[buffer] <= begin:
                break
            start = max(start, -(-end // alignment) * alignment)
        starts[buffer] = start
    return starts
