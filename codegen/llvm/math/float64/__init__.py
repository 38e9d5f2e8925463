"""The float64 functions. They keep the rounding errors that matter, to be good to about 1 ULP."""

from te.codegen.llvm.math.float64 import error_function, exponential, logarithm, trigonometric
from te.codegen.llvm.math.float64.powers import power

__all__ = ["error_function", "exponential", "logarithm", "power", "trigonometric"]
