"""Carries a schedule, with its computation, to a worker process.

This is for pipes between processes of one release. Nothing that is stored goes through it.
"""

import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from te.ir import stmt as ir
from te.ir import walk
from te.ir.expr import Expr, Var, node
from te.schedule import Schedule
from te.tensor import ComputeOp, ExternOp, Operation, Tensor

_NOT_CARRIED = frozenset(["attrs", "gradient_rule", "output_tensors", "read_tensors"])


def pack(schedule: Schedule, *others: Any, with_constants: bool = True) -> bytes:
    """`others` may refer to the schedule's tensors and variables. Constants may be left blank."""
    # Whatever refers to a thing comes after it, so that pickle need not recurse along the graph.
    ordered: list[Any] = []
    for stage in schedule.stages:
        for op in dict.fromkeys([stage.origin_op, stage.op]):
            ordered += [*walk.postorder(_expressions(op)), op]
    # Sums are sorted by the age of their variables, and the code should be the same there.
    variables = sorted({x for x in ordered if isinstance(x, Var)}, key=lambda var: var.serial)
    file = io.BytesIO()
    kind = _Pickler if with_constants else _BlankingPickler
    kind(file, pickle.HIGHEST_PROTOCOL).dump((variables, ordered, (schedule, *others)))
    return file.getvalue()


def unpack(packed: bytes) -> tuple[Any, ...]:
    """The schedule and the others."""
    return tuple(pickle.loads(packed)[-1])


def _expressions(op: Operation) -> Sequence[Expr]:
    shapes = [extent for tensor in op.output_tensors for extent in tensor.shape]
    if isinstance(op, ComputeOp):
        return [*shapes, *op.axis, *op.reduce_axis, *op.formula.operands]
    return [*shapes, *(ir.all_expressions(op.body) if isinstance(op, ExternOp) else ())]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Var):
            slots = ("reads_memory", "dom", "iter_type", "thread_tag")
            state = {name: getattr(value, name) for name in slots if hasattr(value, name)}
            made = type(value), value.name, value.type, value.dtype, value.nonnegative
            return _variable, made, (None, state)
        if isinstance(value, Expr):
            return node, (type(value), value.op, value.type, value.args, value.payload, value.dtype)
        if isinstance(value, Tensor):
            return Operation.output, (value.op, value.value_index)
        if isinstance(value, Operation):
            outputs = [(tensor.shape, tensor.dtype) for tensor in value.output_tensors]
            state = {name: x for name, x in vars(value).items() if name not in _NOT_CARRIED}
            return _operation, (type(value), outputs), state
        return NotImplemented


class _BlankingPickler(_Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return _blank, (value.shape, value.dtype)
        return super().reducer_override(value)


def _blank(shape: Sequence[int], dtype: Any) -> Any:
    return np.broadcast_to(np.zeros((), dtype), shape)


def _variable(kind: type[Var], *parts: Any) -> Var:
    made = object.__new__(kind)
    Var.__init__(made, *parts)
    return made


def _operation(kind: type[Operation], outputs: Any) -> Operation:
    made = object.__new__(kind)
    Operation.__init__(made, "", "", None, outputs)
    return made
