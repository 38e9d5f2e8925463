"""Reductions whose range depends on an output index or on data, under many schedules."""

import numpy as np
import pytest

import te
from tests.te.running import check, run, schedule_of, signed, vectorize


def plain(s, C, i, k):
    pass


def split_both(s, C, i, k):
    s[C].split(i, 3)
    s[C].split(k, 2)


def split_into_parts(s, C, i, k):
    s[C].split(k, nparts=3)


def reduce_outermost(s, C, i, k):
    s[C].reorder(k, i)


def tiled(s, C, i, k):
    s[C].tile(i, k, 3, 2)


def vectorized_across_rows(s, C, i, k):
    outer, inner = s[C].split(i, 4)
    s[C].reorder(outer, k, inner)
    s[C].vectorize(inner)


def vectorized_around_the_reduction(s, C, i, k):
    vectorize(s[C], i)


def parallel_and_unrolled(s, C, i, k):
    s[C].parallel(i)
    s[C].unroll(s[C].split(k, 2)[1])


def factored_by_lane(s, C, i, k):
    partial = s.rfactor(C, s[C].split(k, 4)[1], -1)
    s[partial].compute_at(s[C], s[C].op.axis[0])
    s[partial].vectorize(s[partial].op.axis[-1])


def factored_by_part(s, C, i, k):
    s.rfactor(C, s[C].split(k, nparts=2)[0])


def cached(s, C, i, k):
    cache = s.cache_write(C, "local")
    s[cache].compute_at(s[C], s[C].split(i, 3)[0])


def operand_cached(s, C, i, k):
    source = next(tensor for tensor in C.op.input_tensors if tensor.dtype == "float32")
    s[s.cache_read(source, "local", [C])].compute_at(s[C], s[C].split(k, 2)[0])


SCHEDULES = [
    plain, split_both, split_into_parts, reduce_outermost, tiled, vectorized_across_rows,
    vectorized_around_the_reduction, parallel_and_unrolled, factored_by_lane, factored_by_part,
    cached, operand_cached,
]  # fmt: skip


def scheduled(C, change):
    s = schedule_of(C)
    change(s, C, *C.op.axis, *C.op.reduce_axis)
    return s


def over(begin, end, term):
    k = te.reduce_axis((begin, end), "k")
    return te.sum(term(k), k)


@pytest.mark.sweep
@pytest.mark.parametrize("change", SCHEDULES)
def test_lower_triangle(target, change):
    A = te.placeholder((7, 7), name="A")
    C = te.compute((7,), lambda i: over(0, i + 1, lambda k: A[i, k]), "C")
    check(run(scheduled(C, change), target, signed(7, 7)), np.tril(signed(7, 7)).sum(1))


@pytest.mark.sweep
@pytest.mark.parametrize("change", SCHEDULES)
def test_upper_triangle_of_symbolic_size(target, change):
    n = te.var("n")
    A = te.placeholder((n, n), name="A")
    C = te.compute((n,), lambda i: over(i + 2, n, lambda k: A[i, k]), "C")
    kernel = te.build(scheduled(C, change), target=target)
    for size in (0, 1, 11):
        check(kernel(signed(size, size)), np.triu(signed(size, size), 2).sum(1))


def sparse_product():
    rows, count = te.var("rows"), te.var("count")
    Starts = te.placeholder((rows + 1,), "int32", "Starts")
    Values = te.placeholder((count,), name="Values")
    Columns, X = te.placeholder((count,), "int32", "Columns"), te.placeholder((5,), name="X")
    return te.compute(
        (rows,), lambda i: over(Starts[i], Starts[i + 1], lambda k: Values[k] * X[Columns[k]]), "Y"
    )


def test_a_ragged_loop_cannot_be_fused_with_the_rows_that_bound_it():
    Y = sparse_product()
    s = te.create_schedule(Y.op)
    s[Y].fuse(*s[Y].leaf_iter_vars)
    with pytest.raises(te.ScheduleError, match=r"range of k .* inside all the loops of i"):
        te.lower(s)


@pytest.mark.sweep
@pytest.mark.parametrize("change", SCHEDULES)
def test_ragged_rows(target, change):
    starts, values = np.int32([0, 3, 3, 4, 11, 9, 13, 13]), signed(13)
    columns, x = np.int32(np.arange(13) * 3 % 5), signed(5)
    terms = values * x[columns]
    expected = [terms[starts[row] : starts[row + 1]].sum() for row in range(7)]
    check(run(scheduled(sparse_product(), change), target, starts, values, columns, x), expected)


@pytest.mark.parametrize("change", [plain, vectorized_around_the_reduction, operand_cached])
def test_a_ragged_row_that_runs_past_the_data(target, change):
    arrays = np.int32([0, 2, 4]), signed(3), np.int32([0, 1, 2]), signed(5)
    with pytest.raises(te.BoundsError, match=r"Y reads (Values|Columns)\[3\]"):
        run(scheduled(sparse_product(), change), target, *arrays)


@pytest.mark.parametrize("change", ["none", "swap", "fuse", "rfactor"])
def test_a_range_that_depends_on_another_reduction_axis(target, change):
    A, k = te.placeholder((6, 6)), te.reduce_axis((0, 6), "k")
    r = te.reduce_axis((k, 6), "r")
    C = te.compute((), lambda: te.sum(A[k, r], [k, r]))
    s = schedule_of(C)
    if change == "swap":
        s[C].reorder(r, k)
    elif change == "fuse":
        s[C].split(s[C].fuse(k, r), 5)
    elif change == "rfactor":
        s.rfactor(C, k)
    assert run(s, target, signed(6, 6)) == np.triu(signed(6, 6)).sum()


def test_a_nested_reduction_inside_a_triangle(target):
    A, r = te.placeholder((5, 3)), te.reduce_axis((0, 3), "r")
    C = te.compute((5,), lambda i: over(0, i, lambda k: te.max(A[i - 1 - k, r] * A[k, r], r)))
    a = signed(5, 3)
    expected = [sum((a[i - 1 - k] * a[k]).max() for k in range(i)) for i in range(5)]
    check(run(C, target, a), expected)


def test_a_reduction_attached_inside_a_ragged_one(target):
    Lengths, A = te.placeholder((3,), "int32"), te.placeholder((5, 2))
    r = te.reduce_axis((0, 2), "r")
    Largest = te.compute((5,), lambda k: te.max(A[k, r], r))
    C = te.compute((3,), lambda i: over(0, Lengths[i], lambda k: Largest[k]))
    s = schedule_of(C)
    s[Largest].compute_at(s[C], C.op.reduce_axis[0])
    a = signed(5, 2)
    check(run(s, target, np.int32([2, 0, 5]), a), [a[:n].max(1).sum() for n in (2, 0, 5)])


def test_a_range_computed_in_floats(target):
    n = te.var("n")
    A = te.placeholder((n,))
    C = te.compute((), lambda: over(0, (n * 0.5).astype("int32"), lambda k: A[k]))
    assert run(C, target, signed(7)) == signed(7)[:3].sum()


def test_each_unrolled_copy_has_its_own_loaded_bounds(target):
    Ends, A = te.placeholder((5,), "int32", "Ends"), te.placeholder((12,), name="A")

    def segment(i):
        k = te.reduce_axis((te.if_then_else(i < 1, 0, Ends[i - 1]), Ends[i]))
        return te.sum(A[k], k)

    Sums = te.compute((5,), segment)
    s = te.create_schedule(Sums.op)
    s[Sums].unroll(Sums.op.axis[0])
    ends, a = np.array([1, 3, 4, 9, 12], "int32"), signed(12)
    check(run(s, target, ends, a), np.add.reduceat(a, [0, *ends[:-1]]))


def test_a_skewed_layout_under_a_loaded_int64_range(target):
    n = te.var("n")
    Ends, A = te.placeholder((n,), "int64", "Ends"), te.placeholder((n, 2), name="A")
    Twice = te.compute((n, 2), lambda i, j: A[i, j] * 2)
    Sums = te.compute((n, 2), lambda i, j: over(0, Ends[i], lambda k: Twice[k, j]))
    s = te.create_schedule(Sums.op)
    s[Twice].transform_layout(lambda i, j: (i, i * 4 + j))
    a = signed(3, 2)
    check(run(s, target, np.int64([1, 2, 3]), a), a.cumsum(0) * 2)
