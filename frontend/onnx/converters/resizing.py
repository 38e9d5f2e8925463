"""Resize and Upsample."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

import te
from te.frontend.onnx.converters.shapes import broadcast
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Array, Shape, Value
from te.graph.sizes import Size, is_known, is_symbolic, simplified

_PLAIN_COORDINATES = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
_COORDINATES = (
    *_PLAIN_COORDINATES, "half_pixel_symmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"
)  # fmt: skip
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _coordinates(mode: str, length: int, size: int, scale: float, region: Any) -> Array:
    """Where each element of the result lies in the input."""
    i = np.arange(size, dtype="float64")
    if mode == "tf_crop_and_resize":
        start, end = region
        part = i / (size - 1) if size > 1 else np.full(size, 0.5)
        found: Array = (start + part * (end - start)) * (length - 1)
        return found
    if mode == "align_corners":
        return np.asarray(i * (length - 1) / max(size - 1, 1))
    if mode == "asymmetric" or (mode == "pytorch_half_pixel" and size == 1):
        return i / scale
    if mode == "tf_half_pixel_for_nn":
        return (i + 0.5) / scale
    offset = (length - size / scale) / 2 if mode == "half_pixel_symmetric" else 0
    return offset + (i + 0.5) / scale - 0.5


def _taps(
    op: Operation, centres: Array, length: int, scale: float, alpha: float
) -> tuple[Array, Array]:
    # Against aliasing, the kernel widens as the image shrinks.
    squeeze = min(scale, 1) if op["antialias"] else 1
    reach = math.ceil((2 if op["mode"] == "cubic" else 1) / squeeze)
    places = np.floor(centres)[:, None] + np.arange(1 - reach, reach + 1)
    distances = np.abs(places - centres[:, None]) * squeeze
    weights = np.maximum(1 - distances, 0)
    if op["mode"] == "cubic":
        near, far = (ops.cubic_weight(distances, alpha, x) for x in (True, False))
        weights = np.where(distances <= 1, near, np.where(distances < 2, far, 0))
    if op["exclude_outside"]:
        weights = np.where((places >= 0) & (places < length), weights, 0)
    sums = weights.sum(axis=1, keepdims=True)
    return np.clip(places, 0, length - 1), weights / np.where(sums == 0, 1, sums)


def _intended(scale: float) -> float:
    """The fraction that a float32 stands for. Else 3 / 0.6 would fall just short of element 5."""
    fraction = float(Fraction(scale).limit_denominator(1000))
    return fraction if np.float32(fraction) == np.float32(scale) else scale


def _scaled_size(length: Size, scale: float) -> Size:
    """In float32 as in other runtimes, for which 0.7 times 10 is 7, while that holds every size."""
    if is_symbolic(length):
        return length * int(scale)
    if max(length, length * scale) < 2**24:
        return int(np.float32(scale) * length)
    return int(round(_intended(scale) * length, 4))


def _narrowed(op: Operation, x: Value, dtype: str) -> Value:
    """Integers are rounded, and saturate where a cubic overshoots."""
    if x.is_float and "int" in dtype:
        limits = np.iinfo(dtype)
        x = op.call(ops.nearest_integer, x, low=limits.min, high=limits.max)
    return op.cast(x, dtype)


def _ratio(size: Size, length: Size) -> float:
    """NaN if it is symbolic."""
    if is_known(size == length) or length == 0:
        return 1
    return math.nan if is_symbolic(size, length) else size / length


def _targets(op: Operation, x: Value, axes: Shape) -> dict[int, tuple[int, float]]:
    """The size and the scale of each of the axes."""
    scales, sizes = op.numbers(1 if op.version < 11 else 2, "scales"), op.sizes(3)
    given, policy = scales or sizes or (), op.get("keep_aspect_ratio_policy", "stretch")
    op.require(not (scales and sizes) and len(given) == len(axes), "it needs scales, or else sizes")
    lengths = [x.shape[axis] for axis in axes]
    if scales:
        op.require(min(scales) > 0, f"the scales are {list(scales)}")
        op.require_fixed([n for n, scale in zip(lengths, scales, strict=True) if scale % 1])
        given = simplified(map(_scaled_size, lengths, scales))
        scales = tuple(map(_intended, scales))
    else:
        scales = tuple(map(_ratio, given, lengths))
        if policy != "stretch":
            op.require_fixed(given, lengths)
            scales = ((min if policy == "not_larger" else max)(scales),) * len(axes)
            given = tuple(int(scales[0] * n + 0.5) for n in lengths)
    for size, n in zip(given, lengths, strict=True):
        fits = te.any(size == 0, te.all(size > 0, n > 0))
        op.require(is_known(size == n) or fits, f"it cannot give the sizes {list(given)}")
    return dict(zip(axes, zip(given, scales, strict=True), strict=True))


@converter(
    "Resize",
    "Upsample",
    mode=("nearest", "linear", "cubic"),
    coordinate_transformation_mode=_COORDINATES,
    nearest_mode=_ROUNDINGS,
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
)
def _resize(op: Operation) -> Value:
    x, method, alpha = op.input(), op["mode"], op.get("cubic_coeff_a", -0.75)
    mode, rounding = op.get("coordinate_transformation_mode", "asymmetric"), op["nearest_mode"]
    is_filtered, fill = op["antialias"] or op["exclude_outside"], op["extrapolation_value"]
    op.has_no_effect("exclude_outside", 1)  # only cropping has a region
    axes = op.axes(op["axes"] or range(x.ndim), x.ndim)
    targets, regions = _targets(op, x, axes), {}
    if mode == "tf_crop_and_resize":
        ends = op.numbers(1) or ()
        op.require(len(ends) == 2 * len(axes), "roi needs a start and an end for each axis")
        regions = {
            x: ends[n :: len(axes)] for n, x in enumerate(axes) if ends[n :: len(axes)] != (0, 1)
        }
    targets = {n: y for n, y in targets.items() if y != (x.shape[n], 1) or n in regions}
    shape = [targets[n][0] if n in targets else size for n, size in enumerate(x.shape)]
    if 0 in shape:
        return broadcast(op, op.constant(0, x.dtype), shape)
    result = x if method == "nearest" else op.widen(x) if x.is_float else op.cast(x, "float64")

    is_exact = all(
        is_symbolic(x.shape[n], size) or abs(x.shape[n] * scale - size) < 1e-9
        for n, (size, scale) in targets.items()
    )
    is_plain = mode in _PLAIN_COORDINATES and not is_filtered and 3 <= x.ndim <= 5
    # Before opset 11, the nearest element is the one below, but the one above when it shrinks.
    has_one_rounding = rounding or all(scale >= 1 for _, scale in targets.values())
    if is_exact and is_plain and has_one_rounding and min(targets, default=0) >= 2:
        options = {"coordinates": mode, "rounding": rounding or "floor", "cubic_alpha": alpha}
        result = op.call(ops.resize, result, sizes=shape[2:], method=method, **options)
        return _narrowed(op, result, x.dtype)

    op.require_fixed([(x.shape[axis], size) for axis, (size, _) in targets.items()])
    outside = {}
    for axis, (size, scale) in targets.items():
        length = x.shape[axis]
        # What should fall on an element, or between two, must not fall just short of that.
        centres = _coordinates(mode, length, size, scale, regions.get(axis, (0, 1))).round(9)
        if axis in regions:
            outside[axis] = (centres < 0) | (centres > length - 1)
        if method == "nearest":
            places = _ROUNDINGS[rounding or ("floor" if scale >= 1 else "ceil")](centres)
            chosen = op.constant(np.clip(places, 0, length - 1), "int64")
            result = op.call(ops.take, result, chosen, axis=axis)
        else:
            places, weights = _taps(op, centres, length, scale, alpha)
            tables = op.constant(places, "int64"), op.constant(weights, result.dtype)
            result = op.call(ops.interpolate, result, *tables, axis=axis)
    for axis, is_outside in outside.items():
        result = op.call(ops.where, op.along(op.constant(is_outside), axis, result), fill, result)
    return _narrowed(op, result, x.dtype)
