"""Convolutions, and their transposes."""

import math

import te
from te.frontend.onnx.converters.windows import (
    AUTO_PADS,
    declared_window,
    sliding_window,
    split_padding,
)
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Shape, Value
from te.graph.operators.common import Window


def _kernel_shape(op: Operation, x: Value, weight: Value) -> Shape:
    op.require(x.ndim == weight.ndim >= 3, "the input and the weights need one rank, of 3 or more")
    sizes = weight.shape[2:]
    op.require((op["kernel_shape"] or sizes) == sizes, "kernel_shape is not that of the weights")
    return sizes


def convolve(op: Operation, x: Value, weight: Value, bias: Value | None, *zeros: Value) -> Value:
    """Quantized operands come with the `zeros` of both."""
    _, strides, dilations, pads = sliding_window(op, _kernel_shape(op, x, weight), x.shape[2:])
    groups = op["group"]
    op.require(x.shape[1] == weight.shape[1] * groups, f"the channels do not fit {groups} groups")
    found = op.call(
        ops.quantized_conv if zeros else ops.conv,
        x,
        weight,
        *zeros,
        strides=strides,
        pads=pads,
        dilations=dilations,
        groups=groups,
        **op.declared(x, weight),
    )
    return _biased(op, found, bias)


def _biased(op: Operation, x: Value, bias: Value | None) -> Value:
    return x if bias is None else op.call(ops.add, x, op.along(bias, 1, x))


@converter("Conv", auto_pad=AUTO_PADS)
def _conv(op: Operation) -> Value:
    return convolve(op, op.input(0), op.input(1), op.optional(2))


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
        return window._replace(pads=split_padding(op, totals))
    pads = split_padding(op, [op.simplified(te.max(total, 0)) for total in totals])
    # A result that is too short grows at its end, as exporters and other runtimes have it.
    growth = [0] * len(totals) + [op.simplified(te.min(total, 0)) for total in totals]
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
        ops.conv_transpose,
        x,
        weight,
        strides=strides,
        pads=pads,
        dilations=dilations,
        groups=groups,
        **op.declared(x, weight),
    )
    return _biased(op, found, op.optional(2))


@converter("Col2Im")
def _columns_to_image(op: Operation) -> Value:
    x, lengths, sizes = op.input(), op.numbers(1) or (), op.numbers(2) or ()
    window = declared_window(op, sizes, len(lengths))
    positions = window.positions(lengths)
    op.require(x.ndim == 3 and x.shape[2] == math.prod(positions), "the blocks do not fit")
    patches = op.reshape(x, (x.shape[0], x.shape[1] // math.prod(sizes), *sizes, *positions))
    return op.call(ops.col2im, patches, lengths=lengths, geometry=window)
