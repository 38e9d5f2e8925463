"""`cache_read` with `loops`: a copy with a dimension for each of some loops of its reader."""

import json

import numpy as np
import pytest

import te
from te.autotune.serialization import replay, steps_of
from tests.auto.gpu_checks import rebuilt, small
from tests.cuda import kernels


def convolution(width=None):
    """Over two channels, with a zero at each end. Its reduction loops are fused."""
    n = te.var("n") if width is None else width
    X, W = te.placeholder((2, n), name="X"), te.placeholder((4, 2, 3), name="W")
    c, r = te.reduce_axis((0, 2), "c"), te.reduce_axis((0, 3), "r")

    def element(f, x):
        value = te.if_then_else(te.all(x + r >= 1, x + r <= n), X[c, x + r - 1], 0)
        return te.sum(value * W[f, c, r], axis=[c, r])

    C = te.compute((4, n), element, "C")
    s = te.create_schedule(C.op)
    return X, C, s, s[C].fuse(c, r)


def check(s, target):
    kernel, w = te.build(s, target=target), small(4, 2, 3)
    for width in 1, 11:
        x = small(2, width)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1)]), 3, 1)
        np.testing.assert_array_equal(kernel(x, w), np.einsum("cxr,fcr->fx", windows, w))


@pytest.mark.parametrize("target", ["llvm", "interpret", "cuda -emulate"])
def test_the_copy_is_the_matrix_of_the_windows(target):
    X, C, s, terms = convolution()
    windows = s.cache_read(X, "global", [C], [C.op.axis[1], terms])
    assert windows.shape[0] is X.shape[1] and int(windows.shape[1]) == 6
    assert " if " not in str(s[C].op.body)  # the padding has moved into the copy
    if "cuda" in target:
        kernels.bind(s[C], bx=C.op.axis[1], tx=C.op.axis[0])
    check(s, target)


def attached():
    X, C, s, terms = convolution()
    outer, inner = s[C].split(C.op.axis[1], 4)
    windows = s.cache_read(X, "local", [C], [outer, terms, inner])
    s[windows].compute_at(s[C], outer)
    s[s.cache_read(windows, "local", [C])].compute_at(s[C], inner)
    return C, s


@pytest.mark.parametrize("target", ["llvm", "interpret"])
def test_loops_of_a_split_with_a_remainder(target):
    check(attached()[1], target)


def test_it_is_printed_and_recorded_as_are_pipelines_swizzles_and_tensor_cores():
    gemm = kernels.fragment_gemm(40, 40, 70, warps=(2, 1)).schedule
    for C, s in attached(), (gemm.outputs[0].output(0), gemm):
        for again in rebuilt(s, [C]), replay([C.op], json.loads(json.dumps(steps_of(s)))):
            assert again.as_python() == s.as_python()
            assert str(te.lower(again)) == str(te.lower(s))


def test_a_refused_call_changes_nothing():
    X, C, s, terms = convolution(8)
    outer, _ = s[C].split(C.op.axis[1], 4)
    before = s.as_python(), str(te.lower(s))
    for readers, loops, message in [
        ([C], [terms], "one read of X whose indices come from whole axes"),
        ([C], [outer, terms], "one read of X whose indices come from whole axes"),
        ([C], [C.op.axis[1], terms], "x has been replaced"),
        ([C], [terms, terms], "twice|more than once"),
        ([], [terms], "one reader"),
    ]:
        with pytest.raises(te.ScheduleError, match=message):
            s.cache_read(X, "local", readers, loops)
    assert (s.as_python(), str(te.lower(s))) == before


def test_a_read_that_is_checked_at_run_time_is_refused():
    X, k = te.placeholder((te.var("n"),), name="X"), te.reduce_axis((0, 5), "k")
    C = te.compute((7,), lambda i: te.sum(X[i * k % 11 + i * i], axis=k), "C")
    s = te.create_schedule(C.op)
    s.cache_read(X, "global", [C], [C.op.axis[0], k])
    with pytest.raises(te.ScheduleError, match="the read may be out of range"):
        te.lower(s)
