"""Compositions whose shapes are symbolic, on the CPU and on a GPU."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import te
from tests.compose import parts
from tests.export import kernels

n, width, bias = te.var("n"), te.var("width"), te.var("bias", "float32")


@pytest.fixture(params=["llvm", "cuda"], scope="module")
def kind(request):
    return request.param


def model(target):
    """Looks up 2n rows, joins them in pairs, and multiplies by W twice."""
    table, rows = te.placeholder((50, 4), name="table"), parts.vector("rows", 2 * n, "int32")
    W, found = te.placeholder((width, width), name="W"), te.placeholder((2 * n, 4), name="found")
    hidden, out = (te.placeholder((n, width), name=name) for name in ("hidden", "out"))
    steps = [
        (parts.lookup(target), [table, rows, bias * 2, found]),
        (parts.dense(target), [(found, (n, width)), W, hidden]),
        (parts.dense(target), [hidden, W, out]),
    ]
    return te.compose(steps, [table, rows, W, bias, out], name="model")


def check(kernel, count, **options):
    rows, w = np.arange(2 * count, dtype="int32") % 50, parts.WEIGHTS[0]
    x = (parts.TABLE[rows] * kernels.WEIGHTS + 0.5).reshape(count, 8)
    expected = np.maximum(np.maximum(x @ w, 0) @ w, 0)
    assert_allclose(kernel(parts.TABLE, rows, w, 0.25, **options), expected, rtol=1e-4, atol=1e-5)


def test_one_composition_serves_every_size(kind, cuda_target, tmp_path):
    built = model(kind)
    built.export_library(tmp_path / "model.so")
    for kernel in built, pickle.loads(pickle.dumps(built)), te.load_module(tmp_path / "model.so"):
        for count in 3, 0, 70, 1:
            check(kernel, count)
        arguments = parts.TABLE, np.zeros(140, "int32"), parts.WEIGHTS[0], 0.25
        size = kernel.workspace_bytes_for(*arguments)
        assert 2 * 70 * 32 <= size < 4 * 70 * 32
        device = te.cpu() if kind == "llvm" else te.cuda()
        check(kernel, 70, workspace=te.nd.empty(size, "uint8", device))
        with pytest.raises(te.ArgumentError, match="workspace has 64 bytes, expected at least"):
            check(kernel, 70, workspace=te.nd.empty(64, "uint8", device))
        assert kernel.profile(*arguments)[1].bytes == 4 * (2 * 70 * 8 + 64)
    with pytest.raises(te.ArgumentError, match="workspace_bytes_for"):
        built.workspace_bytes  # noqa: B018
    assert "call('dense', found.reshape(n, width), W, hidden)" in built.get_source("host")


def test_a_failure_says_its_step_and_sizes_fail_before_any_step_runs(kind, cuda_target):
    kernel, rows, out = model(kind), np.int32([1, 2]), np.zeros((1, 5), "float32")
    with pytest.raises(
        te.ArgumentError, match=r"Step 1 .* views found .* gives 5, and not 8"
    ) as caught:
        kernel(parts.TABLE, rows + 60, np.ones((5, 5), "float32"), 0, out)
    assert caught.value.step == 1 and not out.any()
    with pytest.raises(te.BoundsError, match=r"^Step 0 \(lookup\)") as caught:
        kernel(parts.TABLE, rows + 60, parts.WEIGHTS[0], 0)
    assert pickle.loads(pickle.dumps(caught.value)).step == 0
    with pytest.raises(te.ArgumentError, match=r"rows has shape \(3,\), expected \(2,\)") as caught:
        kernel(parts.TABLE, np.int32([1, 2, 3]), parts.WEIGHTS[0], 0)
    assert caught.value.step is None


def test_what_no_size_can_satisfy_is_refused_at_once():
    x, w = te.placeholder((n, 4), name="x"), te.placeholder((4, 4), name="w")
    longer, y = te.placeholder((n + 1, 4), name="longer"), te.placeholder((n, 4), name="y")
    with pytest.raises(te.ArgumentError, match=r"Y has shape \(n \+ 1, 4\), expected \(n, 4\)"):
        te.compose([(parts.dense(), [x, w, longer])], [x, w, longer])
    with pytest.raises(te.ArgumentError, match="y has the symbolic shape"):
        te.compose([(parts.dense(), [x, w, y])], [x, w], offsets={y: 0})


def test_a_size_may_be_a_steps_scalar_and_none_may_be_negative():
    count, X = te.var("count"), parts.vector("X", n)
    Y = te.compute((count,), lambda i: X[i] + 1, name="Y")
    head = te.build(te.create_schedule(Y.op), [X, count, Y])
    middle, out = parts.vector("middle", n - 3), parts.vector("out", 1)
    kernel = te.compose([(head, [X, n - 3, middle]), (head, [middle, 1, out])], [X, out])
    assert kernel(np.ones(4, "float32")) == 3
    with pytest.raises(te.ArgumentError, match="middle would have a negative size: -1"):
        kernel(np.ones(2, "float32"))


def test_a_negative_size_does_not_wrap_into_an_unsigned_scalar():
    scalar, X = te.var("scalar", "uint64"), parts.vector("X", n)
    Y = te.compute((1,), lambda i: scalar.astype("float32"), name="Y")
    kernel = te.compose([(te.build(te.create_schedule(Y.op), [scalar, Y]), [n - 5, Y])], [X, Y])
    assert kernel(np.ones(7, "float32")) == 2
    with pytest.raises(te.ArgumentError, match=r"cannot hold n - 5\. This call gives -2"):
        kernel(np.ones(3, "float32"))
