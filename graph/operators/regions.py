"""Pooling over regions of an image that a tensor holds."""

import te
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import Scalar, compute, shape_of

_FARTHEST = 2.0**24  # the difference of two corners fits an int32


@operator(Kind.OPAQUE)
def max_roi_pool(x: te.Tensor, regions: te.Tensor, bins: Shape, scale: float) -> te.Tensor:
    """A region is (image, left, top, right, bottom), ends included. An empty bin gives 0."""
    count, (_, channels, *lengths) = shape_of(regions)[0], shape_of(x)

    def corner(r: Scalar, column: int) -> Scalar:
        place = te.min(te.max(regions(r, column) * scale, -_FARTHEST), _FARTHEST)
        return te.trunc(place + te.if_then_else(place < 0, -0.5, 0.5)).astype("int32")

    def edges(axis: int) -> te.Tensor:
        """Where each bin starts, and how many pixels it has."""

        def element(r: Scalar, i: Scalar, is_count: Scalar) -> Scalar:
            first = corner(r, 2 - axis)
            size = te.max(corner(r, 4 - axis) - first + 1, 1).astype("float32") / bins[axis]
            start, end = (
                te.min(te.max(edge.astype("int32") + first, 0), lengths[axis])
                for edge in (te.floor(size * i), te.ceil(size * (i + 1)))
            )
            return te.if_then_else(is_count == 1, end - start, start)

        return compute((count, bins[axis], 2), element, "edges")

    rows, columns = edges(0), edges(1)

    def element(r: Scalar, c: Scalar, i: Scalar, j: Scalar) -> Scalar:
        height, width = rows(r, i, 1), columns(r, j, 1)
        down, across = te.reduce_axis((0, height), "down"), te.reduce_axis((0, width), "across")
        pixel = x(regions(r, 0).astype("int32"), c, rows(r, i, 0) + down, columns(r, j, 0) + across)
        return te.if_then_else(height * width > 0, te.max(pixel, [down, across]), 0)

    return compute((count, channels, *bins), element, "max_roi_pool")
