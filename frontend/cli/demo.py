"""Schedules a matmul step by step, checks each step, and times it beside NumPy."""

import statistics
import time
import timeit

import numpy as np

import te
from te.frontend.cli import matmul


def run(size: int) -> int:
    target, threads = te.Target("llvm"), te.runtime.num_threads()
    C = matmul.declare(size, size, size)
    steps = {
        "plain loops": matmul.plain(C),
        "reorder and vectorize": matmul.vectorized(C),
        "tile into registers": matmul.register_tiled(C, target),
        "pack B and block for the caches": matmul.packed(C, target, 1),
    }
    if threads > 1:
        steps[f"share among {threads} threads"] = matmul.packed(C, target, threads)

    a, b = np.random.default_rng().standard_normal((2, size, size), np.float32)
    # Without BLAS, whose idle threads would spin while the first steps are timed.
    expected = np.einsum("ik,kj->ij", a.astype(np.float64), b.astype(np.float64))
    print(f"C = A @ B in float32, {size} x {size}, with {8 * target.vector_bytes}-bit vectors\n")
    print(f"{'step':34}{'build ms':>9}{'run ms':>10}{'GFLOP/s':>9}  check")
    for name, schedule in steps.items():
        start = time.perf_counter()
        kernel = te.build(schedule, target=target)
        built = 1e3 * (time.perf_counter() - start)
        c = np.full((size, size), np.nan, np.float32)
        timing = kernel.benchmark(a, b, c)
        right = np.linalg.norm(c - expected) <= 1e-5 * np.linalg.norm(expected)
        verdict = "ok" if right else "WRONG"
        print(
            f"{name:34}{built:9.0f}{1e3 * timing.median:10.2f}{timing.gflops:9.1f}  {verdict}",
            flush=True,
        )
        if not right:
            return 1

    repeats = min(max(5, round(0.25 / timing.median)), 1000)
    seconds = statistics.median(
        timeit.repeat(lambda: np.matmul(a, b, out=c), number=1, repeat=repeats)
    )
    print(f"{'NumPy, with its own threads':43}{1e3 * seconds:10.2f}{2e-9 * size**3 / seconds:9.1f}")
    print(f"\nThe last step has {seconds / timing.median:.2f} times NumPy's speed. Its schedule:\n")
    print(schedule.as_python(), end="")
    return 0
