"""Resize and Upsample."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

import te
from te.frontend.onnx.converters.shapes import broadcast, select
from te.frontend.onnx.errors import NeedsSizes, Unsupported
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.evaluation import value_of
from te.graph.ir import Shape, Value
from te.graph.shape_arithmetic import value_with
from te.graph.sizes import Size, is_known, is_symbolic

_PLAIN_COORDINATES = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
_COORDINATES = (
    *_PLAIN_COORDINATES, "half_pixel_symmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"
)  # fmt: skip
_LENGTHS_COMPARED = 1 << 20  # where float32 and exact fractions must give the same sizes


class _Axis(NamedTuple):
    """It goes from `length` to `size` with the scale `up / down`, or with one that is computed."""

    length: Size
    size: Size
    up: Size = 1
    down: Size = 1
    computed: Value | None = None

    @property
    def has_ratio_of_sizes(self) -> bool:
        is_ratio = is_known(self.length * self.up == self.size * self.down)
        return is_ratio and not self.computed

    @property
    def has_fixed_scale(self) -> bool:
        return not self.computed and not is_symbolic(self.up, self.down)

    def scale(self, op: Operation) -> Value:
        if self.computed or self.has_fixed_scale:
            return self.computed or op.constant(self.up / self.down, "float64")
        return op.call(ops.divide, *(_number(op, x, "float64") for x in (self.up, self.down)))


def _number(op: Operation, size: Size, dtype: str) -> Value:
    return op.cast(value_with(size, "int64", op.name), dtype)


def _intended(scale: float) -> Fraction:
    """The fraction that a float32 stands for. Else 3 / 0.6 would fall just short of element 5."""
    fraction = Fraction(scale).limit_denominator(1000)
    return fraction if np.float32(fraction) == np.float32(scale) else Fraction(scale)


@functools.lru_cache
def _rounds_exactly(scale: float) -> bool:
    lengths, (up, down) = np.arange(_LENGTHS_COMPARED), _intended(scale).as_integer_ratio()
    sizes = np.floor(lengths.astype("float32") * np.float32(scale))
    return down == 1 or (down < 2**32 and bool((sizes == lengths * up // down).all()))


def _measured_size(op: Operation, length: Size, scale: Value) -> Size:
    product = op.call(ops.multiply, _number(op, length, "float32"), scale)
    size = op.size_in(op.round(product, "int64"))
    op.require(size >= 0, "a scale is negative")
    return size


def _scaled(op: Operation, length: Size, scale: float | Value) -> _Axis:
    """The size is computed in float32 as in other runtimes, for which 0.7 times 10 is 7."""
    if isinstance(scale, Value):
        return _Axis(length, _measured_size(op, length, scale), computed=scale)
    op.require(0 < scale < math.inf, f"a scale is {scale}")
    up, down = _intended(scale).as_integer_ratio()
    size = op.simplified(length * up // down)
    if is_symbolic(length) and not _rounds_exactly(scale):
        size = _measured_size(op, length, op.constant(scale, "float32"))
    elif not is_symbolic(length) and max(length, size) < 2**24:
        size = int(np.float32(scale) * length)
    return _Axis(length, size, up, down)


def _scales(op: Operation) -> Sequence[float | Value]:
    """Exporters for opsets 9 and 10 divide the sizes that they want by those of the image."""
    position = 1 if op.version < 11 else 2
    try:
        return op.numbers(position, "scales") or ()
    except (NeedsSizes, Unsupported):
        given = op.input(position)
        op.require_fixed(given.shape)
    op.require(given.ndim == 1, "its scales are no vector")
    found: list[float | Value] = []
    for part in node.inputs if (node := given.made_by(ops.concatenate)) else [given]:
        known = value_of(part)
        found += (
            [select(op, part, 0, n) for n in range(part.size)] if known is None else known.tolist()
        )
    return found


def _sized(op: Operation, lengths: Shape, sizes: Shape, policy: str) -> list[_Axis]:
    axes = [
        _Axis(n, m) if n in (m, 0) else _Axis(n, m, m, n)
        for n, m in zip(lengths, sizes, strict=True)
    ]
    if policy == "stretch":
        return axes
    up, down = axes[0].up, axes[0].down
    for other in axes[1:]:
        gain = other.up * down - up * other.down
        is_taken = gain < 0 if policy == "not_larger" else gain > 0
        up, down = (
            op.simplified(te.if_then_else(is_taken, a, b))
            for a, b in ((other.up, up), (other.down, down))
        )
    kept = op.named([te.max((2 * up * n + down) // te.max(2 * down, 1), 0) for n in lengths])
    return [_Axis(n, m, up, down) for n, m in zip(lengths, kept, strict=True)]


def _targets(op: Operation, lengths: Shape) -> list[_Axis]:
    scales, sizes = _scales(op), op.sizes(3) or ()
    policy = op.get("keep_aspect_ratio_policy", "stretch")
    fits = not (scales and sizes) and len(scales or sizes) == len(lengths)
    op.require(fits, "it needs scales, or else sizes")
    if scales:
        axes = [_scaled(op, n, scale) for n, scale in zip(lengths, scales, strict=True)]
    else:
        axes = _sized(op, lengths, sizes, policy)
    for x in axes:
        is_valid = te.any(x.size == 0, te.all(x.size > 0, x.length > 0))
        op.require(is_known(x.size == x.length) or is_valid, f"it cannot give the size {x.size}")
    return axes


def _narrowed(op: Operation, x: Value, dtype: str) -> Value:
    """Integers are rounded, and saturate where a cubic overshoots."""
    if x.is_float and "int" in dtype:
        limits = np.iinfo(dtype)
        x = op.call(ops.nearest_integer, x, low=limits.min, high=limits.max)
    return op.cast(x, dtype)


def _in_one_step(op: Operation, x: Value, targets: dict[int, _Axis], mode: str) -> Value | None:
    """Most resizes are of images and need no tables."""
    rounding = op["nearest_mode"]
    if mode not in _PLAIN_COORDINATES or op["antialias"] or op["exclude_outside"]:
        return None
    if not 3 <= x.ndim <= 5 or min(targets, default=0) < 2:
        return None
    axes = [targets.get(n, _Axis(x.shape[n], x.shape[n])) for n in range(2, x.ndim)]
    # Before opset 11, the nearest element depends on whether the axis shrinks.
    if not rounding and op["mode"] == "nearest" and not all(is_known(y.up >= y.down) for y in axes):
        return None
    given: dict[str, Any] = {"sizes": [y.size for y in axes]}
    if not all(y.has_ratio_of_sizes for y in axes):
        if not all(
            y.has_fixed_scale
            and max(y.up, y.down) <= 2**24
            and is_known(y.size == y.length * y.up // y.down)
            for y in axes
        ):
            return None
        given = {"sizes": None, "scales": [y.up / y.down for y in axes]}
    options = {"coordinates": mode, "rounding": rounding or "floor", "cubic_alpha": _alpha(op)}
    return op.call(ops.resize, x, method=op["mode"], **given, **options)


def _alpha(op: Operation) -> float:
    return float(op.get("cubic_coeff_a", -0.75))


def _resampled(op: Operation, x: Value, axis: int, target: _Axis, centres: Value) -> Value:
    scale, length = target.scale(op), target.length
    if op["mode"] == "nearest":
        rounding = op["nearest_mode"]
        places = op.call(ops.nearest_places, centres, scale, length=length, rounding=rounding)
        return op.call(ops.take, x, places, axis=axis)
    is_cubic = op["mode"] == "cubic"
    squeeze, reach = op.constant(1, scale.dtype), 1 + is_cubic
    if op["antialias"]:  # the kernel widens as the image shrinks
        squeeze = op.call(ops.minimum, scale, 1)
        if target.computed:
            wide = op.size_in(op.round(op.call(ops.divide, reach, squeeze), "int64")) + 1
            wide = te.min(wide, reach * (length + 1))  # for a scale so small that nothing is left
        else:
            wide = (reach * target.down + target.up - 1) // te.max(target.up, 1)
        (reach,) = op.named([te.max(wide, reach)])
    options = {
        "cubic_alpha": _alpha(op) if is_cubic else None,
        "excludes_outside": bool(op["exclude_outside"]),
    }
    places, weights = op.call_many(
        ops.filter_taps, centres, squeeze, length=length, reach=reach, **options
    )
    return op.call(ops.interpolate, x, places, op.round(weights, x.dtype), axis=axis)


@converter(
    "Resize",
    "Upsample",
    mode=("nearest", "linear", "cubic"),
    coordinate_transformation_mode=_COORDINATES,
    nearest_mode=ops.ROUNDINGS,
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
)
def _resize(op: Operation) -> Value:
    x, mode = op.input(), op.get("coordinate_transformation_mode", "asymmetric")
    # Each method and mode reads only some of these.
    op.has_no_effect(1, "antialias", "cubic_coeff_a", "exclude_outside", "nearest_mode")
    fill, method = op["extrapolation_value"], op["mode"]
    axes, regions = op.axes(op["axes"] or range(x.ndim), x.ndim), {}
    found = _targets(op, tuple(x.shape[axis] for axis in axes))
    if mode == "tf_crop_and_resize":
        ends = op.numbers(1) or ()
        op.require(len(ends) == 2 * len(axes), "roi needs a start and an end for each axis")
        regions = {
            x: ends[n :: len(axes)] for n, x in enumerate(axes) if ends[n :: len(axes)] != (0, 1)
        }
    targets = {
        n: y
        for n, y in zip(axes, found, strict=True)
        if n in regions or y.size != y.length or y.up != y.down or y.computed
    }
    shape = [targets[n].size if n in targets else size for n, size in enumerate(x.shape)]
    if 0 in shape:
        return broadcast(op, op.constant(0, x.dtype), shape)
    result = x if method == "nearest" else op.widen(x) if x.is_float else op.cast(x, "float64")
    if resized := _in_one_step(op, result, targets, mode):
        return _narrowed(op, resized, x.dtype)

    outside = {}
    for axis, y in targets.items():
        options = {"length": y.length, "size": y.size, "region": regions.get(axis, (0, 1))}
        centres = op.call(ops.source_coordinates, y.scale(op), mode=mode, **options)
        result = _resampled(op, result, axis, y, centres)
        if axis in regions:
            is_after = op.call(ops.greater, centres, _number(op, y.length - 1, centres.dtype))
            outside[axis] = op.call(ops.logical_or, op.call(ops.less, centres, 0), is_after)
    for axis, is_outside in outside.items():
        result = op.call(ops.where, op.along(is_outside, axis, result), fill, result)
    return _narrowed(op, result, x.dtype)
