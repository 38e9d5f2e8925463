"""Reductions whose terms pick their element: histograms, segment sums, gradients of gathers.

A thread that has a part of the picked axis goes through all the indices, and takes the terms that
are its own. So no two threads meet in an element, and the order of its terms is fixed.
"""

import math

from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.reducers import is_rectangular, may_regroup
from te.schedule.auto.gpu.threads import arrange, fused, spread_over_grid
from te.schedule.auto.pipeline import StageInfo

_FEWEST_TERMS = 64  # of a piece
_MOST_PARTIAL_BYTES = 64 << 20
_UNKNOWN_TERMS = 1 << 20


def _bins(info: StageInfo) -> int:
    return math.prod(info.extents[axis] for axis in info.axes if axis in info.scattered)


def split_scatter(planner: Planner, info: StageInfo) -> bool:
    """Gives each piece of the terms a result of its own, if that is small."""
    axis, bins = info.reduce_axes[0], _bins(info)
    if not (all(map(info.is_exact, info.axes)) and is_rectangular(info.stage)):
        return False
    terms = info.extents[axis] if info.is_exact(axis) else _UNKNOWN_TERMS
    pieces = min(
        device.busy_threads(planner.gpu) * bins / info.size,
        terms / max(bins / 4, _FEWEST_TERMS),
        _MOST_PARTIAL_BYTES / (info.size * info.itemsize),
    )
    if pieces < 4 or not may_regroup(info.stage):
        return False
    piece, _ = info.stage.split(axis, nparts=device.power_at_most(pieces))
    planner.schedule.rfactor(info.tensor, piece)
    return True


def schedule_scatter(planner: Planner, info: StageInfo) -> None:
    stage, bins = info.stage, _bins(info)
    picked, *later = (axis for axis in info.axes if axis in info.scattered)
    others = [axis for axis in info.axes if axis not in info.scattered]
    parts = min(device.busy_threads(planner.gpu) * bins / info.size, info.extents[picked])
    parts = info.decide("parts", (1, 32, 1024), device.power_at_most(parts))
    part, own = stage.split(picked, nparts=parts)
    arrange(stage, [part, *others, *info.reduce_axes, own, *later])
    spread_over_grid(stage, fused(stage, [part, *others]))
