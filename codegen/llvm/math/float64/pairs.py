"""Double-double arithmetic: a number as the sum of two floats, for about twice the digits."""

from collections.abc import Sequence
from typing import NamedTuple

from te.codegen.llvm.math.lanes import Lanes

MANTISSA_BITS = 52
EXPONENT_BIAS = 1023
ROUNDER = 1.5 * 2**MANTISSA_BITS  # as for float32

_HIGH_HALF = -(1 << 27)


class Pair(NamedTuple):
    high: Lanes
    low: Lanes

    def rounded(self) -> Lanes:
        return self.high + self.low


def exact_sum(large: Lanes, small: Lanes) -> Pair:
    """It is exact if `large` is the larger in magnitude, or if the sum itself is exact."""
    total = large + small
    return Pair(total, (large - total) + small)


def exact_product(a: Lanes, b: Lanes) -> Pair:
    product = a * b
    if a.function.module.has_fma:
        return Pair(product, a.multiply_add(b, -product))
    # Dekker's product, of halves whose own products are not rounded.
    a_high, b_high = ((x.as_bits() & _HIGH_HALF).as_float() for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    return Pair(
        product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    )


def times(x: Lanes, factor: Pair | tuple[float, float]) -> Pair:
    product = exact_product(x, x.like(factor[0]))
    return Pair(product.high, x.multiply_add(factor[1], product.low))


def quotient(above: Pair, below: Pair) -> Pair:
    """One division, and a correction by the remainder. Each `low` must be within an ULP or so."""
    reciprocal = below.high.like(1) / below.high
    first = above.high * reciprocal
    taken = times(first, below)
    return Pair(first, ((above.high - taken.high) - taken.low + above.low) * reciprocal)


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """The even and odd terms apart, which halves the chain of operations that wait for another.

    The constant term is added last, so that only one rounding is of its size.
    """
    square, (constant, *rest) = x * x, coefficients
    tail = square.polynomial(rest[1::2]).multiply_add(x, square.polynomial(rest[::2]))
    return tail.multiply_add(x, constant)
