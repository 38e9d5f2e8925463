"""Keeps a stage from costing more than the rows that are picked of it, for both back ends."""

import math

from te.ir.expr import IterVar
from te.schedule.auto.decisions import Decisions
from te.schedule.auto.pipeline import constant_stages, guess
from te.schedule.auto.rolling import reads_of
from te.schedule.gathers import Gather, find_gather
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage
from te.tensor import ComputeOp


def compute_picked_rows(schedule: Schedule, decisions: Decisions) -> None:
    """Elementwise stages on their own need nothing, since inlining does the same."""
    if not any(map(_has_loaded_index, schedule._stages)):
        return
    costly, constants = set[Stage](), constant_stages(schedule)
    for stage in (
        x for x in schedule._stages if isinstance(x.op, ComputeOp) and x not in constants
    ):
        if stage.reduction or any(schedule[x] in costly for x in stage.op.input_tensors):
            costly.add(stage)

    def count(axes: list[IterVar]) -> int:
        return math.prod(guess(axis.bounds.extent, known=decisions.sizes) for axis in axes)

    for stage in [x for x in reversed(schedule._stages) if x in costly and not x.is_output]:
        readers = [
            x for x in schedule._stages if stage in map(schedule.__getitem__, x.op.input_tensors)
        ]
        gathers = [x for y in readers if isinstance(x := find_gather(stage, y), Gather)]
        if not gathers or len(gathers) < len(readers):
            continue
        share = sum(count(x.axes) / count([stage.storage_axes[x.dimension]]) for x in gathers)
        if decisions.about(stage).whether("gathered", share <= 1 / 2):
            for reader in readers:
                schedule.compute_gathered(stage.origin_op.output(0), reader.origin_op.output(0))


def _has_loaded_index(stage: Stage) -> bool:
    reads = reads_of(stage) if isinstance(stage.op, ComputeOp) else []
    return any(index.reads_memory for read in reads for index in read.args)
