"""Triton's kernels for tensor cores, as its users write them. Tensors are dense.

With `TMA`, operands are loaded through tensor descriptors, which Hopper's copy engine serves.
"""

import triton
import triton.language as tl


@triton.jit
def product(
    a, b, c, m, N: tl.constexpr, K: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, TMA: tl.constexpr,
):  # fmt: skip
    """The tiles divide N and K. Blocks go down eight rows of tiles at a time, for the L2 cache."""
    down, across = tl.swizzle2d(
        tl.program_id(1), tl.program_id(0), tl.num_programs(1), tl.num_programs(0), 8
    )
    rows = down * ROWS + tl.arange(0, ROWS)[:, None]
    columns = across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    if TMA:
        left = tl.make_tensor_descriptor(a, [m, K], [K, 1], [ROWS, DEPTH])
        right = tl.make_tensor_descriptor(b, [K, N], [N, 1], [DEPTH, COLUMNS])
        for k in range(0, K, DEPTH):
            sums = tl.dot(left.load([down * ROWS, k]), right.load([k, across * COLUMNS]), sums)
    else:
        terms = tl.arange(0, DEPTH)
        left, right = a + rows % m * K + terms[None, :], b + terms[:, None] * N + columns
        for _ in range(0, K, DEPTH):
            sums = tl.dot(tl.load(left), tl.load(right), sums, input_precision="ieee")
            left += DEPTH
            right += DEPTH * N
    tl.store(c + rows * N + columns, sums.to(c.dtype.element_ty), mask=rows < m)


@triton.jit
def convolution(
    x, w, y, PIXELS: tl.constexpr, SIDE: tl.constexpr, CHANNELS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """3 x 3 with a padding of 1, in NHWC and HWIO, as an implicit product."""
    pixels = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    row, column, terms = pixels // SIDE % SIDE, pixels % SIDE, tl.arange(0, DEPTH)
    left, right = x + pixels * CHANNELS + terms[None, :], w + terms[:, None] * CHANNELS + columns
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for k in range(0, 9 * CHANNELS, DEPTH):
        dy, dx = k // CHANNELS // 3 - 1, k // CHANNELS % 3 - 1
        inside = (row + dy >= 0) & (row + dy < SIDE) & (column + dx >= 0) & (column + dx < SIDE)
        if PIXELS % ROWS:
            inside &= pixels < PIXELS
        shift = tl.multiple_of((dy * SIDE + dx) * CHANNELS + k % CHANNELS, DEPTH)
        sums = tl.dot(tl.load(left + shift, inside, 0.0), tl.load(right), sums)
        right += DEPTH * CHANNELS
    tl.store(y + pixels * CHANNELS + columns, sums.to(y.dtype.element_ty), mask=pixels < PIXELS)


@triton.jit
def _tile(source, first, ROWS: tl.constexpr, DEPTH: tl.constexpr, TMA: tl.constexpr):
    if TMA:
        tile = source.load([first, 0])
    else:
        rows = first + tl.arange(0, ROWS)[:, None]
        tile = tl.load(source + rows * DEPTH + tl.arange(0, DEPTH)[None, :])
    return tile


@triton.jit
def causal_attention(
    q, k, v, out, scale, LENGTH: tl.constexpr, DEPTH: tl.constexpr,
    ROWS: tl.constexpr, KEYS: tl.constexpr, TMA: tl.constexpr,
):  # fmt: skip
    """Flash attention. `scale` includes log2(e). Only the keys on the diagonal are masked."""
    head, start = tl.program_id(1) * LENGTH * DEPTH, tl.program_id(0) * ROWS
    rows = start + tl.arange(0, ROWS)[:, None]
    queries, keys, values = _tile(q + head, start, ROWS, DEPTH, False), k + head, v + head
    if TMA:
        keys = tl.make_tensor_descriptor(keys, [LENGTH, DEPTH], [DEPTH, 1], [KEYS, DEPTH])
        values = tl.make_tensor_descriptor(values, [LENGTH, DEPTH], [DEPTH, 1], [KEYS, DEPTH])
    peak = tl.full((ROWS,), float("-inf"), tl.float32)
    weight = tl.zeros((ROWS,), tl.float32)
    sums = tl.zeros((ROWS, DEPTH), tl.float32)
    diagonal = start // KEYS * KEYS
    for masked in tl.static_range(2):
        for first in range(diagonal if masked else 0, start + ROWS if masked else diagonal, KEYS):
            scores = tl.dot(queries, tl.trans(_tile(keys, first, KEYS, DEPTH, TMA)))
            if masked:
                is_seen = first + tl.arange(0, KEYS)[None, :] <= rows
                scores = tl.where(is_seen, scores, float("-inf"))
            new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
            powers, shrink = tl.exp2(scores * scale - new_peak[:, None]), tl.exp2(peak - new_peak)
            weight = weight * shrink + tl.sum(powers, 1)
            tile = _tile(values, first, KEYS, DEPTH, TMA)
            sums = tl.dot(powers.to(queries.dtype), tile, sums * shrink[:, None])
            peak = new_peak
    result = (sums / weight[:, None]).to(queries.dtype)
    tl.store(out + head + rows * DEPTH + tl.arange(0, DEPTH)[None, :], result)
