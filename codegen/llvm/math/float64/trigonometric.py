"""float64 sine and cosine.

Both take whole quarter turns from |x|, and then pick the sine or the cosine of what is left, which
is at most an eighth of a turn. Lanes too large for that go to libm.
"""

import math

from te.codegen.llvm.math import libm
from te.codegen.llvm.math.float64 import coefficients
from te.codegen.llvm.math.float64.pairs import ROUNDER, Pair, exact_sum, polynomial
from te.codegen.llvm.math.lanes import Lanes

_LARGEST_ARGUMENT = 2.0**20  # the count of quarter turns times a part of pi / 2 is still exact


def sin(x: Lanes) -> Lanes:
    return libm.beyond(_LARGEST_ARGUMENT, _shifted_sine(abs(x), 0).flip_sign_by(x), "sin", x)


def cos(x: Lanes) -> Lanes:
    return libm.beyond(_LARGEST_ARGUMENT, _shifted_sine(abs(x), 1), "cos", x)


def _shifted_sine(x: Lanes, quarter_turns: int) -> Lanes:
    rounded = x.multiply_add(2 / math.pi, ROUNDER + quarter_turns)
    r, low = _subtract_quarter_turns(x, rounded - (ROUNDER + quarter_turns))
    square = r * r
    leading = exact_sum(x.like(1), square * -0.5)
    sine = r + (square * r).multiply_add(polynomial(square, coefficients.SIN), low * leading.high)
    rest = (square * square).multiply_add(
        polynomial(square, coefficients.COS), (-r).multiply_add(low, leading.low)
    )
    quadrant = rounded.as_bits()
    result = sine.where((quadrant << 63).compare("slt", 0), leading.high + rest)
    return result.flip_sign_by((quadrant << 62).as_float())


def _subtract_quarter_turns(x: Lanes, count: Lanes) -> Pair:
    """Near a zero of the function, over 60 bits cancel. So pi / 2 has 150, in four parts."""
    first, second, third, fourth = coefficients.HALF_PI_PARTS
    coarse = exact_sum(count.multiply_add(-first, x), count * -second)
    fine = exact_sum(coarse.high, count * -third)
    return Pair(fine.high, count.multiply_add(-fourth, coarse.low + fine.low))
