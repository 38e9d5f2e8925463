"""Splits a reduction with many terms and few results, so that there is work for many blocks.

`rfactor` makes a stage with a partial result for each piece, and a second kernel folds those.
"""

from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.contractions import find_contraction
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.reducers import is_rectangular, may_regroup, may_reorder
from te.schedule.auto.gpu.row_layout import choose_layout, stream_of
from te.schedule.auto.gpu.rows import MOST_OF_ONE_BLOCK, ordered_terms
from te.schedule.auto.gpu.tensor_cores import find_product
from te.schedule.auto.pipeline import Work

_WANTED_BLOCKS = 10  # for each multiprocessor
# With fewer results than this, a contraction has no tile with reuse for each multiprocessor.
_ENOUGH_RESULTS, _WANTED_RESULTS = 1 << 17, 1 << 20
_FEWEST_PRODUCTS = 256  # in a piece of a contraction
# With so few results, a reduction of symbolic length is taken to be long.
_FEW_RESULTS, _LONG = 32, 1 << 24


def split_long_reduction(planner: Planner, work: Work) -> bool:
    stage = work.stage
    if not work.reduce_axes or work in planner.placed or work.in_scan:
        return False
    if not (is_rectangular(stage) and may_regroup(stage)):
        return False
    if contraction := find_contraction(work):
        return find_product(planner, contraction) is None and _split_products(planner, work)
    stream = stream_of(work)
    layout = choose_layout(planner.gpu, work, stream)
    blocks, terms = device.ceildiv(work.size, layout.rows), work.terms
    is_exact = all(map(work.is_exact, work.reduce_axes))
    if not is_exact and work.size <= _FEW_RESULTS and not _is_spread_again(planner, work):
        terms = _LONG
    if blocks >= planner.gpu.processors or terms * layout.rows <= MOST_OF_ONE_BLOCK:
        return False
    wanted = _WANTED_BLOCKS * planner.gpu.processors
    pieces = min(wanted / blocks, terms * layout.rows / (MOST_OF_ONE_BLOCK / 4))
    pieces *= work.decide("more_pieces", (0.25, 0.5, 2.0, 4.0), 1.0)
    loop = ordered_terms(work, stream)
    if is_exact:
        piece, _ = stage.split(loop, device.power_at_least(terms / pieces))
    else:  # pieces of whole runs start aligned
        runs, _ = stage.split(loop, device.BLOCK_THREADS * stream.lanes)
        piece, _ = stage.split(runs, nparts=device.power_at_most(pieces))
    planner.schedule.rfactor(work.tensor, piece, factor_axis=-1 if layout.along_rows else 0)
    return True


def _is_spread_again(planner: Planner, work: Work) -> bool:
    """Whether a larger stage reads the results, as in a softmax. That may be a single kernel."""
    readers = [*work.consumers, *(x for reader in work.consumers for x in reader.consumers)]
    return any(reader.size > work.size for reader in readers)


def _split_products(planner: Planner, work: Work) -> bool:
    axis = max(work.reduce_axes, key=work.extents.__getitem__)
    pieces = min(_WANTED_RESULTS / work.size, work.terms / _FEWEST_PRODUCTS)
    depth = max(device.power_at_least(work.extents[axis] / pieces), 8)
    is_exact = all(map(work.is_exact, (*work.axes, *work.reduce_axes)))
    if work.size >= _ENOUGH_RESULTS or not (is_exact and may_reorder(work.stage)):
        return False
    if work.extents[axis] <= 2 * depth:  # two pieces gain less than the second kernel costs
        return False
    if not work.decide.whether("split_terms", True):
        return False
    depth = work.decide("piece", (depth // 2, depth * 2), depth)
    planner.schedule.rfactor(work.tensor, work.stage.split(axis, depth)[0])
    return True
