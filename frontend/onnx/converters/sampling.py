"""Operators that read images at coordinates which a tensor holds."""

import math

from te.frontend.onnx.converters.windows import declared_window
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value

_METHODS = {"linear": "bilinear", "cubic": "bicubic"}


@converter(
    "GridSample",
    mode=("nearest", *_METHODS, *_METHODS.values()),
    padding_mode=("zeros", "border", "reflection"),
)
def _grid_sample(op: Operation) -> Value:
    (x, grid), method = op.inputs(), _METHODS.get(op["mode"], op["mode"])
    problem = "the grid does not fit the input"
    op.require(x.ndim == grid.ndim >= 3, problem)
    op.require_same(grid.shape[:: x.ndim - 1], (x.shape[0], x.ndim - 2), problem)
    options = {"padding": op["padding_mode"], "aligns_corners": bool(op["align_corners"])}
    if x.dtype == "float64" or not (x.is_float or method == "nearest"):
        grid = op.cast(grid, "float64")  # the weights need as many digits as the elements
    return op.call(ops.grid_sample, x, grid, method=method, **options)


@converter(
    "RoiAlign",
    mode=("avg", "max"),
    coordinate_transformation_mode=("half_pixel", "output_half_pixel"),
)
def _roi_align(op: Operation) -> Value:
    x, regions, images = op.inputs()
    problem = "it takes images, and four ends and an index for each region"
    op.require(x.ndim == 4 and images.ndim == 1, problem)
    op.require_same(regions.shape, (images.size, 4), problem)
    return op.call(
        ops.roi_align,
        *op.inputs(),
        pooled_size=(op["output_height"], op["output_width"]),
        spatial_scale=op["spatial_scale"],
        mode="max_term" if op["mode"] == "max" else "avg",
        sample_ratio=op["sampling_ratio"],
        aligned=op["coordinate_transformation_mode"] == "half_pixel",
    )


@converter("MaxRoiPool")
def _max_roi_pool(op: Operation) -> Value:
    (x, regions), bins = op.inputs(), op["pooled_shape"]
    op.require(x.ndim == 4, "it takes images")
    op.require_same(regions.shape[1:], (5,), "it takes regions of five numbers")
    op.require(len(bins) == 2 and min(bins) > 0, f"pooled_shape is {list(bins)}")
    return op.call(ops.roi_pool, x, regions, pooled_size=bins, spatial_scale=op["spatial_scale"])


@converter("DeformConv")
def _deformable_conv(op: Operation) -> Value:
    x, weight, offsets, bias, mask = *map(op.input, range(3)), op.optional(3), op.optional(4)
    (batch, channels, *lengths), (filters, depth, *sizes) = x.shape, weight.shape
    groups, sets, rank, count = op["group"], op["offset_group"], len(lengths), math.prod(sizes)
    window = declared_window(op, sizes, rank)
    positions = window.positions(lengths)
    op.require(list(op["kernel_shape"] or sizes) == sizes, "kernel_shape is not that of W")
    op.require(channels == depth * groups and channels % sets == 0, "the channels do not fit")
    op.require_same(
        offsets.shape, (batch, sets * count * rank, *positions), "the offsets do not fit"
    )
    geometry = dict(zip(("kernel_size", "strides", "dilation", "padding"), window, strict=True))
    patches = op.call(ops.deformable_im2col, x, offsets, deformable_groups=sets, **geometry)
    area = math.prod(positions)
    if mask is not None:
        patches = op.reshape(patches, (batch, sets, channels // sets, count, area))
        patches = op.call(ops.multiply, patches, op.reshape(mask, (batch, sets, 1, count, area)))
    rows = op.reshape(weight, (groups, filters // groups, depth * count))
    found = op.matmul(rows, op.reshape(patches, (batch, groups, depth * count, area)))
    found = op.reshape(found, (batch, filters, *positions))
    return found if bias is None else op.call(ops.add, found, op.along(bias, 1, found))
