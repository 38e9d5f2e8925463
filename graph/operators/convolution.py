"""Convolutions, and their transposes."""

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import Scalar, Window, compute, shape_of, working_dtype


@operator(Kind.CONTRACTION)
def conv(
    x: te.Tensor,
    weight: te.Tensor,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    groups: int,
    declared: str | None = None,
) -> te.Tensor:
    """Of (batch, channels, ...) with one to three more dimensions, and with no bias.

    `weight` is (filters, channels / groups, ...). `pads` has all beginnings, and then all ends.
    The dtypes, and `declared`, are as for `matmul`.
    """
    dtype = working_dtype(x.dtype)
    if x.ndim == 3:
        x, weight = (topi.expand_dims(tensor, 2) for tensor in (x, weight))
        wide = conv.define(
            x, weight, (1, *strides), (0, pads[0], 0, pads[1]), (1, *dilations), groups
        )
        return topi.squeeze(wide, 2)
    if x.ndim == 5:
        return topi.nn.conv3d_ncdhw(x, weight, strides, pads, dilations, groups, dtype)
    filters, channels = shape_of(weight)[:2]
    if channels == 1 < groups == filters == shape_of(x)[1]:
        return topi.nn.depthwise_conv2d_nchw(x, weight, strides, pads, dilations, dtype)
    return topi.nn.group_conv2d_nchw(x, weight, strides, pads, dilations, groups, dtype)


@operator(Kind.CONTRACTION)
def conv_transpose(
    x: te.Tensor,
    weight: te.Tensor,
    strides: Shape,
    pads: Shape,
    dilations: Shape,
    groups: int,
    declared: str | None = None,
) -> te.Tensor:
    return topi.nn.conv_transpose(
        x, weight, strides, pads, 0, dilations, groups, working_dtype(x.dtype)
    )


@operator(Kind.OPAQUE)
def col2im(x: te.Tensor, lengths: Shape, geometry: tuple[Shape, ...]) -> te.Tensor:
    """Adds up the patches (batch, channel, *tap, *position) where they lie in an image.

    With no dilation, the elements that are a stride apart form a phase, which only every stride-th
    tap reaches. Each phase is summed apart, so that its reads are contiguous.
    """
    window, rank, positions = Window(*geometry), len(lengths), shape_of(x)[-len(lengths) :]
    steps = [n if gap == 1 else 1 for n, gap in zip(window.strides, window.dilations, strict=True)]
    skips = [before % step for before, step in zip(window.pads, steps, strict=False)]

    def summed(n: Scalar, c: Scalar, *at: Scalar) -> Scalar:
        axes, taps, places, hits = [], [], [], []
        for axis, (size, stride, dilation, before) in enumerate(zip(*window, strict=False)):
            phase, step = at[axis], steps[axis]
            axes.append(te.reduce_axis((0, -(-size // step)), "tap"))
            taps.append(phase + axes[-1] * step)
            start = (at[rank + axis] + before // step) * step + phase - taps[-1] * dilation
            places.append(start // stride)
            hits += [taps[-1] < size, (start % stride).equal(0)]
            hits += [places[-1] >= 0, places[-1] < positions[axis]]
        return te.sum(te.if_then_else(te.all(*hits), x(n, c, *taps, *places), 0), axes)

    counts = [-(-(n + skip) // step) for n, skip, step in zip(lengths, skips, steps, strict=True)]
    phases = compute((*shape_of(x)[:2], *steps, *counts), summed, "phases")

    def element(n: Scalar, c: Scalar, *at: Scalar) -> Scalar:
        pairs = [(i + skip, step) for i, skip, step in zip(at, skips, steps, strict=True)]
        found = phases(n, c, *(i % step for i, step in pairs), *(i // step for i, step in pairs))
        return found.astype(x.dtype)

    return compute(shape_of(x)[:2] + lengths, element, "col2im")
