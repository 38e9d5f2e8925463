"""Has the nodes that only move or pick elements do so while those are narrow.

    take(dequantize(table), i)                ->    dequantize(take(table, i))
    quantize(max_pool(x))                     ->    max_pool(quantize(x))
    quantize(dequantize(q, s, z), s, z)       ->    q

The same goes for constants in 16-bit floats that a cast widens. No result changes.
"""

import numpy as np

from te.graph import operators as ops
from te.graph.evaluation import value_of
from te.graph.ir import Graph, Node, Value, call
from te.graph.operators.common import spliced
from te.graph.passes.cancel_views import reshaped, transposed
from te.graph.rewriting import Rewriter, applied

_PERMUTATIONS = ops.reshape, ops.transpose, ops.depth_to_space, ops.space_to_depth
_PICKS = ops.slice_, ops.take, ops.gather, ops.gather_nd, ops.pad_border
_REPEATS = ops.broadcast_to, ops.tile, ops.repeat


def moved_operands(node: Node) -> tuple[Value, ...]:
    """Those of which its result only has copies. A rising function may be applied before it."""
    operator, attributes = node.operator, node.attributes
    if operator is ops.concatenate:
        return node.inputs
    is_nearest = operator is ops.resize and attributes["method"].startswith("nearest")
    is_move = operator in (*_PERMUTATIONS, *_PICKS, *_REPEATS) or is_nearest
    return node.inputs[:1] if is_move or _is_max_pool(node) else ()


def _is_max_pool(node: Node) -> bool:
    return node.operator is ops.pool and node.attributes["kind"] == "max"


def narrow_moves(graph: Graph) -> Graph:
    rewriter = Rewriter(graph)

    def rule(node: Node) -> Value | None:
        if node.operator is ops.quantize and _are_plain(*node.inputs[1:]):
            return _quantized_early(node, node.inputs[0], rewriter)
        if not node.inputs or node.defines or (source := node.inputs[0].node) is None:
            return None
        if node.operator in (ops.transpose, ops.take) and widens_weights(source):
            return _before_widening(node, source)
        return _before_dequantizing(node, source) if source.operator is ops.dequantize else None

    return rewriter.run(rule)


def widens_weights(node: Node) -> bool:
    if node.operator is ops.cast:
        is_wider = (
            node.inputs[0].dtype in ("float16", "bfloat16") and node.output.dtype == "float32"
        )
    else:
        is_wider = node.operator in (ops.dequantize, ops.dequantize_by_blocks)
    source = node.inputs[0] if is_wider and node.inputs[0].shape == node.output.shape else None
    while source and (move := source.made_by(ops.transpose, ops.reshape)):
        source = move.inputs[0]
    return source is not None and value_of(source) is not None


def _are_plain(scale: Value, zero: Value) -> bool:
    """Whether they are known numbers, with which a round trip keeps each integer and the order."""
    if scale.ndim or zero.ndim or (array := value_of(scale)) is None or value_of(zero) is None:
        return False
    return zero.dtype != "int32" and 1e-30 < array.item() < 1e30


def _are_alike(a: Node, b: Node) -> bool:
    pairs = zip(a.inputs[1:], b.inputs[1:], strict=True)
    return all(x.type == y.type and np.array_equal(value_of(x), value_of(y)) for x, y in pairs)  # type: ignore[arg-type]


def _quantized_early(quantizing: Node, x: Value, rewriter: Rewriter) -> Value:
    if (source := x.made_by(ops.dequantize)) and _are_alike(source, quantizing):
        return source.inputs[0]
    move = x.node if rewriter.is_private(x) else None
    if move and (move.operator in (*_PERMUTATIONS, ops.concatenate) or _is_max_pool(move)):
        return applied(move, *(_quantized_early(quantizing, y, rewriter) for y in move.inputs))
    return applied(quantizing, x, *quantizing.inputs[1:])


def _before_dequantizing(node: Node, source: Node) -> Value | None:
    integers, scale, zero = source.inputs
    if not _are_plain(scale, zero):
        return None
    if node.operator is ops.pad and node.attributes["value"] == 0:
        attributes = {**node.attributes, "value": np.asarray(value_of(zero)).item()}
        return applied(source, call(ops.pad, integers, name=node.name, **attributes), scale, zero)
    moved = moved_operands(node)
    sources = [y for x in moved if (y := x.made_by(ops.dequantize)) and _are_alike(y, source)]
    if not moved or len(sources) < len(moved):
        return None
    found = applied(node, *(x.inputs[0] for x in sources), *node.inputs[len(moved) :])
    return applied(source, found, scale, zero)


def _before_widening(node: Node, widening: Node) -> Value | None:
    """The scales and the zero points move with the weights."""
    rank, attributes = node.inputs[0].ndim, dict(widening.attributes)
    blocked = attributes.get("axis")
    if node.operator is ops.transpose:
        axes = node.attributes["axes"]
        attributes |= {} if blocked is None else {"axis": axes.index(blocked)}
    else:
        axis, indices = node.attributes["axis"], node.inputs[1]
        if axis == blocked:
            return None
        if blocked is not None and blocked > axis:
            attributes["axis"] += indices.ndim - 1

    def parameter(x: Value) -> Value:
        if x.size == 1:
            return reshaped(x, ())
        x = reshaped(x, (1,) * (rank - x.ndim) + x.shape)
        if node.operator is ops.transpose:
            return transposed(x, axes)
        if x.shape[axis] == 1:
            return reshaped(x, spliced(x.shape, axis, *[1] * indices.ndim))
        return applied(node, x, indices)

    weights, *parameters = widening.inputs
    moved = applied(node, weights, *node.inputs[1:]), *map(parameter, parameters)
    return call(widening.operator, *moved, name=widening.name, **attributes)
