"""te's loops on PyTorch's OpenMP threads. tests/runtime/test_pool.py also runs with them."""

import sys

import pytest
import torch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the pools stay apart")

PRELUDE = """
        import os, signal, numpy as np
        def thread_count(): return len(os.listdir("/proc/self/task"))
        def in_child(check):
            if (child := os.fork()) == 0:
                signal.alarm(30)
                os._exit(0 if check() else 1)
            return os.waitpid(child, 0)[1]
        def doubles(kernel): return (kernel(np.arange(9999)) == 2 * np.arange(9999)).all()
        def pytorch_works(): return torch.ones(1 << 20).sum().item() == 1 << 20
"""
# PyTorch prefers MKL_NUM_THREADS, which the Dask cluster of another test leaves at 1.
THREADS = {f"{name}_NUM_THREADS": "2" for name in ("TE", "OMP", "MKL")} | {"MKL_DYNAMIC": "false"}


def test_a_loop_of_tes_does_not_make_pytorch_hang_in_a_child(run_python):
    script = """
        import torch
        from tests.runtime import kernels
        print(doubles(kernels.parallel_double()), in_child(pytorch_works))
    """
    assert run_python(PRELUDE + script, **THREADS) == ["True", "0"]


@pytest.mark.skipif(torch.__version__ < (2, 7), reason="its OpenMP cannot end its threads")
def test_the_threads_are_shared_and_a_child_can_use_both_libraries(run_python, tmp_path):
    script = f"""
        import te
        from tests.runtime import kernels
        kernel = kernels.parallel_double()
        kernel.export_library(path := {str(tmp_path / "double.so")!r})
        doubles(kernel)  # before PyTorch is there
        import torch
        before = thread_count()
        kernel(torch.arange(99), torch.arange(99))
        print(thread_count() - before, pytorch_works(), thread_count() - before)
        print(doubles(te.load_module(path)), thread_count() - before)
        print(in_child(lambda: doubles(kernel) and pytorch_works()))
        print(doubles(kernel), pytorch_works())
    """
    assert run_python(PRELUDE + script, **THREADS) == [
        "1",
        "True",
        "1",
        "True",
        "1",
        "0",
        "True",
        "True",
    ]


def test_pytorchs_threads_keep_their_floating_point_mode(run_python):
    script = """
        import torch
        from tests.runtime import kernels
        tiny = torch.full((1 << 20,), 1e-40)
        torch.set_flush_denormal(True)
        doubles(kernels.parallel_double())
        torch.set_flush_denormal(False)
        print((tiny * 2).view(torch.int32).count_nonzero().item() == len(tiny))
    """
    assert run_python(PRELUDE + script, **THREADS) == ["True"]


def test_a_child_that_is_the_first_to_import_te(run_python):
    script = """
        import torch
        def check():
            from tests.runtime import kernels
            return doubles(kernels.parallel_double())
        print(pytorch_works(), in_child(check))
    """
    assert run_python(PRELUDE + script, **THREADS) == ["True", "0"]
