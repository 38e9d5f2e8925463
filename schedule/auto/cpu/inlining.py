"""Inlines a stage if computing it again at each read costs less than storing it."""

from collections.abc import Sequence

from te.ir.expr import Read, Var
from te.schedule.auto.cpu.borders import folds_into_window
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.decisions import Decisions
from te.schedule.auto.inlining import Recomputation
from te.schedule.auto.pipeline import Pipeline, Site, StageInfo, arithmetic, choosing_axes
from te.schedule.schedule import Schedule

# Of storing an element and loading it again, in the units of `arithmetic`.
_STORING_COST = 4
# Each site is a copy of the formula in the code, and of all that is inlined into it.
_MOST_SITES = 32
_NARROW_STEP = 8
_HIDDEN_WORK = 24  # operations and loads that take no longer than one vector from memory


def inline_stages(
    schedule: Schedule, machine: Machine, decisions: Decisions, kept: Sequence[object] = ()
) -> Pipeline:
    """Inlines what is worth it, but none of the stages `kept`, and returns what remains."""

    def inlines(info: StageInfo, sites: Sequence[Site]) -> bool:
        if info.stage in kept or info.reduce_axes or len(sites) > _MOST_SITES:
            return False
        if info.stage.layout is not None:
            return False
        inlined = Recomputation(info, sites, read_cost=1)
        usual = (
            (inlined.is_cheaper_than(_STORING_COST) and not _hinders_readers(info, inlined, sites))
            or folds_into_window(info, inlined.reads, sites, machine)
            or _hides_behind_memory(info, inlined.reads, sites, machine)
        )
        return info.decide.whether("inline", usual)

    return Pipeline(schedule, decisions, inlines)


def _hinders_readers(info: StageInfo, inlined: Recomputation, sites: Sequence[Site]) -> bool:
    if not inlined.cost:  # a view. Packing it for one reduction would affect its other readers.
        is_shared = len(sites) > 1 and any(site.in_reduction for site in sites)
        is_reused = inlined.evaluations > len(sites) * info.size * info.steps
        return is_shared and is_reused and not inlined.loses_constant
    # Outside a scan, the work of its narrow steps runs as vectors.
    if any(x.host.scan is not info.scan and x.host.size < _NARROW_STEP for x in sites):
        return True
    # A condition on a short axis only constant-folds if the reader has that loop to unroll.
    return inlined.cost > _STORING_COST and any(
        axis in choosing_axes(info.op.formula.values)
        and info.extents[axis] <= 8
        and any(not isinstance(site.indices[position], Var) for site in sites)
        for position, axis in enumerate(info.axes)
    )


def _hides_behind_memory(
    info: StageInfo, reads: Sequence[Read], sites: Sequence[Site], machine: Machine
) -> bool:
    """Whether the stage and its reader are memory-bound, so that fusing overlaps their accesses."""
    hosts = {site.host for site in sites}
    is_first = not any(tensor.op.input_tensors for tensor in info.op.input_tensors)
    if not is_first or len(hosts) != 1 or info.size * info.itemsize < machine.caches[2] // 2:
        return False
    (host,) = hosts
    if host.reduce_axes or not host.pinned or host.in_scan or info.is_constant:
        return False
    cost = arithmetic(info.op.formula.values) + len(reads)
    return len(sites) * cost + host.element_cost <= _HIDDEN_WORK and host.size <= info.size
