"""Elementwise arithmetic, comparisons, logic and casts."""

from dataclasses import replace
from typing import Any

import numpy as np

import te
import topi
from te.graph.ir import Kind, Value, call, operator
from te.graph.operators.common import Scalar, elementwise, from_scalar_function

identity = elementwise(topi.identity, lambda x: x)
add, subtract = elementwise(topi.add, np.add), elementwise(topi.subtract, np.subtract)
multiply = elementwise(topi.multiply, np.multiply)


def _quotient(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind not in "iu" else (a - np.fmod(a, b)) // b


divide = replace(from_scalar_function(te.div), name="divide", evaluate=_quotient)  # ints truncate
power = from_scalar_function(te.power)  # of a float, to an integer or to a float of its dtype


def _converted(x: Any, dtype: str) -> Any:
    # NumPy leaves a float that is out of an integer's range to the machine.
    is_alike = x.dtype.kind in "iub" or "float" in dtype
    return x.astype(dtype) if is_alike and "bfloat16" not in (dtype, x.dtype.name) else None


cast = elementwise(topi.cast, _converted)
# A cast to the dtype that a model declares. An importer lets readers bypass it, to keep digits.
narrow = replace(cast, name="narrow")


def converted(x: Value, dtype: str, name: str) -> Value:
    return x if x.dtype == dtype else call(cast, x, name=name, dtype=dtype)


def scalar_expm1(x: Scalar) -> Scalar:
    half = te.tanh(x * 0.5)  # exp(x) - 1 cancels near 0
    return te.if_then_else(te.abs(x) < 0.5, 2 * half / (1 - half), te.exp(x) - 1)


absolute, negative = elementwise(topi.abs, np.abs), elementwise(topi.negative, np.negative)
exp, log, sqrt = elementwise(topi.exp), elementwise(topi.log), elementwise(topi.sqrt, np.sqrt)
maximum, minimum = elementwise(topi.maximum, np.maximum), elementwise(topi.minimum, np.minimum)
equal, where = elementwise(topi.equal, np.equal), elementwise(topi.where, np.where)
is_finite, is_infinite = elementwise(topi.isfinite), elementwise(topi.isinf)
acos = elementwise(topi.acos)
acosh = elementwise(topi.acosh)
logical_and = elementwise(topi.logical_and, np.logical_and)
asin = elementwise(topi.asin)
asinh = elementwise(topi.asinh)
atan = elementwise(topi.atan)
atanh = elementwise(topi.atanh)
bitwise_and = elementwise(topi.bitwise_and, np.bitwise_and)
bitwise_not = elementwise(topi.bitwise_not, np.invert)
bitwise_or = elementwise(topi.bitwise_or, np.bitwise_or)
bitwise_xor = elementwise(topi.bitwise_xor, np.bitwise_xor)
ceil = elementwise(topi.ceil, np.ceil)
cos = elementwise(topi.cos)
cosh = elementwise(topi.cosh)
floor = elementwise(topi.floor, np.floor)
greater = elementwise(topi.greater, np.greater)
greater_equal = elementwise(topi.greater_equal, np.greater_equal)
is_nan = elementwise(topi.isnan)
less = elementwise(topi.less, np.less)
less_equal = elementwise(topi.less_equal, np.less_equal)
logical_not = elementwise(topi.logical_not, np.logical_not)
logical_or = elementwise(topi.logical_or, np.logical_or)
round_ = elementwise(topi.round, np.rint)
sigmoid = elementwise(topi.sigmoid)
sign = elementwise(topi.sign, np.sign)
sin = elementwise(topi.sin)
sinh = elementwise(topi.sinh)
tan = elementwise(topi.tan)
tanh = elementwise(topi.tanh)
logical_xor = elementwise(topi.logical_xor, np.logical_xor)
rsqrt = elementwise(topi.rsqrt)
left_shift, right_shift = elementwise(topi.left_shift), elementwise(topi.right_shift)
floor_mod, truncated_mod = elementwise(topi.floor_mod, np.mod), elementwise(topi.mod, np.fmod)
log2, log10, trunc = elementwise(topi.log2), elementwise(topi.log10), elementwise(topi.trunc)
not_equal, floor_divide = elementwise(topi.not_equal, np.not_equal), elementwise(topi.floor_divide)
atan2 = from_scalar_function(te.tir.atan2)
expm1, log1p = from_scalar_function(scalar_expm1), from_scalar_function(te.tir.log1p)


@from_scalar_function
def reciprocal(x: Scalar) -> Scalar:
    return 1 / x


@from_scalar_function
def erf(x: Scalar) -> Scalar:
    """Also of integers."""
    return te.erf(x if "float" in x.dtype else x.astype("float64"))


@from_scalar_function
def float_floor_mod(a: Scalar, b: Scalar) -> Scalar:
    """Of floats. A zero has the sign of the divisor too."""
    return te.tir.copysign(topi.floor_mod(a, b), b)


def _wrapped_power(base: Scalar, count: Scalar) -> Scalar:
    """By squaring. As in NumPy, it wraps like any product of integers."""
    one = te.const(1, count.dtype)
    result, square = te.const(1, base.dtype), base
    for _ in range(8 * np.dtype(base.dtype).itemsize):
        result = te.if_then_else(count & one != 0, result * square, result)
        count, square = count >> one, square * square
    # By now the square of an odd base is 1, and that of an even one is 0.
    return te.if_then_else(count != 0, result * square, result)


@from_scalar_function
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


def _clipped(x: Any, low: float | None, high: float | None) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@operator(Kind.ELEMENTWISE, _clipped)
def clip(x: te.Tensor, low: float | None, high: float | None) -> te.Tensor:
    bounds = [None if bound is None else te.const(bound, x.dtype) for bound in (low, high)]
    return topi.clip(x, *bounds)


@from_scalar_function
def divide_unless_zero(x: Scalar, norm: Scalar) -> Scalar:
    return te.if_then_else(norm == 0, 0, x / norm)


@from_scalar_function
def finite_or_zero(x: Scalar) -> Scalar:
    return te.if_then_else(te.isfinite(x), x, 0)


@from_scalar_function
def range_factor(largest: Scalar) -> Scalar:
    """In float32, 1 from 2^-50 to 2^40. Beyond those it is 2^90 and 2^-90."""
    unit = 2.0 ** (80 if largest.dtype == "float64" else 10)
    high, low, step, one = (te.const(x, largest.dtype) for x in (unit**4, unit**-5, unit**9, 1))
    return te.if_then_else(largest > high, one / step, te.if_then_else(largest < low, step, one))


@from_scalar_function
def nearest_integer(x: Scalar, low: int, high: int) -> Scalar:
    return te.min(te.max(te.round(x), float(low)), float(high))


@from_scalar_function
def squared_difference(a: Scalar, b: Scalar) -> Scalar:
    return (a - b) * (a - b)


@from_scalar_function
def standardize(x: Scalar, mean: Scalar, scale: Scalar) -> Scalar:
    return (x - mean) * scale
