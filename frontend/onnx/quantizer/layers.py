"""Finds the nodes that have float32 weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx.version_converter

import te
from te.frontend.onnx import structure
from te.frontend.onnx.model import compile
from te.frontend.onnx.quantizer.writing import with_outputs
from te.frontend.onnx.scope import domain_of, operator_of
from te.frontend.onnx.tensors import array_of
from te.graph.ir import Array

_OPSET = 13  # the first with scales by channel
_PRODUCTS = "Conv", "Gemm", "MatMul"


@dataclass(frozen=True, eq=False)
class Layer:
    node: onnx.NodeProto
    weight: Array
    position: int  # of the weight among the node's inputs
    axis: int  # of the weight, along which the scales vary
    operands: tuple[str, ...]  # those of its inputs that are no constants

    @property
    def name(self) -> str:
        return structure.label(self.node)

    @property
    def source(self) -> str:
        """Its other operand: activations, or the indices into a table."""
        return str(self.node.input[1 - self.position])

    @property
    def result(self) -> str:
        return str(self.node.output[0])


def upgraded(proto: onnx.ModelProto) -> onnx.ModelProto:
    opset = max((x.version for x in proto.opset_import if not domain_of(x)), default=_OPSET)
    if opset >= _OPSET:
        return proto
    try:
        return onnx.version_converter.convert_version(proto, _OPSET)
    except (RuntimeError, ValueError, onnx.version_converter.ConvertError) as error:
        raise te.Error(
            f"Scales by channel need opset {_OPSET}, and onnx cannot upgrade this model from "
            f"{opset}: {error}"
        ) from None


def find(proto: onnx.ModelProto, options: Mapping[str, Any]) -> list[Layer]:
    """Those of the main graph, in order. A weight may be computed from other constants."""
    stored, nodes = structure.stored(proto.graph), structure.in_order(proto.graph.node)
    fixed = set(stored)
    for node in nodes:
        if fixed.issuperset(structure.reads(node)) and node.op_type != "DequantizeLinear":
            fixed.update(node.output)
    candidates = [
        (node, position)
        for node in nodes
        if operator_of(node) in (*_PRODUCTS, "Gather") and len(node.input) > 1
        if node.input[position := int(node.op_type in _PRODUCTS)] in fixed
        if node.input[1 - position] not in fixed
    ]
    names = dict.fromkeys(node.input[position] for node, position in candidates)
    arrays = {name: array_of(stored[name]) for name in names if name in stored}
    if computed := [name for name in names if name not in stored]:
        model = compile(with_outputs(proto, computed, keeps_inputs=False), **options)
        arrays |= zip(computed, model.run({}), strict=True)
    found = []
    for node, position in candidates:
        weight = np.asarray(arrays[node.input[position]])
        is_float = weight.dtype == "float32" and weight.size and np.isfinite(weight).all()
        if is_float and (axis := _channel_axis(node, weight.ndim)) is not None:
            operands = tuple(x for x in node.input if x and x not in fixed)
            found.append(Layer(node, weight, position, axis, operands))
    if not found:
        raise te.Error("The model has no Conv, Gemm, MatMul or Gather with float32 weights.")
    return found


def _channel_axis(node: onnx.NodeProto, rank: int) -> int | None:
    flags = {x.name: x.i for x in node.attribute}
    if rank < 2:
        return None
    if node.op_type == "Gather":
        return None if flags.get("axis") or rank > 2 else 0
    return 0 if node.op_type == "Conv" or flags.get("transB") else rank - 1
