"""Tensors and schedules survive pickling and copying."""

import copy
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import te
import topi
from tests.auto.gpu_checks import small

W, X = small(48, 64), small(9, 64)


def layer():
    A, Bias = te.placeholder((te.var("n"), 64), name="A"), te.placeholder((48,), name="Bias")
    return A, Bias + topi.nn.dense(A, te.constant(W))


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_computes_the_same_with_its_inputs_in_order(copied):
    _, Y = layer()
    s = te.auto_schedule(Y)
    assert str(te.lower(copied(s))) == str(te.lower(s))
    for schedule in copied(s), te.auto_schedule(copied(Y)):
        np.testing.assert_array_equal(te.build(schedule)(X, W[:, 0]), X @ W.T + W[:, 0])


def test_a_deep_copy_is_scheduled_apart():
    _, Y = layer()
    s = te.create_schedule(Y.op)
    other = copy.deepcopy(s)
    other[Y].split(Y.op.axis[1], 8)
    assert [len(x[Y].leaf_iter_vars) for x in (s, other)] == [2, 3]


def test_another_process_goes_on_from_unpickled_tensors(tmp_path):
    for _ in range(50):  # so that the serials are ahead of those of a new process
        A, Y = layer()
    (tmp_path / "layer").write_bytes(pickle.dumps((A, Y)))
    script = f"""
        import pickle, numpy as np, te
        A, Y = pickle.load(open({str(tmp_path / "layer")!r}, "rb"))
        Head = te.placeholder(Y.shape)
        (Gradient,) = te.gradient(Y * 2, [A], Head)
        kernel = te.build(te.create_schedule((Gradient + A).op))
        print(kernel(np.ones((1, 64), "float32"), np.ones((1, 48), "float32")).sum())
    """
    printed = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)])
    assert float(printed) == 2 * W.sum() + 64
