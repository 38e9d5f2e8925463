"""Deformable convolutions, whose taps move by offsets that a tensor holds.

The moved taps are interpolated once into patches, and then all filters multiply those.
"""

import math
from typing import Any

import te
from topi import _checks as checks
from topi import _sampling
from topi._indices import compute, unflattened
from topi._operators.reshaping import reshape, transpose
from topi.nn._layout import sizes_per_axis
from topi.nn._precision import product_dtype, sum_of_products
from topi.nn._window import check_fit, make_windows


def deformable_im2col(
    data: te.Tensor,
    offset: te.Tensor,
    kernel_size: Any,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    deformable_groups: int = 1,
) -> te.Tensor:
    """The patches (N, C, tap, *position) of `data`, which is (N, C, ...), read at moved taps.

    `offset` is (N, deformable_groups * taps * spatial axes, *position), and its channels count in
    that order. Each group moves an equal share of the channels. Taps are interpolated linearly,
    with zeros around the image.
    """
    arguments = kernel_size, strides, padding, dilation, deformable_groups
    return _patches("nn.deformable_im2col", data, offset, *arguments)


def deformable_conv2d_nchw(
    data: te.Tensor,
    offset: te.Tensor,
    kernel: te.Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    deformable_groups: int,
    groups: int,
    out_dtype: Any = None,
) -> te.Tensor:
    """`group_conv2d_nchw`, with its taps moved as in `deformable_im2col`."""
    arguments = strides, padding, dilation, deformable_groups, groups, out_dtype
    return _convolve("nn.deformable_conv2d_nchw", data, offset, kernel, *arguments)


def deformable_conv2d_nhwc(
    data: te.Tensor,
    offset: te.Tensor,
    kernel: te.Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    deformable_groups: int,
    groups: int,
    out_dtype: Any = None,
) -> te.Tensor:
    """`deformable_conv2d_nchw`, with channels last in `data` and `offset`, and an HWIO kernel."""
    operator = "nn.deformable_conv2d_nhwc"
    data = transpose(checks.tensor(operator, "data", data, 4), (0, 3, 1, 2))
    offset = transpose(checks.tensor(operator, "offset", offset, 4), (0, 3, 1, 2))
    kernel = transpose(checks.tensor(operator, "kernel", kernel, 4), (3, 2, 0, 1))
    arguments = strides, padding, dilation, deformable_groups, groups, out_dtype
    return transpose(_convolve(operator, data, offset, kernel, *arguments), (0, 2, 3, 1))


def _share(operator: str, argument: str, groups: Any, channels: checks.Size) -> checks.Size:
    """The channels of one group."""
    count = checks.integer(operator, argument, groups, least=1)
    if count > 1 and checks.fixed(channels % count) != 0:
        raise checks.error(
            operator, f"{argument} is {count}, which must divide {channels} channels"
        )
    return channels // count


def _patches(
    operator: str,
    data: te.Tensor,
    offset: te.Tensor,
    kernel_size: Any,
    strides: Any,
    padding: Any,
    dilation: Any,
    deformable_groups: int,
) -> te.Tensor:
    if checks.floats(operator, "data", data).ndim < 3:
        raise checks.error(operator, f"data must be (N, C, ...), but has shape {data.shape}")
    batch, channels, *lengths = checks.shape_of(data)
    extents = sizes_per_axis(operator, "kernel_size", kernel_size, len(lengths))
    windows = make_windows(operator, lengths, extents, strides, dilation, padding)
    check_fit(operator, windows)
    share = _share(operator, "deformable_groups", deformable_groups, channels)
    count, positions = math.prod(extents), [window.positions for window in windows]
    wanted = batch, deformable_groups * count * len(lengths), *positions
    offset = checks.shaped(operator, "offset", checks.floats(operator, "offset", offset), wanted)
    dtype = _sampling.working_dtype(data, offset)

    def element(n: Any, c: Any, tap: Any, *at: Any) -> Any:
        group, axes = c // share if deformable_groups > 1 else 0, []
        for axis, (window, k) in enumerate(zip(windows, unflattened(tap, extents), strict=True)):
            moved = offset(n, (group * count + tap) * len(lengths) + axis, *at).astype(dtype)
            axes.append(_sampling.taps(window.index(at[axis], k) - window.before + moved))
        total: Any = sum(_sampling.terms(lambda *place: data(n, c, *place), lengths, axes))
        return total.astype(data.dtype)

    return compute((batch, channels, count, *positions), element, "T_deformable_im2col")


def _convolve(
    operator: str,
    data: te.Tensor,
    offset: te.Tensor,
    kernel: te.Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    deformable_groups: int,
    groups: int,
    out_dtype: Any,
) -> te.Tensor:
    filters, depth, *extents = checks.shape_of(checks.tensor(operator, "kernel", kernel, 4))
    share = _share(operator, "groups", groups, filters)
    data = checks.shaped(operator, "data", data, (None, depth * groups, None, None))
    dtype = product_dtype(operator, out_dtype, data, kernel)
    patches = _patches(
        operator, data, offset, extents, strides, padding, dilation, deformable_groups
    )
    batch, _, count, *positions = checks.shape_of(patches)
    rows = reshape(kernel, (groups, share, depth * count))
    columns = reshape(patches, (batch, groups, depth * count, math.prod(positions)))
    k = te.reduce_axis((0, depth * count), "k")

    def element(n: Any, group: Any, f: Any, position: Any) -> Any:
        return sum_of_products(rows(group, f, k), columns(n, group, k, position), k, dtype)

    with te.tag_scope("deformable_conv2d"):
        product = compute((batch, groups, share, columns.shape[3]), element, "T_deformable_conv2d")
    return reshape(product, (batch, filters, *positions))
