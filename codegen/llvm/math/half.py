"""Converts between float and the bits of float16 or bfloat16.

LLVM lowers the conversions that a CPU lacks to compiler helpers such as __truncdfhf2, which a
Python process need not contain. So all but the hardware's own are spelt out in integer code.
"""

from te.codegen.llvm.builder import Function, Value
from te.codegen.llvm.math.lanes import EXPONENT_BIAS, MANTISSA_BITS, SIGN_BIT, Lanes

_FLOAT16_SIGN = 0x8000
_FLOAT16_INFINITY = 0x7C00
_FLOAT16_NAN = 0x7E00
_FLOAT16_SMALLEST_NORMAL = 0x0400
_FLOAT16_DROPPED_BITS = MANTISSA_BITS - 10
_FLOAT16_BIAS_DIFFERENCE = (EXPONENT_BIAS - 15) << MANTISSA_BITS
_BFLOAT16_NAN = 0x7FC0


def widen(function: Function, bits: Value, dtype: str, native: bool) -> Value:
    """The float that the i16 `bits` of a "float16" or "bfloat16" stand for.

    `native` says that the CPU converts between float16 and float.
    """
    stored = Lanes(function, bits)
    if dtype == "bfloat16":
        return (stored.convert("zext", "i32") << 16).as_float().value
    if native:
        return stored.convert("bitcast", "half").convert("fpext", "float").value
    return _from_float16(stored.convert("sext", "i32")).value


def narrow(function: Function, value: Value, dtype: str, native: bool) -> Value:
    """The i16 bits of the "float16" or "bfloat16" nearest to a float or double, ties to even."""
    x = Lanes(function, value)
    if value.type.element == "double":
        x = _round_to_odd_float(x)
    if dtype == "bfloat16":
        return _to_bfloat16(x).convert("trunc", "i16").value
    if native:
        return x.convert("fptrunc", "half").convert("bitcast", "i16").value
    return _to_float16(x).convert("trunc", "i16").value


def _from_float16(sign_extended: Lanes) -> Lanes:
    magnitude = sign_extended & (_FLOAT16_SIGN - 1)
    bits = (magnitude << _FLOAT16_DROPPED_BITS) + _FLOAT16_BIAS_DIFFERENCE
    bits = bits.where(magnitude.compare("sge", _FLOAT16_INFINITY), bits + _FLOAT16_BIAS_DIFFERENCE)
    subnormal = magnitude.convert("sitofp", "float") * 2.0**-24
    bits = bits.where(magnitude.compare("slt", _FLOAT16_SMALLEST_NORMAL), subnormal.as_bits())
    return (bits | (sign_extended & SIGN_BIT)).as_float()


def _to_float16(x: Lanes) -> Lanes:
    magnitude = abs(x).at_most(2.0**16)  # which lands on the bits of infinity
    bits = _shift_to_nearest_even(
        magnitude.as_bits() - _FLOAT16_BIAS_DIFFERENCE, _FLOAT16_DROPPED_BITS
    )
    # Floats just above 0.5 are as far apart as float16 subnormals, so the addition rounds.
    subnormal = (magnitude + 0.5).as_bits() - x.like(0.5).as_bits()
    bits = bits.where(magnitude.compare("olt", 2.0**-14), subnormal)
    bits = bits.where(x.compare("uno", x), _FLOAT16_NAN)
    return bits | ((x.as_bits() >> 16) & _FLOAT16_SIGN)


def _to_bfloat16(x: Lanes) -> Lanes:
    return _shift_to_nearest_even(x.as_bits(), 16).where(x.compare("uno", x), _BFLOAT16_NAN)


def _shift_to_nearest_even(bits: Lanes, count: int) -> Lanes:
    """A carry out of the mantissa raises the exponent, which is the right rounding too."""
    just_under_half = (1 << (count - 1)) - 1
    return (bits + just_under_half + ((bits >> count) & 1)) >> count


def _round_to_odd_float(x: Lanes) -> Lanes:
    """Truncates a double to float and sets the last bit if anything was lost.

    An inexact result then never looks like a tie, so rounding it again gives what rounding the
    double once would.
    """
    nearest = x.convert("fptrunc", "float")
    restored = nearest.convert("fpext", "double")
    rounded_up = abs(restored).compare("ogt", abs(x)).convert("zext", "i32")
    inexact = restored.compare("one", x).convert("zext", "i32")
    return ((nearest.as_bits() - rounded_up) | inexact).as_float()
