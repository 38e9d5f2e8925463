"""Operators that read images at coordinates which a tensor holds."""

import itertools
import math
from collections.abc import Sequence

import te
from te.frontend.graph import operators
from te.frontend.graph.ir import Kind, Shape, Value, operator
from te.frontend.onnx.converters.elements import Scalar, compute, shape_of, unflattened
from te.frontend.onnx.converters.resizing import cubic_weight
from te.frontend.onnx.converters.windows import Window, declared_window
from te.frontend.onnx.operation import Operation, converter

_Taps = list[tuple[Scalar, Scalar]]  # indices on one axis, with their weights
_METHODS = {"bilinear": "linear", "bicubic": "cubic"}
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


@converter(
    "GridSample",
    mode=("nearest", *_METHODS, *_METHODS.values()),
    padding_mode=("zeros", "border", "reflection"),
)
def _grid_sample(op: Operation) -> Value:
    (x, grid), method = op.inputs(), _METHODS.get(op["mode"], op["mode"])
    fits = x.ndim == grid.ndim >= 3 and grid.shape[:: x.ndim - 1] == (x.shape[0], x.ndim - 2)
    op.require(fits, "the grid does not fit the input")
    options = {"padding": op["padding_mode"], "aligns_corners": bool(op["align_corners"])}
    if x.dtype == "float64" or not (x.is_float or method == "nearest"):
        grid = op.cast(grid, "float64")  # the weights need as many digits as the elements
    return op.call(grid_sample, x, grid, method=method, **options)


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


@converter(
    "RoiAlign",
    mode=("avg", "max"),
    coordinate_transformation_mode=("half_pixel", "output_half_pixel"),
)
def _roi_align(op: Operation) -> Value:
    x, regions, images = op.inputs()
    fits = x.ndim == 4 and images.ndim == 1 and regions.shape == (images.size, 4)
    op.require(fits, "it takes images, and four ends and an index for each region")
    return op.call(
        roi_align,
        *op.inputs(),
        bins=(op["output_height"], op["output_width"]),
        samples=max(op["sampling_ratio"], 0),
        scale=op["spatial_scale"],
        is_centred=op["coordinate_transformation_mode"] == "half_pixel",
        is_max=op["mode"] == "max",
    )


@operator(Kind.OPAQUE)
def deformed_patches(x: te.Tensor, offsets: te.Tensor, geometry: tuple[Shape, ...]) -> te.Tensor:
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

    return compute((batch, channels, count, *positions), element, "deformed_patches")


@converter("DeformConv")
def _deformable_conv(op: Operation) -> Value:
    x, weight, offsets, bias, mask = *map(op.input, range(3)), op.optional(3), op.optional(4)
    (batch, channels, *lengths), (filters, depth, *sizes) = x.shape, weight.shape
    groups, sets, rank, count = op["group"], op["offset_group"], len(lengths), math.prod(sizes)
    window = declared_window(op, sizes, rank)
    positions = window.positions(lengths)
    op.require(list(op["kernel_shape"] or sizes) == sizes, "kernel_shape is not that of W")
    op.require(channels == depth * groups and channels % sets == 0, "the channels do not fit")
    op.require(offsets.shape == (batch, sets * count * rank, *positions), "the offsets do not fit")
    offsets, area = (
        op.reshape(offsets, (batch, sets, count, rank, *positions)),
        math.prod(positions),
    )
    patches = op.call(deformed_patches, x, offsets, geometry=window)
    if mask is not None:
        patches = op.reshape(patches, (batch, sets, channels // sets, count, area))
        patches = op.call(
            operators.multiply, patches, op.reshape(mask, (batch, sets, 1, count, area))
        )
    rows = op.reshape(weight, (groups, filters // groups, depth * count))
    found = op.matmul(rows, op.reshape(patches, (batch, groups, depth * count, area)))
    found = op.reshape(found, (batch, filters, *positions))
    return found if bias is None else op.call(operators.add, found, op.along(bias, 1, found))
