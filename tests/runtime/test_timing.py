import time

import numpy as np
import pytest

import te
from te.runtime.calls.binding import Binder
from te.runtime.calls.runner import PythonRunner
from te.runtime.kernel import Kernel
from te.runtime.signature import Parameter, Signature, dimension
from tests.runtime import kernels

A = np.arange(1000, dtype="float32")


@pytest.fixture
def calls():
    return []


@pytest.fixture
def kernel(monkeypatch, calls):
    """A kernel whose calls take 1/1024 s each, on a clock that nothing else moves."""
    monkeypatch.setattr(time, "perf_counter", lambda: len(calls) / 1024)
    size = dimension(0, 0)
    signature = Signature("f", (Parameter("A", "input", "float32", (size,)),), flops=3 * size)
    return Kernel(PythonRunner(Binder(signature), (), calls.append), (), None)


def test_time_evaluator_warms_up_once_and_reports_seconds_per_call(kernel, calls):
    timing = kernel.time_evaluator(kernel.entry_name, te.runtime.cpu(), number=4, repeat=3)(A)
    assert len(calls) == 13
    assert timing.results == (1 / 1024,) * 3
    assert timing.mean == timing.median == timing.min == timing.max == 1 / 1024
    assert timing.std == timing.spread == 0


def test_number_grows_until_a_repeat_lasts_long_enough(kernel, calls):
    timing = kernel.time_evaluator("f", te.runtime.cpu(), number=1, repeat=2, min_repeat_ms=50)(A)
    assert len(timing.results) == 2
    assert 104 <= len(calls) < 200


def test_benchmark_reports_rates(kernel):
    timing = kernel.benchmark(A=A)
    assert timing.gflops == pytest.approx(3000 * 1024 / 1e9)
    assert timing.gb_per_s == pytest.approx(4000 * 1024 / 1e9)
    assert "median 976.6 µs, spread 0.0%, 0.003072 GFLOP/s, 0.004096 GB/s" in repr(timing)


def test_wrong_requests(kernel):
    with pytest.raises(te.Error, match="no function 'g'"):
        kernel.time_evaluator("g", te.runtime.cpu())
    with pytest.raises(te.DeviceError, match="cuda"):
        kernel.time_evaluator("f", te.runtime.cuda(1000))
    with pytest.raises(te.ArgumentError, match="number is 0"):
        kernel.time_evaluator("f", te.runtime.cpu(), number=0)
    with pytest.raises(te.ArgumentError, match="A has dtype float64"):
        kernel.benchmark(np.zeros(3))


def test_timing_a_native_kernel_runs_it():
    add, c = kernels.add(), te.nd.empty((1000,))
    assert add.time_evaluator(add.entry_name, te.cpu())(A, A[::-1], c).mean > 0
    assert set(c.numpy()) == {999}
    timing = add.benchmark(A, A)
    assert (timing.flops, timing.bytes) == (1000, 12000)
