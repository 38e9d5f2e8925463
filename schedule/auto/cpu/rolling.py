"""Applies `rolling_update` where it saves storing a product, or reading long rows twice.

With many rows, the blocks are stored with the rows last. The lanes then run along the rows, so the
maximum and the sums need no shuffles, and of attention's operands only the queries are packed.
"""

import math
from collections.abc import Mapping

from te import dtypes
from te.ir.expr import ONE, IterVar, Var, integer
from te.schedule.auto.cpu.loops import even_size
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.decisions import Decisions
from te.schedule.auto.pipeline import guess, guessed_shape
from te.schedule.auto.rolling import Chain, find_chains, reads_of
from te.schedule.scans.rolling_update import Fold
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage

# The terms in a block, so that it stays in the first cache: with the lanes along the rows, and
# along the terms, which a product makes or which are loaded.
_ACROSS_ROWS, _OF_PRODUCTS, _OF_LOADS = 64, 256, 2048
_ROWS = 8  # of a task, in vectors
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
    # Rows that share an operand, as queries share the keys, are best in one task.
    is_shared = any(
        x in along and along[x] not in element.variables and element.variables & {*x.reduction.axes}
        for x in chain.products
        for element in reads_of(x)
        if x.reduction
    )
    together = [1] * len(rows)
    if is_shared:
        most = min(even_size(extents[rows[-1]], _ROWS * lanes, 2 * lanes), extents[rows[-1]])
        together[-1] = decide("rows", range(2 * lanes, 17 * lanes, 2 * lanes), most)
    elif rows and _is_strided(chain, rows[-1]):
        together[-1] = min(_ROWS * lanes, extents[rows[-1]])
    tasks = math.prod(-(-extents[axis] // n) for axis, n in zip(rows, together, strict=True))
    is_across = is_shared and decide.whether("across_rows", extents[rows[-1]] >= lanes)
    usual = _ACROSS_ROWS if is_across else _OF_PRODUCTS if chain.products else _OF_LOADS
    block = decide("terms", [usual * n // 4 for n in (2, 3, 4, 6, 8, 16)], usual)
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


def _is_strided(chain: Chain, row: IterVar) -> bool:
    """Whether neighbouring rows, and not terms, lie next to each other."""
    return any(x.args and x.args[-1] is row for x in reads_of(chain.leader))


def _store_rows_last(
    schedule: Schedule, chain: Chain, fold: Fold, along: Mapping[Stage, IterVar]
) -> None:
    def move_last(stage: Stage, n: int) -> None:
        stage.transform_layout(lambda *x: [*x[:n], *x[n + 1 :], x[n]])

    for weights in fold.weights:
        move_last(schedule[weights], weights.ndim - 2)
    read = {schedule[x] for tensor in fold for x in tensor.op.input_tensors}
    for stage in chain.sources:
        if not stage.attachment or stage not in along:
            continue
        if stage.reduction is None and stage not in read:
            stage.compute_inline()
        else:
            move_last(stage, next(n for n, x in enumerate(stage.storage_axes) if x is along[stage]))
