"""The report's verdicts and figures, also those that only a GPU would reach."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import te
from tools.gpu_report import peers, timing
from tools.gpu_report.accuracy import require_close
from tools.gpu_report.findings import Skipped
from tools.gpu_report.parts import interop, sanitizer, semantics, speed
from tools.gpu_report.workloads import workloads

pytestmark = pytest.mark.no_gpu


@pytest.mark.parametrize(
    "found",
    [np.float32([1, 2.001]), np.float16([1, np.nan]), np.float32([[1, 2]]), np.int32([1, 3])],
    ids=["inexact", "NaN", "shape", "integer"],
)
def test_a_wrong_array_is_not_close(found):
    with pytest.raises(AssertionError):
        require_close(found, np.float64([1, 2]))


def test_semantics_see_a_fused_rounding_and_the_sign_of_zero(cuda_target):
    def fused(a, b):
        return a.astype("float64") * b + a

    rules = {
        "fused": (lambda a, b: a * b + a, fused),
        "zero": (lambda a, _: a * 0, lambda a, _: a - a),
        "right": (lambda a, b: a + b, np.add),
    }
    with pytest.raises(AssertionError, match=r"\Afused of .*\nzero of .* is -0.0, .*differ\)"):
        semantics.compare(rules, *np.random.default_rng(0).normal(size=(2, 99)).astype("float16"))


def test_a_ratio_is_the_peers_time_over_ours_and_a_bad_peer_is_left_out():
    def require_positive(seconds):
        assert seconds > 0, "wrong"

    rivals = {
        "Slow": peers.vetted(lambda: 3e-3, require_positive),
        "Wrong": peers.vetted(lambda: -1, require_positive),
    }
    line = timing.race(lambda: 2e-3, rivals, lambda call, count: call(), 20)
    assert line.startswith("te 2 ms (spread 0%) | Slow 3 ms, ratio 1.50 | Wrong is left out: ")
    assert "AssertionError: wrong" in line


def test_an_aim_is_printed_beside_the_ratio_that_it_is_for():
    rivals = {"Slow": lambda: 3e-3, "Fast": lambda: 1e-3, "Other": lambda: 1e-3}
    line = timing.race(lambda: 2e-3, rivals, lambda call, _: call(), 20, {"Slow": 1.0, "Fast": 0.6})
    assert line.split(" | ")[1:] == [
        "Slow 3 ms, ratio 1.50, aim 1.0 met",
        "Fast 1 ms, ratio 0.500, aim 0.6 MISSED",
        "Other 1 ms, ratio 0.500",
    ]


@pytest.mark.sweep(cases=8)
@pytest.mark.parametrize("name", workloads(is_small=False))
def test_the_timed_kernels_build_at_their_full_sizes(name):
    workload = workloads(is_small=False)[name]
    target = workload.target if "-arch" in workload.target else "cuda -arch=sm_90"
    assert "__global__" in te.build(*workload.schedule(target), target=target).get_source()


@pytest.mark.parametrize("refuses", [True, False])
def test_a_call_that_a_graph_leaves_out_or_that_is_refused_is_wrong(refuses, monkeypatch):
    """This graph records nothing, as if each launch had gone to another stream."""
    capturing = []

    @contextlib.contextmanager
    def capture(graph, stream):
        capturing.append(graph)
        try:
            yield
        finally:
            capturing.clear()

    def kernel(x):
        if capturing and refuses:
            raise te.DeviceError("not in a graph")
        return 2 * x

    cuda = SimpleNamespace(
        Stream=object,
        CUDAGraph=lambda: SimpleNamespace(replay=lambda: None),
        synchronize=lambda: None,
        stream=contextlib.nullcontext,
        graph=capture,
    )
    monkeypatch.delenv("TE_CUDA_EMULATE", raising=False)
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(interop, "need_torch", lambda: (torch, "cpu"))
    monkeypatch.setattr(interop, "doubling", lambda stages: kernel)
    if refuses:
        with pytest.raises(te.DeviceError, match="not in a graph"):
            interop.graph_capture(1)
    else:
        with pytest.raises(AssertionError, match="not equal"):
            interop.graph_capture(1)


FOUND = "echo Invalid __global__ write of size 4 bytes; exit 9"
CLEAN = "echo All the kernels are right.; echo ERROR SUMMARY: 0 errors"


@pytest.mark.parametrize(
    ("on_the_fault", "on_the_kernels", "outcome"),
    [
        (FOUND, CLEAN, contextlib.nullcontext()),
        (FOUND, FOUND, pytest.raises(AssertionError, match="Invalid __global__")),
        ("echo Device not supported", CLEAN, pytest.raises(Skipped, match="Device not supported")),
    ],
    ids=["clean", "faulty", "blind"],
)
def test_the_sanitizers_verdict(on_the_fault, on_the_kernels, outcome, tmp_path, monkeypatch):
    tool = tmp_path / "compute-sanitizer"
    tool.write_text(
        f'#!/bin/sh\ncase "$*" in *faults*) {on_the_fault};; *) {on_the_kernels};; esac'
    )
    tool.chmod(0o755)
    monkeypatch.delenv("TE_CUDA_EMULATE", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    if on_the_fault != FOUND or on_the_kernels != CLEAN:  # compiling the faults once is enough
        monkeypatch.setattr(sanitizer, "run", lambda *_: "")
    with outcome:
        assert "finds a planted fault" in sanitizer.check("memcheck")


def test_the_speed_part_divides_the_time_of_its_events_by_the_calls(cuda_target, monkeypatch):
    """The kernels are emulated, and any two events are 10 ms apart: so a turn has two calls."""
    event = SimpleNamespace(record=list, synchronize=list, elapsed_time=lambda end: 10.0)
    monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing: event)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: None)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
    monkeypatch.setattr(speed, "is_emulated", lambda: False)
    line = speed.kernel_time(workloads(is_small=True)["sum of 20000"])
    assert line.startswith("te 5 ms (spread 0%) | PyTorch 5 ms, ratio 1.00 | Triton is left out")
