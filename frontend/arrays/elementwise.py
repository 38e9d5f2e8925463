"""NumPy's ufuncs. NumPy itself says in which dtypes each one works."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import te
import topi
from te import dtypes, functions
from te.frontend.arrays.operands import (
    convert,
    dtype_name,
    loop_dtypes,
    mapped,
    operand,
    result_type,
    tensor,
)
from te.ir import arrays
from te.tensor import Tensor

_Scalar = Any
BY_UFUNC: dict[str, Callable[..., Tensor]] = {}
ON_ELEMENTS: dict[str, Callable[..., _Scalar]] = {}  # for a ufunc in the body of a compute


def _ufunc(
    name: str, function: Callable[..., _Scalar], typed_as: str = "", widens: bool = False
) -> Callable[..., Tensor]:
    """If it `widens`, it has several steps, which 16-bit floats take in float32."""
    ufunc = getattr(np, typed_as or name)

    def apply(*values: Any, dtype: Any = None) -> Tensor:
        if len(values) != ufunc.nin:
            raise te.DefinitionError(f"{name} takes {ufunc.nin} operands, got {len(values)}.")
        operands = [operand(x) if dtype is None else tensor(x, dtype) for x in values]
        *inputs, result = loop_dtypes(ufunc, operands)

        def element(*args: _Scalar) -> _Scalar:
            if widens and dtypes.is_float(result):
                args = tuple(x.astype(dtypes.promote(result, "float32")) for x in args)
            return function(*args).astype(result)

        return mapped(name, element, *map(convert, operands, inputs))

    apply.__name__, apply.__doc__ = name, f"As `numpy.{name}`."
    BY_UFUNC[name], ON_ELEMENTS[name] = apply, function
    return apply


def _comparison(name: str, function: Callable[..., _Scalar]) -> Callable[..., Tensor]:
    of_floats = _ufunc(name, function)

    def compare(a: Any, b: Any) -> Tensor:
        operands = operand(a), operand(b)
        if any(dtypes.is_float(result_type(x)) for x in operands):
            return of_floats(*operands)
        # Integers compare by their values, also one that the other's dtype cannot hold.
        exact = (te.tir.const(x) if isinstance(x, int) else x for x in operands)
        return mapped(name, function, *exact)

    BY_UFUNC[name] = compare
    return compare


def _like(x: _Scalar, number: float) -> _Scalar:
    return te.const(number, x.dtype)


def _expm1(x: _Scalar) -> _Scalar:
    half = te.tanh(te.min(x, 1) * _like(x, 0.5))  # near 0, exp(x) - 1 would cancel
    return te.if_then_else(te.abs(x) < 1, 2 * half / (1 - half), te.exp(x) - 1)


def _cbrt(x: _Scalar) -> _Scalar:
    root = te.power(te.abs(x), _like(x, 1 / 3))
    refined = root + (te.abs(x) / (root * root) - root) / 3  # as 1/3 was rounded
    return te.tir.copysign(te.if_then_else(te.isfinite(refined), refined, root), x)


def _logaddexp(a: _Scalar, b: _Scalar) -> _Scalar:
    larger = te.max(a, b)
    return te.if_then_else(
        te.isinf(larger), larger, larger + te.tir.log1p(te.exp(te.min(a, b) - larger))
    )


def _sign(x: _Scalar) -> _Scalar:
    return te.if_then_else(te.isnan(x), x, ((x > 0).astype("int8") - (x < 0)).astype(x.dtype))


def _reciprocal(x: _Scalar) -> _Scalar:
    return te.div(_like(x, 1), x)


def _ignoring_nan(function: Callable[..., _Scalar]) -> Callable[..., _Scalar]:
    return lambda a, b: te.if_then_else(
        te.isnan(a), b, te.if_then_else(te.isnan(b), a, function(a, b))
    )


def _heaviside(x: _Scalar, at_zero: _Scalar) -> _Scalar:
    return te.if_then_else(x == 0, at_zero, te.max(_sign(x), 0))


def _on_truths(function: Callable[..., _Scalar]) -> Callable[..., _Scalar]:
    return lambda *values: function(*(x.astype("bool") for x in values))


add, subtract = _ufunc("add", operator.add), _ufunc("subtract", operator.sub)
multiply, divide = _ufunc("multiply", operator.mul), _ufunc("divide", operator.truediv)
floor_divide = _ufunc("floor_divide", topi.floor_divide)
remainder, fmod = _ufunc("remainder", topi.floor_mod), _ufunc("fmod", te.fmod)
pow, float_power = _ufunc("power", operator.pow), _ufunc("float_power", operator.pow)
negative, positive = _ufunc("negative", operator.neg), _ufunc("positive", operator.pos)
conj = _ufunc("conjugate", operator.pos)
abs, fabs, sign = _ufunc("absolute", te.abs), _ufunc("fabs", te.abs), _ufunc("sign", _sign)
square, reciprocal = _ufunc("square", lambda x: x * x), _ufunc("reciprocal", _reciprocal)
sqrt, cbrt = _ufunc("sqrt", te.sqrt), _ufunc("cbrt", _cbrt, widens=True)
exp, exp2 = _ufunc("exp", te.exp), _ufunc("exp2", te.tir.exp2)
expm1, log1p = _ufunc("expm1", _expm1, widens=True), _ufunc("log1p", te.tir.log1p)
log, log2, log10 = _ufunc("log", te.log), _ufunc("log2", te.log2), _ufunc("log10", te.log10)
logaddexp = _ufunc("logaddexp", _logaddexp, widens=True)
sin, cos, tan = _ufunc("sin", te.sin), _ufunc("cos", te.cos), _ufunc("tan", te.tan)
sinh, cosh, tanh = _ufunc("sinh", te.sinh), _ufunc("cosh", te.cosh), _ufunc("tanh", te.tanh)
asin, acos = _ufunc("arcsin", te.asin), _ufunc("arccos", te.acos)
atan, atan2 = _ufunc("arctan", te.atan), _ufunc("arctan2", te.tir.atan2)
asinh, acosh = _ufunc("arcsinh", te.asinh), _ufunc("arccosh", te.acosh)
atanh, hypot = _ufunc("arctanh", te.atanh), _ufunc("hypot", te.tir.hypot)
floor, ceil, trunc = _ufunc("floor", te.floor), _ufunc("ceil", te.ceil), _ufunc("trunc", te.trunc)
rint = _ufunc("rint", te.round)
maximum, minimum = _ufunc("maximum", te.max), _ufunc("minimum", te.min)
fmax, fmin = _ufunc("fmax", _ignoring_nan(te.max)), _ufunc("fmin", _ignoring_nan(te.min))
copysign, nextafter = _ufunc("copysign", te.tir.copysign), _ufunc("nextafter", te.tir.nextafter)
ldexp, heaviside = _ufunc("ldexp", te.tir.ldexp), _ufunc("heaviside", _heaviside)
isnan, isinf = _ufunc("isnan", te.isnan), _ufunc("isinf", te.isinf)
isfinite = _ufunc("isfinite", te.isfinite)
signbit = _ufunc("signbit", lambda x: te.tir.copysign(_like(x, 1), x) < 0)
equal, not_equal = _comparison("equal", operator.eq), _comparison("not_equal", operator.ne)
less, less_equal = _comparison("less", operator.lt), _comparison("less_equal", operator.le)
greater = _comparison("greater", operator.gt)
greater_equal = _comparison("greater_equal", operator.ge)
logical_and = _ufunc("logical_and", _on_truths(operator.and_))
logical_or = _ufunc("logical_or", _on_truths(operator.or_))
logical_xor = _ufunc("logical_xor", _on_truths(operator.xor))
logical_not = _ufunc("logical_not", _on_truths(operator.invert))
bitwise_and, bitwise_or = _ufunc("bitwise_and", operator.and_), _ufunc("bitwise_or", operator.or_)
bitwise_xor, invert = _ufunc("bitwise_xor", operator.xor), _ufunc("invert", operator.invert)
left_shift = _ufunc("left_shift", operator.lshift)
right_shift = _ufunc("right_shift", operator.rshift)
bitwise_invert, bitwise_left_shift, bitwise_right_shift = invert, left_shift, right_shift
for _name in "deg2rad", "radians":
    _ufunc(_name, lambda x: x * _like(x, math.pi / 180), widens=True)
for _name in "rad2deg", "degrees":
    _ufunc(_name, lambda x: x * _like(x, 180 / math.pi), widens=True)
_ufunc("bitwise_count", lambda x: te.popcount(te.abs(x)))
# Those of `scipy.special`.
_ufunc("erf", te.erf, typed_as="exp")
_ufunc("expit", te.sigmoid, typed_as="exp")

_OPERATORS = {
    "add": add, "sub": subtract, "mul": multiply, "true_divide": divide, "div": divide, "pow": pow,
    "floordiv": floor_divide, "floormod": remainder, "lt": less, "le": less_equal, "eq": equal,
    "ne": not_equal, "bit_and": bitwise_and, "bit_or": bitwise_or, "bit_xor": bitwise_xor,
    "shift_left": left_shift, "shift_right": right_shift,
}  # fmt: skip


def apply_operator(op: str, *values: Any) -> Tensor:
    """One of Python's operators, by te's name for it."""
    return _OPERATORS[op](*values)


def apply_scalar_function(function: Callable[..., _Scalar], values: Sequence[Any]) -> Tensor:
    """One of te's, such as `te.rsqrt`. Weak numbers take the dtype of the tensors."""
    if (name := function.__name__) == "if_then_else":
        return where(*values)
    operands = list(map(operand, values))
    if name == "power" and dtypes.is_float(result_type(*operands)):
        function = functions.raised
    if name != "ldexp":
        dtype = result_type(*operands)
        operands = [x if isinstance(x, Tensor) else convert(x, dtype) for x in operands]
    return mapped(name, function, *operands)


def updated(name: str, target: Tensor, other: Any) -> Tensor:
    """`target += other` and its like, which keep the shape and the dtype."""
    result: Tensor = getattr(arrays.library(), name)(target, other)
    new, old = (np.dtype(x.dtype.replace("bfloat", "float")) for x in (result, target))
    if not np.can_cast(new, old, "same_kind"):
        raise te.DefinitionError(f"{name} in place cannot put {result.dtype} into {target.dtype}.")
    result = topi.broadcast_to(result.astype(target.dtype), target.shape)
    assert arrays.active.trace
    arrays.active.trace.note_update(target)
    return result


def where(condition: Any, x: Any = None, y: Any = None) -> Tensor:
    if x is None or y is None:
        raise te.DefinitionError(
            "where needs both values. With a condition alone, its shape would depend on data."
        )
    arms = operand(x), operand(y)
    converted = (convert(arm, result_type(*arms)) for arm in arms)
    return mapped("where", te.if_then_else, tensor(condition, "bool"), *converted)


def clip(x: Any, min: Any = None, max: Any = None, a_min: Any = None, a_max: Any = None) -> Tensor:
    result = tensor(x)
    for bound, alias, function in (min, a_min, maximum), (max, a_max, minimum):
        if (bound := alias if bound is None else bound) is None:
            continue
        if type(bound) is int and dtypes.is_integer(result.dtype):
            low, high = dtypes.integer_range(result.dtype)
            if bound < low if function is maximum else bound > high:
                continue
        result = function(result, bound)
    return result


def round(x: Any, decimals: int = 0) -> Tensor:
    value, scale = tensor(x), 10.0 ** operator.abs(operator.index(decimals))
    if not dtypes.is_float(value.dtype) and decimals >= 0:
        return copy(value)
    if decimals >= 0:
        return divide(rint(multiply(value, scale)), scale) if decimals else rint(value)
    return tensor(multiply(rint(divide(value, scale)), scale), value.dtype)


def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Tensor:
    value = tensor(x)
    if not dtypes.is_float(value.dtype):
        return value
    largest = dtypes.largest_float(value.dtype)
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    finite = where(equal(value, math.inf), high, where(equal(value, -math.inf), low, value))
    return tensor(where(isnan(value), nan, finite), value.dtype)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    a, b = operand(a), multiply(b, 1.0) if isinstance(b := operand(b), Tensor) else b * 1.0
    bound = add(atol, multiply(rtol, abs(b)))
    is_near = logical_and(less_equal(abs(subtract(a, b)), bound), isfinite(b))
    result = logical_or(is_near, equal(a, b))
    return logical_or(result, logical_and(isnan(a), isnan(b))) if equal_nan else result


def astype(x: Any, dtype: Any, copy: bool = True) -> Tensor:
    result: Tensor = tensor(x).astype(dtype_name(dtype))
    return result


def copy(x: Any) -> Tensor:
    return topi.identity(tensor(x))
