"""Keeps one of the nodes that apply the same operator to the same values."""

from collections.abc import Hashable

from te.graph.control import is_control
from te.graph.ir import Graph, Node, Value
from te.graph.rewriting import Rewriter

_COMPARED_ELEMENTS = 1024  # larger constants are the same only if they are one value


def common_subexpressions(graph: Graph) -> Graph:
    known: dict[Hashable, Node] = {}

    def identity(value: Value) -> Hashable:
        if value.array is None or value.size > _COMPARED_ELEMENTS:
            return value
        return value.type, value.array.tobytes()

    def rule(node: Node) -> tuple[Value, ...]:
        if node.defines or is_control(node):
            return node.outputs
        key = node.operator, repr(node.attributes), *map(identity, node.inputs)
        return known.setdefault(key, node).outputs

    return Rewriter(graph).run(rule)
