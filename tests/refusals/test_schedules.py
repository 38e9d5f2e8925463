"""Primitives that are refused at the call, with the reason, and change nothing."""

import numpy as np
import pytest

import te
from tests.schedule.checks import chain, check, check_row_sum, integers, row_sum, text
from tests.schedule.recipes import pipeline


def scope():
    """Names for the cases: D = C + j, C = sum(A * B), B = W * 3 - i, and a second schedule."""
    s, B, C, D = pipeline()
    (i, j), (k,), (x, y), (row, column) = C.op.axis, C.op.reduce_axis, D.op.axis, B.op.axis
    A, other, stranger = C.op.input_tensors[0], te.create_schedule(D.op), chain(3)[3]
    return {**locals(), "te": te}


def state(s):
    return s.as_python(), text(s), [(repr(stage), stage.scope) for stage in s.stages]


def refusal(s, attempt):
    before = state(s)
    with pytest.raises(te.ScheduleError) as caught:
        attempt()
    assert state(s) == before
    return str(caught.value)


SPLIT = "ko, ki = s[C].split(k, 4); "
# The last statement of each case is refused, and its message holds each of the parts.
CASES = {
    "s[C].split(i, 0)": ["C.split(i, 0)", "at least 1"],
    "s[C].split(i, -17)": ["C.split(i, -17)", "at least 1"],
    "s[C].split(i, nparts=0)": ["C.split(i", "nparts must be at least 1"],
    "s[C].split(i, 2.5)": ["C.split(i, 2.5)", "must be an integer"],
    "s[C].split(i, 2**70)": ["C.split(i", "below"],
    "s[C].split(i)": ["C.split(i", "either factor or nparts"],
    "s[C].split(i, 2, 3)": ["C.split(i", "either factor or nparts"],
    "s[C].split(i, j)": ["C.split(i, j)", "expression of sizes"],
    "s[C].split(i, A[0, 0])": ["C.split(i", "A[0, 0]", "integer"],
    "s[C].split(x, 2)": ["C.split(i, 2)", "a loop of D", "The loops of C are: i, j, k"],
    "s[C].split(0, 2)": ["C.split(0, 2)", "expected an axis", "i, j, k"],
    "s[C].split(stranger.op.axis[0], 2)": ["not a loop of C", "leaf_iter_vars"],
    SPLIT + "s[C].split(k, 2)": ["C.split(k, 2)", "replaced by k.outer, k.inner"],
    "s[C].fuse(i, j); s[C].unroll(j)": ["C.unroll(j)", "replaced by i.j.fused"],
    "s[C].tile(i, i, 2, 2)": ["C.tile(i, i, 2, 2)", "i is listed twice"],
    "s[C].tile(i, j, 2, 0)": ["C.tile(i, j, 2, 0)", "y_factor must be at least 1"],
    "s[C].tile(i, y, 2, 2)": ["a loop of D"],
    "s[C].fuse(i, k)": ["C.fuse(i, k)", "not adjacent", "Reorder"],
    "s[C].fuse(i, j, i)": ["C.fuse(i, j, i)", "i is listed twice"],
    "s[C].fuse([i, j])": ["C.fuse([i, j])", "with *"],
    "s[C].reorder([j, i])": ["C.reorder([j, i])", "with *"],
    "s[C].reorder(k, i, k)": ["C.reorder(k, i, k)", "k is listed twice"],
    "s[C].reorder(k, x)": ["a loop of D"],
    "s[C].parallel(k)": ["C.parallel(k): k is a reduction axis", "s.rfactor(C, k)", "i or j"],
    "s[C].vectorize(k)": ["C.vectorize(k): k is a reduction axis", "s.rfactor(C, k)"],
    "s[C].pragma(k, 'vectorize')": ["k is a reduction axis", "rfactor"],
    SPLIT + "s[C].parallel(ko)": ["k.outer is a reduction axis", "s.rfactor(C, k.outer)"],
    SPLIT + "s[C].vectorize(ki)": ["k.inner is a reduction axis", "rfactor"],
    "f = s[C].fuse(j, k); s[C].parallel(f)": ["j.k.fused is a reduction axis", "Fuse only"],
    "s[C].pragma(i, 'auto_unroll_max_step', -1)": ["C.pragma(i", "at least 0"],
    "s[C].pragma(i, 'import_llvm', 'absent.ll')": ["cannot read absent.ll"],
    "s[C].pragma(i, 'import_llvm')": ["path of a .ll file"],
    "s[C].pragma(i, 3)": ["C.pragma(i, 3)", "must be a string"],
    "s[C].compute_at(s[C], i)": ["C.compute_at(C, i)", "inside itself", "reads"],
    "s[B].compute_at(s[C], i); s[C].compute_at(s[B], row)": ["C.compute_at(B, i)", "inside itself"],
    "s[C].compute_at(other[D], x)": ["C.compute_at(D, i)", "another schedule"],
    "s[C].compute_at(D, x)": ["C.compute_at(D, i)", "must be a stage, such as s[D]"],
    "s[C].compute_at(s[D], k)": ["C.compute_at(D, k)", "a loop of C", "The loops of D are"],
    "s[D].compute_at(s[C], i)": ["D is an output", "cache_write"],
    "s[A].compute_at(s[C], i)": ["A.compute_at(C, i)", "placeholder", "cache_read"],
    "s[A].compute_inline()": ["A.compute_inline()", "placeholder"],
    "s[D].compute_inline()": ["D.compute_inline()", "D is an output"],
    "s[C].compute_inline()": ["C is a reduction", "compute_at"],
    "s[D].rolling_buffer()": ["D is an output"],
    "s[B].set_scope('fast')": ["B.set_scope('fast')", "global, local, shared"],
    "s[D].storage_align(x, 8, 0)": ["D is an output", "cache_write"],
    "s[C].storage_align(k, 8, 0)": ["C.storage_align(k, 8, 0)", "dimensions of C are: i, j"],
    "s[B].storage_align(row, 0, 0)": ["the factor must be at least 1"],
    "s[B].storage_align(row, 8, -1)": ["the offset must be at least 0"],
    "s[C].prefetch(A, i, -1)": ["C.prefetch(A, i, -1)", "at least 0"],
    "s[C].prefetch(stranger, i, 1)": ["not a part of this schedule"],
    "s[A].transform_layout(lambda i, j: (j, i))": ["A keeps its layout", "cache_read"],
    "s[D].transform_layout(lambda i, j: (j, i))": ["D keeps its layout", "cache_write"],
    "s[B].transform_layout(lambda i: i)": ["B.transform_layout", "2 dimensions"],
    "s[B].transform_layout(lambda i, j: i + j)": ["B.transform_layout", "share a place"],
    "s[B].transform_layout(lambda i, j: (i, j // 2))": ["j cannot be recovered"],
    "s[B].transform_layout(lambda i, j: (i - 1, j))": ["i - 1", "negative"],
    "s[B].transform_layout(lambda i, j: (i, j + k))": ["indices alone"],
    "s[B].transform_layout(lambda i, j: (i, j * 0.5))": ["B.transform_layout", "index"],
    "s[B].transform_layout(lambda i, j: None)": ["B.transform_layout", "None"],
    "s[B].split(row, 2); s[B].transform_layout(lambda i, j: (j, i))": ["layout first"],
    "s[B].transform_layout(lambda i, j: (j, i)); s[B].split(row, 2)": ["transform_layout returned"],
    "s.cache_read(A, 'local', [D])": ["s.cache_read(A, 'local', [D])", "D does not read A"],
    "s.cache_read(A, 'local', [C, D])": ["D does not read A. It reads C"],
    "s.cache_read(A, 'local', [])": ["at least one reader"],
    "s.cache_read(A, 'fast', [C])": ["scope must be one of"],
    "s.cache_read(A, 'local', [stranger])": ["not a part of this schedule"],
    "s.cache_read(A, 'local', [s[C]])": ["got the stage s[C]"],
    "s.cache_read(A, 'shared', C); s.cache_read(A, 'local', C)": ["It reads A.shared"],
    "s.cache_write(C, 'local'); s.cache_read(A, 'local', C)": ["It reads C.local"],
    "s.cache_write(A, 'local')": ["s.cache_write(A, 'local')", "placeholder", "cache_read"],
    "s.cache_write([C, D], 'local')": ["outputs of one operation"],
    "s.cache_write(C, 'fast')": ["scope must be one of"],
    "s[C].fuse(j, k); s.cache_write(C, 'local')": ["s.cache_write(C", "Fuse later"],
    "s.cache_write(C, 'local'); s[C].split(k, 2)": ["C.split(k, 2)", "a loop of C.local"],
    "s.rfactor(C, i)": ["s.rfactor(C, i)", "i is not a reduction axis"],
    "s.rfactor(C, k, 3)": ["s.rfactor(C, k)", "factor_axis must be at most 2"],
    "s.rfactor(C, k, -4)": ["factor_axis must be at least -3"],
    SPLIT + "s.rfactor(C, k)": ["replaced by k.outer, k.inner"],
    "s.rfactor(C, k); s[C].split(i, 2)": ["C.split(i, 2)", "s[C].op"],
    "s[stranger]": ["s[C]", "not a part of this schedule, which computes D"],
    "s['C']": ["expected a tensor or an operation"],
}


@pytest.mark.parametrize("case", CASES)
def test_refusal_says_why_and_changes_nothing(case):
    names = scope()
    setup, _, last = case.rpartition("; ")
    exec(setup, names)
    message = refusal(names["s"], lambda: exec(last, names))
    assert [part for part in CASES[case] if part not in message] == [], message


def test_schedule_is_usable_after_a_refusal():
    s, _, B, k = row_sum(1, 128)
    refusal(s, lambda: s[B].vectorize(k))
    partial = s.rfactor(B, k)
    s[partial].vectorize(partial.op.axis[0])
    check(s, [np.ones((1, 128), "int32")], np.int32([128]))


def test_reducer_that_depends_on_grouping_is_not_factored():
    squares = te.comm_reducer(lambda x, y: x + y * y, lambda t: te.const(0, t), name="squares")
    s, _, B, k = row_sum(1, 4, squares)
    outer, _ = s[B].split(k, 2)
    assert "the reducer squares gives" in refusal(s, lambda: s.rfactor(B, outer))
    check(s, [np.int32([[1, 2, 3, 4]])], np.int32([30]))


def test_reducer_that_depends_on_order_is_not_reordered():
    last = te.comm_reducer(lambda x, y: y, lambda t: te.const(0, t), name="last")
    s, _, B, k = row_sum(3, 7, last)
    outer, inner = s[B].split(k, 2)
    for attempt in (
        lambda: s[B].reorder(inner, outer),
        lambda: s[B].tile(outer, inner, 2, 2),
        lambda: s.rfactor(B, inner),
    ):
        assert "the reducer last gives" in refusal(s, attempt)
    check(s, [integers(3, 7)], integers(3, 7)[:, -1])


def test_reducer_whose_start_is_not_neutral_is_not_factored():
    from_ten = te.comm_reducer(lambda x, y: x + y, lambda t: te.const(10, t), name="from_ten")
    s, _, B, k = row_sum(3, 7, from_ten)
    assert "from_ten" in refusal(s, lambda: s.rfactor(B, k))


def test_loop_of_the_same_stage_in_another_schedule_is_foreign():
    s, _, B, k = row_sum(3, 7)
    outer, _ = te.create_schedule(B.op)[B].split(k, 2)
    assert "k.outer is not a loop of B" in refusal(s, lambda: s[B].unroll(outer))
    check_row_sum(s, 3, 7)


def test_reducer_that_an_empty_part_would_reset_is_not_factored():
    last = te.comm_reducer(lambda x, y: y, lambda t: te.const(0, t), name="last")
    s, _, B, k = row_sum(3, 5, last)
    outer, _ = s[B].split(k, nparts=4)  # parts of two terms, so the fourth has none
    assert "empty" in refusal(s, lambda: s.rfactor(B, outer))
