"""Compiling, caching and unloading, and launches beside threads and signals."""

import gc
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import te
from te.runtime.emulator import compiler
from te.runtime.emulator.module import Module
from te.runtime.gpu import functions as program
from tests.emulator.launching import FOLDER, Kernels, compiled, raises, zeros

STORE = 'extern "C" __global__ void store(int* out) {{ out[0] = {}; }}'


def stored(kernels):
    out = zeros(1, "int32")
    kernels.store(1, 1, out)
    return out[0]


def test_a_missing_compiler_is_explained(monkeypatch, tmp_path):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with raises(te.DeviceError, "needs a C++ compiler, and there is none. Install GCC or Clang"):
        Kernels(STORE.format(1))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-compiler", "`no-such-compiler` cannot be run (No such file or directory). Inst"),
        ("false", "`false` does not work as one. Install"),
        ("'c++", "CXX is not a command"),
    ],
)
def test_a_wrong_compiler_is_explained(monkeypatch, command, message):
    monkeypatch.setenv("CXX", command)
    with raises(te.DeviceError, message):
        Kernels(STORE.format(1))


def test_source_that_does_not_compile_shows_the_compilers_words():
    with pytest.raises(te.DeviceError, match=r"could not compile(?s:.*)kernel.cu:1.*no_such"):
        Kernels(STORE.format("no_such(1)"))


def test_a_function_must_agree_with_its_source():
    function = program.Function("f", "C", (program.Argument("n", "value", "int64"),))
    with raises(te.DeviceError, "a parameter does not have its dtype"):
        Module('extern "C" __global__ void f(int n) {}', [function], True)


def test_shared_variables_need_a_line_each():
    with raises(te.DeviceError, "on a line of its own, unlike line 2"):
        Kernels('extern "C" __global__ void f() {\n__shared__ int a[2], b[2];\n}')


def test_a_block_must_respect_the_launch_bounds_and_the_hardware():
    kernels, a = compiled("correct"), zeros(1)
    with raises(te.DeviceError, "has 272 threads, but its kernel was compiled for at most 256"):
        kernels.matmul(1, (16, 17), a, a, a, 1, 0, False)
    with raises(te.ScheduleError, "has 1025 threads, limit 1024"):
        kernels.shift(1, 1025, a, a, 0)


def test_a_source_is_compiled_once_for_each_mode(monkeypatch):
    source = STORE.format(7)
    Kernels(source)
    runs, run = [], compiler._run
    monkeypatch.setattr(compiler, "_run", lambda *given: runs.append(given) or run(*given))
    assert (stored(Kernels(source)), len(runs)) == (7, 0)
    assert (stored(Kernels(source, checked=False)), len(runs)) == (7, 1)
    assert (stored(Kernels(STORE.format(8))), len(runs)) == (8, 2)


def test_a_collected_module_is_unloaded():
    def mapped():
        gc.collect()
        return len(re.findall(r"/te-\w+/\w{16}\.so", Path("/proc/self/maps").read_text()))

    kept = Kernels(STORE.format(41))
    before = mapped()
    modules = [Kernels(STORE.format(41 + i % 2)) for i in range(100)]
    assert [stored(module) for module in modules] == [41, 42] * 50
    assert mapped() > before
    del modules
    assert mapped() == before
    assert stored(kept) == 41


def test_python_threads_launch_at_once():
    kernels = compiled("correct")

    def multiply(seed):
        a, c = np.full((48, 48), seed, "float32"), zeros((48, 48))
        try:
            kernels.matmul((3, 3), (16, 16), a, a, c, 48, seed % 3, False)
        except te.DeviceError:
            return None
        return set(c.ravel())

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(multiply, range(60)))
    assert results == [None if seed % 3 else {48 * seed**2} for seed in range(60)]


def test_a_signal_interrupts_an_endless_launch(checked):
    def interrupt(*_):
        raise KeyboardInterrupt

    kernels = Kernels(STORE.format(41), checked)
    previous = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            kernels.store((2**31 - 1, 65535), 64, zeros(1, "int32"))
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert stored(kernels) == 41


def test_the_portable_way_to_switch_threads_works_in_little_address_space():
    script = """
import resource, numpy as np
from tests.emulator.launching import compiled, zeros
kernels, a, c = compiled("correct"), np.ones((32, 32), "float32"), zeros((32, 32))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
kernels.matmul((2, 2), (16, 16), a, a, c, 32, 0, False)
print(c.min(), c.max())
"""
    command = " ".join([*compiler.find().command, "-DTE_EMULATOR_UCONTEXT"])
    result = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "CXX": command},
        capture_output=True,
        text=True,
    )
    assert result.stdout == "32.0 32.0\n", result.stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_the_test_kernels_are_real_cuda(tmp_path):
    # test_instructions.py compiles the other two.
    paths = sorted(path for path in FOLDER.glob("*.cu") if path.stem not in ("ampere", "hopper"))
    source = tmp_path / "all.cu"
    source.write_text("".join(f'#include "{path}"\n' for path in paths))
    command = ["nvcc", "-std=c++17", "-arch=sm_80", "-ptx", "-o", "all.ptx", source.name]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "wmma.mma.sync" in (tmp_path / "all.ptx").read_text()
