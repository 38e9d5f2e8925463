"""compute_at, compute_with, compute_inline and compute_root."""

import math

import numpy as np
import pytest

import te
from tests.schedule.checks import allocation, chain, check, check_chain, integers, row_sum, text


@pytest.mark.parametrize(("position", "shape"), [(0, "1, 11"), (1, "1, 1")])
def test_attached_stage_holds_only_what_is_read_there(position, shape):
    s, _, B, C = chain(7, 11)
    s[B].compute_at(s[C], C.op.axis[position])
    assert allocation(s, "B") == shape
    check_chain(s, 7, 11)


@pytest.mark.parametrize("size", [17, te.var("n")])
def test_region_of_a_stencil_includes_its_halo(size):
    _, _, B, _ = chain(size + 2)
    C = te.compute((size,), lambda i: B[i] - B[i + 2], name="C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], s[C].split(C.op.axis[0], 4)[0])
    assert allocation(s, "B") == "6"
    a = integers(19)
    check(s, [a], a[:-2] - a[2:])


def test_splits_of_an_attached_stage_apply_to_its_region():
    s, _, B, C = chain(64)
    s[B].compute_at(s[C], s[C].split(C.op.axis[0], 8)[0])
    s[B].vectorize(s[B].split(B.op.axis[0], nparts=2)[1])
    assert "vectorized(4)" in text(s)
    check_chain(s, 64)


def test_attachment_moves_to_the_inner_piece_of_a_later_split():
    s, _, B, C = chain(10, 10)
    s[B].compute_at(s[C], C.op.axis[0])
    s[C].split(C.op.axis[0], 3)
    assert allocation(s, "B") == "1, 10"
    check_chain(s, 10, 10)


@pytest.mark.parametrize("position", [0, 1])
def test_attachment_moves_to_a_later_fused_loop(position):
    s, _, B, C = chain(7, 11)
    s[B].compute_at(s[C], C.op.axis[position])
    s[C].fuse(*C.op.axis)
    assert allocation(s, "B") == "1, 1"
    check_chain(s, 7, 11)


def test_attachment_follows_its_loop_through_a_reorder():
    s, _, B, C = chain(7, 11)
    s[B].compute_at(s[C], C.op.axis[1])
    s[C].reorder(*C.op.axis[::-1])
    assert allocation(s, "B") == "7, 1"
    check_chain(s, 7, 11)


@pytest.mark.parametrize(("factor", "most"), [(3, 3), (9, 12), (10, 18), (12, 12)])
def test_region_under_a_fused_and_split_loop_is_a_few_rows(factor, most):
    s, _, B, C = chain(12, 6)
    s[B].compute_at(s[C], s[C].split(s[C].fuse(*C.op.axis), factor)[0])
    assert math.prod(map(int, allocation(s, "B").split(","))) <= most
    check_chain(s, 12, 6)


@pytest.mark.parametrize("as_argument", [False, True])
def test_attached_sum_is_not_started_beyond_the_tail(as_argument):
    _, A, B, _ = row_sum(101, 101, dtype="float32")
    C = te.compute((101,), lambda i: B[i], name="C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], s[C].split(C.op.axis[0], 100)[1])
    args = [A, B, C] if as_argument else [A, C]
    sums = [np.full(101, 101, "float32")] * (len(args) - 1)
    check(s, [np.ones((101, 101), "float32")], *sums, args=args, targets=["llvm"])


def test_stage_that_is_an_argument_is_written_in_full():
    _, A, B, _ = chain(11)
    C = te.compute((3,), lambda i: B[i + 2], name="C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], C.op.axis[0])
    a = integers(11)
    check(s, [a], a + 1, a[2:5] + 1, args=[A, B, C])


@pytest.mark.parametrize("size", [7, te.var("n")])
@pytest.mark.parametrize("piece", [0, 1])
def test_producer_at_a_vector_tail_stays_inside_its_input(size, piece):
    s, _, B, C = chain(size)
    pieces = s[C].split(C.op.axis[0], 4)
    s[C].vectorize(pieces[1])
    s[B].compute_at(s[C], pieces[piece])
    check_chain(s, 7)


@pytest.mark.parametrize("size", [5, te.var("n")])
def test_inlined_padding_reads_nothing_outside_when_vectorized(size):
    A = te.placeholder((size,), "int32", name="A")
    P = te.compute(
        (size + 2,), lambda i: te.if_then_else(te.all(i >= 1, i <= size), A[i - 1], 0), name="P"
    )
    B = te.compute((size + 2,), lambda i: P[i], name="B")
    s = te.create_schedule(B.op)
    s[P].compute_inline()
    s[B].vectorize(s[B].split(B.op.axis[0], 4)[1])
    check(s, [np.int32([1, 2, 3, 4, 5])], np.int32([0, 1, 2, 3, 4, 5, 0]))


@pytest.mark.parametrize("attached", [False, True])
def test_vectorized_join_reads_each_input_only_in_its_half(attached):
    A, B = (te.placeholder((25,), "int32", name=name) for name in "AB")
    C = te.compute((50,), lambda i: te.if_then_else(i < 25, A[i], B[i - 25]), name="C")
    s = te.create_schedule(C.op)
    outer, inner = s[C].split(C.op.axis[0], 4)
    s[C].vectorize(inner)
    for tensor in (A, B) if attached else ():
        s[s.cache_read(tensor, "local", C)].compute_at(s[C], outer)
    halves = [integers(25), integers(25, seed=1)]
    check(s, halves, np.concatenate(halves))


def test_producer_may_be_attached_before_the_consumer_that_brings_it_inside():
    _, _, B, C = chain(7, 11)
    D = te.compute((7, 11), lambda i, j: B[i, j] + C[i, 10 - j], name="D")
    s = te.create_schedule(D.op)
    s[B].compute_at(s[D], D.op.axis[0])
    s[C].compute_at(s[D], D.op.axis[1])
    assert allocation(s, "B") == "1, 11"
    b = integers(7, 11) + 1
    check(s, [b - 1], b + b[:, ::-1] * 2)


def test_attachment_reaches_through_an_inlined_consumer():
    _, _, B, C = chain(13)
    D = te.compute((13,), lambda i: C[12 - i], name="D")
    s = te.create_schedule(D.op)
    s[C].compute_inline()
    s[B].compute_at(s[D], s[D].split(D.op.axis[0], 4)[0])
    assert allocation(s, "B") == "4"
    check(s, [integers(13)], (integers(13)[::-1] + 1) * 2)


def test_inlined_stage_has_no_buffer_and_no_loops():
    s, _, B, _ = chain(7)
    s[B].split(B.op.axis[0], 2)
    s[B].compute_inline()
    assert "B" not in text(s)
    check_chain(s, 7)


def test_inlined_stage_keeps_its_dtype():
    A = te.placeholder((7,), "int32", name="A")
    B = te.compute((7,), lambda i: (A[i] * 100).astype("int8"), name="B")
    C = te.compute((7,), lambda i: B[i].astype("int32") // 3, name="C")
    s = te.create_schedule(C.op)
    s[B].compute_inline()
    a = integers(7)
    check(s, [a], (a * 100).astype("int8").astype("int32") // 3)


def test_last_placement_wins_and_root_undoes_the_others():
    s, _, B, C = chain(7, 11)
    plain = text(s)
    s[B].compute_inline()
    s[B].compute_at(s[C], C.op.axis[0])
    assert allocation(s, "B") == "1, 11"
    s[B].compute_root()
    assert text(s) == plain
    s[B].compute_inline()
    s[B].compute_root()
    assert text(s) == plain


def siblings():
    """`Between` needs `Doubled`, and is declared before `Sums`, which does not."""
    A = te.placeholder((te.var("n"), 5), "int32", "A")
    Doubled = te.compute(A.shape, lambda i, j: A[i, j] * 2, "Doubled")
    Between = te.compute(A.shape, lambda i, j: Doubled[A.shape[0] - 1 - i, j] + 1, "Between")
    k = te.reduce_axis((0, 5), "k")
    Sums = te.compute(A.shape[:1], lambda i: te.sum(A[i, k], k), "Sums")
    return te.create_schedule([Between, Sums]), A, Doubled, Between, Sums


@pytest.mark.parametrize("target", ["llvm", "interpret"])
def test_compute_with_shares_loops_of_different_lengths(target):
    s, A, Doubled, Between, Sums = siblings()
    s[Doubled].parallel(s[Doubled].split(Doubled.op.axis[0], 4)[0])
    s[Sums].parallel(s[Sums].split(Sums.op.axis[0], 3)[0])
    s[Sums].compute_with(s[Doubled])
    assert text(s).count("in parallel(") == 1
    kernel = te.build(s, [A, Between, Sums], target)
    for a in (np.arange(rows * 5, dtype="int32").reshape(rows, 5) for rows in (0, 1, 26)):
        between, sums = kernel(a)
        np.testing.assert_array_equal(between, a[::-1] * 2 + 1)
        np.testing.assert_array_equal(sums, a.sum(1))


def test_compute_with_refuses_what_cannot_share_a_loop():
    s, _, Doubled, Between, Sums = siblings()
    s[Between].compute_with(s[Doubled])
    with pytest.raises(te.ScheduleError, match="needs the other"):
        te.lower(s)
    s[Between].compute_with(s[Sums])
    s[Sums].parallel(Sums.op.axis[0])
    with pytest.raises(te.ScheduleError, match="both outermost loops"):
        te.lower(s)
    s[Sums].reorder(*Sums.op.reduce_axis, *Sums.op.axis)
    with pytest.raises(te.ScheduleError, match="must be spatial"):
        te.lower(s)
