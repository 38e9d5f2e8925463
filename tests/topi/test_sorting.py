import numpy as np
import torch

import te
import topi
from tests.topi.running import signed


def with_ties(*shape):
    a = signed(*shape)
    return np.select([a == 9, a == 8, a == -9], np.float32([np.nan, np.inf, -np.inf]), a)


def ordered(a, axis=-1, ascending=True):
    values, indices = torch.sort(torch.tensor(a), dim=axis, descending=not ascending, stable=True)
    return values.numpy(), indices.numpy()


def test_sort_and_argsort_are_stable_along_each_axis(batch):
    a = with_ties(3, 70, 5)
    A = batch.input(a)
    batch.expect(topi.sort(A, 1), np.sort(a, 1))
    batch.expect(topi.sort(A, 0, is_ascend=0), ordered(a, 0, False)[0])
    batch.expect(topi.argsort(A), np.float32(np.argsort(a, kind="stable")))
    batch.expect(topi.argsort(A, axis=1, is_ascend=0, dtype="int64"), ordered(a, 1, False)[1])
    batch.expect(topi.sort(batch.input(signed(2, 0))), signed(2, 0))
    batch.check()


def test_dtypes(batch):
    for dtype in ("bool", "uint64", "int8", "float16"):
        a = signed(45, dtype="int64").astype(dtype)
        batch.expect(
            topi.argsort(batch.input(a), dtype="int32"), np.int32(a.argsort(kind="stable"))
        )
    batch.check()


def test_topk(batch):
    a = with_ties(101, 3)
    A = batch.input(a)
    values, indices = ordered(a, 0, False)
    both = topi.topk(A, axis=0)
    batch.expect(both[0], values[:1])
    batch.expect(both[1], indices[:1])
    batch.expect(topi.topk(A, 40, 0, "indices", True, "uint8"), np.uint8(ordered(a, 0)[1][:40]))
    for k in (0, 7):
        batch.expect(topi.topk(A, k, ret_type="values"), ordered(a, 1, False)[0])
    batch.check()


def test_only_the_valid_elements_of_a_row_are_sorted(batch):
    a, counts = with_ties(6, 80), np.int32([0, 1, 33, 64, 79, 80])
    expected = np.tile(np.arange(80), (6, 1))
    for row, count in enumerate(counts):
        expected[row, :count] = ordered(a[row, :count], ascending=False)[1]
    batch.expect(topi.argsort(batch.input(a), batch.input(counts), -1, 0, "int64"), expected)
    batch.check()


def test_one_kernel_serves_every_length_and_k(target):
    A, k = te.placeholder((2, te.var("n"))), te.var("k")
    outs = topi.topk(A, k)
    kernel = te.build(te.auto_schedule(outs, target), [A, k, *outs], target=target)
    for a in (with_ties(2, n) for n in (0, 1, 31, 32, 33, 64, 65, 129, 1000)):
        for count in (0, 1, 5, 32, 33, 100):
            for actual, whole in zip(kernel(a, count), ordered(a, 1, False), strict=True):
                np.testing.assert_array_equal(actual, whole[:, : count or None])


def test_a_few_of_a_long_row(batch):
    a = with_ties(2, 1601)
    A, (values, indices) = batch.input(a), ordered(a, 1, False)
    batch.expect(topi.topk(A, 5, ret_type="values"), values[:, :5])
    batch.expect(topi.topk(A, 64, ret_type="indices"), indices[:, :64])
    batch.check()


def test_selection_agrees_with_a_stable_sort_on_any_data(target):
    A, k = te.placeholder((6, te.var("n"))), te.var("k")
    outs = topi.topk(A, k, is_ascend=True)
    kernel = te.build(te.auto_schedule(outs, target), [A, k, *outs], target=target)
    random = np.random.default_rng(0)
    for length, count in (256, 32), (515, 1), (1100, 70), (5003, 600):
        a = random.standard_normal((6, length), "float32")
        a[1], a[2], a[3] = np.sort(a[1])[::-1], with_ties(length), np.copysign(0, a[3])
        a[4, random.random(length) < 0.99] = np.nan
        a[5, -1] = -np.inf
        values, indices = kernel(a, count)
        np.testing.assert_array_equal(indices, a.argsort(kind="stable")[:, :count])
        assert values.tobytes() == np.take_along_axis(a, indices, 1).tobytes()


def test_selection_along_columns_of_other_dtypes(batch):
    for dtype in ("bool", "uint64", "float16"):
        a = np.random.default_rng(0).integers(0, 200, (300, 2)).astype(dtype)
        expected = np.argsort(-a.astype("float64"), 0, kind="stable")[:9]
        batch.expect(topi.topk(batch.input(a), 9, 0, "indices"), expected)
    batch.check()
