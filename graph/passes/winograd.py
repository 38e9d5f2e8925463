"""Picks the 3 x 3 convolutions that Winograd's algorithm speeds up. `block_layouts` asks."""

from typing import Any

import numpy as np

import te
from te.graph.ir import Node
from te.graph.sizes import is_symbolic

# Its filters are four times as large, and each must serve this many 4 x 4 patches.
_FEWEST_PATCHES, _FEWEST_CHANNELS = 16, 32
# topi sums a filter directly, and slowly, if a weight is over this many times the norm of a tap.
_WEIGHT_RATIO = 32
_INTEGER_LIMITS = {4: 2**25, 2: 2**29}  # of exact results, by the side of a patch
_BYTES = "int8", "uint8"


def is_profitable(node: Node) -> bool:
    return _has_enough_patches(node, 4) and _has_no_outliers(node.inputs[1].array)


def integer_tile(node: Node, target: te.Target) -> int | None:
    """For a quantized convolution: the larger tile that pays, and with which it stays exact."""
    x, weight, _, zero = node.inputs
    if weight.array is None or zero.array is None or zero.array.any() or x.dtype not in _BYTES:
        return None
    if weight.dtype != "int8" or node.attributes["groups"] > 1:
        return None
    # Its products have 16 bits, which only pays where those of bytes are no faster.
    if target.product_cost("int16", "int16") > target.product_cost(x.dtype, "int8"):
        return None
    for tile, limit in _INTEGER_LIMITS.items():
        if _has_enough_patches(node, tile):
            parts = (np.clip(weight.array, *ends) for ends in ((-128, 0), (0, 127)))
            if 255 * max(np.abs(x.sum((1, 2, 3), "int64")).max() for x in parts) < limit:
                return tile
    return None


def _has_enough_patches(node: Node, tile: int) -> bool:
    batch, _, height, width = node.output.shape
    filters, channels, *window = node.inputs[1].shape
    return bool(
        window == [3, 3]
        and node.attributes["strides"] == node.attributes["dilations"] == (1, 1)
        and not is_symbolic(height, width)
        # A symbolic batch is often 1.
        and (1 if is_symbolic(batch) else batch) * -(-height // tile) * -(-width // tile)
        >= _FEWEST_PATCHES
        and min(height, width) >= 7
        and min(filters, channels) >= _FEWEST_CHANNELS
    )


def _has_no_outliers(weights: Any) -> bool:
    squares = np.square(weights, dtype=np.float64)
    largest, weakest = squares.max((1, 2, 3)), squares.sum(1).min((1, 2))
    return bool(np.isfinite(largest).all() and (largest <= weakest * _WEIGHT_RATIO**2).all())
