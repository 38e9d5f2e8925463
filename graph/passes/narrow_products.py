"""On a GPU, rounds the operands of a 16-bit model's products and convolutions, for tensor cores.

    conv(relu(a), w) + relu(a)    ->    conv(r, w) + cast(r), where r = narrow(relu(a))
    matmul(cast(q) * scale, k)    ->    matmul(q, k) * scale

The sums stay in float32. All readers take the rounded value, so that its kernel has one result.
A single row or column, and a depthwise convolution, gain nothing and keep their operands' digits.
"""

import math

import numpy as np

from te.graph import operators as ops
from te.graph.ir import Graph, Node, Value, call, constant
from te.graph.rewriting import Rewriter, applied
from te.graph.sizes import is_known

_VIEWS = ops.reshape, ops.transpose, ops.broadcast_to, ops.slice_
_MOVES = *_VIEWS, ops.concatenate, ops.append_to_cache


def narrow_products(graph: Graph) -> Graph:
    graph = _with_scales_last(graph)
    products = ((node, dtype) for node in graph.nodes if (dtype := _dtype(node)))
    operands = {y: dtype for node, dtype in products for x in node.inputs for y in _origins(x)}
    rewriter = Rewriter(graph)

    def rule(node: Node) -> Value | None:
        if len(node.outputs) > 1 or node.defines:
            return None
        found, old = node.output, rewriter.original
        if dtype := _dtype(node):
            rounded = (_rounded(x, dtype) for x in node.inputs)
            weights = {"dtype": dtype} if node.operator is ops.dequantized_matmul else {}
            found = call(node.operator, *rounded, name=node.name, **node.attributes, **weights)
        elif node.operator is ops.narrow and operands.keys() & _origins(old.inputs[0]):
            found = _rounded(node.inputs[0], found.dtype)
        if dtype := operands.get(old.output):
            found = ops.converted(_rounded(found, dtype), found.dtype, node.name)
        return found

    return rewriter.run(rule)


def _dtype(node: Node) -> str | None:
    """That of the operands, if it is a product that tensor cores should take."""
    dtype: str | None = node.attributes.get("declared")
    if dtype is None:
        return None
    shape = node.output.shape
    if node.operator in (ops.matmul, ops.dequantized_matmul):
        sides = [math.prod(shape[:-1]) if node.inputs[1].ndim == 2 else shape[-2], shape[-1]]
    else:
        sides = [shape[0] * math.prod(shape[2:]), shape[1] // node.attributes["groups"]]
    return None if any(is_known(n <= 1) for n in sides) else dtype


def _origins(x: Value) -> set[Value]:
    """The values whose elements it is made of."""
    node = x.made_by(*_MOVES)
    return {z for y in node.inputs if y.is_float for z in _origins(y)} if node else {x}


def _stored(x: Value, dtype: str) -> Value | None:
    """The value of `dtype` that `x` widens."""
    node = x.made_by(ops.cast)
    return node.inputs[0] if node and node.inputs[0].dtype == dtype else None


def _rounded(x: Value, dtype: str) -> Value:
    if x.dtype == dtype or not x.is_float:
        return x
    if x.array is not None:
        with np.errstate(over="ignore"):
            return constant(x.array.astype(dtype), x.name)
    if node := x.made_by(*_MOVES):
        return applied(node, *(_rounded(y, dtype) for y in node.inputs))
    return _stored(x, dtype) or call(ops.narrow, x, name=x.name, dtype=dtype)


def _with_scales_last(graph: Graph) -> Graph:
    """Scaling an operand that is in memory in 16 bits anyway would take a kernel and a rounding."""
    results = {x for y in graph.nodes if y.operator is ops.narrow for x in _origins(y.inputs[0])}

    def unscaled(x: Value, dtype: str) -> tuple[Value, float]:
        if view := x.made_by(*_VIEWS):
            source, scale = unscaled(view.inputs[0], dtype)
            return (x if scale == 1 else applied(view, source)), scale
        if scaling := x.made_by(ops.multiply):
            source, factor = scaling.inputs
            is_stored = all(y in results or _stored(y, dtype) for y in _origins(source))
            if (
                factor.array is not None
                and factor.size == 1
                and source.type == x.type
                and is_stored
            ):
                return source, factor.array.item()
        return x, 1

    def rule(node: Node) -> Value | None:
        if node.operator is not ops.matmul or not (dtype := _dtype(node)):
            return None
        operands, scales = zip(*(unscaled(x, dtype) for x in node.inputs), strict=True)
        if scales == (1, 1):
            return None
        factor = constant(np.asarray(math.prod(scales), node.output.dtype))
        return call(ops.multiply, applied(node, *operands), factor, name=node.name)

    return Rewriter(graph).run(rule)
