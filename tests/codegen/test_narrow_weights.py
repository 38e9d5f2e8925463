"""Weights in 4, 8 and 16 bits take no more memory than that."""

import ml_dtypes
import numpy as np
import pytest

import te
import topi
from te.codegen.driver import constants_of
from te.schedule.lowering import lower_for_build
from topi import nn


def held_bytes(result):
    function = lower_for_build(te.auto_schedule(result), None, "f", None)
    return sum(x.nbytes for x in constants_of(function, te.Target("llvm")))


@pytest.mark.parametrize("rows", [1, 64])
@pytest.mark.parametrize("dtype, bits", [("int4", 4), ("int8", 8), ("float16", 16)])
def test_a_product_never_expands_them(dtype, bits, rows):
    weights = te.constant(np.arange(64 * 128).reshape(64, 128) % 7, dtype)
    scales = te.constant(np.ones((64, 4), "float16"))
    if dtype == "float16":
        wide = topi.cast(weights, "float32")
    else:
        wide = nn.dequantize(weights, scales, block_size=32)
    size = held_bytes(nn.dense(te.placeholder((rows, 128)), wide))
    assert size == 64 * 128 * bits // 8 + 64 * 4 * 2 * (bits < 16)


def test_a_gather_reads_packed_rows():
    table = np.arange(11 * 13).reshape(11, 13) % 16 - 8
    ids = te.placeholder(3, "int32")
    result = topi.take(nn.dequantize(te.constant(table, "int4"), 0.5), ids, axis=0)
    assert held_bytes(result) == 72
    found = te.auto_build(result)(np.array([10, 0, 3], "int32"))
    np.testing.assert_array_equal(found, table[[10, 0, 3]] / 2)


@pytest.mark.parametrize("target", ["llvm", "interpret", "cuda -emulate"])
@pytest.mark.parametrize("dtype", ["int4", "uint4"])
def test_arguments_are_arrays_of_ml_dtypes(dtype, target):
    x = np.arange(-20, 21).astype(getattr(ml_dtypes, dtype))
    data = te.placeholder(x.shape, dtype)
    doubled = te.compute(x.shape, lambda i: data[i] * 2)
    wrapped = topi.cast(doubled, dtype)
    kernel = te.build(
        te.auto_schedule([doubled, wrapped], target), [data, doubled, wrapped], target
    )
    wide, narrow = kernel(x)
    np.testing.assert_array_equal(wide, x.astype("int32") * 2)
    assert narrow.dtype == x.dtype
    np.testing.assert_array_equal(narrow.astype("int32"), wide.astype(x.dtype).astype("int32"))
    with pytest.raises(te.ArgumentError, match=dtype):
        kernel(np.zeros(x.shape, dtype[:-1] + "8"))


def test_padding_is_set_before_it_is_packed():
    table = np.arange(15).reshape(3, 5) - 8
    weights, data = te.constant(table, "int4"), te.placeholder((3, 5), "int8")
    schedule = te.create_schedule(result := topi.add(weights, data))
    packed = schedule.cache_read(weights, "global", [result])
    schedule[packed].transform_layout(lambda i, j: [j // 4, i, j % 4])
    found = te.build(schedule, target="interpret")(np.zeros((3, 5), "int8"))
    np.testing.assert_array_equal(found, table)


@pytest.mark.parametrize("target", ["llvm", "interpret"])
def test_python_gets_nibbles_and_sums_are_wide(target):
    def copy(source, result):
        np.asarray(result)[...] = np.asarray(source).astype("int8")

    te.register_func("test.nibbles", copy, override=True)
    data, x = te.placeholder(3, "int4"), np.array([-8, -7, 1], ml_dtypes.int4)
    wide = te.extern(
        3, [data], lambda a, b: te.tir.call_packed("test.nibbles", *a, *b), dtype="int8"
    )
    found, total = te.build(te.create_schedule([wide, topi.sum(data)]), target=target)(x)
    assert found.tolist() == [-8, -7, 1] and total == -14


def test_a_constant_must_fit():
    with pytest.raises(te.DefinitionError, match="a dtype for tensors"):
        te.var("v", "int4")
    with pytest.raises(te.DefinitionError, match="from -8 to 7"):
        te.constant([8], "int4")


def test_a_cache_must_hold_every_value():
    data = te.placeholder(8, "int32")
    clipped = topi.clip(data, 0, 200)
    result = topi.add(clipped, 1)
    schedule = te.create_schedule(result)
    with pytest.raises(te.ScheduleError, match="may not hold every value"):
        schedule.cache_read(clipped, "local", [result], dtype="int8")
    assert schedule.cache_read(clipped, "local", [result], dtype="uint8").dtype == "uint8"
    x = np.arange(-100, 300, 50, dtype="int32")
    np.testing.assert_array_equal(te.build(schedule)(x), x.clip(0, 200) + 1)
