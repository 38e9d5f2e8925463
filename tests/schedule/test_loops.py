"""split, tile, fuse, reorder, the kinds of loop, and pragmas."""

import numpy as np
import pytest

import te
from tests.schedule.checks import (
    chain,
    check,
    check_chain,
    check_row_sum,
    integers,
    loops,
    names,
    row_sum,
    text,
    verify,
)


def test_loops_start_as_spatial_axes_and_then_reduction_axes():
    s, _, B, k = row_sum(5, 7)
    assert s[B].leaf_iter_vars == [B.op.axis[0], k]
    assert s[B] is s[B.op]


def test_pieces_are_named_for_their_parent_and_keep_its_kind():
    s, _, B, k = row_sum(5, 7)
    spatial, reducing = s[B].split(B.op.axis[0], 2), s[B].split(k, nparts=2)
    assert names(s[B].leaf_iter_vars) == ["i.outer", "i.inner", "k.outer", "k.inner"]
    assert {x.iter_type for x in spatial} == {B.op.axis[0].iter_type}
    assert {x.iter_type for x in reducing} == {k.iter_type}
    assert set(s[B].all_iter_vars) == {B.op.axis[0], k, *spatial, *reducing}


@pytest.mark.parametrize(
    ("amount", "outer", "inner"),
    [
        ({"factor": 4}, 3, "4"),
        ({"nparts": 4}, 4, "3"),
        ({"factor": 5}, 3, "min(5, 12 - i_outer * 5)"),
        ({"factor": np.int64(6)}, 2, "6"),
        ({"factor": te.const(6)}, 2, "6"),
    ],
)
def test_split_sets_one_extent_and_rounds_the_other_up(amount, outer, inner):
    s, _, _, C = chain(12)
    s[C].split(C.op.axis[0], **amount)
    assert loops(s)[1:] == [f"i_outer in range({outer})", f"i_inner in range({inner})"]
    check_chain(s, 12)


def test_factor_above_the_extent_shrinks_to_it():
    s, _, _, C = chain(7)
    s[C].vectorize(s[C].split(C.op.axis[0], 1000)[1])
    assert loops(s)[-1] == "i_inner in vectorized(7)"
    assert "if " not in text(s)
    check_chain(s, 7)


@pytest.mark.parametrize("keyword", ["factor", "nparts"])
@pytest.mark.parametrize("amount", [1, 2, 5, 6, 13, 14, 2**40])
def test_any_amount_visits_each_term_once(keyword, amount):
    s, _, B, k = row_sum(3, 13)
    s[B].split(k, **{keyword: amount})
    check_row_sum(s, 3, 13)


@pytest.mark.parametrize("keyword", ["factor", "nparts"])
def test_amount_may_be_an_argument_of_the_kernel(keyword):
    s, A, B, k = row_sum(3, 13)
    amount, a = te.var("amount"), integers(3, 13)
    s[B].split(k, **{keyword: amount})
    for target in ("interpret", "llvm"):
        kernel = te.build(s, [A, amount, B], target)
        for value in (1, 4, 13, 50, 0, -3):
            verify(kernel, [a, value], a.sum(1, dtype="int32"))


def test_amount_may_be_an_expression_of_sizes():
    n = te.var("n")
    s, _, B, k = row_sum(3, n)
    s[B].split(k, n // 3)
    for columns in (0, 2, 13):
        check_row_sum(s, 3, columns)


@pytest.mark.parametrize(("extent", "size"), [(12, 12), (te.var("n") * 4, 20)])
def test_disable_predication_is_accepted_where_the_factor_divides(extent, size):
    s, _, _, C = chain(extent)
    s[C].vectorize(s[C].split(C.op.axis[0], 4, disable_predication=True)[1])
    assert "if " not in text(s)
    check_chain(s, size)


def test_nested_splits_that_do_not_divide_count_each_term_once():
    s, _, B, k = row_sum(1, 100)
    s[B].split(s[B].split(k, 48)[1], 32)
    check(s, [np.arange(100, dtype="int32")[None]], np.int32([4950]))


def test_tile_returns_its_loops_in_their_new_order():
    s, _, _, C = chain(7, 11)
    pieces = s[C].tile(*C.op.axis, x_factor=2, y_factor=4)
    assert names(pieces) == ["i.outer", "j.outer", "i.inner", "j.inner"]
    assert s[C].leaf_iter_vars == list(pieces)
    check_chain(s, 7, 11)


def test_tile_takes_the_inner_loop_first_and_leaves_others_in_place():
    s, _, B, k = row_sum(7, 11)
    outer, _ = s[B].split(B.op.axis[0], 3)
    s[B].tile(k, outer, 4, 2)
    order = ["k.outer", "i.outer.outer", "i.inner", "k.inner", "i.outer.inner"]
    assert names(s[B].leaf_iter_vars) == order
    check_row_sum(s, 7, 11)


@pytest.mark.parametrize("step", [1, -1])
def test_fuse_takes_a_pair_in_either_order(step):
    s, _, _, C = chain(7, 11)
    assert s[C].fuse(*C.op.axis[::step]).name == "i.j.fused"
    assert loops(s)[-1] == "i_j_fused in range(77)"
    check_chain(s, 7, 11)


def test_fuse_of_one_loop_is_that_loop():
    s, _, _, C = chain(7, 11)
    before = text(s)
    assert s[C].fuse(C.op.axis[1]) is C.op.axis[1]
    assert text(s) == before


def test_fuse_of_many_loops_is_one_loop():
    s, _, _, C = chain(6, 10)
    s[C].fuse(*s[C].tile(*C.op.axis, 4, 3))
    assert len(s[C].leaf_iter_vars) == 1
    check_chain(s, 6, 10)


def test_fuse_of_nothing_adds_an_outermost_loop():
    s, _, B, C = chain(7)
    single = s[C].fuse()
    assert s[C].leaf_iter_vars == [single, C.op.axis[0]]
    s[B].compute_at(s[C], single)
    check_chain(s, 7)


@pytest.mark.parametrize("size", [10, te.var("n")])
def test_surplus_parts_do_not_reset_a_finished_sum(size):
    A = te.placeholder((size,), name="A")
    k = te.reduce_axis((0, size), name="k")
    B = te.compute((), lambda: te.sum(A[k], axis=k), name="B")
    s = te.create_schedule(B.op)
    s[B].split(s[B].fuse(*B.op.axis), nparts=20)
    check(s, [np.ones(10, "float32")], np.float32(10))


def test_spatial_loop_fused_with_a_reduction_loop_is_a_reduction_loop():
    s, _, B, k = row_sum(5, 7, te.max)
    assert s[B].fuse(B.op.axis[0], k).iter_type == k.iter_type
    a = integers(5, 7) - 10
    check(s, [a], a.max(1))


def test_reorder_permutes_only_the_loops_named():
    s, _, _, C = chain(7, 11)
    a, b, c, d = s[C].tile(*C.op.axis, 2, 4)
    s[C].reorder(d, a)
    assert s[C].leaf_iter_vars == [d, b, c, a]
    check_chain(s, 7, 11)


def test_reduction_outside_a_spatial_loop_starts_in_a_nest_of_its_own():
    s, _, B, k = row_sum(5, 7)
    s[B].reorder(k, B.op.axis[0])
    assert loops(s) == ["i in range(5)", "k in range(7)", "i in range(5)"]
    check_row_sum(s, 5, 7)


KINDS = {"unroll": "unrolled", "vectorize": "vectorized", "parallel": "parallel"}


@pytest.mark.parametrize("first", KINDS)
@pytest.mark.parametrize("second", KINDS)
def test_later_kind_replaces_the_earlier(first, second):
    s, _, _, C = chain(7)
    getattr(s[C], first)(C.op.axis[0])
    getattr(s[C], second)(C.op.axis[0])
    assert loops(s)[-1] == f"i in {KINDS[second]}(7)"


@pytest.mark.parametrize(
    ("method", "kinds"),
    [
        ("parallel", ["parallel", "range"]),
        ("vectorize", ["range", "vectorized"]),
        ("unroll", ["range", "unrolled"]),
    ],
)
def test_kind_moves_to_one_piece_of_a_later_split(method, kinds):
    s, _, _, C = chain(12)
    getattr(s[C], method)(C.op.axis[0])
    s[C].split(C.op.axis[0], 4)
    assert loops(s)[1:] == [f"i_outer in {kinds[0]}(3)", f"i_inner in {kinds[1]}(4)"]
    check_chain(s, 12)


def test_parallel_loop_becomes_serial_when_fused_with_a_reduction():
    s, _, B, k = row_sum(5, 7)
    s[B].parallel(B.op.axis[0])
    s[B].fuse(B.op.axis[0], k)
    assert "parallel" not in text(s)
    check_row_sum(s, 5, 7)


@pytest.mark.parametrize("size", [1, 3, 64, 65, 331])
def test_vector_loop_may_have_any_length(size):
    s, _, _, C = chain(size)
    s[C].vectorize(C.op.axis[0])
    check_chain(s, size)


def test_parallel_loops_nest_and_sit_inside_reductions():
    s, _, B, k = row_sum(13, 5)
    outer, inner = s[B].split(B.op.axis[0], 4)
    s[B].reorder(k, outer, inner)
    s[B].parallel(outer)
    s[B].parallel(inner)
    check_row_sum(s, 13, 5)


@pytest.mark.parametrize("method", ["unroll", "vectorize"])
def test_pragma_is_an_alias_of_a_method(method):
    s, _, _, C = chain(7)
    s[C].pragma(C.op.axis[0], method)
    assert loops(s)[-1] == f"i in {KINDS[method]}(7)"


@pytest.mark.parametrize(("steps", "unrolled"), [(0, 0), (4, 0), (5, 1), (14, 1), (15, 2)])
def test_automatic_unrolling_keeps_within_its_steps(steps, unrolled):
    s, _, _, C = chain(3, 5)
    s[C].pragma(C.op.axis[0], "auto_unroll_max_step", steps)
    assert text(s).count("unrolled(") == unrolled
    check_chain(s, 3, 5)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("unroll_explicit", True),
        ("unroll_explicit", np.int64(1)),
        ("parallel_launch_point", None),
        ("mine", "a\nb"),
        ("mine", 0.5),
    ],
)
def test_other_pragmas_are_shown_and_change_nothing(key, value):
    s, _, _, C = chain(7)
    s[C].pragma(C.op.axis[0], key, value)
    s[C].split(C.op.axis[0], 2)
    assert f"# {key} = " in text(s)
    check_chain(s, 7)


@pytest.mark.parametrize("in_file", [False, True])
def test_import_llvm_links_a_function(in_file, tmp_path):
    code = "define i32 @triple(i32 %x) {\n  %y = mul i32 %x, 3\n  ret i32 %y\n}\n"
    (tmp_path / "triple.ll").write_text(code)
    A = te.placeholder((7,), "int32", name="A")
    B = te.compute((7,), lambda i: te.tir.call_pure_extern("int32", "triple", A[i]), name="B")
    s = te.create_schedule(B.op)
    s[B].pragma(B.op.axis[0], "import_llvm", tmp_path / "triple.ll" if in_file else code)
    check(s, [integers(7)], integers(7) * 3, targets=["llvm"])


def test_import_llvm_survives_a_loop_of_one_iteration():
    code = "define i32 @triple(i32 %x) {\n  %y = mul i32 %x, 3\n  ret i32 %y\n}\n"
    A = te.placeholder((7,), "int32", name="A")
    B = te.compute((7,), lambda i: te.tir.call_pure_extern("int32", "triple", A[i]), name="B")
    s = te.create_schedule(B.op)
    s[B].pragma(s[B].split(B.op.axis[0], 8)[0], "import_llvm", code)
    check(s, [integers(7)], integers(7) * 3, targets=["llvm"])


def test_a_parallel_loop_of_one_iteration_inside_a_register_tile():
    A, k = te.placeholder((5, 1, 4), "int32"), te.reduce_axis((0, 5))
    B = te.compute((1, 4), lambda i, j: te.sum(A[k, i, j], k))
    s = te.create_schedule(B.op)
    i, j = B.op.axis
    s[B].reorder(k, i, j)
    s[B].parallel(i)
    s[B].pragma(i, "keeps_the_loop")
    s[B].vectorize(j)
    a = np.arange(20, dtype="int32").reshape(5, 1, 4)
    np.testing.assert_array_equal(te.build(s)(a), a.sum(0))
