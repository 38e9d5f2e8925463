"""Plain Triton kernels with fixed tiles and no tuning. Each takes and returns dense tensors."""

import math

import torch
import triton
import triton.language as tl

from benchmarks import triton_kernels


@triton.jit
def _add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)


def add(x: torch.Tensor, y: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    _add[(triton.cdiv(len(x), 1024),)](x, y, out, len(x), BLOCK=1024)
    return out


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    tile, depth = (64, 32) if a.dtype == torch.float32 else (128, 64)
    assert n % tile == k % depth == 0
    c = a.new_empty(m, n)
    triton_kernels.product[n // tile, triton.cdiv(m, tile)](
        a, b, c, m, n, k, tile, tile, depth, TMA=False, num_warps=tile // 16, num_stages=3
    )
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


def causal_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    batch, heads, length, depth = q.shape
    assert length % 128 == 0
    out, scale = torch.empty_like(q), math.log2(math.e) / math.sqrt(depth)
    triton_kernels.causal_attention[length // 128, batch * heads](
        q, k, v, out, scale, length, depth, ROWS=128, KEYS=64, TMA=False, num_warps=8, num_stages=3
    )
    return out
