"""What involves several stages or inferred extents is refused by lowering, at the user's line."""

import inspect

import pytest

import te
from tests.schedule.checks import chain, check_chain, row_sum


def line_above():
    return f"{__file__}, line {inspect.currentframe().f_back.f_lineno - 1}."


def assert_refused(s, *parts):
    before = s.as_python()
    for attempt in (te.lower, te.build):
        with pytest.raises(te.ScheduleError) as caught:
            attempt(s)
        assert [part for part in parts if part not in str(caught.value)] == [], caught.value
    assert s.as_python() == before


def test_attachment_inside_one_of_two_consumers():
    _, _, B, C = chain(10, 10)
    D = te.compute((10, 10), lambda i, j: B[i, j] + C[i, j], name="D")
    s = te.create_schedule(D.op)
    s[B].compute_at(s[C], C.op.axis[0])
    assert_refused(s, line_above(), "B.compute_at(C, i)", "D also reads B", "at the root")


def test_attachment_deeper_than_another_consumer():
    _, _, B, C = chain(10, 10)
    D = te.compute((10, 10), lambda i, j: B[i, j] + C[i, j], name="D")
    s = te.create_schedule(D.op)
    s[C].compute_at(s[D], D.op.axis[0])
    s[B].compute_at(s[D], D.op.axis[1])
    assert_refused(s, line_above(), "B.compute_at(D, j)", "C also reads B")


def test_attachment_to_a_producer():
    s, A, B, C = chain(10)
    copy = s.cache_read(A, "local", B)
    s[B].compute_at(s[copy], copy.op.axis[0])
    assert_refused(s, line_above(), "B.compute_at(A.local, ax0)", "C")
    s[B].compute_at(s[C], C.op.axis[0])
    check_chain(s, 10)


def test_attachment_to_a_stage_that_is_inlined_later():
    s, A, B, _ = chain(10)
    s[s.cache_read(A, "local", B)].compute_at(s[B], B.op.axis[0])
    site = line_above()
    s[B].compute_inline()
    assert_refused(s, site, "A.local.compute_at(B, i)", "B is inlined", "its consumer")


def test_attachment_at_a_loop_that_a_rewrite_discards():
    s, _, B, C = chain(10)
    s[B].compute_at(s[C], s[C].split(C.op.axis[0], 2)[0])
    site = line_above()
    s.cache_write(C, "local")
    assert_refused(s, site, "i.outer is no longer a loop of C", "Attach again")


def test_attachment_inside_a_reduction_whose_epilogue_reads_it():
    _, _, B, _ = chain(5, 7)
    k = te.reduce_axis((0, 7), name="k")
    C = te.compute((5,), lambda i: te.sum(B[i, k], axis=k) + B[i, 0], name="C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], k)
    assert_refused(s, line_above(), "outside its reduction loop k", "cache_write")


@pytest.mark.parametrize("size", [10, te.var("n")])
def test_disable_predication_without_proof(size):
    s, _, _, C = chain(size)
    s[C].split(C.op.axis[0], 4, disable_predication=True)
    assert_refused(s, line_above(), "C.split(i, 4)", f"4 divides the extent {size}", "Leave it out")


def test_unrolling_a_symbolic_extent():
    s, _, _, C = chain(te.var("n"))
    s[C].unroll(C.op.axis[0])
    assert_refused(s, line_above(), "C", "i, whose extent n is not a constant", "Split it")


def test_unrolling_beyond_the_limit():
    s, _, _, C = chain(1000, 1000)
    s[C].unroll(C.op.axis[0])
    s[C].unroll(C.op.axis[1])
    assert_refused(s, line_above(), "j of C", "1000000 copies", "4096", "Split it")


def test_prefetch_of_a_tensor_that_the_loop_does_not_use_only_warns():
    s, A, _, C = chain(10)
    s[C].prefetch(A, C.op.axis[0], 1)
    with pytest.warns(te.ScheduleWarning, match=r"C.prefetch\(A, i, 1\).*nothing to prefetch"):
        assert "prefetch" not in str(te.lower(s))


def test_rolling_buffer_at_the_root():
    s, _, B, _ = chain(10)
    s[B].rolling_buffer()
    assert_refused(s, line_above(), "B.rolling_buffer()", "compute_at")


def test_inlined_stage_as_an_argument():
    s, A, B, C = chain(10)
    s[B].compute_inline()
    with pytest.raises(te.Error, match=r"(?s)B.*inline") as caught:
        te.build(s, [A, B, C])
    assert not isinstance(caught.value, te.InternalError)


def test_layout_of_an_argument():
    s, A, B, C = chain(10)
    s[B].transform_layout(lambda i: (i // 4, i % 4))
    site = line_above()
    with pytest.raises(te.ScheduleError, match=r"B\.transform_layout.*cache_") as caught:
        te.build(s, [A, B, C])
    assert site in str(caught.value)


def test_imported_text_that_is_not_llvm():
    s, _, B, _ = row_sum(3, 5)
    s[B].pragma(B.op.axis[0], "import_llvm", "int f(void);")
    with pytest.raises(te.DefinitionError, match="imported code"):
        te.build(s)


def test_misspelt_external_function():
    A = te.placeholder((3,), name="A")
    B = te.compute((3,), lambda i: te.tir.call_pure_extern("float32", "sqrtff", A[i]), name="B")
    with pytest.raises(te.Error, match="sqrtff") as caught:
        te.build(te.create_schedule(B.op))
    assert not isinstance(caught.value, te.InternalError)
