"""Reductions across threads."""

import itertools

import numpy as np
import pytest

import te
from benchmarks import gpu_schedules
from tests.cuda.kernels import Case, bind, row_sum, small


@pytest.mark.sweep
@pytest.mark.parametrize("along", "xy")
@pytest.mark.parametrize(
    "width, per_block",
    [(1, 3), (2, 5), (3, 7), (8, 3), (8, 8), (17, 1), (24, 4), (32, 1), (32, 3), (33, 2), (64, 2),
     (96, 3), (100, 3), (5, 40), (1024, 1)],
)  # fmt: skip
def test_a_sum_at_any_width(width, per_block, along):
    row_sum(7, 150, width, per_block, along).check()


def test_one_warp_needs_only_shuffles():
    source = row_sum(4, 100, 32, per_block=4).check().get_source()
    assert source.count("__shfl_xor_sync") == 5
    assert "__shared__" not in source and "__syncthreads" not in source


@pytest.mark.parametrize("along", "xy")
def test_the_width_may_be_symbolic(along):
    kernel = row_sum(5, 40, None, 3, along, symbolic=True).check()
    for columns in 0, 1, 7, 32, 65, 341:
        row_sum(5, columns, None).check(kernel)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float16", "bfloat16", "float64"])
def test_every_dtype_crosses_threads(dtype):
    row_sum(3, 40, 36, dtype="int16" if dtype == "uint16" else dtype).check()


def across(reducer, *arrays, threads, contiguous=False, **options):
    """Reduces each row of `arrays` across threads. `reducer` also gets the index."""
    rows, columns = arrays[0].shape
    inputs, k = [te.placeholder(x.shape, x.dtype) for x in arrays], te.reduce_axis((0, columns))
    out = te.compute((rows,), lambda i: reducer(k, *(x[i, k] for x in inputs), **options))
    stage = (s := te.create_schedule(out[0].op if isinstance(out, tuple) else out.op)).stages[-1]
    thread = stage.split(k, nparts=threads)[0] if contiguous else stage.split(k, threads)[1]
    bind(stage, ty=stage.op.axis[0], tx=thread)
    return te.build(s, target="cuda")(*arrays)


@pytest.mark.parametrize("threads", [8, 20, 64, 70])
def test_max_starts_from_infinity_and_passes_on_nan(threads):
    a = -abs(small(3, 50)) - 1
    a[1, 37], a[2] = np.nan, -np.inf
    actual = across(lambda k, x: te.max(x, axis=k), a, threads=threads)
    np.testing.assert_array_equal(actual, a.max(axis=1))


@pytest.mark.parametrize("threads", [8, 20, 64, 70])
def test_contiguous_parts_keep_their_order_so_argmax_takes_the_first(threads):
    def keep(best, other):
        stays = te.any(best[1] >= other[1], te.isnan(best[1]))
        return tuple(te.if_then_else(stays, x, y) for x, y in zip(best, other, strict=True))

    argmax = te.comm_reducer(keep, lambda i, v: (te.const(-1, i), te.const(-np.inf, v)))
    a = small(4, 140)
    a[3, [50, 90]] = np.nan
    index, _ = across(lambda k, x: argmax((k, x), axis=k), a, threads=threads, contiguous=True)
    np.testing.assert_array_equal(index, a.argmax(axis=1))


def compose(f, g):
    return f[0] * g[0], f[1] * g[0] + g[1]


@pytest.mark.parametrize("threads", [4, 11, 50])
def test_a_reducer_that_does_not_commute_needs_contiguous_parts(threads):
    affine = te.comm_reducer(compose, lambda a, b: (te.const(1, a), te.const(0, b)), "affine")
    a, b = small(2, 100, dtype="int32") | 1, small(2, 100, dtype="int32", seed=1)
    expected = np.ones(2, "int32"), np.zeros(2, "int32")
    for column in zip(a.T, b.T, strict=True):
        expected = compose(expected, column)

    def fold(k, *terms):
        return affine(terms, axis=k)

    np.testing.assert_array_equal(across(fold, a, b, threads=threads, contiguous=True), expected)
    with pytest.raises(te.ScheduleError, match=r"affine gives .* in another order"):
        across(fold, a, b, threads=threads)


def test_threads_with_no_terms_do_not_spoil_a_running_mean():
    def merge(x, y):
        count = x[1] + y[1]
        return (x[0] * x[1] + y[0] * y[1]) / count, count

    mean = te.comm_reducer(merge, lambda a, b: (te.const(0, a), te.const(0, b)))
    a = small(2, 9)
    actual, _ = across(lambda k, x: mean((x, te.const(1.0)), axis=k), a, threads=40)
    np.testing.assert_allclose(actual, a.mean(axis=1), atol=1e-6)


def test_init_counts_once_and_where_and_the_epilogue_apply():
    a = small(3, 70)
    actual = across(lambda k, x: te.sum(x, axis=k, where=x > 0, init=5) * 2, a, threads=48)
    np.testing.assert_array_equal(actual, (np.maximum(a, 0).sum(axis=1) + 5) * 2)


def test_two_axes_of_threads_share_one_reduction():
    A = te.placeholder((3, 9, 20), name="A")
    p, q = te.reduce_axis((0, 9), "p"), te.reduce_axis((0, 20), "q")
    B = te.compute((3,), lambda i: te.sum(A[i, p, q], axis=[p, q]), "B")
    s = te.create_schedule(B.op)
    bind(s[B], bx=B.op.axis[0], ty=p, tx=q)
    a = small(3, 9, 20)
    Case(s, [a], a.sum(axis=(1, 2))).check()


@pytest.mark.parametrize("chosen", [0, 5])
def test_the_classic_pattern_of_rfactor_and_a_store_predicate(chosen):
    m, n = te.var("m"), te.var("n")
    A, k = te.placeholder((m, n), name="A"), te.reduce_axis((0, n), "k")
    B = te.compute((m,), lambda i: te.sum(A[i, k], axis=k), "B")
    s = te.create_schedule(B.op)
    parts = s.rfactor(B, s[B].split(k, 16)[1])
    block, row = s[B].split(s[B].op.axis[0], 32)
    bx, ty, tx = map(te.thread_axis, ["blockIdx.x", "threadIdx.y", "threadIdx.x"])
    for loop, index in (block, bx), (row, ty), (s[B].op.reduce_axis[0], tx):
        s[B].bind(loop, index)
    s[parts].compute_at(s[B], s[B].op.reduce_axis[0])
    s[B].set_store_predicate(te.all(tx.var.equal(chosen), bx * 32 + ty < m))
    a = small(45, 77)
    kernel = Case(s, [a], a.sum(axis=1)).check()

    rebuilt = {"te": te, "B": B, "m": m}
    exec(s.as_python(), rebuilt)
    assert te.build(rebuilt["s"], target="cuda").get_source() == kernel.get_source()


def test_ragged_rows_across_threads():
    values, ends = te.placeholder((te.var("n"),), name="V"), te.placeholder((8,), "int32", "E")

    def row(i):
        k = te.reduce_axis((ends[i], ends[i + 1]), "k")
        return te.sum(values[k], axis=k)

    B = te.compute((7,), row, "B")
    s = te.create_schedule(B.op)
    block, thread = s[B].split(B.op.axis[0], 4)
    bind(s[B], bx=block, ty=thread, tx=s[B].split(B.op.reduce_axis[0], 24)[1])
    v, e = small(200), np.array([0, 0, 3, 90, 91, 150, 150, 200], "int32")
    Case(s, [v, e], np.array([v[a:b].sum() for a, b in itertools.pairwise(e)])).check()


@pytest.mark.parametrize("columns, threads", [(512, 64), (77, 32), (300, 24), (te.var("n"), 64)])
def test_softmax_in_one_kernel(columns, threads):
    kernel = te.build(gpu_schedules.softmax(3, columns, threads)[0], target="cuda")
    x = small(3, columns if isinstance(columns, int) else 402) * 30
    powers = np.exp(x.astype("float64") - x.max(axis=1, keepdims=True))
    np.testing.assert_allclose(kernel(x), powers / powers.sum(axis=1, keepdims=True), 1e-5, 1e-30)
    assert kernel.get_source().count("__global__") == 1
