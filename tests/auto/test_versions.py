"""`te.auto_build` chooses among a few schedules by the sizes of a call."""

import numpy as np
import pytest

import te
from te.schedule.auto.versions import versions

rng = np.random.default_rng(0)


def product(a, b):
    k = te.reduce_axis((0, a.shape[1]), "k")
    shape = a.shape[0], b.shape[1]
    return te.compute(shape, lambda i, j: te.max(te.sum(a[i, k] * b[k, j], k), 0), "C")


def integers(*shape):
    return rng.integers(-3, 4, shape).astype("float32")


def conditions(result, target="llvm"):
    return [str(when) for when, _ in versions([result.op], te.Target(target))]


def test_each_version_of_a_product_is_right_and_needs_its_own_memory_only():
    m, n = te.var("m"), te.var("n")
    result = product(te.placeholder((m, 700)), te.placeholder((700, n)))
    assert {"m <= 8", "n <= 8", "True"} <= set(conditions(result))
    kernel = te.auto_build(result)
    for rows in 0, 1, 8, 9, 50:
        for columns in 0, 1, 3, 8, 9, 50:
            a, b = integers(rows, 700), integers(700, columns)
            np.testing.assert_array_equal(kernel(a, b), np.maximum(a @ b, 0))
    a, b = integers(5, 1400)[:, :700], integers(700, 60)[:, :2]
    np.testing.assert_array_equal(kernel(a, b), np.maximum(a @ b, 0))


@pytest.mark.parametrize("is_first", [False, True])
def test_versions_hold_a_weight_once(is_first, tmp_path):
    weight, other = integers(1024, 1024), te.var("n")
    operands = te.constant(weight), te.placeholder((1024, other) if is_first else (other, 1024))
    kernel = te.auto_build(product(*(operands if is_first else operands[::-1])))
    for size in 1, 7, 40:
        x = integers(1024, size) if is_first else integers(size, 1024)
        np.testing.assert_array_equal(
            kernel(x), np.maximum(weight @ x if is_first else x @ weight, 0)
        )
    kernel.export_library(tmp_path / "kernel.so")
    assert (tmp_path / "kernel.so").stat().st_size < 1.5 * weight.nbytes


def test_work_that_is_tiny_at_a_small_size_has_one_version():
    n = te.var("n")
    assert conditions(product(te.placeholder((n, 32)), te.placeholder((32, n)))) == ["True"]
