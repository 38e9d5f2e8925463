"""Chooses how many terms of a contraction a block fetches and folds in one step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from te.ir.expr import IterVar, Var
from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.operands import Operand
from te.schedule.auto.gpu.storage import stored_bytes
from te.schedule.auto.pipeline import Work

_LONGEST_WINDOW, _DEEPEST_STEP = 11, 64
_FETCHED_BYTES = 32  # by a thread in one step, if the step has no more than it must
_MOST_ACCESSES = 20  # likewise, at the most


@dataclass(frozen=True)
class Tiling:
    tile: dict[Var, int]  # of a block, for both kinds of axis
    registers: dict[Var, int]  # the part of that which one thread has

    @property
    def threads(self) -> int:
        return math.prod(self.tile[axis] // count for axis, count in self.registers.items())

    @property
    def elements(self) -> int:
        return math.prod(self.registers.values())


def is_window(work: Work, operands: Sequence[Operand], axis: IterVar) -> bool:
    """Whether `axis` is short, and slides over an operand together with a spatial axis."""
    spans = (span.axes for operand in operands for span in operand.covered)
    slides = any(axis in axes and not axes.isdisjoint(work.axes) for axes in spans)
    return slides and work.is_exact(axis) and work.extents[axis] <= _LONGEST_WINDOW


def _deepened(work: Work, operands: Sequence[Operand]) -> IterVar:
    """The reduction axis whose tile sets the depth of a step."""
    axes = reversed(work.reduce_axes)
    return max(axes, key=lambda axis: (not is_window(work, operands, axis), work.extents[axis]))


def shallowest_step(work: Work, operands: Sequence[Operand]) -> dict[Var, int]:
    """Whole windows, and as much else as it takes to fetch whole sectors."""
    depth: dict[Var, int] = {
        axis: work.extents[axis] if is_window(work, operands, axis) else 1
        for axis in work.reduce_axes
    }
    axis = _deepened(work, operands)
    if depth[axis] == 1:
        innermost = [x.itemsize for x in operands if axis in x.covered[-1].axes]
        wanted = device.power_at_least(8 / math.prod(depth.values()))
        depth[axis] = max([wanted, *(device.SECTOR_BYTES // size for size in innermost)])
        depth[axis] = min(depth[axis], work.extents[axis])
    return depth


def _accesses(operands: Sequence[Operand], tile: dict[Var, int]) -> float:
    """In one step. A wide access counts twice, for the registers that it fills."""
    return sum(math.prod(x.shape(tile)) / max(x.lanes(tile) / 2, 1) for x in operands)


def fit_step(work: Work, operands: Sequence[Operand], tiling: Tiling) -> bool:
    """Deepens the step while threads have little to fetch, or shrinks it until it fits."""
    tile, axis = tiling.tile, _deepened(work, operands)

    def stored(tile: dict[Var, int]) -> int:
        return sum(stored_bytes(operand, tile, tiling.registers) for operand in operands)

    def fetched(tile: dict[Var, int]) -> float:
        return sum(math.prod(x.shape(tile)) * x.itemsize for x in operands) / tiling.threads

    while work.extents[axis] % (2 * tile[axis]) == 0 or work.extents[axis] > 16 * tile[axis]:
        deeper = tile | {axis: 2 * tile[axis]}
        if (
            math.prod(deeper[each] for each in work.reduce_axes) > _DEEPEST_STEP
            or not 0 < fetched(tile) < _FETCHED_BYTES
            or stored(deeper) > device.SHARED_BYTES // 2
        ):
            break
        tile[axis] *= 2
    depths = (n for n in (tile[axis] // 2, tile[axis] * 2) if 1 <= n <= work.extents[axis])
    tile[axis] = work.decide("depth", depths, tile[axis])
    # The next tiles wait in registers, and so do their addresses.
    for each in sorted(work.reduce_axes, key=lambda each: each is not axis):
        while tile[each] > 1 and (
            stored(tile) > device.SHARED_BYTES
            or _accesses(operands, tile) > _MOST_ACCESSES * tiling.threads
        ):
            tile[each] = device.power_at_most(tile[each] - 1) if each is axis else 1
    return stored(tile) <= device.SHARED_BYTES
