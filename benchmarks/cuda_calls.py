"""What te adds to the driver's own time in a CUDA call.

Run with `python -m benchmarks.cuda_calls`. It needs nvcc and no GPU: the calls go to the tests'
stand-in for the driver, which returns at once while they are timed.
"""

import ctypes
import tempfile
from pathlib import Path

import numpy as np

import te
from benchmarks.runtime import microseconds, report
from tests.gpu_runtime import stand_in, toolkit


def main() -> None:
    pycuda = toolkit.pycuda()
    with tempfile.TemporaryDirectory() as folder:
        driver = stand_in.install(str(stand_in.build(Path(folder), pycuda)), str(pycuda))
    n = te.var("n")
    A, B = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
    C = te.compute((n,), lambda i: A[i] + B[i], name="C")
    kernel = te.build(te.auto_schedule(C, "cuda"), [A, B, C], "cuda")
    sums = [A, *(te.placeholder((n,)) for _ in range(20)), C]
    chain = te.compose([(kernel, [sums[i], B, sums[i + 1]]) for i in range(21)], [A, B, C])
    a, b, c = (te.nd.array(np.ones(8, "float32"), te.cuda()) for _ in range(3))
    statements = ["kernel(a, b, c)", "kernel(a, b, a)", "chain(a, b, c)", "kernel(a, b)"]
    names = {"kernel": kernel, "chain": chain, "a": a, "b": b, "c": c}
    for statement in statements * 2:
        eval(statement, names)
    te.cuda().sync()
    is_idle = ctypes.c_int.in_dll(driver.library, "stand_in_is_idle")
    is_idle.value = True
    plain, in_place, chained, allocating = microseconds(statements, 1000, **names)
    is_idle.value = False
    report("CUDA call on te.nd arrays", f"{plain:.2f} µs")
    report("the same in place", f"{in_place:.2f} µs")
    report("each further launch of a composition", f"{(chained - plain) / 20 * 1e3:.0f} ns")
    report("CUDA call that allocates its result", f"{allocating:.2f} µs")


if __name__ == "__main__":
    main()
