"""Winograd's minimal filtering on bytes, without any rounding.

The filter's transform is scaled to whole numbers, so both transforms fit 16 bits. The sums then
give a multiple of the result, modulo 2^32. The odd part of that factor has an inverse there, and
the power of two costs as many bits of range.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import te
from topi import _checks as checks
from topi.nn._window import padding_of
from topi.nn.convolution._transforms import OF_INPUT, row_times

_NAME = "nn.quantized_conv2d_winograd"
_Matrix = Sequence[Sequence[int]]


class _Algorithm(NamedTuple):
    of_input: _Matrix
    of_filter: _Matrix
    of_result: _Matrix
    odd_factor: int
    shift: int


_BY_TILE = {
    2: _Algorithm(
        ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
        ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
        ((1, 1, 1, 0), (0, 1, -1, -1)),
        odd_factor=1, shift=2,
    ),
    4: _Algorithm(
        OF_INPUT,
        ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 12)),
        ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 2)),
        odd_factor=9, shift=6,
    ),
}  # fmt: skip


def _in_16_bits(matrix: _Matrix, row: Any, element: Callable[[int], Any]) -> Any:
    return row_times(matrix, row, lambda n: element(n).astype("int32")).astype("int16")


def quantized_conv2d_winograd(
    data: te.Tensor, kernel: te.Tensor, data_zero_point: Any = 0, padding: Any = 0, tile: int = 4
) -> te.Tensor:
    """`quantized_conv` of bytes in NHWC by a 3 x 3 int8 kernel in HWIO, with fewer products.

    Those are of 16 bits. A `tile` of 4 takes a quarter as many, and is exact for results below
    2^25 in magnitude. A `tile` of 2 takes 4/9, and is exact below 2^29. Larger results wrap.
    """
    checks.one_of(
        _NAME, "the dtype of data", checks.tensor(_NAME, "data", data, 4).dtype, ["int8", "uint8"]
    )
    batch, height, width, channels = checks.shape_of(data)
    taps = checks.shaped(_NAME, "kernel", kernel, [3, 3, channels, None])
    checks.one_of(_NAME, "the dtype of kernel", taps.dtype, ["int8"])
    checks.one_of(_NAME, "tile", tile, list(_BY_TILE))
    zero = checks.lone(_NAME, "data_zero_point", data_zero_point)
    zero = checks.scalar_as(_NAME, "data_zero_point", zero, data.dtype).astype("int32")
    (top, left), (bottom, right) = padding_of(_NAME, padding, (3, 3))
    rows, columns = height + top + bottom - 2, width + left + right - 2
    if any((size := checks.fixed(x)) is not None and size < 1 for x in (rows, columns)):
        raise checks.error(_NAME, f"the padded data is {rows + 2} x {columns + 2}, under 3 x 3")
    of_input, of_filter, of_result, odd_factor, shift = _BY_TILE[tile]
    filters, span = taps.shape[3], tile + 2
    down, across = (rows + tile - 1) // tile, (columns + tile - 1) // tile

    def pixel(n: Any, y: Any, x: Any, c: Any) -> Any:
        inside = te.all(y >= top, y < height + top, x >= left, x < width + left)
        centered = data[n, y - top, x - left, c].astype("int32") - zero
        return te.if_then_else(inside, centered, 0).astype("int16")

    padded = te.compute((batch, down * tile + 2, across * tile + 2, channels), pixel, "padded")
    bands = te.compute(
        (batch, down, span, across * tile + 2, channels),
        lambda n, y, a, x, c: _in_16_bits(of_input, a, lambda i: padded[n, y * tile + i, x, c]),
        "input_rows",
    )
    patches = te.compute(
        (batch, down, span, span, across, channels),
        lambda n, y, a, b, x, c: _in_16_bits(
            of_input, b, lambda j: bands[n, y, a, x * tile + j, c]
        ),
        "input_patches",
    )
    half = te.compute(
        (span, 3, channels, filters),
        lambda a, s, c, f: _in_16_bits(of_filter, a, lambda r: taps[r, s, c, f]),
        "filter_rows",
    )
    kernels = te.compute(
        (span, span, channels, filters),
        lambda a, b, c, f: _in_16_bits(of_filter, b, lambda s: half[a, s, c, f]),
        "filter_patches",
    )
    k = te.reduce_axis((0, channels), "c")

    def product(n: Any, y: Any, a: Any, b: Any, x: Any, f: Any) -> Any:
        left, right = patches[n, y, a, b, x, k], kernels[a, b, k, f]
        return te.sum(left.astype("int32") * right.astype("int32"), k)

    products = te.compute((batch, down, span, span, across, filters), product, "products")
    folded = te.compute(
        (batch, down, tile, span, across, filters),
        lambda n, y, p, b, x, f: row_times(of_result, p, lambda a: products[n, y, a, b, x, f]),
        "result_rows",
    )
    inverse = te.const(pow(odd_factor, -1, 2**32), "int32")

    def unscaled(n: Any, y: Any, p: Any, x: Any, q: Any, f: Any) -> Any:
        return row_times(of_result, q, lambda b: folded[n, y, p, b, x, f]) * inverse >> shift

    tiles = te.compute((batch, down, tile, across, tile, filters), unscaled, "result_patches")
    result: te.Tensor = te.compute(
        (batch, rows, columns, filters),
        lambda n, y, x, f: tiles[n, y // tile, y % tile, x // tile, x % tile, f],
        "winograd",
    )
    return result
