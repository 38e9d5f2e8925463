"""Element types. A dtype is a plain string, so that it can be handed to NumPy."""

import functools
import math
from typing import Any

import numpy as np

from te.errors import DefinitionError

# The type of exact arithmetic over axes and sizes. Users see it as int32 or int64.
INDEX = "index"
# An address, as passed to external functions.
HANDLE = "handle"

# For storage. Arithmetic on them is in 8 bits.
NIBBLES = ("int4", "uint4")
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
ALL = ("bool", *SIGNED, *UNSIGNED, *FLOATS)

BITS = {name: int("".join(filter(str.isdigit, name))) for name in (*ALL[1:], *NIBBLES)}
BITS |= {"bool": 1, INDEX: 64, HANDLE: 64}
# The bare words mean 32 bits, where NumPy would take 64.
_CLASSIC_NAMES = {"float": "float32", "int": "int32", "int1": "bool", "uint1": "bool"}
_STORED_AS = {"bfloat16": "uint16", "int4": "uint8", "uint4": "uint8", HANDLE: "uint64"}


def normalize(dtype: object) -> str:
    """The name of a dtype given as a string, a NumPy dtype or a scalar type."""
    name = _CLASSIC_NAMES.get(dtype, dtype) if type(dtype) is str else dtype
    # A lone letter is a tensor's name in the wrong place, though NumPy would take it for a type.
    if type(name) is str and name in NIBBLES:
        return name
    if name is not None and not (type(name) is str and (name in ALL or len(name) == 1)):
        try:
            name = np.dtype(name).name  # type: ignore[call-overload]
        except (TypeError, ValueError):
            name = None
    if name not in (*ALL, *NIBBLES):
        known = ", ".join([*ALL, *NIBBLES])
        raise DefinitionError(f"{dtype!r} is not a supported dtype. Use one of {known}.")
    return str(name)


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


def is_signed(dtype: str) -> bool:
    return dtype in SIGNED or dtype in (INDEX, "int4")


def is_integer(dtype: str) -> bool:
    return dtype in SIGNED or dtype in UNSIGNED or dtype == INDEX or dtype in NIBBLES


def itemsize(dtype: str) -> int:
    return (BITS[dtype] + 7) // 8


def storage_dtype(dtype: str) -> np.dtype[Any]:
    """The dtypes that NumPy lacks are held as integers, so that few users need ml_"""
    return to_numpy(_STORED_AS.get(dtype, dtype))


@functools.cache
def to_numpy(dtype: str) -> np.dtype[Any]:
    if dtype not in ("bfloat16", *NIBBLES):
        return np.dtype("int64" if dtype == INDEX else dtype)
    try:
        import ml_dtypes
    except ImportError:
        raise DefinitionError(
            f"{dtype} NumPy arrays need ml_dtypes: pip install ml_dtypes"
        ) from None
    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, dtype))
    return found


@functools.cache
def integer_range(dtype: str) -> tuple[int, int]:
    """The least and greatest value of an integer or bool type."""
    bits = BITS[dtype]
    if is_signed(dtype):
        return -(1 << bits - 1), (1 << bits - 1) - 1
    return 0, (1 << bits) - 1


def wrap(value: int, dtype: str) -> int:
    """`value` as an integer type holds it. Index arithmetic is exact."""
    if dtype == INDEX:
        return value
    low, high = integer_range(dtype)
    return (value - low) % (high - low + 1) + low


# Significand bits, the exponent of the least normal number, and that of the greatest.
_FLOAT_FORMATS = {"float16": (11, -14, 15), "bfloat16": (8, -126, 127), "float32": (24, -126, 127)}


def round_float(value: float, dtype: str) -> float:
    """The value of a float type nearest to `value`, ties to even."""
    if dtype == "float64" or value == 0 or not math.isfinite(value):
        return value
    digits, least, greatest = _FLOAT_FORMATS[dtype]
    exponent = max(math.frexp(value)[1] - 1, least)
    if exponent > greatest:
        return math.copysign(math.inf, value)
    step = math.ldexp(1.0, exponent - digits + 1)
    rounded = abs(round(value / step)) * step
    return math.copysign(rounded if rounded < 2.0 ** (greatest + 1) else math.inf, value)


def largest_float(dtype: str) -> float:
    if dtype == "float64":
        return float(np.finfo(np.float64).max)
    digits, _, greatest = _FLOAT_FORMATS[dtype]
    return math.ldexp(2 - math.ldexp(1.0, 1 - digits), greatest)


def promote(a: str, b: str) -> str:
    """The dtype in which two operands meet, by the classic rules."""
    if a == b:
        return a
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if BITS[a] != BITS[b]:
        return a if BITS[a] > BITS[b] else b
    if is_float(a):
        return "float32"  # neither float16 nor bfloat16 holds the other
    return a if a in UNSIGNED else b
