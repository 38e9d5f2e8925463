"""The kernel of a contraction, with tiles in shared memory and in registers.

for each step of the reduction:
    the block fetches a tile of each operand, one step ahead
    for each iteration of the step:
        a thread reads its rows and its columns, and updates its tile of the result
the thread applies the epilogue to its tile, and stores it
"""

import math
from collections.abc import Sequence

from te.ir.expr import IterVar, Var
from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.contractions import Contraction
from te.schedule.auto.gpu.operands import Operand, inline_into_fetch, shared_operands
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.reducers import reduction_of
from te.schedule.auto.gpu.reduction_tiles import Tiling, is_window
from te.schedule.auto.gpu.storage import choose_storage
from te.schedule.auto.gpu.threads import arrange, bind, fused, share_out, tile_for_blocks
from te.schedule.auto.gpu.tile_sizes import choose_tiling
from te.schedule.auto.pipeline import StageInfo
from te.schedule.spans import span
from te.schedule.stage import Stage
from te.targets import dot_products

_PATCH = 4  # neighbouring elements of a thread
_MOST_UNROLLED_INSTRUCTIONS = 2048


def schedule_tiled(planner: Planner, root: StageInfo, contraction: Contraction) -> None:
    """`root` is the contraction, or its epilogue."""
    info, operands = contraction.info, shared_operands(planner, contraction.info)
    tiling = choose_tiling(planner.gpu, contraction, operands)
    if tiling is None:
        operands, tiling = [], choose_tiling(planner.gpu, contraction, [])
    assert tiling is not None
    accumulators = planner.stage_of(planner.schedule.cache_write(info.tensor, "local"))
    if info is not root:
        planner.inline(info)
    accumulators.compute_at(root.stage, _arrange_result(root, info, tiling))
    step, iteration = _arrange_reduction(accumulators, info, operands, tiling)
    has_steps = any(
        tiling.tile[axis] < info.extents[axis] or not info.is_exact(axis)
        for axis in info.reduce_axes
    )
    fetches_ahead = has_steps and bool(operands) and info.decide.whether("double_buffer", True)
    for operand in operands:
        inline_into_fetch(planner, info, operand.tensor)
        shared = _fetch(planner, operand, accumulators, iteration, tiling)
        shared.compute_at(accumulators, step)
        if fetches_ahead:
            shared.double_buffer()


def _arrange_result(root: StageInfo, info: StageInfo, tiling: Tiling) -> IterVar:
    """Returns the loop in which a thread has its tile."""
    stage, pairs = root.stage, list(zip(root.axes, info.axes, strict=True))
    tile: dict[Var, int] = {ours: tiling.tile.get(theirs, 1) for ours, theirs in pairs}
    block, inner = tile_for_blocks(stage, root.axes, tile)
    patches, threads, elements = [], [], []
    for ours, theirs in pairs:
        if ours not in inner:
            continue
        loop, count = inner[ours], tiling.registers[theirs]
        if count > _PATCH and count % _PATCH == 0 and tile[ours] > count:
            # Patches lie apart, so that neighbouring threads read neighbouring 16 bytes.
            patch, loop = stage.split(loop, tile[ours] // count * _PATCH)
            patches.append(patch)
            count = _PATCH
        if count > 1:
            loop, element = stage.split(loop, count)
            elements.append(element)
        threads.append(loop)
    arrange(stage, [*patches, *threads, *elements])
    for patch in patches:
        bind(stage, patch, "vthread")
    for element in elements[:-1]:
        stage.unroll(element)
    if elements:
        stage.vectorize(elements[-1])
    return bind(stage, fused(stage, threads), "threadIdx.x") if threads else block


def _arrange_reduction(
    accumulators: Stage, info: StageInfo, operands: Sequence[Operand], tiling: Tiling
) -> tuple[IterVar, IterVar]:
    """Returns the loop over steps, and the innermost reduction loop within a step."""
    spatial = [leaf for leaf in accumulators.leaf_iter_vars if not leaf.reduces]
    # Window axes go innermost, where consecutive iterations share their loads.
    axes = sorted(info.reduce_axes, key=lambda axis: is_window(info, operands, axis))
    steps, inner_loops = zip(
        *(accumulators.split(axis, tiling.tile[axis]) for axis in axes), strict=True
    )
    terms: list[IterVar] = []
    if (group := _terms_at_once(accumulators)) > 1 and tiling.tile[axes[-1]] % group == 0:
        last, *terms = accumulators.split(inner_loops[-1], group)
        inner_loops = (*inner_loops[:-1], last)
        accumulators.unroll(terms[0])
    arrange(accumulators, [*steps, *inner_loops, *terms, *spatial])
    instructions = tiling.elements * max(info.iteration_cost, 1)
    most = info.decide("unrolled", (1, 512, 8192), _MOST_UNROLLED_INSTRUCTIONS)
    for axis, iteration in zip(reversed(axes), reversed(inner_loops), strict=True):
        instructions *= tiling.tile[axis]
        if tiling.tile[axis] > 1 and instructions <= most:
            accumulators.unroll(iteration)
    return fused(accumulators, steps), inner_loops[-1]


def _terms_at_once(stage: Stage) -> int:
    reduction = reduction_of(stage)
    factors = reduction.combiner.name == "sum" and dot_products.factors(reduction.sources[0], span)
    instruction = factors and dot_products.for_gpu(*map(span, factors))
    return instruction.group if instruction else 1


def _fetch(
    planner: Planner, operand: Operand, accumulators: Stage, iteration: IterVar, tiling: Tiling
) -> Stage:
    """Caches the operand in shared memory for `accumulators`, and returns the new stage."""
    schedule, reader = planner.schedule, (operand.view or accumulators).origin_op
    copy = schedule.cache_read(operand.tensor, "shared", [reader])
    shared, loops = schedule[copy], schedule[copy].leaf_iter_vars
    order, is_wide, skew = choose_storage(operand, tiling.tile, tiling.registers)
    if is_wide:
        held = schedule[schedule.cache_read(copy, "local", [reader])]
        held.compute_at(accumulators, iteration)
        arrange(held, [held.leaf_iter_vars[n] for n in order])
        held.vectorize(held.leaf_iter_vars[-1])
    stored = loops
    if order != sorted(order):  # the loops keep the order of global memory
        stored = shared.transform_layout(lambda *indices: [indices[n] for n in order])
        loops = [stored[order.index(n)] for n in range(len(order))]
    if skew:
        shared.storage_align(stored[-2], 2 * skew, skew)
    elements = math.prod(operand.shape(tiling.tile))
    lanes = min(operand.lanes(tiling.tile), device.power_at_least(elements / tiling.threads))
    share_out(shared, loops, {"threadIdx.x": tiling.threads}, lanes)
    return shared
