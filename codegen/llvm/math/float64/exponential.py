"""float64 exponentials, and the functions that are built from one.

The argument is n ln(2) + r, as for float32. exp(r) is found to a third of an ULP before it is
rounded, so a result that a float can hold, such as 10**3, is exact.
"""

import math

from te.codegen.llvm.math.float64 import coefficients
from te.codegen.llvm.math.float64.pairs import (
    EXPONENT_BIAS,
    MANTISSA_BITS,
    ROUNDER,
    Pair,
    exact_sum,
    polynomial,
    quotient,
    times,
)
from te.codegen.llvm.math.lanes import Lanes

_LN2 = math.log(2)
# n is clamped above where the result is infinite, and below where the scale is an exact zero.
_BIAS, _HIGHEST_POWER = 2 * EXPONENT_BIAS, EXPONENT_BIAS + 2
_TANH_SATURATES = 20.0


def exp(x: Lanes, low: Lanes | None = None) -> Lanes:
    """Of x + low."""
    biased, near_one = _reduced(_clamped(x, _LN2), _BIAS, low)
    return _scaled(near_one.rounded(), biased)


def exp2(x: Lanes) -> Lanes:
    x = _clamped(x, 1)
    rounded = x + (ROUNDER + _BIAS)
    r = times(x - (rounded - (ROUNDER + _BIAS)), coefficients.LN2)
    return _scaled(_near_zero(r).rounded(), rounded.as_bits())


def exp10(x: Lanes) -> Lanes:
    natural = times(_clamped(x, math.log10(2)), coefficients.LN10)
    biased, near_one = _reduced(natural.high, _BIAS, natural.low)
    return _scaled(near_one.rounded(), biased)


def sigmoid(x: Lanes) -> Lanes:
    """1 / (1 + e) above zero and e / (1 + e) below, for e = exp(-|x|), which cannot overflow."""
    biased, near_one = _reduced((-abs(x)).at_least(-_BIAS * _LN2), _BIAS)
    near_one, is_positive = exact_sum(*near_one), x.compare("ogt", 0)
    below = exact_sum(x.like(1), _scaled(near_one.high, biased))
    above = Pair(near_one.high.where(is_positive, 1), near_one.low.where(is_positive, 0))
    ratio = quotient(above, below).rounded()
    return _scaled(ratio, biased).where(is_positive, ratio)


def tanh(x: Lanes) -> Lanes:
    """t / (t + 2) for t = exp(2 |x|) - 1, from which the pair loses nothing near zero."""
    biased, near_one = _reduced(abs(x).at_most(_TANH_SATURATES) * 2, EXPONENT_BIAS)
    power = (biased << MANTISSA_BITS).as_float()
    high, low = near_one.high * power, near_one.low * power
    less, more = exact_sum(high, x.like(-1)), exact_sum(high, x.like(1))
    above, below = (exact_sum(each.high, each.low + low) for each in (less, more))
    return quotient(above, below).rounded().flip_sign_by(x)


def _clamped(x: Lanes, step: float) -> Lanes:
    return x.at_least(-_BIAS * step).at_most(_HIGHEST_POWER * step)


def _reduced(x: Lanes, bias: int, low: Lanes | None = None) -> tuple[Lanes, Pair]:
    """An i64 whose low bits are n + bias, and exp(r), for x + low = n ln(2) + r."""
    rounded = x.multiply_add(1 / _LN2, ROUNDER + bias)
    n, (first, second) = rounded - (ROUNDER + bias), coefficients.LN2_PARTS
    rest = n * -second if low is None else n.multiply_add(-second, low)
    return rounded.as_bits(), _near_zero(Pair(n.multiply_add(-first, x), rest))


def _near_zero(r: Pair) -> Pair:
    """exp(r), as 1 + r and the rest."""
    whole, leading = r.rounded(), exact_sum(r.high.like(1), r.high)
    rest = (whole * whole).multiply_add(polynomial(whole, coefficients.EXP), leading.low + r.low)
    return Pair(leading.high, rest)


def _scaled(x: Lanes, biased: Lanes) -> Lanes:
    """x 2**n, by two halves of the power. The last product underflows or overflows by itself."""
    first = (biased >> 1) << MANTISSA_BITS
    return x * first.as_float() * ((biased << MANTISSA_BITS) - first).as_float()
