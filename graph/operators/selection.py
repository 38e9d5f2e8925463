"""Operators that choose elements by their values.

How many they choose depends on data, so a result is padded to the most that there can be.
"""

from typing import Any

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import Scalar, compute, shape_of, unflattened


@operator(Kind.OPAQUE)
def true_positions(mask: te.Tensor) -> list[te.Tensor]:
    """Where a vector is true, padded with its length, and at how many places."""
    (length,), totals = shape_of(mask), topi.cumsum(mask, 0, "int64")
    count = compute((1,), lambda _: te.if_then_else(length > 0, totals(length - 1), 0), "count")

    def body(ins: list[Any], outs: list[Any]) -> Any:
        builder = te.tir.ir_builder.create()
        out = builder.buffer_ptr(outs[0])
        with builder.for_range(0, length, "i", kind="parallel") as i:
            with builder.if_scope(ins[0][i]):
                out[ins[1][i] - 1] = i
            with builder.if_scope(i >= ins[2][0]):
                out[i] = length
        return builder.get()

    return [te.extern([(length,)], [mask, totals, count], body, "positions", "int64"), count]


@operator(Kind.INJECTIVE)
def coordinates(positions: te.Tensor, shape: Shape) -> te.Tensor:
    """Row-major positions within `shape` as indices, with a row for each axis."""

    def element(axis: Scalar, i: Scalar) -> Scalar:
        found = te.const(0, "int64")
        for n, index in enumerate(unflattened(positions(i), [te.max(x, 1) for x in shape])):
            found = te.if_then_else(axis == n, index, found)
        return found

    return compute((len(shape), *shape_of(positions)), element, "coordinates")


def _differ(a: Scalar, b: Scalar) -> Scalar:
    """Here NaN equals itself."""
    return te.all(a != b, te.any(a == a, b == b)) if "float" in a.dtype else a != b


@operator(Kind.OPAQUE)
def row_order(x: te.Tensor) -> te.Tensor:
    """The indices that sort a matrix's rows as words are sorted. It is stable, and NaN is last."""
    count, width = shape_of(x)
    if width == 1:
        return topi.argsort(topi.reshape(x, (count,)), dtype="int64")

    def body(ins: list[Any], outs: list[Any]) -> Any:
        builder = te.tir.ir_builder.create()
        order, merged = map(builder.buffer_ptr, outs)
        run, left, right, column, takes_right = (
            builder.allocate("int64", (1,), name, "local")
            for name in ("run", "left", "right", "column", "takes_right")
        )

        def compare() -> None:
            column[0] = 0
            with builder.while_loop(column[0] < width):
                a = builder.let("a", ins[0][order[left[0]], column[0]])
                b = builder.let("b", ins[0][order[right[0]], column[0]])
                takes_right[0] = te.all(_differ(a, b), te.any(b < a, a != a)).astype("int64")
                column[0] = te.if_then_else(_differ(a, b), width, column[0] + 1)

        with builder.for_range(0, count, "i") as i:
            order[i] = i
        run[0] = 1
        with builder.while_loop(run[0] < count):  # merges neighbouring sorted runs
            with builder.for_range(0, count, "i") as i:
                start = builder.let("start", i - i % (2 * run[0]))
                middle, end = (te.min(start + n * run[0], count) for n in (1, 2))
                with builder.if_scope(i == start):
                    left[0], right[0] = start, middle
                takes_right[0] = (left[0] >= middle).astype("int64")
                with builder.if_scope(te.all(left[0] < middle, right[0] < end)):
                    compare()
                merged[i] = order[te.if_then_else(takes_right[0] > 0, right[0], left[0])]
                left[0] += 1 - takes_right[0]
                right[0] += takes_right[0]
            with builder.for_range(0, count, "i") as i:
                order[i] = merged[i]
            run[0] *= 2
        return builder.get()

    found: te.Tensor = te.extern([(count,)] * 2, [x], body, "row_order", ["int64"] * 2)[0]
    return found


@operator(Kind.OPAQUE)
def run_starts(x: te.Tensor) -> te.Tensor:
    """Which rows of a matrix differ from the one before. The first does."""
    count, width = shape_of(x)
    j = te.reduce_axis((0, width), "j")

    def differences(i: Scalar) -> Scalar:
        return te.sum(_differ(x(i, j), x(te.max(i - 1, 0), j)).astype("int64"), j)

    totals = compute((count,), differences, "differences")
    return compute((count,), lambda i: te.any(i == 0, totals(i) > 0), "run_starts")


@operator(Kind.INJECTIVE)
def run_lengths(starts: te.Tensor, total: Scalar) -> te.Tensor:
    """Of runs that begin at `starts`, and have `total` elements in all."""
    (count,) = shape_of(starts)

    def element(i: Scalar) -> Scalar:
        return te.if_then_else(i + 1 < count, starts(i + 1), total) - starts(i)

    return compute((count,), element, "run_lengths")


def _overlap(a: list[Scalar], b: list[Scalar]) -> Scalar:
    """The intersection over the union, of boxes as two low and two high coordinates."""
    sides = [te.min(a[n + 2], b[n + 2]) - te.max(a[n], b[n]) for n in range(2)]
    areas, shared = [(x[2] - x[0]) * (x[3] - x[1]) for x in (a, b)], sides[0] * sides[1]
    meet = te.all(sides[0] > 0, sides[1] > 0)
    return te.if_then_else(meet, shared / (areas[0] + areas[1] - shared), 0)


@operator(Kind.OPAQUE)
def suppress_boxes(
    boxes: te.Tensor,
    scores: te.Tensor,
    most: te.Tensor,
    most_overlap: te.Tensor,
    *threshold: te.Tensor,
    is_centered: bool,
) -> te.Tensor:
    """Non-maximum suppression. For each image and class: the best boxes in order, and then -1.

    `boxes` is (images, n, 4), `scores` is (images, classes, n), and the rest have one element.
    """
    images, classes, count = shape = shape_of(scores)

    def corner(image: Scalar, box: Scalar, k: Scalar) -> Scalar:
        a, b = boxes(image, box, k % 2), boxes(image, box, k % 2 + 2)
        low, high = (a - b / 2, a + b / 2) if is_centered else (te.min(a, b), te.max(a, b))
        return te.if_then_else(k < 2, low, high)

    def body(ins: list[Any], outs: list[Any]) -> Any:
        builder = te.tir.ir_builder.create()
        corners, values, order, limit, allowed, *least = ins
        out = builder.buffer_ptr(outs[0])
        with builder.for_range(0, images * classes, "row", kind="parallel") as row:
            image, first = row // te.max(classes, 1), row * count
            kept, rival = (builder.allocate("int64", (1,), x, "local") for x in ("kept", "rival"))
            kept[0] = 0
            with builder.for_range(0, count, "i") as i:
                out[first + i] = -1
                box = builder.let("box", order[first + i])
                is_good = [values[first + box] > x[0] for x in least]
                with builder.if_scope(te.all(kept[0] < limit[0], *is_good)):
                    own = [builder.let("own", corners[image, box, k]) for k in range(4)]
                    rival[0] = 0
                    with builder.while_loop(rival[0] < kept[0]):
                        better = builder.let("better", out[first + rival[0]])
                        other = [corners[image, better, k] for k in range(4)]
                        is_covered = _overlap(own, other) > allowed[0]
                        rival[0] = te.if_then_else(is_covered, kept[0], rival[0]) + 1
                    with builder.if_scope(rival[0] == kept[0]):
                        out[first + kept[0]] = box
                        kept[0] += 1
        return builder.get()

    ranking = topi.argsort(scores, is_ascend=0, dtype="int64")
    inputs = [compute(shape_of(boxes), corner, "corners"), scores, ranking, most, most_overlap]
    found: te.Tensor = te.extern([shape], [*inputs, *threshold], body, "suppress_boxes", "int64")
    return found
