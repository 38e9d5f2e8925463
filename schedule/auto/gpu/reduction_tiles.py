"""Tiles the reduction axes of a contraction: what a block fetches and reduces in one step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from te.ir.expr import IterVar, Var
from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.operands import Operand
from te.schedule.auto.gpu.storage import stored_bytes
from te.schedule.auto.pipeline import StageInfo

_LONGEST_WINDOW, _DEEPEST_STEP = 11, 64
_FETCHED_BYTES = 32  # by a thread in one step: steps are deepened up to this
_MOST_ACCESSES = 20  # by a thread in one step, at the most


@dataclass(frozen=True)
class Tiling:
    tile: dict[Var, int]  # of a block, for both kinds of axis
    registers: dict[Var, int]  # the part of that tile that one thread computes

    @property
    def threads(self) -> int:
        return math.prod(self.tile[axis] // count for axis, count in self.registers.items())

    @property
    def elements(self) -> int:
        return math.prod(self.registers.values())


def is_window(info: StageInfo, operands: Sequence[Operand], axis: IterVar) -> bool:
    """Whether `axis` is short, and slides over an operand together with a spatial axis."""
    spans = (span.axes for operand in operands for span in operand.covered)
    slides = any(axis in axes and not axes.isdisjoint(info.axes) for axes in spans)
    return slides and info.is_exact(axis) and info.extents[axis] <= _LONGEST_WINDOW


def _deepened(info: StageInfo, operands: Sequence[Operand]) -> IterVar:
    """The reduction axis whose tile sets the depth of a step."""
    axes = reversed(info.reduce_axes)
    return max(axes, key=lambda axis: (not is_window(info, operands, axis), info.extents[axis]))


def shallowest_step(info: StageInfo, operands: Sequence[Operand]) -> dict[Var, int]:
    """The smallest step: whole windows, and enough iterations to fetch whole sectors."""
    depth: dict[Var, int] = {
        axis: info.extents[axis] if is_window(info, operands, axis) else 1
        for axis in info.reduce_axes
    }
    axis = _deepened(info, operands)
    if depth[axis] == 1:
        innermost = [x.itemsize for x in operands if axis in x.covered[-1].axes]
        wanted = device.power_at_least(8 / math.prod(depth.values()))
        depth[axis] = max([wanted, *(device.SECTOR_BYTES // size for size in innermost)])
        depth[axis] = min(depth[axis], info.extents[axis])
    return depth


def _accesses(operands: Sequence[Operand], tile: dict[Var, int]) -> float:
    """The loads of one step. A vector load counts twice, for the registers that it fills."""
    return sum(math.prod(x.shape(tile)) / max(x.lanes(tile) / 2, 1) for x in operands)


def fit_step(info: StageInfo, operands: Sequence[Operand], tiling: Tiling) -> bool:
    """Deepens the step while threads have little to fetch, or shrinks it until it fits."""
    tile, axis = tiling.tile, _deepened(info, operands)

    def stored(tile: dict[Var, int]) -> int:
        return sum(stored_bytes(operand, tile, tiling.registers) for operand in operands)

    def fetched(tile: dict[Var, int]) -> float:
        return sum(math.prod(x.shape(tile)) * x.itemsize for x in operands) / tiling.threads

    while info.extents[axis] % (2 * tile[axis]) == 0 or info.extents[axis] > 16 * tile[axis]:
        deeper = tile | {axis: 2 * tile[axis]}
        if (
            math.prod(deeper[each] for each in info.reduce_axes) > _DEEPEST_STEP
            or not 0 < fetched(tile) < _FETCHED_BYTES
            or stored(deeper) > device.SHARED_BYTES // 2
        ):
            break
        tile[axis] *= 2
    depths = (n for n in (tile[axis] // 2, tile[axis] * 2) if 1 <= n <= info.extents[axis])
    tile[axis] = info.decide("depth", depths, tile[axis])
    # The prefetched tiles and their addresses occupy registers.
    for each in sorted(info.reduce_axes, key=lambda each: each is not axis):
        while tile[each] > 1 and (
            stored(tile) > device.SHARED_BYTES
            or _accesses(operands, tile) > _MOST_ACCESSES * tiling.threads
        ):
            tile[each] = device.power_at_most(tile[each] - 1) if each is axis else 1
    return stored(tile) <= device.SHARED_BYTES
