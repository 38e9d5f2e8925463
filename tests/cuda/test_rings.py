"""`pipeline` and `swizzle` on the shared stages of kernels that use no tensor cores."""

import numpy as np
import pytest

import te
from tests.cuda import kernels
from tests.cuda.kernels import Case, bind, small, tiled_matmul


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ["sm_75", "sm_80"])
@pytest.mark.parametrize("stages", [1, 3, 5])
def test_any_number_of_steps_even_fewer_than_stages(stages, arch):
    kernel = kernels.pipelined(1, 1, 1, stages, True).build(f"cuda -emulate -arch={arch}")
    assert ("te_copy_async" in kernel.get_source()) == (stages > 1 and arch == "sm_80")
    for k in 0, 1, 16, 17, 48, 65, 177:
        tiled_matmul(19, 17, k).check(kernel)


def test_a_loop_that_is_known_to_be_shorter_than_its_pipeline():
    kernels.pipelined(19, 17, 20, stages=4).check()


def test_stages_with_pipelines_of_different_lengths():
    tiled_matmul(19, 17, 90, prepare=lambda x: x.pipeline(2 + 2 * ("A" in x.name))).check()


def test_double_buffer_is_a_pipeline_of_two():
    cases = kernels.double_buffered(32, 32, 64), kernels.pipelined(32, 32, 64, 2)
    assert len({case.build().get_source() for case in cases}) == 1


def sum_of_rows(stage, lanes, inner=None):
    """Each of 8 threads sums a column of `stage`, which goes through shared memory mirrored."""
    k = te.reduce_axis((0, stage.shape[0]), "k")
    C = te.compute((8,), lambda j: te.sum(stage[k, 7 - j], axis=k), "C")
    s = te.create_schedule(C.op)
    bind(s[C], tx=C.op.axis[0])
    step = s[C].split(s[C].split(k, 2)[0], 3)[1]  # so the pipeline starts again and again
    s[stage].set_scope("shared")
    s[stage].compute_at(s[C], step)
    s[stage].pipeline(3)
    thread, lane = s[stage].split(stage.op.axis[1], lanes)
    s[stage].reorder(*stage.op.axis[:1], thread, *stage.op.reduce_axis, lane)
    bind(s[stage], tx=thread)
    s[stage].vectorize(lane)
    if inner is not None:
        s[inner].set_scope("shared")
        s[inner].compute_at(s[stage], stage.op.axis[0])
        thread, lane = s[inner].split(inner.op.axis[1], lanes)
        bind(s[inner], tx=thread)
        s[inner].vectorize(lane)
    return s


@pytest.mark.parametrize("lanes", [1, 4])
def test_only_plain_copies_are_asynchronous_in_nested_loops(lanes):
    r = te.reduce_axis((0, 2), "r")
    forms = {
        "copy": (lambda A, i, j: A[i, j], lambda a: a[:, :8]),
        "strided": (lambda A, i, j: A[i, j * 2], lambda a: a[:, ::2]),
        "padded": (
            lambda A, i, j: te.if_then_else(j < 5, A[i, j], 0),
            lambda a: a[:, :8] * (np.arange(8) < 5),
        ),
        "scaled": (lambda A, i, j: A[i, j] * 2, lambda a: a[:, :8] * 2),
        "sum": (
            lambda A, i, j: te.sum(A[i, r], axis=r, init=A[i, j]),
            lambda a: a[:, :8] + a[:, :2].sum(1, keepdims=True),
        ),
        "nested": (lambda A, i, j: A[i, 7 - j], lambda a: a[:, 7::-1]),
    }
    for name, (element, value) in forms.items():
        A = te.placeholder((te.var("n"), 16), name="A")
        inner = te.compute(A.shape, lambda i, j, A=A: A[i, j], "I") if name == "nested" else None
        source = A if inner is None else inner
        stage = te.compute((A.shape[0], 8), lambda i, j, f=element, X=source: f(X, i, j), "S")
        kernel = te.build(sum_of_rows(stage, lanes, inner), target="cuda")
        assert ("te_copy_async" in kernel.get_source()) == (name in ("copy", "strided", "padded"))
        for rows in 1, 6, 23:
            np.testing.assert_array_equal(kernel(a := small(rows, 16)), value(a).sum(0)[::-1], name)


@pytest.mark.parametrize("depth", [8, 16, 96])
def test_a_swizzle_changes_places_and_no_value(depth):
    def prepare(stage):
        stage.swizzle()
        stage.pipeline(2)

    case = tiled_matmul(19, 17, 100, depth=depth, prepare=prepare)
    assert " ^ " in case.check().get_source()


@pytest.mark.parametrize("target", ["llvm", "interpret"])
def test_a_cpu_ignores_both(target):
    A, _, C = kernels.product(3, 4, 7)
    s = te.create_schedule(C.op)
    copy = s[s.cache_read(A, "shared", [C])]
    copy.compute_at(s[C], s[C].split(C.op.reduce_axis[0], 3)[0])
    copy.pipeline(3)
    copy.swizzle()
    Case(s, [a := small(3, 7), b := small(7, 4)], a @ b, target).check()


@pytest.mark.parametrize(
    "prepare, message",
    [
        (lambda x: x.pipeline(0), "the number of stages must be"),
        (lambda x: x.pipeline(2.5), "the number of stages must be"),
        (lambda x: x.pipeline(1000), "at most .*, got 1000"),
        (lambda x: x.swizzle(), r"rows of a multiple of 32 bytes. That of A.shared is \[16, 4\]"),
    ],
)
def test_refusals(prepare, message):
    with pytest.raises(te.ScheduleError, match=message):
        tiled_matmul(32, 32, 32, depth=4, prepare=prepare).build()


def test_an_output_takes_neither():
    C = kernels.product(4, 4, 4)[2]
    stage = te.create_schedule(C.op)[C]
    for call in stage.swizzle, lambda: stage.pipeline(3):
        with pytest.raises(te.ScheduleError, match="Use it on a shared stage from cache_read"):
            call()
