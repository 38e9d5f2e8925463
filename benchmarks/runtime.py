"""What the runtime adds to a kernel: call overhead, the thread pool, and memory.

Run with `python -m benchmarks.runtime`. Memory is read from /proc, so this needs Linux.
"""

import argparse
import gc
import itertools
import os
import statistics
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np

import te


def report(what: str, result: str) -> None:
    print(f"{what:<52}{result}", flush=True)


def microseconds(statements: list[str], number: int = 2000, **names: Any) -> list[float]:
    """The median time of each statement. They take turns, so that noise hits them alike."""
    timers = [timeit.Timer(statement, globals=names) for statement in statements]
    rounds = [[timer.timeit(number) / number * 1e6 for timer in timers] for _ in range(31)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def resident_kib() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024


def vector_add(size: Any, parallel: bool = False) -> te.runtime.Kernel:
    A = te.placeholder((size,), name="A")
    B = te.placeholder((size,), name="B")
    C = te.compute((size,), lambda i: A[i] + B[i], name="C")
    s = te.create_schedule(C.op)
    if parallel:
        s[C].parallel(C.op.axis[0])
    return te.build(s, [A, B, C], target="llvm")


def vectors(size: int) -> list[Any]:
    return [np.random.default_rng().random(size, "float32") for _ in range(3)]


def call_overhead() -> None:
    kernel = vector_add(te.var("n"))
    a, b, c = vectors(8)
    x, y, z = map(te.nd.array, (a, b, c))
    np.testing.assert_array_equal(kernel(a, b), a + b)
    statements = ["np.add(a, b, out=c)", "kernel(a, b, c)", "kernel(x, y, z)", "kernel(a, b)"]
    numpy, ours, classic, allocating, jitted = microseconds(
        [*statements, "add(a, b)"],
        add=te.jit(lambda a, b: np.add(a, b)),
        np=np,
        kernel=kernel,
        a=a,
        b=b,
        c=c,
        x=x,
        y=y,
        z=z,
    )
    report("np.add(a, b, out=c)", f"{numpy:.2f} µs")
    report("call on NumPy arrays", f"{ours:.2f} µs, {ours / numpy:.2f} times np.add")
    report("call on te.nd arrays", f"{classic:.2f} µs")
    report("call that allocates its result", f"{allocating:.2f} µs")
    report("call of a te.jit function, which allocates too", f"{jitted:.2f} µs")


def step_overhead() -> None:
    kernel, (a, b, c) = vector_add(te.var("n")), vectors(8)

    def chain(count: int) -> te.runtime.Kernel:
        B, *sums = (te.placeholder((8,)) for _ in range(count + 2))
        steps = [(kernel, [x, B, y]) for x, y in itertools.pairwise(sums)]
        return te.compose(steps, [sums[0], B, sums[-1]])

    names = {"short": chain(1), "long": chain(201), "a": a, "b": b, "c": c}
    short, long = microseconds(["short(a, b, c)", "long(a, b, c)"], 200, **names)
    report("each further step of a composition", f"{(long - short) / 200 * 1e3:.0f} ns")


def pytorch_call() -> None:
    try:
        import torch
    except ImportError:
        report("call on PyTorch tensors", "skipped: PyTorch is not installed")
        return
    a, b, c = map(torch.from_numpy, vectors(8))
    (ours,) = microseconds(["kernel(a, b, c)"], kernel=vector_add(te.var("n")), a=a, b=b, c=c)
    report("call on PyTorch tensors", f"{ours:.2f} µs")


def start_and_join() -> None:
    threads = te.runtime.num_threads()
    serial, parallel = vector_add(te.var("n")), vector_add(te.var("n"), parallel=True)
    a, b, c = vectors(threads)
    alone, shared = microseconds(
        ["serial(a, b, c)", "parallel(a, b, c)"], serial=serial, parallel=parallel, a=a, b=b, c=c
    )
    report(f"start and join, {threads} threads, next to no work", f"{shared - alone:.2f} µs")

    # The caller may finish so short a loop before a worker arrives. Here each thread has a row that
    # takes microseconds, and the overhead is what all rows take beyond one.
    n, k = te.var("n"), te.reduce_axis((0, 8192), "k")
    A = te.placeholder((n, 8192), name="A")
    B = te.compute((n,), lambda i: te.sum(A[i, k], axis=k), name="B")
    s = te.create_schedule(B.op)
    s[B].parallel(B.op.axis[0])
    a, b = np.ones((threads, 8192), "float32"), np.zeros(threads, "float32")
    one_row, all_rows = microseconds(
        ["kernel(a1, b1)", "kernel(a, b)"],
        kernel=te.build(s, [A, B], target="llvm"),
        a=a,
        b=b,
        a1=a[:1],
        b1=b[:1],
    )
    report(
        f"start and join, {threads} threads, {one_row:.1f} µs of work each",
        f"{all_rows - one_row:.2f} µs",
    )


def idle_pool() -> None:
    vector_add(te.var("n"), parallel=True)(*vectors(1 << 16))
    time.sleep(0.05)
    before = time.process_time()
    time.sleep(1)
    report(
        "CPU time of the process in an idle second",
        f"{(time.process_time() - before) * 1e3:.2f} ms",
    )


def memory_over_calls() -> None:
    kernel, (a, b, c) = vector_add(te.var("n")), vectors(8)
    kernel(a, b, c)
    before = resident_kib()
    for _ in range(10**6):
        kernel(a, b, c)
    report("memory growth over 1,000,000 calls", f"{resident_kib() - before} KiB")


def memory_over_kernels(count: int) -> None:
    warm_up = 100
    for size in range(1, warm_up + count + 1):  # each size is a kernel that has to be compiled
        if size == warm_up + 1:
            before = resident_kib()
        vector_add(size)(*vectors(size))
    report(
        f"memory growth over {count} kernels built and dropped", f"{resident_kib() - before} KiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=int, default=2000, help="how many to build and drop")
    count = max(parser.parse_args().kernels, 1)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TE_CACHE_DIR"] = cache
        call_overhead()
        step_overhead()
        start_and_join()
        idle_pool()
        memory_over_calls()
        memory_over_kernels(count)
        pytorch_call()  # last, so that PyTorch's threads and memory are in no other figure


if __name__ == "__main__":
    main()
