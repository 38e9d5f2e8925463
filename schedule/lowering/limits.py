"""Limits on a loop nest, checked before any work that grows with it."""

from collections.abc import Mapping, Sequence

from te.arith.form import form_of
from te.errors import ScheduleError
from te.ir import stmt as ir
from te.ir.expr import Var
from te.schedule.calls import Call
from te.schedule.lowering.graph import Node

MOST_COPIES = 4096
# Walks over statements recurse, and must fit Python's default recursion limit.
DEEPEST_NEST = 180


def check_depth(body: ir.Body) -> None:
    pending = [(stmt, 1, "") for stmt in body]
    deepest = 0, ""
    while pending:
        stmt, depth, root = pending.pop()
        root = root or (stmt.name if isinstance(stmt, ir.Produce) else "")
        deepest = max(deepest, (depth, root))
        pending += [(child, depth + 1, root) for child in ir.children(stmt)]
    _refuse_depth(*deepest)


def check_attachments(nodes: Sequence[Node]) -> None:
    """The same limit on the loops alone, before regions are inferred through all of them."""
    depths: dict[Node, tuple[int, str]] = {}
    for node in reversed(nodes):
        outer, root = (0, node.name) if node.parent is None else depths[node.parent]
        depths[node] = outer + node.position + 2, root
    _refuse_depth(*max(depths.values()))


def _refuse_depth(depth: int, root: str) -> None:
    if depth > DEEPEST_NEST:
        raise ScheduleError(
            f"The loops, guards and attached stages of {root} nest {depth} deep, and "
            f"the limit is {DEEPEST_NEST}. Attach the stages at one loop, or some at the root."
        )


def check_unrolling(
    body: ir.Body, calls: Mapping[Var, Call], stage: str = "", copies: int = 1
) -> None:
    """`calls` has the call that unrolled each loop, unless an extern body did."""
    for stmt in body:
        count = copies
        if isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.UNROLLED:
            extent, reason = form_of(stmt.end) - form_of(stmt.begin), None
            count *= extent.constant
            if extent.value is None:
                reason = (
                    f"{stage} unrolls {stmt.var.name}, whose extent {extent} is not a constant. "
                    "Split it by a factor and unroll the inner loop."
                )
            elif count > MOST_COPIES:
                reason = (
                    f"Unrolling {stmt.var.name} of {stage} makes {count} copies of its body, and "
                    f"the limit is {MOST_COPIES}. Split it and unroll the inner loop."
                )
            if reason and stmt.var in calls:
                calls[stmt.var].refuse_late(reason)
            if reason:
                raise ScheduleError(reason)
        name = stmt.name if isinstance(stmt, ir.Produce) else stage
        check_unrolling(ir.children(stmt), calls, name, count)
