"""The operators that passes know by name. An importer defines the rest, and gives each its kind."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import te
import topi
from te.frontend.graph.ir import Kind, Shape, Value, call, operator


def working_dtype(dtype: str) -> str:
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def broadcast_together(*tensors: te.Tensor) -> list[te.Tensor]:
    shapes = [tuple(map(int, x.shape)) for x in tensors]
    whole = np.broadcast_shapes(*shapes)
    pairs = zip(tensors, shapes, strict=True)
    return [x if shape == whole else topi.broadcast_to(x, whole) for x, shape in pairs]


@operator(Kind.ELEMENTWISE, lambda x: x)
def identity(x: te.Tensor) -> te.Tensor:
    return topi.identity(x)


@operator(Kind.ELEMENTWISE, np.add)
def add(a: te.Tensor, b: te.Tensor) -> Any:
    return topi.add(a, b)


@operator(Kind.ELEMENTWISE, np.subtract)
def subtract(a: te.Tensor, b: te.Tensor) -> Any:
    return topi.subtract(a, b)


@operator(Kind.ELEMENTWISE, np.multiply)
def multiply(a: te.Tensor, b: te.Tensor) -> Any:
    return topi.multiply(a, b)


def _pairwise(function: Callable[..., Any], a: te.Tensor, b: te.Tensor, name: str) -> Any:
    a, b = broadcast_together(a, b)
    return te.compute(a.shape, lambda *at: function(a(*at), b(*at)), name, topi.tag.ELEMWISE)


def _quotient(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind not in "iu" else (a - np.fmod(a, b)) // b


@operator(Kind.ELEMENTWISE, _quotient)
def divide(a: te.Tensor, b: te.Tensor) -> Any:
    """Integers round toward zero."""
    return _pairwise(te.div, a, b, "divide")


@operator(Kind.ELEMENTWISE)
def power(a: te.Tensor, b: te.Tensor) -> Any:
    """Of a float, to an integer or to a float of its dtype."""
    return _pairwise(te.power, a, b, "power")


def _converted(x: Any, dtype: str) -> Any:
    # NumPy leaves a float that is out of an integer's range to the machine.
    is_alike = x.dtype.kind in "iub" or "float" in dtype
    return x.astype(dtype) if is_alike and "bfloat16" not in (dtype, x.dtype.name) else None


@operator(Kind.ELEMENTWISE, _converted)
def cast(x: te.Tensor, dtype: str) -> te.Tensor:
    return topi.cast(x, dtype)


def converted(x: Value, dtype: str, name: str) -> Value:
    return x if x.dtype == dtype else call(cast, x, name=name, dtype=dtype)


@operator(Kind.INJECTIVE, lambda x, shape: x.reshape(shape))
def reshape(x: te.Tensor, shape: Shape) -> te.Tensor:
    """`shape` has no -1. Between kernels this is free, so squeezes and flattens use it too."""
    if math.prod(shape) == 0 == math.prod(map(int, x.shape)):
        return topi.full(shape, x.dtype, 0)
    return topi.reshape(x, shape)


@operator(Kind.INJECTIVE, lambda x, axes: x.transpose(axes))
def transpose(x: te.Tensor, axes: Shape) -> te.Tensor:
    """`axes` are not negative."""
    return topi.transpose(x, axes)


@operator(Kind.CONTRACTION)
def matmul(a: te.Tensor, b: te.Tensor, declared: str | None = None) -> te.Tensor:
    """Of matrices in the last two dimensions. Those before broadcast.

    Either may have 16-bit floats, and the result is then float32. If the model `declared` both as
    such, a pass may round them to that dtype.
    """
    dtype = working_dtype(a.dtype)
    left, right = (tuple(map(int, x.shape)) for x in (a, b))
    pairs = zip(left[-3::-1], right[-3::-1], strict=False)
    fits = min(a.ndim, b.ndim) >= 2 and left[-1] == right[-2] and working_dtype(b.dtype) == dtype
    if not fits or any(m != n and 1 not in (m, n) for m, n in pairs):
        raise te.DefinitionError(f"matmul: {a.dtype} {left} does not fit {b.dtype} {right}.")
    k = te.reduce_axis((0, left[-1]), "k")

    def element(*at: Any) -> Any:
        def batch(shape: Shape) -> list[Any]:
            return [0 if n == 1 else i for i, n in zip(at[-len(shape) : -2], shape, strict=False)]

        x, y = a(*batch(left), at[-2], k), b(*batch(right), k, at[-1])
        return te.sum(x.astype(dtype) * y.astype(dtype), axis=k)

    shape = *np.broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1]
    result: te.Tensor = te.compute(shape, element, "matmul")
    return result


@operator(Kind.CONTRACTION)
def conv(
    x: te.Tensor, weight: te.Tensor, strides: Shape, pads: Shape, dilations: Shape, groups: int
) -> te.Tensor:
    """Of (batch, channels, ...) with one to three more dimensions, and with no bias.

    `weight` is (filters, channels / groups, ...). `pads` has all beginnings, and then all ends.
    """
    if x.ndim == 3:
        x, weight = (topi.expand_dims(tensor, 2) for tensor in (x, weight))
        wide = conv.define(
            x, weight, (1, *strides), (0, pads[0], 0, pads[1]), (1, *dilations), groups
        )
        return topi.squeeze(wide, 2)
    if x.ndim == 5:
        return topi.nn.conv3d_ncdhw(x, weight, strides, pads, dilations, groups)
    filters, channels = map(int, weight.shape[:2])
    if channels == 1 < groups == filters == int(x.shape[1]):
        return topi.nn.depthwise_conv2d_nchw(x, weight, strides, pads, dilations)
    return topi.nn.group_conv2d_nchw(x, weight, strides, pads, dilations, groups)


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
    found: te.Tensor = function(
        x, window, strides, dilations, pads, kind, ceil_mode, layout, counts_padding
    )
    return found


@operator(Kind.REDUCTION)
def mean(x: te.Tensor, axes: Shape) -> te.Tensor:
    """Of floats, over some axes that are not negative. They stay, with a size of 1.

    It sums in float64, since a sum of float32 can overflow where the mean does not.
    """
    total = topi.sum(topi.cast(x, "float64"), axes, keepdims=True)
    return topi.cast(topi.divide(total, math.prod(int(x.shape[n]) for n in axes)), x.dtype)


@operator(Kind.INJECTIVE)
def batch_norm(
    x: te.Tensor,
    scale: te.Tensor,
    shift: te.Tensor,
    mean: te.Tensor,
    variance: te.Tensor,
    epsilon: float,
) -> te.Tensor:
    """With given statistics, for the channels on axis 1."""
    return topi.nn.batch_norm(x, scale, shift, mean, variance, 1, epsilon)[0]
