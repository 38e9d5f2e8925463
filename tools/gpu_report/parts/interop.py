"""Calls beside other threads and libraries. The runtime's own tests for a GPU run here too."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.testing import assert_array_equal

import te
from tools.gpu_report.findings import Check, Skipped, is_emulated, need, need_gpu, need_torch

_N = 1000
_X = np.arange(_N, dtype="float32")
# Keeps a stream busy for a tenth of a second or so.
_SPIN = """
extern "C" __global__ void spin() {
  for (long long start = clock64(); clock64() - start < 200000000;) {}
}
"""


def doubling(stages: int = 2) -> te.runtime.Kernel:
    """Doubles a vector in each of its launches, which pass it on in scratch memory."""
    Y = te.placeholder((te.var("n"),), name="X")
    for _ in range(stages):
        Y = Y * 2
    return te.build(te.create_schedule(Y.op), target="cuda")


def two_kernels() -> None:
    twice, four_times, x = doubling(1), doubling(2), te.nd.array(_X, te.cuda())
    for _ in range(10):
        x = four_times(twice(x))
    assert_array_equal(x.numpy(), _X * 8**10)


def threads() -> None:
    kernel = doubling()

    def work(number: int) -> None:
        for turn in range(10):
            x = _X[number:] + turn
            assert_array_equal(kernel(kernel(te.nd.array(x, te.cuda()))).numpy(), 16 * x)
            assert_array_equal(kernel(x), 4 * x)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def pytorch_in_place() -> None:
    torch, device = need_torch()
    kernel, x = doubling(), torch.from_numpy(_X).to(device)
    whole = torch.zeros(3 * _N, device=device)
    kernel(x, whole[_N : 2 * _N])
    assert_array_equal(whole.cpu().numpy(), np.concatenate([0 * _X, 4 * _X, 0 * _X]))
    result = kernel(x)
    assert result.device == x.device
    assert_array_equal(result.cpu().numpy(), 4 * _X)


def pytorch_operator() -> None:
    need_gpu()
    torch, device = need_torch()
    X = te.placeholder((te.var("n"),), name="X")
    cube = te.frontend.torch.operator(X * X * X, [X])
    x = torch.arange(100.0, device=device, requires_grad=True)
    (y := cube(x)).sum().backward()  # which PyTorch runs on a thread of its own
    assert_array_equal(y.tolist(), _X[:100] ** 3)
    assert_array_equal(x.grad.tolist(), 3 * _X[:100] ** 2)


def graph_capture(stages: int) -> None:
    """A call under capture is replayed with the graph, and the kernel stays usable."""
    need_gpu()
    torch, device = need_torch()
    kernel, x = doubling(stages), torch.ones(_N, device=device)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        kernel(x + 1)  # loads the code
    with torch.cuda.graph(graph, stream=stream):
        result = kernel(x + 1) + 1
    for value in 2, 3, 4:
        x.fill_(value)
        graph.replay()
        assert_array_equal(result.tolist(), [(value + 1) * 2**stages + 1] * _N)
    assert_array_equal(kernel(torch.ones_like(x)).tolist(), [2**stages] * _N)


def _need_cupy() -> Any:
    need_gpu()
    return need("cupy")


def cupy_in_place() -> str:
    cupy, kernel = _need_cupy(), doubling()
    x, whole = cupy.asarray(_X), cupy.zeros(3 * _N, "float32")
    kernel(x, whole[_N : 2 * _N])
    assert_array_equal(whole.get(), np.concatenate([0 * _X, 4 * _X, 0 * _X]))
    assert_array_equal(kernel(x[::-2]).numpy(), 4 * _X[::-2])
    ours = kernel(x)
    shared, by_dlpack = cupy.asarray(ours), cupy.from_dlpack(ours)
    assert shared.data.ptr == by_dlpack.data.ptr == ours.__cuda_array_interface__["data"][0]
    assert_array_equal(shared.get(), 4 * _X)
    return f"CuPy {cupy.__version__}"


def cupy_stream(is_named: bool) -> str:
    """The input is written late. The stream is the current one, or is named by `stream=`."""
    cupy, kernel = _need_cupy(), doubling()
    stream, spin = cupy.cuda.Stream(non_blocking=True), cupy.RawKernel(_SPIN, "spin")
    source = cupy.asarray(_X)
    x, y, z = (cupy.zeros_like(source) for _ in range(3))
    # The first turn loads the code and allocates, either of which may wait for the device.
    for turn in 1, 2:
        cupy.cuda.Device().synchronize()
        with stream:
            spin((1,), (1,), ())
            cupy.add(source, turn, out=x)
            if not is_named:
                kernel(x, y)
        if is_named:
            kernel(x, y, stream=stream)
        with stream:
            cupy.add(y, 1, out=z)
        was_busy = not stream.done
        stream.synchronize()
        assert_array_equal(z.get(), 4 * (_X + turn) + 1)
    return "" if was_busy else "but the stream was idle after the call, so this shows no order"


def runtime_tests(file: str, *, with_torch: bool = False) -> str:
    """The emulated report only collects them, since `make test` runs those that it can."""
    need("pytest")
    if with_torch:
        need_torch()
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--gpu",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
    ]
    command += [f"tests/gpu_runtime/{file}", *(["--collect-only"] if is_emulated() else [])]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-12000:] + done.stderr[-4000:]
    summary = done.stdout.splitlines()[-1]
    if is_emulated():
        raise Skipped(f"needs a GPU; {summary}")
    return summary


CHECKS: dict[str, Check] = {
    "two kernels in a row": two_kernels,
    "threads": threads,
    "PyTorch tensors in place": pytorch_in_place,
    "PyTorch's streams and views": partial(runtime_tests, "test_pytorch.py", with_torch=True),
    "a PyTorch operator and its gradient": pytorch_operator,
    "CuPy arrays in place": cupy_in_place,
    "CuPy's current stream": partial(cupy_stream, False),
    "a CuPy stream as stream=": partial(cupy_stream, True),
    "pycuda's streams": partial(runtime_tests, "test_streams.py"),
    "arguments of a call": partial(runtime_tests, "test_calls.py"),
    "device arrays": partial(runtime_tests, "test_arrays.py"),
    "CUDA graph of one launch": partial(graph_capture, 1),
    "CUDA graph of launches with scratch memory": partial(graph_capture, 3),
}
