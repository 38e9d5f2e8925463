"""How the nodes of a graph depend on each other."""

import graphlib
from collections.abc import Collection, Iterable, Iterator

import onnx

import te


def label(node: onnx.NodeProto) -> str:
    """Many exporters name only the values."""
    return str(node.name or next(filter(None, node.output), node.op_type))


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def stored(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    """The initializers, by name."""
    sparse = {x.values.name: x for x in graph.sparse_initializer}
    return {**{x.name: x for x in graph.initializer}, **sparse}


def given_names(graph: onnx.GraphProto) -> set[str]:
    """Of the values that are there before any node runs."""
    return {*(x.name for x in graph.input), *stored(graph)}


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from outside."""
    return [*filter(None, node.input), *(x for graph in subgraphs(node) for x in free_names(graph))]


def free_names(graph: onnx.GraphProto) -> list[str]:
    own = given_names(graph).union(*(x.output for x in graph.node))
    inner = [*(name for x in graph.node for name in reads(x)), *(x.name for x in graph.output)]
    return [name for name in inner if name not in own]


def in_order(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Producers first. ONNX asks for that order, but some tools do not keep it."""
    nodes = list(nodes)
    makers = {name: n for n, node in enumerate(nodes) for name in node.output}
    needs = {n: [makers[x] for x in reads(node) if x in makers] for n, node in enumerate(nodes)}
    if all(maker < n for n, found in needs.items() for maker in found):
        return nodes
    try:
        return [nodes[n] for n in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        cycle = " -> ".join(repr(label(nodes[n])) for n in error.args[1])
        raise te.Error(f"The model is damaged: the nodes {cycle} form a cycle.") from None


def check_links(
    nodes: Collection[onnx.NodeProto], given: set[str], results: Iterable[str], outer: set[str]
) -> None:
    """Raises unless each value that is read has one source, which does not depend on it."""
    own = set(given)
    for node in nodes:
        if not all(isinstance(x, str) for x in (node.op_type, node.domain, *node.output)):
            raise te.Error(
                f"The model is damaged: node {label(node)!r} has names that are no text."
            )
        for name in filter(None, node.output):
            if name in own:
                raise te.Error(f"The model is damaged: node {label(node)!r} redefines {name!r}.")
            own.add(name)
    visible = own | outer
    for node in nodes:
        for name in node.input:
            if name and name not in visible:
                problem = f"node {label(node)!r} reads {name!r}, which nothing defines"
                raise te.Error(f"The model is damaged: {problem}.")
        for graph in subgraphs(node):
            check_links(graph.node, given_names(graph), (x.name for x in graph.output), visible)
    for name in results:
        if name not in visible:
            raise te.Error(f"The model is damaged: nothing defines the output {name!r}.")
    in_order(nodes)
