"""Operators on images whose channels are in blocks: (batch, block, y, x, channel of the block).

A vector of channels is then contiguous, at any size of image, stride and padding.
"""

from typing import Any

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import shape_of


@operator(Kind.CONTRACTION)
def blocked_conv(
    x: te.Tensor, weight: te.Tensor, strides: Shape, pads: Shape, dilations: Shape
) -> te.Tensor:
    """`weight` is (output block, input block, y, x, input channel, output channel).

    A depthwise one is (block, y, x, channel).
    """
    blocks, *taps, lanes = map(int, weight.shape)
    is_depthwise = len(taps) == 2
    axes = [te.reduce_axis((0, n), f"k{position}") for position, n in enumerate(taps)]
    r, s = axes if is_depthwise else axes[1:3]
    if any(amount != 0 for amount in pads):
        x = topi.nn.pad(x, (0, 0, *pads[:2], 0), (0, 0, *pads[2:], 0))
    sides = [
        (size - (width - 1) * dilation - 1) // stride + 1
        for size, width, dilation, stride in zip(
            x.shape[2:4], taps if is_depthwise else taps[1:3], dilations, strides, strict=True
        )
    ]

    def element(n: Any, block: Any, y: Any, z: Any, lane: Any) -> Any:
        y, z = y * strides[0] + r * dilations[0], z * strides[1] + s * dilations[1]
        pixel = x[n, block, y, z, lane] if is_depthwise else x[n, axes[0], y, z, axes[3]]
        return te.sum(pixel * weight(block, *axes, lane), axis=axes)

    result: te.Tensor = te.compute((x.shape[0], blocks, *sides, lanes), element, "conv")
    return result


@operator(Kind.CONTRACTION)
def winograd_conv(x: te.Tensor, weight: te.Tensor, pads: Shape, width: int) -> te.Tensor:
    """From and to blocks of channels, with a plain `weight`. Both views are inlined."""
    batch, blocks, *pixels, lanes = shape_of(x)

    def plain(n: Any, c: Any, y: Any, z: Any) -> Any:
        return x[n, c // lanes, y, z, c % lanes]

    image = te.compute((batch, blocks * lanes, *pixels), plain, "plain")
    found = topi.nn.conv2d_winograd_nchw(image, weight, pads)
    shape = batch, int(found.shape[1]) // width, *found.shape[2:], width
    result: te.Tensor = te.compute(
        shape, lambda n, block, y, z, lane: found[n, block * width + lane, y, z], "conv"
    )
    return result
