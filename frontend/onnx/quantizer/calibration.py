"""Runs models on the samples, for the ranges of their activations and for errors."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from te.frontend.onnx.feeds import on_host
from te.frontend.onnx.model import compile
from te.graph.ir import Array

_BINS = 2048
_SHARES = np.geomspace(1, 1 / 64, 97)  # of an extreme, at which it may be clipped
_Values = Mapping[str, Any]
Range = tuple[float, float]


class Runner:
    """Iterating gives each sample's outputs. They are computed again, since they may be large."""

    def __init__(
        self, proto: onnx.ModelProto, options: _Values, samples: Sequence[_Values] = ()
    ) -> None:
        # Fixed sizes compile faster.
        seen = {
            x: {getattr(y.get(x), "shape", None) for y in samples} for x in next(iter(samples), ())
        }
        shapes = {name: shape for name, (shape, *others) in seen.items() if not others and shape}
        self._model, self._samples = compile(proto, shapes=shapes, **options), samples

    def run(self, inputs: _Values) -> dict[str, Any]:
        pairs = zip(self._model.output_names, self._model.run(inputs), strict=True)
        return {name: on_host(x) if hasattr(x, "dtype") else x for name, x in pairs}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.run, self._samples)


def calibrate(
    runner: Runner, names: Iterable[str], clips: bool
) -> tuple[dict[str, Range], dict[str, onnx.TypeProto]]:
    """For each of these outputs that is a float, the range to cover. Also the types of all."""
    ranges, dtypes = dict[str, Range](), {}
    shapes = {name: set[tuple[int, ...]]() for name in names}
    for values in runner:
        for name, seen in shapes.items():
            seen.add((x := values[name]).shape)
            dtypes[name] = helper.np_dtype_to_tensor_dtype(x.dtype)
            if x.dtype == "float32":
                (low, high), is_finite = ranges.get(name, (0, 0)), np.isfinite(x)
                low, high = (
                    x.min(initial=low, where=is_finite),
                    x.max(initial=high, where=is_finite),
                )
                ranges[name] = float(low), float(high)
    if clips:
        counts = {name: np.zeros(_BINS) for name, (low, high) in ranges.items() if low < high}
        for values in runner:
            for name, total in counts.items():
                x = values[name]  # zeros stay exact whatever the range is
                total += np.histogram(x[x != 0].astype("float64"), _BINS, ranges[name])[0]
        ranges |= {name: _least_error(total, *ranges[name]) for name, total in counts.items()}
    types = {x: helper.make_tensor_type_proto(dtypes[x], _common(y)) for x, y in shapes.items()}
    return ranges, types


def _common(shapes: set[tuple[int, ...]]) -> list[int | None] | None:
    if len(set(map(len, shapes))) > 1:
        return None
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]


def _least_error(counts: Array, low: float, high: float) -> Range:
    """The range with the least squared error from rounding and from clipping, for a histogram."""
    centres = low + (np.arange(_BINS) + 0.5) * (high - low) / _BINS
    lows, highs = low * _SHARES[:, None], high * _SHARES[:, None]
    below, above = (np.maximum(x, 0) ** 2 @ counts for x in (lows - centres, centres - highs))
    rounding = counts.sum() * ((highs.T - lows) / 255) ** 2 / 12
    row, column = np.unravel_index(np.argmin(below[:, None] + above + rounding), rounding.shape)
    return lows[row].item(), highs[column].item()


class Errors:
    """By name, the root mean square of all differences over that of the expected values."""

    def __init__(self) -> None:
        self._squares = defaultdict[str, Array](lambda: np.zeros(2))

    @property
    def names(self) -> list[str]:
        return list(self._squares)

    def add(self, found: _Values, expected: _Values) -> None:
        for name, x in found.items():
            if "float" not in str(getattr(x, "dtype", "")):
                continue
            if x.shape != expected[name].shape:  # it comes from data
                self._squares[name] += math.inf, 0
                continue
            is_finite = np.isfinite(expected[name])
            x, wanted = (each[is_finite].astype("float64") for each in (x, expected[name]))
            self._squares[name] += np.square(x - wanted).sum(), np.square(wanted).sum()

    def __getitem__(self, name: str) -> float:
        error, size = map(float, self._squares[name])
        return math.sqrt(error / size) if size else math.inf if error else 0.0
