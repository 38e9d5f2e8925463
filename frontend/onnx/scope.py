"""What a node means where it stands: in the model's graph, or in the body of a function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

import te
from te.frontend.onnx import structure
from te.frontend.onnx.schemas import Schema, find_schema, qualified

Attributes = Mapping[str, onnx.AttributeProto]
Operators = Mapping[str, Callable[..., Any]]  # the user's, by the names of `operator_of`
_DEEPEST = 64


def domain_of(item: onnx.NodeProto | onnx.FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def operator_of(node: onnx.NodeProto) -> str:
    """The name by which its converter is registered, such as `Add` or `com.microsoft.Gelu`."""
    return qualified(domain_of(node), node.op_type)


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(x): x.version for x in imports}


@dataclass(frozen=True)
class Scope:
    opsets: Mapping[str, int]
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]  # the model's own
    operators: Operators = field(default_factory=dict)
    arguments: Attributes = field(default_factory=dict)  # of the enclosing function
    callers: tuple[str, ...] = ()
    # Whether this is the body by which ONNX defines an operator, which is not the model's own text.
    is_standard: bool = False
    precision: str = "float32"  # the narrowest float that is computed with

    @staticmethod
    def of(model: onnx.ModelProto, operators: Operators | None = None) -> Scope:
        functions = {(domain_of(x), x.name, x.overload): x for x in model.functions}
        return Scope(_opsets(model.opset_import), functions, operators or {})

    def name(self, node: onnx.NodeProto) -> str:
        return "/".join([*self.callers, structure.label(node)])

    def function(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self.functions.get((domain_of(node), node.op_type, node.overload))

    def schema(self, node: onnx.NodeProto) -> Schema | None:
        return find_schema(domain_of(node), node.op_type, self.opsets.get(domain_of(node), 0))

    def attributes(self, node: onnx.NodeProto) -> Attributes:
        """One that refers to an argument which the caller left out is left out too."""
        found = (
            (x.name, self.arguments.get(x.ref_attr_name) if x.ref_attr_name else x)
            for x in node.attribute
        )
        return {name: x for name, x in found if x is not None}

    def inside(self, node: onnx.NodeProto, body: onnx.FunctionProto, defaults: Attributes) -> Scope:
        if len(self.callers) >= _DEEPEST:
            raise te.Error(f"The model is damaged: the function {node.op_type} calls itself.")
        own = {x.name: x for x in body.attribute_proto}
        return replace(
            self,
            opsets={**self.opsets, **_opsets(body.opset_import)},
            arguments={**own, **defaults, **self.attributes(node)},
            callers=(*self.callers, structure.label(node)),
        )
