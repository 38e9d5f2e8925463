"""Folds the storage of a state to the steps that the recurrence and the consumers still need.

S = allocate([n, m])                        S = allocate([2, m])
for t in range(1, n):                ->     for t in range(1, n):
    S[t, :] = f(S[t - 1, :])                    S[t % 2, :] = f(S[(t - 1) % 2, :])
"""

import math
from collections.abc import Mapping

from te.arith.facts import Facts
from te.arith.form import Form, form_of
from te.ir.expr import integer
from te.schedule.lowering.graph import Node
from te.schedule.scans.reach import around, columns_of, offsets_in
from te.tensor import ScanOp, topological

_MOST_EXTRA_STEPS = 4  # that tiles of several steps may need


def choose_windows(
    scan: Node, first_read: Mapping[int, Form | None], last: Form, facts: Facts
) -> list[int | None]:
    """For each state, the steps to keep, or None for all. The scan stops after step `last`."""
    op = scan.op
    assert isinstance(op, ScanOp)
    given, total = integer(op.scan_axis.bounds.min), integer(scan.tensors[0].shape[0]) or math.inf

    def window(slot: int) -> int | None:
        state, first = op.state_placeholder[slot], first_read.get(slot, last)
        offsets = offsets_in(op).get(state.op)
        time = around(offsets)[0] if offsets else None
        if slot in scan.passed or first is None or given is None or (offsets and time is None):
            return None
        depth = -time.low if time else 0
        kept = max(facts.limits(last - first)[1] + 1, given, 1)
        if kept == 1 and depth <= 1 and _updates_in_place(scan, slot):
            return 1
        least = max(kept, depth + 1)
        sizes = range(int(least), int(least) + _MOST_EXTRA_STEPS) if least < total else ()
        # Saving less than half is not worth a division in each index.
        return next(
            (n for n in sizes if 2 * n <= total and scan.stage.order.allows_window(state, n)), None
        )

    return [window(slot) for slot in range(len(scan.tensors))]


def _updates_in_place(scan: Node, slot: int) -> bool:
    """Whether each element of the step before has been read by the time it is overwritten."""
    assert isinstance(scan.op, ScanOp)
    if not set(scan.tiled_axes) <= set(columns_of(scan.op)):
        return False
    writer = next(x for x in scan.inputs if x.cell is scan and x.state == slot)
    formula, state = writer.formula, scan.tensors[slot]
    assert formula is not None
    earlier: set[Node] = set()
    for node in topological(scan.inputs, lambda x: [y for y in x.inputs if y.cell is scan]):
        if node is writer:
            continue
        top = node
        while top.parent is not None and top.parent is not scan:
            top = top.parent
        if state in node.loads:
            earlier.add(top)
    if not all(x.rank < writer.rank for x in earlier):
        return False
    # Without an epilogue, a reduction may accumulate in the state itself.
    own = writer.loads.get(state, [])
    return not (own and formula.reduction and not formula.has_epilogue) and all(
        (form_of(index) - form_of(axis)).value == 0
        for load in own
        for index, axis in zip(load.args[1:], writer.axes[1:], strict=True)
    )
