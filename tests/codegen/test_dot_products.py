"""Integer sums of products take dot-product instructions, and stay exact."""

import re

import numpy as np
import pytest

import te
from tests.codegen.integer_products import by_hand, check_blocks, check_product, extremes
from topi import nn

HASWELL = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
ARM = "llvm -mtriple=aarch64-linux-gnu"


def instructions(kernel):
    return set(re.findall(r"^\s+(?:\{vex\}\s+)?(\w+)", kernel.get_source("asm"), re.MULTILINE))


def product(data, weights, span, rows=48):
    left = te.placeholder((rows, 64), data)
    right = te.constant(extremes((32, 64), *span, weights), weights)
    return nn.dense(left, right, None, "int32")


@pytest.mark.parametrize(
    "data, weights, span",
    [
        ("uint8", "int8", None),
        ("uint8", "uint8", (0, 255)),
        ("uint8", "int8", (-64, 64)),
        ("uint8", "int8", (-65, 65)),
        ("int8", "int8", (-127, 127)),
        ("int8", "int8", (-128, 127)),
        ("uint8", "int4", (-8, 7)),
        ("int8", "uint4", (0, 15)),
        ("int16", "int16", None),
    ],
)
def test_products_are_exact_at_the_ends_of_the_ranges(data, weights, span):
    check_product("llvm", data, weights, span)
    check_product("llvm", data, weights, span, terms=8)


@pytest.mark.parametrize("span", [None, (-64, 64)])
def test_one_row(span):
    check_product("llvm", "uint8", "int8", span, shape=(1, 19, 203))


@pytest.mark.parametrize(
    "target, data, span, wanted, unwanted",
    [
        (HASWELL, "uint8", (-127, 127), "vpmaddwd", "vpmaddubsw"),
        (HASWELL, "uint8", (-64, 64), "vpmaddubsw", "vpmulld"),
        (HASWELL, "int8", (-128, 127), "vpmaddwd", "vpmulld"),
        (HASWELL.replace("haswell", "cascadelake"), "uint8", (-128, 127), "vpdpbusd", "vpmaddwd"),
        (f"{ARM} -mattr=+dotprod", "int8", (-128, 127), "sdot", "smmla"),
        (f"{ARM} -mattr=+dotprod,+i8mm", "int8", (-128, 127), "smmla", "mla"),
    ],
)
def test_the_instruction_follows_the_ranges(target, data, span, wanted, unwanted):
    result = product(data, "int8", span)
    for schedule in te.auto_schedule(result, target), by_hand(result, 8):
        found = instructions(te.build(schedule, target=target))
        assert wanted in found and unwanted not in found


def test_weights_that_replace_narrower_ones_are_exact():
    narrow, wide = (extremes((32, 64), -n, n, "int8") for n in (64, 127))
    data, weights = te.placeholder((8, 64), "uint8"), te.constant(narrow)
    result, x = nn.dense(data, weights, None, "int32"), np.full((8, 64), 255, "uint8")
    both = [te.Computation(result), te.Computation(result, constants={weights: te.constant(wide)})]
    for kernel, w in zip(te.auto_build_all(both), (narrow, wide), strict=True):
        np.testing.assert_array_equal(kernel(x), x.astype("int32") @ w.T)


def test_weights_that_replace_themselves_keep_their_range():
    result = product("uint8", "int8", (-64, 64))
    weights = result.op.input_tensors[1]
    (kernel,) = te.auto_build_all([te.Computation(result, constants={weights: weights})], HASWELL)
    assert "vpmaddubsw" in instructions(kernel)


def test_sums_of_bytes_at_symbolic_lengths():
    n = te.var("n")
    data, k = te.placeholder((3, n), "uint8"), te.reduce_axis((0, n))
    kernel = te.auto_build(te.compute(3, lambda i: te.sum(data[i, k].astype("int64"), k)))
    for length in 0, 1, 33, 1001:
        x = np.full((3, length), 255, "uint8")
        np.testing.assert_array_equal(kernel(x), x.sum(1))


def test_a_product_that_wraps_is_left_alone():
    a, b = (te.placeholder((8, 64), "int8") for _ in "ab")
    k, x = te.reduce_axis((0, 64)), extremes((8, 64), -128, 127, "int8")
    result = te.compute((8, 8), lambda i, j: te.sum((a[i, k] * b[j, k]).astype("int32"), k))
    expected = (x[:, None] * x).sum(-1)
    np.testing.assert_array_equal(te.build(by_hand(result, 4), [a, b, result])(x, x), expected)


def test_in_place_an_input_is_not_bounded_by_the_output():
    data, x = te.placeholder((3, 8), "uint8"), np.full((3, 8), 255, "uint8")
    sums = nn.dense(data, te.constant(np.full((8, 8), 127, "int8")), None, "int32")
    result = te.compute(data.shape, lambda i, j: (sums[i, j] >> 14 & 15).astype("uint8"))
    schedule = te.create_schedule(result)
    schedule[sums].reorder(sums.op.reduce_axis[0], sums.op.axis[1])
    schedule[sums].vectorize(sums.op.axis[1])
    te.build(schedule, [data, result])(x, x)
    assert (x == 255 * 127 * 8 >> 14).all()


def test_terms_that_all_lanes_share():
    data, k = te.placeholder((3, 8), "int8"), te.reduce_axis((0, 8))
    result = te.compute((3, 9), lambda i, j: te.sum(data[i, k].astype("int64"), k))
    x = extremes((3, 8), -128, 127, "int8")
    assert (te.build(by_hand(result, 4))(x) == x.sum(1, keepdims=True)).all()


@pytest.mark.parametrize("activations", [None, "int8"])
@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_blocks(dtype, activations):
    check_blocks("llvm", dtype, activations)


@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_the_sum_of_a_block_is_computed_inside_the_tile_that_scales_it(dtype):
    weights = te.constant(np.ones((96, 256), "int8"), dtype)
    scales = te.constant(np.ones((96, 8), "float16"))
    result = nn.block_dense(te.placeholder((37, 256)), weights, scales, activations="int8")
    assert "compute_at(s[block_dense], block)" in te.auto_schedule(result, HASWELL).as_python()
    check_blocks("llvm", dtype, "int8", rows=37)


def test_dp4a(cuda_target):
    check_product(f"{cuda_target} -arch=sm_75", "uint8", "int8", shape=(16, 32, 64))
    check_blocks(cuda_target, "int4", None)
    result = product("uint8", "int8", (-128, 127))
    kernel = te.build(te.auto_schedule(result, "cuda -arch=sm_75"), target="cuda -arch=sm_75")
    assert "dp4a.u32.s32" in kernel.get_source("ptx")
