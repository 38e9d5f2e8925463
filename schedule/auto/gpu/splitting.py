"""Splits a long reduction with few results, so that there is work for many blocks.

`rfactor` makes a stage with a partial result for each piece, and a second kernel combines those.
"""

from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.contractions import find_contraction
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.reducers import is_rectangular, may_regroup, may_reorder
from te.schedule.auto.gpu.row_layout import choose_layout, stream_of
from te.schedule.auto.gpu.rows import MOST_OF_ONE_BLOCK, fuse_reduction
from te.schedule.auto.gpu.scatters import split_scatter
from te.schedule.auto.gpu.tensor_cores.products import Product, find_product
from te.schedule.auto.pipeline import StageInfo

_WANTED_BLOCKS = 10  # for each multiprocessor
# With fewer results, a contraction cannot give each multiprocessor a tile that has reuse.
_ENOUGH_RESULTS, _WANTED_RESULTS = 1 << 17, 1 << 20
_FEWEST_PRODUCTS = 256  # in a piece of a contraction
_FAIR_TILE, _STEP, _FEWEST_PIECES = 64, 64, 4  # on tensor cores
# With so few results, a reduction of symbolic length is taken to be long.
_FEW_RESULTS, _LONG = 32, 1 << 24


def split_long_reduction(planner: Planner, info: StageInfo) -> bool:
    stage = info.stage
    if not info.reduce_axes or info in planner.placed or info.in_scan:
        return False
    if info.scattered:
        return split_scatter(planner, info)
    if not (is_rectangular(stage) and may_regroup(stage)):
        return False
    if product := find_product(planner, info):
        return _split_for_tensor_cores(planner, product)
    if find_contraction(info):
        return _split_products(planner, info)
    stream = stream_of(info)
    layout = choose_layout(planner.gpu, info, stream)
    blocks, iterations = device.ceildiv(info.size, layout.rows), info.iterations
    is_exact = all(map(info.is_exact, info.reduce_axes))
    if not is_exact and info.size <= _FEW_RESULTS and not _is_spread_again(planner, info):
        iterations = _LONG
    if blocks >= planner.gpu.processors or iterations * layout.rows <= MOST_OF_ONE_BLOCK:
        return False
    wanted = _WANTED_BLOCKS * planner.gpu.processors
    pieces = min(wanted / blocks, iterations * layout.rows / (MOST_OF_ONE_BLOCK / 4))
    pieces *= info.decide("more_pieces", (0.25, 0.5, 2.0, 4.0), 1.0)
    loop = fuse_reduction(info, stream)
    if is_exact:
        piece, _ = stage.split(loop, device.power_at_least(iterations / pieces))
    else:  # pieces of whole runs start aligned
        runs, _ = stage.split(loop, device.BLOCK_THREADS * stream.lanes)
        piece, _ = stage.split(runs, nparts=device.power_at_most(pieces))
    planner.schedule.rfactor(info.tensor, piece, factor_axis=-1 if layout.along_rows else 0)
    return True


def _is_spread_again(planner: Planner, info: StageInfo) -> bool:
    """Whether a larger stage reads the results, as in a softmax. That may be a single kernel."""
    readers = [*info.consumers, *(x for reader in info.consumers for x in reader.consumers)]
    return any(reader.size > info.size for reader in readers)


def _split_products(planner: Planner, info: StageInfo) -> bool:
    axis = max(info.reduce_axes, key=info.extents.__getitem__)
    pieces = min(_WANTED_RESULTS / info.size, info.iterations / _FEWEST_PRODUCTS)
    depth = max(device.power_at_least(info.extents[axis] / pieces), 8)
    is_exact = all(map(info.is_exact, (*info.axes, *info.reduce_axes)))
    if info.size >= _ENOUGH_RESULTS or not (is_exact and may_reorder(info.stage)):
        return False
    if info.extents[axis] <= 2 * depth:  # two pieces gain less than the second kernel costs
        return False
    if not info.decide.whether("split_terms", True):
        return False
    depth = info.decide("piece", (depth // 2, depth * 2), depth)
    planner.schedule.rfactor(info.tensor, info.stage.split(axis, depth)[0])
    return True


def _split_for_tensor_cores(planner: Planner, product: Product) -> bool:
    """Until each multiprocessor has tiles of a fair size, while the partial sums stay few."""
    info, axis, (rows, columns, terms) = product.info, product.terms[-1], product.shape
    tiles = product.batch * device.ceildiv(rows, _FAIR_TILE) * device.ceildiv(columns, _FAIR_TILE)
    # Each piece writes its sums and has them read, which must cost less than its operands.
    operands = (rows + columns) * terms * product.factors.itemsize
    pieces = min(2 * planner.gpu.processors / tiles, terms / _FEWEST_PRODUCTS)
    pieces = min(pieces, operands / (rows * columns * info.itemsize), info.extents[axis] / _STEP)
    usual = device.power_at_most(pieces) if pieces >= _FEWEST_PIECES and info.is_exact(axis) else 1
    options = (n for n in (1, 2, 4, 8, 16, 32) if n == 1 or n * _STEP <= info.extents[axis])
    if (count := info.decide("pieces", options, usual)) == 1:
        return False
    depth = device.ceildiv(info.extents[axis], count * _STEP) * _STEP
    planner.schedule.rfactor(info.tensor, info.stage.split(axis, depth)[0])
    return True
