"""Functions of either precision that are a few steps around an instruction or a libm call."""

from te.codegen.llvm.math import float64, libm
from te.codegen.llvm.math.lanes import Lanes


def rsqrt(x: Lanes) -> Lanes:
    return x.like(1) / x.intrinsic("sqrt")


def power(base: Lanes, exponent: Lanes) -> Lanes:
    """Squares and cubes are products, and for such a constant exponent nothing else is left."""
    square = base * base
    product = square.where(exponent.compare("oeq", 3), square * base)
    is_other = exponent.compare("une", 2) & exponent.compare("une", 3)
    if base.value.type.element == "double":
        return product.where_any(is_other, lambda: float64.power(base, exponent))
    return product.where_any(is_other, lambda: libm.each_lane("pow", base, exponent))


def ldexp(x: Lanes, exponent: Lanes) -> Lanes:
    """The exponent is a float that holds an integer, perhaps one too large for a C int."""
    function, source = x.function, exponent.value.type
    target = source.of("i32")
    saturate = f"llvm.fptosi.sat.{target.suffix}.{source.suffix}"
    integer = Lanes(function, function.call(target, saturate, exponent.value))
    return libm.each_lane("ldexp", x, integer)
