"""Keeps 8-bit activations in the dtype that the target multiplies fastest with signed weights.

    conv(quantize(x, s, int8(z)), w, z)    ->    conv(quantize(x, s, uint8(z + 128)), w, z + 128)

Adding 128 to an integer and to its zero point changes no result. A `flip_sign` node stays only
where the integers themselves are read, as by an output.
"""

import te
from te.graph import operators as ops
from te.graph.ir import Graph, Node, Value, call
from te.graph.passes.narrow_moves import moved_operands
from te.graph.rewriting import Rewriter, applied

_PRODUCTS = ops.quantized_conv, ops.quantized_matmul


def match_signs(graph: Graph, target: te.Target) -> Graph:
    # At equal cost, unsigned ones are faster with weights that do not fill their range.
    _, other = sorted(["uint8", "int8"], key=lambda x: target.product_cost(x, "int8"))
    products = (x.inputs for x in graph.nodes if x.operator in _PRODUCTS)
    if not any((x.dtype, weight.dtype) == (other, "int8") for x, weight, *_ in products):
        return graph

    def rule(node: Node) -> Value | None:
        operator, inputs = node.operator, node.inputs
        if operator in (ops.quantize, ops.requantize) and node.output.dtype == other:
            return _flipped(applied(node, *inputs[:2], _flipped(inputs[2])))
        if not inputs or inputs[0].dtype != other:
            return None
        if operator in _PRODUCTS and inputs[1].dtype == "int8":
            return applied(node, _flipped(inputs[0]), inputs[1], _flipped(inputs[2]), inputs[3])
        if not inputs[0].made_by(ops.flip_sign):
            return None
        if operator is ops.dequantize:
            return applied(node, _flipped(inputs[0]), inputs[1], _flipped(inputs[2]))
        if operator is ops.pad:
            value = node.attributes["value"] + (128 if other == "int8" else -128)
            attributes = {**node.attributes, "value": value}
            return _flipped(call(ops.pad, _flipped(inputs[0]), name=node.name, **attributes))
        if moved := moved_operands(node):
            return _flipped(applied(node, *map(_flipped, moved), *inputs[len(moved) :]))
        return None

    return Rewriter(graph).run(rule)


def _flipped(x: Value) -> Value:
    node = x.made_by(ops.flip_sign)
    return node.inputs[0] if node else call(ops.flip_sign, x, name=x.name)
