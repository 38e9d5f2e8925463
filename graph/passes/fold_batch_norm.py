"""Turns a batch norm with constant statistics into elementwise nodes, and folds its scale.

    batch_norm(conv(x, w) + b)    ->    conv(x, w * scale) + ((b - mean) * scale + beta)
    batch_norm(x)                 ->    (x - mean) * scale + beta

The second form subtracts first, since `x * scale` and `mean * scale` cancel for a large mean. After
a product that loses nothing, as its sum is rounded at that size anyway. A form is used only if its
constants neither overflow nor underflow.
"""

import contextlib

import numpy as np

from te.graph import operators as ops
from te.graph.ir import Array, Graph, Node, Value, call, constant
from te.graph.rewriting import Rewriter


def fold_batch_norm(graph: Graph) -> Graph:
    rewriter = Rewriter(graph)

    def rule(node: Node) -> Value | None:
        if node.operator is not ops.batch_norm:
            return None
        x, *parameters = node.inputs
        arrays = [each.array.astype("float64") for each in parameters if each.array is not None]
        if len(arrays) < len(parameters) or not np.isfinite(arrays).all():
            return None
        gamma, beta, mean, variance = (a.reshape(-1, *[1] * (x.ndim - 2)) for a in arrays)
        with contextlib.suppress(FloatingPointError), np.errstate(all="raise"):
            scale = gamma / np.sqrt(variance + node.attributes["epsilon"])
            with contextlib.suppress(FloatingPointError):
                if folded := _folded(x, mean, scale, beta, rewriter):
                    return call(ops.add, *folded, name=node.name)
            for operator, array in (ops.subtract, mean), (ops.multiply, scale), (ops.add, beta):
                x = call(operator, x, constant(array.astype(x.dtype)), name=node.name)
            return x
        return None

    return rewriter.run(rule)


def _folded(
    x: Value, mean: Array, scale: Array, beta: Array, rewriter: Rewriter
) -> tuple[Value, Value] | None:
    """The product behind `x` with scaled weights, and what is to be added to it."""
    biased = x.made_by(ops.add) if rewriter.is_private(x) else None
    if biased and (bias := biased.inputs[1].array) is not None and biased.inputs[0].type == x.type:
        x, mean = biased.inputs[0], mean - bias
    node = x.made_by(ops.conv, ops.matmul) if rewriter.is_private(x) else None
    if node is None or (weights := node.inputs[1].array) is None or weights.dtype != x.dtype:
        return None
    if node.operator is ops.matmul and x.ndim != 2:
        return None
    shift = constant((beta - mean * scale).astype(x.dtype))
    factors = scale[..., None] if node.operator is ops.conv else scale
    scaled = constant(weights * factors.astype(x.dtype))
    return call(node.operator, node.inputs[0], scaled, name=node.name, **node.attributes), shift
