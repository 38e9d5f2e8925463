"""The scalar functions of the language."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from te import dtypes, operators
from te.dtypes import INDEX
from te.errors import DefinitionError
from te.ir import expr as nodes
from te.ir import make
from te.ir.expr import Expr, Var


def _scalar(name: str, dtype: Any, nonnegative: bool) -> Var:
    dtype = dtypes.normalize(dtype)
    return Var(str(name), INDEX if dtype in ("int32", "int64") else dtype, dtype, nonnegative)


def var(name: str = "tindex", dtype: Any = "int32") -> Var:
    """A symbolic scalar. It is solved from the shapes of the arguments, or is one itself."""
    return _scalar(name, dtype, False)


def size_var(name: str = "size", dtype: Any = "int32") -> Var:
    """A symbolic scalar that is never negative."""
    return _scalar(name, dtype, True)


def const(value: Any, dtype: Any = "int32") -> Expr:
    """The number `value` in type `dtype`. With None, the type is that of the value."""
    if dtype is None:
        dtype = value.dtype if isinstance(value, np.generic) else operators.as_expr(value).dtype
    result = operators.cast(value, dtype)
    if not isinstance(result, nodes.Const):
        raise DefinitionError(f"const needs a number, got {value}. Use .astype to convert it.")
    if isinstance(value, int | float | np.number) and dtypes.is_integer(result.type):
        low, high = dtypes.integer_range(result.type)
        if not low - 1 < np.asarray(value).item() < high + 1:
            raise DefinitionError(f"{value} does not fit in {result.type}.")
    return result


def min_value(dtype: Any) -> Expr:
    """The least finite value of `dtype`."""
    name = dtypes.normalize(dtype)
    low = -dtypes.largest_float(name) if dtypes.is_float(name) else dtypes.integer_range(name)[0]
    return nodes.const(low, name)


def max_value(dtype: Any) -> Expr:
    """The greatest finite value of `dtype`."""
    name = dtypes.normalize(dtype)
    high = dtypes.largest_float(name) if dtypes.is_float(name) else dtypes.integer_range(name)[1]
    return nodes.const(high, name)


def if_then_else(cond: Any, t: Any, f: Any) -> Expr:
    """`t` if `cond` holds, else `f`. The arm that is not chosen may be out of range."""
    return operators.select(cond, t, f)


def _join(op: str, name: str, conditions: tuple[Any, ...]) -> Expr:
    if not conditions:
        raise DefinitionError(f"te.{name} needs at least one condition.")
    parts = [operators.as_condition(part, f"An operand of te.{name}") for part in conditions]
    return reduce(lambda a, b: make.apply(op, a, b), parts)


def all(*conds: Any) -> Expr:
    """Whether every condition holds. Each is evaluated only if those before it hold."""
    return _join("and", "all", conds)


def any(*conds: Any) -> Expr:
    """Whether some condition holds. Each is evaluated only if those before it do not."""
    return _join("or", "any", conds)


def _documented(function: Callable[..., Expr], name: str, doc: str) -> Callable[..., Expr]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return operators.keeps_digits(function)


def _float_operands(name: str, values: tuple[Any, ...]) -> list[Expr]:
    args, dtype = operators.unify(values)
    if not dtypes.is_float(dtype):
        raise DefinitionError(
            f"{name} needs a float, but {args[0]} is {dtype}. Convert it with .astype('float32')."
        )
    return args


def _unary(name: str, meaning: str) -> Callable[[Any], Expr]:
    def function(x: Any) -> Expr:
        return make.apply(name, *_float_operands(name, (x,)))

    return _documented(function, name, f"{meaning}, in the float type of `x`.")


def _binary(name: str, meaning: str) -> Callable[[Any, Any], Expr]:
    def function(x: Any, y: Any) -> Expr:
        return make.apply(name, *_float_operands(name, (x, y)))

    return _documented(function, name, f"{meaning}, for floats.")


def _rounding(name: str, op: str, meaning: str) -> Callable[[Any], Expr]:
    def function(x: Any) -> Expr:
        value = operators.as_expr(x)
        return make.apply(op, value) if dtypes.is_float(value.type) else value

    return _documented(function, name, f"`x` rounded {meaning}, in its own type.")


def _division(name: str, op: str, meaning: str) -> Callable[[Any, Any], Expr]:
    def function(a: Any, b: Any) -> Expr:
        return operators.apply(op, a, b)

    return _documented(function, name, f"{meaning}. With an integer divisor of 0 it is 0.")


exp = _unary("exp", "e to the power `x`")
exp2 = _unary("exp2", "2 to the power `x`")
exp10 = _unary("exp10", "10 to the power `x`")
log = _unary("log", "The natural logarithm")
log2 = _unary("log2", "The base-2 logarithm")
log10 = _unary("log10", "The base-10 logarithm")
log1p = _unary("log1p", "log(1 + x), accurate near 0")
sqrt = _unary("sqrt", "The square root")
rsqrt = _unary("rsqrt", "1 / sqrt(x)")
sigmoid = _unary("sigmoid", "1 / (1 + exp(-x))")
erf = _unary("erf", "The error function")
sin = _unary("sin", "The sine")
cos = _unary("cos", "The cosine")
tan = _unary("tan", "The tangent")
sinh = _unary("sinh", "The hyperbolic sine")
cosh = _unary("cosh", "The hyperbolic cosine")
tanh = _unary("tanh", "The hyperbolic tangent")
asin = _unary("asin", "The inverse sine")
acos = _unary("acos", "The inverse cosine")
atan = _unary("atan", "The inverse tangent")
asinh = _unary("asinh", "The inverse hyperbolic sine")
acosh = _unary("acosh", "The inverse hyperbolic cosine")
atanh = _unary("atanh", "The inverse hyperbolic tangent")

atan2 = _binary("atan2", "The angle of the point (y, x)")
hypot = _binary("hypot", "sqrt(x * x + y * y) without overflow")
copysign = _binary("copysign", "`x` with the sign of `y`")
nextafter = _binary("nextafter", "The next value after `x` toward `y`")

floor = _rounding("floor", "floor", "down")
ceil = _rounding("ceil", "ceil", "up")
trunc = _rounding("trunc", "trunc", "toward zero")
round = _rounding("round", "round", "to the nearest integer, ties to even")
nearbyint = _rounding("nearbyint", "round", "to the nearest integer, ties to even")

floordiv = _division("floordiv", "floordiv", "The quotient rounded down, as `a // b`")
floormod = _division("floormod", "floormod", "The remainder with the sign of `b`, as `a % b`")
indexdiv = _division("indexdiv", "floordiv", "The same as `floordiv`")
indexmod = _division("indexmod", "floormod", "The same as `floormod`")
truncdiv = _division("truncdiv", "truncdiv", "The quotient rounded toward zero")
truncmod = _division("truncmod", "truncmod", "The remainder with the sign of `a`")
div = _division("div", "div", "C's division: `truncdiv` of integers, `/` of floats")


def ceildiv(a: Any, b: Any) -> Expr:
    """The quotient of integers, rounded up."""
    quotient = floordiv(a, b)
    if (nodes.integer(operators.as_expr(b)) or 0) > 0 and quotient.type == INDEX:
        return floordiv(a + (b - 1), b)
    return operators.select(floormod(a, b).equal(0), quotient, quotient + const(1, quotient.dtype))


@operators.keeps_digits
def power(x: Any, y: Any) -> Expr:
    """`x` to the power `y`. One of them must be a float."""
    base, exponent = _float_operands("power", (x, y))
    whole = operators.as_expr(y)
    is_exact = isinstance(whole, nodes.Const) and whole.value == exponent.payload
    if not dtypes.is_integer(whole.type) or is_exact:
        return make.apply("power", base, exponent)
    # A large exponent rounds to an even float, which would lose the sign.
    working = dtypes.promote(base.type, "float32")
    wide, exponent = make.cast(base, working), make.cast(whole, working)
    result = make.apply("power", wide, exponent)
    is_rounded = all(abs(exponent) >= 2**24, (whole & const(1, whole.dtype)).equal(1))
    return make.cast(make.select(is_rounded, copysign(result, wide), result), base.type)


@operators.keeps_digits
def fma(x: Any, y: Any, z: Any) -> Expr:
    """`x * y + z` with one rounding. 16-bit floats take it in float32, and round that."""
    args = _float_operands("fma", (x, y, z))
    working = dtypes.promote(args[0].type, "float32")
    return make.cast(make.apply("fma", *(make.cast(arg, working) for arg in args)), args[0].type)


@operators.keeps_digits
def fmod(x: Any, y: Any) -> Expr:
    """The remainder with the sign of `x`."""
    args, dtype = operators.unify([x, y])
    return make.apply("fmod", *args) if dtypes.is_float(dtype) else truncmod(x, y)


@operators.keeps_digits
def ldexp(x: Any, y: Any) -> Expr:
    """`x` times 2 to the integer power `y`."""
    (value,) = _float_operands("ldexp", (x,))
    # Every exponent that matters is exact in float32, which narrower floats pass through.
    working = dtypes.promote(value.type, "float32")
    exponent = make.apply("trunc", operators.cast(y, working))
    return make.cast(make.apply("ldexp", make.cast(value, working), exponent), value.type)


def abs(x: Any) -> Expr:
    """The absolute value. That of the least signed integer wraps to itself."""
    return operators.apply("abs", x)


def popcount(x: Any) -> Expr:
    """The number of one bits of an integer."""
    return operators.apply("popcount", x)


def clz(x: Any) -> Expr:
    """The number of leading zero bits of an integer."""
    return operators.apply("clz", x)


def _classify(x: Any, op: str, of_integers: bool) -> Expr:
    value = operators.as_expr(x)
    if not dtypes.is_float(value.type):
        return nodes.const(of_integers, "bool")
    return make.apply(op, make.apply("abs", value), nodes.const(math.inf, value.type))


def isnan(x: Any) -> Expr:
    """Whether `x` is NaN."""
    return make.negate(_classify(x, "le", True))


def isinf(x: Any) -> Expr:
    """Whether `x` is an infinity."""
    return _classify(x, "eq", False)


def isfinite(x: Any) -> Expr:
    """Whether `x` is neither NaN nor an infinity."""
    return _classify(x, "lt", True)
