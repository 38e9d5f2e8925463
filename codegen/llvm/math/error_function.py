"""float32 erf, as one rational function with no branch and no exponential."""

from te.codegen.llvm.math import coefficients
from te.codegen.llvm.math.lanes import Lanes

_SATURATES = 4.0


def erf(x: Lanes) -> Lanes:
    """above / (above + below), where above / below approximates erf / erfc.

    A plain quotient of two polynomials carries the rounding errors of both, which come to several
    ULP as erf nears 1. In this form `below` vanishes there and the error of `above` divides out.
    """
    magnitude = abs(x).at_most(_SATURATES)
    tail = magnitude.polynomial(coefficients.ERF_ABOVE)
    above = (magnitude * magnitude).multiply_add(tail, magnitude)
    below = magnitude.polynomial(coefficients.ERF_BELOW)
    return (above / (above + below)).flip_sign_by(x)
