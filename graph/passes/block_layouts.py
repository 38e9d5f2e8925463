"""Keeps images in blocks of channels between convolutions. See `operators/blocked.py`.

Each node that can work on blocks does, and its plain result becomes a view of the blocked one. Only
the views that a plain node or an output needs stay in the graph.
"""

import numpy as np

from te.graph import operators as ops
from te.graph.ir import Graph, Kind, Node, Value, call, constant
from te.graph.passes import winograd
from te.graph.passes.cancel_views import reshaped, transposed
from te.graph.rewriting import Rewriter
from te.graph.sizes import is_symbolic

_LEAST_FILL = 0.7


def block_layouts(graph: Graph, lanes: int, uses_winograd: bool) -> Graph:
    """`lanes` is how many float32 fit a vector."""
    return Rewriter(graph).run(_Blocks(lanes, uses_winograd).rule)


class _Blocks:
    def __init__(self, lanes: int, uses_winograd: bool) -> None:
        self.lanes, self.uses_winograd = lanes, uses_winograd
        self.known: dict[Value, Value] = {}  # the blocked forms of plain values

    def rule(self, node: Node) -> Value | None:
        if len(node.outputs) > 1 or node.output.ndim != 4 or node.output.size == 0:
            return None
        found = None
        if node.operator is ops.conv:
            found = self.conv(node)
        elif node.operator.kind is Kind.ELEMENTWISE:
            found = self.elementwise(node)
        elif node.inputs and (x := self.known.get(node.inputs[0])):
            found = self.over_pixels(node, x)
        if found is None:
            return None
        plain = reshaped(transposed(found, (0, 1, 4, 2, 3)), node.output.shape)
        self.known[plain] = found
        return plain

    def width(self, channels: int) -> int | None:
        """Two vectors make the best tile of accumulators."""
        return next((n * self.lanes for n in (2, 3, 1) if channels % (n * self.lanes) == 0), None)

    def ragged_width(self, channels: int) -> int | None:
        """That of the block that leaves the fewest lanes idle, if most of them work."""
        sizes = [n for n in range(4 * self.lanes, 0, -1) if channels % n == 0]
        fills = {n: n / (n + -n % self.lanes) for n in sizes}
        best = max(fills, key=fills.__getitem__)
        return best if fills[best] > _LEAST_FILL else None

    def in_blocks(self, x: Value, width: int) -> Value:
        if x in self.known and self.known[x].shape[-1] == width:
            return self.known[x]
        batch, channels, *pixels = (1,) * (4 - x.ndim) + x.shape
        width = 1 if channels == 1 else width  # one that broadcasts
        return transposed(reshaped(x, (batch, channels // width, width, *pixels)), (0, 1, 3, 4, 2))

    def conv(self, node: Node) -> Value | None:
        (x, weight), attributes = node.inputs, dict(node.attributes)
        if weight.array is None or is_symbolic(x.shape[1]):
            return None
        filters, channels, *window = weight.shape
        groups, width = attributes.pop("groups"), self.width(filters)
        # Idle lanes cost less than the plain layout only where a deep window is summed.
        if width is None and groups == 1 and max(window) > 1 and channels > 2 * self.lanes:
            width = self.ragged_width(filters)
        if width is None or x.dtype != "float32" or x.size == 0:
            return None
        if groups == 1:
            # The plain layout is that with blocks of one channel.
            x = self.known.get(x) or self.in_blocks(x, 1)
            if self.uses_winograd and winograd.is_profitable(node):
                pads = attributes["pads"]
                return call(ops.winograd_conv, x, weight, name=node.name, pads=pads, width=width)
            shape = filters // width, width, channels // x.shape[-1], x.shape[-1], *window
            order: tuple[int, ...] = 0, 2, 4, 5, 3, 1
        elif channels == 1 and groups == filters:
            x, shape, order = (
                self.in_blocks(x, width),
                (filters // width, width, *window),
                (0, 2, 3, 1),
            )
        else:
            return None
        weight = constant(np.transpose(weight.array.reshape(shape), order), weight.name)
        return call(ops.blocked_conv, x, weight, name=node.name, **attributes)

    def elementwise(self, node: Node) -> Value | None:
        whole = (
            self.known[x] for x in node.inputs if x in self.known and x.shape == node.output.shape
        )
        if (first := next(whole, None)) is None:
            return None
        if any(is_symbolic(x.shape[-3:-2]) for x in node.inputs):
            return None
        operands = [self.in_blocks(x, first.shape[-1]) for x in node.inputs]
        return call(node.operator, *operands, name=node.name, **node.attributes)

    def over_pixels(self, node: Node, x: Value) -> Value | None:
        batch, blocks, *pixels, width = x.shape
        if node.operator is ops.mean and 1 not in node.attributes["axes"]:
            return call(ops.mean, x, name=node.name, **node.attributes)
        if node.operator is ops.pool and not node.attributes.get("layout"):
            images = reshaped(x, (batch * blocks, *pixels, width))
            pooled = call(ops.pool, images, name=node.name, **{**node.attributes, "layout": "NHWC"})
            return reshaped(pooled, (batch, blocks, *pooled.shape[1:]))
        return None
