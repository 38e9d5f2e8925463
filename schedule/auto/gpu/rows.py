"""Kernels in which some threads share each row: reductions, and what is made of their results.

In a softmax the threads of a row find its maximum, then its sum, and then store its elements.
Each holds the row's statistics in registers, and later passes find the row in the cache.
"""

import math
from collections.abc import Mapping
from functools import partial

from te.ir.expr import Expr, IterVar, Var, integer
from te.schedule.auto.gpu.contractions import find_contraction
from te.schedule.auto.gpu.footprints import Footprint, own_spans
from te.schedule.auto.gpu.maps import long_axes
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.reducers import is_rectangular, may_regroup, may_reorder
from te.schedule.auto.gpu.row_layout import RowLayout, Stream, choose_layout, stream_of
from te.schedule.auto.gpu.threads import arrange, bind, fused, spread_over_grid
from te.schedule.auto.pipeline import StageInfo

# A block stores no more than this, unless there are blocks for all multiprocessors.
MOST_OF_ONE_BLOCK = 1 << 15
_MOST_UNROLLED_ITERATIONS = 64

# The axes of a kernel's root that pick a row, each with how many neighbours share one.
_RowAxes = dict[Var, int]


def schedule_rows(planner: Planner, root: StageInfo) -> bool:
    """Schedules `root`, if it is a reduction or can be fused with one."""
    row_axes: _RowAxes = {}
    admits = partial(_admits, planner, root, row_axes, [])
    members = planner.gather(root, own_spans(root.axes), admits)
    reductions = [info for info in (root, *members) if info.reduce_axes]
    if not reductions:
        return False
    if root.reduce_axes:
        row_axes = dict.fromkeys(root.axes, 1)
    main = max(reductions, key=lambda info: info.iterations)
    stream = stream_of(main)
    columns = root.size // math.prod(root.extents[a] // n or 1 for a, n in row_axes.items())
    layout = choose_layout(planner.gpu, main, stream, columns)
    if columns > 1 and not _suits_columns(planner, root, row_axes, layout, columns):
        return False

    # Reductions come first, since rfactor gives a stage new axes.
    for info in reductions:
        _fold(planner, info, stream_of(info), layout)
    innermost = _in_root(stream, main, members.get(main))
    row = _arrange_root(root, row_axes, innermost, layout, stream.lanes)
    for info in members:
        info.stage.set_scope("local")
        info.stage.compute_at(root.stage, row)
    planner.placed.update(members)
    return True


def _admits(
    planner: Planner,
    root: StageInfo,
    row_axes: _RowAxes,
    admitted: list[StageInfo],
    info: StageInfo,
    covered: Footprint,
) -> bool:
    """Whether the stage has one element for each row. The first such stage says what a row is."""
    picks = [_pick(span.low.expr()) for span in covered if span.axes]
    found = dict(pick for pick in picks if pick)
    if len(found) < len(picks) or any(span.reach for span in covered):
        return False
    found = {axis: group for axis, group in found.items() if integer(axis.bounds.extent) != 1}
    if root.reduce_axes:
        everything = {axis: 1 for axis in root.axes if integer(axis.bounds.extent) != 1}
        fits = found == everything
    else:
        fits = found == row_axes or not admitted
    if not (fits and _is_statistic(planner, info)):
        return False
    if max(found.values(), default=1) > 1 and not planner.is_whole(root.stage):
        return False
    row_axes.update(found.items())
    admitted.append(info)
    return True


def _pick(index: Expr) -> tuple[IterVar, int] | None:
    if isinstance(index, IterVar):
        return index, 1
    if index.op == "floordiv" and isinstance(index.args[0], IterVar):
        return index.args[0], int(index.args[1])
    return None


def _is_statistic(planner: Planner, info: StageInfo, depth: int = 3) -> bool:
    """Whether the stage is a reduction that threads can share, or follows closely from one."""
    if info.reduce_axes:
        return may_regroup(info.stage) and find_contraction(info) is None
    alike = (producer for producer in planner.producers(info) if producer.size == info.size)
    return depth > 0 and any(_is_statistic(planner, producer, depth - 1) for producer in alike)


def _suits_columns(
    planner: Planner, root: StageInfo, row_axes: _RowAxes, layout: RowLayout, columns: int
) -> bool:
    """Whether `layout` also suits a root that stores many elements of each row."""
    stores_along_rows = row_axes.get(long_axes(root)[-1]) != 1
    blocks = root.size / (columns * layout.rows)
    return stores_along_rows == layout.along_rows and (
        blocks >= planner.gpu.processors or columns * layout.rows <= MOST_OF_ONE_BLOCK
    )


def _in_root(stream: Stream, info: StageInfo, covered: Footprint | None) -> frozenset[Var]:
    """The axis of the root that stands for the stream's, if that is a spatial one."""
    spans = own_spans(info.axes) if covered is None else dict(zip(info.axes, covered, strict=True))
    return (
        spans[stream.axis].axes if stream.axis is not None and stream.axis in spans else frozenset()
    )


def _arrange_root(
    root: StageInfo,
    row_axes: Mapping[Var, int],
    innermost: frozenset[Var],
    layout: RowLayout,
    lanes: int,
) -> IterVar:
    """Returns the loop in which the statistics of one row belong."""
    stage = root.stage
    rows: list[IterVar] = []
    last: list[IterVar] = []
    columns: list[IterVar] = []
    for axis, loop in zip(root.axes, root.op.axis, strict=True):
        group = row_axes.get(axis, 1 if integer(axis.bounds.extent) == 1 else 0)
        if group > 1:
            loop, inner = stage.split(loop, group)
            columns.append(inner)
        (columns if not group else last if axis in innermost else rows).append(loop)
    arrange(stage, [*rows, *last, *columns])
    row = spread_over_grid(stage, fused(stage, rows + last), layout.rows, layout.row_tag)
    if not columns:
        return row
    turn = fused(stage, columns)
    if lanes > 1:
        turn, lane = stage.split(turn, lanes)
        stage.vectorize(lane)
    if layout.width == 1:
        return row
    turn, thread = stage.split(turn, layout.width)
    stage.reorder(thread, turn)
    return bind(stage, thread, layout.reduction_tag)


def fuse_reduction(info: StageInfo, stream: Stream) -> IterVar:
    """Fuses the reduction loops in memory order. Dependent ranges give the outermost loop."""
    stage, axes = info.stage, info.reduce_axes
    if not is_rectangular(stage):
        return axes[0]
    if may_reorder(stage):
        axes = sorted(axes, key=lambda axis: axis is stream.axis)
        arrange(stage, axes)
    return fused(stage, axes)


def _fold(planner: Planner, info: StageInfo, stream: Stream, layout: RowLayout) -> None:
    stage, lanes = info.stage, stream.lanes if layout.along_rows else 1
    if layout.width * lanes == 1 or not may_regroup(stage):
        unroll_window(info)
        return
    reduce_loop = fuse_reduction(info, stream)
    if not may_reorder(stage):
        if layout.width > 1:
            bind(stage, stage.split(reduce_loop, nparts=layout.width)[0], layout.reduction_tag)
    elif lanes == 1:
        bind(stage, stage.split(reduce_loop, layout.width)[1], layout.reduction_tag)
    else:
        _fold_in_lanes(planner, info, reduce_loop, lanes, layout)


def _fold_in_lanes(
    planner: Planner, info: StageInfo, reduce_loop: IterVar, lanes: int, layout: RowLayout
) -> None:
    """Each thread keeps a partial result for each lane, so that its loads can be vectorized."""
    stage = info.stage
    _, place = stage.split(reduce_loop, layout.width * lanes)
    parts = planner.stage_of(planner.schedule.rfactor(info.tensor, place, factor_axis=-1))
    thread, _ = stage.split(info.op.reduce_axis[0], lanes)
    if layout.width > 1:
        if info.iterations <= (layout.width - 1) * lanes:  # shuffles are simplest at a power of two
            _, thread = stage.split(thread, layout.width)
        bind(stage, thread, layout.reduction_tag)
    parts.set_scope("local")
    parts.compute_at(stage, thread)
    *_, lane, turn = parts.leaf_iter_vars
    parts.reorder(turn, lane)
    parts.vectorize(lane)


def unroll_window(info: StageInfo) -> None:
    """Unrolls the innermost reduction loops, as far as they are short."""
    copies = 1
    for axis in reversed(info.reduce_axes):
        copies *= info.extents[axis]
        if copies > _MOST_UNROLLED_ITERATIONS or not info.is_exact(axis):
            return
        info.stage.unroll(axis)
