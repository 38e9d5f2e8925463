"""Convolutions in one, two and three dimensions.

As in every framework, they are correlations: the filter is not flipped. A stride or a dilation is
one number, or one for each spatial axis. A padding is one number, one for each axis, all the
leading amounts and then all the trailing ones, "VALID" or "SAME". The first input of each result
is its padding stage.
"""

from typing import Any

import te
from topi.nn.convolution._convolve import convolve


def conv1d(
    data: te.Tensor,
    kernel: te.Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> te.Tensor:
    """`out[n, f, x] = sum(padded[n, c, x * stride + r * dilation] * kernel[f, c, r])`.

    `kernel_layout` defaults to "OIW" for "NCW", and otherwise to "WIO". `groups` is as in
    `group_conv2d_nchw`.
    """
    return convolve(
        "nn.conv1d",
        data,
        kernel,
        strides,
        padding,
        dilation,
        rank=1,
        data_layout=data_layout,
        kernel_layout=kernel_layout,
        groups=groups,
        out_dtype=out_dtype,
    )


def conv2d(
    input: te.Tensor,
    filter: te.Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> te.Tensor:
    """The formula of `conv2d_nchw`, in any layout.

    `kernel_layout` defaults to "OIHW" for "NCHW", and otherwise to "HWIO".
    """
    return convolve(
        "nn.conv2d",
        input,
        filter,
        strides,
        padding,
        dilation,
        rank=2,
        data_layout=data_layout,
        kernel_layout=kernel_layout,
        out_dtype=out_dtype,
    )


def conv2d_nchw(
    Input: te.Tensor,
    Filter: te.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any = None,
) -> te.Tensor:
    """`out[n, f, y, x] = sum(padded[n, c, y * s + ry * d, x * s + rx * d] * Filter[f, c, ry, rx])`.

    `s` is the stride and `d` the dilation. The operands are converted to `out_dtype` before they
    are multiplied, so "int32" gives the exact result for 8-bit integers.
    """
    return convolve(
        "nn.conv2d_nchw",
        Input,
        Filter,
        stride,
        padding,
        dilation,
        rank=2,
        data_layout="NCHW",
        out_dtype=out_dtype,
    )


def conv2d_nhwc(
    Input: te.Tensor,
    Filter: te.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any = None,
) -> te.Tensor:
    """`out[n, y, x, f] = sum(padded[n, y * s + ry * d, x * s + rx * d, c] * Filter[ry, rx, c, f])`.

    `s` is the stride and `d` the dilation.
    """
    return convolve(
        "nn.conv2d_nhwc",
        Input,
        Filter,
        stride,
        padding,
        dilation,
        rank=2,
        data_layout="NHWC",
        out_dtype=out_dtype,
    )


def conv2d_hwcn(
    Input: te.Tensor,
    Filter: te.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any = None,
) -> te.Tensor:
    """`out[y, x, f, n] = sum(padded[y * s + ry * d, x * s + rx * d, c, n] * Filter[ry, rx, c, f])`.

    `s` is the stride and `d` the dilation.
    """
    return convolve(
        "nn.conv2d_hwcn",
        Input,
        Filter,
        stride,
        padding,
        dilation,
        rank=2,
        data_layout="HWCN",
        out_dtype=out_dtype,
    )


def group_conv2d_nchw(
    Input: te.Tensor,
    Filter: te.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    out_dtype: Any = None,
) -> te.Tensor:
    """`conv2d_nchw` of each of `groups` equal parts of the input and output channels.

    `Filter` has shape (F, C / groups, height, width), and output channel `f` reads the input
    channels from `f // (F / groups) * (C / groups)` on.
    """
    return convolve(
        "nn.group_conv2d_nchw",
        Input,
        Filter,
        stride,
        padding,
        dilation,
        rank=2,
        data_layout="NCHW",
        groups=groups,
        tag="group_conv2d_nchw",
        out_dtype=out_dtype,
    )


def depthwise_conv2d_nchw(
    Input: te.Tensor,
    Filter: te.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any = None,
) -> te.Tensor:
    """Each channel convolved with `M` filters of its own, from `Filter` of shape (C, M, H, W).

    `out[n, c * M + m, y, x] = sum(padded[n, c, y * s + i * d, x * s + j * d] * Filter[c, m, i, j])`
    with the stride `s` and the dilation `d`.
    """
    return convolve(
        "nn.depthwise_conv2d_nchw",
        Input,
        Filter,
        stride,
        padding,
        dilation,
        rank=2,
        data_layout="NCHW",
        kernel_layout="IOHW",
        depthwise=True,
        tag="depthwise_conv2d_nchw",
        out_dtype=out_dtype,
    )


def conv3d(
    input: te.Tensor,
    filter: te.Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    groups: int = 1,
    data_layout: str = "NCDHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> te.Tensor:
    """The formula of `conv3d_ncdhw`, in any layout.

    `kernel_layout` defaults to "OIDHW" for "NCDHW", and otherwise to "DHWIO".
    """
    return convolve(
        "nn.conv3d",
        input,
        filter,
        strides,
        padding,
        dilation,
        rank=3,
        data_layout=data_layout,
        kernel_layout=kernel_layout,
        groups=groups,
        out_dtype=out_dtype,
    )


def conv3d_ncdhw(
    Input: te.Tensor,
    Filter: te.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int = 1,
    out_dtype: Any = None,
) -> te.Tensor:
    """`out[n, f, *p] = sum(padded[n, c, *(p * stride + r * dilation)] * Filter[f, c, *r])`.

    `p` and `r` run over depth, height and width. `groups` is as in `group_conv2d_nchw`.
    """
    return convolve(
        "nn.conv3d_ncdhw",
        Input,
        Filter,
        stride,
        padding,
        dilation,
        rank=3,
        data_layout="NCDHW",
        groups=groups,
        out_dtype=out_dtype,
    )


def conv3d_ndhwc(
    Input: te.Tensor,
    Filter: te.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int = 1,
    out_dtype: Any = None,
) -> te.Tensor:
    """`out[n, *p, f] = sum(padded[n, *(p * stride + r * dilation), c] * Filter[*r, c, f])`.

    `p` and `r` run over depth, height and width. `groups` is as in `group_conv2d_nchw`.
    """
    return convolve(
        "nn.conv3d_ndhwc",
        Input,
        Filter,
        stride,
        padding,
        dilation,
        rank=3,
        data_layout="NDHWC",
        groups=groups,
        out_dtype=out_dtype,
    )


def depthwise_conv2d_nhwc(
    Input: te.Tensor,
    Filter: te.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any = None,
) -> te.Tensor:
    """As `depthwise_conv2d_nchw`, with a `Filter` of shape (H, W, C, M)."""
    name = "depthwise_conv2d_nhwc"
    operands = Input, Filter, stride, padding, dilation
    options = {"data_layout": "NHWC", "kernel_layout": "HWIO", "out_dtype": out_dtype}
    return convolve(f"nn.{name}", *operands, rank=2, depthwise=True, tag=name, **options)


def conv1d_ncw(
    data: te.Tensor,
    kernel: te.Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    out_dtype: Any = None,
) -> te.Tensor:
    """`conv1d` of NCW data and an OIW kernel."""
    operands = data, kernel, strides, padding, dilation
    return convolve("nn.conv1d_ncw", *operands, rank=1, data_layout="NCW", out_dtype=out_dtype)


def conv1d_nwc(
    data: te.Tensor,
    kernel: te.Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    out_dtype: Any = None,
) -> te.Tensor:
    """`conv1d` of NWC data and a WIO kernel."""
    operands = data, kernel, strides, padding, dilation
    return convolve("nn.conv1d_nwc", *operands, rank=1, data_layout="NWC", out_dtype=out_dtype)


def group_conv1d_ncw(
    Input: te.Tensor,
    Filter: te.Tensor,
    stride: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    out_dtype: Any = None,
) -> te.Tensor:
    """`conv1d_ncw`, with `groups` as in `group_conv2d_nchw`."""
    operands = "nn.group_conv1d_ncw", Input, Filter, stride, padding, dilation
    return convolve(*operands, rank=1, data_layout="NCW", groups=groups, out_dtype=out_dtype)


def group_conv1d_nwc(
    Input: te.Tensor,
    Filter: te.Tensor,
    stride: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    out_dtype: Any = None,
) -> te.Tensor:
    """`conv1d_nwc`, with `groups` as in `group_conv2d_nchw`."""
    operands = "nn.group_conv1d_nwc", Input, Filter, stride, padding, dilation
    return convolve(*operands, rank=1, data_layout="NWC", groups=groups, out_dtype=out_dtype)


def group_conv2d_nhwc(
    Input: te.Tensor,
    Filter: te.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    out_dtype: Any = None,
) -> te.Tensor:
    """`conv2d_nhwc`, with `groups` as in `group_conv2d_nchw`."""
    operands = "nn.group_conv2d_nhwc", Input, Filter, stride, padding, dilation
    return convolve(*operands, rank=2, data_layout="NHWC", groups=groups, out_dtype=out_dtype)
