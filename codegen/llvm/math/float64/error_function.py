"""float64 erf: a polynomial up to 1, and beyond that one less the exponential of another."""

from te.codegen.llvm.math.float64 import coefficients
from te.codegen.llvm.math.float64.exponential import exp
from te.codegen.llvm.math.float64.pairs import polynomial
from te.codegen.llvm.math.lanes import Lanes

_SATURATES = 6.0


def erf(x: Lanes) -> Lanes:
    magnitude = abs(x).at_most(_SATURATES)
    near = magnitude.multiply_add(polynomial(magnitude * magnitude, coefficients.ERF), magnitude)
    far = x.like(1) - exp(polynomial(magnitude - 1, coefficients.LOG_ERFC))
    return near.where(magnitude.compare("ogt", 1), far).flip_sign_by(x)
