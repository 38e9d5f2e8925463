"""Picks the 3 x 3 convolutions that Winograd's algorithm speeds up. `block_layouts` asks."""

from typing import Any

import numpy as np

from te.graph.ir import Node
from te.graph.sizes import is_symbolic

# Its filters are four times as large, and each must serve this many 4 x 4 patches.
_FEWEST_PATCHES, _FEWEST_CHANNELS = 16, 32
# topi sums a filter directly, and slowly, if a weight is over this many times the norm of a tap.
_WEIGHT_RATIO = 32


def is_profitable(node: Node) -> bool:
    batch, _, height, width = node.output.shape
    filters, channels, *window = node.inputs[1].shape
    return (
        window == [3, 3]
        and node.attributes["strides"] == node.attributes["dilations"] == (1, 1)
        and not is_symbolic(height, width)
        # A symbolic batch is often 1.
        and (1 if is_symbolic(batch) else batch) * -(-height // 4) * -(-width // 4)
        >= _FEWEST_PATCHES
        and min(height, width) >= 7
        and min(filters, channels) >= _FEWEST_CHANNELS
        and _has_no_outliers(node.inputs[1].array)
    )


def _has_no_outliers(weights: Any) -> bool:
    squares = np.square(weights, dtype=np.float64)
    largest, weakest = squares.max((1, 2, 3)), squares.sum(1).min((1, 2))
    return bool(np.isfinite(largest).all() and (largest <= weakest * _WEIGHT_RATIO**2).all())
