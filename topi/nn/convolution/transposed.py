"""Transposed convolutions.

Results that are a stride apart form a phase, and each phase is an ordinary convolution. Zeros pad
the input, and the filter where the stride does not divide it. They turn an infinity to NaN, so a
result that is not finite is summed again, from just the terms that it has.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import te
from topi import _checks as checks
from topi.nn._layout import spatial_letters
from topi.nn._window import Window, make_windows
from topi.nn.convolution._convolve import convolve
from topi.nn.convolution._fallback import differentiate_as, with_fallback


def conv_transpose(
    data: te.Tensor,
    kernel: te.Tensor,
    strides: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    out_dtype: Any = None,
) -> te.Tensor:
    """The adjoint of a convolution of `data`, which is (N, C, ...) with one to three more axes.

    `kernel` is (C, F / groups, ...), and `data[n, c, x] * kernel[c, f, r]` is added to
    `out[n, first + f, x * stride + r * dilation - before]`, where `first` is the first filter of
    the group of `c`. So `padding` crops the result, and a negative one extends it.
    `output_padding`, which is less than the stride or the dilation, extends it at the end.
    """
    operator = "nn.conv_transpose"
    rank = checks.tensor(operator, "data", data).ndim - 2
    if not 1 <= rank <= 3:
        raise checks.error(operator, f"data must have rank 3, 4 or 5, got {data.ndim}")
    checks.tensor(operator, "kernel", kernel, data.ndim)
    sizes = checks.shape_of(data)[2:], kernel.shape[2:]
    windows = make_windows(operator, *sizes, strides, dilation, padding, may_crop=True)
    return _transpose(operator, data, kernel, windows, output_padding, groups, out_dtype)


def conv2d_transpose_nchw(
    Input: te.Tensor,
    Filter: te.Tensor,
    strides: Any,
    padding: Any,
    out_dtype: Any = None,
    output_padding: Any = 0,
) -> te.Tensor:
    """The adjoint of `conv2d_nchw`, with `Filter` of shape (C, F, height, width).

    `Input[n, c, y, x] * Filter[c, f, ry, rx]` is added to
    `out[n, f, y * stride + ry - top, x * stride + rx - left]`. So `padding` crops the result.
    `output_padding`, which is less than the stride, extends it at the bottom and the right.
    """
    options = strides, padding, out_dtype, output_padding
    return _of_rank("nn.conv2d_transpose_nchw", 2, {"Input": Input, "Filter": Filter}, *options)


def conv1d_transpose_ncw(
    data: te.Tensor,
    kernel: te.Tensor,
    stride: Any,
    padding: Any,
    out_dtype: Any = None,
    output_padding: Any = 0,
) -> te.Tensor:
    """`conv2d_transpose_nchw` for one spatial axis."""
    options = stride, padding, out_dtype, output_padding
    return _of_rank("nn.conv1d_transpose_ncw", 1, {"data": data, "kernel": kernel}, *options)


def conv3d_transpose_ncdhw(
    Input: te.Tensor,
    Filter: te.Tensor,
    strides: Any,
    padding: Any,
    out_dtype: Any = None,
    output_padding: Any = 0,
) -> te.Tensor:
    """`conv2d_transpose_nchw` for three spatial axes."""
    options = strides, padding, out_dtype, output_padding
    return _of_rank("nn.conv3d_transpose_ncdhw", 3, {"Input": Input, "Filter": Filter}, *options)


def group_conv1d_transpose_ncw(
    data: te.Tensor,
    kernel: te.Tensor,
    stride: Any,
    padding: Any,
    out_dtype: Any,
    output_padding: Any,
    groups: int,
) -> te.Tensor:
    """`conv1d_transpose_ncw`, with `groups` as in `conv_transpose`."""
    options = stride, padding, out_dtype, output_padding, groups
    return _of_rank("nn.group_conv1d_transpose_ncw", 1, {"data": data, "kernel": kernel}, *options)


def group_conv2d_transpose_nchw(
    data: te.Tensor,
    kernel: te.Tensor,
    stride: Any,
    padding: Any,
    out_dtype: Any,
    output_padding: Any,
    groups: int,
) -> te.Tensor:
    """`conv2d_transpose_nchw`, with `groups` as in `conv_transpose`."""
    options = stride, padding, out_dtype, output_padding, groups
    return _of_rank("nn.group_conv2d_transpose_nchw", 2, {"data": data, "kernel": kernel}, *options)


def group_conv3d_transpose_ncdhw(
    data: te.Tensor,
    kernel: te.Tensor,
    strides: Any,
    padding: Any,
    out_dtype: Any,
    output_padding: Any,
    groups: int,
) -> te.Tensor:
    """`conv3d_transpose_ncdhw`, with `groups` as in `conv_transpose`."""
    name, options = "nn.group_conv3d_transpose_ncdhw", (strides, padding, out_dtype, output_padding)
    return _of_rank(name, 3, {"data": data, "kernel": kernel}, *options, groups)


def _of_rank(
    operator: str,
    rank: int,
    operands: dict[str, te.Tensor],
    strides: Any,
    padding: Any,
    out_dtype: Any,
    output_padding: Any,
    groups: int = 1,
) -> te.Tensor:
    data, kernel = (checks.tensor(operator, *item, rank + 2) for item in operands.items())
    sizes = checks.shape_of(data)[2:], kernel.shape[2:]
    windows = make_windows(operator, *sizes, strides, 1, padding)
    return _transpose(operator, data, kernel, windows, output_padding, groups, out_dtype)


@dataclass(frozen=True)
class _Axis:
    """A spatial axis. Phase `p` has the taps `p`, `p + phases`, `p + 2 * phases` and so on."""

    window: Window
    size: Any  # of the result

    @property
    def spacing(self) -> int:
        """Only the multiples of this get any terms, counted from before the crop."""
        return math.gcd(self.window.stride, self.window.dilation)

    @property
    def phases(self) -> int:
        return self.window.stride // self.spacing

    @property
    def taps(self) -> Any:
        """Of one phase."""
        return (self.window.taps + self.phases - 1) // self.phases

    @property
    def dilation(self) -> int:
        """Of one phase."""
        return self.window.dilation // self.spacing

    @property
    def first(self) -> Any:
        """The first position that is needed of any phase."""
        return self.window.before // self.window.stride - self.lag(self.phases - 1)

    @property
    def padding(self) -> tuple[Any, Any]:
        """Of the input, for the convolution of the phases."""
        last = (self.window.before + self.size - 1) // self.window.stride
        return (self.taps - 1) * self.dilation - self.first, last + 1 - self.window.length

    @property
    def adds_zeros(self) -> bool:
        amounts = map(checks.fixed, (*self.padding, self.window.taps % self.phases))
        return any(amount is None or amount > 0 for amount in amounts)

    def lag(self, phase: Any) -> Any:
        return 0 if self.dilation == 1 else phase * self.dilation // self.phases

    def source(self, index: Any) -> tuple[Any, Any]:
        """The phase of an element of the result, and its position in that."""
        place = index + self.window.before
        phase = place // self.spacing * pow(self.dilation, -1, self.phases) % self.phases
        return phase, place // self.window.stride - self.lag(phase) - self.first


def _transpose(
    operator: str,
    data: te.Tensor,
    kernel: te.Tensor,
    windows: Sequence[Window],
    output_padding: Any,
    groups: Any,
    out_dtype: Any,
) -> te.Tensor:
    axes, groups = (
        _axes(operator, windows, output_padding),
        checks.integer(operator, "groups", groups, 1),
    )
    if checks.fixed(kernel.shape[0] % groups) != 0 and groups > 1:
        problem = f"groups is {groups}, which must divide the {kernel.shape[0]} input channels"
        raise checks.error(operator, problem)
    layout = "NC" + spatial_letters(len(axes))
    tag = f"conv{len(axes)}d_transpose_{layout.lower()}"
    phases = convolve(
        operator,
        data,
        _phase_filters(kernel, axes, groups),
        1,
        [axis.padding[side] for side in (0, 1) for axis in axes],
        [axis.dilation for axis in axes],
        rank=len(axes),
        data_layout=layout,
        groups=groups,
        may_crop=True,
        out_dtype=out_dtype,
        tag=f"conv{len(axes)}d_transpose_phases",
    )

    def interleaved(n: Any, f: Any, *indices: Any) -> Any:
        positions, has_terms = [], []
        for axis, index in zip(axes, indices, strict=True):
            phase, position = axis.source(index)
            f = f * axis.phases + phase
            positions.append(position)
            if axis.spacing > 1:
                has_terms.append(((index + axis.window.before) % axis.spacing).equal(0))
        value = phases(n, f, *positions)
        return (
            te.if_then_else(te.all(*has_terms), value, te.const(0, value.dtype))
            if has_terms
            else value
        )

    def summed(n: Any, f: Any, *indices: Any) -> Any:
        taps = [te.reduce_axis((0, window.taps), f"r{k}") for k, window in enumerate(windows)]
        channel = te.reduce_axis((0, kernel.shape[0] // groups), "rc")
        places, exists = [], []
        for window, index, tap in zip(windows, indices, taps, strict=True):
            start = index + window.before - tap * window.dilation
            places.append(start // window.stride)
            exists += [(start % window.stride).equal(0), start >= 0, places[-1] < window.length]
        c = channel
        if groups > 1:
            c, f = f // kernel.shape[1] * (kernel.shape[0] // groups) + c, f % kernel.shape[1]
        working = checks.accumulator(phases.dtype)
        term = data(n, c, *places).astype(working) * kernel(c, f, *taps).astype(working)
        return te.sum(term, [*taps, channel], where=te.all(*exists)).astype(phases.dtype)

    shape = (data.shape[0], kernel.shape[1] * groups, *(axis.size for axis in axes))
    definition = te.compute(shape, summed, tag)
    if checks.is_float(phases.dtype) and any(axis.adds_zeros for axis in axes):
        result = with_fallback(shape, interleaved, summed, tag, tag)
    else:
        result = te.compute(shape, interleaved, tag, tag)
    differentiate_as(result, definition, [data, kernel])
    return result


def _axes(operator: str, windows: Sequence[Window], output_padding: Any) -> list[_Axis]:
    extras = checks.integers(operator, "output_padding", output_padding, len(windows), least=0)
    axes = []
    for window, extra in zip(windows, extras, strict=True):
        if extra >= max(window.stride, window.dilation):
            limit = "stride" if window.stride >= window.dilation else "dilation"
            problem = f"output_padding must be less than the {limit}, got {output_padding!r}"
            raise checks.error(operator, problem)
        whole = (window.length - 1) * window.stride + window.span + extra
        axes.append(_Axis(window, whole - window.before - window.after))
        if (size := checks.fixed(axes[-1].size)) is not None and size < 1:
            problem = f"a padding of {window.before} and {window.after} crops the whole result"
            raise checks.error(operator, problem)
    return axes


def _phase_filters(kernel: te.Tensor, axes: Sequence[_Axis], groups: int) -> te.Tensor:
    """A filter for each output channel and phase, with the taps that reach it, flipped."""
    channels, filters = kernel.shape[0] // groups, kernel.shape[1]

    def element(f: Any, c: Any, *indices: Any) -> Any:
        taps: list[Any] = []
        for axis, index in zip(axes[::-1], indices[::-1], strict=True):
            taps.insert(0, (axis.taps - 1 - index) * axis.phases + f % axis.phases)
            f //= axis.phases
        if groups > 1:
            c, f = f // filters * channels + c, f % filters
        exists = te.all(*(tap < axis.window.taps for tap, axis in zip(taps, axes, strict=True)))
        return te.if_then_else(exists, kernel(c, f, *taps), te.const(0, kernel.dtype))

    count = filters * groups * math.prod(axis.phases for axis in axes)
    shape = (count, channels, *(axis.taps for axis in axes))
    result: te.Tensor = te.compute(shape, element, "kernel_transform", tag="injective")
    return result
