"""Chooses how each math function is computed, and defines it once for each type in a module."""

from collections.abc import Callable, Sequence
from functools import partial

from te.codegen.llvm.builder import Function, Value
from te.codegen.llvm.math import (
    composed,
    error_function,
    exponential,
    libm,
    logarithm,
    trigonometric,
)
from te.codegen.llvm.math.lanes import Lanes

_INTRINSICS = {
    "abs": "fabs",
    "ceil": "ceil",
    "copysign": "copysign",
    "floor": "floor",
    "round": "rint",  # without SSE4.1, roundeven becomes a call that macOS cannot resolve
    "sqrt": "sqrt",
    "trunc": "trunc",
}

_FROM_LIBM = (
    *("exp", "exp2", "log", "log2", "log10", "log1p", "erf", "fmod", "hypot", "nextafter"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)

_ANY_PRECISION: dict[str, Callable[..., Lanes]] = {
    **{name: partial(libm.each_lane, name) for name in _FROM_LIBM},
    "exp10": composed.exp10,
    "ldexp": composed.ldexp,
    "power": composed.power,
    "rsqrt": composed.rsqrt,
    "sigmoid": composed.sigmoid,
}

# Vector code with no library call in the usual range, within 4 ULP of the true value.
_FLOAT32: dict[str, Callable[..., Lanes]] = {
    "cos": trigonometric.cos,
    "erf": error_function.erf,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "exp10": exponential.exp10,
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "sigmoid": exponential.sigmoid,
    "sin": trigonometric.sin,
    "tanh": exponential.tanh,
}

_ALGORITHMS = {"float": _ANY_PRECISION | _FLOAT32, "double": _ANY_PRECISION}


def call(function: Function, name: str, arguments: Sequence[Value]) -> Value:
    """Emits the math function `name` of float or double values with any number of lanes."""
    if name in _INTRINSICS:
        return function.intrinsic(_INTRINSICS[name], *arguments)
    type_ = arguments[0].type
    symbol = f"te.math.{name}.{type_.suffix}"
    if symbol not in function.module.functions:
        types = [argument.type for argument in arguments]
        body = function.module.define(symbol, type_, types, attributes="inlinehint")
        algorithm = _ALGORITHMS[type_.element][name]
        body.finish(algorithm(*(Lanes(body, p) for p in body.parameters)).value)
    return function.call(type_, symbol, *arguments)
