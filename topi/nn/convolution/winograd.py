"""A 3 x 3 convolution with a quarter of the multiplications, by Winograd's minimal filtering.

The matrices are those of F(4, 3) in Lavin and Gray, "Fast Algorithms for Convolutional Neural
Networks" (2015), for the points 0, 1, -1, 2, -2 and infinity.

The transforms mix all the pixels of a patch, and all the taps of a filter, so the rounding error of
the largest reaches every result of the patch. A patch or a filter that is too uneven for that is
marked with NaN, and each result that is not finite is then summed directly.
"""

import math
from typing import Any

import te
from topi import _checks
from topi.nn._window import padding_of
from topi.nn.convolution._fallback import differentiate_as, with_fallback
from topi.nn.convolution._transforms import OF_INPUT, row_times

_NAME = "nn.conv2d_winograd_nchw"
_TILE, _SPAN = 4, 6
_OF_FILTER = (
    (1 / 4, 0, 0), (-1 / 6, -1 / 6, -1 / 6), (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6), (1 / 24, -1 / 12, 1 / 6), (0, 0, 1),
)  # fmt: skip
_OF_RESULT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
# A pixel may be this many times any window of its patch, and a weight this many times any tap of
# its filter, in Euclidean norms over all channels. Either then adds about 2e-4 of a typical result
# to the error. ResNet-50 reaches 2 and 9.
_PIXEL_RATIO, _WEIGHT_RATIO = 6, 32


def _nan_unless(condition: Any, dtype: str) -> Any:
    return te.if_then_else(condition, te.const(0, dtype), te.const(math.nan, dtype))


def _squared(value: Any) -> Any:
    return value * value


def _filter_marks(taps: te.Tensor, largest: te.Tensor) -> te.Tensor:
    """For each filter, 0, or NaN if one weight dwarfs a whole tap. `taps` is in HWIO."""

    def mark(f: Any) -> Any:
        r, s = (te.reduce_axis((0, 3), name) for name in "rs")
        c = te.reduce_axis((0, taps.shape[2]), "c")
        weakest = te.min(te.sum(_squared(taps[r, s, c, f] / largest[f]), c), [r, s])
        return _nan_unless(te.any(largest[f] <= 0, weakest * _WEIGHT_RATIO**2 >= 1), taps.dtype)

    marks: te.Tensor = te.compute(largest.shape, mark, "filter_marks")
    return marks


def _patch_marks(
    padded: te.Tensor, taps: te.Tensor, largest: te.Tensor, rows: Any, columns: Any
) -> te.Tensor:
    """For each patch, 0, or NaN if one pixel dwarfs a whole window."""

    def gain(c: Any) -> Any:
        """Channels may be in different units. The weights make up for that."""
        r, s = (te.reduce_axis((0, 3), name) for name in "rs")
        f = te.reduce_axis((0, taps.shape[3]), "f")
        is_usable = te.all(largest[f] > 0, te.isfinite(largest[f]))
        share = te.if_then_else(is_usable, te.abs(taps[r, s, c, f]) / largest[f], 0)
        return te.max(share, [r, s, f], init=te.const(0, taps.dtype))

    gains = te.compute(padded.shape[3:], gain, "channel_gains")
    c = te.reduce_axis((0, padded.shape[3]), "c")
    squares = te.compute(
        padded.shape[:3],
        lambda n, y, x: te.sum(_squared(padded[n, y, x, c] * gains[c]), c),
        "pixel_squares",
    )

    def mark(n: Any, y: Any, x: Any) -> Any:
        y, x = y * _TILE, x * _TILE
        i, j = (te.reduce_axis((0, _SPAN), name) for name in "ij")
        p, q = (te.reduce_axis((0, _TILE), name) for name in "pq")
        window = te.if_then_else(
            te.all(y + p < rows, x + q < columns),
            sum(squares[n, y + p + r, x + q + s] for r in range(3) for s in range(3)),
            te.const(math.inf, squares.dtype),
        )
        weakest, peak = te.min(window, [p, q]), te.max(squares[n, y + i, x + j], [i, j])
        # By a difference, which is NaN if the squares overflow on both sides.
        return _nan_unless(weakest * _PIXEL_RATIO**2 - peak >= 0, squares.dtype)

    shape = padded.shape[0], *((size + _TILE - 1) // _TILE for size in (rows, columns))
    marks: te.Tensor = te.compute(shape, mark, "patch_marks")
    return marks


def conv2d_winograd_nchw(Input: te.Tensor, Filter: te.Tensor, padding: Any = 0) -> te.Tensor:
    """`out[n, f, y, x] = sum(padded[n, c, y + r, x + s] * Filter[f, c, r, s])`, for 3 x 3 filters.

    Each 4 x 4 patch of the result is `A' [sum over c of (G g G') * (B' d B)] A`, where `d` is a
    6 x 6 patch of the input and `g` a filter. It pays from about 16 channels and 14 x 14 pixels,
    with a constant filter. It is about ten times less exact than `conv2d_nchw`. A patch or a
    filter with an outlier, an infinity or a NaN is summed directly, so that stays in its windows.
    """
    data = _checks.floats(_NAME, "Input", Input, 4)
    batch, channels, height, width = _checks.shape_of(data)
    weights = _checks.shaped(_NAME, "Filter", Filter, [None, channels, 3, 3])
    if weights.dtype != data.dtype:
        raise _checks.error(_NAME, f"Input is {data.dtype}, but Filter is {weights.dtype}")
    (top, left), (bottom, right) = padding_of(_NAME, padding, (3, 3))
    rows, columns = height + top + bottom - 2, width + left + right - 2
    if any((size := _checks.fixed(x)) is not None and size < 1 for x in (rows, columns)):
        raise _checks.error(_NAME, f"the padded Input is {rows + 2} x {columns + 2}, under 3 x 3")
    filters, dtype = weights.shape[0], _checks.accumulator(data.dtype)
    down, across = (rows + _TILE - 1) // _TILE, (columns + _TILE - 1) // _TILE

    def pixel(n: Any, y: Any, x: Any, c: Any) -> Any:
        inside = te.all(y >= top, y < height + top, x >= left, x < width + left)
        return te.if_then_else(inside, data[n, c, y - top, x - left].astype(dtype), 0)

    # Channels come last throughout, so that every step is the same for a vector of them.
    padded = te.compute((batch, down * _TILE + 2, across * _TILE + 2, channels), pixel, "padded")
    bands = te.compute(
        (batch, down, _SPAN, across * _TILE + 2, channels),
        lambda n, y, a, x, c: row_times(OF_INPUT, a, lambda i: padded[n, y * _TILE + i, x, c]),
        "input_rows",
    )
    patches = te.compute(
        (batch, down, _SPAN, _SPAN, across, channels),
        lambda n, y, a, b, x, c: row_times(OF_INPUT, b, lambda j: bands[n, y, a, x * _TILE + j, c]),
        "input_patches",
    )
    taps = te.compute(
        (3, 3, channels, filters), lambda r, s, c, f: weights[f, c, r, s].astype(dtype), "taps"
    )
    r, s, k = (te.reduce_axis((0, n), x) for n, x in zip((3, 3, channels), "rsc", strict=True))
    largest = te.compute(
        (filters,), lambda f: te.max(te.abs(taps[r, s, k, f]), [r, s, k]), "largest_weights"
    )
    filter_marks = _filter_marks(taps, largest)
    patch_marks = _patch_marks(padded, taps, largest, rows, columns)
    half = te.compute(
        (_SPAN, 3, channels, filters),
        lambda a, s, c, f: row_times(_OF_FILTER, a, lambda r: taps[r, s, c, f]),
        "filter_rows",
    )
    kernels = te.compute(
        (_SPAN, _SPAN, channels, filters),
        lambda a, b, c, f: row_times(_OF_FILTER, b, lambda s: half[a, s, c, f]) + filter_marks[f],
        "filter_patches",
    )
    products = te.compute(
        (batch, down, _SPAN, _SPAN, across, filters),
        lambda n, y, a, b, x, f: te.sum(patches[n, y, a, b, x, k] * kernels[a, b, k, f], axis=k),
        "products",
    )
    folded = te.compute(
        (batch, down, _TILE, _SPAN, across, filters),
        lambda n, y, p, b, x, f: row_times(_OF_RESULT, p, lambda a: products[n, y, a, b, x, f]),
        "result_rows",
    )

    def transformed(n: Any, y: Any, p: Any, x: Any, q: Any, f: Any) -> Any:
        return row_times(_OF_RESULT, q, lambda b: folded[n, y, p, b, x, f]) + patch_marks[n, y, x]

    def direct(n: Any, f: Any, y: Any, x: Any) -> Any:
        return te.sum(padded[n, y + r, x + s, k] * taps[r, s, k, f], [r, s, k])

    tiles = with_fallback(
        (batch, down, _TILE, across, _TILE, filters),
        transformed,
        lambda n, y, p, x, q, f: direct(n, f, y * _TILE + p, x * _TILE + q),
        "result_patches",
    )

    def result(n: Any, f: Any, y: Any, x: Any) -> Any:
        return tiles[n, y // _TILE, y % _TILE, x // _TILE, x % _TILE, f].astype(data.dtype)

    shape = batch, filters, rows, columns
    definition = te.compute(shape, lambda *i: direct(*i).astype(data.dtype), "convolution")
    out: te.Tensor = te.compute(shape, result, "winograd", "conv2d_winograd_nchw")
    differentiate_as(out, definition, [padded, taps])
    return out
