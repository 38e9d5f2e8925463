"""Branches, loops and sizes that a composition reads from its data."""

import signal

import numpy as np
import pytest

import te
from te.steps import If, Loop, Part, Read, Require
from tests.compose import parts

n, i, count = te.var("n"), te.var("i"), te.size_var("count")
X, Y = parts.vector("X", n), parts.vector("Y", n)
COUNT = te.placeholder((1,), "int32", "COUNT")


def shifted(target="llvm"):
    amount = te.var("amount")
    Z = te.compute((n,), lambda k: X[k] + amount.astype("float32"), name="Z")
    return te.build(te.create_schedule(Z.op), [X, amount, Z], target)


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_a_count_from_data_bounds_a_loop_with_a_branch(target, cuda_target):
    step, rows = shifted(target), parts.vector("rows", 3 * n)
    row = Part(rows, (n,), i * n)
    body = [If(i % 2 == 0, [(step, [X, i, row])], [(step, [X, -i, row])])]
    steps = [Read(count, COUNT), Require(count != 1, "Not 1."), Loop(i, count, body)]
    kernel, x = te.compose(steps, [X, COUNT, rows]), np.float32([10, 20])
    assert kernel(x, np.int32([3])).tolist() == [10, 20, 9, 19, 12, 22]
    with pytest.raises(te.CapacityError, match="rows needs 8 elements, and has 6") as caught:
        kernel(x, np.int32([4]))
    assert (caught.value.needed, caught.value.step) == (8, 0)
    for value, message in (1, "Not 1"), (-2, "count is a size, and reads -2"):
        with pytest.raises(te.ArgumentError, match=message):
            kernel(x, np.int32([value]))


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_sizes_whose_product_wraps_around_are_refused(target, cuda_target):
    p, q, start = (te.size_var(name, "int64") for name in ("p", "q", "start"))
    A, sizes = te.placeholder((p, q), name="A"), te.placeholder((3,), "int64")
    B = A + 1
    step = te.build(te.create_schedule(B.op), [A, B], target)
    reads = [Read(size, sizes, position) for position, size in enumerate((p, q, start))]
    parts_of = te.compose(
        [*reads, (step, [Part(X, (p, q), start), Part(Y, (p, q))])], [sizes, X, Y]
    )
    views_of = te.compose([(step, [(X, (p, q)), (Y, (p, q))])], [p, q, X, Y])
    x = np.zeros(4, "float32")
    assert parts_of(np.int64([2, 2, 0]), x).tolist() == views_of(2, 2, x).tolist() == [1] * 4
    for given in (2**32, 2**32, 0), (2**62 + 1, 4, 0), (2, 2, 2**63 - 2):
        with pytest.raises(te.ArgumentError, match="argument A would have too many elements"):
            parts_of(np.int64(given), x)
    with pytest.raises(te.ArgumentError, match="argument A would have too many elements"):
        views_of(2**62 + 1, 4, x)


def test_ctrl_c_ends_an_endless_loop():
    kernel = te.compose([Loop(i, 2**62, [(shifted(), [X, 1, Y])], COUNT)], [X, COUNT, Y])
    assert not kernel(np.ones(0, "float32"), np.int32([0])).size
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            kernel(np.ones(1, "float32"), np.int32([1]))
    finally:
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (lambda k: [Read(count, X), (k, [X, 1, Y])], "reads a tensor of integers"),
        (lambda k: [Read(count, COUNT, 1), (k, [X, 1, Y])], "with an element 1"),
        (lambda k: [If(X[0] > 0, [(k, [X, 1, Y])])], "must depend on variables alone"),
        (lambda k: [Loop(i, 2, [(k, [X, i, Y])]), (k, [X, i, Y])], "shape determines i"),
        (lambda k: [Loop(3, 2, [(k, [X, 1, Y])])], "needs an integer variable"),
    ],
)
def test_malformed_control_is_refused(steps, message):
    with pytest.raises(te.ArgumentError, match=message):
        te.compose(steps(shifted()), [X, COUNT, Y])
