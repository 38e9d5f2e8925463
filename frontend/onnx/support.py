"""Finds all that te cannot compile in a model, as far as that needs no shapes."""

from collections.abc import Iterable, Iterator

import onnx

from te.frontend.onnx import own_operators, structure
from te.frontend.onnx.converters import CONVERTERS
from te.frontend.onnx.errors import Refusals
from te.frontend.onnx.operation import attribute_value
from te.frontend.onnx.schemas import NEWEST_OPSET, Schema, find_schema
from te.frontend.onnx.scope import Attributes, Operators, Scope, domain_of, operator_of
from te.frontend.onnx.tensors import DTYPES, describe_dtype

_OLDEST_OPSET = 7  # before it, operands broadcast by other rules
_DTYPE_ATTRIBUTES = {
    "dtype", "output_datatype", "output_dtype", "output_type", "precision", "softmax_precision",
    "stash_type", "to",
}  # fmt: skip


def check_supported(proto: onnx.ModelProto, operators: Operators | None = None) -> None:
    """Raises one `Unsupported` with each operator, attribute and dtype that stands in the way."""
    refusals = Refusals()
    _check_graph(proto.graph, Scope.of(proto, operators), refusals)
    for value in proto.graph.input:
        if not value.type.WhichOneof("value"):
            refusals.add("an input with no type", repr(value.name))
        elif value.type.optional_type.elem_type.HasField("sequence_type"):
            refusals.add("an optional sequence", f"input {value.name!r}")
    refusals.raise_if_any()


def _check_graph(graph: onnx.GraphProto, scope: Scope, refusals: Refusals) -> None:
    for role, values in (("input", graph.input), ("output", graph.output)):
        for value in values:
            declared = element_type(value.type)
            kind, number = declared.WhichOneof("value"), declared.tensor_type.elem_type
            if kind not in (None, "tensor_type"):
                refusals.add(f"the type {kind.removesuffix('_type')}", f"{role} {value.name!r}")
            elif number not in DTYPES and (number or (kind and role == "input")):
                refusals.add(describe_dtype(number), f"{role} {value.name!r}")
    for name, tensor in structure.stored(graph).items():
        dense = tensor.values if isinstance(tensor, onnx.SparseTensorProto) else tensor
        number = dense.data_type
        if number not in DTYPES:
            refusals.add(describe_dtype(number), f"initializer {name!r}")
    check_nodes(graph.node, scope, refusals)


def element_type(declared: onnx.TypeProto) -> onnx.TypeProto:
    """What an optional, a sequence or an optional sequence holds."""
    for kind in "optional_type", "sequence_type":
        if declared.HasField(kind):
            declared = getattr(declared, kind).elem_type
    return declared


def check_nodes(nodes: Iterable[onnx.NodeProto], scope: Scope, refusals: Refusals) -> None:
    for node in nodes:
        attributes, body, defaults = scope.attributes(node), scope.function(node), {}
        schema = scope.schema(node)
        if (own := scope.operators.get(operator_of(node))) is not None:
            problems, body = own_operators.problems(own, node, scope), None
        elif body is not None:
            problems = _call_problems(node, attributes, body)
        elif schema is None or not (schema.is_function or _has_converter(node)):
            problems = iter([_missing(node, scope)])
        else:
            problems = _problems(node, attributes, schema, scope.opsets.get("", 0))
            if not _has_converter(node):
                body, defaults = schema.fixed_body(), schema.defaults
        for problem in problems:
            refusals.add(problem, f"node {scope.name(node)!r}")
        for graph in structure.subgraphs(node):
            _check_graph(graph, scope, refusals)
        if body is not None:
            check_nodes(body.node, scope.inside(node, body, defaults), refusals)


def _has_converter(node: onnx.NodeProto) -> bool:
    return operator_of(node) in CONVERTERS


def _missing(node: onnx.NodeProto, scope: Scope) -> str:
    if domain_of(node):
        return f"the operator {node.op_type} of the domain {node.domain}"
    if node.op_type in CONVERTERS:
        return f"the operator {node.op_type}, which opset {scope.opsets.get('', 0)} does not have"
    return f"the operator {node.op_type}"


def _call_problems(
    node: onnx.NodeProto, attributes: Attributes, body: onnx.FunctionProto
) -> Iterator[str]:
    if len(node.input) > len(body.input) or len(node.output) > len(body.output):
        yield f"{node.op_type} with {len(node.input)} inputs and {len(node.output)} outputs"
    declared = {*body.attribute, *(x.name for x in body.attribute_proto)}
    yield from (f"the attribute {x} of {node.op_type}" for x in attributes if x not in declared)


def _problems(
    node: onnx.NodeProto, attributes: Attributes, schema: Schema, opset: int
) -> Iterator[str]:
    name, is_standard = node.op_type, not domain_of(node)
    if is_standard and opset > NEWEST_OPSET:
        yield f"opset {opset}, which is newer than the installed onnx package"
    if is_standard and opset < _OLDEST_OPSET:
        later = find_schema("", name, 9)
        if later is None or later.version != schema.version:
            yield f"{name} of opset {opset}, which onnx.version_converter can upgrade"
            return
    if len(node.input) not in schema.input_counts or len(node.output) not in schema.output_counts:
        yield f"{name} with {len(node.input)} inputs and {len(node.output)} outputs"
    yield from (f"{name} without its attribute {x}" for x in schema.required if x not in attributes)
    choices = CONVERTERS[operator_of(node)].choices if _has_converter(node) else {}
    for key, attribute in attributes.items():
        if key not in schema.attribute_types:
            yield f"the attribute {key} of {name}"
        elif attribute.type != schema.attribute_types[key]:
            yield f"the attribute {key} of {name} with a value of the wrong type"
        elif attribute.type in (attribute.TENSOR, attribute.SPARSE_TENSOR):
            number = attribute.t.data_type or attribute.sparse_tensor.values.data_type
            yield from [] if number in DTYPES else [describe_dtype(number)]
        elif key in _DTYPE_ATTRIBUTES and attribute.i and attribute.i not in DTYPES:
            yield describe_dtype(attribute.i)
        elif key in choices:
            value = attribute_value(attribute)
            for item in value if isinstance(value, tuple) else [value]:
                if item not in choices[key]:
                    yield f"{name} with {key}={item!r}"
