"""NumPy versions of operators. They work in 64 bits, and round once at the end."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from topi import _checks

Array: TypeAlias = npt.NDArray[Any]


def widened(array: Array) -> Array:
    return array.astype("int64" if array.dtype.kind in "biu" else "float64")


def _log_softmax(array: Array, axis: int) -> Array:
    shifted = array.astype("float64") - array.max(axis, keepdims=True, initial=-np.inf)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def softmax_python(a_np: Array, axis: int = 1) -> Array:
    """exp(a) / sum(exp(a)) along `axis`."""
    return np.asarray(np.exp(_log_softmax(a_np, axis)), a_np.dtype)


def log_softmax_python(a_np: Array, axis: int = 1) -> Array:
    """a - log(sum(exp(a))) along `axis`."""
    return _log_softmax(a_np, axis).astype(a_np.dtype)


def dense(
    x: Array,
    y: Array,
    bias: Array | None,
    use_bias: bool = False,
    use_relu: bool = False,
    out_dtype: Any = None,
) -> Array:
    """x @ y.T, then plus `bias` and held at 0 or above, as far as those are asked for."""
    out = widened(x) @ widened(y).T
    if use_bias:
        if bias is None:
            raise _checks.error("testing.dense", "use_bias needs a bias")
        out = out + widened(bias)
    return np.asarray(np.maximum(out, 0) if use_relu else out).astype(out_dtype or x.dtype)


def dilate_python(
    input_np: Array, strides: Sequence[int], dilation_value: float = 0.0, out_dtype: Any = None
) -> Array:
    """The elements `strides` apart, with `dilation_value` between them."""
    steps = _checks.integers("testing.dilate_python", "strides", strides, input_np.ndim, least=1)
    shape = [max((n - 1) * step + 1, 0) for n, step in zip(input_np.shape, steps, strict=True)]
    out = np.full(shape, dilation_value, out_dtype or input_np.dtype)
    out[tuple(slice(None, None, step) for step in steps)] = input_np
    return out


def layer_norm_python(
    data: Array, gamma: Array | None, beta: Array | None, axis: Any, epsilon: float = 1e-5
) -> Array:
    """(data - mean) / sqrt(variance + epsilon) * gamma + beta, with statistics over `axis`."""
    axes = _checks.axes("testing.layer_norm_python", "axis", axis, data.ndim)
    wide, shape = widened(data), [size if n in axes else 1 for n, size in enumerate(data.shape)]
    out = (wide - wide.mean(axes, keepdims=True)) / np.sqrt(wide.var(axes, keepdims=True) + epsilon)
    out = out if gamma is None else out * widened(gamma).reshape(shape)
    return np.asarray(out if beta is None else out + widened(beta).reshape(shape), data.dtype)


def lrn_python(a_np: Array, size: int, axis: int, bias: float, alpha: float, beta: float) -> Array:
    """a / (bias + alpha / size * sum(a ** 2)) ** beta, over `size` neighbours along `axis`."""
    data = np.moveaxis(widened(a_np), axis, -1)
    squares = np.pad(data * data, [(0, 0)] * (data.ndim - 1) + [((size - 1) // 2, size // 2)])
    sums = np.lib.stride_tricks.sliding_window_view(squares, size, -1).sum(-1)
    return np.asarray(
        np.moveaxis(data / (bias + alpha / size * sums) ** beta, -1, axis), a_np.dtype
    )
