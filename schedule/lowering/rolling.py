"""Sliding windows over folded storage.

    for y in range(n):                     B = allocate([3, m]); last = none
        B = allocate([3, m])               for y in range(n):
        for r in range(3): B[r] = ...  ->      for r in rows of [y, y + 3) not in [last, last + 3):
                                                   B[r % 3] = ...
                                               last = y

The kernel remembers where the window last was, so it is right however the window moves.
"""

from typing import NamedTuple

from te.dtypes import INDEX
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import Expr, Var, const, load
from te.schedule.lowering.graph import Node

_NOWHERE = 1 << 60


class Window(NamedTuple):
    dimension: int
    position: int  # the loop of the parent outside of which the buffer lives
    setup: ir.Body  # before that loop
    advance: ir.Body  # before the stage
    is_new: Expr  # a condition on the stage's axes


def find_window(node: Node) -> Window | None:
    """The window of a rolling stage. There is none if its region does not move along one axis."""
    parent, call = node.parent, node.stage.calls["rolling"]
    if parent is None or node.scan is not None:
        return None
    if node.cell is not None:
        call.refuse_late(f"{node.name} depends on the state of {node.cell.name}, which changes.")
    moving: set[int] = set()
    outermost = None
    for position in range(node.position, -1, -1):
        level = parent.loops.levels[position]
        own = {level.var, *(let.var for let in level.lets)}
        moved = {n for n, d in enumerate(node.region.dimensions) if d.base.variables & own}
        if level.kind in (ir.LoopKind.PARALLEL, ir.LoopKind.VECTORIZED):
            if position == node.position:
                call.refuse_late(
                    f"the iterations of {level.leaf.name} run at once, so none can reuse another's "
                    f"rows. Split it, and attach {node.name} at the inner loop."
                )
            break
        if len(moving | moved) > 1:
            break
        moving |= moved
        outermost = position if moved else outermost
    if outermost is None:
        return None
    (dimension,) = moving
    base, size = node.region.dimensions[dimension].base, node.region.dimensions[dimension].size
    last = load(ir.Buffer(f"{node.name}.last", "int64", ()), [])
    previous, start = make.cast(last, INDEX), Var(f"{node.name}.start")
    return Window(
        dimension,
        outermost,
        (ir.Allocate(last.buffer), ir.Store(last, const(_NOWHERE, "int64"))),
        (
            ir.Let(start, make.select(make.le(previous, base), make.add(previous, size), base)),
            ir.Store(last, make.cast(base, "int64")),
        ),
        make.le(start, node.axes[dimension]),
    )
