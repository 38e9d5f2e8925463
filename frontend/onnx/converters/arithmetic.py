"""Arithmetic, comparisons, logic and casts, element by element."""

import functools
from typing import Any

import numpy as np

from te.frontend.onnx.errors import Unsupported
from te.frontend.onnx.operation import Operation, converter
from te.frontend.onnx.precision import unrounded
from te.frontend.onnx.tensors import dtype_of
from te.graph import operators as ops
from te.graph.evaluation import value_of
from te.graph.ir import Operator, Value

_SAME_NAME = (
    "Acos", "Acosh", "Add", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Equal", "Erf",
    "Exp", "Expm1", "Floor", "Greater", "Less", "Log1p", "Reciprocal", "Sigmoid", "Sign", "Sin",
    "Sinh", "Sqrt", "Tan", "Tanh", "Where",
)  # fmt: skip
_DIRECT: dict[str, Operator] = {
    **{name: getattr(ops, name.lower()) for name in _SAME_NAME},
    "Abs": ops.absolute,
    "And": ops.logical_and,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseNot": ops.bitwise_not,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Div": ops.divide,
    "GreaterOrEqual": ops.greater_equal,
    "IsNaN": ops.is_nan,
    "LessOrEqual": ops.less_equal,
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "Not": ops.logical_not,
    "Or": ops.logical_or,
    "Round": ops.round_,
    "Sub": ops.subtract,
    "Xor": ops.logical_xor,
}


@converter(*_DIRECT)
def _direct(op: Operation) -> Value:
    return op.call(_DIRECT[op.type], *op.inputs())


@converter("Identity")
def _identity(op: Operation) -> Value:
    return op.input()


@converter("Max", "Min", "Sum", "Mean")
def _variadic(op: Operation) -> Value:
    combine = {"Max": ops.maximum, "Min": ops.minimum}.get(op.type, ops.add)
    terms = op.inputs()
    result = functools.reduce(functools.partial(op.call, combine), terms)
    if op.type != "Mean":
        return result
    # Where the sum overflows, the terms are divided first. Elsewhere that could underflow.
    shares = (op.call(ops.divide, x, len(terms)) for x in terms)
    large = functools.reduce(functools.partial(op.call, combine), shares)
    usual = op.call(ops.divide, result, len(terms))
    return op.call(ops.where, op.call(ops.is_finite, result), usual, large)


@converter("Mod", fmod=(0, 1))
def _mod(op: Operation) -> Value:
    floored = ops.float_floor_mod if op.input().is_float else ops.floor_mod
    return op.call(ops.truncated_mod if op["fmod"] else floored, *op.inputs())


@converter("BitShift", direction=("LEFT", "RIGHT"))
def _shift(op: Operation) -> Value:
    shift = ops.left_shift if op["direction"] == "LEFT" else ops.right_shift
    return op.call(shift, *op.inputs())


@converter("Pow")
def _power(op: Operation) -> Value:
    base, exponent = op.inputs()
    if not base.is_float:
        return op.call(ops.integer_power, base, exponent)
    operands = op.widen_alike(base, exponent) if exponent.is_float else (base, exponent)
    return op.cast(op.call(ops.power, *operands), base.dtype)


@converter("Clip")
def _clip(op: Operation) -> Value:
    x = op.input()
    if op.version < 11:
        return op.call(ops.clip, x, low=op["min"], high=op["max"])
    known: dict[str, Any] = {"low": None, "high": None}
    limits: list[tuple[str, Operator, Value]] = []
    for key, limit, bound in (
        ("low", ops.maximum, op.optional(1)),
        ("high", ops.minimum, op.optional(2)),
    ):
        if bound is not None:
            op.require(bound.size == 1, f"the bound {bound.type} is no scalar")
            limits.append((key, limit, op.reshape(bound, ())))
    arrays = [value_of(unrounded(bound)) for _, _, bound in limits]
    if all(array is not None for array in arrays):
        known |= {key: np.asarray(y).item() for (key, *_), y in zip(limits, arrays, strict=True)}
        return op.call(ops.clip, x, **known)
    for _, limit, bound in limits:
        x = op.call(limit, x, bound)
    return x


@converter("IsInf")
def _is_infinite(op: Operation) -> Value:
    x, plus, minus = op.input(), op["detect_positive"], op["detect_negative"]
    if plus and minus:
        return op.call(ops.is_infinite, x)
    return op.call(ops.equal, x, np.inf if plus else -np.inf if minus else np.nan)


@converter("Cast", "CastLike")
def _cast(op: Operation) -> Value:
    op.has_no_effect("saturate", "round_mode")  # they are for 8-bit floats
    x, dtype = op.input(), dtype_of(op["to"]) if op.type == "Cast" else op.input(1).dtype
    if x.is_float and dtype in ("int4", "uint4"):
        # ONNX's tests expect what one release of ml_dtypes does with values out of range.
        raise Unsupported(f"{op.type} from floats to 4 bits, for which there is QuantizeLinear")
    # The bodies of ONNX's own functions cast to make dtypes fit, and not to lose digits.
    return op.cast(x, dtype) if op.scope.is_standard or x.dtype == dtype else op.round(x, dtype)


@converter("BitCast")
def _bit_cast(op: Operation) -> Value:
    x, dtype = op.input(), dtype_of(op["to"])
    op.require(np.dtype(dtype).itemsize == np.dtype(x.dtype).itemsize, f"{dtype} has another width")
    if x.dtype != dtype and not ("int" in x.dtype and "int" in dtype):
        raise Unsupported("BitCast other than between integers")
    return op.cast(x, dtype)
