"""The parts of backward passes that are more than a few other operators."""

import math
from typing import Any

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import (
    Scalar,
    Window,
    compute,
    from_scalar_function,
    shape_of,
)
from te.graph.operators.pooling import pool


@from_scalar_function
def gelu_slope(x: Scalar, approximate: str) -> Scalar:
    if approximate == "none":
        density = te.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
        return (1 + te.erf(x * math.sqrt(0.5))) * 0.5 + x * density
    factor, cubic = 2 * math.sqrt(2 / math.pi), 0.044715
    gate = te.sigmoid(factor * x * (1 + cubic * x * x))
    return gate + x * gate * (1 - gate) * factor * (1 + 3 * cubic * x * x)


@operator(Kind.CONTRACTION)
def conv_weight_gradient(
    x: te.Tensor, head: te.Tensor, geometry: tuple[Shape, ...], groups: int
) -> te.Tensor:
    """Of `conv` on `x`, whose result has the gradient `head`."""
    window, (batch, filters, *positions) = Window(*geometry), shape_of(head)
    rank, channels = len(positions), shape_of(x)[1] // groups
    if any(amount != 0 for amount in window.pads):
        x = topi.nn.pad(x, (0, 0, *window.pads[:rank]), (0, 0, *window.pads[rank:]))
    n, *at = axes = [te.reduce_axis((0, size), "k") for size in (batch, *positions)]

    def element(f: Scalar, c: Scalar, *taps: Scalar) -> Scalar:
        terms = zip(at, window.strides, taps, window.dilations, strict=True)
        channel = c + (f // (filters // groups) * channels if groups > 1 else 0)
        pixel = x(n, channel, *(i * stride + tap * step for i, stride, tap, step in terms))
        return te.sum(pixel * head(n, f, *at), axis=axes)

    return compute((filters, channels, *window.sizes), element, "weight_gradient")


@operator(Kind.OPAQUE)
def average_pool_gradient(head: te.Tensor, shape: Shape, **attributes: Any) -> te.Tensor:
    """Of `pool` with these attributes, on an operand of this shape."""
    x = te.placeholder(shape, head.dtype, "x")
    return te.gradient(pool.define(x, **attributes), [x], head)[0]
