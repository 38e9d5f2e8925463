"""Automatic schedules for a GPU.

Stages are visited from the outputs back. One that has no place yet becomes the root of a kernel,
of the first kind that suits it, and takes in those of its producers that suit that kind too.
"""

from te.schedule.auto.decisions import Decisions
from te.schedule.auto.gpu.contractions import contraction_under
from te.schedule.auto.gpu.inlining import inline_stages
from te.schedule.auto.gpu.maps import schedule_map
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.rows import schedule_rows
from te.schedule.auto.gpu.scatters import schedule_scatter
from te.schedule.auto.gpu.splitting import split_long_reduction
from te.schedule.auto.gpu.stencils import schedule_stencil
from te.schedule.auto.gpu.tensor_cores.folds import schedule_bands
from te.schedule.auto.gpu.tensor_cores.kernels import schedule_product
from te.schedule.auto.gpu.tensor_cores.operands import relay_operands
from te.schedule.auto.gpu.tensor_cores.products import find_product
from te.schedule.auto.gpu.threads import fused, spread_over_grid
from te.schedule.auto.gpu.tiling import schedule_tiled
from te.schedule.auto.pipeline import Pipeline, StageInfo
from te.schedule.schedule import Schedule
from te.targets.target import Target


def schedule_for_gpu(schedule: Schedule, target: Target, decisions: Decisions) -> None:
    placed = set(decisions.settled) or schedule_bands(schedule, target, decisions)
    planner = Planner(inline_stages(schedule, decisions, placed), target, placed)
    products = (
        find_product(planner, x) for x in planner.pipeline.stages if x not in planner.placed
    )
    if sum(relay_operands(planner, product) for product in products if product):
        planner = Planner(inline_stages(schedule, decisions, placed), target, placed)
    if sum(split_long_reduction(planner, info) for info in planner.pipeline.stages):
        planner = Planner(Pipeline(schedule, decisions), target, placed)
    for info in reversed(planner.pipeline.stages):
        if info not in planner.placed:
            planner.placed.add(info)
            _schedule_kernel(planner, info)


def _schedule_kernel(planner: Planner, root: StageInfo) -> None:
    if root.fallback_axes:
        if root.axes and not root.in_scan:
            spread_over_grid(root.stage, fused(root.stage, root.axes))
    elif root.scattered:
        schedule_scatter(planner, root)
    elif schedule_product(planner, root):
        pass
    elif contraction := contraction_under(planner, root):
        schedule_tiled(planner, root, contraction)
    elif schedule_stencil(planner, root) or schedule_rows(planner, root):
        pass
    elif not root.in_scan:  # unscheduled, all steps of a scan may share one launch
        schedule_map(planner, root)
