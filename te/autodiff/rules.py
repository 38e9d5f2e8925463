"""The derivative of each operator of floats."""

import math
from collections.abc import Callable
from typing import Any

from te import functions as f
from te.ir import make
from te.ir.expr import Expr, const

_LN2, _LN10 = math.log(2), math.log(10)
_LEAST_NORMAL_HALF = 2.0**-14


def _unless(condition: Expr, value: Expr) -> Expr:
    return make.apply("select", condition, const(0, value.type), value)


def _sign(x: Expr) -> Expr:
    return _unless(make.negate(f.abs(x) > 0), f.copysign(const(1, x.type), x))


def _power_by_base(g: Expr, y: Expr, a: Expr, b: Expr) -> Expr:
    # At and near 0 ** 0 the formula would be 0 * infinity. Elsewhere it has a derivative by `b`.
    lower = f.power(a, b - 1)
    return _unless(f.all(b.equal(0), make.negate(f.isfinite(lower))), g * (b * lower))


def _power_by_exponent(g: Expr, y: Expr, a: Expr, b: Expr) -> Expr:
    return _unless(f.all(a.equal(0), b >= 0), g * (y * f.log(a)))


def _angle_part(g: Expr, y: Expr, side: Expr, a: Expr, b: Expr) -> Expr:
    # Points so near the origin that the result might not fit their dtype count as the origin.
    squares, is_half = a * a + b * b, y.op == "cast" and y.args[0].type == "float16"
    return _unless(squares <= (_LEAST_NORMAL_HALF**2 if is_half else 0), g * (side / squares))


# For each operand: its share of the adjoint `g`, given the result `y` and the operands. None is 0.
# Choices are not here, since they pass the adjoint on under a condition.
RULES: dict[str, tuple[Callable[..., Any] | None, ...]] = {
    "cast": (lambda g, y, x: g,),
    "neg": (lambda g, y, x: -g,),
    "add": (lambda g, y, a, b: g, lambda g, y, a, b: g),
    "sub": (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    "mul": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "fma": (lambda g, y, a, b, c: g * b, lambda g, y, a, b, c: g * a, lambda g, y, a, b, c: g),
    "div": (lambda g, y, a, b: g / b, lambda g, y, a, b: g * -(y / b)),
    "abs": (lambda g, y, x: g * _sign(x),),
    "exp": (lambda g, y, x: g * y,),
    "exp2": (lambda g, y, x: g * y * _LN2,),
    "exp10": (lambda g, y, x: g * y * _LN10,),
    "log": (lambda g, y, x: g / x,),
    "log2": (lambda g, y, x: g / (x * _LN2),),
    "log10": (lambda g, y, x: g / (x * _LN10),),
    "log1p": (lambda g, y, x: g / (1 + x),),
    "sqrt": (lambda g, y, x: g / (2 * y),),
    # From the left, since y ** 3 alone may be out of range.
    "rsqrt": (lambda g, y, x: _unless(y.equal(0), g * -0.5 * y * y * y),),
    "erf": (lambda g, y, x: g * f.exp(-x * x) * (2 / math.sqrt(math.pi)),),
    "sigmoid": (lambda g, y, x: g * y * (1 - y),),
    "sin": (lambda g, y, x: g * f.cos(x),),
    "cos": (lambda g, y, x: -g * f.sin(x),),
    "tan": (lambda g, y, x: g * (1 + y * y),),
    "sinh": (lambda g, y, x: g * f.cosh(x),),
    "cosh": (lambda g, y, x: g * f.sinh(x),),
    "tanh": (lambda g, y, x: g * (1 - y * y),),
    "asin": (lambda g, y, x: g * f.rsqrt((1 - x) * (1 + x)),),
    "acos": (lambda g, y, x: -g * f.rsqrt((1 - x) * (1 + x)),),
    "atan": (lambda g, y, x: g / (1 + x * x),),
    "asinh": (lambda g, y, x: g / f.hypot(x, 1.0),),
    "acosh": (lambda g, y, x: g * f.rsqrt(f.abs(x) - 1) * f.rsqrt(f.abs(x) + 1),),
    "atanh": (lambda g, y, x: g / ((1 - x) * (1 + x)),),
    "power": (_power_by_base, _power_by_exponent),
    "fmod": (lambda g, y, a, b: g, lambda g, y, a, b: -g * f.round((a - y) / b)),
    "atan2": (
        lambda g, y, a, b: _angle_part(g, y, b, a, b),
        lambda g, y, a, b: _angle_part(g, y, -a, a, b),
    ),
    "hypot": (
        lambda g, y, a, b: _unless(y.equal(0), g * (a / y)),
        lambda g, y, a, b: _unless(y.equal(0), g * (b / y)),
    ),
    "copysign": (lambda g, y, a, b: g * _sign(a) * _sign(y), None),
    "nextafter": (lambda g, y, a, b: _unless(a.equal(b), g), None),
    "ldexp": (lambda g, y, a, b: make.apply("ldexp", g, b), None),
    **dict.fromkeys(["floor", "ceil", "trunc", "round", "reinterpret"], (None,)),
}
