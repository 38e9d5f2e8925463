"""Operators that interpolate between the pixels of an image."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import (
    Scalar,
    Window,
    compute,
    shape_of,
    spliced,
    unflattened,
)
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


_Taps = list[tuple[Scalar, Scalar]]  # indices on one axis, with their weights
_FARTHEST = 2.0**62  # its neighbours are int64 too


def _taps(place: Scalar, method: str) -> _Taps:
    place = te.min(te.max(place, -_FARTHEST), _FARTHEST)
    if method == "nearest":
        return [(te.round(place).astype("int64"), 1)]
    below, part = te.floor(place).astype("int64"), place - te.floor(place)
    if method == "linear":
        return [(below, 1 - part), (below + 1, part)]
    distances = {-1: 1 + part, 0: part, 1: 1 - part, 2: 2 - part}
    return [(below + n, _cubic_weight(x, -0.75, n in (0, 1))) for n, x in distances.items()]


def _terms(x: te.Tensor, outer: Sequence[Scalar], taps: Sequence[_Taps]) -> list[Scalar]:
    """The weighted elements around a point. Those outside the image are zeros."""
    terms = []
    for corner in itertools.product(*taps):
        place, weights = zip(*corner, strict=True)
        inside = [te.all(i >= 0, i < n) for i, n in zip(place, shape_of(x)[2:], strict=True)]
        term = x(*outer, *place) * math.prod(weights)
        terms.append(te.if_then_else(te.all(*inside), term, 0))
    return terms


@operator(Kind.OPAQUE)
def grid_sample(
    x: te.Tensor, grid: te.Tensor, method: str, padding: str, aligns_corners: bool
) -> te.Tensor:
    def held(index: Scalar, size: int) -> Scalar:
        if padding == "reflection" and size > 1:
            period = 2 * size - 2 if aligns_corners else 2 * size
            return te.min(index % period, period - int(not aligns_corners) - index % period)
        return index if padding == "zeros" else te.min(te.max(index, 0), size - 1)

    def element(n: Scalar, c: Scalar, *at: Scalar) -> Scalar:
        taps = []
        for axis, size in enumerate(shape_of(x)[2:]):
            unit = grid(n, *at, len(at) - 1 - axis) + 1
            place = unit / 2 * (size - 1) if aligns_corners else (unit * size - 1) / 2
            taps.append([(held(i, size), weight) for i, weight in _taps(place, method)])
        total: Scalar = sum(_terms(x, (n, c), taps))
        return total.astype(x.dtype)

    return compute(shape_of(x)[:2] + shape_of(grid)[1:-1], element, "grid_sample")


@operator(Kind.OPAQUE)
def roi_align(
    x: te.Tensor,
    regions: te.Tensor,
    images: te.Tensor,
    bins: Shape,
    samples: int,
    scale: float,
    is_centred: bool,
    is_max: bool,
) -> te.Tensor:
    def extent(r: Scalar, axis: int) -> tuple[Scalar, Scalar]:
        """The start of a region, and the size of its bins."""
        start, end = (regions(r, k - axis) * scale - 0.5 * is_centred for k in (1, 3))
        return start, (end - start if is_centred else te.max(end - start, 1)) / bins[axis]

    def sample_count(r: Scalar, axis: Scalar) -> Scalar:
        size = te.if_then_else(axis == 0, extent(r, 0)[1], extent(r, 1)[1])
        # An infinite region must not keep the kernel busy for ever.
        return te.min(te.max(te.ceil(size).astype("int32"), 0), 2**16)

    counts = compute((shape_of(regions)[0], 2), sample_count, "samples")

    def element(r: Scalar, c: Scalar, *at: Scalar) -> Scalar:
        sizes = [samples or counts(r, axis) for axis in (0, 1)]
        points, taps, inside = [te.reduce_axis((0, n), "sample") for n in sizes], [], []
        for axis, length in enumerate(shape_of(x)[2:]):
            start, size = extent(r, axis)
            place = start + at[axis] * size + (points[axis] + 0.5) * size / sizes[axis]
            inside += [place >= -1, place <= length]
            taps.append(_taps(te.min(te.max(place, 0), length - 1), "linear"))
        terms, count = _terms(x, (images(r), c), taps), te.max(sizes[0] * sizes[1], 1)
        value = te.if_then_else(te.all(*inside), te.max(*terms) if is_max else sum(terms), 0)
        found = te.max(value, points) if is_max else te.sum(value, points) / count
        return te.if_then_else(sizes[0] * sizes[1] > 0, found, 0).astype(x.dtype)

    return compute((shape_of(regions)[0], shape_of(x)[1], *bins), element, "roi_align")


@operator(Kind.OPAQUE)
def deformable_im2col(x: te.Tensor, offsets: te.Tensor, geometry: tuple[Shape, ...]) -> te.Tensor:
    """(batch, channel, tap, *position), where `offsets` is (batch, group, tap, axis, *position)."""
    window, (batch, groups, count, _, *positions) = Window(*geometry), shape_of(offsets)
    channels = shape_of(x)[1]

    def element(n: Scalar, c: Scalar, tap: Scalar, *at: Scalar) -> Scalar:
        taps = []
        for axis, k in enumerate(unflattened(tap, window.sizes)):
            place = at[axis] * window.strides[axis] + k * window.dilations[axis] - window.pads[axis]
            offset = offsets(n, c // (channels // groups), tap, axis, *at)
            taps.append(_taps(place + offset, "linear"))
        total: Scalar = sum(_terms(x, (n, c), taps))
        return total.astype(x.dtype)

    return compute((batch, channels, count, *positions), element, "deformable_im2col")
