"""Groups the nodes into kernels. The automatic scheduler then fuses the stages of each.

A node joins the group that has all of its readers:

- elementwise and injective nodes, and reductions, join unless they feed a contraction;
- a contraction joins as the start of a group that has none, as do the two products of attention;
- a transpose or a repeat joins also a contraction that it feeds, whose packing absorbs it.

A group of cheap nodes that is left before a convolution on blocks then joins that. A view, such as
a reshape, costs nothing between kernels, so it joins no group.
"""

from collections.abc import Set
from dataclasses import dataclass, field

from te.graph import operators as ops
from te.graph.ir import Graph, Kind, Node, Value

_MOST_NODES = 24  # beyond this, compile time grows and equal groups get rare
_CONVOLUTIONS = (
    ops.blocked_conv, ops.lanewise_conv, ops.winograd_conv, ops.quantized_conv,
    ops.quantized_winograd_conv,
)  # fmt: skip
_COPIES = ops.slice_, ops.pad, ops.pad_border
_MASKS = ops.mask_future, ops.mask_padding


@dataclass(eq=False)
class _PartialGroup:
    nodes: list[Node] = field(default_factory=list)  # consumers first
    early: set[Node] = field(default_factory=set)  # the contractions, and what feeds those


def fuse_operators(graph: Graph, views: Set[Node]) -> list[list[Node]]:
    """Producers come first, among the groups and in each."""
    readers: dict[Value, list[Node]] = {}
    for node in graph.nodes:
        for value in node.inputs:
            readers.setdefault(value, []).append(node)
    results = set(graph.outputs.values())
    results |= _enlarged_epilogues(graph, readers) | _quantized_early(graph)
    groups: dict[Node, _PartialGroup] = {}
    for node in reversed(graph.nodes):
        own = [reader for value in node.outputs for reader in readers.get(value, ())]
        candidates = {groups[reader] for reader in own}
        group = candidates.pop() if len(candidates) == 1 else None
        is_stored = (
            node in views or not views.isdisjoint(own) or not results.isdisjoint(node.outputs)
        )
        if group is None or is_stored or not _joins(node, own, group):
            group, own = _PartialGroup(), []
        groups[node] = group
        group.nodes.append(node)
        if node.operator.kind is Kind.CONTRACTION or not group.early.isdisjoint(own):
            group.early.add(node)
    for node in reversed(graph.nodes):
        group, candidates = (
            groups[node],
            {groups[x] for y in node.outputs for x in readers.get(y, ())},
        )
        is_private = len(candidates) == 1 and results.isdisjoint(node.outputs) and node not in views
        if group.nodes[0] is node and is_private and _is_prologue(group, host := candidates.pop()):
            host.nodes += group.nodes
            groups |= dict.fromkeys(group.nodes, host)
    return [groups[node].nodes[::-1] for node in graph.nodes if groups[node].nodes[0] is node]


def _enlarged_epilogues(graph: Graph, readers: dict[Value, list[Node]]) -> set[Value]:
    """The results of convolutions, with their epilogues, that are then broadcast or resized."""
    ends = set[Value]()
    for node in graph.nodes:
        sources = (x for x in node.inputs if x in ends and x.shape == node.output.shape)
        if node.operator in _CONVOLUTIONS or (
            node.operator.kind is Kind.ELEMENTWISE and any(sources)
        ):
            ends.add(node.output)

    def enlarges(reader: Node, x: Value) -> bool:
        broadcasts = reader.operator.kind is Kind.ELEMENTWISE and reader.output.shape != x.shape
        return broadcasts or reader.operator is ops.resize

    return {x for x in ends if any(enlarges(reader, x) for reader in readers.get(x, ()))}


def _quantized_early(graph: Graph) -> set[Value]:
    """Where two epilogues meet, only the later product is fused. The other stores these bytes."""
    order = {node: n for n, node in enumerate(graph.nodes)}
    products, latest, found = dict[Value, Node](), dict[Value, Value](), set[Value]()
    for node in graph.nodes:
        if node.operator.kind is Kind.CONTRACTION:
            products[node.output] = node
        elif node.operator.kind is Kind.ELEMENTWISE and (ends := products.keys() & node.inputs):
            last = max(ends, key=lambda x: order[products[x]])
            found.update(
                latest[x] for x in ends & latest.keys() if products[x] is not products[last]
            )
            products[node.output] = products[last]
            if node.operator in (ops.quantize, ops.requantize):
                latest[node.output] = node.output
            elif last in latest:
                latest[node.output] = latest[last]
    return found


def _is_prologue(group: _PartialGroup, host: _PartialGroup) -> bool:
    """The convolution's tasks then compute what they read, and it stays in their caches."""
    return (
        len(group.nodes) + len(host.nodes) <= _MOST_NODES
        and all(x.operator.kind is Kind.ELEMENTWISE or x.operator in _COPIES for x in group.nodes)
        and any(x.operator in _CONVOLUTIONS for x in host.nodes)
    )


def _joins(node: Node, readers: list[Node], group: _PartialGroup) -> bool:
    root, kind = group.nodes[0], node.operator.kind
    if Kind.OPAQUE in (kind, root.operator.kind) or len(group.nodes) >= _MOST_NODES:
        return False
    if not group.early.isdisjoint(readers):
        is_absorbed = node.operator in (ops.transpose, ops.repeat)
        return is_absorbed or _is_in_attention(node, readers, group)
    if kind is Kind.CONTRACTION:
        # An injective reader may take each element many times, or in an order that ruins the tiles.
        between = (x for x in group.nodes if x.operator.kind is Kind.INJECTIVE)
        return not group.early and all(
            x.operator in (ops.transpose, ops.batch_norm) for x in between
        )
    return True


def _is_in_attention(node: Node, readers: list[Node], group: _PartialGroup) -> bool:
    """Whether `node` is on the way from a product of activations to another, or casts a mask."""
    products = [x for x in group.nodes if x.operator.kind is Kind.CONTRACTION]
    if len(products) != 1 or not _multiplies_activations(products[0]):
        return False
    way = _way_from_scores(products[0].inputs[0], set())
    return node in way or (node.operator is ops.cast and {*readers} <= {*way[1:]})


def _way_from_scores(value: Value, seen: set[Value]) -> list[Node]:
    """From a product of activations, through nodes that keep its shape."""
    node = value.node
    if node is None or value in seen or len(seen) > _MOST_NODES:
        return []
    seen.add(value)
    if _multiplies_activations(node):
        return [node]
    if node.operator.kind in (Kind.ELEMENTWISE, Kind.REDUCTION) or node.operator in _MASKS:
        for x in node.inputs:
            if x.shape == value.shape and (way := _way_from_scores(x, seen)):
                return [*way, node]
    return []


def _multiplies_activations(node: Node) -> bool:
    return node.operator is ops.matmul and all(x.array is None for x in node.inputs)
