"""Cancels transposes and reshapes, and sinks them below elementwise nodes so that they meet.

    transpose(relu(transpose(x, p)), inverse of p)    ->    relu(x)

A sunk view also stops standing between a product and its epilogue. A reshape ends a kernel, so it
moves above a transpose where it can, and forms a repeat with a broadcast.
"""

import math

from te.graph import operators as ops
from te.graph.ir import Graph, Kind, Node, Shape, Value, call, constant
from te.graph.operators.common import spliced
from te.graph.rewriting import Rewriter
from te.graph.sizes import is_symbolic, simplified


def cancel_views(graph: Graph) -> Graph:
    rewriter = Rewriter(graph)

    def rule(node: Node) -> Value | None:
        if node.operator is ops.reshape:
            (x,), shape = node.inputs, node.output.shape
            moved = rewriter.is_private(x) and (_reshaped_first(x, shape) or _repeated(x, shape))
            return moved or reshaped(x, shape, node.name)
        if node.operator is ops.transpose:
            return transposed(node.inputs[0], node.attributes["axes"], node.name)
        if node.operator.kind is Kind.ELEMENTWISE and len(node.outputs) == 1:
            return _sunk(node, rewriter)
        return None

    return rewriter.run(rule)


def reshaped(x: Value, shape: Shape, name: str = "") -> Value:
    shape = simplified(shape)
    if x.array is not None and not is_symbolic(shape):
        return constant(x.array.reshape(shape), x.name)
    if inner := x.made_by(ops.reshape):
        x = inner.inputs[0]
    return x if x.shape == shape else call(ops.reshape, x, name=name, shape=shape)


def transposed(x: Value, axes: Shape, name: str = "") -> Value:
    if inner := x.made_by(ops.transpose):
        x, axes = inner.inputs[0], tuple(inner.attributes["axes"][axis] for axis in axes)
    if x.array is not None:
        return constant(x.array.transpose(axes), x.name)
    moved = [axis for axis in axes if x.shape[axis] != 1]
    if moved == sorted(moved):  # no element changes its place
        return reshaped(x, tuple(x.shape[axis] for axis in axes), name)
    return call(ops.transpose, x, name=name, axes=axes)


def _split_axis(whole: Shape, parts: Shape) -> int | None:
    """The axis of `whole` that `parts` has as two, if that is all that differs."""
    merged = (
        simplified((*parts[:n], parts[n] * parts[n + 1], *parts[n + 2 :]))
        for n in range(len(parts) - 1)
    )
    return next((n for n, shape in enumerate(merged) if shape == whole), None)


def _reshaped_first(x: Value, shape: Shape) -> Value | None:
    """If it splits an axis of a transpose, or merges two that were neighbours before as well."""
    node = x.made_by(ops.transpose)
    if node is None:
        return None
    (source,), axes = node.inputs, node.attributes["axes"]
    if source.node and not (
        source.made_by(ops.reshape) or source.node.operator.kind is Kind.OPAQUE
    ):
        return None  # the transpose can join the kernel before it
    if (n := _split_axis(x.shape, shape)) is not None:
        before = spliced(source.shape, axes[n], *shape[n : n + 2])
        order = spliced([axis + (axis > axes[n]) for axis in axes], n, axes[n], axes[n] + 1)
    elif (n := _split_axis(shape, x.shape)) is not None and axes[n + 1] == axes[n] + 1:
        before = spliced(spliced(source.shape, axes[n]), axes[n], shape[n])
        order = spliced([axis - (axis > axes[n]) for axis in axes], n + 1)
    else:
        return None
    return transposed(reshaped(source, before, node.name), order, node.name)


def _repeated(x: Value, shape: Shape) -> Value | None:
    """As exporters write the keys that a group of heads shares."""
    node = x.made_by(ops.broadcast_to)
    if node is None or (n := _split_axis(shape, x.shape)) is None:
        return None
    (source,), count = node.inputs, x.shape[n + 1]
    if source.shape != spliced(x.shape, n + 1, 1) or is_symbolic(count):
        return None
    source = reshaped(source, spliced(x.shape, n + 1), node.name)
    return call(ops.repeat, source, name=node.name, repeats=count, axis=n)


def _sunk(node: Node, rewriter: Rewriter) -> Value | None:
    """Every operand that is not a constant must be the same view, so that no view is added."""
    varying = [x for x in node.inputs if x.array is None]
    views = [view for x in varying if (view := x.made_by(ops.transpose, ops.reshape))]
    if not views or len(views) < len(varying) or any(x.shape != node.output.shape for x in varying):
        return None
    first, shape = views[0], node.output.shape
    kinds = {(view.operator, repr(view.attributes), view.inputs[0].shape) for view in views}
    if len(kinds) > 1 or not any(rewriter.is_private(x) for x in varying):
        return None
    operands = []
    for value in node.inputs:
        if value.array is None:
            assert value.node is not None
            operands.append(value.node.inputs[0])
            continue
        padded = (1,) * (len(shape) - value.ndim) + value.shape
        if first.operator is ops.transpose:
            back = tuple(map(first.attributes["axes"].index, range(len(shape))))
            operands.append(transposed(reshaped(value, padded), back))
        elif (before := _before_reshape(padded, shape, first.inputs[0].shape)) is not None:
            operands.append(reshaped(value, before))
        else:
            return None
    inner = call(node.operator, *operands, name=node.name, **node.attributes)
    return call(first.operator, inner, name=first.name, **first.attributes)


def _before_reshape(own: Shape, after: Shape, before: Shape) -> Shape | None:
    """The shape in which a constant broadcasts the same, if it spans some last dimensions whole."""
    start = next((n for n, size in enumerate(own) if size != 1), len(own))
    if own[start:] != after[start:]:
        return None
    size, spanned = math.prod(own), 1
    for count, extent in enumerate((1, *reversed(before))):
        spanned *= extent
        if spanned == size:
            return before[len(before) - count :]
    return None
