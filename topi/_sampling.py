"""Interpolation between the pixels of an image, at coordinates that are computed."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import te
from topi import _checks
from topi._checks import Scalar, Size

Taps: TypeAlias = list[tuple[Scalar, Scalar]]  # indices on one axis, with their weights
_FARTHEST = 2.0**62  # its neighbours are int64 too


def working_dtype(*tensors: te.Tensor) -> str:
    """The float in which coordinates and weights are computed."""
    return "float64" if any(x.dtype == "float64" for x in tensors) else "float32"


def cubic_weights(part: Scalar, alpha: Scalar) -> dict[int, Scalar]:
    """Keys' kernel, by offset from the pixel that lies `part` before the point."""

    def near(x: Scalar) -> Scalar:
        return te.fma(te.fma(alpha + 2, x, -(alpha + 3)) * x, x, 1)

    def far(x: Scalar) -> Scalar:  # at a distance of 1 + x
        return alpha * x * (x - 1) * (x - 1)

    return {-1: far(part), 0: near(part), 1: near(1 - part), 2: far(1 - part)}


def taps(place: Scalar, method: str = "linear") -> Taps:
    """Of a coordinate, for "nearest", "linear" or "cubic"."""
    place = te.min(te.max(place, -_FARTHEST), _FARTHEST)
    if method == "nearest":
        return [(te.round(place).astype("int64"), 1)]
    below, part = te.floor(place).astype("int64"), place - te.floor(place)
    weights = {0: 1 - part, 1: part} if method == "linear" else cubic_weights(part, -0.75)
    return [(below + offset, weight) for offset, weight in weights.items()]


def terms(
    pixel: Callable[..., Scalar], lengths: Sequence[Size], axes: Sequence[Taps]
) -> list[Scalar]:
    """The weighted pixels around a point. Those outside the image are zeros."""
    found = []
    for corner in itertools.product(*axes):
        place, weights = zip(*corner, strict=True)
        inside = [te.all(i >= 0, i < n) for i, n in zip(place, lengths, strict=True)]
        value = pixel(*place)
        term = value.astype(_checks.accumulator(value.dtype)) * math.prod(weights)
        found.append(te.if_then_else(te.all(*inside), term, 0))
    return found
