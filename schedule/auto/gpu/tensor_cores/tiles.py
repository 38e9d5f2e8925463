"""Chooses the tile of a block, its warps, and the depth of its pipeline."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.tensor_cores.products import INSTRUCTION, Product
from te.targets import gpus
from te.targets.target import Target

MOST_SUMS = 128  # of a thread, which leaves it registers for operands and addresses
GROUP_ROWS = 64  # of the four warps that share a wgmma
_ENGINE_BYTES = 2048  # of shared memory, for what the copy engine needs beside the tiles
_MOST_WARPS, _BUSY_WARPS, _MOST_STAGES = 8, 8, 4
# In units of the time of a product of 16 x 16 x 16.
_LOAD_COST, _FETCH_COST = 0.5, 2
# While a block starts its copies, its wgmma are idle. Only a second block would fill that gap.
_ALONE_COST = 1.2


class Tile(NamedTuple):
    rows: int
    columns: int
    warps: tuple[int, int]
    depth: int
    stages: int


def has_groups(planner: Planner, itemsize: int) -> bool:
    """Whether the product can use wgmma."""
    return planner.target.gpu_arch == "sm_90a" and itemsize == 2


def uses_engine(planner: Planner, product: Product) -> bool:
    """Whether a producer warp is likely to load the tiles. It needs plain, aligned matrices."""
    sizes = (read.tensor.shape[-1] for read, _ in product.sides)
    is_plain = len(product.terms) == 1 and not any(x.variables for x in sizes)
    return planner.target.gpu_arch == "sm_90a" and is_plain


def shared_room(target: Target) -> int:
    return target.gpu.shared_bytes - _ENGINE_BYTES * (target.gpu_arch == "sm_90a")


def _shapes(by_groups: bool) -> Iterator[tuple[int, int, tuple[int, int]]]:
    if by_groups:
        for groups, tiles, columns in itertools.product((2, 1), (1, 2), (256, 128, 64, 32, 16)):
            if tiles * columns <= 2 * MOST_SUMS:
                yield groups * tiles * GROUP_ROWS, columns, (4 * groups, 1)
        return
    for down, across, rows, columns in itertools.product((2, 4, 1), (4, 2, 1), *[(64, 32, 16)] * 2):
        if down * across <= _MOST_WARPS:
            yield down * rows, across * columns, (down, across)


def choose_tile(planner: Planner, product: Product) -> Tile:
    gpu, (height, width, length) = planner.gpu, product.shape
    itemsize, decide = product.factors.itemsize, product.info.decide
    by_groups = has_groups(planner, itemsize) and height >= GROUP_ROWS

    room = shared_room(planner.target)

    def size(tile: Tile) -> int:
        return (tile.rows + tile.columns) * tile.depth * itemsize * tile.stages

    def spills(tile: Tile) -> bool:
        """A ninth warp leaves each thread 168 registers, and mma.sync has operands in them too."""
        is_full = tile.rows * tile.columns == _MOST_WARPS * gpus.WARP_SIZE * MOST_SUMS
        return is_full and not by_groups and uses_engine(planner, product)

    def time(tile: Tile) -> float:
        if size(tile) > room or spills(tile):
            return math.inf
        rows, columns, (down, across) = (
            tile.rows / INSTRUCTION,
            tile.columns / INSTRUCTION,
            tile.warps,
        )
        # Four warps share each load of a wgmma's second operand.
        loads = rows * across + columns * (rows / 4 if by_groups else down)
        step = rows * columns + loads * _LOAD_COST + (rows + columns) * _FETCH_COST
        blocks = (
            product.batch * device.ceildiv(height, tile.rows) * device.ceildiv(width, tile.columns)
        )
        steps = device.ceildiv(length, tile.depth)
        # Each step has a barrier, and few bytes in flight leave it waiting for memory.
        waits = 1 + 12 / (tile.depth * itemsize) + 0.1 / (tile.stages - 1)
        resident = min(gpu.shared_bytes // size(tile) * down * across / _BUSY_WARPS, 1)
        if gpu.shared_bytes < 2 * size(tile) and by_groups and not uses_engine(planner, product):
            waits *= _ALONE_COST
        work = step * (steps + tile.stages / 4) * tile.depth * waits / math.sqrt(resident)
        return device.time_of_grid(gpu, blocks, down * across, work)

    most = _MOST_STAGES if gpu.capability >= gpus.FIRST_ASYNCHRONOUS else 2
    tiles = [
        Tile(*shape, depth // itemsize, stages)
        for shape in _shapes(by_groups)
        for depth in (128, 64, 32)
        for stages in range(most, 1, -1)
    ]
    return decide.among(
        tiles,
        time,
        tile=lambda x: (x.rows, x.columns),
        warps=lambda x: x.warps,
        depth=lambda x: x.depth,
        stages=lambda x: x.stages,
    )
