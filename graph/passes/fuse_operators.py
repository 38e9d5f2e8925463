"""Groups the nodes into kernels. The automatic scheduler then fuses the stages of each.

A node joins the group that has all of its readers:

- elementwise and injective nodes, and reductions, join unless they feed a contraction;
- a contraction joins as the start of a group that has none, as do the two products of attention;
- a transpose joins also a contraction that it feeds, whose packing absorbs it.

A reshape costs nothing between kernels, so it joins no group.
"""

from dataclasses import dataclass, field

from te.graph import operators as ops
from te.graph.ir import Graph, Kind, Node, Value

_MOST_NODES = 24  # beyond this, compile time grows and equal groups get rare


@dataclass(eq=False)
class _PartialGroup:
    nodes: list[Node] = field(default_factory=list)  # consumers first
    early: set[Node] = field(default_factory=set)  # the contractions, and what feeds those


def fuse_operators(graph: Graph) -> list[list[Node]]:
    """Producers come first, among the groups and in each."""
    readers: dict[Value, list[Node]] = {}
    for node in graph.nodes:
        for value in node.inputs:
            readers.setdefault(value, []).append(node)
    results = set(graph.outputs.values())
    groups: dict[Node, _PartialGroup] = {}
    for node in reversed(graph.nodes):
        own = [reader for value in node.outputs for reader in readers.get(value, ())]
        candidates = {groups[reader] for reader in own}
        group = candidates.pop() if len(candidates) == 1 else None
        if group is None or not results.isdisjoint(node.outputs) or not _joins(node, own, group):
            group, own = _PartialGroup(), []
        groups[node] = group
        group.nodes.append(node)
        if node.operator.kind is Kind.CONTRACTION or not group.early.isdisjoint(own):
            group.early.add(node)
    return [groups[node].nodes[::-1] for node in graph.nodes if groups[node].nodes[0] is node]


def _joins(node: Node, readers: list[Node], group: _PartialGroup) -> bool:
    root, kind = group.nodes[0], node.operator.kind
    is_alone = any(
        x.operator.kind is Kind.OPAQUE or x.operator is ops.reshape for x in (node, root)
    )
    if is_alone or len(group.nodes) >= _MOST_NODES:
        return False
    if not group.early.isdisjoint(readers):
        return node.operator is ops.transpose or _is_in_attention(node, group)
    if kind is Kind.CONTRACTION:
        # An injective reader may take each element many times, or in an order that ruins the tiles.
        between = (x for x in group.nodes if x.operator.kind is Kind.INJECTIVE)
        return not group.early and all(
            x.operator in (ops.transpose, ops.batch_norm) for x in between
        )
    return True


def _is_in_attention(node: Node, group: _PartialGroup) -> bool:
    """Whether `node` is a product of activations, or on the way from one to another's rows."""
    products = [x for x in group.nodes if x.operator.kind is Kind.CONTRACTION]
    if len(products) != 1 or not _multiplies_activations(products[0]):
        return False
    value, way = products[0].inputs[0], []
    while value.node is not None and value.node.operator.kind in (Kind.ELEMENTWISE, Kind.REDUCTION):
        way.append(value.node)
        same = [x for x in value.node.inputs if x.shape == value.shape and x.node is not None]
        if not same:
            return False
        value = same[0]
    return (
        value.node is not None
        and _multiplies_activations(value.node)
        and node in (*way, value.node)
    )


def _multiplies_activations(node: Node) -> bool:
    return node.operator is ops.matmul and all(x.array is None for x in node.inputs)
