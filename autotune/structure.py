"""Keys of a computation, which depend on its structure alone: not on names, tags or weights.

Stored records are found by these keys, so what goes into them must never change.
"""

import dataclasses
import enum
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from te.dtypes import INDEX
from te.external import TensorIntrin
from te.ir import stmt as ir
from te.ir import walk
from te.ir.expr import Access, Call, Const, Expr, Fail, Read, Var
from te.tensor import ComputeOp, ConstantOp, ExternOp, Operation, ScanOp, Tensor, producers_first

# The parts of an extern stage's statements that say what it does.
_PARTS = "var begin end kind condition buffer target value values body otherwise".split()  # noqa: SIM905


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def structure_key(outputs: Iterable[Operation], sizes: Mapping[Var, float]) -> str:
    return _Describer(sizes).key(list(outputs))


def family_key(outputs: Iterable[Operation]) -> str:
    """It is shared by the computations that differ only in their sizes and other numbers."""
    return _Describer(None).key(list(outputs))


def intrinsics_key(intrinsics: Iterable[TensorIntrin]) -> str:
    parts = [([y.storage for y in x.buffers], x.body, x.reset, x.update) for x in intrinsics]
    return digest(_Describer({}).describe(parts))


def exact_key(outputs: Iterable[Operation], args: Iterable[Tensor | Var]) -> str:
    """Of all that a kernel's code and messages depend on. Unlike the others, it may change."""
    describer, listed = _ExactDescriber({}), list(args)
    key = describer.key(list(outputs))
    # An argument need not be a part of the computation.
    types = [[x.name, x.dtype, describer.describe(getattr(x, "shape", ()))] for x in listed]
    return digest([key, types, describer.describe(listed)])


class _Describer:
    def __init__(self, sizes: Mapping[Var, float] | None) -> None:
        self.sizes = sizes
        self.numbers: dict[object, int] = {}
        self.nodes: dict[int, str] = {}

    def key(self, outputs: list[Operation]) -> str:
        described = [self.operation(op) for op in producers_first(outputs)]
        return digest([described, list(map(self.number, outputs))])

    def number(self, thing: object) -> int:
        return self.numbers.setdefault(thing, len(self.numbers))

    def operation(self, op: Operation) -> list[Any]:
        parts: list[Any] = ["constant" if isinstance(op, ConstantOp) else "placeholder"]
        if isinstance(op, ComputeOp):
            parts = ["compute", op.axis, op.formula.results, op.formula.values]
            if (reduction := op.formula.reduction) is not None:
                fold = reduction.combiner
                parts += [reduction.axes, reduction.ranges, reduction.sources, reduction.where]
                parts += [reduction.initial, fold.accumulators, fold.values, fold.results]
        elif isinstance(op, ScanOp):
            parts = ["scan", op.state_placeholder, op.init, op.update]
        elif isinstance(op, ExternOp):
            parts = ["extern", op.inputs, [buffer.storage for buffer in op.buffers], op.body]
        shapes = [
            [x.dtype, self.describe(x.shape) if self.sizes is not None else x.ndim]
            for x in op.output_tensors
        ]
        return [self.number(op), shapes, self.describe(parts)]

    def describe(self, value: Any) -> Any:
        if isinstance(value, Expr):
            return self.expression(value)
        if isinstance(value, list | tuple):
            return list(map(self.describe, value))
        if isinstance(value, Tensor):
            return [self.number(value.op), value.value_index]
        if isinstance(value, ir.Buffer):
            return [self.number(value), value.dtype]
        if isinstance(value, ir.Stmt):
            found = {x: self.describe(getattr(value, x)) for x in _PARTS if hasattr(value, x)}
            return found | ({"calls": value.name} if isinstance(value, ir.CallPython) else {})
        return value.value if isinstance(value, enum.Enum) else value

    def expression(self, root: Expr) -> str:
        for expr in walk.postorder([root], lambda x: () if x.serial in self.nodes else x.args):
            if expr.serial not in self.nodes:
                args = [self.nodes[arg.serial] for arg in expr.args]
                self.nodes[expr.serial] = digest([expr.op, expr.type, self.detail(expr), args])
        return self.nodes[root.serial]

    def detail(self, expr: Expr) -> Any:
        if isinstance(expr, Const):
            return (
                None
                if self.sizes is None
                else int(expr)
                if expr.type == INDEX
                else repr(expr.value)
            )
        if isinstance(expr, Var):
            return [self.number(expr), (self.sizes or {}).get(expr)]
        if isinstance(expr, Read | Access):
            return self.describe(expr.payload)
        return expr.callee.name if isinstance(expr, Call) else None


class _ExactDescriber(_Describer):
    def operation(self, op: Operation) -> list[Any]:
        more: list[Any] = [op.name, [(x.condition, x.failure, x.values) for x in op.requirements]]
        if isinstance(op, ConstantOp):
            more.append(op.span)
        if isinstance(op, ComputeOp) and (reduction := op.formula.reduction) is not None:
            more += [reduction.combiner.identities, reduction.combiner.builtin]
        return [super().operation(op), self.describe(more)]

    def describe(self, value: Any) -> Any:
        if isinstance(value, ir.Buffer):
            return [super().describe(value), value.name, value.scope, self.describe(value.shape)]
        if isinstance(value, ir.Stmt):
            fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
            return [type(value).__name__, self.describe(fields)]
        return super().describe(value)

    def detail(self, expr: Expr) -> Any:
        more: Any = expr.payload if isinstance(expr, Fail) else None
        if isinstance(expr, Var | Call):
            more = [expr.name, expr.nonnegative] if isinstance(expr, Var) else expr.callee.pure
        return [super().detail(expr), expr.dtype, more]
