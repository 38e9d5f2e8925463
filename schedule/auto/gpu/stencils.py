"""Kernels that compute a chain of stencils tile by tile, with the earlier ones in shared memory.

Each block computes the halo of its tile again, which costs less than a trip to global memory.
A depthwise convolution is such a chain too, of its padding and its windows.
"""

import math
from collections.abc import Mapping, Sequence

from te import dtypes
from te.ir.expr import IterVar, Var
from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.contractions import find_contraction, is_read_in_place
from te.schedule.auto.gpu.footprints import Footprint, own_spans, tile_shape, window_spans
from te.schedule.auto.gpu.maps import long_axes
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.rows import unroll_window
from te.schedule.auto.gpu.threads import arrange, bind, fused, tile_for_blocks
from te.schedule.auto.pipeline import StageInfo
from te.schedule.stage import Stage
from te.targets import gpus

_LARGEST_WINDOW = 128
_RUN = 4
_TILE_ELEMENTS = _RUN * device.BLOCK_THREADS
_MOST_RECOMPUTATION = 2.5


def schedule_stencil(planner: Planner, root: StageInfo) -> bool:
    """Schedules `root`, if its neighbouring elements share what an earlier stage computes."""
    if root.in_scan or not _has_small_window(root) or not long_axes(root):
        return False

    def admits(info: StageInfo, covered: Footprint) -> bool:
        used = frozenset().union(*(span.axes for span in covered))
        return _has_small_window(info) and used.issuperset(long_axes(root))

    members = planner.gather(root, own_spans(root.axes), admits)
    private = [x for x in members if not root.reduce_axes and is_read_in_place(planner, x, root)]
    shared = {info: covered for info, covered in members.items() if info not in private}
    while _has_halo(shared) and not _fits(
        root, shared, tile := _choose_tile(planner.gpu, root, shared)
    ):
        shared.popitem()  # the earliest stage, with the widest halo
    if not _has_halo(shared) or not root.decide.whether("shared_tiles", True):
        return False

    block, inner = tile_for_blocks(root.stage, root.axes, tile)
    shape = [tile[axis] for axis in inner]
    run = _run_length(root, shape)
    element = _share_out_runs(root.stage, list(inner.values()), shape, run)
    for info in private:
        info.stage.set_scope("local")
        info.stage.compute_at(root.stage, element)
    threads = math.prod(shape) // run
    for info, covered in shared.items():
        info.stage.set_scope("shared")
        info.stage.compute_at(root.stage, block)
        extents = tile_shape(info.tensor, covered, tile)
        others = math.prod(extents) // extents[_tall_dimension(extents)]
        run = device.ceildiv(extents[_tall_dimension(extents)], max(threads // others, 1))
        _share_out_runs(info.stage, info.axes, extents, min(run, 2 * _RUN), threads)
    for info in (root, *private, *shared):
        unroll_window(info)
    planner.placed.update(private, shared)
    return True


def _tall_dimension(shape: Sequence[int]) -> int:
    """The longest axis other than the last, which is mapped to neighbouring threads."""
    *others, last = [n for n, extent in enumerate(shape) if extent > 1] or [0]
    return max(others, key=shape.__getitem__, default=last)


def _run_length(root: StageInfo, shape: Sequence[int]) -> int:
    """How many elements of the result a thread has."""
    most = min(device.ceildiv(math.prod(shape), device.BLOCK_THREADS), _RUN)
    runs = [n for n in range(1, 2 * _RUN + 1) if shape[_tall_dimension(shape)] % n == 0]
    return root.decide("run", runs, max(n for n in runs if n <= most))


def _share_out_runs(
    stage: Stage, loops: list[IterVar], shape: Sequence[int], run: int, threads: int | None = None
) -> IterVar:
    """Gives a thread a run of rows, whose windows overlap. Returns the loop over those.

    Without `threads`, there is one thread for each run.
    """
    loops, tall = list(loops), _tall_dimension(shape)
    if math.prod(shape[tall + 1 :]) > 1:
        loops[tall], element = stage.split(loops[tall], run)
    else:  # there are no rows, and neighbouring threads must have neighbouring elements
        element, loops[tall] = stage.split(loops[tall], nparts=run)
    arrange(stage, [*loops, element])
    if threads is None:
        bind(stage, fused(stage, loops), "threadIdx.x")
    else:
        bind(stage, stage.split(fused(stage, loops), threads)[1], "threadIdx.x")
    stage.unroll(element)
    return element


def _has_small_window(info: StageInfo) -> bool:
    is_fixed = len(window_spans(info)) == len(info.reduce_axes)
    return is_fixed and info.iterations <= _LARGEST_WINDOW and find_contraction(info) is None


def _has_halo(shared: Mapping[StageInfo, Footprint]) -> bool:
    return any(span.reach and span.axes for covered in shared.values() for span in covered)


def _elements(info: StageInfo, covered: Footprint, tile: Mapping[Var, int]) -> int:
    return math.prod(tile_shape(info.tensor, covered, tile))


def _blocks(root: StageInfo, tile: Mapping[Var, int]) -> int:
    return math.prod(device.ceildiv(root.extents[axis], tile.get(axis, 1)) for axis in root.axes)


def _choose_tile(
    gpu: gpus.Properties, root: StageInfo, shared: Mapping[StageInfo, Footprint]
) -> dict[Var, int]:
    """Starts from a run for one warp, and grows along the axis that saves most of the halo."""
    axes = long_axes(root)

    def grown(tile: dict[Var, int], axis: Var, length: int) -> dict[Var, int]:
        """Tiles are evened out, but stay a whole number of runs."""
        extent = root.extents[axis]
        even = device.ceildiv(extent, device.ceildiv(extent, length))
        return tile | {axis: device.ceildiv(even, _RUN) * _RUN if even > _RUN else even}

    def computed(tile: dict[Var, int]) -> int:
        each = sum(_elements(info, covered, tile) for info, covered in shared.items())
        return _blocks(root, tile) * (each + math.prod(tile.values()))

    tile: dict[Var, int] = {axes[-1]: min(root.extents[axes[-1]], gpus.WARP_SIZE)}
    while True:
        size = math.prod(tile.values())
        options = [
            grown(tile, axis, 2 * tile.get(axis, 1))
            for axis in reversed(axes)
            if tile.get(axis, 1) < root.extents[axis]
        ]
        options = [
            option
            for option in options
            if size < math.prod(option.values()) <= _TILE_ELEMENTS
            and _bytes(shared, option) <= device.SHARED_BYTES
            and (size < device.BLOCK_THREADS or _blocks(root, option) >= gpu.processors)
        ]
        if not options:
            return tile
        tile = min(options, key=computed)


def _bytes(shared: Mapping[StageInfo, Footprint], tile: Mapping[Var, int]) -> int:
    return sum(
        _elements(info, covered, tile) * dtypes.itemsize(tensor.dtype) + device.WIDEST_BYTES
        for info, covered in shared.items()
        for tensor in info.op.output_tensors
    )


def _fits(root: StageInfo, shared: Mapping[StageInfo, Footprint], tile: Mapping[Var, int]) -> bool:
    return _bytes(shared, tile) <= device.SHARED_BYTES and all(
        _elements(info, covered, tile) * _blocks(root, tile)
        <= _MOST_RECOMPUTATION * max(info.size, root.size)
        for info, covered in shared.items()
    )
