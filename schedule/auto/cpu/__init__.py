"""Automatic schedules for a CPU.

`plans.py` chooses each stage's inner loops, and `groups.py` which stages run together, in tasks of
what size. This applies both.
"""

from collections.abc import Sequence

from te.ir.expr import IterVar
from te.schedule.auto.cpu.costs import Group
from te.schedule.auto.cpu.dots import Dot
from te.schedule.auto.cpu.groups import Search, make_groups
from te.schedule.auto.cpu.loops import Block, arrange, avoid_conflicts, fuse
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.cpu.maps import Map
from te.schedule.auto.cpu.packing import Panels
from te.schedule.auto.cpu.plans import LEAST_AT_BUILD, Plans, make_plans
from te.schedule.auto.cpu.rolling import roll_alone, roll_reductions
from te.schedule.auto.cpu.scans import ScanTasks, cut_columns, plan_scan, tile_time
from te.schedule.auto.cpu.scatters import Scatter
from te.schedule.auto.cpu.siblings import pair_siblings
from te.schedule.auto.cpu.streams import Stream, find_streams
from te.schedule.auto.cpu.strides import flat_count
from te.schedule.auto.cpu.tiles import Tile
from te.schedule.auto.decisions import Decisions
from te.schedule.auto.pipeline import StageInfo
from te.schedule.auto.recomputation import recompute_wide_stages
from te.schedule.schedule import Schedule
from te.targets.target import Target
from te.tensor import Tensor


def schedule_for_cpu(schedule: Schedule, target: Target, decisions: Decisions) -> None:
    machine = Machine.of(target)
    if not decisions.settled:
        for consumer in recompute_wide_stages(schedule, machine.caches[2], decisions):
            roll_alone(schedule, consumer, machine, decisions)
        roll_reductions(schedule, machine, decisions)
    plans = make_plans(schedule, machine, decisions)
    search, in_tasks, taken = Search(plans, machine), list[ScanTasks](), set[StageInfo]()
    for scan in reversed(plans.pipeline.scans):
        if (tasks := plan_scan(scan, search, taken)) is not None:
            in_tasks.append(tasks)
            taken.update(tasks.regions)
    groups = make_groups(search, [info for info in plans.pipeline.stages if info not in taken])
    groups, pairs = pair_siblings(groups, search)
    timed = (x.cycles * x.members[0].steps for x in groups if not x.members[0].is_constant)
    decisions.estimate = 1 + sum(timed) + sum(x.cycles for x in in_tasks)
    decisions.estimate -= sum(x.host.cycles + x.guest.cycles - x.cycles for x in pairs)
    roots = (group.members[0] for group in groups)
    far: set[object] = {
        info.stage.origin_op
        for info in roots
        if isinstance(plans[info], Panels) and info.size * info.itemsize > machine.caches[1]
    }
    for tasks in in_tasks:
        _apply_scan(tasks, plans, far)
    task_loops: dict[StageInfo, IterVar | None] = {}
    for group in groups:
        if group.members[0].is_constant and group.cycles < LEAST_AT_BUILD:
            for info in group.members:
                _lay_out(info, group.regions[info], plans)
        else:
            task_loops[group.members[0]] = _apply(group, plans, far, machine)
    for host, guest in ((x.host.members[0], x.guest.members[0]) for x in pairs):
        if task_loops[host] is not None and task_loops[guest] is not None:
            guest.stage.compute_with(host.stage)


def _lay_out(info: StageInfo, extents: Sequence[int], plans: Plans) -> list[IterVar]:
    """Applies the stage's layout. Returns its spatial loops: by axis, or as panels have them."""
    stage, packing = info.stage, plans.layouts.get(info.stage)
    if packing is None:
        return stage.storage_axes
    axes = stage.transform_layout(packing.layout)
    if not packing.width and len(axes) > 1:
        avoid_conflicts(stage, axes[-2], extents[packing.order[-1]], info.itemsize, plans.machine)
    return axes if packing.width else [axes[packing.order.index(n)] for n in range(len(axes))]


def _apply(group: Group, plans: Plans, far: set[object], machine: Machine) -> IterVar | None:
    """Returns the loop over tasks."""
    schedule, root = plans.pipeline.schedule, group.members[0]
    streams = find_streams(group, plans, machine)
    if streams and not root.decide.whether("streams", True):
        streams = {}
    task: IterVar | None = None
    reduction_blocks: dict[StageInfo, IterVar | None] = {}
    for info in group.members:
        plan, stage = plans[info], info.stage
        parts = plan.factor(schedule, info) if isinstance(plan, Dot) else []
        extents = group.regions[info]
        block = Block(stage, [*_lay_out(info, extents, plans)], extents, far)
        if info is root and isinstance(plan, Panels):
            plan.apply_alone(block, group.parallel)
            return None
        if isinstance(plan, Map) and (count := _flat_axes(group, plans)):
            plan.apply_flat(block, count, machine.task_cycles if group.parallel else None)
            return None
        if info is root:
            task = _cut_into_tasks(block, info, group.parallel)
        elif (
            plans.packs_by_block(info)
            and (loop := reduction_blocks.get(info.consumers[0])) is not None
        ):
            stage.compute_at(info.consumers[0].stage, loop)
        elif stage in plans.nested and isinstance(plans[info.consumers[0]], Tile):
            reader = info.consumers[0].stage
            stage.compute_at(reader, [x for x in reader.leaf_iter_vars if x.reduces][-1])
        elif task is not None:
            stage.compute_at(root.stage, task)
        reduction_blocks[info] = _inner_loops(info, plans, block, parts, streams.get(info, ()))
    return task


def _inner_loops(
    info: StageInfo,
    plans: Plans,
    block: Block,
    parts: Sequence[Tensor],
    streams: Sequence[Stream] = (),
) -> IterVar | None:
    """Returns the loop over the blocks of a reduction."""
    plan, blocks = plans[info], None
    if isinstance(plan, Tile):
        blocks = plan.apply(block, info)
    elif isinstance(plan, Scatter):
        plan.apply(block, info)
    elif isinstance(plan, Dot):
        plan.apply(block, plans.pipeline.schedule, parts)
    elif isinstance(plan, Map):
        plan.apply(block, streams)
    elif isinstance(plan, Panels):
        plan.apply(block)
    arrange(info.stage, info.fallback_axes)  # innermost, so one branch skips them for a vector
    return blocks


def _apply_scan(tasks: ScanTasks, plans: Plans, far: set[object]) -> None:
    owner, task = tasks.scan, None
    if tasks.steps:
        tile_time(tasks, plans.machine)
    elif tasks.host is None:
        task = cut_columns(tasks)
    for info, extents in tasks.regions.items():
        plan = plans[info]
        parts = plan.factor(plans.pipeline.schedule, info) if isinstance(plan, Dot) else []
        block = Block(info.stage, [*_lay_out(info, extents, plans)], extents, far)
        if info is tasks.host:
            steps = None if tasks.time is None else block.loops[tasks.time]
            if tasks.time is not None:
                block.loops[tasks.time] = None
            owner, task = info.stage, _cut_into_tasks(block, info, tasks.parallel)
            if (place := task if steps is None else steps) is not None:
                arrange(
                    owner, [x for x in owner.leaf_iter_vars if x is not task and x is not steps]
                )
                tasks.scan.compute_at(owner, place)
        elif info in tasks.once and task is not None:
            info.stage.compute_at(owner, task)
        _inner_loops(info, plans, block, parts)


def _flat_axes(group: Group, plans: Plans) -> int:
    """How many axes of a lone stage to fuse, since its symbolic rows may turn out to be short."""
    info, *others = group.members
    if (
        others
        or info.in_scan
        or info.fallback_axes
        or info.stage in plans.layouts
        or not info.reads
    ):
        return 0
    if any(plans.pipeline.schedule[read.tensor] in plans.layouts for read in info.reads):
        return 0
    count = flat_count(info)
    return 0 if all(map(info.is_exact, info.axes[len(info.axes) - count + 1 :])) else count


def _cut_into_tasks(block: Block, info: StageInfo, parallel: bool) -> IterVar | None:
    """Leaves `block` with the loops inside a task, and returns the loop over tasks."""
    stage, outer = block.stage, []
    for n, (axis, size) in enumerate(zip(info.axes, block.extents, strict=True)):
        loop = block.loops[n]
        is_batch = info.extents[axis] == 1 and not info.is_exact(axis) and axis not in info.timed
        if loop is not None and (size != info.extents[axis] or is_batch):
            tasks, block.loops[n] = block.split(loop, size)
            outer += [tasks] if tasks is not None else []
    if not outer:
        return None
    arrange(stage, [leaf for leaf in stage.leaf_iter_vars if leaf not in set(outer)])
    if len(outer) > 1 and info.decide.whether("tasks_by_column", False):
        stage.reorder(*reversed(outer))
    task = fuse(stage, [leaf for leaf in stage.leaf_iter_vars if leaf in set(outer)])
    if task is not None and parallel:
        stage.parallel(task)
    return task
