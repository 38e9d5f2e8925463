import itertools

import numpy as np
import pytest

import te
import topi
from tests.topi.running import signed


def test_axes_and_keepdims(batch):
    a = signed(3, 5, 37)
    A = batch.input(a)
    for axis, keepdims in [(None, False), (-1, False), (0, True), ((2, 0), True), ((), False)]:
        batch.expect(topi.sum(A, axis, keepdims), a.sum(axis, keepdims=keepdims))
    batch.expect(topi.max(A, 1), a.max(1))
    batch.expect(topi.min(A, (1, 2)), a.min((1, 2)))
    batch.expect(topi.prod(A, 1), a.prod(1))
    batch.expect(topi.all(A, 2), a.all(2))
    batch.expect(topi.any(topi.greater(A, 8), (0, 1)), (a > 8).any((0, 1)))
    batch.expect(topi.sum(batch.input(np.float32(3))), np.float32(3))
    batch.check()


def test_dtypes_of_sums(batch):
    for dtype in ("float16", "bfloat16"):
        batch.expect(topi.sum(batch.input(np.ones(4096, dtype))), np.array(4096, dtype))
    batch.expect(topi.prod(batch.input(np.float16([2**10, 2**10, 2**-10]))), np.float16(2**10))
    batch.expect(topi.sum(batch.input([True, False, True])), np.int32(2))
    batch.expect(topi.sum(batch.input(np.int8([100, 100]))), np.int64(200))
    batch.expect(topi.prod(batch.input(np.uint8([100, 100]))), np.uint64(10000))
    batch.expect(topi.sum(batch.input(np.int32([2**30] * 4)), dtype="int64"), np.int64(2**32))
    batch.check()


def test_an_empty_axis_gives_the_identity(batch):
    A = batch.input(signed(2, 0))
    for name, identity in [("sum", 0), ("prod", 1), ("max", -np.inf), ("min", np.inf)]:
        batch.expect(getattr(topi, name)(A, 1), np.float32([identity] * 2))
    batch.expect(topi.all(A), True)
    batch.expect(topi.argmax(A, 0), np.int32([]))
    batch.check()


def located(name, rows, last):
    find = getattr(np, name)
    return np.int32(rows.shape[-1] - 1 - find(rows[..., ::-1], -1) if last else find(rows, -1))


def test_indices_over_several_axes_and_dtypes(batch):
    a = signed(3, 5, 67)
    A = batch.input(a, (te.var("n"), 5, te.var("m")))
    batch.expect(topi.argmax(A), np.int32(a.argmax()))
    batch.expect(topi.argmin(A, 1, keepdims=True), np.int32(a.argmin(1, keepdims=True)))
    batch.expect(topi.argmax(A, (2, 0)), located("argmax", a.swapaxes(0, 1).reshape(5, -1), False))
    for rows in (np.uint8([[0, 0, 0], [255, 255, 255]]), a[0] > 7, a[0].astype("float16")):
        batch.expect(topi.argmax(batch.input(rows), 1), located("argmax", rows, False))
        batch.expect(topi.argmin(batch.input(rows), 1, False, True), located("argmin", rows, True))
    batch.check()


# Every row of four of these, so every order of ties, infinities and NaNs.
HARD_ROWS = np.float32(list(itertools.product([-np.inf, -0.0, 0, np.inf, np.nan], repeat=4)))
VARIANTS = list(itertools.product(["argmax", "argmin"], [False, True]))


def test_ties_and_nan(batch):
    A = batch.input(HARD_ROWS)
    for name, last in VARIANTS:
        batch.expect(getattr(topi, name)(A, 1, False, last), located(name, HARD_ROWS, last))
    batch.expect(topi.max(A, 1), HARD_ROWS.max(1))
    batch.check()


@pytest.mark.parametrize(("name", "last"), VARIANTS)
@pytest.mark.parametrize("factor", [2, 3, 5])
def test_regrouping_keeps_the_index(name, last, factor):
    out = getattr(topi, name)(te.placeholder(HARD_ROWS.shape), 1, select_last_index=last)
    s = te.create_schedule(out.op)
    s.rfactor(out, s[out].split(out.op.reduce_axis[0], factor)[1])
    np.testing.assert_array_equal(te.build(s)(HARD_ROWS), located(name, HARD_ROWS, last))


def test_cumsum(batch):
    a = signed(3, 5, 7)
    A, Symbolic = batch.input(a), batch.input(a, (3, te.var("n"), te.var("m")))
    for axis in (None, 0, 1, -1):
        batch.expect(topi.cumsum(A, axis), a.cumsum(axis))
    for axis in (1, 2):
        batch.expect(topi.cumsum(Symbolic, axis, "int64", True), np.int64(a.cumsum(axis) - a))
    batch.check()


def test_cumsum_neither_stalls_nor_drifts(batch):
    """Each term is below half a unit in the last place of the total."""
    for dtype, first in ("float32", 2**25), ("bfloat16", 2**25), ("float64", 2**25):
        a = np.ones((2, 97, 19), dtype)
        a[:, 0], a[:, :, 0] = first, first
        if dtype == "bfloat16":
            a[:, -1], a[:, :, -1] = -first, -first
        A = batch.input(a, (2, te.var("n"), te.var("m")) if dtype == "float32" else None)
        for axis in 1, 2:
            batch.expect(topi.cumsum(A, axis), a.astype("float64").cumsum(axis).astype(dtype))
    column = signed(64, 1, dtype="int8")
    batch.expect(topi.cumsum(batch.input(column), 0), column.cumsum(0))
    batch.check()


@pytest.mark.long
@pytest.mark.parametrize("shape", [(40_000_000,), (20_000_000, 2)])
def test_a_long_cumsum(shape):
    a = np.random.default_rng(0).random(shape, "float32") + 1
    out = topi.cumsum(te.placeholder([te.var("n") for _ in shape]), 0)
    found = te.auto_build(out)(a)[::1001]
    np.testing.assert_allclose(found, a.cumsum(0, "float64")[::1001], rtol=1e-7)


def test_cumsum_of_halves_bools_and_nothing(batch):
    counts = np.arange(1, 2101).astype("float16")
    batch.expect(topi.cumsum(batch.input(np.ones(2100, "float16"))), counts)
    steps = np.float16([[2048], [1], [1]])
    batch.expect(topi.cumsum(batch.input(steps), 0), np.float16([[2048], [2048], [2050]]))
    batch.expect(topi.cumsum(batch.input([True, False, True])), np.int32([1, 1, 2]))
    for axis in (0, 1):
        batch.expect(topi.cumsum(batch.input(signed(0, 3)), axis), signed(0, 3))
    batch.check()


def test_vectorized_arg_reductions_keep_ties_nan_and_the_worst_value():
    random = np.random.default_rng(0)
    A = te.placeholder((40, te.var("n")))
    outs = [topi.argmax(A, 1), topi.argmin(A, 1, select_last_index=True)]
    kernel = te.build(te.auto_schedule(outs), [A, *outs])
    for length in (1, 7, 32, 33, 301):
        a = random.integers(-40, 40, (40, length)).astype("float32")
        a[:10][a[:10] > 37] = np.nan
        a[10], a[11], a[12], a[13, ::2] = -np.inf, np.inf, 0.0, -0.0
        first, last = kernel(a)
        np.testing.assert_array_equal(first, a.argmax(1))
        np.testing.assert_array_equal(last, length - 1 - a[:, ::-1].argmin(1))
