"""The scalar functions of the language."""

import builtins
import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from te import dtypes, operators
from te.dtypes import INDEX
from te.errors import DefinitionError
from te.ir import arrays, make, operand
from te.ir import expr as nodes
from te.ir.expr import Expr, Var
from te.ir.operand import is_tracing

_MOST_FACTORS = 4  # whose product is as exact as `power`


def _scalar(name: str, dtype: Any, nonnegative: bool) -> Var:
    dtype = dtypes.normalize(dtype)
    if dtype in dtypes.NIBBLES:
        raise DefinitionError(f"{dtype} is a dtype for tensors. Give {name} {dtype[:-1]}8.")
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


@operators.on_tensors
def if_then_else(cond: Any, t: Any, f: Any) -> Expr:
    """`t` if `cond` holds, else `f`. The arm that is not chosen may be out of range."""
    return operators.select(cond, t, f)


def _join(op: str, name: str, conditions: tuple[Any, ...], **options: Any) -> Any:
    if builtins.any(map(operand.is_whole, conditions)) and not is_tracing():
        if len(conditions) == 1:
            return getattr(arrays.library(), name)(conditions[0], **options)
        return reduce(getattr(arrays.library(), f"logical_{op}"), conditions)
    if options:
        raise DefinitionError(f"te.{name} takes {', '.join(options)} only with one whole tensor.")
    if not conditions:
        raise DefinitionError(f"te.{name} needs at least one condition.")
    parts = [operators.as_condition(part, f"An operand of te.{name}") for part in conditions]
    return reduce(lambda a, b: make.apply(op, a, b), parts)


def all(*conds: Any, **options: Any) -> Any:
    """Whether every condition holds. Each is evaluated only if those before it hold."""
    return _join("and", "all", conds, **options)


def any(*conds: Any, **options: Any) -> Any:
    """Whether some condition holds. Each is evaluated only if those before it do not."""
    return _join("or", "any", conds, **options)


def _documented(function: Callable[..., Expr], name: str, doc: str) -> Callable[..., Expr]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return operators.on_tensors(operators.keeps_digits(function))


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


@operators.on_tensors
def ceildiv(a: Any, b: Any) -> Expr:
    """The quotient of integers, rounded up."""
    quotient = floordiv(a, b)
    if (nodes.integer(operators.as_expr(b)) or 0) > 0 and quotient.type == INDEX:
        return floordiv(a + (b - 1), b)
    return operators.select(floormod(a, b).equal(0), quotient, quotient + const(1, quotient.dtype))


@operators.on_tensors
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
def raised(x: Any, y: Any) -> Expr:
    """`x ** y`. Small whole powers are products, and as in NumPy 0.5 is the square root."""
    (base, exponent), dtype = operators.unify([x, y])
    if dtype == "bool":
        base, exponent = (make.cast(arg, dtype := "int32") for arg in (base, exponent))
    given = operators.as_expr(y)
    number = given.value if isinstance(given, nodes.Const) else None
    if not dtypes.is_float(dtype):
        if number is not None and number < 0:
            raise DefinitionError(f"The integer {base} has no power {number}. Make it a float.")
        if base.type == INDEX and (number is None or number > 64):  # which would not wrap
            base, exponent = (make.cast(arg, "int64") for arg in (base, exponent))
            return make.cast(_integer_power(base, exponent if number is None else number), INDEX)
        return _integer_power(base, exponent if number is None else number)
    if number == 0.5 == exponent.payload:
        return make.apply("sqrt", base)
    if number not in range(-1, _MOST_FACTORS + 1) or number != exponent.payload:
        return operators.as_expr(power(x, y))
    wide = make.cast(base, dtypes.promote(dtype, "float32"))
    return make.cast(1 / wide if number == -1 else _integer_power(wide, int(number)), dtype)


def _integer_power(base: Any, exponent: Any) -> Expr:
    """By repeated squaring. With a negative exponent that is loaded, the fraction is dropped."""
    one, square, factors = nodes.const(1, base.type), base, []
    is_fixed = isinstance(exponent, int)
    for bit in range(exponent.bit_length() if is_fixed else dtypes.BITS[exponent.type]):
        if not is_fixed:
            is_set = exponent >> nodes.const(bit, exponent.type) & nodes.const(1, exponent.type)
            factors.append(make.select(is_set != 0, square, one))
        elif exponent >> bit & 1:
            factors.append(square)
        square = square * square
    result: Expr = reduce(lambda a, b: a * b, factors) if factors else one
    if is_fixed:
        return result
    return make.select(all(exponent < 0, abs(base) != 1), nodes.const(0, base.type), result)


operand.power = raised


@operators.on_tensors
@operators.keeps_digits
def fma(x: Any, y: Any, z: Any) -> Expr:
    """`x * y + z` with one rounding. 16-bit floats take it in float32, and round that."""
    args = _float_operands("fma", (x, y, z))
    working = dtypes.promote(args[0].type, "float32")
    return make.cast(make.apply("fma", *(make.cast(arg, working) for arg in args)), args[0].type)


@operators.on_tensors
@operators.keeps_digits
def fmod(x: Any, y: Any) -> Expr:
    """The remainder with the sign of `x`."""
    args, dtype = operators.unify([x, y])
    return make.apply("fmod", *args) if dtypes.is_float(dtype) else truncmod(x, y)


@operators.on_tensors
@operators.keeps_digits
def ldexp(x: Any, y: Any) -> Expr:
    """`x` times 2 to the integer power `y`."""
    (value,) = _float_operands("ldexp", (x,))
    # Every exponent that matters is exact in float32, which narrower floats pass through.
    working = dtypes.promote(value.type, "float32")
    exponent = make.apply("trunc", operators.cast(y, working))
    return make.cast(make.apply("ldexp", make.cast(value, working), exponent), value.type)


@operators.on_tensors
def abs(x: Any) -> Expr:
    """The absolute value. That of the least signed integer wraps to itself."""
    return operators.apply("abs", x)


@operators.on_tensors
def popcount(x: Any) -> Expr:
    """The number of one bits of an integer."""
    return operators.apply("popcount", x)


@operators.on_tensors
def clz(x: Any) -> Expr:
    """The number of leading zero bits of an integer."""
    return operators.apply("clz", x)


def _classify(x: Any, op: str, of_integers: bool) -> Expr:
    value = operators.as_expr(x)
    if not dtypes.is_float(value.type):
        return nodes.const(of_integers, "bool")
    return make.apply(op, make.apply("abs", value), nodes.const(math.inf, value.type))


@operators.on_tensors
def isnan(x: Any) -> Expr:
    """Whether `x` is NaN."""
    return make.negate(_classify(x, "le", True))


@operators.on_tensors
def isinf(x: Any) -> Expr:
    """Whether `x` is an infinity."""
    return _classify(x, "eq", False)


@operators.on_tensors
def isfinite(x: Any) -> Expr:
    """Whether `x` is neither NaN nor an infinity."""
    return _classify(x, "lt", True)
