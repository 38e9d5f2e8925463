"""cache_read, cache_write and rfactor, and which handles stay valid after them."""

import itertools

import numpy as np
import pytest

import te
from tests.schedule.checks import (
    allocation,
    chain,
    check,
    check_chain,
    check_row_sum,
    integers,
    names,
    row_sum,
    text,
)


def shape(tensor):
    return [int(size) for size in tensor.shape]


def test_cache_read_is_a_copy_named_for_its_scope():
    s, A, B, _ = chain(7, 11)
    copy = s.cache_read(A, "local", [B])
    assert (copy.name, shape(copy), copy.dtype) == ("A.local", [7, 11], "int32")
    assert names(copy.op.axis) == ["ax0", "ax1"]
    assert s[copy].scope == "local"
    assert names(s.stages) == ["A", "A.local", "B", "C"]
    assert names(s[B].op.input_tensors) == ["A.local"]


@pytest.mark.parametrize("wrap", [lambda t: t, lambda t: t.op, lambda t: (t, t.op)])
def test_reader_is_a_tensor_or_an_operation_or_a_list(wrap):
    s, _, B, C = chain(7)
    s.cache_read(B, "local", wrap(C))
    assert "B_local[i] * 2" in text(s)


def test_only_the_readers_named_are_redirected():
    _, A, B, _ = chain(7)
    C = te.compute((7,), lambda i: A[i] * B[i], name="C")
    s = te.create_schedule(C.op)
    s[s.cache_read(A, "local", [C])].compute_at(s[C], C.op.axis[0])
    assert "B[i] = A[i] + 1" in text(s)
    check(s, [integers(7)], integers(7) * (integers(7) + 1))


def test_reader_keeps_its_loops():
    s, _, B, C = chain(7, 11)
    pieces = s[C].tile(*C.op.axis, 2, 4)
    s[C].vectorize(pieces[3])
    copy = s.cache_read(B, "local", [C])
    assert s[C].leaf_iter_vars == list(pieces)
    s[copy].compute_at(s[C], pieces[1])
    assert allocation(s, "B_local") == "2, 4"
    assert "vectorized(4)" in text(s)
    check_chain(s, 7, 11)


def test_rewrites_leave_the_definition_and_other_schedules_alone():
    s, A, B, k = row_sum(5, 7)
    other = te.create_schedule(B.op)
    before = text(other)
    s.cache_read(A, "local", [B])
    s.rfactor(s.cache_write(B, "local"), k)
    assert text(other) == text(te.create_schedule(B.op)) == before
    assert B.op.input_tensors[0] is A
    check_row_sum(s, 5, 7)


@pytest.mark.parametrize("order", list(itertools.permutations("ABC")), ids="".join)
def test_inputs_and_output_may_be_cached_in_any_order(order):
    A, B = (te.placeholder((10, 10), "int32", name=name) for name in "AB")
    C = te.compute((10, 10), lambda i, j: A[i, j] - B[j, i], name="C")
    s, reader, caches = te.create_schedule(C.op), C, []
    for name in order:
        if name == "C":
            reader = s.cache_write(C, "local")
        caches.append(reader if name == "C" else s.cache_read({"A": A, "B": B}[name], "", reader))
    for cache in caches:
        s[cache].compute_at(s[C], C.op.axis[0])
    a, b = integers(10, 10), integers(10, 10, seed=1)
    check(s, [a, b], a - b.T)


def test_cache_write_takes_the_reduction_and_leaves_the_spatial_axes():
    s, _, B, k = row_sum(5, 7)
    local = s.cache_write(B, "local")
    assert (local.name, names(local.op.axis), s[local].scope) == ("B.local", ["i.c"], "local")
    assert list(local.op.reduce_axis) == list(s[local].op.reduce_axis) == [k]
    assert not s[B].op.reduce_axis
    s[local].split(k, 3)
    s[local].compute_at(s[B], s[B].split(B.op.axis[0], 2)[0])
    check_row_sum(s, 5, 7)


def test_cache_write_takes_its_layout_from_the_loops_and_discards_them():
    s, _, _, C = chain(7, 11)
    s[C].vectorize(s[C].tile(*C.op.axis, 2, 4)[3])
    local = s.cache_write(C, "global")
    assert names(local.op.axis) == ["i.outer.c", "j.outer.c", "i.inner.c", "j.inner.c"]
    assert shape(local) == [4, 3, 2, 4]
    assert s[C].leaf_iter_vars == list(C.op.axis)
    assert "vectorized" not in text(s)
    check_chain(s, 7, 11)


def test_cache_write_after_fuse_is_flat():
    s, _, _, C = chain(7, 11)
    s[C].fuse(*C.op.axis)
    assert shape(s.cache_write(C, "global")) == [77]
    check_chain(s, 7, 11)


def test_cache_write_twice_makes_a_chain():
    s, _, B, _ = row_sum(5, 7)
    assert s.cache_write(s.cache_write(B, "global"), "local").name == "B.global.local"
    s.cache_write(B, "local")
    check_row_sum(s, 5, 7)


def test_cache_write_of_several_outputs_gives_a_list():
    A = te.placeholder((7,), "int32", name="A")
    B, C = te.compute((7,), lambda i: (A[i] + 1, A[i] * 2), name="Both")
    s = te.create_schedule(B.op)
    first, second = s.cache_write([B, C], "local")
    assert s[first] is s[second]
    s[first].compute_at(s[B], B.op.axis[0])
    check(s, [integers(7)], integers(7) + 1, integers(7) * 2)


def test_cache_write_leaves_the_epilogue_in_the_old_stage():
    _, A, _, k = row_sum(5, 7)
    B = te.compute((5,), lambda i: te.sum(A[i, k], axis=k) * 3 + i, name="B")
    s = te.create_schedule(B.op)
    s.cache_write(B, "local")
    assert "B[i] = B_local[i] * 3 + " in text(s)
    a = integers(5, 7)
    check(s, [a], (a.sum(1) * 3 + np.arange(5)).astype("int32"))


def test_stage_attached_at_a_reduction_axis_follows_it_to_the_cache():
    s, A, B, k = row_sum(5, 7)
    s[s.cache_read(A, "local", B)].compute_at(s[B], k)
    s.cache_write(B, "local")
    assert allocation(s, "A_local") == "1, 1"
    check_row_sum(s, 5, 7)


@pytest.mark.parametrize(("place", "expected"), [(0, [4, 5]), (1, [5, 4]), (-1, [5, 4])])
def test_rfactor_turns_a_loop_into_a_dimension(place, expected):
    s, _, B, k = row_sum(5, 13)
    partial = s.rfactor(B, s[B].split(k, 4)[1], factor_axis=place)
    assert (partial.name, shape(partial)) == ("B.rf", expected)
    assert names(s[partial].op.reduce_axis) == ["k.outer"]
    assert names(s[B].op.reduce_axis) == ["k.inner.v"]
    assert s[B].op.axis[0] is not B.op.axis[0]
    check_row_sum(s, 5, 13)


def test_rfactor_reduces_untouched_axes_first():
    A = te.placeholder((5, 7), "int32", name="A")
    p, q = te.reduce_axis((0, 5), name="p"), te.reduce_axis((2, 7), name="q")
    B = te.compute((), lambda: te.sum(A[p, q], axis=[p, q]), name="B")
    s = te.create_schedule(B.op)
    partial = s.rfactor(B, s[B].split(p, 2)[0])
    assert names(s[partial].op.reduce_axis) == ["q", "p.inner"]
    check(s, [integers(5, 7)], integers(5, 7)[:, 2:].sum(dtype="int32"))


@pytest.mark.parametrize("columns", [13, te.var("n")])
@pytest.mark.parametrize(("piece", "method"), [(0, "parallel"), (1, "vectorize")])
def test_overhang_of_a_factored_maximum_adds_no_term(columns, piece, method):
    s, _, B, k = row_sum(3, columns, te.max)
    partial = s.rfactor(B, s[B].split(k, 4)[piece])
    getattr(s[partial], method)(partial.op.axis[0])
    a = integers(3, 13) - 10
    check(s, [a], a.max(1))


def test_whole_axis_may_be_factored():
    s, _, B, k = row_sum(3, 13)
    assert shape(s.rfactor(B, k)) == [13, 3]
    check_row_sum(s, 3, 13)


def test_both_stages_of_an_rfactor_may_be_factored_again():
    s, _, B, k = row_sum(3, 37)
    partial = s.rfactor(B, s[B].split(k, 5)[1])
    s.rfactor(partial, s[partial].split(s[partial].op.reduce_axis[0], 3)[0])
    s.rfactor(B, s[B].split(s[B].op.reduce_axis[0], 2)[1])
    check_row_sum(s, 3, 37)


def test_initial_value_counts_once_after_rfactor():
    s, _, B, k = row_sum(1, 129, lambda x, axis: te.sum(x, axis=axis, init=10))
    s.rfactor(B, s[B].split(k, 8)[1])
    check(s, [np.ones((1, 129), "int32")], np.int32([139]))


def test_consumers_and_placement_survive_a_rewrite_of_their_producer():
    _, A, B, k = row_sum(5, 13)
    C = te.compute((5,), lambda i: B[i] - B[4 - i], name="C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], C.op.axis[0])
    s.rfactor(B, s[B].split(k, 4)[1])
    sums = integers(5, 13).sum(1, dtype="int32")
    check(s, [integers(5, 13)], sums - sums[::-1], args=[A, C])


def test_reducer_that_depends_on_order_may_still_be_split_and_tiled():
    horner = te.comm_reducer(lambda x, y: x * 2 + y, lambda dtype: te.const(0, dtype))
    s, _, B, k = row_sum(5, 7, horner)
    s[B].tile(B.op.axis[0], k, 2, 3)
    check(s, [integers(5, 7)], (integers(5, 7) @ 2 ** np.arange(7)[::-1]).astype("int32"))


def test_sound_custom_reducer_may_be_factored():
    either = te.comm_reducer(lambda x, y: x ^ y, lambda dtype: te.const(0, dtype))
    s, _, B, k = row_sum(5, 13, either)
    s.rfactor(B, s[B].split(k, 4)[1])
    check(s, [integers(5, 13)], np.bitwise_xor.reduce(integers(5, 13), 1))


@pytest.mark.parametrize("target", ["interpret", "llvm"])
def test_the_cache_of_a_factored_stage_ends_where_its_new_axis_does(target):
    X, k = te.placeholder((3, 17), name="X"), te.reduce_axis((0, 17), name="k")
    Doubled = te.compute(X.shape, lambda i, j: X[i, j] * 2, name="Doubled")
    Y = te.compute((3,), lambda i: te.max(Doubled[i, k], axis=k), name="Y")
    s, factor = te.create_schedule(Y.op), te.var("factor")
    parts = s.rfactor(Y, k, factor_axis=-1)
    s[parts].split(s[parts].op.axis[1], 8)
    s.cache_write(parts, "local")
    s[parts].split(s[parts].op.axis[1], factor)  # whose reads of the cache have no known bound
    x = np.arange(51, dtype="float32").reshape(3, 17)
    assert te.build(s, [X, factor, Y], target)(x, 5).tolist() == [32, 66, 100]
