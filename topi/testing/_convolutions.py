"""NumPy versions of convolutions, which add up one tap at a time."""

from typing import Any

import numpy as np

from topi import _checks
from topi.nn._window import Window, make_windows
from topi.testing._images import interpolated
from topi.testing._references import Array, widened


def _windows(a_np: Array, w_np: Array, stride: Any, padding: Any, dilation: Any) -> list[Window]:
    name = "testing's convolution"
    return make_windows(name, a_np.shape[2:], w_np.shape[2:], stride, dilation, padding)


def _reached(windows: list[Window], tap: tuple[int, ...], counts: Any) -> list[Any]:
    """The places of a tap in the padded axes, for so many positions."""
    triples = zip(windows, tap, counts, strict=True)
    return [slice(x.index(0, k), x.index(count, k), x.stride) for x, k, count in triples]


def _mixed(pixels: Array, weights: Array, groups: int) -> Array:
    """(N, C, ...) times (F, C / groups)."""
    pairs = zip(np.split(pixels, groups, 1), np.split(widened(weights), groups), strict=True)
    parts = [np.moveaxis(np.tensordot(w, x, (1, 1)), 0, 1) for x, w in pairs]
    return np.concatenate(parts, 1)


def _convolved(
    a_np: Array, w_np: Array, stride: Any, padding: Any, dilation: Any, groups: int
) -> Array:
    windows = _windows(a_np, w_np, stride, padding, dilation)
    padded = np.pad(widened(a_np), [(0, 0), (0, 0), *((x.before, x.after) for x in windows)])
    counts = [window.positions for window in windows]
    total = sum(
        _mixed(padded[..., *_reached(windows, tap, counts)], w_np[..., *tap], groups)
        for tap in np.ndindex(w_np.shape[2:])
    )
    return np.asarray(total).astype(a_np.dtype)


def conv1d_ncw_python(a_np: Array, w_np: Array, stride: Any, padding: Any, dilation: Any) -> Array:
    """The convolution of NCW data with OIW weights."""
    return _convolved(a_np, w_np, stride, padding, dilation, 1)


def group_conv1d_ncw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, dilation: Any, groups: int
) -> Array:
    """`conv1d_ncw_python`, in groups."""
    return _convolved(a_np, w_np, stride, padding, dilation, groups)


def conv2d_nchw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1
) -> Array:
    """The convolution of NCHW data with OIHW weights. Dilate those with `dilate_python`."""
    return _convolved(a_np, w_np, stride, padding, 1, groups)


def conv3d_ncdhw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1
) -> Array:
    """The convolution of NCDHW data with OIDHW weights."""
    return _convolved(a_np, w_np, stride, padding, 1, groups)


def conv2d_transpose_nchw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, output_padding: Any, groups: int = 1
) -> Array:
    """The transposed convolution of (N, C, ...) data with (C, F / groups, ...) weights."""
    windows = _windows(a_np, w_np, stride, padding, 1)
    name = "testing's transposed convolution"
    extras = _checks.integers(name, "output_padding", output_padding, len(windows), least=0)
    sizes = [x.index(x.length - 1, x.taps) + n for x, n in zip(windows, extras, strict=True)]
    weights = np.concatenate([x.swapaxes(0, 1) for x in np.split(w_np, groups)])
    data = widened(a_np)
    whole = np.zeros((len(data), len(weights), *sizes), np.result_type(data, widened(weights)))
    for tap in np.ndindex(w_np.shape[2:]):
        places = _reached(windows, tap, data.shape[2:])
        whole[..., *places] += _mixed(data, weights[..., *tap], groups)
    crops: list[Any] = [slice(x.before, n - x.after) for x, n in zip(windows, sizes, strict=True)]
    return whole[..., *crops].astype(a_np.dtype)


conv1d_transpose_ncw_python = group_conv1d_transpose_ncw_python = conv2d_transpose_nchw_python
conv3d_transpose_ncdhw_python = conv2d_transpose_nchw_python


def deformable_conv2d_nchw_python(
    a_np: Array,
    offset_np: Array,
    w_np: Array,
    stride: Any,
    padding: Any,
    dilation: Any,
    deformable_groups: int,
    groups: int,
) -> Array:
    """The convolution of NCHW data with OIHW weights, whose taps are moved by `offset_np`."""
    windows, area = _windows(a_np, w_np, stride, padding, dilation), offset_np.shape[2:]
    offsets = offset_np.reshape(len(a_np), deformable_groups, *w_np.shape[2:], 2, *area)
    total = np.zeros((len(a_np), len(w_np), *area))
    for tap in np.ndindex(w_np.shape[2:]):
        triples = zip(windows, np.indices(area), tap, strict=True)
        plain = np.stack([x.index(position, k) - x.before for x, position, k in triples])
        pixels = np.empty((len(a_np), a_np.shape[1], *area))
        for n, group in np.ndindex(len(a_np), deformable_groups):
            image, out = (np.split(x[n], deformable_groups)[group] for x in (a_np, pixels))
            out[...] = interpolated(image, plain + offsets[n, group, *tap])
        total += _mixed(pixels, w_np[..., *tap], groups)
    return total.astype(a_np.dtype)


def deformable_conv2d_nhwc_python(
    a_np: Array,
    offset_np: Array,
    w_np: Array,
    stride: Any,
    padding: Any,
    dilation: Any,
    deformable_groups: int,
    groups: int,
) -> Array:
    """`deformable_conv2d_nchw_python`, with the channels last and HWIO weights."""
    arrays = np.moveaxis(a_np, 3, 1), np.moveaxis(offset_np, 3, 1), w_np.transpose(3, 2, 0, 1)
    options = stride, padding, dilation, deformable_groups, groups
    return np.moveaxis(deformable_conv2d_nchw_python(*arrays, *options), 1, 3)
