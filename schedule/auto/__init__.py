"""Schedules that are constructed from access patterns and a description of the hardware."""

from collections.abc import Sequence

from te.external import TensorIntrin
from te.schedule.auto.decisions import Decisions
from te.schedule.schedule import Schedule, create_schedule
from te.targets.target import Target
from te.tensor import Operation, Tensor


def auto_schedule(
    outputs: Tensor | Operation | Sequence[Tensor | Operation],
    target: str | Target | None = None,
    *,
    intrinsics: Sequence[TensorIntrin] = (),
) -> Schedule:
    """A fast schedule of these outputs, made without measuring anything.

    It is an ordinary schedule: `as_python()` prints it, and primitives can change it. `target`
    defaults to that of the enclosing `with te.Target(...)`, or else to the host CPU. A stage that
    one of `intrinsics` computes is tiled and tensorized for it.
    """
    chosen = Target((Target.current() or "llvm") if target is None else target)
    schedule, decisions = create_schedule(outputs), Decisions()
    if intrinsics:
        from te.schedule.auto.intrinsics import tensorize_stages

        decisions.settled = tensorize_stages(schedule, intrinsics, chosen.backend.is_gpu)
    return construct(schedule, chosen, decisions)


def construct(schedule: Schedule, target: Target, decisions: Decisions) -> Schedule:
    """Schedules every stage of a plain schedule."""
    from te.schedule.auto.gathers import compute_picked_rows

    if not decisions.settled:
        compute_picked_rows(schedule, decisions)
    if target.backend.is_gpu:
        from te.schedule.auto.gpu import schedule_for_gpu

        schedule_for_gpu(schedule, target, decisions)
    else:
        from te.schedule.auto.cpu import schedule_for_cpu

        schedule_for_cpu(schedule, target, decisions)
    return schedule
