"""Operators that choose elements by their values.

How many they choose depends on data, so a result is padded to the most that there can be.
"""

import te
import topi
from te.graph.ir import Kind, operator
from te.graph.operators.common import Scalar, compute, shape_of


@operator(Kind.OPAQUE)
def true_positions(mask: te.Tensor) -> list[te.Tensor]:
    """Where a vector is true, and at how many places."""
    rows = topi.argwhere((*shape_of(mask), 1), mask, "int64")
    return [topi.squeeze(rows, 1), topi.sum(mask, keepdims=True, dtype="int64")]


unravel_index = operator(Kind.INJECTIVE)(topi.unravel_index)


@operator(Kind.OPAQUE)
def unique(x: te.Tensor, is_sorted: bool) -> list[te.Tensor]:
    """All five results of topi's."""
    return topi.unique(x, is_sorted, True, "int64")


@operator(Kind.OPAQUE)
def suppress_boxes(
    boxes: te.Tensor,
    scores: te.Tensor,
    most: te.Tensor,
    most_overlap: te.Tensor,
    least_score: te.Tensor | None = None,
    *,
    is_centered: bool,
) -> list[te.Tensor]:
    """Non-maximum suppression: rows of (image, class, box), and their number.

    `boxes` is (images, n, 4), `scores` is (images, classes, n), and the rest have one element.
    """

    def corner(image: Scalar, box: Scalar, k: Scalar) -> Scalar:
        centre, half = boxes(image, box, k % 2), boxes(image, box, k % 2 + 2) / 2
        # A box of a negative size has no area.
        return centre + te.if_then_else(k < 2, -1, 1) * te.max(half, 0)

    corners = compute(shape_of(boxes), corner, "corners") if is_centered else boxes
    limits = topi.maximum(most, 0), most_overlap, least_score
    return topi.vision.all_class_non_max_suppression(corners, scores, *limits)
