"""The classic helpers that apply one primitive to many stages."""

from collections.abc import Callable, Iterator
from typing import Any

import te
from te.ir import walk
from te.ir.expr import IterVar, Read
from te.tensor import producers_first


def _inline(schedule: te.Schedule, wanted: Callable[[te.ComputeOp], bool]) -> None:
    # Extern stages and scans need their operands in memory.
    opaque = (x.op for x in schedule.stages if not isinstance(x.op, te.ComputeOp))
    stored = {tensor.op for op in opaque for tensor in op.input_tensors}
    for stage in schedule.stages:
        op = stage.op
        scheduled = (
            stage.relations or stage.attachment or stage.loop_kinds or stage.scope != "global"
        )
        free = not (scheduled or stage.is_output or stage.origin_op in stored)
        if free and isinstance(op, te.ComputeOp) and not op.reduce_axis and wanted(op):
            stage.compute_inline()


def _reads(op: te.ComputeOp) -> Iterator[Read]:
    return (expr for expr in walk.memory_nodes(op.body) if isinstance(expr, Read))


def _is_elementwise(op: te.ComputeOp) -> bool:
    axes = [axis.serial for axis in op.axis]
    return all([index.serial for index in read.args] == axes for read in _reads(op))


def AutoInlineInjective(schedule: te.Schedule) -> None:
    """Inlines each stage that is no output, has no reduction and was not scheduled."""
    _inline(schedule, lambda op: True)


def AutoInlineElemWise(schedule: te.Schedule) -> None:
    """The same, for the stages that read all their inputs at their own indices."""
    _inline(schedule, _is_elementwise)


def _operations(tensors: Any) -> list[te.Operation]:
    return [tensor.op for tensor in (tensors if isinstance(tensors, list | tuple) else [tensors])]


class Group:
    """The stages between `inputs` and `outputs`, to be attached as one."""

    def __init__(
        self, schedule: te.Schedule, outputs: Any, inputs: Any, include_inputs: bool = False
    ) -> None:
        first = set(_operations(inputs))
        inside = set(first)
        for op in producers_first(_operations(outputs)):
            if any(tensor.op in inside for tensor in op.input_tensors):
                inside.add(op)
        inside -= set() if include_inputs else first
        members = (stage for stage in schedule.stages if stage.origin_op in inside)
        self._stages = [x for x in members if not isinstance(x.op, te.PlaceholderOp)]

    def _outermost(self) -> list[te.Stage]:
        """The members that are not inside another."""
        placed = (x for x in self._stages if not x.is_inlined)
        return [x for x in placed if not (x.attachment and x.attachment[0] in self._stages)]

    def compute_at(self, parent: te.Stage, scope: IterVar) -> None:
        for stage in self._outermost():
            stage.compute_at(parent, scope)

    def compute_root(self) -> None:
        for stage in self._outermost():
            stage.compute_root()
