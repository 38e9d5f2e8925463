"""Nodes that a user defines by a function on tensors. Their kind is read off the stages it makes.

A kind is a promise to the passes, which move an elementwise node into other layouts and ranks. So
such a node computes the formula that its function gave, and does not call that function again.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import te
from te.graph import ir
from te.graph.ir import Kind, Operator, Value
from te.graph.operators.common import Scalar, broadcast_together, compute, shape_of
from te.graph.sizes import broadcast_shapes, is_symbolic


def call_function(
    function: Callable[..., Any],
    operands: Sequence[Value | None],
    attributes: Mapping[str, Any],
    title: str,
    name: str,
) -> tuple[Value, ...]:
    """The outputs of a node for `function(*tensors, **attributes)`. None is passed as it is."""

    def define(*tensors: te.Tensor, **_: Any) -> list[te.Tensor]:
        rest = iter(tensors)
        found = function(*(None if x is None else next(rest) for x in operands), **attributes)
        results = list(found) if isinstance(found, list | tuple) else [found]
        if not results or not all(isinstance(x, te.Tensor) for x in results):
            raise te.DefinitionError(f"{title} must return a tensor or several, got {found!r}.")
        return results

    values = [x for x in operands if x is not None]
    inputs = [te.placeholder(x.shape, x.dtype, f"input {n}") for n, x in enumerate(values)]
    outputs = define(*inputs)
    stages = _stages(outputs)
    for op in stages:
        if isinstance(op, te.PlaceholderOp) and not _is_given(op, inputs, stages):
            raise te.DefinitionError(f"{title} reads {op.name}, which is none of its inputs.")
    formula = None if is_symbolic(attributes) else _elementwise(inputs, outputs, stages, title)
    # Each node has an operator of its own, so nothing that is remembered of it can be stale.
    operator = Operator(title, Kind.ELEMENTWISE if formula else _kind(stages), formula or define)
    # Under one key, since the passes know the meaning of names such as `axis`.
    shown = [(key, x) for key, x in attributes.items() if isinstance(x, Hashable | list)]
    arguments: dict[str, Any] = {"arguments": shown} if shown else {}
    return ir.call_many(operator, *values, name=name, **arguments)


def _stages(outputs: Sequence[te.Tensor]) -> list[te.Operation]:
    """Producers first."""
    order: dict[te.Operation, None] = {}
    seen, pending = set[te.Operation](), [(x.op, False) for x in outputs]
    while pending:
        op, is_finished = pending.pop()
        if is_finished:
            order[op] = None
        elif op not in seen:
            seen.add(op)
            pending += [(op, True), *((x.op, False) for x in op.input_tensors)]
    return list(order)


def _is_given(
    op: te.Operation, inputs: Sequence[te.Tensor], stages: Sequence[te.Operation]
) -> bool:
    states = (x for each in stages if isinstance(each, te.ScanOp) for x in each.state_placeholder)
    return any(x.op is op for x in (*inputs, *states))


def _reads(op: te.ComputeOp) -> list[Any]:
    return [x for body in op.body for x in te.loops.expressions(body) if x.op == "read"]


def _kind(stages: Sequence[te.Operation]) -> Kind:
    if any(isinstance(op, te.ExternOp | te.ScanOp) for op in stages):
        return Kind.OPAQUE
    reductions = [op for op in stages if isinstance(op, te.ComputeOp) and op.reduce_axis]
    if any(map(_reuses_terms, reductions)):
        return Kind.CONTRACTION
    return Kind.REDUCTION if reductions else Kind.INJECTIVE


def _reuses_terms(op: te.ComputeOp) -> bool:
    """Whether it is a product or has a window, so that several results read one element."""
    spatial = {x for x, size in zip(op.axis, shape_of(op.output(0)), strict=True) if size != 1}
    reduced = set(op.reduce_axis)
    terms = [x for x in _reads(op) if x.variables & reduced]
    slides = any(y.variables & reduced and y.variables & spatial for x in terms for y in x.args)
    return slides or (len(terms) > 1 and any(spatial - x.variables for x in terms))


def _elementwise(
    inputs: Sequence[te.Tensor],
    outputs: Sequence[te.Tensor],
    stages: Sequence[te.Operation],
    title: str,
) -> Callable[..., te.Tensor] | None:
    """The definition for any shapes, if an element depends on those at its place and no more."""
    if len(outputs) > 1 or not inputs or not _spans(outputs[0], inputs):
        return None
    # Scalars that stand for the elements. An integer variable is an index until it is cast.
    elements = [te.var(x.name, x.dtype).astype(x.dtype) for x in inputs]
    formulas: dict[te.Tensor, Scalar] = dict(zip(inputs, elements, strict=True))
    variables = [next(iter(x.variables)) for x in elements]
    for op in (op for op in stages if not isinstance(op, te.PlaceholderOp)):
        if not isinstance(op, te.ComputeOp) or op.reduce_axis or op.conditions:
            return None
        if op.num_outputs > 1 or not all(_is_in_place(x, op) for x in _reads(op)):
            return None
        formula = te.loops.rewrite(
            op.body[0], lambda x: formulas[x.tensor] if x.op == "read" else None
        )
        if not formula.variables <= set(variables):
            return None
        formulas[op.output(0)] = formula

    def define(*tensors: te.Tensor, **_: Any) -> te.Tensor:
        whole = broadcast_together(*tensors)

        def element(*at: Scalar) -> Scalar:
            reads = {x.serial: y(*at) for x, y in zip(elements, whole, strict=True)}
            return te.loops.rewrite(formulas[outputs[0]], lambda x: reads.get(x.serial))

        return compute(shape_of(whole[0]), element, title)

    return define


def _spans(output: te.Tensor, inputs: Sequence[te.Tensor]) -> bool:
    """Whether the inputs broadcast to just its shape."""
    whole, shapes = shape_of(output), list(map(shape_of, inputs))
    pairs = (pair for shape in shapes for pair in zip(shape[::-1], whole[::-1], strict=False))
    return all(own in (1, size) for own, size in pairs) and broadcast_shapes(*shapes) == whole


def _is_in_place(read: Any, op: te.ComputeOp) -> bool:
    sizes, whole = shape_of(read.tensor), shape_of(op.output(0))
    places = zip(read.args[::-1], sizes[::-1], op.axis[::-1], whole[::-1], strict=False)
    return len(sizes) <= len(whole) and all(
        (index is axis and size == extent) or (size == 1 and te.tir.simplify(index) == 0)
        for index, size, axis, extent in places
    )
