"""float32 matmul beside NumPy: python -m benchmarks.matmul

Each contestant has a process of its own. They take turns, with a pause for idle threads to
stop spinning. Packing counts toward te's time.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import time
from multiprocessing.connection import Connection

Shape = tuple[int, int, int]
SHAPES = [(512, 512, 512), (1024, 1024, 1024), (2048, 2048, 2048), (997, 1003, 511)]
CONTESTANTS = ("NumPy", "te", "te, symbolic sizes")


def contestant(name: str, shape: Shape, threads: int, pipe: Connection) -> None:
    # Imported here, after the parent has set the thread counts in the environment.
    import numpy as np

    rows, columns, depth = shape
    random = np.random.default_rng()
    a = random.standard_normal((rows, depth), np.float32)
    b = random.standard_normal((depth, columns), np.float32)
    c = np.full((rows, columns), np.nan, np.float32)
    run = functools.partial(np.matmul, a, b, out=c)
    if name != "NumPy":
        import te
        from te.frontend.cli import matmul

        sizes = shape if name == "te" else map(te.var, "MNK")
        kernel = te.build(matmul.packed(matmul.declare(*sizes), te.Target("llvm"), threads))
        run = functools.partial(kernel, a, b, c)
    run()
    expected = a.astype(np.float64) @ b.astype(np.float64)
    pipe.send(bool(np.linalg.norm(c - expected) < 1e-5 * np.linalg.norm(expected)))
    while pipe.recv():
        run()
        times, end = list[float](), time.perf_counter() + 0.1
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        pipe.send(times)


def race(shape: Shape, threads: int, turns: int) -> list[float]:
    """The median seconds of each contestant."""
    os.environ["TE_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    context = multiprocessing.get_context("spawn")
    pipes = []
    for name in CONTESTANTS:
        ours, theirs = context.Pipe()
        context.Process(target=contestant, args=(name, shape, threads, theirs), daemon=True).start()
        theirs.close()
        if not ours.recv():
            raise SystemExit(f"{name} gives a wrong result for {shape}.")
        pipes.append(ours)
    times: list[list[float]] = [[] for _ in pipes]
    for _ in range(turns):
        for name, pipe, own in zip(CONTESTANTS, pipes, times, strict=True):
            pipe.send(True)
            own += pipe.recv()
            time.sleep(0.2 if name == "NumPy" and threads > 1 else 0.01)
    for pipe in pipes:
        pipe.send(False)
    return [statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=31)
    options = parser.parse_args()
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold NumPy back
        os.environ.pop(name, None)
    print("| M x N x K | threads | NumPy GFLOP/s | te GFLOP/s | ratio | ratio, symbolic sizes |")
    print("|---|---|---|---|---|---|")
    for threads in options.threads:
        for shape in SHAPES:
            peer, fixed, symbolic = race(shape, threads, options.turns)
            work, label = 2e-9 * shape[0] * shape[1] * shape[2], " x ".join(map(str, shape))
            print(
                f"| {label} | {threads} | {work / peer:.1f} | {work / fixed:.1f} "
                f"| {peer / fixed:.2f} | {peer / symbolic:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
