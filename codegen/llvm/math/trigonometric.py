"""float32 sine and cosine.

Both take a whole or half multiple of pi from |x|, which leaves the sine of an angle within a
quarter turn of zero. Lanes too large for that go to libm.
"""

import math

from te.codegen.llvm.math import coefficients, libm
from te.codegen.llvm.math.lanes import ROUNDER, Lanes, split_constant

_LARGEST_ARGUMENT = 2.0**18
_PI_BEYOND_DOUBLE = 1.2246467991473532e-16  # pi - math.pi


def sin(x: Lanes) -> Lanes:
    magnitude = abs(x)
    rounded = magnitude.multiply_add(1 / math.pi, ROUNDER)
    result = _shifted_sine(magnitude, rounded - ROUNDER, rounded).flip_sign_by(x)
    return libm.beyond(_LARGEST_ARGUMENT, result, "sin", x)


def cos(x: Lanes) -> Lanes:
    magnitude = abs(x)
    rounded = magnitude.multiply_add(1 / math.pi, 0.5) + ROUNDER
    result = _shifted_sine(magnitude, rounded - ROUNDER - 0.5, rounded)
    return libm.beyond(_LARGEST_ARGUMENT, result, "cos", x)


def _shifted_sine(x: Lanes, half_turns: Lanes, parity: Lanes) -> Lanes:
    """sin(x - half_turns pi), negated where the last bit of `parity` is set."""
    r = _subtract_half_turns(x, half_turns)
    square = r * r
    sine = (square * r).multiply_add(square.polynomial(coefficients.SIN), r)
    # Rounding can overshoot, and acos or sqrt(1 - s * s) of the result would then be NaN.
    return sine.at_most(1).at_least(-1).flip_sign_by((parity.as_bits() << 31).as_float())


def _subtract_half_turns(x: Lanes, count: Lanes) -> Lanes:
    """x - count pi. Near a zero of the function most digits cancel, so pi needs over 70 bits."""
    if x.function.module.has_fma:
        high, rest = split_constant(math.pi, 24)
        middle, low = split_constant(rest, 24)
        for part in (high, middle, low + _PI_BEYOND_DOUBLE):
            x = count.multiply_add(-part, x)
        return x
    # An unfused product must be exact, which takes the width of a double.
    x, count = x.convert("fpext", "double"), count.convert("fpext", "double")
    high, low = split_constant(math.pi, 33)
    return (x - count * high - count * (low + _PI_BEYOND_DOUBLE)).convert("fptrunc", "float")
