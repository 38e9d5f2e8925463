"""The kernel of a product of 16-bit floats that is summed in float32, on tensor cores."""

import itertools
import math
from dataclasses import dataclass

from te.arith.form import form_of
from te.ir.expr import TRUE, ZERO, Const, Expr, IterVar, Read
from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.contractions import Contraction
from te.schedule.auto.gpu.operands import inline_into_fetch, through_views
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.reducers import reduction_of
from te.schedule.auto.gpu.threads import arrange, bind, share_out, tile_for_blocks
from te.schedule.auto.pipeline import StageInfo
from te.schedule.stage import Stage
from te.targets import gpus
from te.tensor import Tensor
from te.tensor_cores import WmmaIntrinsics, wmma_intrinsics

_FRAGMENT = 16
_FIRST_CAPABILITY = {"float16": 70, "bfloat16": 80}
# Along one side of a block: its warps, and the fragments of each.
_ROWS = (2, 4), (2, 2), (2, 1), (1, 1)
_COLUMNS = (4, 2), (2, 2), (2, 1), (1, 1)
# In units of the time of one fragment product.
_LOAD_COST, _FETCH_COST = 0.5, 2


@dataclass(frozen=True)
class Matrix:
    tensor: Tensor
    view: Stage | None  # the inlined stage through which the product reads it
    is_transposed: bool


@dataclass(frozen=True)
class Product:
    """`sum(a[..., i, k] * b[..., k, j])`, in which either operand may be transposed."""

    info: StageInfo
    a: Matrix
    b: Matrix


def find_product(planner: Planner, contraction: Contraction) -> Product | None:
    info = contraction.info
    reduction = reduction_of(info.stage)
    source, start = reduction.sources[0], reduction.initial[0]
    is_sum = reduction.combiner.builtin and reduction.combiner.results[0].op == "add"
    is_plain = reduction.where is TRUE and isinstance(start, Const) and start.value == 0
    if not (is_sum and is_plain and source.op == "mul" and source.type == "float32"):
        return None
    if len(info.reduce_axes) > 1 or info.in_scan or reduction.ranges[0].min is not ZERO:
        return None
    (i, j), (k,) = info.axes[-2:], info.reduce_axes
    left, right = source.args if i in source.args[0].variables else source.args[::-1]
    a, b = _matrix(planner, left, (i, k), j), _matrix(planner, right, (k, j), i)
    if a is None or b is None or a.tensor.dtype != b.tensor.dtype:
        return None
    is_fit = (
        planner.gpu.capability >= _FIRST_CAPABILITY.get(a.tensor.dtype, math.inf)
        and (a.tensor is not b.tensor or a.view is not b.view)  # each needs a copy of its own
        # The elements of a fragment cannot be guarded, so all of them must be in bounds.
        and all(_is_multiple(axis.bounds.extent) for axis in (i, j, k))
        and planner.is_whole(info)
        and not planner.has_checks(info)
    )
    return Product(info, a, b) if is_fit else None


def _is_multiple(extent: Expr, factor: int = _FRAGMENT) -> bool:
    form = form_of(extent)
    return math.gcd(form.constant, *form.terms.values()) % factor == 0


def _matrix(
    planner: Planner, factor: Expr, axes: tuple[IterVar, IterVar], unused: IterVar
) -> Matrix | None:
    """The matrix over `axes`, picked by the batch alone, that `factor` converts to float32."""
    read = factor.args[0] if factor.op == "cast" else factor
    if not isinstance(read, Read):
        return None
    casts, shown, view = through_views(planner, read)
    options = [(shown, view)] if len(casts) + (read is not factor) == 1 else []
    for each, reader in options + [(read, None)] * (read is not factor):
        batch, indices = each.args[:-2], tuple(index.serial for index in each.args[-2:])
        if any(index.reads_memory or index.variables & {*axes, unused} for index in batch):
            continue
        order = tuple(axis.serial for axis in axes)
        if indices in (order, order[::-1]) and all(map(_is_multiple, each.tensor.shape[-2:])):
            return Matrix(each.tensor, reader, indices != order)
    return None


def schedule_product(planner: Planner, root: StageInfo, product: Product) -> None:
    """`root` is the product, or its epilogue."""
    schedule, info = planner.schedule, product.info
    a, b = product.a, product.b
    wmma = wmma_intrinsics(a.tensor.dtype, transpose_a=a.is_transposed, transpose_b=b.is_transposed)
    has_epilogue = root is not info or info.op.formula.has_epilogue
    room = planner.gpu.shared_bytes if has_epilogue else math.inf
    (warps_i, tiles_i), (warps_j, tiles_j) = _choose_warps(planner.gpu, info, room)
    threads = {"threadIdx.x": gpus.WARP_SIZE, "threadIdx.y": warps_j, "threadIdx.z": warps_i}
    tile = {-2: _FRAGMENT * warps_i * tiles_i, -1: _FRAGMENT * warps_j * tiles_j}

    # Fragments are opaque, so the epilogue reads the accumulators through shared memory.
    stored = root.stage
    if has_epilogue:
        summed = schedule.cache_write(info.tensor, "shared")
        stored = schedule[summed]
    accumulators = schedule[schedule.cache_write(stored.origin_op.output(0), "wmma.accumulator")]
    block, inner = tile_for_blocks(root.stage, root.axes, {root.axes[n]: tile[n] for n in tile})
    i, j = inner.values()
    if has_epilogue:
        if root is not info:
            planner.inline(info)
        share_out(root.stage, [i, j], threads, 4)
        stored.compute_at(root.stage, block)
        i, j = stored.leaf_iter_vars[-2:]
        stored.storage_align(i, 8, 4)
    i, j, row, _ = stored.tile(i, j, _FRAGMENT, _FRAGMENT)
    warp_i, warp_j, i, j = stored.tile(i, j, tiles_i, tiles_j)
    _unroll(stored, i, j)
    bind(stored, warp_i, "threadIdx.z")
    accumulators.compute_at(stored, bind(stored, warp_j, "threadIdx.y"))
    stored.tensorize(row, wmma.store)
    _arrange_accumulators(planner, accumulators, product, wmma, threads, max(tile.values()))


def _unroll(stage: Stage, *loops: IterVar) -> None:
    """Fragments stay in registers only if constants index them, also at the edge of a matrix."""
    for loop in loops:
        stage.unroll(loop)


def _choose_warps(
    gpu: gpus.Properties, info: StageInfo, room: float
) -> tuple[tuple[int, int], tuple[int, int]]:
    """`room` is the bytes that the block's tile of accumulators may take."""
    extents = [info.extents[axis] for axis in info.axes[-2:]]

    def time(sides: tuple[tuple[int, int], ...]) -> float:
        rows, columns = (warps * tiles for warps, tiles in sides)
        if rows * _FRAGMENT * (columns * _FRAGMENT + 4) * 4 > room:
            return math.inf
        blocks = info.size // math.prod(extents)
        for extent, count in zip(extents, (rows, columns), strict=True):
            blocks *= device.ceildiv(extent, count * _FRAGMENT)
        warps = sides[0][0] * sides[1][0]
        loads = warps * (sides[0][1] + sides[1][1])
        step = rows * columns + loads * _LOAD_COST + (rows + columns) * _FETCH_COST
        return device.time_of_grid(gpu, blocks, warps, step)

    shapes = list(itertools.product(_ROWS, _COLUMNS))
    return info.decide.among(shapes, time, warp_rows=lambda x: x[0], warp_columns=lambda x: x[1])


def _arrange_accumulators(
    planner: Planner,
    accumulators: Stage,
    product: Product,
    wmma: WmmaIntrinsics,
    threads: dict[str, int],
    longest_side: int,
) -> None:
    schedule = planner.schedule
    *_, i, j, k = accumulators.leaf_iter_vars
    depth = 64 if longest_side <= 64 and _is_multiple(k.bounds.extent, 64) else 32
    depth = product.info.decide("depth", (16, 32), depth)
    i, j, row, column = accumulators.tile(i, j, _FRAGMENT, _FRAGMENT)
    step, rest = accumulators.split(k, depth)
    part, iteration = accumulators.split(rest, _FRAGMENT)
    arrange(accumulators, [step, part, i, j, row, column, iteration])
    _unroll(accumulators, part, i, j)
    accumulators.tensorize(row, wmma.mma)
    fetches_ahead = product.info.decide.whether("double_buffer", True)
    for matrix, scope, load in (
        (product.a, "wmma.matrix_a", wmma.load_a),
        (product.b, "wmma.matrix_b", wmma.load_b),
    ):
        inline_into_fetch(planner, product.info, matrix.tensor)
        reader = (matrix.view or accumulators).origin_op
        copy = schedule.cache_read(matrix.tensor, "shared", [reader])
        shared, fragment = schedule[copy], schedule[schedule.cache_read(copy, scope, [reader])]
        fragment.compute_at(accumulators, part)
        *_, i, j = fragment.leaf_iter_vars
        i, j, row, _ = fragment.tile(i, j, _FRAGMENT, _FRAGMENT)
        _unroll(fragment, i, j)
        fragment.tensorize(row, load)
        shared.compute_at(accumulators, step)
        shared.storage_align(shared.leaf_iter_vars[-2], 16, 8)  # rows start in different banks
        if fetches_ahead:
            shared.double_buffer()
        share_out(shared, shared.leaf_iter_vars, threads, 8)
