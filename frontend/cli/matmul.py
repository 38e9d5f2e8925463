"""A matrix product, and schedules for it from plain loops to BLAS speed.

Everything here is the public API. Tile sizes follow from the target's registers and caches.
"""

from typing import Any

import te

# Six rows of two vectors are 12 accumulators, which leaves 4 of 16 registers for operands.
# With 32 registers the rows are twice as long.
_ROWS = 6
_UNROLL = 4
_FEWEST_PANELS = 4


def declare(rows: Any, columns: Any, depth: Any) -> te.Tensor:
    A = te.placeholder((rows, depth), name="A")
    B = te.placeholder((depth, columns), name="B")
    k = te.reduce_axis((0, depth), name="k")
    C: te.Tensor = te.compute(
        (rows, columns), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C"
    )
    return C


def _tile_width(target: te.Target) -> int:
    return target.vector_bytes // 4 * (target.vector_registers // 8)


def _ceiling(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


def plain(C: te.Tensor) -> te.Schedule:
    return te.create_schedule(C.op)


def vectorized(C: te.Tensor) -> te.Schedule:
    """Walks along rows of B and C, a vector at a time."""
    s = te.create_schedule(C.op)
    i, j, k = s[C].leaf_iter_vars
    s[C].reorder(i, k, j)
    s[C].vectorize(j)
    return s


def register_tiled(C: te.Tensor, target: te.Target) -> te.Schedule:
    """Keeps a tile of C in registers for the whole sum, so each load serves several products."""
    s = te.create_schedule(C.op)
    i, j, k = s[C].leaf_iter_vars
    i_outer, j_outer, row, lane = s[C].tile(i, j, _ROWS, _tile_width(target))
    s[C].reorder(i_outer, j_outer, k, row, lane)
    s[C].unroll(row)
    s[C].vectorize(lane)
    return s


def packed(C: te.Tensor, target: te.Target, threads: int) -> te.Schedule:
    """Copies a block of B into the order in which the tiles read it, and shares out the blocks."""
    _, B = C.op.input_tensors
    width, (first_cache, second_cache, third_cache) = _tile_width(target), target.cache_bytes
    # A tile's rows of A stay in the first cache while the block of B streams past them. A larger
    # block means fewer sweeps over A, but only narrow vectors can be fed from the third cache.
    depth, block_bytes = min(first_cache // 64, 512), second_cache // 2
    if width <= 16:
        block_bytes = max(block_bytes, min(third_cache // 16, 2 << 20))
    panels = max(block_bytes // (4 * depth * width), 1)
    # Equal blocks, as many as a multiple of the threads. The arithmetic may be symbolic.
    all_depth, all_panels = B.shape[0], te.max(_ceiling(B.shape[1], width), 1)
    blocks = _ceiling(all_panels, panels * threads) * threads
    panels, row_blocks = _ceiling(all_panels, blocks), 1
    if hasattr(all_panels, "value") and all_panels.value < _FEWEST_PANELS * threads:
        panels = min(all_panels.value, _FEWEST_PANELS)  # too narrow, so share the rows too
        row_blocks = _ceiling(threads, _ceiling(all_panels.value, panels))
    if getattr(all_depth, "value", 0):
        depth = _ceiling(all_depth, _ceiling(all_depth, depth) * _UNROLL) * _UNROLL

    s = te.create_schedule(C.op)
    P = s.cache_read(B, "global", [C])
    i, j, k = s[C].leaf_iter_vars
    i_outer, j_outer, row, lane = s[C].tile(i, j, _ROWS, width)
    i_block, i_outer = s[C].split(i_outer, nparts=row_blocks)
    j_block, j_outer = s[C].split(j_outer, panels)
    k_block, k = s[C].split(k, depth)
    k, k_inner = s[C].split(k, _UNROLL)
    s[C].reorder(i_block, j_block, k_block, i_outer, j_outer, k, k_inner, row, lane)
    s[C].unroll(k_inner)
    s[C].unroll(row)
    s[C].vectorize(lane)
    s[C].prefetch(C, j_outer, 0)
    if threads > 1:
        s[C].parallel(s[C].fuse(i_block, j_block))

    panel, k, lane = s[P].transform_layout(lambda k, j: (j // width, k, j % width))
    k_outer, k = s[P].split(k, 8)  # a few rows of B at a time, so that reads are sequential
    s[P].reorder(k_outer, panel, k, lane)
    s[P].vectorize(lane)
    s[P].compute_at(s[C], k_block)
    return s
