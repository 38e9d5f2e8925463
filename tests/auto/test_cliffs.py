"""Work that once cost far more than its size suggests, and the machines that schedules are for."""

from dataclasses import replace

import numpy as np
import pytest

import te
import topi
from te.schedule.auto.cpu import machine
from tests.auto.gpu_checks import rebuilt, small

TABLE, WEIGHTS, ROWS = small(500, 24), small(24, 40), np.int32([[7, 499, 7], [0, 3, 250]])


def gathered(stages):
    A, W = te.placeholder(TABLE.shape, name="A"), te.placeholder(WEIGHTS.shape, name="W")
    Rows = te.placeholder(ROWS.shape, "int32", "Rows")
    return [A, W, Rows, topi.take(stages(topi.matmul(A, W)), Rows, 0)]


@pytest.mark.parametrize("target", ["llvm", "cuda -emulate"])
def test_only_the_rows_that_are_picked_are_computed(target):
    *_, Y = args = gathered(lambda x: topi.nn.softmax(x * 0.01))
    s = te.auto_schedule(Y, target)
    assert not [x for x in s.stages if x.op.input_tensors and x.op.output(0).shape[0] == 500]
    assert str(te.lower(rebuilt(s, [Y]), args)) == str(te.lower(s, args))
    kernel, exact = te.build(s, args, target), np.exp(TABLE @ WEIGHTS * 0.01)
    expected = (exact / exact.sum(1, keepdims=True))[ROWS - 1]
    np.testing.assert_allclose(kernel(TABLE, WEIGHTS, ROWS - 1), expected, 1e-5)
    with pytest.raises(te.BoundsError, match="500"):
        kernel(TABLE, WEIGHTS, ROWS + 1)


def test_a_gather_that_could_lose_its_check_or_its_guard_is_refused():
    Rows, k = te.placeholder((4,), "int32"), te.reduce_axis((0, 3))
    X = te.placeholder((9, 3))
    Sums = te.compute((9,), lambda i: te.sum(X[i, k], k))
    Counts = te.compute((9,), lambda i: te.sum(i + k, k))
    for stage, element, reason in (
        (Counts, lambda n: Counts[Rows[n]], "must always read a tensor"),
        (Sums, lambda n: te.if_then_else(Rows[n] < 9, Sums[Rows[n]], 0), "under no condition"),
        (Sums, lambda n: Sums[Rows[n]] + Sums[n], "also reads other rows"),
        (Sums, lambda n: Sums[n], "by one loaded index"),
    ):
        reader = te.compute((4,), element)
        with pytest.raises(te.ScheduleError, match=reason):
            te.create_schedule(reader).compute_gathered(stage, reader)


def test_a_table_is_not_prefetched_whole_for_a_norm_of_its_rows():
    Table, Rows = te.placeholder((30000, 384), name="Table"), te.placeholder((64,), "int32")
    Scale = te.placeholder((384,))
    Y = topi.nn.layer_norm(topi.take(Table, Rows, 0), Scale, Scale, -1)
    assert "prefetch(Table" not in te.auto_schedule(Y, "llvm -num-cores=1").as_python()


def test_ragged_sums_hold_at_the_ends_of_their_array():
    Ends, X = te.placeholder((6,), "int32"), te.placeholder((100,), name="X")

    def segment(i):
        k = te.reduce_axis((Ends[i], Ends[i + 1]))
        return te.sum(X[k], k)

    kernel, x = te.auto_build(Y := te.compute((5,), segment), [Ends, X, Y]), small(100)
    ends = np.int32([0, 0, 3, 43, 99, 100])
    assert kernel(ends, x).tolist() == [part.sum() for part in np.split(x, ends[1:-1])]
    for wrong in ends - 1, ends + 1:
        with pytest.raises(te.BoundsError, match="X"):
            kernel(wrong, x)


def test_repeats_joins_and_short_rows_have_the_right_values():
    X, x = te.placeholder((21, 37)), small(21, 37)
    cases = {
        **{topi.repeat(X, n, 1): x.repeat(n, 1) for n in (2, 3, 16)},
        te.compute((21, 50), lambda i, j: X[i, j // 3 * 2 + j % 3 % 2]): (
            x[:, (j := np.arange(50)) // 3 * 2 + j % 3 % 2]
        ),
        topi.nn.relu(topi.concatenate([X, -X, X], 0)): np.maximum(np.vstack([x, -x, x]), 0),
        topi.nn.relu(topi.concatenate([X, -X, X], 1)): np.maximum(np.hstack([x, -x, x]), 0),
        topi.sum(X * X, 1): (x * x).sum(1),
        topi.max(X, 1): x.max(1),
    }
    kernel = te.auto_build(list(cases), [X, *cases])
    for found, expected in zip(kernel(x), cases.values(), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("options", "family"),
    [
        ("-mtriple=x86_64-linux-gnu -mcpu=haswell", machine.AVX2),
        ("-mtriple=x86_64-linux-gnu -mcpu=icelake-server", machine.AVX512),
        ("-mtriple=aarch64-linux-gnu -mcpu=neoverse-v1", machine.NEON),
    ],
)
def test_each_family_has_its_description(options, family):
    target = te.Target(f"llvm {options} -num-cores=1")
    assert machine.Machine.of(target) == replace(family, processor=target.processor)


def test_a_condition_that_skips_whole_tiles_goes_around_their_terms():
    X, W = te.placeholder((3, 64, 16, 16)), te.placeholder((32, 64, 3, 3))
    Y = topi.nn.conv2d_nchw(X, W, 2, 1, 1)
    (gradient,) = te.gradient(Y, [X], Head := te.placeholder(Y.shape))
    s = te.auto_schedule(gradient, "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell")
    stage = next(x for x in s.stages if ".sum" in x.name and x.op.reduce_axis)
    assert [x.name[:2] for x in stage.leaf_iter_vars if x.reduces][-1] == "ff"
    arrays = small(32, 64, 3, 3), small(3, 32, 8, 8)
    plain, chosen = te.create_schedule(gradient), te.auto_schedule(gradient)
    np.testing.assert_array_equal(
        *(te.build(x, [W, Head, gradient])(*arrays) for x in (plain, chosen))
    )


def test_a_condition_that_no_term_passes():
    X, k = te.placeholder((8, 40)), te.reduce_axis((0, 8))
    Y = te.compute(40, lambda j: te.sum(X[k, j], k, where=k * k == 5))
    assert not te.auto_build(Y, [X, Y])(small(8, 40)).any()


def test_a_long_strided_signal_is_convolved_in_pieces_that_stay_in_cache():
    X, W = te.placeholder((1, 384, 1, 9001)), te.constant(np.ones((448, 384, 1, 3), "float32"))
    Y = topi.nn.conv2d_nchw(X, W, (1, 2), 0, 1)
    s = te.auto_schedule(Y, "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell -num-cores=1")
    made = (x for x in te.loops.statements(te.lower(s)) if isinstance(x, te.loops.Allocate))
    assert max(np.prod([*map(int, x.buffer.shape)]) for x in made) < 448 * 4500 / 4
