"""A signal handler runs during a long kernel, and what it raises stops that kernel."""

import contextlib
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import te

FOR_EVER = 10**15


@contextlib.contextmanager
def alarm(handler=signal.default_int_handler):
    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05 * (handler is not signal.default_int_handler))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def counting(parallel=True):
    """Row i takes Lengths[i] steps, and no memory."""
    Lengths = te.placeholder((2,), "int64")

    def row(i):
        k = te.reduce_axis((0, Lengths[i]))
        return te.sum((k * k % 7).astype("int64"), k)

    Counts = te.compute((2,), row)
    s = te.create_schedule(Counts.op)
    if parallel:
        s[Counts].parallel(Counts.op.axis[0])
    return te.build(s)


def composed():
    x, y, z = (te.placeholder((2,), "int64") for _ in range(3))
    return te.compose([(counting(), [x, y]), (counting(False), [x, z])], [x, z])


def spinning():
    def body(ins, outs):
        builder = te.tir.ir_builder.create()
        lengths, out = builder.buffer_ptr(ins[0]), builder.buffer_ptr(outs[0])
        out[0], out[1] = 5, 5
        with builder.while_loop(lengths[0] + lengths[1] > 6):
            out[0] = out[0] * 3 + 1
        return builder.get()

    return te.build(te.create_schedule(te.extern((2,), [te.placeholder((2,), "int64")], body).op))


@pytest.mark.parametrize("make", [counting, lambda: counting(False), composed, spinning])
def test_an_interrupt_stops_the_kernel_and_leaves_it_usable(make):
    kernel = make()
    # With one long row, the caller may have to wait for the other thread.
    for lengths in [FOR_EVER, FOR_EVER], [10**7, FOR_EVER]:
        assert kernel(np.int64([3, 3])).tolist() == [5, 5]
        with pytest.raises(KeyboardInterrupt), alarm():
            kernel(np.int64(lengths))
    assert kernel(np.int64([3, 3])).tolist() == [5, 5]


def test_a_handler_that_returns_lets_the_kernel_go_on_and_other_threads_are_left_alone():
    kernel, seen, results = counting(), [], []
    other = threading.Thread(target=lambda: results.append(kernel(np.int64([7 * 10**7] * 2))))

    def handler(*_):
        seen.append(kernel(np.int64([3, 3])).tolist())
        if len(seen) == 2:
            raise TimeoutError

    other.start()
    with pytest.raises(TimeoutError), alarm(handler):
        kernel(np.int64([FOR_EVER] * 2))
    other.join()
    assert seen[:2] == [[5, 5]] * 2 and results[0].tolist() == [14 * 10**7] * 2


@pytest.mark.parametrize("imports", ["", "import torch"])
def test_a_loaded_library_stops_too(imports, tmp_path):
    """Without LLVM it is called through ctypes, and beside PyTorch on OpenMP's threads."""
    counting().export_library(tmp_path / "counting.so")
    script = f"""{imports}
import signal, sys, numpy as np, te
kernel = te.load_module({str(tmp_path / "counting.so")!r})
signal.signal(signal.SIGALRM, signal.default_int_handler)
for first in {FOR_EVER}, 10**7:
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        kernel(np.int64([first, {FOR_EVER}]))
    except KeyboardInterrupt:
        print(kernel(np.int64([3, 3])), "llvmlite" in sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=90
    )
    assert (done.stdout, done.stderr) == ("[5 5] False\n" * 2, "")
