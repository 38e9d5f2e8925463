"""Puts the stages of a new scan into a schedule, in place of the work that they take over."""

from __future__ import annotations

from collections.abc import Sequence

from te.ir import walk
from te.ir.expr import ONE, Read, Var
from te.recurrence import cell_of
from te.schedule.stage import Stage
from te.tensor import ComputeOp, ScanOp, Tensor, topological


def rewire(redefined: list[Stage], made: Sequence[Tensor], finished: Sequence[ComputeOp]) -> None:
    """`finished` has the new definitions of the stages that read the scan."""
    schedule = redefined[0]._schedule
    scan = next(x.op for x in made if isinstance(x.op, ScanOp))
    for tensor in *scan.state_placeholder, *made:
        schedule._add(tensor.op, len(schedule._stages), "global")
    for stage, op in zip(redefined, finished, strict=True):
        stage.definition, schedule.stage_by_op[op] = op, stage
        stage._restart(op)
    alive = drop_unread(redefined[0])
    for stage in schedule._stages:
        if stage.attachment and (
            stage.attachment[0] in redefined or stage.attachment[0] not in alive
        ):
            stage.attachment = None
    # The scan can then be attached to the last of them alone.
    read = {x for stage in alive.intersection(redefined) for x in _producers(stage)}
    for stage in read.intersection(redefined):
        if stage.reduction is None and not stage.is_output:
            stage._place(stage._call("compute_inline"), None, True)
    _attach_blocks(schedule[scan], scan)


def _producers(stage: Stage) -> list[Stage]:
    states = stage.op.state_placeholder if isinstance(stage.op, ScanOp) else ()
    return [stage._schedule[tensor] for tensor in (*states, *stage.op.input_tensors)]


def drop_unread(changed: Stage) -> set[Stage]:
    """Removes from its schedule the stages that no output needs now, and returns the others."""
    schedule = changed._schedule
    alive = set(topological(map(schedule.__getitem__, schedule.outputs), _producers))
    schedule._stages = topological([x for x in schedule._stages if x in alive], _producers)
    schedule.stage_by_op = {op: x for op, x in schedule.stage_by_op.items() if x in alive}
    return alive


def _attach_blocks(home: Stage, scan: ScanOp) -> None:
    """Moves into the steps what only they read, if no two rows or steps read the same of it."""
    schedule = home._schedule
    shared = [0, *(n + 1 for n, axis in enumerate(scan.axis) if axis.bounds.extent is not ONE)]
    # For each stage that is inside, the axes that move with time and with each axis of the scan.
    moving: dict[Stage, list[set[Var]]] = {
        schedule[op]: [{op.axis[n]} for n in shared]
        for op in cell_of(scan)
        if isinstance(op, ComputeOp)
    }
    for stage in reversed(schedule._stages):
        op, outputs = stage.op, stage.origin_op.output_tensors
        readers = [x for x in schedule._stages if any(y in outputs for y in x.op.input_tensors)]
        if stage in moving or stage.is_output or not isinstance(op, ComputeOp):
            continue
        if not all(reader in moving for reader in readers):
            continue
        found = [set[Var]() for _ in shared]
        is_private = True
        for reader in readers:
            assert isinstance(reader.op, ComputeOp)
            for element in walk.memory_nodes(reader.op.formula.operands):
                if isinstance(element, Read) and element.tensor in outputs:
                    pairs = list(zip(op.axis, element.args, strict=True))
                    for own, axes in zip(found, moving[reader], strict=True):
                        taken = {axis for axis, index in pairs if index.variables & axes}
                        own |= taken
                        is_private &= bool(taken)
        if is_private:
            moving[stage] = found
        if is_private and not (stage.is_inlined or stage.attachment):
            stage._place(
                stage._call("compute_at", home, scan.scan_axis), (home, scan.scan_axis), False
            )
