"""Operators that interpolate between the pixels of an image."""

import itertools
import math
from collections.abc import Sequence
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


@operator(Kind.INJECTIVE)
def resize(
    x: te.Tensor, sizes: Shape, method: str, coordinates: str, rounding: str, cubic_alpha: float
) -> te.Tensor:
    """Of the axes after the first two, where the scales are the ratios of the sizes."""
    layout = "NC" + "DHW"[-len(sizes) :]
    return topi.nn.resize(x, sizes, None, layout, method, coordinates, rounding, cubic_alpha)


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


def cubic_weight(distance: Any, alpha: float, is_near: bool) -> Any:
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
    return [(below + n, cubic_weight(x, -0.75, n in (0, 1))) for n, x in distances.items()]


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
