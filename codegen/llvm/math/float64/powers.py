"""float64 powers, as exp(y log |x|) with the product in double-double, and C's special cases."""

import math

from te.codegen.llvm.math.float64.exponential import exp
from te.codegen.llvm.math.float64.logarithm import precise_log
from te.codegen.llvm.math.float64.pairs import MANTISSA_BITS, times
from te.codegen.llvm.math.lanes import Lanes

_OUT_OF_RANGE = 750.0  # the exponential of this is infinite, and that of its negative zero


def power(x: Lanes, y: Lanes) -> Lanes:
    magnitude = abs(x)
    high, low = times(y, precise_log(magnitude))
    result = exp(high, low.where(abs(high).compare("ugt", _OUT_OF_RANGE), 0))
    result = result.where(y.compare("oeq", 0) | magnitude.compare("oeq", 1), 1)
    is_fraction = _is_fraction(abs(y))
    signed = result.flip_sign_by(x).where(is_fraction, result)
    result = result.where(_is_fraction(abs(y) * 0.5), signed)
    is_negative = x.compare("olt", 0) & x.compare("ogt", -math.inf)
    return result.where(is_negative & is_fraction, math.nan)


def _is_fraction(magnitude: Lanes) -> Lanes:
    """Or NaN. From 2**52 on, every float is whole."""
    whole = 2.0**MANTISSA_BITS
    small = magnitude.at_most(whole)
    return small.compare("une", (small + whole) - whole)
