"""Drops the nodes that no output depends on."""

from te.graph.ir import Graph


def dead_code(graph: Graph) -> Graph:
    return Graph.of(graph.inputs, graph.outputs)
