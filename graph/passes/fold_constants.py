"""Computes the nodes that read only constants.

A node that would make a small constant much larger stays, since its kernel does that for free.
"""

from te.graph.evaluation import evaluate
from te.graph.ir import Graph, Kind, Node, Value, constant
from te.graph.rewriting import Rewriter

_ALWAYS_FOLDED = 1 << 20  # elements


def fold_constants(graph: Graph) -> Graph:
    def rule(node: Node) -> list[Value] | None:
        if node.dimensions or node.defines:
            return None
        arrays = [value.array for value in node.inputs if value.array is not None]
        most = max(4 * sum(array.size for array in arrays), _ALWAYS_FOLDED)
        grows = node.output.size > most and node.operator.kind is Kind.INJECTIVE
        if len(arrays) < len(node.inputs) or grows:
            return None
        return [constant(array, node.name) for array in evaluate(node, arrays)]

    return Rewriter(graph).run(rule)
