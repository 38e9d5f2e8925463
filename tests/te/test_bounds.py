"""Reads outside a tensor raise BoundsError: at build, at the call, or from the kernel."""

import numpy as np
import pytest

import te
from tests.support import guarded
from tests.te.running import check, run, schedule_of, signed, vectorize


@pytest.mark.parametrize("intermediate", [False, True])
def test_a_fixed_overrun_is_found_at_build(target, intermediate):
    X = te.placeholder((10,), name="A")
    A = te.compute((10,), lambda i: X[i] + 1, "A") if intermediate else X
    B = te.compute((10,), lambda i: A[i + 1], "B")
    with pytest.raises(te.BoundsError, match=r"B reads A\[10\], but axis 0 of A has size 10"):
        te.build(schedule_of(B), target=target)


def test_computed_indices_do_not_wrap_around(target):
    A = te.placeholder((3, 4), name="A")
    with pytest.raises(te.BoundsError, match=r"B reads A\[:, -1\], but axis 1 of A has size 4"):
        te.build(schedule_of(te.compute((3,), lambda i: A[i, te.const(-1)], "B")), target=target)


@pytest.mark.parametrize("inline", [False, True])
def test_a_symbolic_overrun_is_found_before_anything_is_written(target, inline):
    n = te.var("n")
    X = te.placeholder((n,), name="X")
    A = te.compute((n,), lambda i: X[i] + 1, "A")
    s = schedule_of(te.compute((n,), lambda i: A[i + 1], "B"))
    if inline:
        s[A].compute_inline()
    kernel, out = te.build(s, target=target), np.zeros(10, "float32")
    with pytest.raises(te.BoundsError, match=r"B reads A\[10\], but axis 0 of A has size 10"):
        kernel(signed(10), out)
    assert not out.any()
    assert kernel(signed(0)).size == 0


def test_an_offset_given_at_the_call(target):
    A, offset = te.placeholder((9,), name="A"), te.var("offset")
    kernel = te.build(schedule_of(te.compute((4,), lambda i: A[i + offset], "B")), target=target)
    check(kernel(guarded(signed(9)), 5), signed(9)[5:])
    for bad, index in ((6, 9), (-1, -1)):
        with pytest.raises(te.BoundsError, match=rf"B reads A\[{index}\]"):
            kernel(signed(9), bad)


def test_what_cannot_be_proved_safe_still_builds(target):
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: A[i * i - (i - 1) * (i + 1) + (i ^ 5) - 1])
    check(run(B, target, signed(8)), signed(8)[np.arange(8) ^ 5])


def test_a_condition_that_guards_too_little(target):
    A = te.placeholder((5,), name="A")
    B = te.compute((7,), lambda i: te.if_then_else(i >= 1, A[i - 1], 0.0), "B")
    with pytest.raises(te.BoundsError, match=r"B reads A\[5\]"):
        run(B, target, signed(5))


def scheduled(C, how):
    s = schedule_of(C)
    outer = vectorize(s[C], C.op.axis[0]) if "vector" in how else C.op.axis[0]
    if "parallel" in how:
        s[C].parallel(outer)
    return s


WAYS = ["scalar", "vector", "parallel", "parallel vector"]


@pytest.mark.parametrize("how", WAYS)
def test_loaded_indices_are_checked(target, how):
    A, I = te.placeholder((5,), name="A"), te.placeholder((11,), "int32", "I")
    kernel = te.build(scheduled(te.compute((11,), lambda i: A[I[i]], "B"), how), target=target)
    a, index = guarded(signed(5)), guarded(np.int32(np.arange(11) * 3 % 5))
    for position, bad in ((0, 5), (6, -1), (10, 2**31 - 1), (9, -(2**31))):
        spoilt = index.copy()
        spoilt[position] = bad
        with pytest.raises(te.BoundsError, match=rf"B reads A\[{bad}\], but axis 0 .* size 5"):
            kernel(a, spoilt)
        check(kernel(a, index), a[index])


@pytest.mark.parametrize("how", ["scalar", "vector"])
@pytest.mark.parametrize(
    "dtype, bad",
    [
        ("int8", -128),
        ("uint8", 200),
        ("uint32", 2**32 - 1),
        ("int64", 2**32),
        ("uint64", 2**64 - 1),
    ],
)
def test_indices_of_every_width_are_checked(target, how, dtype, bad):
    A, I = te.placeholder((200,), name="A"), te.placeholder((5,), dtype, "I")
    kernel = te.build(scheduled(te.compute((5,), lambda i: A[I[i]], "B"), how), target=target)
    index = np.array([0, 127, 3, 3, 100], dtype)
    check(kernel(signed(200), index), signed(200)[index])
    index[2] = bad
    with pytest.raises(te.BoundsError, match="B reads A"):
        kernel(signed(200), index)


@pytest.mark.parametrize("how", WAYS)
def test_a_guarded_loaded_index_is_no_error(target, how):
    A, I = te.placeholder((5,), name="A"), te.placeholder((11,), "int32", "I")

    def body(i):
        inside = te.all(I[i] >= 0, I[i] < 5)
        return [
            te.if_then_else(inside, A[I[i]], -1.0),
            te.all(inside, A[I[i]] > 0),
            te.any(~inside, A[I[i]] > 0),
            te.if_then_else(I[i] % 100 != 99, A[I[i]], -1.0),
            A[te.max(0, te.min(I[i], 4))],
            A[I[i] % 5],
        ]

    a, index = signed(5), np.int32([0, -1, 4, 99, 2, 2, 10**9 - 1, 3, 1, -101, 0])
    inside, taken = (index >= 0) & (index < 5), a[index.clip(0, 4)]
    filled = np.where(inside, taken, -1)
    expected = [filled, inside & (taken > 0), ~inside | (taken > 0), filled, taken, a[index % 5]]
    check(run(scheduled(te.compute((11,), body)[0], how), target, a, index), expected)


def test_a_guard_on_wrapped_arithmetic_proves_nothing(target):
    A, I = te.placeholder((5,), name="A"), te.placeholder((1,), "int32", "I")
    B = te.compute(
        (1,), lambda i: te.if_then_else(te.all(I[i] >= 0, I[i] + 1 < 5), A[I[i]], 0), "B"
    )
    with pytest.raises(te.BoundsError, match="B reads A"):
        run(B, target, signed(5), np.int32([2**31 - 1]))


def test_each_dimension_is_checked_on_its_own(target):
    A, I = te.placeholder((3, 4), name="A"), te.placeholder((2,), "int32", "I")
    with pytest.raises(te.BoundsError, match=r"B reads A\[:, 4\], but axis 1 of A has size 4"):
        run(te.compute((2,), lambda i: A[0, I[i]], "B"), target, signed(3, 4), np.int32([1, 4]))


@pytest.mark.parametrize("placing", ["root", "inline", "at"])
def test_a_loaded_index_into_a_stage_is_checked_wherever_that_is(target, placing):
    I = te.placeholder((5,), "int32", "I")
    Table = te.compute((6,), lambda i: i * i, "Table")
    B = te.compute((5,), lambda i: Table[I[I[i]]], "B")
    s = schedule_of(B)
    if placing == "inline":
        s[Table].compute_inline()
    elif placing == "at":
        s[Table].compute_at(s[B], B.op.axis[0])
    kernel, index = te.build(s, target=target), np.int32([4, 2, 0, 1, 3])
    check(kernel(index), index[index] ** 2)
    with pytest.raises(te.BoundsError, match=r"B reads I\[5\]"):
        kernel(guarded(np.int32([4, 2, 0, 5, 3])))
    with pytest.raises(te.BoundsError, match=r"B reads Table\[6\]"):
        kernel(guarded(np.int32([1, 6, 0, 0, 0])))


def test_an_index_made_from_a_float(target):
    A, X = te.placeholder((4,), name="A"), te.placeholder((3,), name="X")
    B = te.compute((3,), lambda i: A[X[i].astype("int32")], "B")
    kernel = te.build(schedule_of(B), target=target)
    check(kernel(signed(4), np.float32([3.9, -0.9, np.nan])), signed(4)[[3, 0, 0]])
    with pytest.raises(te.BoundsError, match=r"B reads A\[2147483647\]"):
        kernel(signed(4), np.float32([0, np.inf, 0]))


@pytest.mark.sweep
@pytest.mark.parametrize(
    "guard",
    [
        lambda i, n, read: te.if_then_else(i != n - 1, read, 0),
        lambda i, n, read: te.if_then_else(i == n - 1, 0, read),
        lambda i, n, read: te.if_then_else(te.any(i < 0, i >= n - 1), 0, read),
    ],
)
@pytest.mark.parametrize("n", [5, te.var("n")])
def test_a_guard_in_the_consumer_narrows_what_is_computed(target, guard, n):
    A = te.placeholder((n,), name="A")
    Step = te.compute((n,), lambda i: A[i + 1] - A[i], "Step")
    a = signed(5)
    check(run(te.compute((n,), lambda i: guard(i, n, Step[i])), target, a), [*np.diff(a), 0])


def test_an_inlined_stage_is_checked_only_where_it_is_read(target):
    X = te.placeholder((5, 5), name="X")
    Skewed = te.compute((5, 5), lambda i, j: X[i - j, j], "Skewed")
    Lower = te.compute((5, 5), lambda i, j: te.if_then_else(j <= i, Skewed[i, j], 0))
    s = te.create_schedule(Lower.op)
    with pytest.raises(te.BoundsError, match=r"Skewed reads X\[-4, :\].*or inline Skewed"):
        te.build(s, target=target)
    s[Skewed].compute_inline()
    x = signed(5, 5)
    check(run(s, target, x), [[x[i - j, j] * (j <= i) for j in range(5)] for i in range(5)])

    Upper = te.compute((5, 5), lambda i, j: te.if_then_else(j <= i + 1, Skewed[i, j], 0))
    s = te.create_schedule(Upper.op)
    s[Skewed].compute_inline()
    with pytest.raises(te.BoundsError, match=r"Skewed reads X\[-1, :\]"):
        run(s, target, x)


def test_a_read_that_never_happens_widens_no_box(target):
    A = te.placeholder((2,), name="A")
    B = te.compute((2,), lambda i: A[i] * 2, "B")
    C = te.compute((2,), lambda i: te.if_then_else(i + 3 < 2, B[i + 3], 1) + B[i], "C")
    D = te.compute((2,), lambda i: B[i] + te.if_then_else(i + 3 < 2, B[i + 3], 1), "D")
    for result in C, D:
        check(run(result, target, signed(2)), signed(2) * 2 + 1)
