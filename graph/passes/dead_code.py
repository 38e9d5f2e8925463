"""Drops the nodes that no output depends on."""

from te.graph.ir import Graph


def dead_code(graph: Graph) -> Graph:
    return graph.with_outputs(graph.outputs)
