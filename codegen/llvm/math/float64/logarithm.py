"""float64 logarithms.

The argument is 2**n (1 + f), as for float32. With s = f / (2 + f), log(1 + f) is 2 atanh(s), whose
series is short, since it has only odd terms and |s| < 0.18.
"""

import math

from te.codegen.llvm.math.float64 import coefficients
from te.codegen.llvm.math.float64.pairs import (
    EXPONENT_BIAS,
    MANTISSA_BITS,
    Pair,
    exact_product,
    exact_sum,
    polynomial,
    quotient,
    times,
)
from te.codegen.llvm.math.lanes import Lanes
from te.codegen.llvm.math.logarithm import mend_special_values

_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_ONE_BITS = EXPONENT_BIAS << MANTISSA_BITS
_WHOLE = 2.0**MANTISSA_BITS  # the low bits of floats from here to twice as much count by one
_SMALLEST_NORMAL = 2.0 ** (1 - EXPONENT_BIAS)


def log(x: Lanes) -> Lanes:
    n, f = _reduce(x)
    return mend_special_values(x, _plus_steps(n, coefficients.LN2_PARTS, _near_one(f)).rounded())


def log2(x: Lanes) -> Lanes:
    return _in_base(x, (1, 0), coefficients.LOG2_E)


def log10(x: Lanes) -> Lanes:
    return _in_base(x, coefficients.LOG10_2_PARTS, coefficients.LOG10_E)


def log1p(x: Lanes) -> Lanes:
    total = x + 1
    n, f = _reduce(total)
    high, low = _near_one(f)
    lost = (x - (total - 1)) / total  # what rounding the sum took from its logarithm
    result = _plus_steps(n, coefficients.LN2_PARTS, Pair(high, low + lost)).rounded()
    return mend_special_values(total, result).where(x.compare("oeq", 0), x)


def precise_log(x: Lanes) -> Pair:
    """To about 64 bits, for a power, whose exponent multiplies the error by up to 745."""
    n, f = _reduce(x)
    s = quotient(Pair(f, f.like(0)), exact_sum(f.like(2), f))
    square = exact_product(s.high, s.high)
    cube = times(s.high, square)
    third = times(cube.high, coefficients.TWO_THIRDS)
    # The low parts enter by the derivatives of the terms.
    slope = square.high.polynomial((2, 2, 2))
    low = s.low.multiply_add(slope, cube.low.multiply_add(2 / 3, third.low))
    low = (cube.high * square.high).multiply_add(
        polynomial(square.high, coefficients.PRECISE_LOG), low
    )
    leading = exact_sum(s.high + s.high, third.high)
    total = _plus_steps(n, coefficients.LN2_PARTS, exact_sum(leading.high, leading.low + low))
    total = exact_sum(*total)
    return Pair(mend_special_values(x, total.high), total.low)


def _in_base(x: Lanes, of_two: tuple[float, float], of_e: tuple[float, float]) -> Lanes:
    n, f = _reduce(x)
    natural = _near_one(f)
    high, low = times(natural.high, of_e)
    scaled = Pair(high, natural.low.multiply_add(of_e[0], low))
    return mend_special_values(x, _plus_steps(n, of_two, scaled).rounded())


def _plus_steps(n: Lanes, step: tuple[float, float], rest: Pair) -> Pair:
    """n step + rest. The first part of `step` is so short that its product with n is exact."""
    total = exact_sum(n * step[0], rest.high)
    return Pair(total.high, n.multiply_add(step[1], rest.low) + total.low)


def _near_one(f: Lanes) -> Pair:
    """log(1 + f), as f and a rest that is small enough for its rounding errors to count little."""
    s, half_square = f / (f + 2), f * f * 0.5
    square = s * s
    series = square.multiply_add(polynomial(square, coefficients.LOG), half_square)
    return Pair(f, s.multiply_add(series, -half_square))


def _reduce(x: Lanes) -> tuple[Lanes, Lanes]:
    """n and f, for a positive finite x."""
    is_subnormal = x.compare("olt", _SMALLEST_NORMAL)
    bits = (x * x.like(1).where(is_subnormal, _WHOLE)).as_bits() + (_ONE_BITS - _SQRT_HALF_BITS)
    mantissa = (bits & ((1 << MANTISSA_BITS) - 1)) + _SQRT_HALF_BITS
    # AVX2 cannot convert an i64, so the exponent field becomes the low bits of a float.
    field = (bits >> MANTISSA_BITS) & (2 * EXPONENT_BIAS + 1)
    offset = _WHOLE + EXPONENT_BIAS
    origin = x.like(offset).where(is_subnormal, offset + math.log2(_WHOLE))
    return (field | x.like(_WHOLE).as_bits()).as_float() - origin, mantissa.as_float() - 1
