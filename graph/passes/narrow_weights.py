"""Has products read narrow weights as they are, and widen them in registers.

    matmul(x, dequantize(w, scale, zero))    ->    dequantized_matmul(x, w, scale, zero)
    matmul(x, cast(w))                       ->    matmul(x, w)

`fold_constants` would otherwise store them as float32.
"""

from te.graph import operators as ops
from te.graph.ir import Graph, Node, Value, call
from te.graph.passes.narrow_moves import widens_weights
from te.graph.rewriting import Rewriter, applied


def narrow_weights(graph: Graph) -> Graph:
    return Rewriter(graph).run(_on_narrow_weights)


def _on_narrow_weights(node: Node) -> Value | None:
    source = node.inputs[1].node if node.operator is ops.matmul else None
    if source is None or not widens_weights(source) or source.inputs[0].dtype == "int32":
        return None
    if source.operator is ops.cast:
        return applied(node, node.inputs[0], source.inputs[0])
    attributes = {**node.attributes, **source.attributes}
    return call(
        ops.dequantized_matmul, node.inputs[0], *source.inputs, name=node.name, **attributes
    )
