"""Plain Triton kernels with fixed tiles and no tuning. Each takes and returns dense tensors."""

import math

import torch
import triton
import triton.language as tl


@triton.jit
def _add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)


def add(x: torch.Tensor, y: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    _add[(triton.cdiv(len(x), 1024),)](x, y, out, len(x), BLOCK=1024)
    return out


@triton.jit
def _matmul(a, b, c, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    terms = tl.arange(0, DEPTH)
    left, right = a + rows * k + terms[None, :], b + terms[:, None] * n + columns
    sums = tl.zeros((TILE, TILE), tl.float32)
    for _ in range(0, k, DEPTH):
        tile = tl.load(left, mask=rows < m, other=0.0)
        sums = tl.dot(tile, tl.load(right), sums, input_precision="ieee")
        left += DEPTH
        right += DEPTH * n
    tl.store(c + rows * n + columns, sums.to(c.dtype.element_ty), mask=rows < m)


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    tile, depth = (64, 32) if a.dtype == torch.float32 else (128, 64)
    assert n % tile == k % depth == 0
    c = a.new_empty(m, n)
    grid = n // tile, triton.cdiv(m, tile)
    _matmul[grid](a, b, c, m, n, k, TILE=tile, DEPTH=depth, num_warps=tile // 16, num_stages=3)
    return c


@triton.jit
def _softmax(x, y, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + at)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + at, powers / tl.sum(powers, 0))


def softmax(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    _softmax[(len(x),)](x, y, WIDTH=x.shape[1], num_warps=8)
    return y


@triton.jit
def _layer_norm(x, gamma, beta, y, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    at = tl.program_id(0) * WIDTH + columns
    row = tl.load(x + at)
    centred = row - tl.sum(row, 0) / WIDTH
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / WIDTH + 1e-5)
    tl.store(y + at, centred * scale * tl.load(gamma + columns) + tl.load(beta + columns))


def layer_norm(x: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    _layer_norm[(len(x),)](x, gamma, beta, y, WIDTH=x.shape[1], num_warps=8)
    return y


@triton.jit
def _piece_sums(x, sums, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(sums + tl.program_id(0), tl.sum(tl.load(x + at, mask=at < n, other=0.0), 0))


def total(x: torch.Tensor) -> torch.Tensor:
    while len(x) > 1:
        sums = x.new_empty(triton.cdiv(len(x), 16384))
        _piece_sums[(len(sums),)](x, sums, len(x), BLOCK=16384, num_warps=16)
        x = sums
    return x[0]


@triton.jit
def _attention(q, k, v, out, length, scale, DEPTH: tl.constexpr, ROWS: tl.constexpr):
    """Goes through the keys 64 at a time, and rescales its sums when the maximum grows."""
    head = tl.program_id(1) * length * DEPTH + tl.arange(0, DEPTH)[None, :]
    own = head + (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * DEPTH
    queries = tl.load(q + own)
    peak = tl.full((ROWS,), float("-inf"), tl.float32)
    weight = tl.zeros((ROWS,), tl.float32)
    sums = tl.zeros((ROWS, DEPTH), tl.float32)
    for first in range(0, length, 64):
        at = head + (first + tl.arange(0, 64))[:, None] * DEPTH
        scores = tl.dot(queries, tl.trans(tl.load(k + at))) * scale
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        powers, shrink = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        weight = weight * shrink + tl.sum(powers, 1)
        sums = tl.dot(powers.to(queries.dtype), tl.load(v + at), sums * shrink[:, None])
        peak = new_peak
    tl.store(out + own, (sums / weight[:, None]).to(queries.dtype))


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    batch, heads, length, depth = q.shape
    assert length % 128 == 0
    out, scale = torch.empty_like(q), math.log2(math.e) / math.sqrt(depth)
    grid = length // 128, batch * heads
    _attention[grid](q, k, v, out, length, scale, DEPTH=depth, ROWS=128, num_warps=8, num_stages=3)
    return out
