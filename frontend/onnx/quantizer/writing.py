"""Writes models: with other outputs, and with QuantizeLinear and DequantizeLinear nodes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import helper

from te.frontend.onnx import structure
from te.frontend.onnx.loading import fields_but, names_in
from te.frontend.onnx.scope import operator_of
from te.graph.ir import Array

if TYPE_CHECKING:
    from te.frontend.onnx.quantizer.layers import Layer

_IR_VERSION = 7  # of opset 13
_SMALLEST_SCALE = 1e-19  # the product of two is a normal float


def _model(
    proto: onnx.ModelProto,
    nodes: Iterable[onnx.NodeProto],
    inputs: Iterable[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
    added: Iterable[onnx.TensorProto] = (),
) -> onnx.ModelProto:
    """Like `proto`, but only with the nodes and the initializers that the outputs need."""
    inputs, graph, kept = list(inputs), proto.graph, []
    needed, stored = {x.name for x in outputs}, structure.stored(graph)
    given = {x.name for x in inputs}
    for node in reversed(structure.in_order(nodes)):
        if not needed.isdisjoint(set(node.output) - given):
            kept.append(node)
            needed.update(structure.reads(node))
    # Filled in place, since a message is copied through its bytes, of which it may only have 2 GB.
    found = onnx.ModelProto(**fields_but(proto, "graph"))
    found.ir_version, written = max(found.ir_version, _IR_VERSION), found.graph
    written.name, written.doc_string = graph.name, graph.doc_string
    written.node.extend(reversed(kept))
    written.input.extend(x for x in inputs if x.name in needed or x.name not in stored)
    written.output.extend(outputs)
    written.initializer.extend(x for x in (*graph.initializer, *added) if x.name in needed)
    written.sparse_initializer.extend(
        x for x in graph.sparse_initializer if x.values.name in needed
    )
    return found


def with_outputs(
    proto: onnx.ModelProto, names: Iterable[str], keeps_inputs: bool = True
) -> onnx.ModelProto:
    outputs = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names)]
    return _model(proto, proto.graph.node, proto.graph.input if keeps_inputs else (), outputs)


class Writer:
    """Activations are uint8 with a zero point, and weights int8 with a scale for each channel."""

    def __init__(
        self, proto: onnx.ModelProto, ranges: Mapping[str, tuple[float, float]], bits: int
    ) -> None:
        self._proto, self._ranges, self._largest = proto, ranges, 2 ** (bits - 1) - 1
        self._taken = set(names_in(proto.graph))
        self._nodes, self._tensors = list[onnx.NodeProto](), list[onnx.TensorProto]()
        self._written: dict[Any, str] = {}

    def whole(self, layers: Sequence[Layer]) -> onnx.ModelProto:
        graph, by_result = self._proto.graph, {x.result: x for x in layers}
        # A residual connection adds the rounded image too, so that only its bytes are stored.
        images = {x.source for x in layers if x.node.op_type == "Conv"}
        for node in structure.in_order(graph.node):
            if node.output and node.output[0] in by_result:
                self._add_layer(by_result[node.output[0]])
            elif operator_of(node) == "Add":
                self._add_like(node, [self._rounded(x) if x in images else x for x in node.input])
            else:
                self._nodes.append(node)
        return _model(self._proto, self._nodes, graph.input, graph.output, self._tensors)

    def apart(
        self, layers: Sequence[Layer], types: Mapping[str, onnx.TypeProto]
    ) -> onnx.ModelProto:
        """With an output for each layer. What has one of `types` becomes an input."""
        outputs = [onnx.ValueInfoProto(name=self._name(x.result)) for x in layers]
        for layer, output in zip(layers, outputs, strict=True):
            self._add_layer(layer)
            self._nodes[-1].output[0] = output.name
        inputs = [onnx.ValueInfoProto(name=name, type=each) for name, each in types.items()]
        nodes = *self._proto.graph.node, *self._nodes  # the former may compute biases
        return _model(self._proto, nodes, inputs, outputs, self._tensors)

    def _add_layer(self, layer: Layer) -> None:
        inputs = list(layer.node.input)
        inputs[1 - layer.position] = self._rounded(layer.source)
        inputs[layer.position] = self._weight(inputs[layer.position], layer.weight, layer.axis)
        self._add_like(layer.node, inputs)

    def _add_like(self, node: onnx.NodeProto, inputs: Sequence[str]) -> None:
        self._nodes.append(onnx.NodeProto(input=inputs, **fields_but(node, "input")))

    def _rounded(self, name: str) -> str:
        if name not in self._ranges:  # indices
            return name
        if name not in self._written:
            low, high = self._ranges[name]
            scale = np.float32(max((high - low) / 255, _SMALLEST_SCALE) if high > low else 1)
            parameters = self._parameters(name, scale, np.uint8(np.rint(-low / scale)))
            integers = self._node("QuantizeLinear", f"{name}_quantized", name, *parameters)
            self._written[name] = self._node(
                "DequantizeLinear", f"{name}_dequantized", integers, *parameters
            )
        return self._written[name]

    def _weight(self, name: str, array: Array, axis: int) -> str:
        if (name, axis) not in self._written:
            others = tuple(n for n in range(array.ndim) if n != axis)
            scales = np.maximum(
                np.abs(array).max(others, keepdims=True) / self._largest, _SMALLEST_SCALE
            )
            integers = self._constant(f"{name}_quantized", np.rint(array / scales).astype("int8"))
            parameters = self._parameters(name, scales.ravel(), np.zeros(scales.size, "int8"))
            self._written[name, axis] = self._node(
                "DequantizeLinear", f"{name}_dequantized", integers, *parameters, axis=axis
            )
        return self._written[name, axis]

    def _parameters(self, name: str, scale: Any, zero: Any) -> tuple[str, str]:
        return self._constant(f"{name}_scale", scale), self._constant(f"{name}_zero_point", zero)

    def _constant(self, name: str, array: Any) -> str:
        self._tensors.append(
            onnx.numpy_helper.from_array(np.asarray(array), name := self._name(name))
        )
        return name

    def _node(self, operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        name = self._name(name)
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _name(self, wanted: str) -> str:
        names = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count(2)))
        self._taken.add(name := next(x for x in names if x not in self._taken))
        return name
