"""NumPy versions of the operators that sample images."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from topi import _checks
from topi.testing._references import Array


def _taps(place: Array, method: str, alpha: float) -> list[tuple[Array, Any]]:
    """Indices, each with its weight."""
    if method == "nearest":
        return [(np.rint(place), 1)]
    below = np.floor(place)
    if method == "linear":
        return [(i, 1 - abs(place - i)) for i in (below, below + 1)]

    def weight(x: Array) -> Array:
        near = np.polyval([alpha + 2, -alpha - 3, 0, 1], x)
        return np.where(x <= 1, near, alpha * np.polyval([1, -5, 8, -4], x))

    return [(below + n, weight(abs(place - below - n))) for n in range(-1, 3)]


def interpolated(
    image: Array,
    places: Any,
    method: str = "linear",
    held: Callable[[Array, int], Array] = lambda index, size: index,
    alpha: float = -0.75,
) -> Array:
    """(C, ...) at an array of coordinates for each axis. Outside are zeros, after `held`."""
    total, sizes = np.zeros(()), image.shape[1:]
    for corner in itertools.product(*(_taps(x.astype("float64"), method, alpha) for x in places)):
        given, weights = zip(*corner, strict=True)
        indices = [held(i.astype("int64"), n) for i, n in zip(given, sizes, strict=True)]
        inside = math.prod((i >= 0) & (i < n) for i, n in zip(indices, sizes, strict=True))
        near: list[Any] = list(map(_clamped, indices, sizes))
        pixels = image[:, *near].astype("float64")
        total = total + np.where(inside, pixels * math.prod(weights), 0)
    return total


def _clamped(index: Array, size: int) -> Array:
    return np.clip(index, 0, size - 1)


def _channels_first(data: Array, layout: str) -> tuple[Array, Array]:
    """`data` as (N, C, ...), and the order of axes that undoes it."""
    order = [layout.index(x) for x in "NCDHW" if x in layout]
    return data.transpose(order), np.argsort(order)


def affine_grid_python(data: Array, target_shape: Sequence[int]) -> Array:
    """The grid (N, 2, H, W) of `data[n] @ (x, y, 1)`, where x and y run from -1 to 1."""
    lines = [np.linspace(-1, 1, n) if n > 1 else np.zeros(1) for n in target_shape]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(target_shape)])
    return np.tensordot(data, points, 1).astype(data.dtype)


def grid_sample_python(
    data: Array,
    grid: Array,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Array:
    """`data` at the coordinates `grid[n, :, ...]`, which run from -1 to 1, x first."""

    def held(index: Array, size: int) -> Array:
        if padding_mode != "reflection":
            return _clamped(index, size) if padding_mode == "border" else index
        back = np.arange(size)[::-1]
        period = np.concatenate([np.arange(size), back[1:-1] if align_corners else back])
        return np.take(period, index, mode="wrap")

    images, undo = _channels_first(data, layout)
    sizes = np.reshape(images.shape[2:], (-1, *[1] * (grid.ndim - 2)))
    units = (grid[:, ::-1].astype("float64") + 1) / 2
    places = units * (sizes - 1) if align_corners else units * sizes - 0.5
    pairs = zip(images, places, strict=True)
    found = [interpolated(*pair, method.removeprefix("bi"), held) for pair in pairs]
    return np.stack(found).transpose(undo).astype(data.dtype)


def resize2d_python(
    data: Array,
    scale: Sequence[float],
    layout: str | None = None,
    method: str = "linear",
    coordinate_transformation_mode: str = "align_corners",
) -> Array:
    """`topi.image.resize2d` to `round(size * scale)`, for any number of spatial axes."""
    images, undo = _channels_first(data, layout or "NC" + "DHW"[-len(scale) :])
    mode, lines = coordinate_transformation_mode, []
    modes = "align_corners", "asymmetric", "half_pixel"
    _checks.one_of("testing.resize2d_python", "coordinate_transformation_mode", mode, modes)
    for n, ratio in zip(images.shape[2:], scale, strict=True):
        m = round(n * ratio)
        i, half = np.arange(m), 0.5 * (mode == "half_pixel")
        line = i * (n - 1) / max(m - 1, 1) if mode == modes[0] else (i + half) * n / m - half
        is_nearest = method == "nearest_neighbor"
        lines.append(np.floor(line + 0.5 * (mode == modes[0])) if is_nearest else line)
    places, kind = np.meshgrid(*lines, indexing="ij"), method.removesuffix("_neighbor")
    found = [interpolated(image, places, kind, _clamped, -0.5) for image in images]
    return np.stack(found).transpose(undo).astype(data.dtype)


resize1d_python = resize3d_python = resize2d_python


def roi_align_nchw_python(
    a_np: Array,
    rois_np: Array,
    pooled_size: Any,
    spatial_scale: float,
    sample_ratio: int,
    mode: Any = b"avg",
    aligned: bool = False,
) -> Array:
    """For each region, the "avg" or "max" of bilinear samples in each of `pooled_size` bins."""
    bins = _checks.integers("testing.roi_align_nchw_python", "pooled_size", pooled_size, 2, 1)
    _checks.one_of(
        "testing.roi_align_nchw_python", "mode", mode, ("avg", "max", b"avg", b"max", 0, 1)
    )
    reduce = np.max if mode in ("max", b"max", 1) else np.mean
    out = np.zeros((len(rois_np), a_np.shape[1], *bins), a_np.dtype)
    for pooled, region in zip(out, rois_np, strict=True):
        start, end = (region[k : k - 2 : -1] * spatial_scale - 0.5 * aligned for k in (2, 4))
        sizes = (end - start if aligned else np.maximum(end - start, 1)) / np.array(
            bins, start.dtype
        )
        counts = [sample_ratio if sample_ratio > 0 else math.ceil(size) for size in sizes]
        if min(counts) > 0:
            steps = [
                (np.arange(n * count) + 0.5) / count for n, count in zip(bins, counts, strict=True)
            ]
            y, x = np.meshgrid(*(start[k] + steps[k] * sizes[k] for k in (0, 1)), indexing="ij")
            inside = (y >= -1) & (y <= a_np.shape[2]) & (x >= -1) & (x <= a_np.shape[3])
            samples = np.where(inside, interpolated(a_np[int(region[0])], (y, x), held=_clamped), 0)
            pooled[...] = reduce(
                samples.reshape(-1, bins[0], counts[0], bins[1], counts[1]), (2, 4)
            )
    return out


def roi_align_nhwc_python(
    a_np: Array,
    rois_np: Array,
    pooled_size: Any,
    spatial_scale: float,
    sample_ratio: int,
    mode: Any = b"avg",
    aligned: bool = False,
) -> Array:
    """`roi_align_nchw_python`, with the channels last."""
    options = pooled_size, spatial_scale, sample_ratio, mode, aligned
    return np.moveaxis(roi_align_nchw_python(np.moveaxis(a_np, 3, 1), rois_np, *options), 1, 3)


def roi_pool_nchw_python(
    a_np: Array, rois_np: Array, pooled_size: Any, spatial_scale: float
) -> Array:
    """For each region, the maximum in each of `pooled_size` bins, or 0 if that is empty."""
    bins = _checks.integers("testing.roi_pool_nchw_python", "pooled_size", pooled_size, 2, 1)
    out = np.zeros((len(rois_np), a_np.shape[1], *bins), a_np.dtype)

    def spans(first: int, last: int, count: int) -> list[slice]:
        edges = np.float32(max(last - first + 1, 1)) / count * np.arange(count + 1, dtype="float32")
        ends = ((math.floor(a), math.ceil(b)) for a, b in itertools.pairwise(edges))
        return [slice(max(first + a, 0), max(first + b, 0)) for a, b in ends]

    for pooled, region in zip(out, rois_np, strict=True):
        left, top, right, bottom = (
            int(x + math.copysign(0.5, x)) for x in region[1:] * spatial_scale
        )
        rows, columns = spans(top, bottom, bins[0]), spans(left, right, bins[1])
        for i, j in np.ndindex(*bins):
            if (pixels := a_np[int(region[0]), :, rows[i], columns[j]]).size:
                pooled[:, i, j] = pixels.max((1, 2))
    return out
