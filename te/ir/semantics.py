"""What each operator computes, on Python numbers.

Constant folding and the interpreter call this, and the code generators are tested against it.
"""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from te import dtypes

# Functions of floats. Back ends agree with these within a few units in the last place.
MATH: dict[str, Callable[..., Any]] = {
    "exp": np.exp, "exp2": np.exp2, "exp10": lambda x: np.power(10.0, x),
    "log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p,
    "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x), "erf": math.erf,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round": np.rint, "abs": abs,
    "power": np.float_power, "fmod": np.fmod, "atan2": np.arctan2, "hypot": np.hypot,
    "copysign": math.copysign, "nextafter": math.nextafter,
    "ldexp": lambda x, n: np.ldexp(x, int(max(-9999, min(n, 9999)))),
}  # fmt: skip
# The rest are not folded, so that a constant gives the very bits that data would.
EXACT_MATH = frozenset(["sqrt", "floor", "ceil", "trunc", "round", "abs", "fmod", "copysign"])
INEXACT_MATH = frozenset(MATH) - EXACT_MATH

_CONDITIONS: dict[str, Callable[..., Any]] = {
    "lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne,
    "and": operator.and_, "or": operator.or_, "not": operator.not_,
}  # fmt: skip


def _truncdiv(a: int, b: int) -> int:
    return 0 if b == 0 else a // b if (a < 0) == (b < 0) else -(-a // b)


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg,
    "div": _divide, "abs": abs, "accumulate": operator.add,
    "floordiv": lambda a, b: a // b if b != 0 else 0,
    "floormod": lambda a, b: a % b if b != 0 else 0,
    "truncdiv": _truncdiv,
    "truncmod": lambda a, b: a - b * _truncdiv(a, b) if b != 0 else 0,
    # IEEE 754's minimum and maximum, in which -0 is below 0, so no order of terms matters.
    "min": lambda a, b: a if a != a or a < b or (a == b and math.copysign(1, a) < 0) else b,
    "max": lambda a, b: a if a != a or a > b or (a == b and math.copysign(1, b) < 0) else b,
    "bit_and": operator.and_, "bit_or": operator.or_, "bit_xor": operator.xor,
    "bit_not": operator.invert,
}  # fmt: skip
# Before the result is wrapped or rounded to a type.
OPERATORS = _CONDITIONS | _ARITHMETIC | {"select": lambda condition, a, b: a if condition else b}


def saturating_type(dtype: str) -> str:
    """A float is clamped to this type's range on its way to integer type `dtype`."""
    return "int32" if dtype == "int32" or dtypes.BITS[dtype] < 32 else "int64"


def _integer_to_float(value: int, dtype: str) -> float:
    # Folding the bits that a double drops into its last keeps the second rounding right.
    excess = abs(value).bit_length() - 53
    if excess > 0 and dtype != "float64":
        kept = abs(value) >> excess | bool(abs(value) & (1 << excess) - 1)
        return dtypes.round_float(math.copysign(kept << excess, value), dtype)
    return dtypes.round_float(float(value), dtype)


def convert(value: Any, dtype: str) -> Any:
    """`value` cast to `dtype`."""
    if dtype == dtypes.HANDLE:
        return value or 0  # ctypes gives None for a null pointer
    if dtype == "bool":
        return bool(value != 0)
    if dtypes.is_float(dtype):
        if isinstance(value, float):
            return dtypes.round_float(value, dtype)
        return _integer_to_float(int(value), dtype)
    if isinstance(value, float):
        low, high = dtypes.integer_range(saturating_type(dtype))
        high = max(high, dtypes.integer_range(dtype)[1])
        value = 0 if value != value else max(low, min(value, high))
    return dtypes.wrap(int(value), "int64" if dtype == dtypes.INDEX else dtype)


# "reinterpret" turns a float into the integer with its bits, and back.
_BITS_OF = {"bfloat16": "uint16", "float16": "int16", "float32": "int32", "float64": "int64"}
REINTERPRETED = _BITS_OF | {bits: dtype for dtype, bits in _BITS_OF.items()}


def _reinterpret(value: Any, dtype: str) -> Any:
    """`value` as `dtype`. A bfloat16 is the upper half of a float32."""
    if dtype == "bfloat16":
        return _reinterpret(dtypes.wrap(value << 16, "int32"), "float32")
    if dtype == "uint16":
        return _reinterpret(value, "int32") >> 16 & 0xFFFF
    return np.array(value, REINTERPRETED[dtype]).view(dtype).item()


def _next_after(x: float, toward: float, dtype: str) -> float:
    kind = dtypes.to_numpy(dtype).type
    return toward if x == toward else float(np.nextafter(kind(x), kind(toward)))


def _fused_multiply_add(a: float, b: float, c: float, dtype: str) -> float:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        nearest = float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
    # Rounding to odd keeps the second rounding, to a narrower type, right.
    if dtype != "float64" and nearest != exact and nearest / math.ulp(nearest) % 2 == 0:
        return math.nextafter(nearest, math.inf if exact > nearest else -math.inf)
    return nearest


def evaluate(op: str, type_: str, values: Sequence[Any]) -> Any:
    """The result, of type `type_`, of an operator on `values`."""
    bits = dtypes.BITS[type_]
    if op in _ARITHMETIC:
        result = _ARITHMETIC[op](*values)
    elif op in _CONDITIONS:
        return _CONDITIONS[op](*values)
    elif op == "cast":
        return convert(values[0], type_)
    elif op == "reinterpret":
        return _reinterpret(values[0], type_)
    elif op == "fma":
        result = _fused_multiply_add(values[0], values[1], values[2], type_)
    elif op == "select":
        return values[1] if values[0] else values[2]
    elif op == "shift_left":
        result = values[0] << values[1] if 0 <= values[1] < bits else 0
    elif op == "shift_right":
        result = values[0] >> (values[1] if 0 <= values[1] < bits else bits)
    elif op == "popcount":
        result = (values[0] % (1 << bits)).bit_count()
    elif op == "clz":
        result = bits - (values[0] % (1 << bits)).bit_length()
    else:
        with np.errstate(all="ignore"):
            if op == "nextafter":
                return _next_after(values[0], values[1], type_)
            result = float(MATH[op](*values))
    if dtypes.is_float(type_):
        return dtypes.round_float(result, type_)
    return dtypes.wrap(result, type_)
