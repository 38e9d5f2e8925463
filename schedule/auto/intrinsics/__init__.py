"""Gives a user's intrinsics the stages that they compute."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from te.errors import ArgumentError, ScheduleError, ScheduleWarning
from te.external import TensorIntrin
from te.recurrence import cell_of
from te.schedule.auto.intrinsics.matches import (
    Match,
    cost_of,
    find_matches,
    is_transfer,
    objection_to,
)
from te.schedule.auto.intrinsics.tiling import Tiler
from te.schedule.lowering.driver import lower
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage
from te.tensor import ScanOp


def tensorize_stages(
    schedule: Schedule, intrinsics: Sequence[TensorIntrin], is_gpu: bool
) -> set[Stage]:
    """Returns the stages that are now scheduled. Of several that fit, the first listed wins."""
    if not isinstance(intrinsics, list | tuple) or not all(
        isinstance(x, TensorIntrin) for x in intrinsics
    ):
        raise ArgumentError(
            f"intrinsics must be a list of results of te.decl_tensor_intrin, got {intrinsics!r}."
        )
    scans = (x.op for x in schedule._stages if isinstance(x.op, ScanOp))
    in_scans = {
        op for scan in scans for op in (*cell_of(scan), *(x.op for x in scan.input_tensors))
    }
    copies = [x for x in intrinsics if is_transfer(x)]
    computing = [x for x in intrinsics if x not in copies]
    settled, unused = set[Stage](), dict.fromkeys(computing, "no stage has its formula")
    for stage in [x for x in schedule._stages if x.op not in in_scans]:
        for intrinsic in computing:
            objections = []
            for match in sorted(find_matches(schedule, stage, intrinsic), key=cost_of):
                objection = objection_to(match, copies) or _refusal(stage, match, copies, is_gpu)
                if objection is None:
                    break
                objections.append(objection)
            else:
                if objections and intrinsic in unused:
                    unused[intrinsic] = f"in {stage.name}, {objections[0]}"
                continue
            before = set(schedule._stages)
            root = Tiler(schedule, match, copies).run(stage, is_gpu)
            settled |= {root, *(x for x in schedule._stages if x not in before or x.is_inlined)}
            unused.pop(intrinsic, None)
            break
    if not settled:
        for intrinsic, reason in unused.items():
            warnings.warn(f"{intrinsic.name} is not used: {reason}.", ScheduleWarning, stacklevel=3)
    return settled


def _refusal(
    stage: Stage, match: Match, copies: Sequence[TensorIntrin], is_gpu: bool
) -> str | None:
    """Why `tensorize` would not take the match. Only lowering compares the indices in full."""
    trial = Schedule(stage.op)
    own = replace(match, casts=[trial[x.op] for x in match.casts])
    try:
        Tiler(trial, own, copies).run(trial[stage.op], is_gpu)
        lower(trial)
    except ScheduleError as error:
        return str(error).splitlines()[0].split(": ", 1)[-1].rstrip(".")
    return None
