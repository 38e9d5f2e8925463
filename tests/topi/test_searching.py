"""Binary search, running products and triangles."""

import numpy as np
import pytest

import te
import topi
from tests.topi.running import TARGETS, Batch, normal, run, signed


@pytest.mark.parametrize("target", TARGETS)
def test_searchsorted_counts_as_numpy_does(target):
    batch, n = Batch(target), te.var("n")
    line = np.float32([-np.inf, -1, 0, 0, 0, 2, np.inf, np.nan, np.nan])
    values = np.float32([[0, -np.inf, np.nan], [np.inf, 1, -5]])
    rows, wanted = np.sort(signed(2, 5, dtype="int8")), signed(2, 4, dtype="int64") * 3
    Line, Values = batch.input(line, (n,)), batch.input(values)
    Rows, Wanted = batch.input(rows), batch.input(wanted)
    for side in "left", "right":
        right = side == "right"
        batch.expect(topi.searchsorted(Line, Values, right), np.searchsorted(line, values, side))
        each = [np.searchsorted(*pair, side) for pair in zip(rows, wanted, strict=True)]
        batch.expect(topi.searchsorted(Rows, Wanted, right, "int32"), np.int32(each))
    batch.expect(topi.searchsorted(batch.input(line[:0]), Values), np.zeros((2, 3), "int64"))
    batch.expect(topi.searchsorted(Line, batch.input(np.float32(1))), np.int64(5))
    batch.check()


@pytest.mark.parametrize("target", TARGETS)
def test_cumprod_and_its_gradient_at_zeros(target):
    batch, x = Batch(target), np.float32([[2, 0, 3, 4], [0, 5, 0, 2], [1, 2, 3, -1]])
    X, head = batch.input(x, (3, te.var("n"))), signed(3, 4)
    Products = topi.cumprod(X, 1)
    batch.expect(Products, x.cumprod(1))
    batch.expect(topi.cumprod(X, 0, exclusive=True), np.float32([x[0] ** 0, x[0], x[0] * x[1]]))
    small = np.int8([[100, 3], [-7, 2]])
    batch.expect(topi.cumprod(batch.input(small)), small.cumprod())
    # A product is linear in each factor, so a difference is exact.
    steps = np.eye(12, dtype="float32").reshape(12, 3, 4)
    slopes = (((x + steps).cumprod(2) - x.cumprod(1)) * head).sum((1, 2)).reshape(3, 4)
    batch.expect(te.gradient(Products, X, batch.input(head, X.shape))[0], slopes)
    batch.check()


@pytest.mark.parametrize("target", TARGETS)
def test_trilu_takes_its_diagonal_from_a_number_or_a_tensor(target):
    x = normal(2, 3, 4)
    X, K = te.placeholder((2, te.var("n"), 4)), te.placeholder((1,), "int64")
    outputs = [topi.trilu(X, -1, True), topi.trilu(X, K, False), topi.trilu(X, 2**40, False)]
    found = run(outputs, target, {X: x, K: np.int64([1])})
    np.testing.assert_array_equal(found, [np.triu(x, -1), np.tril(x, 1), x])
