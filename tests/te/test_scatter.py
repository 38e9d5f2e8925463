"""Reductions whose terms pick their element, with at=."""

import numpy as np
import pytest

import te
from tests.te.running import check, run, schedule_of, signed, vectorize


def positions(count, bins, dtype="int32"):
    return np.random.default_rng([count, bins]).integers(0, bins, count).astype(dtype)


def segments(count, bins, width, reducer=te.sum, dtype="float32", **options):
    X, Ids = te.placeholder((count, width), dtype, "X"), te.placeholder((count,), "int32", "Ids")
    k = te.reduce_axis((0, count), "k")
    return te.compute(
        (bins, width), lambda i, j: reducer(X[k, j], axis=k, at={i: Ids[k]}, **options), "Y"
    )


def by_numpy(x, ids, bins, function=np.add, start=0):
    result = np.full((bins, *x.shape[1:]), start, x.dtype)
    function.at(result, ids, x)
    return result


def call(what, target, x, ids):
    s = what if isinstance(what, te.Schedule) else schedule_of(what)
    tensors = {stage.name: stage.origin_op.output(0) for stage in s.stages}
    kernel = te.build(s, [tensors["X"], tensors["Ids"], s.outputs[0].output(0)], target)
    return kernel(x, ids)


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_a_histogram_of_any_length(target, dtype):
    Ids = te.placeholder((te.var("n"),), dtype, "Ids")
    k = te.reduce_axis((0, Ids.shape[0]), "k")
    Counts = te.compute((7,), lambda i: te.sum(1, axis=k, at={i: Ids[k]}), "Counts")
    kernel = te.build(schedule_of(Counts), target=target)
    for ids in positions(50, 7, dtype), positions(0, 7, dtype):
        check(kernel(ids), np.bincount(ids, minlength=7))


def test_each_term_is_visited_once():
    assert (
        "for i in range(5):\n"
        not in str(te.lower(schedule_of(segments(9, 5, 1)))).partition("for k in")[2]
    )


def test_other_reducers(target):
    x, ids = signed(9, 3), positions(9, 6)
    result = call(segments(9, 7, 3, te.max), target, x, ids)
    check(result, by_numpy(x, ids, 7, np.maximum, -np.inf))
    product = te.comm_reducer(lambda a, b: a * b, lambda dtype: te.const(1, dtype), "product")
    check(
        call(segments(9, 7, 3, product, init=2), target, x, ids),
        by_numpy(x, ids, 7, np.multiply, 2),
    )


def test_two_picked_axes_and_terms_that_are_left_out(target):
    Pairs, k = te.placeholder((30, 2), "int32", "Pairs"), te.reduce_axis((0, 30), "k")
    Table = te.compute(
        (4, 4),
        lambda i, j: te.sum(1, k, where=Pairs[k, 0] >= 0, at={i: Pairs[k, 0], j: Pairs[k, 1]}),
    )
    pairs, expected = positions(60, 4).reshape(30, 2), np.zeros((4, 4))
    np.add.at(expected, tuple(pairs[5:].T), 1)
    pairs[:5] = -1, 99
    check(run(Table, target, pairs), expected)


def split_bins(s, Y):
    s[Y].split(Y.op.axis[0], 3)


def tasks_of_bins(s, Y):
    (i, j), (k,) = Y.op.axis, Y.op.reduce_axis
    outer, inner = s[Y].split(i, 3)
    s[Y].reorder(outer, k, inner, j)
    s[Y].parallel(outer)
    vectorize(s[Y], j)


def lanes_of_bins(s, Y):
    vectorize(s[Y], Y.op.axis[0])


def tasks_of_terms(s, Y):
    Parts = s.rfactor(Y, s[Y].split(Y.op.reduce_axis[0], nparts=3)[0])
    s[Parts].parallel(Parts.op.axis[0])


def cached_tiles(s, Y):
    Cache = s.cache_write(Y, "local")
    s[Cache].compute_at(s[Y], s[Y].tile(*Y.op.axis, 3, 4)[1])


def cached_indices(s, Y):
    Ids = next(x for x in Y.op.input_tensors if x.name == "Ids")
    s[s.cache_read(Ids, "local", [Y])].compute_at(s[Y], Y.op.axis[0])


SCHEDULES = [split_bins, tasks_of_bins, lanes_of_bins, tasks_of_terms, cached_tiles, cached_indices]


@pytest.mark.sweep
@pytest.mark.parametrize("schedule", [*SCHEDULES, None])
def test_schedules_give_the_same_sums_and_find_a_bad_index(target, schedule):
    Y = segments(te.var("n"), 7, 5)
    s = schedule_of(Y) if schedule else te.auto_schedule(Y, target=target)
    if schedule:
        schedule(s, Y)
    X, Ids = sorted(Y.op.input_tensors, key=lambda x: -x.ndim)
    kernel, x, ids = te.build(s, [X, Ids, Y], target), signed(20, 5), positions(20, 7)
    check(kernel(x, ids), by_numpy(x, ids, 7))
    for bad in 7, -1, 2**31 - 1:
        ids[13] = bad
        with pytest.raises(te.Error, match=f"i = {bad}, but that axis has size 7"):
            kernel(x, ids)


@pytest.mark.parametrize("bins", [5, 50000])
def test_every_run_gives_the_same_bits(bins):
    Y = segments(100000, bins, 2)
    X, Ids = sorted(Y.op.input_tensors, key=lambda x: -x.ndim)
    kernel, ids = te.build(te.auto_schedule(Y), [X, Ids, Y]), positions(100000, bins)
    x = np.random.default_rng(0).standard_normal((100000, 2), "float32")
    first = kernel(x, ids)
    np.testing.assert_allclose(first, by_numpy(x.astype("float64"), ids, bins), 1e-3, 1e-3)
    for _ in range(5):
        check(kernel(x, ids), first)


def test_gradients_to_second_order(target):
    Y, Head = segments(9, 4, 3), te.placeholder((4, 3), name="Head")
    X, Ids = sorted(Y.op.input_tensors, key=lambda x: -x.ndim)
    Squares = te.compute(Y.shape, lambda i, j: Y[i, j] * Y[i, j], "Squares")
    (First,) = te.gradient(Squares, [X], Head)
    (Second,) = te.gradient(First, [X], X)
    x, ids, head = signed(9, 3), positions(9, 4), signed(4, 3)
    kernel = te.build(schedule_of([First, Second]), [X, Ids, Head, First, Second], target)
    for result in kernel(x, ids, head):
        check(result, (2 * head * by_numpy(x, ids, 4))[ids])


def test_the_gradient_of_a_maximum_goes_to_the_largest_term(target):
    Y, Head = segments(9, 4, 1, te.max), te.placeholder((4, 1), name="Head")
    X, Ids = sorted(Y.op.input_tensors, key=lambda x: -x.ndim)
    (Gradient,) = te.gradient(Y, [X], Head)
    x, ids, head = np.arange(9, dtype="float32")[:, None], positions(9, 4), signed(4, 1)
    result = te.build(schedule_of(Gradient), [X, Ids, Head, Gradient], target)(x, ids, head)
    check(result, head[ids] * (x == by_numpy(x, ids, 4, np.maximum)[ids]))


def test_what_is_no_scatter_is_refused():
    X, Ids = te.placeholder((5,), name="X"), te.placeholder((5,), "int32", "Ids")
    k = te.reduce_axis((0, 5), "k")
    for at, reason in [
        (lambda i: Ids[k], "must map axes"),
        (lambda i: {k: Ids[k]}, "must map axes"),
        (lambda i: {0: Ids[k]}, "must map axes"),
        (lambda i: {i: X[k]}, "An index in at="),
        (lambda i: {i: Ids[k] + i}, "uses i, which it picks"),
    ]:
        with pytest.raises(te.Error, match=reason):
            te.compute((3,), lambda i, at=at: te.sum(X[k], k, at=at(i)))
