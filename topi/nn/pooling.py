"""Maximum and average pooling.

`kernel`, `stride` and `dilation` are one number, or one for each spatial axis. `padding` is as
for a convolution. The average of integers is truncated.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import te
from topi import _checks as checks
from topi._indices import compute, flattened
from topi.nn._layout import replaced, sizes_per_axis, spatial_axes
from topi.nn._window import Window, check_fit, make_windows
from topi.nn.padding import pad


def pool1d(
    data: te.Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCW",
    count_include_pad: bool = True,
) -> te.Tensor:
    """`out[n, c, x]` is the "max" or "avg" of `padded[n, c, x * stride + r * dilation]`.

    See `pool2d` for the options.
    """
    arguments = (kernel, stride, dilation, padding, pool_type, ceil_mode, layout, count_include_pad)
    return _pool("nn.pool1d", 1, data, *arguments)


def pool2d(
    data: te.Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> te.Tensor:
    """`out[n, c, y, x]` is the "max" or "avg" of `padded[n, c, y * s + ry * d, x * s + rx * d]`.

    `s` is the stride and `d` the dilation. Padding never wins a maximum. It counts as zeros in an
    average if `count_include_pad`. `ceil_mode` keeps a last window that hangs over the padding's
    end, if it starts in the data. What hangs over is never counted.
    """
    arguments = (kernel, stride, dilation, padding, pool_type, ceil_mode, layout, count_include_pad)
    return _pool("nn.pool2d", 2, data, *arguments)


def pool3d(
    data: te.Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCDHW",
    count_include_pad: bool = True,
) -> te.Tensor:
    """`out[n, c, *p]` is the "max" or "avg" of `padded[n, c, *(p * stride + r * dilation)]`.

    `p` and `r` run over depth, height and width. See `pool2d` for the options.
    """
    arguments = (kernel, stride, dilation, padding, pool_type, ceil_mode, layout, count_include_pad)
    return _pool("nn.pool3d", 3, data, *arguments)


def pool(
    data: te.Tensor,
    kernel: Any,
    stride: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> te.Tensor:
    """`pool2d` with a dilation of 1."""
    arguments = (kernel, stride, 1, padding, pool_type, ceil_mode, layout, count_include_pad)
    return _pool("nn.pool", 2, data, *arguments)


def global_pool(data: te.Tensor, pool_type: str, layout: str = "NCHW") -> te.Tensor:
    """The "max" or "avg" over all the spatial axes, which are kept with size 1."""
    return _adaptive_pool("nn.global_pool", data, 1, pool_type, layout)


def adaptive_pool(
    data: te.Tensor, output_size: Any, pool_type: str, layout: str = "NCHW"
) -> te.Tensor:
    """The "max" or "avg" of windows that cover each spatial axis in `output_size` steps.

    From a size `n` to `m`, window `i` is `[floor(i * n / m), ceil((i + 1) * n / m))`. The layout
    may have one, two or three spatial axes.
    """
    return _adaptive_pool("nn.adaptive_pool", data, output_size, pool_type, layout)


def adaptive_pool1d(
    data: te.Tensor, output_size: Any, pool_type: str, layout: str = "NCW"
) -> te.Tensor:
    """`adaptive_pool`, by default of one spatial axis."""
    return _adaptive_pool("nn.adaptive_pool1d", data, output_size, pool_type, layout)


def adaptive_pool3d(
    data: te.Tensor, output_size: Any, pool_type: str, layout: str = "NCDHW"
) -> te.Tensor:
    """`adaptive_pool`, by default of three spatial axes."""
    return _adaptive_pool("nn.adaptive_pool3d", data, output_size, pool_type, layout)


def pool_grad(
    grads: te.Tensor,
    data: te.Tensor,
    kernel: Any,
    stride: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NCHW",
) -> te.Tensor:
    """The gradient of `pool` by `data`, given `grads`, which is that of its result.

    The first maximum of a window gets all of its gradient, where `te.gradient` shares it.
    """
    operator = "nn.pool_grad"
    checks.floats(operator, "data", data)
    arguments = (kernel, stride, 1, padding, pool_type, ceil_mode, layout, count_include_pad)
    pooled = _pool(operator, 2, data, *arguments)
    grads = checks.shaped(operator, "grads", grads, checks.shape_of(pooled))
    checks.same_dtype(operator, "grads", grads, data)
    if pool_type == "max":
        axes = spatial_axes(operator, data, layout)
        lengths = [checks.shape_of(data)[axis] for axis in axes]
        extents = sizes_per_axis(operator, "kernel", kernel, 2)
        windows = make_windows(operator, lengths, extents, stride, 1, padding)
        pooled = _first_maxima(data, pooled, axes, windows)
    head = compute(pooled.shape, lambda *at: grads(*at), "pool_head")  # with just those sizes
    return te.gradient(pooled, data, head)[0]


def _first_maxima(
    data: te.Tensor, maxima: te.Tensor, axes: Sequence[int], windows: Sequence[Window]
) -> te.Tensor:
    """`maxima` again, as sums of the one tap that has each first."""

    def each_tap(indices: Sequence[Any]) -> tuple[Any, Any, Any, list[Any]]:
        taps = [te.reduce_axis((0, window.taps), f"rv{n}") for n, window in enumerate(windows)]
        places, inside = [], []
        for axis, window, tap in zip(axes, windows, taps, strict=True):
            places.append(window.index(indices[axis], tap) - window.before)
            inside += [places[-1] >= 0, places[-1] < window.length]
        number = flattened(taps, [window.taps for window in windows]).astype("int32")
        return data(*replaced(indices, axes, places)), number, te.all(*inside), taps

    def first(*indices: Any) -> Any:
        value, number, exists, taps = each_tap(indices)
        has_it = te.all(exists, te.any(value >= maxima(*indices), te.isnan(value)))
        return te.min(te.if_then_else(has_it, number, te.max_value("int32")), taps)

    def picked(*indices: Any) -> Any:
        value, number, exists, taps = each_tap(indices)
        is_first = te.all(exists, number.equal(winners(*indices)))
        return te.sum(te.if_then_else(is_first, value, te.const(0, data.dtype)), taps)

    winners = compute(maxima.shape, first, "pool_argmax")
    return compute(maxima.shape, picked, "pool_max")


def _pool(
    operator: str,
    rank: int,
    data: te.Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool,
    layout: str,
    count_include_pad: bool,
) -> te.Tensor:
    axes = spatial_axes(operator, data, layout, rank)
    checks.one_of(operator, "pool_type", pool_type, ("max", "avg"))
    lengths = [checks.shape_of(data)[axis] for axis in axes]
    extents = sizes_per_axis(operator, "kernel", kernel, rank, least=1)
    declared = make_windows(operator, lengths, extents, stride, dilation, padding)
    windows = [_rounded_up(window) for window in declared] if ceil_mode else declared
    check_fit(operator, windows)

    padded, zeros = data, [0] * data.ndim
    before = replaced(zeros, axes, [window.before for window in windows])
    after = replaced(zeros, axes, [window.after for window in windows])
    if any(checks.fixed(amount) != 0 for amount in before + after):
        lowest = -math.inf if checks.is_float(data.dtype) else te.min_value(data.dtype)
        padded = pad(data, before, after, lowest if pool_type == "max" else 0, "pad_temp")

    def element(*indices: Any) -> Any:
        taps = [te.reduce_axis((0, window.taps), f"rv{n}") for n, window in enumerate(windows)]
        positions = [indices[axis] for axis in axes]
        value = padded(*replaced(indices, axes, list(map(Window.index, windows, positions, taps))))
        if pool_type == "max":
            return te.max(value, axis=taps)
        counts = [
            _taps_counted(own, extended.after, position, count_include_pad)
            for own, extended, position in zip(declared, windows, positions, strict=True)
        ]
        # A window of nothing but padding averages to 0.
        return _average(value, taps, te.max(math.prod(counts), 1))

    shape = replaced(data.shape, axes, [window.positions for window in windows])
    result: te.Tensor = te.compute(shape, element, f"pool_{pool_type}", tag=f"pool_{pool_type}")
    return result


def _rounded_up(window: Window) -> Window:
    """`window`, with padding for one more position where that starts in the data."""
    overhang = te.max(te.min(window.stride - 1, window.span - 1 - window.after), 0)
    last = (window.slack + overhang) // window.stride
    needed = checks.fixed(te.max(last * window.stride - window.slack, 0))
    if (checks.fixed(last) or 0) < 0:  # no position at all, which `check_fit` reports
        return window
    return replace(window, after=window.after + (overhang if needed is None else needed))


def _taps_counted(window: Window, after: Any, position: Any, include_padding: bool) -> Any:
    """How many taps lie in the data, or also in its padding, when `after` elements follow it."""
    begin, margin = (0, window.after) if include_padding else (window.before, 0)
    start, end = position * window.stride, window.before + window.length + margin
    first, stop = 0, window.taps
    if checks.fixed(begin) != 0:
        first = te.max(te.tir.ceildiv(begin - start, window.dilation), 0)
    if not checks.is_same(after, margin):
        stop = te.min(te.tir.ceildiv(end - start, window.dilation), window.taps)
    return te.max(stop - first, 0)


def _adaptive_pool(
    operator: str, data: te.Tensor, output_size: Any, pool_type: str, layout: str
) -> te.Tensor:
    axes = spatial_axes(operator, data, layout)
    checks.one_of(operator, "pool_type", pool_type, ("max", "avg"))
    sizes = sizes_per_axis(operator, "output_size", output_size, len(axes), least=1)

    def element(*indices: Any) -> Any:
        taps: list[Any] = []
        places, count = [], 1
        for axis, size in zip(axes, sizes, strict=True):
            start, extent = _adaptive_window(indices[axis], data.shape[axis], size)
            taps.append(te.reduce_axis((0, extent), f"rv{len(taps)}"))
            places.append(start + taps[-1])
            count *= extent
        value = data(*replaced(indices, axes, places))
        return te.max(value, axis=taps) if pool_type == "max" else _average(value, taps, count)

    name = f"adaptive_pool_{pool_type}"
    result: te.Tensor = te.compute(replaced(data.shape, axes, sizes), element, name, tag=name)
    return result


def _adaptive_window(position: Any, length: Any, size: Any) -> tuple[Any, Any]:
    """The start and the extent of a window. The extent is constant where the sizes divide."""
    if checks.fixed(size) == 1:
        return 0, length
    if checks.fixed(length % size) == 0:
        return position * (length // size), length // size
    start = position * length // size
    return start, ((position + 1) * length + size - 1) // size - start


def _average(value: Any, taps: Sequence[Any], count: Any) -> Any:
    working = checks.accumulator(value.dtype) if checks.is_float(value.dtype) else "int64"
    total = te.sum(value.astype("uint64" if value.dtype == "uint64" else working), axis=taps)
    return te.div(total, te.tir.Cast(total.dtype, count)).astype(value.dtype)
