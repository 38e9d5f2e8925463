"""Arrangements of loops on threads that all kinds of kernel use."""

from collections.abc import Mapping, Sequence

from te.ir.expr import IterVar, Var
from te.schedule.auto.gpu.device import BLOCK_THREADS
from te.schedule.stage import Stage
from te.threads import thread_axis

_MOST_UNROLLED_TURNS = 64


def bind(stage: Stage, loop: IterVar, tag: str) -> IterVar:
    stage.bind(loop, thread_axis(tag))
    return loop


def fused(stage: Stage, loops: Sequence[IterVar]) -> IterVar:
    return loops[0] if len(loops) == 1 else stage.fuse(*loops)


def arrange(stage: Stage, loops: Sequence[IterVar]) -> None:
    """Reorders, unless that changes nothing. It keeps `as_python()` short."""
    wanted = set(loops)
    present = (leaf for leaf in stage.leaf_iter_vars if leaf in wanted)
    if any(old is not new for old, new in zip(present, loops, strict=True)):
        stage.reorder(*loops)


def spread_over_grid(
    stage: Stage, loop: IterVar, threads: int = BLOCK_THREADS, tag: str = "threadIdx.x"
) -> IterVar:
    """Gives each block `threads` iterations, and returns the loop that stands for one."""
    if threads == 1:
        return bind(stage, loop, "blockIdx.x")
    block, thread = stage.split(loop, threads)
    bind(stage, block, "blockIdx.x")
    return bind(stage, thread, tag)


def tile_for_blocks(
    stage: Stage, axes: Sequence[IterVar], tile: Mapping[Var, int]
) -> tuple[IterVar, dict[IterVar, IterVar]]:
    """Gives each block a tile. Returns the block's loop, and the tile's loop for each split axis.

    All go on blockIdx.x, since the other two indices end at 65535.
    """
    pieces = {axis: stage.split(axis, tile[axis]) for axis in axes if tile.get(axis, 1) > 1}
    outer = [pieces[axis][0] if axis in pieces else axis for axis in axes]
    inner = {axis: loop for axis, (_, loop) in pieces.items()}
    arrange(stage, [*outer, *inner.values()])
    return bind(stage, fused(stage, outer), "blockIdx.x"), inner


def share_out(
    stage: Stage, loops: Sequence[IterVar], threads: Mapping[str, int], lanes: int = 1
) -> None:
    """Has the threads of a block fetch a tile cooperatively, `lanes` elements each."""
    arrange(stage, loops)
    turn = fused(stage, loops)
    if lanes > 1:
        turn, lane = stage.split(turn, lanes)
        stage.vectorize(lane)
    for tag, count in threads.items():
        turn, thread = stage.split(turn, count)
        bind(stage, thread, tag)
    # Unrolled, all the loads are in flight at once. Unlike `unroll`, this accepts any extent.
    stage.pragma(turn, "auto_unroll_max_step", _MOST_UNROLLED_TURNS)
