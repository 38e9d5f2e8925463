"""NumPy versions of pooling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from topi import _checks
from topi.nn.utils import get_pad_tuple
from topi.testing._references import Array, widened


def poolnd_python(
    np_data: Array,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilation: Sequence[int],
    padding_before: Sequence[int],
    padding_after: Sequence[int],
    pool_type: str,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
    dtype: Any = None,
    layout: str | None = None,
) -> Array:
    """The "max" or "avg" of each window, over the axes D, H and W of `layout`, or else the last.

    `ceil_mode` adds a window that overhangs the end, unless it would start in the padding.
    """
    _checks.one_of("testing.poolnd_python", "pool_type", pool_type, ["max", "avg"])
    last = list(range(np_data.ndim - len(kernel), np_data.ndim))
    axes = last if layout is None else [layout.index(x) for x in "DHW"[-len(kernel) :]]
    data = np.moveaxis(np_data, axes, last)
    # For each axis and each window along it: the indices in the data, and the divisor.
    windows = []
    for size, taps, stride, gap, before, after in zip(
        data.shape[last[0] :], kernel, strides, dilation, padding_before, padding_after, strict=True
    ):
        room = before + size + after - (taps - 1) * gap - 1
        count = room // stride + 1
        count += bool(ceil_mode and room % stride and count * stride < before + size)
        places = [n * stride - before + gap * np.arange(taps) for n in range(count)]
        inside = [x[(x >= 0) & (x < size)] for x in places]
        counted = [x[x < size + after] for x in places] if count_include_pad else inside
        windows.append(list(zip(inside, map(len, counted), strict=True)))
    out = np.empty((*data.shape[: last[0]], *map(len, windows)), dtype or data.dtype)
    lowest = np.iinfo(data.dtype).min if data.dtype.kind in "iu" else -np.inf
    for position in np.ndindex(*map(len, windows)):
        indices, counts = zip(
            *(axis[n] for axis, n in zip(windows, position, strict=True)), strict=True
        )
        values = data[..., *np.ix_(*indices)]
        if pool_type == "max":
            out[..., *position] = values.max(tuple(last), initial=lowest)
        else:
            out[..., *position] = widened(values).sum(tuple(last)) / max(math.prod(counts), 1)
    return np.moveaxis(out, last, axes)


def adaptive_pool(np_data: Array, out_size: Any, pool_type: str, layout: str) -> Array:
    """The "max" or "avg" of `out_size` windows that cover each of the axes D, H and W."""
    name = "testing.adaptive_pool"
    _checks.one_of(name, "pool_type", pool_type, ["max", "avg"])
    axes = [layout.index(x) for x in "DHW" if x in layout]
    out, reduce = widened(np_data), np.max if pool_type == "max" else np.mean
    for axis, m in zip(axes, _checks.integers(name, "out_size", out_size, len(axes)), strict=True):
        n = out.shape[axis]
        windows = (range(i * n // m, -(-(i + 1) * n // m)) for i in range(m))
        out = np.stack([reduce(out.take(window, axis), axis) for window in windows], axis)
    # A mean of integers that is whole must not fall just short of that.
    return (out.round(9) if np_data.dtype.kind in "iu" else out).astype(np_data.dtype)


def pool_grad_nchw(
    a_np: Array,
    out_grad_np: Array,
    pool_size: Sequence[int],
    strides: Sequence[int],
    padding: Any,
    pool_type: str,
    ceil_mode: bool,
    count_include_pad: bool = True,
) -> Array:
    """The gradient of pooling by its input. The first maximum of a window gets all of it.

    `out_grad_np` has an element for each window, so `ceil_mode` is not needed.
    """
    _checks.one_of("testing.pool_grad_nchw", "pool_type", pool_type, ["max", "avg"])
    amounts, out = get_pad_tuple(padding, pool_size), np.zeros(a_np.shape)
    for position in np.ndindex(out_grad_np.shape[2:]):
        window: list[Any] = []
        padded = 1
        for axis, size in enumerate(a_np.shape[2:]):
            start = position[axis] * strides[axis] - amounts[axis]
            window.append(slice(max(start, 0), max(start + pool_size[axis], 0)))
            padded *= min(pool_size[axis], size + amounts[axis + 2] - start)
        values, head = a_np[..., *window], widened(out_grad_np[..., *position, None, None])
        count = math.prod(values.shape[2:])
        if count and pool_type == "max":
            first = values.reshape(*head.shape[:2], count).argmax(2)[..., None, None]
            is_first = np.arange(count).reshape(values.shape[2:]) == first
            out[..., *window] += np.where(is_first, head, 0)
        elif count:
            out[..., *window] += head / (padded if count_include_pad else count)
    return out.astype(a_np.dtype)
