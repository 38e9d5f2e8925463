"""Chooses which convolutions work on blocks of channels, and the width of each one's blocks.

A convolution that mixes channels can write any width. Every other node passes its operands' on, so
the values that such nodes connect share one width: the cheapest for the convolutions around them.
Costs are in multiply-adds.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from te.graph import operators as ops
from te.graph.blocks import padded
from te.graph.ir import Graph, Node, Value
from te.graph.sizes import is_symbolic

# By the vectors in a block. Two make the best tile, and with one it needs a load for each FMA.
_SLOWDOWNS = {2: 1.0, 3: 1.02, 1: 1.25}
# Of the plain layout, whose vectors run along the pixels: without and with a window.
_PLAIN_SLOWDOWNS = 1.05, 1.3
_GUESSED_SIZE = 32  # of a symbolic side


def is_lanewise(node: Node, lanes: int) -> bool:
    """Whether each group of a convolution lies within one vector, in its input and its output."""
    (filters, channels, *_), groups = node.inputs[1].shape, node.attributes["groups"]
    fits = channels == 1 or (channels % 4 == 0 == lanes % channels)
    return bool(groups > 1 and filters == channels * groups and fits)


def block_widths(graph: Graph, lanes: int) -> dict[Node, int]:
    """Of the convolutions that should give blocks."""
    convolutions = list(filter(_can_take_blocks, graph.nodes))
    mixing = {x for x in convolutions if not is_lanewise(x, lanes)}
    sets = _connected(x for x in graph.nodes if x not in mixing)
    writers, readers = defaultdict[Value, list[Node]](list), defaultdict[Value, list[Node]](list)
    for node in convolutions:
        writers[sets[node.output]].append(node)
        readers[sets[node.inputs[0]]] += [node] * (node in mixing)

    def lanes_per_channel(node: Node, value: Value, width: int) -> float:
        channels = value.shape[1] // (node.attributes["groups"] if node in mixing else 1)
        return float(padded(channels, width) / channels)

    def slowdown(node: Node, width: int) -> float:
        return lanes_per_channel(node, node.output, width) * _SLOWDOWNS[width // lanes]

    def cost(key: Value, width: int) -> float:
        return sum(_work(x) * slowdown(x, width) for x in writers[key]) + sum(
            _work(x) * lanes_per_channel(x, x.inputs[0], width) for x in readers[key]
        )

    widths = {x: min((n * lanes for n in _SLOWDOWNS), key=lambda n: cost(x, n)) for x in writers}
    found, in_blocks = dict[Node, int](), set[Value]()
    for node in convolutions:
        source, result = sets[node.inputs[0]], sets[node.output]
        width, (filters, _, *window) = widths[result], node.inputs[1].shape
        # A change of layout takes about half a cycle for each element, in which two FMAs start.
        before, after = (_size(x) * lanes for x in (node.inputs[0], node.output))
        blocked = _work(node) * slowdown(node, width) + after * (not readers[result])
        plain = _work(node) * _PLAIN_SLOWDOWNS[max(window) > 1] + after * bool(readers[result])
        if source in in_blocks:
            blocked *= lanes_per_channel(node, node.inputs[0], widths[source])
            plain += before
        is_full = lanes_per_channel(node, node.output, width) == 1
        if is_full or blocked < plain or _size(node.output) == filters:
            found[node] = width
            in_blocks.add(result)
    return found


def _can_take_blocks(node: Node) -> bool:
    if node.operator is not ops.conv:
        return False
    x, weight = node.inputs
    is_fixed = weight.array is not None and not is_symbolic(x.shape[1])
    return is_fixed and x.ndim == 4 and x.dtype == "float32" and 0 not in (x.size, node.output.size)


def _size(value: Value) -> int:
    """Of one image."""
    return math.prod(_GUESSED_SIZE if is_symbolic(n) else n for n in value.shape[1:])


def _work(node: Node) -> int:
    return _size(node.output) * _size(node.inputs[1])


class _Sets(dict[Value, Value]):
    """Union-find. Indexing gives the value that stands for a set."""

    def __getitem__(self, value: Value) -> Value:
        while (parent := self.get(value)) is not None:
            self[value] = self.get(parent, parent)
            value = parent
        return value


def _connected(nodes: Iterator[Node]) -> _Sets:
    sets = _Sets()
    for node in nodes:
        images = [x for x in (*node.outputs, *node.inputs) if x.array is None and x.ndim >= 4]
        for value in images[1:]:
            if sets[value] is not sets[images[0]]:
                sets[sets[value]] = sets[images[0]]
    return sets
