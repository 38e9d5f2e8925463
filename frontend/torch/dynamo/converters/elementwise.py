"""Arithmetic, comparisons, logic and activations."""

import functools
from typing import Any

import torch

from te.frontend.torch.dynamo.operation import Operation, converter
from te.frontend.torch.dynamo.tensors import dtype_of
from te.graph import operators as ops
from te.graph.ir import Operator, Value
from te.graph.operators.common import working_dtype
from te.graph.sizes import is_symbolic

_ARITHMETIC = {
    "abs": ops.absolute, "neg": ops.negative, "reciprocal": ops.reciprocal,
    "exp": ops.exp, "expm1": ops.expm1, "log": ops.log, "log1p": ops.log1p, "log2": ops.log2,
    "log10": ops.log10, "sqrt": ops.sqrt, "rsqrt": ops.rsqrt, "erf": ops.erf,
    "sin": ops.sin, "cos": ops.cos, "tan": ops.tan, "asin": ops.asin, "acos": ops.acos,
    "atan": ops.atan, "sinh": ops.sinh, "cosh": ops.cosh, "tanh": ops.tanh, "asinh": ops.asinh,
    "acosh": ops.acosh, "atanh": ops.atanh, "atan2": ops.atan2,
    "floor": ops.floor, "ceil": ops.ceil, "round": ops.round_, "trunc": ops.trunc,
    "sigmoid": ops.sigmoid, "relu": ops.relu, "mish": ops.mish,
    "mul.Tensor mul.Scalar": ops.multiply, "div.Tensor div.Scalar": ops.divide,
    "maximum": ops.maximum, "minimum": ops.minimum,
    "bitwise_and.Tensor bitwise_and.Scalar": ops.bitwise_and,
    "bitwise_or.Tensor bitwise_or.Scalar": ops.bitwise_or,
    "bitwise_xor.Tensor bitwise_xor.Scalar": ops.bitwise_xor,
}  # fmt: skip
_COMPARISONS = {
    "eq": ops.equal, "ne": ops.not_equal, "lt": ops.less, "le": ops.less_equal,
    "gt": ops.greater, "ge": ops.greater_equal,
}  # fmt: skip
_PREDICATES = {
    "logical_and": ops.logical_and, "logical_or": ops.logical_or, "logical_xor": ops.logical_xor,
    "logical_not": ops.logical_not, "isnan": ops.is_nan, "isinf": ops.is_infinite,
}  # fmt: skip


def _promoted(op: Operation, x: Any) -> Value:
    """A tensor is rounded to the result's dtype first. A single number keeps its digits."""
    return op.widen(op.cast(x, op.dtype) if isinstance(x, Value) and x.ndim else x)


def _arithmetic(operator: Operator, op: Operation, *operands: Any) -> Value:
    if op.dtype == "bool" and operator in (ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor):
        return op.call(operator, *(op.cast(x, "bool") for x in operands))
    return op.call(operator, *(_promoted(op, x) for x in operands))


def _comparison(operator: Operator, op: Operation, *operands: Any) -> Value:
    traced = (x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in op.node.args)
    dtype = dtype_of(torch.result_type(*(0 if isinstance(x, torch.SymInt) else x for x in traced)))
    wide = "int32" if dtype == "bool" else working_dtype(dtype)
    return op.call(operator, *(op.cast(op.cast(x, dtype), wide) for x in operands))


def _predicate(operator: Operator, op: Operation, *operands: Value) -> Value:
    return op.call(operator, *operands)


for _names, _operator in _ARITHMETIC.items():
    converter(_names)(functools.partial(_arithmetic, _operator))
for _names, _operator in _COMPARISONS.items():
    converter(f"{_names}.Tensor {_names}.Scalar")(functools.partial(_comparison, _operator))
for _names, _operator in _PREDICATES.items():
    converter(_names)(functools.partial(_predicate, _operator))


def scaled(op: Operation, x: Value, factor: Any) -> Value:
    return x if not is_symbolic(factor) and factor == 1 else op.call(ops.multiply, x, factor)


@converter("sign")
def _sign(op: Operation, x: Value) -> Value:
    """That of NaN is 0."""
    x = op.widen(x)
    return op.call(ops.where, op.call(ops.equal, x, x), op.call(ops.sign, x), 0)


@converter("add.Tensor add.Scalar")
def _add(op: Operation, a: Any, b: Any, alpha: Any) -> Value:
    return op.call(ops.add, _promoted(op, a), scaled(op, _promoted(op, b), alpha))


@converter("sub.Tensor sub.Scalar")
def _subtract(op: Operation, a: Any, b: Any, alpha: Any) -> Value:
    return op.call(ops.subtract, _promoted(op, a), scaled(op, _promoted(op, b), alpha))


def _division(op: Operation, operator: Operator, a: Any, b: Any) -> Value:
    is_safe = "float" in op.dtype or (isinstance(b, int) and b != 0)
    op.require(is_safe, "a division of integers, which must raise for a zero")
    return _arithmetic(operator, op, a, b)


@converter("div.Tensor_mode div.Scalar_mode floor_divide floor_divide.Scalar")
def _divide(op: Operation, a: Any, b: Any, mode: str | None = "floor") -> Value:
    found = _division(op, ops.floor_divide if mode == "floor" else ops.divide, a, b)
    return op.call(ops.trunc, found) if mode == "trunc" else found


@converter("remainder.Tensor remainder.Scalar")
def _remainder(op: Operation, a: Any, b: Any) -> Value:
    return _division(op, ops.floor_mod, a, b)


@converter("fmod.Tensor fmod.Scalar")
def _fmod(op: Operation, a: Any, b: Any) -> Value:
    return _division(op, ops.truncated_mod, a, b)


@converter("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _power(op: Operation, base: Any, exponent: Any) -> Value:
    special = {0.5: ops.sqrt, -0.5: ops.rsqrt, -1: ops.reciprocal}
    if "float" not in op.dtype:
        return _arithmetic(ops.integer_power, op, base, exponent)
    if isinstance(exponent, int | float) and exponent in special:
        return _arithmetic(special[exponent], op, base)
    return _arithmetic(ops.power, op, base, exponent)


@converter("bitwise_not")
def _invert(op: Operation, x: Value) -> Value:
    return op.call(ops.logical_not if x.dtype == "bool" else ops.bitwise_not, x)


@converter("where.self")
def _where(op: Operation, condition: Value, a: Value, b: Value) -> Value:
    return op.call(ops.where, condition, op.cast(a, op.dtype), op.cast(b, op.dtype))


@converter("clamp clamp.Tensor hardtanh")
def _clamp(op: Operation, x: Value, low: Any, high: Any) -> Value:
    for operator, bound in (ops.maximum, low), (ops.minimum, high):
        x = x if bound is None else _arithmetic(operator, op, x, bound)
    return x


@converter("gelu")
def _gelu(op: Operation, x: Value, approximate: str) -> Value:
    return op.call(ops.gelu, op.widen(x), approximate=approximate)


@converter("gelu_backward")
def _gelu_backward(op: Operation, head: Value, x: Value, approximate: str) -> Value:
    slope = op.call(ops.gelu_slope, op.widen(x), approximate=approximate)
    return op.call(ops.multiply, op.widen(head), slope)


@converter("silu")
def _silu(op: Operation, x: Value) -> Value:
    return op.call(ops.swish, op.widen(x), beta=1.0)


@converter("leaky_relu")
def _leaky_relu(op: Operation, x: Value, slope: Any) -> Value:
    return op.call(ops.leaky_relu, op.widen(x), slope)


@converter("elu")
def _elu(op: Operation, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    op.require(input_scale == 1, "an input scale")
    return op.call(ops.selu, op.widen(x), alpha=float(alpha), scale=float(scale))
