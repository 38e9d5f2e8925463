"""Convolutions, and their transposes."""

import math

import te
import topi
from te.frontend.graph import operators
from te.frontend.graph.ir import Kind, Shape, Value, operator
from te.frontend.onnx.converters.elements import Scalar, compute, shape_of
from te.frontend.onnx.converters.windows import (
    AUTO_PADS,
    Window,
    declared_window,
    shared_out,
    sliding_window,
)
from te.frontend.onnx.operation import Operation, converter


def _kernel_shape(op: Operation, x: Value, weight: Value) -> Shape:
    op.require(x.ndim == weight.ndim >= 3, "the input and the weights need one rank, of 3 or more")
    sizes = weight.shape[2:]
    op.require((op["kernel_shape"] or sizes) == sizes, "kernel_shape is not that of the weights")
    return sizes


def convolve(op: Operation, x: Value, weight: Value, bias: Value | None) -> Value:
    _, strides, dilations, pads = sliding_window(op, _kernel_shape(op, x, weight), x.shape[2:])
    groups = op["group"]
    op.require(x.shape[1] == weight.shape[1] * groups, f"the channels do not fit {groups} groups")
    found = op.call(
        operators.conv, x, weight, strides=strides, pads=pads, dilations=dilations, groups=groups
    )
    return _biased(op, found, bias)


def _biased(op: Operation, x: Value, bias: Value | None) -> Value:
    return x if bias is None else op.call(operators.add, x, op.along(bias, 1, x))


@converter("Conv", auto_pad=AUTO_PADS)
def _conv(op: Operation) -> Value:
    return convolve(op, op.input(0), op.input(1), op.optional(2))


@operator(Kind.CONTRACTION)
def conv_transpose(
    x: te.Tensor, weight: te.Tensor, strides: Shape, pads: Shape, dilations: Shape, groups: int
) -> te.Tensor:
    return topi.nn.conv_transpose(x, weight, strides, pads, 0, dilations, groups)


def _transposed_window(op: Operation, x: Value, weight: Value, extra: Shape) -> Window:
    """Its pads crop the result, and may be negative."""
    lengths = x.shape[2:]
    window = declared_window(op, _kernel_shape(op, x, weight), len(lengths))
    op.require(len(extra) == len(lengths), f"output_padding is {list(extra)}")
    wanted = op["output_shape"]
    if not wanted and op["auto_pad"].startswith("SAME"):
        wanted = [n * stride for n, stride in zip(lengths, window.strides, strict=True)]
    if not wanted:
        return window
    parts = zip(lengths, window.strides, window.spans, extra, wanted[-len(lengths) :], strict=True)
    totals = [(n - 1) * stride + span + more - size for n, stride, span, more, size in parts]
    if op["auto_pad"].startswith("SAME"):
        return window._replace(pads=shared_out(op, totals))
    pads = shared_out(op, [max(total, 0) for total in totals])
    # A result that is too short grows at its end, as exporters and other runtimes have it.
    growth = [0] * len(totals) + [min(total, 0) for total in totals]
    return window._replace(pads=tuple(map(sum, zip(pads, growth, strict=True))))


@converter("ConvTranspose", auto_pad=AUTO_PADS)
def _conv_transpose(op: Operation) -> Value:
    x, weight, groups, rank = op.input(0), op.input(1), op["group"], op.input().ndim - 2
    extra = op["output_padding"] or (0,) * rank
    _, strides, dilations, pads = _transposed_window(op, x, weight, extra)
    channels = weight.shape[0]
    op.require(groups > 0 and channels == x.shape[1] and channels % groups == 0, "wrong channels")
    pads = (*pads[:rank], *(end - more for end, more in zip(pads[rank:], extra, strict=True)))
    found = op.call(
        conv_transpose, x, weight, strides=strides, pads=pads, dilations=dilations, groups=groups
    )
    return _biased(op, found, op.optional(2))


@operator(Kind.OPAQUE)
def fold_patches(x: te.Tensor, lengths: Shape, geometry: tuple[Shape, ...]) -> te.Tensor:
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

    return compute(shape_of(x)[:2] + lengths, element, "fold_patches")


@converter("Col2Im")
def _columns_to_image(op: Operation) -> Value:
    x, lengths, sizes = op.input(), op.numbers(1) or (), op.numbers(2) or ()
    window = declared_window(op, sizes, len(lengths))
    positions = window.positions(lengths)
    op.require(x.ndim == 3 and x.shape[2] == math.prod(positions), "the blocks do not fit")
    patches = op.reshape(x, (x.shape[0], x.shape[1] // math.prod(sizes), *sizes, *positions))
    return op.call(fold_patches, patches, lengths=lengths, geometry=window)
