"""Kernels that compute each element on its own: elementwise ones, and those that transpose."""

import math

from te import dtypes
from te.ir.expr import IterVar, Var, integer
from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.footprints import footprint, own_spans, tile_shape
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.threads import fused, share_out, spread_over_grid, tile_for_blocks
from te.schedule.auto.pipeline import Access, StageInfo
from te.targets import gpus
from te.tensor import Tensor

_TILE_ELEMENTS = gpus.WARP_SIZE**2
_BLOCK = {"threadIdx.x": device.BLOCK_THREADS}


def long_axes(info: StageInfo) -> list[IterVar]:
    """The spatial axes of more than one element."""
    return [axis for axis in info.axes if info.extents[axis] > 1]


def innermost_dimension(tensor: Tensor) -> int | None:
    """The dimension along which elements are neighbours in memory."""
    return max((n for n, size in enumerate(tensor.shape) if integer(size) != 1), default=None)


def runs_along(read: Access, axis: Var) -> bool:
    """Whether successive values of `axis` read successive elements."""
    return read.dimension_of(axis) == (innermost_dimension(read.tensor), 1)


def schedule_map(planner: Planner, info: StageInfo) -> None:
    if not long_axes(info) or _transpose_through_tiles(planner, info):
        return
    stage, loops, last = info.stage, list(info.axes), long_axes(info)[-1]
    moving = [read for read in info.reads if read.uses(last)]
    lanes = device.WIDEST_BYTES // max(
        [info.itemsize, *(dtypes.itemsize(read.tensor.dtype) for read in moving)]
    )
    # A small stage gains more from threads than from vectors.
    if all(map(info.is_exact, info.axes)):
        lanes = min(lanes, device.power_at_most(info.size * 4 / device.busy_threads(planner.gpu)))
    lanes = info.decide("lanes", (n for n in (1, 2, 4, 8) if n < lanes), lanes)
    threads = info.decide("threads", (64, 128, 512, 1024), device.BLOCK_THREADS)
    if lanes > 1 and all(_is_flat(read, info) for read in info.reads):
        run, lane = stage.split(fused(stage, loops), lanes)
    else:
        lanes = math.gcd(lanes, info.extents[last]) if info.is_exact(last) else lanes
        if lanes == 1 or last is not loops[-1] or not all(runs_along(x, last) for x in moving):
            spread_over_grid(stage, fused(stage, loops), threads)
            return
        loops[-1], lane = stage.split(last, lanes)
        run = fused(stage, loops)
    stage.vectorize(lane)
    spread_over_grid(stage, run, threads)


def _is_flat(read: Access, info: StageInfo) -> bool:
    """Whether the read is of one element, or of the same place in a tensor of the same shape."""
    if not any(map(read.uses, info.axes)):
        return True
    return read.tensor.ndim == len(info.axes) and all(
        index.expr() is axis and size is axis.bounds.extent
        for index, size, axis in zip(read.indices, read.tensor.shape, info.axes, strict=True)
    )


def _transpose_through_tiles(planner: Planner, info: StageInfo) -> bool:
    """Reads along one axis and writes along another, with a shared tile between the two."""
    (*others, last), reads = long_axes(info), info.reads
    crossing = (x for read in reads if read.uses(last) for x in others if runs_along(read, x))
    if (across := next(crossing, None)) is None:
        return False
    # A short axis is not tiled, and the other gets a longer tile.
    short, long = sorted((across, last), key=info.extents.__getitem__)
    tile: dict[Var, int] = {short: min(info.extents[short], gpus.WARP_SIZE)}
    tile[long] = min(info.extents[long], device.power_at_most(_TILE_ELEMENTS / tile[short]))
    if math.prod(tile.values()) < device.BLOCK_THREADS // 2:
        return False  # so small a matrix is a few cache lines

    copies, room = [], device.SHARED_BYTES
    by_tensor: dict[Tensor, list[Access]] = {}
    for read in reads:
        by_tensor.setdefault(read.tensor, []).append(read)
    for tensor, uses in by_tensor.items():
        covered = footprint([(read, own_spans(info.axes)) for read in uses])
        place = uses[0].dimension_of(last)
        if not (covered and place and runs_along(uses[0], across)):
            continue
        elements = math.prod(tile_shape(tensor, covered, tile))
        size = 2 * elements * dtypes.itemsize(tensor.dtype)  # padding at most doubles it
        is_dense = elements <= 2 * math.prod(tile.values())
        readers = dict.fromkeys(read.reader for read in uses)
        is_own = all(reader is info.stage or planner.is_used_once(reader) for reader in readers)
        if is_dense and is_own and size <= room:
            room -= size
            copy = planner.schedule.cache_read(tensor, "shared", [x.origin_op for x in readers])
            copies.append((copy, place[0]))
    if not copies:
        return False
    block, inner = tile_for_blocks(info.stage, info.axes, tile)
    share_out(info.stage, list(inner.values()), _BLOCK)
    for copy, dimension in copies:
        stage = planner.schedule[copy]
        axes = stage.leaf_iter_vars
        stage.compute_at(info.stage, block)
        # An odd number of words from row to row puts a column in different banks.
        word = max(4 // dtypes.itemsize(copy.dtype), 1)
        stage.storage_align(axes[dimension], 2 * word, word)
        share_out(stage, axes, _BLOCK)
    return True
