"""Applies `rolling_update` where it saves storing a product, or reading long rows twice.

With many rows, the blocks are stored with the rows last. The lanes then run along the rows, so the
maximum and the sums need no shuffles, and of attention's operands only the queries are packed.
"""

import math
from collections.abc import Mapping, Sequence

from te import dtypes
from te.ir.expr import ONE, IterVar, Var, integer
from te.schedule.auto.cpu.loops import arrange, even_size, fuse
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.decisions import Decider, Decisions
from te.schedule.auto.pipeline import guess, guessed_shape
from te.schedule.auto.recomputation import Consumer
from te.schedule.auto.rolling import Chain, axes_along, find_chains, reads_of
from te.schedule.scans.rolling_update import Fold
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage

# The terms in a block, so that it stays in the first cache: with the lanes along the rows, and
# along the terms, which a product makes or which are loaded.
_ACROSS_ROWS, _OF_PRODUCTS, _OF_LOADS = 96, 256, 2048
_ROWS = 12  # of a task, in vectors
_FEWEST_STEPS = 4  # of a part that has a thread to itself


def roll_reductions(schedule: Schedule, machine: Machine, decisions: Decisions) -> None:
    for chain in find_chains(schedule):
        assert chain.leader.reduction is not None
        extent = chain.leader.reduction.ranges[0].extent
        length = guess(extent, known=decisions.sizes)
        row_bytes = length * dtypes.itemsize(chain.leader.op.output(0).dtype)
        if chain.products:
            pays = chain.is_closed and (integer(extent) or math.inf) > _ACROSS_ROWS
        else:
            pays = row_bytes > machine.caches[1 if chain.is_closed else 2]
        if (
            pays
            and chain.can_fuse(schedule)
            and decisions.about(chain.leader).whether("roll", True)
        ):
            _roll(schedule, chain, length, machine, decisions)


def _roll(
    schedule: Schedule, chain: Chain, length: int, machine: Machine, decisions: Decisions
) -> None:
    leader, decide = chain.leader, decisions.about(chain.leader)
    tensor = leader.op.output(0)
    lanes = machine.lanes(dtypes.itemsize(tensor.dtype))
    extents = dict(zip(leader.storage_axes, guessed_shape(tensor, decisions.sizes), strict=True))
    rows = [axis for axis in extents if axis.bounds.extent is not ONE]
    along = chain.axes_along(rows[-1]) if rows else {}
    is_shared = _shares_operand(chain.products, along)
    together = [1] * len(rows)
    if is_shared:
        together[-1] = _rows_of_task(decide, extents[rows[-1]], lanes)
    elif rows and _is_strided(chain, rows[-1]):
        together[-1] = min(_ROWS * lanes, extents[rows[-1]])
    tasks = math.prod(-(-extents[axis] // n) for axis, n in zip(rows, together, strict=True))
    is_across = is_shared and decide.whether("across_rows", extents[rows[-1]] >= lanes)
    usual = _ACROSS_ROWS if is_across else _OF_PRODUCTS if chain.products else _OF_LOADS
    block = _terms_of_step(decide, usual)
    steps, _ = leader.split(leader.leaf_iter_vars[-1], block)
    is_uneven = tasks % machine.threads and tasks < 4 * machine.threads
    parts = machine.threads // math.gcd(tasks, machine.threads) if is_uneven else 1
    if parts > 1 and length >= parts * block * _FEWEST_STEPS and not (is_across and tasks > 1):
        tensor = schedule.rfactor(tensor, leader.split(steps, nparts=parts)[0])
        steps, together = schedule[tensor].leaf_iter_vars[-2], [1, *together]
    later = [stage.origin_op.output(0) for stage in chain.followers]
    fold = schedule.rolling_update(later, tensor, steps)
    decisions.rows[schedule[fold.scan]] = tuple(together)
    if is_across:
        _store_rows_last(schedule, chain, fold, along)
        if isinstance(size := rows[-1].bounds.extent, Var):
            decisions.needs_large[size] = None


def roll_alone(
    schedule: Schedule, consumer: Consumer, machine: Machine, decisions: Decisions
) -> None:
    """Takes the terms of a reduction in steps, each of which computes its block of the sources."""
    stage, sources = consumer
    tensor, decide = stage.origin_op.output(0), decisions.about(stage)
    assert stage.reduction is not None
    lanes = machine.lanes(dtypes.itemsize(sources[0].op.output(0).dtype))
    extents = dict(zip(stage.storage_axes, guessed_shape(tensor, decisions.sizes), strict=True))
    axes = [axis for axis in extents if axis.bounds.extent is not ONE]
    elements = [x for x in reads_of(stage) if schedule[x.tensor] in sources]
    rows = [axis for axis in axes if any(axis in x.variables for x in elements)]
    together = {axis: 1 if axis in {*rows} else extents[axis] for axis in axes}
    along = axes_along(stage, sources, rows[-1]) if rows else {}
    products = [x for x in sources if x.reduction]
    if along.keys() >= {*products} and not _shares_operand(products, along):
        along = {}  # it is an axis of the batch
    elif rows:
        together[rows[-1]] = _rows_of_task(decide, extents[rows[-1]], lanes)

    block = _terms_of_step(decide, _ACROSS_ROWS)
    steps, inner = [], []
    for axis, bounds in zip(stage.reduction.axes, stage.reduction.ranges, strict=True):
        if axis is stage.reduction.axes[-1] or (integer(bounds.extent) or math.inf) > block:
            axis, piece = stage.split(axis, block)
            inner.append(piece)
        steps.append(axis)
    arrange(stage, [*steps, *inner])
    step = fuse(stage, steps)
    assert step is not None
    task = tuple(together.values())
    if math.prod(-(-extents[axis] // n) for axis, n in together.items()) < machine.threads:
        tensor = schedule.rfactor(tensor, stage.split(step, nparts=machine.threads)[0])
        step, task = next(x for x in schedule[tensor].leaf_iter_vars if x.reduces), (1, *task)
    fold = schedule.rolling_update([], tensor, step)
    scan = schedule[fold.scan]
    decisions.rows[scan] = task
    reused = {schedule[x.tensor] for x in elements if len(rows) < len(axes)}
    for source in sources:
        if source.reduction is None and source not in reused:
            source.compute_inline()
            continue
        source.compute_at(scan, scan.leaf_iter_vars[0])
        if source in along:
            _move_last(source, along[source])


def _shares_operand(products: Sequence[Stage], along: Mapping[Stage, IterVar]) -> bool:
    """Rows that share an operand, as queries share the keys, are best in one task."""
    return any(
        x in along and along[x] not in element.variables and element.variables & {*x.reduction.axes}
        for x in products
        for element in reads_of(x)
        if x.reduction
    )


def _rows_of_task(decide: Decider, extent: int, lanes: int) -> int:
    most = min(even_size(extent, _ROWS * lanes, 2 * lanes), extent)
    return decide("rows", range(2 * lanes, 17 * lanes, 2 * lanes), most)


def _terms_of_step(decide: Decider, usual: int) -> int:
    return decide("terms", [usual * n // 4 for n in (2, 3, 4, 6, 8, 16)], usual)


def _is_strided(chain: Chain, row: IterVar) -> bool:
    """Whether neighbouring rows, and not terms, lie next to each other."""
    return any(x.args and x.args[-1] is row for x in reads_of(chain.leader))


def _store_rows_last(
    schedule: Schedule, chain: Chain, fold: Fold, along: Mapping[Stage, IterVar]
) -> None:
    for weights in fold.weights:
        _move_last(schedule[weights], schedule[weights].storage_axes[-2])
    read = {schedule[x] for tensor in fold for x in tensor.op.input_tensors}
    for stage in chain.sources:
        if not stage.attachment or stage not in along:
            continue
        if stage.reduction is None and stage not in read:
            stage.compute_inline()
        else:
            _move_last(stage, along[stage])


def _move_last(stage: Stage, axis: IterVar) -> None:
    n = next(n for n, x in enumerate(stage.storage_axes) if x is axis)
    stage.transform_layout(lambda *x: [*x[:n], *x[n + 1 :], x[n]])
