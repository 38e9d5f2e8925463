"""NumPy versions of the operators that filter boxes."""

from typing import Any

import numpy as np

from topi.testing._references import Array


def get_valid_counts_python(
    data: Array, score_threshold: float = 0, id_index: int = 0, score_index: int = 1
) -> tuple[Array, Array, Array]:
    """The results of `topi.vision.get_valid_counts`."""
    is_valid = data[..., score_index] > score_threshold
    is_valid &= id_index < 0 or data[..., id_index] >= 0
    rows, origins = np.full_like(data, -1), np.full(data.shape[:2], -1, "int32")
    for n, places in enumerate(map(np.flatnonzero, is_valid)):
        rows[n, : len(places)], origins[n, : len(places)] = data[n, places], places
    return is_valid.sum(1, dtype="int32"), rows, origins


def _overlap(a: Array, b: Array) -> float:
    a, b = (np.sort(box.reshape(2, 2), 0) for box in (a, b))
    shared = np.maximum(np.minimum(a[1], b[1]) - np.maximum(a[0], b[0]), 0).prod()
    return float(shared and shared / (np.diff(a.T).prod() + np.diff(b.T).prod() - shared))


def non_max_suppression_python(
    data: Array,
    valid_count: Array,
    indices: Array,
    max_output_size: int = -1,
    iou_threshold: float = 0.5,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Any:
    """The results of `topi.vision.non_max_suppression`."""

    def suppresses(a: Array, b: Array) -> bool:
        compete = force_suppress or id_index < 0 or a[id_index] == b[id_index]
        return compete and _overlap(a[coord_start:][:4], b[coord_start:][:4]) >= iou_threshold

    out, chosen = np.full_like(data, -1), np.full(data.shape[:2], -1, "int32")
    counts = np.zeros((len(data), 1), "int32")
    for n, rows in enumerate(data):
        order, is_on = np.arange(valid_count[n]), iou_threshold > 0
        if is_on:
            order = np.argsort(-rows[order, score_index], kind="stable")
            order = order[:top_k] if top_k > 0 else order
        kept: list[int] = []
        for rank, box in enumerate(order):
            is_covered = any(suppresses(rows[box], rows[better]) for better in kept)
            if not is_on or not (is_covered or len(kept) == max_output_size):
                out[n, len(kept) if invalid_to_bottom else rank] = rows[box]
                kept.append(box)
        chosen[n, : len(kept)], counts[n] = indices[n, kept], len(kept)
    return (chosen, counts) if return_indices else out
