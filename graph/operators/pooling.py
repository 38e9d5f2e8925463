"""Pooling over windows, and over regions of an image that a tensor holds."""

import math
from collections.abc import Sequence
from typing import Any

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import Scalar, Window, compute, flattened, shape_of, unflattened


@operator(Kind.CONTRACTION)
def pool(
    x: te.Tensor,
    kind: str,
    window: Shape,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    ceil_mode: bool,
    counts_padding: bool,
    layout: str = "",
) -> te.Tensor:
    """The "max" or "avg" over windows, by default of (batch, channels, ...). See `conv`."""
    function = {1: topi.nn.pool1d, 2: topi.nn.pool2d, 3: topi.nn.pool3d}.get(len(window))
    if function is None:
        raise te.DefinitionError(f"pool: a window has 1 to 3 dimensions, not {len(window)}.")
    layout = layout or "NC" + "DHW"[-len(window) :]
    # One axis at a time takes fewer operations where windows overlap, and fewer strided loads.
    # An average counts its taps and divides for each axis, so it must save half of them.
    rank, dtype, is_wide = len(window), x.dtype, x.dtype in ("float32", "float64")
    pays = kind == "max" or (is_wide and math.prod(window) >= 2 * sum(window))
    overlaps = any(
        n > step * (1 + layout.endswith("C")) for n, step in zip(window, strides, strict=True)
    )
    for axes in [[n] for n in range(rank)] if pays and overlaps else [list(range(rank))]:

        def own(values: Shape, otherwise: int, axes: list[int] = axes) -> list[Any]:
            return [value if n % rank in axes else otherwise for n, value in enumerate(values)]

        geometry = own(window, 1), own(strides, 1), own(dilations, 1), own(pads, 0)
        x = function(x, *geometry, kind, ceil_mode, layout, counts_padding)
    return x if x.dtype == dtype else topi.cast(x, dtype)  # 4 bits are compared in 8


def _taps(window: Window, at: Sequence[Scalar], lengths: Sequence[int]) -> tuple[Any, Any, Scalar]:
    """The axes that run over a window, the place that they stand for, and whether that exists."""
    taps = [te.reduce_axis((0, size), "tap") for size in window.sizes]
    parts = zip(at, window.strides, taps, window.dilations, window.pads, strict=False)
    place = [i * stride + tap * step - before for i, stride, tap, step, before in parts]
    inside = [te.all(i >= 0, i < size) for i, size in zip(place, lengths, strict=True)]
    return taps, place, te.all(*inside)


@operator(Kind.CONTRACTION)
def adaptive_average_pool(x: te.Tensor, lengths: Shape) -> te.Tensor:
    return topi.nn.adaptive_pool(x, lengths, "avg")


@operator(Kind.OPAQUE)
def max_pool_places(x: te.Tensor, largest: te.Tensor, geometry: tuple[Shape, ...]) -> te.Tensor:
    """The position in its channel of the first element of each window that is its `largest`."""
    window, lengths = Window(*geometry), shape_of(x)[2:]

    def first(n: Scalar, c: Scalar, *at: Scalar) -> Scalar:
        taps, place, is_inside = _taps(window, at, lengths)
        value = x(n, c, *place)
        wins = te.all(is_inside, te.any(value == largest(n, c, *at), te.isnan(value)))
        return te.min(flattened(place, lengths).astype("int64"), taps, where=wins)

    return compute(shape_of(largest), first, "first")


@operator(Kind.OPAQUE)
def max_pool_indices(
    x: te.Tensor, largest: te.Tensor, geometry: tuple[Shape, ...], is_column_major: bool
) -> te.Tensor:
    """As `max_pool_places`, but counted through all of `x`."""
    places, (_, channels, *lengths) = max_pool_places.define(x, largest, geometry), shape_of(x)

    def element(n: Scalar, c: Scalar, *at: Scalar) -> Scalar:
        place = places(n, c, *at)
        if is_column_major:
            place = flattened(unflattened(place, lengths)[::-1], lengths[::-1])
        return (n * channels + c).astype("int64") * math.prod(lengths) + place

    return compute(shape_of(largest), element, "max_pool_indices")


@operator(Kind.OPAQUE)
def lp_pool(x: te.Tensor, largest: te.Tensor, geometry: tuple[Shape, ...], p: float) -> te.Tensor:
    """The norm of each window of magnitudes. In units of its `largest`, no power overflows."""
    window = Window(*geometry)

    def element(n: Scalar, c: Scalar, *at: Scalar) -> Scalar:
        taps, place, is_inside = _taps(window, at, shape_of(x)[2:])
        top = largest(n, c, *at)
        unit = te.if_then_else(te.all(top > 0, te.isfinite(top)), top, 1)
        total = te.sum(_power(x(n, c, *place) / unit, p), taps, where=is_inside)
        return _power(total, 1 / p) * unit

    return compute(shape_of(largest), element, "lp_pool")


def _power(x: Scalar, p: float) -> Scalar:
    return x if p == 1 else x * x if p == 2 else te.sqrt(x) if p == 0.5 else te.power(x, p)


roi_pool = operator(Kind.OPAQUE)(topi.vision.roi_pool_nchw)


@operator(Kind.OPAQUE)
def roi_align(x: te.Tensor, regions: te.Tensor, images: te.Tensor, **options: Any) -> te.Tensor:
    return topi.vision.roi_align_nchw(x, regions, batch_indices=images, **options)
