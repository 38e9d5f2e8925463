"""Arithmetic, comparisons, logic and casts, element by element."""

import functools
from typing import Any

import numpy as np

import te
import topi
from te.frontend.graph import operators
from te.frontend.graph.evaluation import value_of
from te.frontend.graph.ir import Kind, Operator, Value, operator
from te.frontend.onnx.converters.elements import Scalar, elementwise, formula
from te.frontend.onnx.errors import Unsupported
from te.frontend.onnx.operation import Operation, converter
from te.frontend.onnx.precision import unrounded
from te.frontend.onnx.tensors import dtype_of

absolute, negative = elementwise(topi.abs, np.abs), elementwise(topi.negative, np.negative)
exp, log, sqrt = elementwise(topi.exp), elementwise(topi.log), elementwise(topi.sqrt, np.sqrt)
maximum, minimum = elementwise(topi.maximum, np.maximum), elementwise(topi.minimum, np.minimum)
equal, where = elementwise(topi.equal, np.equal), elementwise(topi.where, np.where)
is_finite, is_infinite = elementwise(topi.isfinite), elementwise(topi.isinf)


def exp_minus_one(x: Scalar) -> Scalar:
    half = te.tanh(x * 0.5)  # exp(x) - 1 cancels near 0
    return te.if_then_else(te.abs(x) < 0.5, 2 * half / (1 - half), te.exp(x) - 1)


@formula
def reciprocal(x: Scalar) -> Scalar:
    return 1 / x


@formula
def erf(x: Scalar) -> Scalar:
    """Opset 9 has it for integers too."""
    return te.erf(x if "float" in x.dtype else x.astype("float64"))


_DIRECT = {
    "Abs": absolute,
    "Acos": elementwise(topi.acos),
    "Acosh": elementwise(topi.acosh),
    "Add": operators.add,
    "And": elementwise(topi.logical_and, np.logical_and),
    "Asin": elementwise(topi.asin),
    "Asinh": elementwise(topi.asinh),
    "Atan": elementwise(topi.atan),
    "Atanh": elementwise(topi.atanh),
    "BitwiseAnd": elementwise(topi.bitwise_and, np.bitwise_and),
    "BitwiseNot": elementwise(topi.bitwise_not, np.invert),
    "BitwiseOr": elementwise(topi.bitwise_or, np.bitwise_or),
    "BitwiseXor": elementwise(topi.bitwise_xor, np.bitwise_xor),
    "Ceil": elementwise(topi.ceil, np.ceil),
    "Cos": elementwise(topi.cos),
    "Cosh": elementwise(topi.cosh),
    "Div": operators.divide,
    "Equal": equal,
    "Erf": erf,
    "Exp": exp,
    "Expm1": formula(exp_minus_one),
    "Floor": elementwise(topi.floor, np.floor),
    "Greater": elementwise(topi.greater, np.greater),
    "GreaterOrEqual": elementwise(topi.greater_equal, np.greater_equal),
    "IsNaN": elementwise(topi.isnan),
    "Less": elementwise(topi.less, np.less),
    "LessOrEqual": elementwise(topi.less_equal, np.less_equal),
    "Log1p": formula(te.tir.log1p),
    "Mul": operators.multiply,
    "Neg": negative,
    "Not": elementwise(topi.logical_not, np.logical_not),
    "Or": elementwise(topi.logical_or, np.logical_or),
    "Reciprocal": reciprocal,
    "Round": elementwise(topi.round, np.rint),
    "Sigmoid": elementwise(topi.sigmoid),
    "Sign": elementwise(topi.sign, np.sign),
    "Sin": elementwise(topi.sin),
    "Sinh": elementwise(topi.sinh),
    "Sqrt": sqrt,
    "Sub": operators.subtract,
    "Tan": elementwise(topi.tan),
    "Tanh": elementwise(topi.tanh),
    "Where": where,
    "Xor": elementwise(topi.logical_xor, np.logical_xor),
}


@converter(*_DIRECT)
def _direct(op: Operation) -> Value:
    return op.call(_DIRECT[op.type], *op.inputs())


@converter("Identity")
def _identity(op: Operation) -> Value:
    return op.input()


@converter("Max", "Min", "Sum", "Mean")
def _variadic(op: Operation) -> Value:
    combine = {"Max": maximum, "Min": minimum}.get(op.type, operators.add)
    terms = op.inputs()
    result = functools.reduce(functools.partial(op.call, combine), terms)
    if op.type != "Mean":
        return result
    # Where the sum overflows, the terms are divided first. Elsewhere that could underflow.
    shares = (op.call(operators.divide, x, len(terms)) for x in terms)
    large = functools.reduce(functools.partial(op.call, combine), shares)
    usual = op.call(operators.divide, result, len(terms))
    return op.call(where, op.call(is_finite, result), usual, large)


@formula
def floor_mod(a: Scalar, b: Scalar) -> Scalar:
    """Of floats. A zero has the sign of the divisor too."""
    return te.tir.copysign(topi.floor_mod(a, b), b)


@converter("Mod", fmod=(0, 1))
def _mod(op: Operation) -> Value:
    floored = floor_mod if op.input().is_float else elementwise(topi.floor_mod, np.mod)
    return op.call(elementwise(topi.mod, np.fmod) if op["fmod"] else floored, *op.inputs())


@converter("BitShift", direction=("LEFT", "RIGHT"))
def _shift(op: Operation) -> Value:
    shift = topi.left_shift if op["direction"] == "LEFT" else topi.right_shift
    return op.call(elementwise(shift), *op.inputs())


def _wrapped_power(base: Scalar, count: Scalar) -> Scalar:
    """By squaring. As in NumPy, it wraps like any product of integers."""
    one = te.const(1, count.dtype)
    result, square = te.const(1, base.dtype), base
    for _ in range(8 * np.dtype(base.dtype).itemsize):
        result = te.if_then_else(count & one != 0, result * square, result)
        count, square = count >> one, square * square
    # By now the square of an odd base is 1, and that of an even one is 0.
    return te.if_then_else(count != 0, result * square, result)


@formula
def integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    """Exact where the result fits, which a float's power is not."""
    if "float" not in exponent.dtype:
        is_fraction = te.all(exponent < 0, te.abs(base) != 1)
        return te.if_then_else(is_fraction, 0, _wrapped_power(base, exponent))
    estimate = te.power(base.astype("float64"), exponent.astype("float64"))
    limit = float(np.iinfo(base.dtype).max)
    is_whole = te.all(exponent >= 0, exponent < 64, te.floor(exponent) == exponent)
    exact = _wrapped_power(base, exponent.astype("uint8"))
    is_exact = te.all(is_whole, te.abs(estimate) < limit)
    return te.if_then_else(is_exact, exact, estimate.astype(base.dtype))


@converter("Pow")
def _power(op: Operation) -> Value:
    base, exponent = op.inputs()
    if not base.is_float:
        return op.call(integer_power, base, exponent)
    operands = op.widen_alike(base, exponent) if exponent.is_float else (base, exponent)
    return op.cast(op.call(operators.power, *operands), base.dtype)


def _clipped(x: Any, low: float | None, high: float | None) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@operator(Kind.ELEMENTWISE, _clipped)
def clip(x: te.Tensor, low: float | None, high: float | None) -> te.Tensor:
    bounds = [None if bound is None else te.const(bound, x.dtype) for bound in (low, high)]
    return topi.clip(x, *bounds)


@converter("Clip")
def _clip(op: Operation) -> Value:
    x = op.input()
    if op.version < 11:
        return op.call(clip, x, low=op["min"], high=op["max"])
    known: dict[str, Any] = {"low": None, "high": None}
    limits: list[tuple[str, Operator, Value]] = []
    for key, limit, bound in (("low", maximum, op.optional(1)), ("high", minimum, op.optional(2))):
        if bound is not None:
            op.require(bound.size == 1, f"the bound {bound.type} is no scalar")
            limits.append((key, limit, op.reshape(bound, ())))
    arrays = [value_of(unrounded(bound)) for _, _, bound in limits]
    if all(array is not None for array in arrays):
        known |= {key: np.asarray(y).item() for (key, *_), y in zip(limits, arrays, strict=True)}
        return op.call(clip, x, **known)
    for _, limit, bound in limits:
        x = op.call(limit, x, bound)
    return x


@converter("IsInf")
def _is_infinite(op: Operation) -> Value:
    x, positive, negative = op.input(), op["detect_positive"], op["detect_negative"]
    if positive and negative:
        return op.call(is_infinite, x)
    return op.call(equal, x, np.inf if positive else -np.inf if negative else np.nan)


@converter("Cast", "CastLike")
def _cast(op: Operation) -> Value:
    op.has_no_effect("saturate", "round_mode")  # they are for 8-bit floats
    x, dtype = op.input(), dtype_of(op["to"]) if op.type == "Cast" else op.input(1).dtype
    # The bodies of ONNX's own functions cast to make dtypes fit, and not to lose digits.
    return op.cast(x, dtype) if op.scope.is_standard or x.dtype == dtype else op.round(x, dtype)


@converter("BitCast")
def _bit_cast(op: Operation) -> Value:
    x, dtype = op.input(), dtype_of(op["to"])
    op.require(np.dtype(dtype).itemsize == np.dtype(x.dtype).itemsize, f"{dtype} has another width")
    if x.dtype != dtype and not ("int" in x.dtype and "int" in dtype):
        raise Unsupported("BitCast other than between integers")
    return op.cast(x, dtype)
