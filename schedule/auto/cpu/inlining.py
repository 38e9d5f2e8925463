"""Inlines a stage if computing it again at each read costs less than storing it."""

from collections.abc import Sequence

from te.ir.expr import Var
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.decisions import Decisions
from te.schedule.auto.inlining import Recomputation
from te.schedule.auto.pipeline import Pipeline, Site, StageInfo, choosing_axes
from te.schedule.schedule import Schedule

# Each site is a copy of the formula in the code, and of all that is inlined into it.
_MOST_SITES = 32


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
        # In the units of `arithmetic`, of storing an element and loading it again.
        storing = machine.arithmetic_ports * (1 / machine.store_ports + 2 / machine.load_ports)
        is_hindrance = _hinders_readers(info, inlined, sites, storing, machine.lanes(info.itemsize))
        usual = inlined.is_cheaper_than(storing) and (inlined.expands_weights or not is_hindrance)
        return info.decide.whether("inline", usual)

    return Pipeline(schedule, decisions, inlines)


def _hinders_readers(
    info: StageInfo, inlined: Recomputation, sites: Sequence[Site], storing: float, lanes: int
) -> bool:
    if not inlined.cost:  # a view. Packing it for one reduction would affect its other readers.
        is_shared = len(sites) > 1 and any(site.in_reduction for site in sites)
        is_reused = inlined.evaluations > len(sites) * info.size * info.steps
        return is_shared and is_reused and not inlined.loses_constant
    # Outside a scan, the work of its narrow steps runs as vectors.
    if any(x.host.scan is not info.scan and x.host.size < lanes for x in sites):
        return True
    # A condition on a short axis only constant-folds if the reader has that loop to unroll.
    return inlined.cost > storing and any(
        axis in choosing_axes(info.op.formula.values)
        and info.extents[axis] <= 8
        and any(not isinstance(site.indices[position], Var) for site in sites)
        for position, axis in enumerate(info.axes)
    )
