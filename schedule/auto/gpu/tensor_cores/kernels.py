"""The kernel of a product, together with the elementwise stage that reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from te.arith.form import Form, form_of
from te.ir.expr import IterVar, Var
from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.maps import long_axes
from te.schedule.auto.gpu.operands import inline_into_fetch
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.tensor_cores.operands import avoid_conflicts, fetch, runs_along_terms
from te.schedule.auto.gpu.tensor_cores.products import Product, find_product
from te.schedule.auto.gpu.tensor_cores.tiles import Tile, choose_tile, uses_engine
from te.schedule.auto.gpu.threads import arrange, bind, fused
from te.schedule.auto.pipeline import StageInfo
from te.schedule.stage import Stage
from te.tensor_cores import mma_intrinsics

# For each axis of a product, the axes of its reader whose digits make it up.
_Digits = Mapping[IterVar, Sequence[IterVar]]
# Blocks that run at once take so many rows of tiles, and then share most of their operands in L2.
_ROWS_OF_TILES = 8


def schedule_product(planner: Planner, root: StageInfo) -> bool:
    """Whether `root` is a product for tensor cores, or the epilogue of one."""
    for info in [root] if root.reduce_axes else planner.producers(root):
        digits = {x: [x] for x in root.axes} if info is root else _digits(planner, info, root)
        if digits is not None and (product := find_product(planner, info)):
            if not (planner.is_whole(root.stage) and _is_uncropped(product, digits)):
                product = _with_single_axes(product)
            if product is not None and all(
                len(digits[x]) == 1 for x in digits if x in product.groups
            ):
                _schedule(planner, root, product, digits)
                return True
    return False


def _digits(planner: Planner, info: StageInfo, root: StageInfo) -> _Digits | None:
    """If `root` alone reads it, and once for each element: in any order, reshaped or cropped."""
    if len(info.consumers) > 1 or not planner.can_join(info, root):
        return None
    read, *others = planner.reads_of(info, root)
    if any(
        (a - b).value != 0 for x in others for a, b in zip(read.indices, x.indices, strict=True)
    ):
        return None
    digits = {}
    for axis, index in zip(info.axes, read.indices, strict=True):
        digits[axis], number = [x for x in long_axes(root) if x in index.variables], Form()
        for digit in digits[axis]:
            number = number * form_of(digit.bounds.extent) + form_of(digit)
        offset = index - number
        if not offset.variables.isdisjoint(root.axes) or offset.expr().reads_memory:
            return None
        if (not digits[axis] and info.extents[axis] > 1) or (
            len(digits[axis]) > 1 and offset.value != 0
        ):
            return None
    is_once = sum(map(len, digits.values())) == len({x for own in digits.values() for x in own})
    return digits if is_once and all(map(read.uses, long_axes(root))) else None


def _is_uncropped(product: Product, digits: _Digits) -> bool:
    def is_same(axis: IterVar) -> bool:
        extent = Form(None, 1)
        for digit in digits[axis]:
            extent *= form_of(digit.bounds.extent)
        return (extent - form_of(axis.bounds.extent)).value == 0

    return all(map(is_same, (*product.rows, *product.columns)))


def _with_single_axes(product: Product) -> Product | None:
    """A box of several axes is no range of them fused. All but the longest become a batch."""
    longest = product.info.extents.__getitem__
    rows, columns = max(product.rows, key=longest), max(product.columns, key=longest)
    return None if product.groups else replace(product, rows=[rows], columns=[columns])


def _as_matrices(stage: Stage, product: Product, digits: _Digits) -> list[IterVar]:
    """Leaves the stage with the loops of a batch, then one of rows and one of columns."""
    pieces: dict[Var, Sequence[IterVar]] = {}
    for axis in *product.rows, *product.columns:
        pieces[axis] = digits[axis]
        if axis in product.groups:
            pieces[axis] = stage.split(digits[axis][0], product.groups[axis])[1:]
    sides = [[x for axis in side for x in pieces[axis]] for side in (product.rows, product.columns)]
    inner = {*sides[0], *sides[1]}
    batch = [x for x in stage.leaf_iter_vars if not x.reduces and x not in inner]
    arrange(stage, [*batch, *sides[0], *sides[1]])
    return [*batch, *(fused(stage, side) for side in sides)]


def _schedule(planner: Planner, root: StageInfo, product: Product, digits: _Digits) -> None:
    info, schedule, tile = product.info, planner.schedule, choose_tile(planner, product)
    _as_matrices(info.stage, product, {axis: [axis] for axis in info.axes})
    sums = schedule[schedule.cache_write(info.tensor, "fragment")]
    if root is not info:
        planner.inline(info)
    sums.compute_at(root.stage, _spread_over_blocks(planner, root, product, digits, tile))

    *batch, rows, columns = (x for x in sums.leaf_iter_vars if not x.reduces)
    arrange(sums, product.terms)
    terms, tiles = fused(sums, product.terms), []
    for (read, own), loop, extent in zip(product.sides, (rows, columns), tile[:2], strict=True):
        along_terms = runs_along_terms(info, read, own)
        inline_into_fetch(planner, info, read.tensor)
        copy = fetch(sums, read, [*batch, *((loop, terms) if along_terms else (terms, loop))])
        avoid_conflicts(copy, tile.depth if along_terms else extent)
        tiles.append(copy)
    step, inner = sums.split(terms, tile.depth)
    arrange(sums, [step, rows, columns, inner])
    sums.tensorize(rows, mma_intrinsics(product.factors.operands, tile.warps).mma)
    for copy in tiles:
        copy.compute_at(sums, step)
        copy.pipeline(tile.stages)
    planner.drop_unread(info)


def _spread_over_blocks(
    planner: Planner, root: StageInfo, product: Product, digits: _Digits, tile: Tile
) -> IterVar:
    """Returns the loop in which one tile is computed."""
    stage, decide, processors = root.stage, product.info.decide, planner.gpu.processors
    *batch, rows, columns = _as_matrices(stage, product, digits)
    down, across, *_ = stage.tile(rows, columns, tile.rows, tile.columns)
    high, wide = map(device.ceildiv, product.shape[:2], tile[:2])
    order, together = [down, across], 1
    if high * wide > processors and wide > _ROWS_OF_TILES:
        # Blocks beyond the last row only exit, but in a persistent kernel they would unbalance it.
        together = min(range(_ROWS_OF_TILES, 3, -1), key=lambda n: -high % n)
    options = (min(n, high) for n in (1, 4, 8, 16))
    if (together := decide("rows_of_tiles", options, min(together, high))) > 1:
        outer, inner = stage.split(down, together)
        order = [outer, across, inner]
        arrange(stage, order)
    block = fused(stage, [*batch, *order])
    is_many = product.batch * high * wide > processors
    if uses_engine(planner, product) and decide.whether("persistent", is_many):
        wave, block = stage.split(block, processors)
        stage.reorder(bind(stage, block, "blockIdx.x"), wave)
        return wave
    return bind(stage, block, "blockIdx.x")
