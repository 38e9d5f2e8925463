"""Quantized convolutions for `block_layouts`. All channels of their images are one block.

A pixel's bytes are then consecutive, as dot-product instructions take them.
"""

import numpy as np

from te.graph import operators as ops
from te.graph.ir import Node, Value, call, constant
from te.graph.passes.cancel_views import reshaped

_GROUP = 4  # the terms of one instruction
_FEWEST_CHANNELS = 16  # that fill an inner loop


def channels_last_conv(node: Node, x: Value, tile: int | None) -> Value:
    """From (batch, y, x, channel) to one block. To the convolution, the block is a third axis.

    With a `tile` it is by Winograd's algorithm.
    """
    _, weight, x_zero, weight_zero = node.inputs
    assert weight.array is not None
    (batch, height, width, channels), array = x.shape, weight.array.transpose(2, 3, 1, 0)
    strides, pads, dilations, groups = map(
        node.attributes.__getitem__, ("strides", "pads", "dilations", "groups")
    )
    if tile:
        operands = reshaped(x, (batch, 1, *x.shape[1:])), constant(array, weight.name), x_zero
        return call(ops.quantized_winograd_conv, *operands, name=node.name, pads=pads, tile=tile)
    (top, left, bottom, right), (step, across) = pads, strides
    is_narrow = channels % _GROUP or (channels < _FEWEST_CHANNELS and array.shape[1] > 1)
    if is_narrow and groups == dilations[1] == 1 and weight_zero.array is not None:
        # A row of the window is one run of bytes. Idle taps fill its last group.
        rows = array.reshape(len(array), -1, 1, array.shape[3])
        idle = np.broadcast_to(
            weight_zero.array, (len(array), -rows.shape[1] % _GROUP, *rows.shape[2:])
        )
        array = np.concatenate([rows, idle], 1)
        width, across, left, right = (n * channels for n in (width, across, left, right))
        right, channels = right + idle.shape[1], 1
    return call(
        ops.quantized_conv,
        reshaped(x, (batch, 1, height, width, channels)),
        constant(array[None], weight.name),
        x_zero,
        weight_zero,
        name=node.name,
        strides=(1, step, across),
        pads=(0, top, left, 0, bottom, right),
        dilations=(1, *dilations),
        groups=groups,
        layout="NDHWC",
    )
