"""Automatic GPU schedules of reductions, and of what is fused with them."""

import numpy as np
import pytest

import te
from tests.auto import gpu_operators as operators
from tests.auto.gpu_checks import Cases, build, launches, small
from tests.auto.gpu_operators import placeholder, reduced, softmax


@pytest.mark.parametrize("symbolic", [False, True])
def test_sums_along_any_axes(symbolic, cuda_target):
    cases = Cases(cuda_target)
    for shape, axes in [
        ((37, 3), [1]), ((9, 100), [1]), ((2, 2051), [1]), ((3, 0), [1]), ((0, 8), [1]),
        ((300, 45), [0]), ((7, 50), [0]), ((5, 6, 28), [0, 2]), ((4, 70, 3), [1]),
        ((70_001,), [0]), ((40_000, 3), [0]), ((300, 132), [0, 1]),
    ]:  # fmt: skip
        x = small(*shape)
        cases.expect(reduced(cases.input(x, symbolic), axes), x.sum(tuple(axes)))
    cases.check()


def test_softmax_and_normalization(cuda_target):
    cases = Cases(cuda_target)
    for shape, axis, symbolic in [
        ((5, 1), 1, False), ((33, 10), 1, False), ((3, 2052), 1, False), ((3, 601), 1, True),
        ((70, 21), 0, False), ((2, 5, 40), 1, True), ((1, 40_000), 1, False), ((0, 3), 1, True),
    ]:  # fmt: skip
        x = small(*shape)
        cases.expect(softmax(cases.input(x, symbolic), axis), operators.softmax_of(x, axis), 1e-5)
    for shape, group in [((7, 96), 1), ((12, 50), 4)]:
        x = small(*shape)
        Y = operators.normalized(cases.input(x), group)
        cases.expect(Y, operators.normalized_of(x, group), 1e-4)
    cases.check()


@pytest.mark.parametrize(
    "output",
    [
        softmax(placeholder(4096, 4096)),
        softmax(placeholder(te.var("n"), te.var("m"))),
        operators.normalized(placeholder(4096, 768), 1),
        operators.normalized(placeholder(4096, 1024), 8),
        reduced(placeholder(4096, 1000), [1]) * 0.5 + placeholder(4096),
    ],
)
def test_rows_are_one_kernel_with_shuffles_and_wide_loads(output):
    kernel = build(output)
    assert len(launches(kernel)) == 1
    assert "__shfl_xor_sync" in kernel.get_source()
    assert "reinterpret_cast<const float4*>(&X" in kernel.get_source()


@pytest.mark.parametrize(
    "length, block", [(8, (2, 64, 1)), (64, (16, 8, 1)), (512, (32, 4, 1)), (8192, (256, 1, 1))]
)
def test_the_threads_of_a_row_follow_its_length(length, block):
    (launch,) = launches(build(softmax(placeholder(10_000, length))))
    assert launch.block == block


def test_short_rows_need_no_barrier():
    assert "__syncthreads" not in build(reduced(placeholder(10_000, 40), [1])).get_source()


def test_neighbouring_threads_sum_neighbouring_columns():
    kernel = build(reduced(placeholder(1024, 4096), [0]))
    (launch,) = launches(kernel)
    assert launch.block[0] == 32 and launch.block[1] > 1
    assert "i0_inner = threadIdx.x" in kernel.get_source()


@pytest.mark.parametrize("shape", [(1 << 24,), (te.var("n"),), (1 << 20, 16)])
def test_a_long_reduction_with_few_results_is_split_over_blocks(shape):
    pieces, _ = launches(build(reduced(placeholder(*shape), [0])))
    assert pieces.grid[0] >= 256


def test_triangular_and_ragged_ranges(cuda_target):
    cases, x = Cases(cuda_target), small(70, 70)
    ends = np.abs(small(70, dtype="int32")) * 17
    X, Ends = cases.input(x), cases.input(ends)

    def up_to(end):
        def element(i):
            k = te.reduce_axis((0, end(i)))
            return te.sum(X[i, k], axis=k)

        return te.compute((70,), element)

    cases.expect(up_to(lambda i: i + 1), np.tril(x).sum(1))
    Totals, totals = up_to(lambda i: Ends[i]), (x * (np.arange(70) < ends[:, None])).sum(1)
    cases.expect(te.compute(X.shape, lambda i, j: X[i, j] - Totals[i]), x - totals[:, None])
    kernel = cases.check()
    assert len(launches(kernel)) == 2 and "__shfl" in kernel.get_source()


def test_an_argmax_that_relies_on_order_still_takes_the_first(cuda_target):
    def keep_larger(best, other):
        return tuple(
            te.if_then_else(best[0] >= other[0], *x) for x in zip(best, other, strict=True)
        )

    argmax = te.comm_reducer(keep_larger, lambda v, i: (te.min_value(v), te.const(-1, i)))
    cases = Cases(cuda_target)

    def first_largest(x):
        X, k = cases.input(x), te.reduce_axis((0, x.shape[1]))
        _, places = te.compute((len(x),), lambda i: argmax((X[i, k], k), axis=k))
        cases.expect(places + 0, x.argmax(1))

    for length in 200, 50_000:
        first_largest(np.minimum(small(6, length), np.arange(length) // 20 - 3).astype("float32"))
    cases.check()


def test_a_reducer_that_cannot_be_regrouped_gets_a_thread_for_each_element(cuda_target):
    horner = te.comm_reducer(lambda total, digit: total * 3 + digit, lambda t: te.const(0, t))
    cases, x = Cases(cuda_target), small(50, 12, dtype="int32")
    X = cases.input(x)
    cases.expect(reduced(X, [1], horner) + 1, x @ 3 ** np.arange(12)[::-1] + 1)
    assert "__shfl" not in cases.check().get_source()

    # It may still share a kernel with a reduction whose terms are shared out.
    y, k = small(50, 200, dtype="int32"), te.reduce_axis((0, 3))
    Totals = reduced(cases.input(y), [1])
    cases.expected.clear()
    cases.expect(te.compute((50,), lambda i: horner(Totals[i] + k, axis=k)), y.sum(1) * 13 + 5)
    assert len(launches(cases.check())) == 1
