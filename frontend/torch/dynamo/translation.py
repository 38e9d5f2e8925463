"""From ATen's nodes to the values of a graph."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import torch

import te
from te.frontend.torch.dynamo import converters  # noqa: F401
from te.frontend.torch.dynamo.operation import CONVERTERS, Operation
from te.frontend.torch.dynamo.tensors import Unsupported, dtype_of, formula_of, shape_of, size_of
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.sizes import is_symbolic

FxNode = Any
_TAKE_RATIOS = [getattr(torch.ops.aten, name) for name in ("add", "sub", "mul", "div")]
_FLOAT_FUNCTIONS = {
    "Add": ops.add, "Mul": ops.multiply, "FloatTrueDiv": ops.divide, "IntTrueDiv": ops.divide,
    "FloatPow": ops.power, "ToFloat": ops.identity, "OpaqueUnaryFn_sqrt": ops.sqrt,
}  # fmt: skip


def traced(node: FxNode) -> Any:
    """What it gave while it was traced: a tensor without elements, a size, or a list of those."""
    return node.meta.get("val")


def tensors_of(node: FxNode) -> list[Any]:
    listed = found if isinstance(found := traced(node), list | tuple) else [found]
    return [x for x in listed if isinstance(x, torch.Tensor)]


def tensor_inputs(node: FxNode) -> Iterator[FxNode]:
    return filter(tensors_of, node.all_input_nodes)


def stand_in(node: FxNode) -> Value:
    """An input of a graph, with the type of the node's tensor."""
    tensor = traced(node)
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided or tensor.is_nested:
        raise Unsupported("a tensor that is not strided")
    return Value(node.name, shape_of(tensor), dtype_of(tensor.dtype))


def translate(node: FxNode, values: dict[FxNode, Any]) -> Any:
    """Its value or its list of values, given those of its tensor inputs."""
    if node.target is operator.getitem:
        return values[node.args[0]][node.args[1]]
    if node.target not in CONVERTERS or not tensors_of(node):
        raise Unsupported("")
    op = Operation(node)
    found = CONVERTERS[node.target](op, *(_argument(op, x, values) for x in _arguments(node)))
    if isinstance(found, Value):
        return _conformed(op, found, traced(node))
    return [
        _conformed(op, found[n], tensor) if op.wants(n) and tensor is not None else None
        for n, tensor in enumerate(traced(node))
    ]


def _arguments(node: FxNode) -> list[Any]:
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(x.name, x.default_value) for x in rest)]


def _argument(op: Operation, given: Any, values: dict[FxNode, Any]) -> Any:
    if isinstance(given, list | tuple):
        return [_argument(op, x, values) for x in given]
    if isinstance(given, torch.fx.Node):
        if given in values:
            return values[given]
        given = traced(given)
    if isinstance(given, torch.SymFloat) and op.node.target.overloadpacket in _TAKE_RATIOS:
        return _ratio(op, given.node.expr, given.node.shape_env)
    if isinstance(given, torch.SymFloat | torch.SymBool | complex):
        raise Unsupported(f"a {type(given).__name__}")
    return size_of(given) if isinstance(given, torch.SymInt) else given


def _ratio(op: Operation, expression: Any, environment: Any) -> Value:
    """A float that depends on sizes, such as the scale of an interpolation."""
    if expression.is_Number:
        return op.cast(float(expression), "float64")
    if (function := _FLOAT_FUNCTIONS.get(type(expression).__name__)) is None:
        return op.cast(formula_of(expression, environment), "float64")
    first, *others = (_ratio(op, x, environment) for x in expression.args)
    if not others:
        return op.call(function, first)
    return functools.reduce(functools.partial(op.call, function), others, first)


def _conformed(op: Operation, value: Value, tensor: Any) -> Value:
    """With the dtype and the shape that PyTorch has found. Converters leave axes of size 1."""
    shape, value = shape_of(tensor), op.cast(value, dtype_of(tensor.dtype))
    if value.shape == shape:
        return value
    if value.ndim == len(shape) and is_symbolic(shape):  # the same sizes, by other formulas
        steps = (1,) * len(shape)
        return op.call(ops.slice_, value, starts=(0,) * len(shape), counts=shape, steps=steps)
    return op.reshape(value, shape)


def obstacle(node: FxNode) -> str | None:
    """None if the node can be translated. Otherwise the reason, unless it has no converter."""
    if node.target not in CONVERTERS:
        return ""
    try:
        values = {x: stand_in(x) for x in tensor_inputs(node)}
        if any(0 in shape_of(x) for x in [*tensors_of(node)[:1], *map(traced, values)]):
            return "an empty tensor"
        translate(node, values)
    except te.Error as error:
        return str(error).rstrip(".")
    return None
