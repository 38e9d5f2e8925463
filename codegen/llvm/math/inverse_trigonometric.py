"""float32 angles. Each is that of a point, which is first mirrored into the lowest octant."""

import math

from te.codegen.llvm.math import coefficients
from te.codegen.llvm.math.lanes import Lanes, split_constant


def atan2(y: Lanes, x: Lanes) -> Lanes:
    across, up = abs(x), abs(y)
    is_steep = up.compare("ogt", across)
    slope = up.where(is_steep, across) / across.where(is_steep, up)
    # Two zeros or two infinities have an angle, though they have no quotient.
    slope = slope.where(up.compare("oeq", across), x.like(1).where(up.compare("oeq", 0), 0))
    square = slope * slope
    angle = (square * slope).multiply_add(square.polynomial(coefficients.ATAN), slope)
    angle = angle.where(is_steep, _taken_from(math.pi / 2, angle))
    return angle.where(x.as_bits().compare("slt", 0), _taken_from(math.pi, angle)).flip_sign_by(y)


def atan(x: Lanes) -> Lanes:
    return atan2(x, x.like(1))


def asin(x: Lanes) -> Lanes:
    return atan2(x, _other_leg(x))


def acos(x: Lanes) -> Lanes:
    return atan2(_other_leg(x), x)


def _taken_from(whole: float, angle: Lanes) -> Lanes:
    high, low = split_constant(whole, 24)
    return angle.like(low) - angle + high


def _other_leg(x: Lanes) -> Lanes:
    """sqrt(1 - x**2), with the square unrounded, or else in a form that does not cancel."""
    if x.function.module.has_fma:
        return (-x).multiply_add(x, 1).intrinsic("sqrt")
    return ((x.like(1) - x) * (x + 1)).intrinsic("sqrt")
