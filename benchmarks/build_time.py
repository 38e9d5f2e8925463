"""Import and build times: python -m benchmarks.build_time

Each measurement is a new process with an empty cache.
"""

import os
import statistics
import subprocess
import sys
import tempfile

ADD = """
def schedule(size):
    A, B = te.placeholder((size,)), te.placeholder((size,))
    C = te.compute((size,), lambda i: A[i] + B[i])
    s = te.create_schedule(C.op)
    s[C].vectorize(s[C].split(C.op.axis[0], 8)[1])
    return s
"""
MATMUL = "matmul.packed(matmul.declare({}), te.Target(), 2)"
CHAIN = """
def schedule(count, inline):
    T = te.placeholder((4, 4))
    for _ in range(count):
        T = te.compute((4, 4), lambda i, j: T[i, j] + 1)
    s = te.create_schedule(T.op)
    for stage in s.stages[1:-1] if inline else []:
        stage.compute_inline()
    return s
"""
WARM = f"import te\nfrom te.frontend.cli import matmul\n{ADD}\nte.build(schedule(99))\n"
# What is measured: the set-up, and the statement that is timed.
CASES = {
    "`import te`, after NumPy": ("import numpy", "import te"),
    "first build of a process (vector add; loads LLVM)": (
        f"import te\n{ADD}",
        "te.build(schedule(1003))",
    ),
    "vector add": (WARM, "te.build(schedule(1003))"),
    "matmul 1024 x 1024 x 1024": (WARM, f"te.build({MATMUL.format('1024, 1024, 1024')})"),
    "matmul 997 x 1003 x 511": (WARM, f"te.build({MATMUL.format('997, 1003, 511')})"),
    "matmul, symbolic sizes": (WARM, f"te.build({MATMUL.format('*map(te.var, [1, 2, 3])')})"),
    "250 chained stages": (WARM + CHAIN, "te.build(schedule(250, False))"),
    "1000 chained stages": (WARM + CHAIN, "te.build(schedule(1000, False))"),
    "250 chained stages, inlined": (WARM + CHAIN, "te.build(schedule(250, True))"),
    "1000 chained stages, inlined": (WARM + CHAIN, "te.build(schedule(1000, True))"),
}


def seconds(setup: str, statement: str) -> float:
    lines = ["import time", setup, "start = time.perf_counter()", statement]
    script = "\n".join([*lines, "print(time.perf_counter() - start)"])
    with tempfile.TemporaryDirectory() as cache:
        # An installed package has its bytecode.
        environment = os.environ | {"TE_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
        return float(subprocess.check_output([sys.executable, "-c", script], env=environment))


def main() -> None:
    print("| What | ms, median of 5 |\n|---|---|")
    for name, case in CASES.items():
        print(
            f"| {name} | {1e3 * statistics.median(seconds(*case) for _ in range(5)):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
