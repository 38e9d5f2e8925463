"""Copies a graph, with some tensors replaced and some sizes fixed."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace

from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.declare import compute, spatial_axis
from te.ir import walk
from te.ir.expr import Expr, IterVar, Range, Read, Var, const, read
from te.ir.rebind import rebind
from te.recurrence import scan
from te.tensor import (
    ComputeOp,
    ConstantOp,
    ExternOp,
    Operation,
    PlaceholderOp,
    Requirement,
    ScanOp,
    Shape,
    Tensor,
    topological,
)


def as_stages(tensors: Sequence[Tensor]) -> list[Tensor]:
    """A kernel's outputs must be computed and distinct. Those that are not become copies."""
    stages: list[Tensor] = []
    for tensor in tensors:
        if isinstance(tensor.op, PlaceholderOp | ConstantOp) or tensor in stages:
            tensor = compute(tensor.shape, tensor.__call__, f"{tensor.name}.copy")
        stages.append(tensor)
    return stages


def reached(outputs: Sequence[Tensor], given: Sequence[Tensor]) -> list[Tensor]:
    """The tensors that `outputs` need if those `given` are at hand, producers first."""
    stops = set(given)
    return topological(outputs, lambda x: () if x in stops else x.op.input_tensors)


def rewritten(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], sizes: Mapping[Var, int]
) -> tuple[list[Tensor], list[Tensor]]:
    """The graph from `inputs` to `outputs`, in which the inputs are placeholders.

    What does not change is not copied. Copies have no gradient rules, so they are only to be built.
    """
    rewriter = _Rewriter(sizes)
    for tensor in inputs:
        if sizes or not isinstance(tensor.op, PlaceholderOp):
            rewriter.tensors[tensor] = rewriter.placeholder(tensor)
    for tensor in reached(outputs, inputs):
        if tensor not in rewriter.tensors:
            made = rewriter.operation(tensor.op)
            for old, new in zip(tensor.op.output_tensors, made.output_tensors, strict=True):
                rewriter.tensors.setdefault(old, new)
    new_inputs = [rewriter.tensors.get(tensor, tensor) for tensor in inputs]
    return new_inputs, as_stages([rewriter.tensors[tensor] for tensor in outputs])


class _Rewriter:
    def __init__(self, sizes: Mapping[Var, int]) -> None:
        self.values: dict[Var, Expr] = {var: const(n, var.type) for var, n in sizes.items()}
        self.tensors: dict[Tensor, Tensor] = {}

    def shape(self, shape: Shape) -> Shape:
        return tuple(simplify(walk.substitute(size, self.values), Facts()) for size in shape)

    def placeholder(self, tensor: Tensor) -> Tensor:
        described = self.shape(tensor.shape), tensor.dtype
        return PlaceholderOp(tensor.name, "", None, [described]).output(0)

    def operation(self, op: Operation) -> Operation:
        if not self.values and all(self.tensors[x] is x for x in op.input_tensors):
            return op
        made: Operation
        if isinstance(op, ComputeOp):
            made = self.compute(op)
        elif isinstance(op, ExternOp):
            made = self.extern(op)
        elif isinstance(op, ScanOp):
            parts = op.init, op.update, op.state_placeholder
            init, update, state = ([self.tensors.get(x, x) for x in part] for part in parts)
            results = scan(init, update, state, None, op.name, op.tag, op.attrs)
            return (results if isinstance(results, Tensor) else results[0]).op
        else:  # the inputs have been replaced, so a placeholder is the state of a scan
            return self.placeholder(op.output(0)).op if isinstance(op, PlaceholderOp) else op
        made.requirements = tuple(
            Requirement(walk.substitute(x.condition, self.values), x.failure, self.shape(x.values))
            for x in op.requirements
        )
        return made

    def compute(self, op: ComputeOp) -> ComputeOp:
        shape = self.shape(op.output(0).shape)
        axes = [spatial_axis(old.name, size) for old, size in zip(op.axis, shape, strict=True)]
        memo = {var.serial: value for var, value in self.values.items()}
        memo |= {old.serial: new for old, new in zip(op.axis, axes, strict=True)}

        def move(expr: Expr) -> Expr:
            return read(self.tensors[expr.tensor], expr.args) if isinstance(expr, Read) else expr

        def change(expr: Expr) -> Expr:
            return walk.rewrite(expr, move, memo=memo)

        formula = op.formula
        if (reduction := formula.reduction) is not None:
            own = []
            for old, bounds in zip(reduction.axes, reduction.ranges, strict=True):
                own.append(IterVar(old.name, Range(*map(change, bounds)), old.iter_type))
                memo[old.serial] = own[-1]
            formula = replace(formula, reduction=replace(reduction, axes=tuple(own)))
        return ComputeOp(op.name, axes, formula.map(change), op.tag, op.attrs)

    def extern(self, op: ExternOp) -> ExternOp:
        inputs = [self.tensors[tensor] for tensor in op.inputs]
        outputs = [(self.shape(tensor.shape), tensor.dtype) for tensor in op.output_tensors]
        buffers = [copy(buffer) for buffer in op.buffers]
        for buffer in buffers:
            buffer.shape = self.shape(buffer.shape)
            buffer.storage = replace(buffer.storage, shape=buffer.shape)
        pairs = zip(op.buffers, buffers, strict=True)
        body = rebind(op.body, self.values, {a.storage: (b.storage, list) for a, b in pairs})
        return ExternOp(op.name, op.tag, op.attrs, inputs, outputs, buffers, body)
