"""Integer products whose operands reach the ends of their ranges, for any target."""

import numpy as np

import te
from tests.support import guarded
from topi import nn


def extremes(shape, low, high, dtype, seed=0):
    """Rows of each end, which would saturate a sum of two products, and random ones."""
    rng = np.random.default_rng([seed, *shape])
    array = np.where(rng.random(shape) < 0.5, rng.choice([low, high], shape), 0)
    array = np.where(array == 0, rng.integers(low, high + 1, shape), array)
    array[0], array[-1] = low, high
    return array.astype("int8" if "4" in dtype else dtype)


def whole(dtype):
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def by_hand(result, terms):
    stage = (schedule := te.create_schedule(result))[result]
    rows, columns, row, lane = stage.tile(*result.op.axis, 3, 8)
    steps, term = stage.split(result.op.reduce_axis[0], terms)
    stage.reorder(rows, columns, steps, term, row, lane)
    stage.unroll(term)
    stage.unroll(row)
    stage.vectorize(lane)
    return schedule


def check_product(target, data, weights, span=None, shape=(7, 37, 75), terms=None):
    """Returns the kernel. Weights with a `span` are constant. `terms` asks for our own schedule."""
    rows, columns, depth = shape
    a = extremes((rows, depth), *whole(data), data)
    b = extremes((columns, depth), *(span or whole(weights)), weights, seed=1)
    left = te.placeholder(a.shape, data)
    right = te.constant(b, weights) if span else te.placeholder(b.shape, weights)
    result = nn.dense(left, right, None, "int32")
    schedule = by_hand(result, terms) if terms else te.auto_schedule(result, target)
    kernel = te.build(schedule, [left, *[right] * (not span), result], target)
    found = kernel(*map(guarded, [a] if span else [a, b]))
    np.testing.assert_array_equal(found, (a.astype("int64") @ b.T).astype("int32"))
    return kernel


def check_blocks(target, dtype, activations, rows=5):
    x = np.random.default_rng(0).integers(-127, 128, (rows, 80)).astype("float32")
    x[:, ::32] = 127  # so that rounding the activations is exact
    w = extremes((21, 80), *{"int8": (-127, 127), "int4": (-8, 7)}[dtype], dtype)
    scales = np.random.default_rng(1).choice([0.5, -1, 2], (21, 3)).astype("float16")
    data = te.placeholder(x.shape)
    result = nn.block_dense(
        data, te.constant(w, dtype), te.constant(scales), activations=activations
    )
    kernel = te.build(te.auto_schedule(result, target), [data, result], target)
    expected = x @ (w * np.repeat(scales, 32, 1)[:, :80].astype("float64")).T
    np.testing.assert_array_equal(kernel(guarded(x)), expected)
    return kernel
