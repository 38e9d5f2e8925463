"""Chooses the constants that go into a kernel's definition, and not among its arguments.

te computes what depends only on those once, at build. That packs the weights of a product into the
panels that its tiles read, and transforms the filters of a Winograd convolution.
"""

from collections.abc import Sequence

from te.graph.ir import Node, Value


def weights_in_kernel(nodes: Sequence[Node], packs: bool) -> list[Value]:
    """A single number always goes in, and becomes a part of the code."""
    constants = (x for node in nodes for x in node.inputs if x.array is not None)
    return [value for value in constants if packs or value.size == 1]
