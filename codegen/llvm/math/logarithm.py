"""float32 logarithms.

All write the argument as 2**n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). An argument near
1 then has n = 0, so nothing cancels.
"""

import math

from te.codegen.llvm.math import coefficients
from te.codegen.llvm.math.lanes import MANTISSA_BITS, Lanes, split_constant

_SQRT_HALF_BITS = 0x3F3504F3
_SUBNORMAL_EXPONENT = -149


def log(x: Lanes) -> Lanes:
    n, f = _reduce(x)
    return mend_special_values(x, n.multiply_add(math.log(2), _log1p_near_zero(f)))


def log2(x: Lanes) -> Lanes:
    n, f = _reduce(x)
    return mend_special_values(x, _log1p_near_zero(f).multiply_add(1 / math.log(2), n))


def log10(x: Lanes) -> Lanes:
    n, f = _reduce(x)
    high, low = split_constant(math.log10(2), 16)  # so that powers of ten give whole numbers
    rest = _log1p_near_zero(f).multiply_add(1 / math.log(10), n * low)
    return mend_special_values(x, n.multiply_add(high, rest))


def log1p(x: Lanes) -> Lanes:
    total = x + 1
    n, f = _reduce(total)
    lost = (x - (total - 1)) / total  # what rounding the sum took from its logarithm
    result = mend_special_values(total, n.multiply_add(math.log(2), _log1p_near_zero(f) + lost))
    return result.where(x.compare("oeq", 0), x)


def _reduce(x: Lanes) -> tuple[Lanes, Lanes]:
    """n and f, for a positive finite x."""
    bits = x.as_bits()
    # A subnormal is its bits times 2**-149, so converting them normalizes it. The exponent field
    # then borrows from the sign bit, which the signed shift below reads correctly.
    normalized = bits.convert("sitofp", "float").as_bits() + (_SUBNORMAL_EXPONENT << MANTISSA_BITS)
    bits = bits.where(bits.compare("slt", 1 << MANTISSA_BITS), normalized)
    distance = bits - _SQRT_HALF_BITS
    mantissa = (distance & ((1 << MANTISSA_BITS) - 1)) + _SQRT_HALF_BITS
    return (distance >> MANTISSA_BITS).convert("sitofp", "float"), mantissa.as_float() - 1


def _log1p_near_zero(f: Lanes) -> Lanes:
    return (f * f).multiply_add(f.polynomial(coefficients.LOG), f)


def mend_special_values(x: Lanes, result: Lanes) -> Lanes:
    result = result.where(x.compare("oeq", math.inf), x).where(x.compare("oeq", 0), -math.inf)
    return result.where(x.compare("ult", 0), math.nan)
