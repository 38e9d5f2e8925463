"""Inlines a stage if computing it again at each read costs less than a trip to global memory."""

from collections.abc import Sequence, Set

from te.schedule.auto.decisions import Decisions
from te.schedule.auto.gpu.device import MEMORY_COST
from te.schedule.auto.inlining import Recomputation
from te.schedule.auto.pipeline import Pipeline, Site, StageInfo
from te.schedule.loop_caches import padded_read
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage
from te.tensor import ComputeOp

_STORING_COST = 2 * MEMORY_COST
_CACHED_READ_COST = 3
# Each site is a copy of the formula in the code, and of all that is inlined into it.
_MOST_SITES = 16


def inline_stages(schedule: Schedule, decisions: Decisions, placed: Set[Stage]) -> Pipeline:
    def inlines(info: StageInfo, sites: Sequence[Site]) -> bool:
        if info.stage in placed:
            return False
        # Each block fetches all of such a tensor, and only a plain copy is asynchronous.
        if any(
            x.host.stage in placed and x.host.in_scan and x.host.stage.scope == "shared"
            for x in sites
        ):
            shown = padded_read(info.op.formula.values[0])
            return shown is not None and info.op.num_outputs == 1
        return _inlines(info, sites)

    return Pipeline(schedule, decisions, inlines)


def _inlines(info: StageInfo, sites: Sequence[Site]) -> bool:
    if info.reduce_axes or info.is_relaid or len(sites) > _MOST_SITES:
        return False
    inlined = Recomputation(info, sites, _CACHED_READ_COST)
    usual = inlined.is_cheaper_than(_STORING_COST) or _saves_a_launch(info, inlined, sites)
    return info.decide.whether("inline", usual)


def _saves_a_launch(info: StageInfo, inlined: Recomputation, sites: Sequence[Site]) -> bool:
    """Whether the arithmetic is little enough to overlap with an elementwise kernel's stores."""
    # The epilogue of a reduction is better fused with that, where it runs once for each row.
    inputs = (tensor.op for tensor in info.op.input_tensors)
    return (
        inlined.cost * len(sites) <= MEMORY_COST
        and not inlined.loses_constant
        and not any(site.in_reduction for site in sites)
        and not any(isinstance(op, ComputeOp) and op.reduce_axis for op in inputs)
    )
