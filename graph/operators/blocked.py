"""Operators on images whose channels are in blocks: (batch, block, y, x, channel of the block).

A vector of channels is then contiguous, at any size of image, stride and padding.
"""

from collections.abc import Callable
from typing import Any

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import Window, compute, shape_of

_PADDING_TO_SKIP = 1 / 9  # of the rows under a window


@operator(Kind.CONTRACTION)
def blocked_conv(
    x: te.Tensor, weight: te.Tensor, strides: Shape, pads: Shape, dilations: Shape, groups: int
) -> te.Tensor:
    """`weight` is (output block, input block of the group, y, x, input channel, output channel)."""
    blocks, depth = shape_of(weight)[:2]

    def channel(block: Any, lane: Any, axes: list[Any]) -> tuple[Any, Any]:
        return (block // (blocks // groups) * depth if groups > 1 else 0) + axes[0], axes[3]

    return _convolved(x, weight, Window(shape_of(weight)[2:4], strides, dilations, pads), channel)


@operator(Kind.CONTRACTION)
def lanewise_conv(
    x: te.Tensor, weight: te.Tensor, strides: Shape, pads: Shape, dilations: Shape
) -> te.Tensor:
    """Depthwise, or with groups that each stay in their own lanes.

    `weight` is (block, y, x, channel of the group, output channel).
    """
    size = shape_of(weight)[3]

    def channel(block: Any, lane: Any, axes: list[Any]) -> tuple[Any, Any]:
        return block, lane // size * size + axes[2] if size > 1 else lane

    return _convolved(x, weight, Window(shape_of(weight)[1:3], strides, dilations, pads), channel)


def _convolved(
    x: te.Tensor, weight: te.Tensor, window: Window, channel: Callable[..., tuple[Any, Any]]
) -> te.Tensor:
    """`channel` gives the block and the lane to read, from those written and the sum's axes."""
    blocks, *taps, lanes = shape_of(weight)
    axes = [te.reduce_axis((0, n), f"k{position}") for position, n in enumerate(taps)]
    shape = shape_of(x)[0], blocks, *window.positions(shape_of(x)[2:4]), lanes
    height, skips = shape_of(x)[2], _many_rows_are_padding(window, shape_of(x)[2], shape[2])
    if any(amount != 0 for amount in window.pads):
        x = topi.nn.pad(x, (0, 0, *window.pads[:2], 0), (0, 0, *window.pads[2:], 0))

    def element(n: Any, block: Any, y: Any, z: Any, lane: Any) -> Any:
        terms = zip((y, z), window.strides, axes[-3:-1], window.dilations, strict=True)
        outer, inner = channel(block, lane, axes)
        row, column = (i * stride + tap * step for i, stride, tap, step in terms)
        product = x(n, outer, row, column, inner) * weight(block, *axes, lane)
        is_inside = te.all(window.pads[0] <= row, row < window.pads[0] + height)
        return te.sum(product, axis=axes, where=is_inside if skips else None)

    return compute(shape, element, "conv")


def _many_rows_are_padding(window: Window, height: Any, positions: Any) -> bool:
    """As with a wide dilation. Skipping them costs a test, and keeps a tile within one row."""
    size, stride, dilation, before = (x[0] for x in window)
    if not all(isinstance(x, int) for x in (height, positions, before)):
        return False
    rows = [y * stride + tap * dilation for y in range(positions) for tap in range(size)]
    return sum(not 0 <= row - before < height for row in rows) > _PADDING_TO_SKIP * len(rows)


@operator(Kind.OPAQUE)
def gather_channels(x: te.Tensor, blocks: te.Tensor, lanes: te.Tensor) -> te.Tensor:
    """For each block and lane of the result, the tables have the block and the lane to read."""
    batch, count, *pixels, width = shape_of(x)

    def element(n: Any, block: Any, y: Any, z: Any, lane: Any) -> Any:
        # Clamped, so that the read needs no check.
        pairs = (blocks, count), (lanes, width)
        outer, inner = (te.max(te.min(table[block, lane], size - 1), 0) for table, size in pairs)
        return x[n, outer, y, z, inner]

    return compute(
        (batch, shape_of(blocks)[0], *pixels, shape_of(blocks)[1]), element, "gather_channels"
    )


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
