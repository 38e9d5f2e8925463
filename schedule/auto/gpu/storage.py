"""How the tile of an operand lies in shared memory, for wide reads and few bank conflicts."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from te.ir.expr import Var
from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.operands import Operand


class Storage(NamedTuple):
    order: list[int]  # of the dimensions
    is_wide: bool  # in each iteration, a thread reads an aligned run of the last one
    skew: int  # rows are an odd multiple of this apart, unless it is 0


def choose_storage(
    operand: Operand, tile: Mapping[Var, int], registers: Mapping[Var, int]
) -> Storage:
    order = list(range(len(operand.covered)))
    for dimension, span in reversed(list(enumerate(operand.covered))):
        axes = [axis for axis in span.axes if tile.get(axis, 1) > 1]
        is_plain = len(axes) == 1 and not span.reach and span.low.slope(axes[0]) == 1
        if is_plain and registers.get(axes[0], 1) % 2 == 0:
            # If that transposes the tile, the skew spreads its stores over the banks.
            skew = 0 if dimension == order[-1] else device.WIDEST_BYTES // operand.itemsize
            return Storage(sorted(order, key=lambda n: n == dimension), True, skew)
    # Threads that read the same column of different rows would conflict in one bank.
    is_across = len(order) > 1 and operand.covered[-1].axes.isdisjoint(registers)
    return Storage(order, False, max(4 // operand.itemsize, 1) if is_across else 0)


def stored_bytes(operand: Operand, tile: Mapping[Var, int], registers: Mapping[Var, int]) -> int:
    """With two buffers, and the padding that aligns them."""
    storage, shape = choose_storage(operand, tile, registers), operand.shape(tile)
    shape[storage.order[-1]] += 2 * storage.skew
    return 2 * (math.prod(shape) * operand.itemsize + device.SECTOR_BYTES)
