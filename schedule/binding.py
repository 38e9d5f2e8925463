"""What one stage's thread bindings must satisfy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from te import threads
from te.ir.expr import IterVar
from te.ir.stmt import BLOCKS, BOUND, THREADS, LoopKind
from te.schedule import reassociation
from te.schedule.calls import Call
from te.schedule.relations import mixes_kinds
from te.tensor import ScanOp

if TYPE_CHECKING:
    from te.schedule.stage import Stage


def bound_loops(stage: Stage) -> dict[IterVar, LoopKind]:
    """The loops that are bound, outermost first."""
    return {
        leaf: stage.loop_kinds[leaf]
        for leaf in stage._leaves
        if stage.loop_kinds.get(leaf) in BOUND
    }


def checked_thread(thread: Any, call: Call) -> LoopKind:
    return threads.kind_of(thread) or call.refuse(
        f'expected a thread axis, such as te.thread_axis("threadIdx.x"); got {thread!r}.'
    )


def require_unbound(stage: Stage, axis: IterVar, call: Call) -> None:
    if (kind := bound_loops(stage).get(axis)) is not None:
        call.refuse(f"{axis.name} is bound to {kind.value}. Bind a loop once it has its last form.")


def check_binding(stage: Stage, axis: IterVar, kind: LoopKind, call: Call) -> None:
    if not isinstance(stage.op, ScanOp):
        stage._require_compute(call)
    if axis.reduces and kind not in THREADS:
        who = "blocks" if kind in BLOCKS else "virtual threads"
        call.refuse(
            f"{axis.name} is a reduction axis, and {who} cannot combine their results.\n"
            f"Use s.rfactor({stage.name}, {axis.name}) and bind the new stage, "
            f"or bind {axis.name} to a threadIdx."
        )
    for leaf, other in bound_loops(stage).items():
        if other is kind and leaf is not axis and kind is not LoopKind.VIRTUAL:
            call.refuse(
                f"{leaf.name} of {stage.name} is already bound to {kind.value}, so only the points "
                "where the two are equal would run. Fuse the loops, or use another thread axis."
            )
    if reason := regrouping_objection(stage, {*bound_loops(stage), axis}):
        call.refuse(reason)


def regrouping_objection(stage: Stage, bound: set[IterVar]) -> str | None:
    """Why the threads may not each fold a part of the stage's reduction, if they may not."""
    if mixes_kinds(stage.relations):
        return (
            f"a spatial loop of {stage.name} is fused with a reduction loop, so threads would "
            "race on its elements. Fuse only loops of one kind."
        )
    across = [leaf in bound for leaf in stage._leaves if leaf.reduces]
    if stage.reduction is None or not any(across):
        return None
    interleaved = across != sorted(across, reverse=True)
    reason = reassociation.objection(stage, True, interleaved)
    return reason and f"this changes how the terms are grouped, and {reason}."
