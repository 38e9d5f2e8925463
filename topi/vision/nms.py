"""Non-maximum suppression: boxes are kept in order of score, unless a kept one overlaps them.

How many are kept depends on data, so a result has room for all, and a count.
"""

from collections.abc import Callable
from typing import Any

import te
from topi import _checks, _sampling
from topi._checks import Scalar
from topi._indices import checked, compute, unflattened
from topi._operators.indexing.selection import Chosen
from topi._operators.merge_sort import variable
from topi._operators.reshaping import reshape
from topi._operators.sorting import argsort

__all__ = ["all_class_non_max_suppression", "get_valid_counts", "non_max_suppression"]


def _number(operator: str, argument: str, value: object, dtype: str) -> Scalar:
    """A number, an expression, or the element of a tensor that has only one."""
    return _checks.scalar_as(operator, argument, _checks.lone(operator, argument, value), dtype)


def _column(operator: str, argument: str, value: object, data: te.Tensor, width: int = 1) -> int:
    """The first of `width` columns of `data`. Only "id_index" may be negative, for none."""
    first = _checks.integer(operator, argument, value, None if argument == "id_index" else 0)
    if (_checks.fixed(data.shape[2] - first - width) or 0) < 0:
        problem = f"{argument} is {first}, but a row of data has {data.shape[2]} entries"
        raise _checks.error(operator, problem)
    return first


def _overlap(a: list[Scalar], b: list[Scalar]) -> Scalar:
    """The intersection over the union, of boxes as two low and two high coordinates."""
    sides = [te.min(a[n + 2], b[n + 2]) - te.max(a[n], b[n]) for n in range(2)]
    areas, shared = [(x[2] - x[0]) * (x[3] - x[1]) for x in (a, b)], sides[0] * sides[1]
    meet = te.all(sides[0] > 0, sides[1] > 0)
    return te.if_then_else(meet, shared / (areas[0] + areas[1] - shared), 0)


def _corners(count: Any, coordinate: Callable[..., Scalar], dtype: str) -> te.Tensor:
    """(image, box, 4), with the low ends first, of boxes that have any two opposite corners."""

    def element(image: Scalar, box: Scalar, k: Scalar) -> Scalar:
        a, b = (coordinate(image, box, k % 2 + n).astype(dtype) for n in (0, 2))
        return te.if_then_else(k < 2, te.min(a, b), te.max(a, b))

    return compute((*count, 4), element, "T_nms_corners")


def _survivors(
    corners: te.Tensor,
    candidates: te.Tensor,
    most: Scalar,
    threshold: Scalar,
    suppresses: Callable[[Scalar, Scalar], Scalar],
    labels: te.Tensor | None = None,
) -> te.Tensor:
    """Which of `candidates` are kept. That is (image, class, rank), and holds a box or -1.

    A negative `most` sets no limit. `suppresses` compares an overlap with `threshold`. With
    `labels`, which is (image, box), only boxes of one label compete.
    """
    images, classes, count = _checks.shape_of(candidates)
    limit = compute([1], lambda _: te.if_then_else(most < 0, count, most), "T_nms_limit")
    allowed = compute([1], lambda _: threshold, "T_nms_threshold")

    def body(ins: list[Any], outs: list[Any]) -> Any:
        builder = te.tir.ir_builder.create()
        boxes, ranked, limits, thresholds, *label = ins
        is_kept, winners = map(builder.buffer_ptr, outs)
        with builder.for_range(0, images * classes, "row", kind="parallel") as row:
            image, first = builder.let("image", row // te.max(classes, 1)), row * count
            kept, rival = variable(builder, "kept", 0), variable(builder, "rival", 0)
            with builder.for_range(0, count, "i") as i:
                is_kept[first + i], winners[first + i] = False, -1
                box = builder.let("box", ranked[first + i])
                with builder.if_scope(te.all(kept[0] < limits[0], box >= 0)):
                    own = [builder.let("own", boxes[image, box, k]) for k in range(4)]
                    rival[0] = 0
                    with builder.while_loop(rival[0] < kept[0]):
                        better = builder.let("better", winners[first + rival[0]])
                        overlap = _overlap(own, [boxes[image, better, k] for k in range(4)])
                        compete = [x[image, box].equal(x[image, better]) for x in label]
                        is_covered = te.all(*compete, suppresses(overlap, thresholds[0]))
                        rival[0] = te.if_then_else(is_covered, kept[0], rival[0]) + 1
                    with builder.if_scope(rival[0] == kept[0]):
                        is_kept[first + i], winners[first + kept[0]] = True, box
                        kept[0] += 1
        return builder.get()

    inputs = [corners, candidates, limit, allowed, *([] if labels is None else [labels])]
    found: te.Tensor = te.extern([candidates.shape] * 2, inputs, body, "T_nms", ["bool", "int64"])[
        0
    ]
    return found


@te.tag_scope("get_valid_counts")
def get_valid_counts(
    data: te.Tensor, score_threshold: Scalar = 0, id_index: int = 0, score_index: int = 1
) -> list[te.Tensor]:
    """Moves the valid rows of `data`, which is (image, box, entry), to the front.

    A row is valid if its score is above the threshold, and its class is not negative. An `id_index`
    of -1 says that there is no class. It returns how many are valid in each image, the rows, and
    where each came from. The last two are padded with -1.
    """
    name = "vision.get_valid_counts"
    shape = _checks.shape_of(_checks.floats(name, "data", data, 3))
    least = _number(name, "score_threshold", score_threshold, data.dtype)
    label = _column(name, "id_index", id_index, data)
    score = _column(name, "score_index", score_index, data)

    def is_valid(*at: Scalar) -> Scalar:
        return te.all(data(*at, score) > least, *([data(*at, label) >= 0] if label >= 0 else []))

    valid = Chosen(compute(shape[:2], is_valid, "T_is_valid"))
    return [
        compute(shape[:1], lambda image: valid.counts(image).astype("int32"), "T_valid_counts"),
        _rows(data, valid.places),
        compute(shape[:2], lambda *at: valid.places(*at).astype("int32"), "T_valid_indices"),
    ]


def _rows(data: te.Tensor, box: Callable[[Scalar, Scalar], Scalar]) -> te.Tensor:
    """The row `box(image, i)` of each image, or -1 throughout where that is negative."""

    def element(image: Scalar, i: Scalar, k: Scalar) -> Scalar:
        found = data(image, box(image, i), k)
        return te.if_then_else(box(image, i) < 0, te.const(-1, data.dtype), found)

    return compute(data.shape, element, "T_boxes")


@te.tag_scope("nms")
def non_max_suppression(
    data: te.Tensor,
    valid_count: te.Tensor,
    indices: te.Tensor,
    max_output_size: Scalar = -1,
    iou_threshold: Scalar = 0.5,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Any:
    """Suppression among the first `valid_count` rows of each image, as from `get_valid_counts`.

    The `top_k` best take part, if that is positive. An overlap of `iou_threshold` or more
    suppresses a box of the same class, or of any with `force_suppress`. A negative
    `max_output_size` is no limit. A threshold that is not positive leaves the valid rows alone.

    With `return_indices` it returns the entries of `indices` for the kept rows, padded with -1, and
    their number as (image, 1). Otherwise it returns the rows in order of score, with -1 throughout
    those that are not kept, which come last if `invalid_to_bottom`.
    """
    name = "vision.non_max_suppression"
    images, count, _ = _checks.shape_of(_checks.floats(name, "data", data, 3))
    _checks.indices(name, "valid_count", valid_count)
    valid_count = _checks.shaped(name, "valid_count", valid_count, [images])
    _checks.indices(name, "indices", indices)
    indices = _checks.shaped(name, "indices", indices, (images, count))
    dtype, best = _sampling.working_dtype(data), _checks.integer(name, "top_k", top_k)
    most = _number(name, "max_output_size", max_output_size, "int64")
    threshold = _number(name, "iou_threshold", iou_threshold, dtype)
    start = _column(name, "coord_start", coord_start, data, 4)
    score = _column(name, "score_index", score_index, data)
    label = _column(name, "id_index", id_index, data)

    def column(k: int) -> te.Tensor:
        return compute((images, count), lambda *at: data(*at, k), "T_nms_column")

    valid = checked(valid_count, count + 1, f"topi.{name}", "the possible counts", wraps=False)
    order, is_on = argsort(column(score), valid, is_ascend=0, dtype="int64"), threshold > 0

    def candidate(image: Scalar, _: Scalar, i: Scalar) -> Scalar:
        box = te.if_then_else(i < best if best > 0 else True, order(image, i), -1)
        return te.if_then_else(i < valid(image), te.if_then_else(is_on, box, i), -1)

    candidates = compute((images, 1, count), candidate, "T_nms_candidates")
    is_kept = _survivors(
        _corners((images, count), lambda image, box, k: data(image, box, start + k), dtype),
        candidates,
        te.if_then_else(is_on, most, -1),
        threshold,
        lambda overlap, least: te.all(least > 0, overlap >= least),
        None if force_suppress or label < 0 else column(label),
    )
    if not return_indices and not invalid_to_bottom:
        return _rows(data, lambda n, i: te.if_then_else(is_kept(n, 0, i), candidates(n, 0, i), -1))
    kept = Chosen(reshape(is_kept, (images, count)))

    def box(image: Scalar, i: Scalar) -> Scalar:
        rank = kept.places(image, i)
        return te.if_then_else(rank < 0, -1, candidates(image, 0, rank))

    def index(image: Scalar, i: Scalar) -> Scalar:
        found = indices(image, box(image, i)).astype("int32")
        return te.if_then_else(box(image, i) < 0, -1, found)

    if not return_indices:
        return _rows(data, box)
    number = compute((images, 1), lambda n, _: kept.counts(n).astype("int32"), "T_nms_number")
    return [compute((images, count), index, "T_nms_indices"), number]


@te.tag_scope("all_class_nms")
def all_class_non_max_suppression(
    boxes: te.Tensor,
    scores: te.Tensor,
    max_output_boxes_per_class: Scalar,
    iou_threshold: Scalar,
    score_threshold: Scalar,
    output_format: str = "onnx",
) -> list[te.Tensor]:
    """Suppression in each class apart, of `boxes` (image, box, 4) by `scores` (image, class, box).

    As in ONNX, a score must be above its threshold, unless that is None, and an overlap above its
    threshold suppresses. A negative maximum is no limit. Results are in order of image, class and
    score, and are padded with zeros.

    The format "onnx" gives rows of (image, class, box), and their number as a vector of one.
    "tensorflow" gives for each image its rows of (class, box), their scores, and their number.
    """
    name = "vision.all_class_non_max_suppression"
    images, classes, count = shape = _checks.shape_of(_checks.floats(name, "scores", scores, 3))
    boxes = _checks.shaped(name, "boxes", _checks.floats(name, "boxes", boxes), (images, count, 4))
    _checks.one_of(name, "output_format", output_format, ("onnx", "tensorflow"))
    dtype, order = _sampling.working_dtype(boxes), argsort(scores, is_ascend=0, dtype="int64")
    most = _number(name, "max_output_boxes_per_class", max_output_boxes_per_class, "int64")
    threshold = _number(name, "iou_threshold", iou_threshold, dtype)
    candidates = order
    if score_threshold is not None:
        least = _number(name, "score_threshold", score_threshold, scores.dtype)

        def candidate(*at: Scalar) -> Scalar:
            return te.if_then_else(scores(*at[:2], order(*at)) > least, order(*at), -1)

        candidates = compute(shape, candidate, "T_nms_candidates")
    corners = _corners((images, count), boxes, dtype)
    is_kept = _survivors(corners, candidates, most, threshold, lambda a, b: a > b)
    is_joint = output_format == "onnx"
    lists = (1, images * classes * count) if is_joint else (images, classes * count)
    kept = Chosen(reshape(is_kept, lists))

    def found(n: Scalar, i: Scalar, pick: Callable[..., Scalar]) -> Scalar:
        """`pick` of the image, the class and the box of entry `i` in list `n`."""
        at = unflattened(n * lists[1] + kept.places(n, i), shape)
        value = pick(*at[:2], order(*at))
        return te.if_then_else(kept.places(n, i) < 0, te.const(0, value.dtype), value)

    def entry(n: Scalar, i: Scalar, k: Scalar) -> Scalar:
        def pick(image: Scalar, label: Scalar, box: Scalar) -> Scalar:
            return te.if_then_else(k.equal(0), image, te.if_then_else(k.equal(1), label, box))

        return found(n, i, pick)

    if is_joint:
        return [compute((lists[1], 3), lambda i, k: entry(0, i, k), "T_nms_indices"), kept.counts]
    return [
        compute((*lists, 2), lambda n, i, k: entry(n, i, k + 1), "T_nms_indices"),
        compute(lists, lambda n, i: found(n, i, scores), "T_nms_scores"),
        kept.counts,
    ]
