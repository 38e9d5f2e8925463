"""float32 exponentials, and the functions that are built from one.

All write the argument as n ln(2) + r, with an integer n and a small r. A polynomial takes care of
r, and 2**n is made by shifting n into the exponent field of a float.
"""

import math
from collections.abc import Sequence

from te.codegen.llvm.math import coefficients
from te.codegen.llvm.math.lanes import EXPONENT_BIAS, MANTISSA_BITS, ROUNDER, Lanes, split_constant

_LN2 = math.log(2)

# Arguments are clamped above where the result is infinite, and below where n plus its bias is 0.
# That makes the scale an exact zero, so the -inf of a masked softmax meets no slow underflow.
_HIGHEST_POWER = 129
_TANH_SATURATES = 10.0


def exp(x: Lanes) -> Lanes:
    return _exponential(x, _LN2, coefficients.EXP)


def exp2(x: Lanes) -> Lanes:
    return _exponential(x, 1, coefficients.EXP2)


def exp10(x: Lanes) -> Lanes:
    return _exponential(x, math.log10(2), coefficients.EXP10)


def sigmoid(x: Lanes) -> Lanes:
    # As n <= 0, one factor can hold 2**(n + headroom), and the polynomial takes the headroom back.
    headroom = 64
    bias = EXPONENT_BIAS + headroom
    biased, r = _reduce((-abs(x)).at_least(-bias * _LN2), _LN2, bias)
    scaled = [math.ldexp(c, -headroom) for c in (1, *coefficients.EXP)]
    decay = r.polynomial(scaled) * (biased << MANTISSA_BITS).as_float()  # which cannot overflow
    return decay.where(x.compare("ogt", 0), 1) / (decay + 1)


def tanh(x: Lanes) -> Lanes:
    """The addition formula, for |x| = n ln(2) / 2 + r.

    The tanh of the first term is (2**n - 1) / (2**n + 1). Nothing cancels near zero, where n is 0,
    and the numerator never exceeds the denominator.
    """
    magnitude = abs(x).at_most(_TANH_SATURATES)
    rounded, n = _count_steps(magnitude, _LN2 / 2, EXPONENT_BIAS)
    r = n.multiply_add(-_LN2 / 2, magnitude)  # one step will do: tanh flattens as the error grows
    square = r * r
    small = (square * r).multiply_add(square.polynomial(coefficients.TANH), r)
    power = (rounded << MANTISSA_BITS).as_float()
    less, more = power - 1, power + 1
    return (small.multiply_add(more, less) / small.multiply_add(less, more)).flip_sign_by(x)


def _exponential(x: Lanes, step: float, polynomial: Sequence[float]) -> Lanes:
    """2**(x / step)."""
    bias = 2 * EXPONENT_BIAS
    biased, r = _reduce(x.at_least(-bias * step).at_most(_HIGHEST_POWER * step), step, bias)
    # 2**n may be out of range, but its two halves are not. The last product then rounds to a
    # subnormal, zero or infinity by itself, and no case needs a test.
    first = (biased >> 1) << MANTISSA_BITS
    second = (biased << MANTISSA_BITS) - first
    return r.polynomial((1, *polynomial)) * first.as_float() * second.as_float()


def _reduce(x: Lanes, step: float, bias: int) -> tuple[Lanes, Lanes]:
    """An i32 whose low bits are n + bias, and r, for x = n step + r."""
    biased, n = _count_steps(x, step, bias)
    if step == 1:
        return biased, x - n
    high, low = split_constant(step, 16)
    return biased, n.multiply_add(-low, n.multiply_add(-high, x))


def _count_steps(x: Lanes, step: float, bias: int) -> tuple[Lanes, Lanes]:
    """An i32 whose low bits are n + bias, and n as a float, for the n nearest to x / step."""
    rounded = x.multiply_add(1 / step, ROUNDER + bias)
    return rounded.as_bits(), rounded - (ROUNDER + bias)
