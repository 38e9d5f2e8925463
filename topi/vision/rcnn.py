"""Pooling over regions of images. A region is (image, left, top, right, bottom)."""

from typing import Any

import te
from topi import _checks, _sampling
from topi._checks import Scalar
from topi._indices import compute, widened
from topi.nn._layout import replaced, spatial_axes

__all__ = ["roi_align_nchw", "roi_align_nhwc", "roi_pool_nchw"]

_MODES = {"avg": "avg", b"avg": "avg", 0: "avg", "max": "max", b"max": "max", 1: "max"}
_MOST_SAMPLES = 2**16  # an infinite region must not keep the kernel busy for ever
_FARTHEST = 2.0**24  # the difference of two corners fits an int32


def roi_align_nchw(
    data: te.Tensor,
    rois: te.Tensor,
    pooled_size: Any,
    spatial_scale: Scalar,
    mode: Any = "avg",
    sample_ratio: int = -1,
    aligned: bool = False,
    batch_indices: te.Tensor | None = None,
) -> te.Tensor:
    """For each region, the "avg" or "max" of bilinear samples in each of `pooled_size` bins.

    A bin has `sample_ratio` samples along each axis, or about one for each pixel if that is not
    positive. Corners are multiplied by `spatial_scale`. If `aligned` they then move back by half a
    pixel, and otherwise a region is at least one pixel wide. The mode "max_term" is ONNX's "max":
    the largest of the samples' weighted pixels. With `batch_indices`, `rois` has only the corners.
    """
    arguments = pooled_size, spatial_scale, mode, sample_ratio, aligned, batch_indices
    return _roi_align("NCHW", data, rois, *arguments)


def roi_align_nhwc(
    data: te.Tensor,
    rois: te.Tensor,
    pooled_size: Any,
    spatial_scale: Scalar,
    mode: Any = "avg",
    sample_ratio: int = -1,
    aligned: bool = False,
    batch_indices: te.Tensor | None = None,
) -> te.Tensor:
    """`roi_align_nchw`, with the channels last."""
    arguments = pooled_size, spatial_scale, mode, sample_ratio, aligned, batch_indices
    return _roi_align("NHWC", data, rois, *arguments)


def _image(operator: str, given: Scalar, data: te.Tensor) -> Scalar:
    """The index of a region's image, which must exist even if none of its pixels is read."""
    index, count = widened(given), data.shape[0]
    message = f"topi.{operator} got a region of image {{}}, but there are {{}} images."
    index = te.if_then_else(given >= 0, index, te.min(index, -1))  # a cast would take NaN for 0
    return te.tir.check_index(index, te.all(index >= 0, index < count), message, index, count)


@te.tag_scope("roi_align")
def _roi_align(
    layout: str,
    data: te.Tensor,
    rois: te.Tensor,
    pooled_size: Any,
    spatial_scale: Scalar,
    mode: Any,
    sample_ratio: int,
    aligned: bool,
    images: te.Tensor | None,
) -> te.Tensor:
    name = f"vision.roi_align_{layout.lower()}"
    axes = spatial_axes(name, _checks.floats(name, "data", data), layout)
    rois = _checks.shaped(name, "rois", rois, (None, 5 if images is None else 4))
    count, columns = _checks.shape_of(rois)
    if images is not None:
        _checks.indices(name, "batch_indices", images)
        images = _checks.shaped(name, "batch_indices", images, [count])
    bins = _checks.integers(name, "pooled_size", pooled_size, 2, least=1)
    samples = max(_checks.integer(name, "sample_ratio", sample_ratio), 0)
    mode = _MODES.get(mode, mode) if isinstance(mode, str | bytes | int) else mode
    _checks.one_of(name, "mode", mode, ("avg", "max", "max_term"))
    dtype, lengths = _sampling.working_dtype(data, rois), [data.shape[axis] for axis in axes]
    scale = _checks.scalar_as(name, "spatial_scale", spatial_scale, dtype)

    def extent(r: Scalar, axis: int) -> tuple[Scalar, Scalar]:
        """The start of a region, and the size of its bins."""
        corners = (rois(r, columns - k - axis).astype(dtype) for k in (3, 1))
        start, end = (x * scale - (0.5 if aligned else 0.0) for x in corners)
        return start, (end - start if aligned else te.max(end - start, 1)) / bins[axis]

    def sample_count(r: Scalar, axis: Scalar) -> Scalar:
        size = te.if_then_else(axis == 0, extent(r, 0)[1], extent(r, 1)[1])
        return te.min(te.max(te.ceil(size).astype("int32"), 0), _MOST_SAMPLES)

    counts = compute((count, 2), sample_count, "T_roi_samples")

    def element(r: Scalar, *rest: Scalar) -> Scalar:
        at = _image(name, rois(r, 0) if images is None else images(r), data), *rest
        sizes = [samples or counts(r, axis) for axis in (0, 1)]
        points, taps, inside = [te.reduce_axis((0, n), "sample") for n in sizes], [], []
        for axis, length in enumerate(lengths):
            start, size = extent(r, axis)
            place = start + at[axes[axis]] * size + (points[axis] + 0.5) * size / sizes[axis]
            inside += [place >= -1, place <= length]
            taps.append(_sampling.taps(te.min(te.max(place, 0), length - 1)))
        terms = _sampling.terms(lambda *place: data(*replaced(at, axes, place)), lengths, taps)
        value = te.max(*terms) if mode == "max_term" else sum(terms)
        value, total = te.if_then_else(te.all(*inside), value, 0), sizes[0] * sizes[1]
        found = te.sum(value, points) / te.max(total, 1) if mode == "avg" else te.max(value, points)
        return te.if_then_else(te.all(at[0] >= 0, total > 0), found, 0).astype(data.dtype)

    return compute(replaced(data.shape, [0, *axes], [count, *bins]), element, "T_roi_align")


@te.tag_scope("roi_pool")
def roi_pool_nchw(
    data: te.Tensor, rois: te.Tensor, pooled_size: Any, spatial_scale: Scalar
) -> te.Tensor:
    """For each region, the maximum in each of `pooled_size` bins. An empty bin gives 0.

    Corners are multiplied by `spatial_scale` and rounded, and their pixels belong to the region.
    """
    name = "vision.roi_pool_nchw"
    _, channels, *lengths = _checks.shape_of(_checks.tensor(name, "data", data, 4))
    rois = _checks.shaped(name, "rois", rois, (None, 5))
    bins = _checks.integers(name, "pooled_size", pooled_size, 2, least=1)
    count, dtype = rois.shape[0], _sampling.working_dtype(rois)
    scale = _checks.scalar_as(name, "spatial_scale", spatial_scale, dtype)

    def corner(r: Scalar, column: int) -> Scalar:
        place = te.min(te.max(rois(r, column).astype(dtype) * scale, -_FARTHEST), _FARTHEST)
        return te.trunc(place + te.if_then_else(place < 0, -0.5, 0.5)).astype("int32")

    def edges(axis: int) -> te.Tensor:
        """Where each bin starts, and how many pixels it has."""

        def element(r: Scalar, i: Scalar, is_count: Scalar) -> Scalar:
            first = corner(r, 2 - axis)
            size = te.max(corner(r, 4 - axis) - first + 1, 1).astype("float32") / bins[axis]
            start, end = (
                te.min(te.max(edge.astype("int32") + first, 0), lengths[axis])
                for edge in (te.floor(size * i), te.ceil(size * (i + 1)))
            )
            return te.if_then_else(is_count == 1, end - start, start)

        return compute((count, bins[axis], 2), element, "T_roi_edges")

    rows, columns = edges(0), edges(1)

    def element(r: Scalar, c: Scalar, i: Scalar, j: Scalar) -> Scalar:
        height, width = rows(r, i, 1), columns(r, j, 1)
        down, across = te.reduce_axis((0, height), "down"), te.reduce_axis((0, width), "across")
        image = _image(name, rois(r, 0), data)
        pixel = data(image, c, rows(r, i, 0) + down, columns(r, j, 0) + across)
        largest = te.max(pixel, [down, across])
        return te.if_then_else(
            te.all(image >= 0, height * width > 0), largest, te.const(0, data.dtype)
        )

    return compute((count, channels, *bins), element, "T_roi_pool")
