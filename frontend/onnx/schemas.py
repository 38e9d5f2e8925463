"""What ONNX says about an operator in one opset."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import defs

import te
from te.frontend.onnx.containers import Container
from te.frontend.onnx.runtime_schemas import runtime_schema
from te.frontend.onnx.tensors import ELEMENT_TYPES
from te.graph.ir import Value

NEWEST_OPSET = defs.onnx_opset_version()


def _family(type_name: str) -> str:
    is_float = "float" in type_name or "double" in type_name
    return "float" if is_float else "int" if "int" in type_name else type_name.rstrip(")")[-4:]


class Schema:
    """A copy in Python, since each look into an `OpSchema` converts all that it returns."""

    def __init__(self, source: Any, opset: int) -> None:
        self.version: int = source.since_version
        self.name: str = source.name
        self.input_counts = range(source.min_input, source.max_input + 1)
        self.output_counts = range(source.min_output, source.max_output + 1)
        attributes = source.attributes
        self.attribute_types = {name: int(x.type) for name, x in attributes.items()}
        self.required = [name for name, x in attributes.items() if x.required]
        self.defaults = {x: y.default_value for x, y in attributes.items() if y.default_value.name}
        self._input_names = [x.name for x in source.inputs]
        self._types = [
            (x.type_str if x.is_homogeneous else None, set(map(_family, x.types)))
            for x in source.inputs
        ]
        self._takes_containers = [
            any(name.startswith(("seq", "optional")) for name in x.types) for x in source.inputs
        ]
        self._source = source
        self._fixed_body = _latest(self._source.function_opset_versions, opset)
        self._typed_body = _latest(self._source.context_dependent_function_opset_versions, opset)

    @property
    def is_function(self) -> bool:
        return bool(self._fixed_body or self._typed_body)

    def check_dtypes(self, inputs: Sequence[Value | None]) -> None:
        """te would promote operands that ONNX wants to be of one dtype."""
        seen: dict[str | None, str] = {}
        for n, value in enumerate(inputs):
            if value is None:
                continue
            formal = min(n, len(self._types) - 1)
            if isinstance(value, Container):
                if not self._takes_containers[formal]:
                    name = self._input_names[formal]
                    raise te.DefinitionError(f"its input {name} must be a tensor.")
                continue
            (variable, families), name = self._types[formal], self._input_names[formal]
            if _family(value.dtype) not in families:
                raise te.DefinitionError(f"its input {name} cannot be {value.dtype}.")
            if variable and seen.setdefault(variable, value.dtype) != value.dtype:
                raise te.DefinitionError(f"its input {name} is not {seen[variable]}.")

    def fixed_body(self) -> onnx.FunctionProto | None:
        """The function that defines it, if that is the same for all operands."""
        if self._typed_body or not self._fixed_body:
            return None
        data = self._source.get_function_with_opset_version(self._fixed_body)
        return _function(data)

    def body(
        self,
        node: onnx.NodeProto,
        attributes: Mapping[str, onnx.AttributeProto],
        inputs: Sequence[Value | None],
    ) -> onnx.FunctionProto:
        if fixed := self.fixed_body():
            return fixed
        resolved = onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output)
        for n, value in enumerate(inputs):
            resolved.input[n] = "" if value is None else resolved.input[n]
        for name, attribute in attributes.items():
            resolved.attribute.append(attribute)
            resolved.attribute[-1].name = name
        types = [
            onnx.helper.make_tensor_type_proto(
                ELEMENT_TYPES[x.dtype], [n if isinstance(n, int) else str(n) for n in x.shape]
            ).SerializeToString()
            if x
            else b""
            for x in inputs
        ]
        data = self._source.get_context_dependent_function_with_opset_version(
            self._typed_body, resolved.SerializeToString(), types
        )
        if not data:
            raise te.DefinitionError("ONNX does not define it for these inputs and attributes.")
        return _function(data)


def _function(data: bytes) -> onnx.FunctionProto:
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(data)
    return function


def _latest(versions: Sequence[int], opset: int) -> int:
    """The version of a body. An old operator may only have one that uses a later opset."""
    return max((x for x in versions if x <= opset), default=min(versions, default=0))


def qualified(domain: str, name: str) -> str:
    return f"{domain}.{name}" if domain else name


@functools.lru_cache(maxsize=4096)
def find_schema(domain: str, name: str, opset: int) -> Schema | None:
    try:
        return Schema(defs.get_schema(name, opset, domain), opset)
    except (defs.SchemaError, TypeError):  # TypeError: an opset beyond C's int
        found = None if "." in name else runtime_schema(qualified(domain, name))
        return Schema(found, opset) if found else None
