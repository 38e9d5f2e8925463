"""Deep graphs, huge tensors and the stated limits, at Python's default recursion limit."""

import cProfile
import itertools
import pstats
import sys

import numpy as np
import pytest

import te
import topi


def chain(count, step=lambda T, i, j: T[i, j] + 1):
    tensors = [te.placeholder((4, 4), "int32", "A")]
    for number in range(count):
        tensors.append(te.compute((4, 4), lambda i, j: step(tensors[-1], i, j), f"T{number}"))
    return te.create_schedule(tensors[-1].op), tensors


def inline(s, tensors):
    for tensor in tensors[1:-1]:
        s[tensor].compute_inline()


A = np.arange(16, dtype="int32").reshape(4, 4)


@pytest.mark.parametrize("target", ["llvm", "interpret"])
@pytest.mark.parametrize("inlined", [False, True])
def test_a_thousand_chained_stages(inlined, target):
    assert sys.getrecursionlimit() <= 3000  # some test plug-ins raise it
    s, tensors = chain(1000)
    if inlined:
        inline(s, tensors)
    function = te.lower(s)
    assert str(function).count("+ 1") == 1000
    np.testing.assert_array_equal(te.build(function, target=target)(A), A + 1000)


def python_calls(function):
    """A measure of work that, unlike time, is the same on every run."""
    count = 0

    def tally(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(tally)
    try:
        function()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("place", ["root", "inline", "attach"])
def test_work_grows_linearly_with_the_stages(place):
    def build(count):
        s, tensors = chain(count)
        if place == "inline":
            inline(s, tensors)
        for tensor in tensors[1:-1] if place == "attach" else ():
            s[tensor].compute_at(s[tensors[-1]], tensors[-1].op.axis[0])
        te.build(s)

    build(2)
    assert python_calls(lambda: build(240)) < 4.5 * python_calls(lambda: build(60))


@pytest.mark.parametrize("target", ["llvm", "interpret"])
def test_heavily_shared_inlined_stages(target):
    tensors = [te.placeholder((4,), "int64", "A")] * 2
    for number in range(100):
        tensors.append(te.compute((4,), lambda i: tensors[-1][i] + tensors[-2][i], f"F{number}"))
    s = te.create_schedule(tensors[-1].op)
    inline(s, tensors[1:])
    a = before = after = np.array([1, -2, 3, 5], "int64")
    for _ in range(100):
        before, after = after, before + after
    assert len(str(te.lower(s))) < 20_000
    np.testing.assert_array_equal(te.build(s, target=target)(a), after)


@pytest.mark.parametrize("target", ["llvm", "interpret"])
def test_a_chain_of_inlined_padded_stencils_does_not_explode(target):
    def step(T, i, j):
        left, right = te.if_then_else(j > 0, T[i, j - 1], 0), te.if_then_else(j < 3, T[i, j + 1], 0)
        return left - right

    s, tensors = chain(30, step)
    inline(s, tensors)
    s[tensors[-1]].vectorize(tensors[-1].op.axis[1])
    expected = A
    for _ in range(30):
        padded = np.pad(expected, [(0, 0), (1, 1)])
        expected = padded[:, :-2] - padded[:, 2:]
    np.testing.assert_array_equal(te.build(s, target=target)(A), expected)


def test_a_deep_chain_of_indirect_reads():
    Next = te.placeholder((5,), "int32", "Next")
    tensors = [Next]
    for number in range(300):
        tensors.append(te.compute((5,), lambda i: Next[tensors[-1][i] % 5], f"T{number}"))
    s = te.create_schedule(tensors[-1].op)
    inline(s, tensors)
    successor = np.array([1, 2, 3, 4, 0], "int32")
    np.testing.assert_array_equal(te.build(s)(successor), (np.arange(5) + 301) % 5)


def test_stacking_thousands_of_inputs(sweep_size):
    count = sweep_size(1200, 6000)  # beyond the recursion limit, and ctypes' 1024 arguments
    inputs = [te.placeholder((2,), "int32", "x") for _ in range(count)]

    def stack(i, j):
        value = inputs[-1][j]
        for number, tensor in enumerate(inputs[:-1]):
            value = te.if_then_else(i == number, tensor[j], value)
        return value

    Stack = te.compute((len(inputs), 2), stack)
    rows = np.arange(2 * count, dtype="int32").reshape(count, 2)
    np.testing.assert_array_equal(te.build(te.create_schedule(Stack.op))(*rows), rows)


@pytest.mark.parametrize("symbolic", [False, True])
def test_more_than_two_to_the_31_elements(symbolic):
    side = 46341
    shape = (te.var("n"), te.var("m")) if symbolic else (np.int64(side), side)
    Source = te.placeholder(shape, "uint8", "Source")
    B = te.compute(shape, lambda i, j: (Source[i, j] + 7).astype("uint8"), "B")
    s = te.create_schedule(B.op)
    outer, inner = s[B].split(s[B].fuse(*B.op.axis), 64)
    s[B].parallel(outer)
    s[B].vectorize(inner)
    source = np.zeros((side, side), "uint8")  # untouched pages cost no memory
    source[-1, -3:] = [1, 2, 3]
    b = te.build(s)(source)
    assert b[-1, -4:].tolist() == [7, 8, 9, 10]
    assert (b[::997] == 7).all()


def test_an_intermediate_of_a_gigabyte():
    Row = te.placeholder((16384,), name="Row")
    Outer = te.compute((16384, 16384), lambda i, j: Row[i] * Row[j], "Outer")
    Diagonal = te.compute((16384,), lambda i: Outer[i, 16383 - i], "Diagonal")
    row = np.random.default_rng(0).standard_normal(16384, "float32")
    np.testing.assert_array_equal(te.build(te.create_schedule(Diagonal.op))(row), row * row[::-1])


def test_an_impossible_intermediate_is_a_memory_error():
    n = te.var("n")
    Huge = te.compute((n, n, n), lambda i, j, k: i + j + k, "Huge")
    Corners = te.compute((2,), lambda i: Huge[i * (n - 1), i * (n - 1), i * (n - 1)], "Corners")
    kernel = te.build(te.create_schedule(Corners.op))
    assert kernel(3).tolist() == [0, 6]
    with pytest.raises(MemoryError, match=r"\d{9}|\d,\d{3},\d{3}"):
        kernel(2**31 - 1)


def test_a_huge_unroll_is_refused_with_its_size():
    B = te.compute((1000, 1000), lambda i, j: i + j, "B")
    s = te.create_schedule(B.op)
    for axis in B.op.axis:
        s[B].unroll(axis)
    with pytest.raises(te.ScheduleError, match=r"j of B makes 1000000 copies.*limit is 4096"):
        te.build(s)


def test_a_rank_above_the_limit_is_refused():
    B = te.compute((1,) * 30 + (2, 3), lambda *i: i[-2] * 3 + i[-1], "B")
    assert te.build(te.create_schedule(B.op))().ravel().tolist() == list(range(6))
    with pytest.raises(te.Error, match="33 dimensions, and the limit is 32"):
        te.placeholder((1,) * 33)


@pytest.mark.parametrize("count, works", [(40, True), (1000, False)])
def test_stages_nested_in_one_another(count, works):
    s, tensors = chain(count)
    for producer, consumer in itertools.pairwise(tensors[1:]):
        s[producer].compute_at(s[consumer], consumer.op.axis[1])
    if works:
        np.testing.assert_array_equal(te.build(s)(A), A + count)
    else:
        with pytest.raises(te.ScheduleError, match=r"nest \d+ deep, and the limit is 180"):
            te.build(s)


def test_the_deepest_nest_that_is_allowed_builds():
    def nest(count):
        sizes = [te.var() for _ in range(count)]
        tensors = [te.placeholder((1,), "int32")]
        for size in sizes:
            k = te.reduce_axis((0, size))
            tensors.append(te.compute((1,), lambda i, k=k: te.sum(tensors[-1][0] + k, k)))
        s = te.create_schedule(tensors[-1].op)
        for producer, consumer in itertools.pairwise(tensors[1:]):
            s[producer].compute_at(s[consumer], consumer.op.reduce_axis[0])
        return s

    with pytest.raises(te.ScheduleError, match=r"nest 18. deep"):
        te.lower(nest(61))
    assert te.build(nest(59))(np.array([5], "int32"), *[1] * 59).tolist() == [5]


@pytest.mark.long
def test_a_tile_that_vector_lanes_multiply_leaves_the_stack():
    A, k = te.placeholder((5, 64, 40), "int32", "A"), te.reduce_axis((0, 5))
    B = te.compute((64, 40), lambda i, j: te.sum(A[k, i, j], k), "B")
    s = te.create_schedule(B.op)
    i, j = B.op.axis
    s[B].reorder(i, k, j)
    s[B].vectorize(i)
    s[B].unroll(j)
    kernel = te.build(s)
    a = np.random.default_rng(0).integers(-99, 99, (5, 64, 40), dtype="int32")
    np.testing.assert_array_equal(kernel(a), a.sum(0))
    assert "%workspace" in kernel.get_source("ll").partition("@te.B.")[2].partition("\n")[0]


@pytest.mark.parametrize("inlined", [False, True])
def test_the_work_for_a_chain_of_reshapes_and_transposes_grows_about_linearly(inlined):
    def calls(steps):
        X = te.placeholder((6, 35))
        x = wanted = np.arange(210, dtype="float32").reshape(6, 35)
        for shape in [(10, 21), (14, 15), (6, 35)] * (steps // 3):
            X, wanted = topi.reshape(topi.transpose(X), shape), wanted.T.reshape(shape)
        with cProfile.Profile() as profile:
            s = te.create_schedule(X.op) if inlined else te.auto_schedule(X)
            for stage in s.stages[1:-1] if inlined else ():
                stage.compute_inline()
            kernel = te.build(s)
        assert (kernel(x) == wanted).all()
        return pstats.Stats(profile).total_calls

    assert calls(36) < 6 * calls(12)
