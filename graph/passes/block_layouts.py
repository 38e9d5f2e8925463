"""Keeps images in blocks of channels between convolutions. See `operators/blocked.py`.

Each node that can work on blocks does, and its plain result becomes a view of the blocked one. Only
the views that a plain node or an output needs stay in the graph.
"""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

import te
from te.graph import operators as ops
from te.graph.block_widths import block_widths, is_lanewise
from te.graph.blocks import Blocked, Layout
from te.graph.channels_last import channels_last_conv
from te.graph.ir import Array, Graph, Kind, Node, Value, call, call_many, constant
from te.graph.operators.common import spliced
from te.graph.passes import winograd
from te.graph.passes.cancel_views import reshaped, transposed
from te.graph.rewriting import Rewriter
from te.graph.sizes import is_symbolic

_LIGHT_WORK = 0.5  # for an element of any node but a convolution, in moves of one element


def block_layouts(graph: Graph, target: te.Target, uses_winograd: bool) -> Graph:
    blocks, nodes = _Blocks(target, uses_winograd), iter(graph.nodes)
    widths = block_widths(graph, blocks.lanes)
    return Rewriter(graph).run(lambda node: blocks.rule(node, widths.get(next(nodes))))


class _Blocks:
    def __init__(self, target: te.Target, uses_winograd: bool) -> None:
        self.target, self.uses_winograd = target, uses_winograd
        self.lanes = target.vector_bytes // 4  # of float32
        self.known: dict[Value, Blocked] = {}  # the blocked forms of plain values
        self.joined: dict[tuple[Value, ...], Value] = {}

    def rule(self, node: Node, width: int | None) -> Value | tuple[Value, ...] | None:
        x = self.known.get(node.inputs[0]) if node.inputs else None
        if x and x.is_one_block and node.operator is ops.dynamic_parameters:
            return call_many(node.operator, x.value, name=node.name)
        if len(node.outputs) > 1 or node.output.size == 0 or node.defines:
            return None
        if x and (places := _places_after(node, x.places)) is not None:
            self.known[node.output] = Blocked(x.value, places)
            return None
        if node.output.ndim != 4 or any(x.ndim > 4 for x in node.inputs):
            return None
        found = None
        if width:
            lanewise = is_lanewise(node, self.lanes)
            found = self.lanewise_conv(node, width) if lanewise else self.conv(node, width)
        elif node.operator is ops.quantized_conv:
            found = self.quantized_conv(node)
        elif node.operator.kind is Kind.ELEMENTWISE:
            found = self.elementwise(node)
        elif node.operator is ops.concatenate:
            found = self.concatenate(node)
        elif x and node.operator is ops.transpose and node.attributes["axes"] == (0, 2, 3, 1):
            return x.plain(axis=3)
        elif x:
            found = _over_pixels(node, x)
        if found is None:
            return None
        self.known[plain := found.plain()] = found
        return plain

    def arranged(self, x: Value, layout: Layout) -> Value:
        """An operand that may broadcast."""
        x = reshaped(x, (1,) * (4 - x.ndim) + x.shape)
        if x.shape[1] != layout.places.size:
            return reshaped(x, (*x.shape, 1))
        if x.array is not None:
            split = spliced(x.shape, 1, layout.blocks, layout.width)
            return transposed(reshaped(constant(layout.spread(x.array, 1)), split), (0, 1, 3, 4, 2))
        return (self.known.get(x) or Blocked.of(x, layout.width)).arranged(layout).value

    def work_per_input(self, node: Node) -> float:
        """Of a convolution, in moves of one element. Two vectors of multiply-adds take as long."""
        filters, _, *window = node.inputs[1].shape
        count = filters // node.attributes["groups"] * math.prod(window)
        return float(count / math.prod(node.attributes["strides"]) / (2 * self.lanes))

    def conv(self, node: Node, width: int) -> Blocked:
        (image, weight), groups = node.inputs, node.attributes["groups"]
        assert weight.array is not None
        filters, channels, *window = weight.shape
        x = self.known.get(image) or Blocked.of(image, 1)
        if groups == 1:
            x = x.compact(self.work_per_input(node))
            read = x.layout
        else:
            x = x.arranged(Layout.in_order(image.shape[1], x.layout.width, groups))
            read = Layout.in_order(channels, x.layout.width)
        written = Layout.in_order(filters, width, groups)
        array = written.spread(read.spread(weight.array, 1), 0)
        if groups == 1 and self.uses_winograd and winograd.is_profitable(node):
            operator, attributes = (
                ops.winograd_conv,
                {"pads": node.attributes["pads"], "width": width},
            )
        else:
            operator, attributes = ops.blocked_conv, _attributes(node, "declared")
            shape = written.blocks, width, read.blocks, read.width, *window
            array = array.reshape(shape).transpose(0, 2, 4, 5, 3, 1)
        weight = weight if array is weight.array else constant(array, weight.name)
        found = call(operator, x.zeroed(), weight, name=node.name, **attributes)
        return Blocked(found, written.places)

    def lanewise_conv(self, node: Node, width: int) -> Blocked:
        image, weight = node.inputs
        assert weight.array is not None
        filters, channels, *window = weight.shape
        x = self.known.get(image) or Blocked.of(image, width)
        if channels == 1:
            x = x.compact(self.work_per_input(node) + _LIGHT_WORK)
        else:
            x = x.arranged(Layout.in_order(filters, x.layout.width))
        layout = x.layout
        array = layout.spread(weight.array, 0).reshape(layout.blocks, -1, channels, *window)
        weight = constant(array.transpose(0, 3, 4, 2, 1), weight.name)
        attributes = _attributes(node, "declared", "groups")
        found = call(ops.lanewise_conv, x.value, weight, name=node.name, **attributes)
        return Blocked(found, x.places)

    def quantized_conv(self, node: Node) -> Blocked | None:
        image = node.inputs[0]
        if node.inputs[1].array is None or is_symbolic(image.shape[1]):
            return None
        x = (
            self.known[image].plain(axis=3)
            if image in self.known
            else transposed(image, (0, 2, 3, 1))
        )
        tile = winograd.integer_tile(node, self.target) if self.uses_winograd else None
        return Blocked(channels_last_conv(node, x, tile), np.arange(node.output.shape[1]))

    def elementwise(self, node: Node) -> Blocked | None:
        whole = (x for x in node.inputs if x in self.known and x.shape == node.output.shape)
        layouts = [self.known[x].compact(_LIGHT_WORK).layout for x in whole]
        if not layouts or any(is_symbolic(x.shape[-3:-2]) for x in node.inputs):
            return None
        layout = min(layouts, key=lambda x: x.lanes)
        operands = [self.arranged(x, layout) for x in node.inputs]
        found = call(node.operator, *operands, name=node.name, **node.attributes)
        return Blocked(found, layout.places)

    def concatenate(self, node: Node) -> Blocked | None:
        """Along the channels it joins the blocks, with the idle lanes that they have."""
        axis, known = (
            node.attributes["axis"],
            [self.known[x] for x in node.inputs if x in self.known],
        )
        if not known or any(x.size == 0 or is_symbolic(x.shape[1]) for x in node.inputs):
            return None
        if axis != 1:
            layout = known[0].compact(_LIGHT_WORK).layout
            operands = (self.arranged(x, layout) for x in node.inputs)
            return Blocked(
                call(ops.concatenate, *operands, name=node.name, axis=axis), layout.places
            )
        if all(x.is_one_block for x in known) and not node.output.is_float:
            whole = (self.arranged(x, Layout.in_order(x.shape[1], x.shape[1])) for x in node.inputs)
            joined = call(ops.concatenate, *whole, name=node.name, axis=4)
            return Blocked(joined, np.arange(node.output.shape[1]))
        width = known[0].layout.width
        parts = [self.known.get(x) or Blocked.of(x, width) for x in node.inputs]
        for n, part in enumerate(parts):
            if part.layout.width != width:
                parts[n] = part.arranged(Layout.in_order(part.places.size, width))
            elif node.output.shape[0] != 1 or is_symbolic(node.output.shape):  # it will be copied
                parts[n] = part.compact(_LIGHT_WORK)
        values = list(dict.fromkeys(x.value for x in parts))
        sums = itertools.accumulate((x.shape[1] * width for x in values), initial=0)
        starts = dict(zip(values, sums, strict=False))
        places = np.concatenate([x.places + starts[x.value] for x in parts])
        return Blocked(self.join(tuple(values), node.name), places)

    def join(self, values: tuple[Value, ...], name: str) -> Value:
        """A DenseNet's joins each extend the one before, which can then be a part of it."""
        count = next((n for n in range(len(values), 1, -1) if values[:n] in self.joined), 1)
        whole = self.joined.get(values[:count], values[0])
        if values[count:]:
            whole = call(ops.concatenate, whole, *values[count:], name=name, axis=1)
        self.joined[values] = whole
        return whole


def _attributes(node: Node, *without: str) -> dict[str, Any]:
    return {key: each for key, each in node.attributes.items() if key not in without}


def _places_after(node: Node, places: Array) -> Array | None:
    """Of the channels, if the node only picks or reorders those."""
    before, after, attributes = node.inputs[0].shape, node.output.shape, node.attributes
    if len(after) < 4 or (before[0], *before[-2:]) != (after[0], *after[-2:]):
        return None
    if is_symbolic(after[1:-2]):
        return None
    if node.operator is ops.reshape:
        return places.reshape(after[1:-2])
    if node.operator is ops.transpose:
        first, *order, y, x = attributes["axes"]
        is_among_channels = (first, y, x) == (0, len(after) - 2, len(after) - 1)
        return places.transpose([n - 1 for n in order]) if is_among_channels else None
    if node.operator is ops.slice_ and not is_symbolic(attributes["starts"], attributes["steps"]):
        first, *cuts, y, x = zip(attributes["starts"], attributes["steps"], strict=True)
        if first == y == x == (0, 1):
            pairs = zip(cuts, after[1:-2], strict=True)
            return places[np.ix_(*(start + step * np.arange(n) for (start, step), n in pairs))]
    if node.operator is ops.take and 0 < attributes["axis"] < len(before) - 2:
        indices = node.inputs[1].array
        return None if indices is None else places.take(indices, attributes["axis"] - 1)
    return None


def _over_pixels(node: Node, x: Blocked) -> Blocked | None:
    """For the nodes that treat each channel by itself."""
    operator, attributes = node.operator, dict[str, Any](node.attributes)
    if operator is ops.slice_:
        start, count, step = (attributes[key][1] for key in ("starts", "counts", "steps"))
        if is_symbolic(start, count, step):
            return None
        x = replace(x, places=x.places[start + step * np.arange(count)])
    x = x.compact(_LIGHT_WORK)
    batch, blocks, *pixels, width = x.value.shape
    if operator is ops.pool and not attributes.get("layout"):
        images = reshaped(x.value, (batch * blocks, *pixels, width))
        pooled = call(ops.pool, images, name=node.name, **{**attributes, "layout": "NHWC"})
        return replace(x, value=reshaped(pooled, (batch, blocks, *pooled.shape[1:])))
    if operator is ops.slice_:
        for key, (outer, inner) in (
            ("starts", (0, 0)),
            ("counts", (blocks, width)),
            ("steps", (1, 1)),
        ):
            attributes[key] = *spliced(attributes[key], 1, outer), inner
    elif operator in (ops.pad, ops.pad_border):
        if attributes["before"][1] != 0 or attributes["after"][1] != 0:
            return None
        attributes |= {key: (*attributes[key], 0) for key in ("before", "after")}
    elif operator is ops.resize:
        key, same = ("scales", 1) if attributes["sizes"] is None else ("sizes", blocks)
        attributes |= {key: (same, *attributes[key]), "layout": "NDHWC"}
    elif operator is ops.group_norm and attributes["groups"] == x.places.size:
        operator, attributes = ops.layer_norm, {"axes": (2, 3), "epsilon": attributes["epsilon"]}
    elif operator in (ops.take, ops.interpolate):
        if attributes["axis"] == 1 or (operator is ops.take and node.inputs[1].ndim != 1):
            return None
    elif operator.kind is not Kind.REDUCTION or 1 in attributes.get("axes", (1,)):
        return None
    return replace(x, value=call(operator, x.value, *node.inputs[1:], name=node.name, **attributes))
