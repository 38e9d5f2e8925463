"""`te.auto_build_all`: workers must change nothing but the time."""

import contextlib
import functools
import multiprocessing
import signal
import subprocess
import sys
import time
from concurrent.futures import wait

import numpy as np
import psutil
import pytest

import te
import topi
from te.frontend import build_workers, building
from tests.auto.gpu_checks import small


def layer(width, **options):
    X, W = te.placeholder((4, 8), name="X"), te.constant(small(width, 8, seed=width))
    return te.Computation(topi.nn.dense(X, W * 2), **options), W


def check(kernels, widths):
    x = small(4, 8)
    for kernel, width in zip(kernels, widths, strict=True):
        np.testing.assert_array_equal(kernel(x), x @ (2 * small(width, 8, seed=width)).T)


def children():
    return [x for x in psutil.Process().children() if build_workers.__name__ in x.cmdline()]


@pytest.fixture
def compiled_here(monkeypatch, tmp_path):
    """There is one worker from the first job on."""
    monkeypatch.setenv("TE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TE_NUM_THREADS", "2")
    monkeypatch.setattr(build_workers, "LEAST_JOBS", 1)
    monkeypatch.setattr(build_workers, "_JOBS_FOR_EACH", 1)
    found, lower = [], building.lower_for_build
    monkeypatch.setattr(building, "lower_for_build", lambda s, *x: found.append(s) or lower(s, *x))
    yield found
    assert not children()


@pytest.fixture
def left_to_the_worker(monkeypatch):
    submit = build_workers.Workers.submit

    def submit_and_wait(*arguments):
        future = submit(*arguments)
        assert wait([future], 120).done
        return future

    monkeypatch.setattr(build_workers.Workers, "submit", submit_and_wait)


def test_a_worker_gives_the_same_kernels_and_errors_without_a_cache(
    compiled_here, left_to_the_worker, monkeypatch, tmp_path
):
    (tmp_path / "cache").write_text("A file is in the way.")
    A = te.placeholder((4,), name="A")
    outside = te.Computation(te.compute((4,), lambda i: A[i + 1]))
    built = te.auto_build_all([layer(3)[0], layer(5)[0], layer(3)[0], outside])
    check(kernels := [next(built) for _ in range(3)], [3, 5, 3])
    assert not compiled_here
    with pytest.raises(te.Error) as in_parallel:
        next(built)
    monkeypatch.setattr(build_workers.Workers, "submit", lambda *_: building.Future())
    with pytest.raises(in_parallel.type) as alone:
        te.auto_build(outside.outputs)
    assert str(alone.value) == str(in_parallel.value)
    assert te.auto_build(layer(5)[0].outputs).get_source() == kernels[1].get_source()


def test_an_isolated_build_waits_for_a_worker_if_one_can_run(compiled_here, monkeypatch, tmp_path):
    monkeypatch.setenv("TE_NUM_THREADS", "1")
    check(te.auto_build_all([layer(3)[0], layer(5)[0]], isolated=True), [3, 5])
    assert not compiled_here
    (program := tmp_path / "python-that-fails").write_text("#!/bin/sh\nexit 1\n")
    program.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(program))
    check(te.auto_build_all([layer(4)[0]], isolated=True), [4])


def test_the_job_of_a_worker_that_dies_is_done_by_the_caller(
    compiled_here, left_to_the_worker, monkeypatch
):
    packed = building._Definition.packed
    monkeypatch.setattr(building._Definition, "packed", lambda x: children()[0].kill() or packed(x))
    check(te.auto_build_all([layer(3)[0]]), [3])
    assert len(compiled_here) == 1


@pytest.mark.parametrize("program", ["python-that-is-gone", "python-that-hangs", "web-server"])
def test_nobody_waits_for_a_worker_that_does_not_start(
    compiled_here, monkeypatch, tmp_path, program
):
    if "gone" not in program:
        (tmp_path / program).write_text("#!/bin/sh\nexec cat\n")
        (tmp_path / program).chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(tmp_path / program))
    before = psutil.Process().children()
    check(te.auto_build_all([layer(3)[0]]), [3])
    assert set(psutil.Process().children()) <= set(before)


def test_closing_early_ends_the_workers_and_cached_kernels_start_none(compiled_here, monkeypatch):
    with contextlib.closing(te.auto_build_all(layer(n)[0] for n in range(3, 9))) as built:
        check([next(built)], [3])
        assert len(children()) == 1
    assert not children()
    monkeypatch.setattr(subprocess, "Popen", None)
    check(te.auto_build_all([layer(3)[0]] * 9), [3] * 9)


@pytest.mark.parametrize("target", ["llvm", "interpret"])
def test_one_definition_serves_other_weights(target):
    first, W = layer(3)
    other, x = small(3, 8, seed=9), small(8, 8)[::2]  # a view needs a variant
    second = te.Computation(first.outputs, constants={W: te.constant(other)})
    kernels = list(te.auto_build_all([second, first], target))
    np.testing.assert_array_equal(kernels[0](x), x @ (2 * other).T)
    check(kernels[1:], [3])


def test_bad_computations_are_refused():
    good, W = layer(3)
    replacing = functools.partial(te.Computation, good.outputs, None, "layer")
    others = te.constant(small(8, 3)), te.constant(small(3, 8), "float64"), small(3, 8), W * 2
    wrong = [good, good.outputs, [good.outputs], [replacing([W])]]
    for given in [*wrong, *([replacing({W: other})] for other in others)]:
        with pytest.raises(te.ArgumentError, match=r"te\.Computation|te\.constant"):
            list(te.auto_build_all(given))


SCRIPT = """
import time, te
A = te.placeholder((8,))
next(built := te.auto_build_all(te.Computation(A + n) for n in range(12)))
print(flush=True)
time.sleep(600)
"""


@pytest.mark.long
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_script_without_a_guard_leaves_no_orphan(how, monkeypatch, tmp_path):
    monkeypatch.setenv("TE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TE_NUM_THREADS", "3")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-c", SCRIPT], **pipes) as process:
        assert process.stdout.readline()
        workers = process.children()
        process.send_signal(how)
        errors = process.communicate(timeout=60)[1].decode()
    assert len(workers) == 2
    assert errors.count("Traceback") == errors.count("KeyboardInterrupt") == (how == signal.SIGINT)
    deadline = time.monotonic() + 60
    with contextlib.suppress(psutil.NoSuchProcess):
        while any(x.is_running() and x.status() != psutil.STATUS_ZOMBIE for x in workers):
            assert time.monotonic() < deadline
            time.sleep(0.05)


@pytest.mark.long
def test_a_daemonic_process_has_workers_too(compiled_here, left_to_the_worker):
    def build():
        check(te.auto_build_all([layer(3)[0]]), [3])
        assert not compiled_here

    (process := multiprocessing.get_context("fork").Process(target=build, daemon=True)).start()
    process.join()
    assert process.exitcode == 0
