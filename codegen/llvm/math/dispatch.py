"""Chooses how each math function is computed, and defines it once for each type in a module."""

from collections.abc import Callable, Sequence
from functools import partial

from te.codegen.llvm.builder import Function, Value
from te.codegen.llvm.math import (
    composed,
    error_function,
    exponential,
    float64,
    inverse_trigonometric,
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
    *("fmod", "hypot", "nextafter", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "asinh", "acosh", "atanh"),
)

_ANY_PRECISION: dict[str, Callable[..., Lanes]] = {
    **{name: partial(libm.each_lane, name) for name in _FROM_LIBM},
    "ldexp": composed.ldexp,
    "power": composed.power,
    "rsqrt": composed.rsqrt,
}

# Vector code with no library call in the usual range: its module for float32, and for float64.
_VECTORIZED = {
    ("erf",): (error_function, float64.error_function),
    ("exp", "exp2", "exp10", "sigmoid", "tanh"): (exponential, float64.exponential),
    ("log", "log1p", "log2", "log10"): (logarithm, float64.logarithm),
    ("sin", "cos"): (trigonometric, float64.trigonometric),
}

_ALGORITHMS = {
    element: _ANY_PRECISION
    | {name: getattr(modules[n], name) for names, modules in _VECTORIZED.items() for name in names}
    for n, element in enumerate(("float", "double"))
}
_ALGORITHMS["float"] |= {
    name: getattr(inverse_trigonometric, name) for name in ("asin", "acos", "atan", "atan2")
}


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
