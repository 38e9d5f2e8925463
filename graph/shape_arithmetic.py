"""Works out small integer tensors that depend on symbolic sizes alone, as arrays of expressions.

concatenate(take(sizes([batch, length]), [0]), [-1])    ->    sizes([batch, -1])
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import te
from te.graph import operators as ops
from te.graph.evaluation import value_of
from te.graph.ir import Array, Node, Operator, Value, call, constant
from te.graph.sizes import Size, is_symbolic

_MOST_ELEMENTS = 64
_DTYPES = ("int64", "int32", "bool")
_ON_ELEMENTS: dict[Operator, Callable[..., Size]] = {
    ops.add: operator.add, ops.subtract: operator.sub, ops.multiply: operator.mul,
    ops.divide: te.truncdiv, ops.floor_mod: te.floormod, ops.truncated_mod: te.truncmod,
    ops.negative: operator.neg, ops.absolute: abs, ops.maximum: te.max, ops.minimum: te.min,
    ops.equal: operator.eq, ops.less: operator.lt, ops.less_equal: operator.le,
    ops.greater: operator.gt, ops.greater_equal: operator.ge, ops.where: te.if_then_else,
    ops.logical_and: te.all, ops.logical_or: te.any, ops.logical_not: te.tir.Not,
}  # fmt: skip
_REDUCTIONS: dict[Operator, Callable[..., Size]] = {
    ops.reduce_sum: operator.add, ops.reduce_prod: operator.mul,
    ops.reduce_max: te.max, ops.reduce_min: te.min,
}  # fmt: skip
_MOVES = ops.identity, ops.reshape, ops.transpose, ops.broadcast_to, ops.concatenate, ops.slice_


def value_with(expressions: Any, dtype: str, name: str) -> Value:
    """A constant, unless one of these is symbolic."""
    given = np.array(expressions, object)
    values = tuple(map(te.tir.simplify, given.reshape(-1).tolist()))
    if not is_symbolic(values):
        return constant(np.array(values, dtype).reshape(given.shape), name)
    return call(ops.sizes, name=name, values=values, shape=given.shape, dtype=dtype)


def expressions_of(value: Value) -> Array | None:
    """Its elements as Python numbers and expressions, if it is a constant or such a tensor."""
    if node := value.made_by(ops.sizes):
        found = np.empty(value.size, object)
        found[:] = node.attributes["values"]
        return found.reshape(value.shape)
    array = value_of(value)
    return None if array is None else array.astype(object)


def is_small(value: Value) -> bool:
    return value.dtype in _DTYPES and not is_symbolic(value.shape) and value.size <= _MOST_ELEMENTS


def folded(node: Node) -> Value | None:
    """The result of a node that reads such tensors."""
    if not any(x.made_by(ops.sizes) for x in node.inputs):
        return None
    found = applied(node, expressions_of)
    return None if found is None else value_with(found, node.output.dtype, node.name)


def applied(node: Node, elements: Callable[[Value], Array | None]) -> Array | None:
    """The elements of a node's result, given those of its inputs."""
    is_known = node.operator in (*_MOVES, *_ON_ELEMENTS, *_REDUCTIONS, ops.take, ops.cast)
    if not is_known or is_symbolic(node.attributes):
        return None
    if not all(map(is_small, (*node.inputs, *node.outputs))):
        return None
    arrays = list(map(elements, node.inputs))
    if any(array is None for array in arrays):
        return None
    found = _applied(node.operator, arrays, node.attributes)
    return None if found is None else np.array(found, object)


def _applied(op: Operator, arrays: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    if op in _MOVES:
        assert op.evaluate is not None
        return op.evaluate(*arrays, **attributes)
    if op is ops.take and not is_symbolic(arrays[1].tolist()):
        return np.take(arrays[0], arrays[1].astype("int64"), attributes["axis"])
    if op in _REDUCTIONS and arrays[0].ndim == 1 and arrays[0].size:
        return [functools.reduce(_REDUCTIONS[op], arrays[0].tolist())]
    function = _ON_ELEMENTS.get(op)
    if op is ops.cast:
        function = functools.partial(_cast, attributes["dtype"])
    if function is None:
        return None
    found = np.empty(np.broadcast_shapes(*(array.shape for array in arrays)), object)
    for place, operands in zip(np.ndindex(found.shape), np.broadcast(*arrays), strict=True):
        found[place] = function(*operands)
    return found


def _cast(dtype: str, value: Size) -> Size:
    is_bool = isinstance(value, bool) or getattr(value, "dtype", "") == "bool"
    if is_bool == (dtype == "bool"):
        return value
    return te.if_then_else(value, 1, 0) if is_bool else value != 0
