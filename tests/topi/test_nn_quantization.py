import numpy as np
import pytest
import torch

import te
from tests.topi.running import normal
from topi import nn


def integers(*shape, dtype):
    info = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(info.min, info.max + 1, shape).astype(dtype)


def test_quantize_rounds_halves_to_even_and_saturates(batch):
    x = np.array([[0.5, 1.5, -2.5, 1e9], [-np.inf, 3, 5, 126.5]], "float32")
    data = batch.input(x)
    batch.expect(nn.quantize(data, 1), np.int8([[0, 2, -2, 127], [-128, 3, 5, 126]]))
    scales, zeros = batch.input(np.float32([1, 2])), batch.input(np.uint8([1, 200]))
    by_row = nn.quantize(data, scales, zeros, "uint8", axis=0)
    batch.expect(by_row, np.uint8([[1, 3, 0, 255], [0, 202, 202, 255]]))
    nibbles = nn.dequantize(nn.quantize(data, 1, dtype="int4"), 1)
    batch.expect(nibbles, np.float32([[0, 2, -2, 7], [-8, 3, 5, 7]]))
    batch.expect(nn.quantize(batch.input(np.float32([np.nan] * 17)), 1), np.zeros(17, "int8"))
    sums = batch.input(np.int32([5, 7, -1000, 2**31 - 1]))
    batch.expect(nn.requantize(sums, 0.5, 3, "uint8"), np.uint8([5, 7, 0, 255]))
    batch.check()


def test_dequantize_by_blocks(batch):
    q, zeros = integers(3, 7, dtype="uint8"), integers(3, 3, dtype="uint8")
    scales = normal(3, 3)
    found = nn.dequantize(*map(batch.input, (q, scales, zeros)), block_size=3)
    wide_scales, wide_zeros = (np.repeat(x, 3, 1)[:, :7] for x in (scales, zeros))
    batch.expect(found, (q.astype("float32") - wide_zeros) * wide_scales)
    batch.check()


@pytest.mark.parametrize("dtype, steps", [("int8", 254), ("int4", 8)])
def test_blocks_lose_at_most_a_step(batch, dtype, steps):
    x = normal(4, 70) * np.float32([[1], [1e-20], [0], [1e20]])
    restored = nn.dequantize(*nn.quantize_blocks(batch.input(x), dtype), block_size=32)
    largest = np.abs(x).max(1, keepdims=True)
    within = te.abs(restored - batch.input(x)) <= batch.input(largest / steps * 1.001)
    batch.expect(within, np.ones(x.shape, bool))
    batch.check()


def test_matmul_with_zero_points(batch):
    a, b = integers(2, 3, 9, dtype="uint8"), integers(9, 5, dtype="int8")
    rows, columns = integers(3, dtype="uint8"), integers(5, dtype="int8")
    left, right = batch.input(a), batch.input(b)
    expected = (a.astype("int32") - rows[:, None]) @ (b.astype("int32") - columns)
    found = nn.quantized_matmul(left, right, batch.input(rows), batch.input(columns))
    batch.expect(found, expected)
    transposed = nn.quantized_matmul(left, batch.input(b.T.copy()), 200, transpose_b=True)
    batch.expect(transposed, (a.astype("int32") - 200) @ b)
    batch.check()


@pytest.mark.parametrize("groups", [1, 2])
def test_convolution_pads_with_the_zero_point(batch, groups):
    x, w = integers(1, 4, 5, 6, dtype="uint8"), integers(6, 4 // groups, 3, 2, dtype="int8")
    zeros = integers(6, dtype="int8")
    centered = x - 77.0, w - zeros[:, None, None, None].astype("float64")
    expected = torch.conv2d(*map(torch.tensor, centered), None, 2, 1, 1, groups).int().numpy()
    options = {"strides": 2, "padding": 1, "groups": groups}
    found = nn.quantized_conv(batch.input(x), batch.input(w), 77, batch.input(zeros), **options)
    batch.expect(found, expected)
    last = batch.input(x.transpose(0, 2, 3, 1).copy()), batch.input(w.transpose(2, 3, 1, 0).copy())
    found = nn.quantized_conv(*last, 77, batch.input(zeros), data_layout="NHWC", **options)
    batch.expect(found, expected.transpose(0, 2, 3, 1))
    batch.check()


@pytest.mark.parametrize("activations, tolerance", [(None, 1e-4), ("int8", 2e-2)])
def test_block_dense_with_zero_points(batch, activations, tolerance):
    x, w = normal(2, 3, 20), integers(5, 20, dtype="uint8")
    scales, zeros = normal(5, 3) / 500, integers(5, 3, dtype="uint8")
    wide_scales, wide_zeros = (np.repeat(x, 8, 1)[:, :20] for x in (scales, zeros))
    found = nn.block_dense(*map(batch.input, (x, w, scales, zeros)), 8, activations)
    batch.expect(found, x @ ((w.astype("float32") - wide_zeros) * wide_scales).T, tolerance)
    batch.check()


def test_refusals():
    x, q = te.placeholder((4, 64)), te.placeholder((8, 64), "int8")
    for problem, call in {
        "zero_point must be an integer": lambda: nn.quantize(x, 1, 0.5),
        "scale": lambda: nn.quantize(x, te.placeholder(5)),
        "dtype must be": lambda: nn.quantize(x, 1, dtype="float32"),
        "must hold integers": lambda: nn.dequantize(x, 1),
        "scales": lambda: nn.block_dense(x, q, te.placeholder((8, 3))),
        "b_zero_point": lambda: nn.quantized_matmul(q, q, 0, te.placeholder(3, "int8"), True),
    }.items():
        with pytest.raises(te.DefinitionError, match=problem):
            call()


@pytest.mark.parametrize("tile", [2, 4])
def test_winograd_on_bytes_is_exact_at_any_size(tile):
    random = np.random.default_rng(tile)
    data = te.placeholder((1, te.var("height"), te.var("width"), 5), "int8")
    taps = random.choice(np.int8([-128, 127]), (3, 3, 5, 4))
    result = nn.quantized_conv2d_winograd(data, te.constant(taps), 127, 1, tile)
    kernel = te.build(te.create_schedule(result.op), [data, result])
    for shape in (1, 1), (9, 14):
        x = random.choice(np.int8([-128, 127]), (1, *shape, 5))
        padded = np.pad(x.astype("int32") - 127, [(0, 0), (1, 1), (1, 1), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
        np.testing.assert_array_equal(kernel(x), np.einsum("nyxcrs,rscf->nyxf", windows, taps))
    with pytest.raises(te.Error, match="dtype of kernel"):
        nn.quantized_conv2d_winograd(data, te.constant(taps.astype("uint8")))
