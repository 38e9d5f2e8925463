"""Operators that interpolate between the pixels of an image."""

from collections.abc import Callable, Sequence
from typing import Any

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import Scalar, compute, shape_of, spliced
from te.graph.sizes import Size


@operator(Kind.INJECTIVE)
def resize(
    x: te.Tensor,
    sizes: Shape | None,
    method: str,
    coordinates: str,
    rounding: str,
    cubic_alpha: float,
    scales: Sequence[float] | None = None,
    layout: str = "",
) -> te.Tensor:
    """By `sizes` or by `scales`, as in `topi.nn.resize`, by default of (batch, channels, ...)."""
    layout = layout or "NC" + "DHW"[2 - x.ndim :]
    return topi.nn.resize(x, sizes, scales, layout, method, coordinates, rounding, cubic_alpha)


@operator(Kind.OPAQUE)
def source_coordinates(
    scale: te.Tensor, length: Size, size: Size, mode: str, region: Sequence[float]
) -> te.Tensor:
    """Where each element of a resized axis lies in the input, in the dtype of the scalar `scale`.

    The modes are ONNX's. Only "tf_crop_and_resize" has a `region`.
    """
    n, m = (te.tir.Cast(scale.dtype, x) for x in (length, size))

    def centre(i: Scalar) -> Scalar:
        if mode == "tf_crop_and_resize":
            part = te.if_then_else(m > 1, i / te.max(m - 1, 1), 0.5)
            return (region[0] + part * (region[1] - region[0])) * (n - 1)
        if mode == "align_corners":
            return i * (n - 1) / te.max(m - 1, 1)
        if mode in ("asymmetric", "tf_half_pixel_for_nn"):
            return (i if mode == "asymmetric" else i + 0.5) / scale()
        found = (i + 0.5) / scale() - 0.5
        if mode == "half_pixel_symmetric":
            return (n - m / scale()) / 2 + found
        return te.if_then_else(m > 1, found, 0) if mode == "pytorch_half_pixel" else found

    def element(i: Scalar) -> Scalar:
        found = centre(i.astype(scale.dtype))
        # What should fall on an element, or between two, must not fall just short of that.
        return te.round(found * 1e9) / 1e9 if scale.dtype == "float64" else found

    return compute((size,), element, "source_coordinates")


ROUNDINGS: dict[str, Callable[[Scalar], Scalar]] = {
    "round_prefer_floor": lambda x: te.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: te.floor(x + 0.5),
    "floor": te.floor,
    "ceil": te.ceil,
}


def _clamped(place: Scalar, length: Size) -> Scalar:
    return te.max(te.min(place.astype("int64"), length - 1), 0)


@operator(Kind.OPAQUE)
def nearest_places(
    centres: te.Tensor, scale: te.Tensor, length: Size, rounding: str | None
) -> te.Tensor:
    """With no `rounding` it is the element below, but the one above if the axis shrinks."""

    def element(i: Scalar) -> Scalar:
        x = centres(i)
        by_scale = te.if_then_else(scale() >= 1, te.floor(x), te.ceil(x))
        return _clamped(ROUNDINGS[rounding](x) if rounding else by_scale, length)

    return compute(shape_of(centres), element, "nearest_places")


@operator(Kind.OPAQUE)
def filter_taps(
    centres: te.Tensor,
    squeeze: te.Tensor,
    length: Size,
    reach: Size,
    cubic_alpha: float | None,
    excludes_outside: bool,
) -> list[te.Tensor]:
    """The rows for `interpolate`, of a linear or cubic kernel that is 1 / `squeeze` as wide."""
    shape = *shape_of(centres), 2 * reach

    def place(i: Scalar, tap: Scalar) -> Scalar:
        return te.floor(centres(i)) + te.tir.Cast(centres.dtype, tap + 1 - reach)

    def weight(i: Scalar, tap: Scalar) -> Scalar:
        distance = te.abs(place(i, tap) - centres(i)) * squeeze()
        found = te.max(1 - distance, 0)
        if cubic_alpha is not None:
            near, far = (_cubic_weight(distance, cubic_alpha, x) for x in (True, False))
            found = te.if_then_else(distance <= 1, near, te.if_then_else(distance < 2, far, 0))
        is_inside = te.all(place(i, tap) >= 0, place(i, tap) < te.tir.Cast(centres.dtype, length))
        return te.if_then_else(is_inside, found, 0) if excludes_outside else found

    weights = compute(shape, weight, "weights")
    sums = topi.sum(weights, axis=1)

    def share(i: Scalar, tap: Scalar) -> Scalar:
        return weights(i, tap) / te.if_then_else(sums(i) == 0, 1, sums(i))

    places = compute(shape, lambda i, tap: _clamped(place(i, tap), length), "places")
    return [places, compute(shape, share, "shares")]


@operator(Kind.OPAQUE)
def interpolate(x: te.Tensor, places: te.Tensor, weights: te.Tensor, axis: int) -> te.Tensor:
    """Each index of the axis has a row of places to read, and a row of their weights."""
    size, count = shape_of(places)
    tap = te.reduce_axis((0, count), "tap")

    def element(*at: Scalar) -> Scalar:
        value, weight = x(*spliced(at, axis, places(at[axis], tap))), weights(at[axis], tap)
        # A row is filled up with weights of 0, whose places are outside the window.
        return te.sum(te.if_then_else(weight == 0, 0, value) * weight, tap)

    return compute(spliced(shape_of(x), axis, size), element, "interpolate")


def _cubic_weight(distance: Any, alpha: float, is_near: bool) -> Any:
    """Keys' kernel, for a distance of at most 1, or from 1 to 2."""
    if is_near:
        return ((alpha + 2) * distance - (alpha + 3)) * distance * distance + 1
    return alpha * (distance - 1) * (distance - 2) * (distance - 2)


@operator(Kind.OPAQUE)
def grid_sample(
    x: te.Tensor, grid: te.Tensor, method: str, padding: str, aligns_corners: bool
) -> te.Tensor:
    """The coordinates are on the last axis of `grid`."""
    grid = topi.transpose(grid, [0, -1, *range(1, grid.ndim - 1)])
    return topi.image.grid_sample(x, grid, method, None, padding, aligns_corners)


deformable_im2col = operator(Kind.OPAQUE)(topi.nn.deformable_im2col)
