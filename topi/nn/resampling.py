"""Resizing by nearest, linear and cubic interpolation.

A source coordinate is kept as a fraction of integers. In floats, one that should fall on an
element can fall just short of it, and then the wrong neighbour is taken.
"""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import te
from topi import _checks as checks
from topi._sampling import cubic_weights
from topi.nn._layout import replaced, sizes_per_axis, spatial_axes
from topi.nn._precision import scalar_as, widened

_TRANSFORMATIONS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_CLASSIC_METHODS = {"nearest_neighbor": "nearest", "bilinear": "linear", "bicubic": "cubic"}


def resize(
    data: te.Tensor,
    size: Any = None,
    scales: Any = None,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "round_prefer_floor",
    cubic_alpha: Any = -0.75,
) -> te.Tensor:
    """`data` resampled over the one, two or three spatial axes of `layout`.

    Give `size`, or `scales` for a size of `floor(n * scale)`. From a size `n` to `m`, with the
    scale `s` given or else `m / n`, element `i` is taken at the coordinate

        "half_pixel"           (i + 0.5) / s - 0.5
        "pytorch_half_pixel"   the same, but 0 if m is 1
        "align_corners"        i * (n - 1) / (m - 1), or 0 if m is 1
        "asymmetric"           i / s

    `method` is "nearest", which rounds it by `rounding_method`, "linear", or "cubic" with Keys'
    coefficient `cubic_alpha`. The edge repeats outward, and there is no antialiasing.
    """
    operator, mode = "nn.resize", coordinate_transformation_mode
    positions = spatial_axes(operator, data, layout)
    checks.one_of(operator, "method", method, ("nearest", "linear", "cubic"))
    checks.one_of(operator, "coordinate_transformation_mode", mode, _TRANSFORMATIONS)
    checks.one_of(operator, "rounding_method", rounding_method, _ROUNDINGS)
    if (size is None) == (scales is None):
        raise checks.error(operator, "give one of size and scales")
    lengths = [checks.shape_of(data)[position] for position in positions]
    if scales is None:
        sizes = sizes_per_axis(operator, "size", size, len(lengths), least=0)
        axes = [_Axis(x, n, m, n, m) for x, n, m in zip(positions, lengths, sizes, strict=True)]
    else:
        listed = isinstance(scales, Sequence) or getattr(scales, "ndim", 0) == 1
        given = scales if listed else [scales] * len(lengths)
        if len(given) != len(lengths):
            problem = f"scales must have {len(lengths)} entries, got {scales!r}"
            raise checks.error(operator, problem)
        ratios = [_ratio(operator, "each of scales", scale) for scale in given]
        axes = [
            _Axis(position, n, n * up // down, down, up)
            for position, n, (up, down) in zip(positions, lengths, ratios, strict=True)
        ]
    return _resample(operator, data, axes, method, mode, rounding_method, cubic_alpha)


def upsampling(
    data: te.Tensor,
    scale_h: float,
    scale_w: float,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> te.Tensor:
    """`resize` to `round(size * scale)`, by "nearest_neighbor", "bilinear" or "bicubic".

    The coordinates are "asymmetric" and the nearest neighbour is rounded down. With
    `align_corners` they are "align_corners", and it is rounded half up.
    """
    operator, axes = "nn.upsampling", []
    positions = spatial_axes(operator, data, layout, 2)
    checks.one_of(operator, "method", method, tuple(_CLASSIC_METHODS))
    scales = [_ratio(operator, "scale_h", scale_h), _ratio(operator, "scale_w", scale_w)]
    for position, (up, down) in zip(positions, scales, strict=True):
        n = checks.shape_of(data)[position]
        m = n * up if down == 1 else (2 * n * up + down) // (2 * down)
        axes.append(_Axis(position, n, m, *((1, up) if down == 1 else (n, m))))
    mode = ("align_corners", "round_prefer_ceil") if align_corners else ("asymmetric", "floor")
    return _resample(operator, data, axes, _CLASSIC_METHODS[method], *mode, -0.75)


def _ratio(operator: str, argument: str, scale: Any) -> tuple[int, int]:
    """A scale as a fraction, with terms small enough that coordinates stay within 64 bits."""
    value = getattr(scale, "value", scale)
    if not isinstance(value, numbers.Real) or not 2**-24 <= float(value) <= 2**24:
        raise checks.error(operator, f"{argument} must be a positive number, got {scale!r}")
    return Fraction(float(value)).limit_denominator(2**24).as_integer_ratio()


@dataclass(frozen=True)
class _Axis:
    """An axis that goes from `length` to `size`, where `steps` outputs advance by `distance`."""

    position: int
    length: Any
    size: Any
    distance: Any
    steps: Any

    @property
    def changes(self) -> bool:
        return not checks.is_same(self.distance, self.steps)

    def coordinate(self, index: Any, mode: str) -> tuple[Any, Any]:
        """The numerator and the denominator of the place that `index` is taken from."""
        aligned = mode == "align_corners"
        distance, steps = (
            (self.length - 1, self.size - 1) if aligned else (self.distance, self.steps)
        )
        if checks.fixed(distance) is None or checks.fixed(steps) is None:
            steps = te.max(steps, 1)
        else:
            distance, steps = Fraction(distance, max(steps, 1)).as_integer_ratio()
        if aligned or mode == "asymmetric":
            return index * distance, steps
        numerator = index * (2 * distance) + (distance - steps)
        if mode == "pytorch_half_pixel":
            numerator = te.if_then_else(self.size > 1, numerator, 0)
        return numerator, 2 * steps

    def clamped(self, index: Any) -> Any:
        return te.min(te.max(index, 0), self.length - 1)


def _resample(
    operator: str,
    data: te.Tensor,
    axes: Sequence[_Axis],
    method: str,
    mode: str,
    rounding: str,
    cubic_alpha: Any,
) -> te.Tensor:
    if method != "nearest":
        checks.floats(operator, "data", data)
    if any(checks.fixed(x.length) == 0 and checks.fixed(x.size) != 0 for x in axes):
        raise checks.error(operator, f"data of shape {data.shape} has no elements to resample")
    axes = [axis for axis in axes if axis.changes]
    if method == "nearest" or not axes:
        return _nearest(data, axes, mode, rounding)
    alpha = scalar_as(operator, "cubic_alpha", cubic_alpha, checks.accumulator(data.dtype))
    # An axis at a time takes 2 or 4 terms for each, where all at once would take their product.
    result = data
    for axis in axes[:0:-1]:
        result = _interpolate(result, axis, method, mode, alpha, alpha.dtype, "T_resize_partial")
    return _interpolate(result, axes[0], method, mode, alpha, data.dtype, "T_resize")


def _nearest(data: te.Tensor, axes: Sequence[_Axis], mode: str, rounding: str) -> te.Tensor:
    def source(axis: _Axis, index: Any) -> Any:
        numerator, denominator = axis.coordinate(index, mode)
        if rounding == "ceil":
            numerator += denominator - 1
        elif rounding != "floor":
            numerator += (denominator - int(rounding == "round_prefer_floor")) // 2
        return axis.clamped(numerator // denominator)

    positions = [axis.position for axis in axes]
    result: te.Tensor = te.compute(
        replaced(data.shape, positions, [axis.size for axis in axes]),
        lambda *i: data(*replaced(i, positions, [source(x, i[x.position]) for x in axes])),
        "T_resize",
        tag="injective",
    )
    return result


def _interpolate(
    data: te.Tensor, axis: _Axis, method: str, mode: str, alpha: Any, dtype: str, name: str
) -> te.Tensor:
    def element(*indices: Any) -> Any:
        numerator, denominator = axis.coordinate(indices[axis.position], mode)
        t = (numerator % denominator).astype(alpha.dtype) / denominator
        weights = cubic_weights(t, alpha) if method == "cubic" else {0: 1 - t, 1: t}
        total = None
        for offset, weight in weights.items():
            place = axis.clamped(numerator // denominator + offset)
            value = widened(data(*replaced(indices, [axis.position], [place])))
            total = value * weight if total is None else te.fma(value, weight, total)
        return te.tir.Cast(dtype, total)

    shape = replaced(data.shape, [axis.position], [axis.size])
    result: te.Tensor = te.compute(shape, element, name, tag="injective")
    return result
