"""Ten NumPy-style functions under `te.jit`, beside Numba and Inductor.

python -m benchmarks.fused [words of a name] [--turns N]

te and Inductor compile the same text, with `xp` as NumPy or PyTorch. Numba has no `axis=` for most
reductions, so it gets the parallel loops that its users write, with `fastmath`. All allocate
their results. Each contestant has its own process, and they take turns.
"""

import argparse
import ctypes
import multiprocessing
import statistics
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks.operators.worker import median_seconds, wait_until_idle

THREADS = 2
xp: Any = np


def rms_norm(x, weight):
    return x / xp.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * weight


def softmax(x):
    powers = xp.exp(x - xp.amax(x, -1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def gelu(x, bias):
    y = x + bias
    return 0.5 * y * (1 + xp.tanh(0.7978845608 * (y + 0.044715 * y**3)))


def adam(weight, gradient, mean, square):
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.999 * square + 0.001 * gradient**2
    return weight - 1e-3 * mean / (xp.sqrt(square) + 1e-8), mean, square


def distances(a, b):
    return xp.sqrt(((a[:, None] - b[None]) ** 2).sum(-1))


def nearest(points, centres):
    return ((points[:, None] - centres[None]) ** 2).sum(-1).argmin(-1)


def laplacian(u):
    return u[1:-1, 2:] + u[1:-1, :-2] + u[2:, 1:-1] + u[:-2, 1:-1] - 4 * u[1:-1, 1:-1]


def haversine(latitude, longitude):
    across = xp.cos(latitude) * 0.66 * xp.sin((longitude - 0.04) / 2) ** 2
    half = xp.sin((latitude - 0.85) / 2) ** 2 + across
    return 12742 * xp.arctan2(xp.sqrt(half), xp.sqrt(1 - half))


def standardize(x):
    centred = x - x.mean(0)
    return centred / xp.sqrt((centred**2).mean(0) + 1e-6)


def gravity(position, mass):
    offset = position[None] - position[:, None]
    square = (offset**2).sum(-1) + 1e-2
    return (offset * (mass / (square * xp.sqrt(square)))[..., None]).sum(1)


SHAPES: dict[Callable[..., Any], list[tuple[int, ...]]] = {
    rms_norm: [(2048, 1024), (1024,)],
    softmax: [(2048, 1000)],
    gelu: [(512, 3072), (3072,)],
    adam: [(1_000_000,)] * 4,
    distances: [(1000, 64), (1000, 64)],
    nearest: [(20_000, 16), (50, 16)],
    laplacian: [(1500, 1500)],
    haversine: [(1_000_000,)] * 2,
    standardize: [(10_000, 200)],
    gravity: [(2000, 3), (2000,)],
}


def operands(function: Callable[..., Any]) -> list[Any]:
    random = np.random.default_rng(0)
    return [random.random(shape, "float32") for shape in SHAPES[function]]


def prepare(library: str, function: Any) -> Callable[[], Any]:
    arrays = operands(function)
    if library == "te":
        import te

        te.runtime.set_num_threads(THREADS)
        compiled = te.jit(function)
    elif library == "Numba":
        import numba

        from benchmarks import fused_numba

        numba.set_num_threads(THREADS)
        compiled = getattr(fused_numba, function.__name__)
    elif library == "Inductor":
        import torch

        torch.set_num_threads(THREADS)
        globals()["xp"] = torch
        compiled, arrays = torch.compile(function), [torch.tensor(x) for x in arrays]
    else:
        compiled = function
    return lambda: compiled(*arrays)


def serve(library: str, pipe: Connection) -> None:
    # glibc then keeps freed memory, so that nobody takes page faults for new results.
    for option, value in (-4, 0), (-1, 1 << 30):  # M_MMAP_MAX and M_TRIM_THRESHOLD
        ctypes.CDLL(None).mallopt(option, value)
    while request := pipe.recv():
        if request == "turn":
            median_seconds(run, 0.02)  # noqa: F821
            answer: Any = median_seconds(run, 0.06)  # noqa: F821
        else:
            run = prepare(library, globals()[request])
            found = run()
            answer = [np.asarray(x) for x in (found if isinstance(found, tuple) else [found])]
        wait_until_idle()
        pipe.send(answer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*")
    parser.add_argument("--turns", type=int, default=5)
    options, context = parser.parse_args(), multiprocessing.get_context("spawn")
    pipes = {}
    for library in "NumPy", "Numba", "Inductor", "te":
        pipes[library], theirs = context.Pipe()
        context.Process(target=serve, args=(library, theirs), daemon=True).start()
        theirs.close()

    def ask(library: str, request: str) -> Any:
        pipes[library].send(request)
        return pipes[library].recv()

    print("| Function |", " | ".join(f"{x}, ms" for x in pipes), "| ratio |")
    print("|---" * (len(pipes) + 2) + "|")
    ratios = []
    for function in (x for x in SHAPES if not options.only or x.__name__ in options.only):
        exact = function(*(x.astype("float64") for x in operands(function)))
        for library in pipes:
            found = ask(library, function.__name__)
            for a, b in zip(found, exact if isinstance(exact, tuple) else [exact], strict=True):
                assert np.mean(abs(a - b) > 1e-4 * abs(b).max()) < 1e-4, (library, function)
        turns = [[ask(x, "turn") for x in pipes] for _ in range(options.turns)]
        *peers, ours = times = [statistics.median(x) * 1e3 for x in zip(*turns, strict=True)]
        ratios.append(min(peers) / ours)
        shapes = ", ".join(dict.fromkeys("x".join(map(str, x)) for x in SHAPES[function]))
        cells = [f"{function.__name__} {shapes}", *(f"{x:.3g}" for x in times), f"{ratios[-1]:.2f}"]
        print("|", " | ".join(cells), "|", flush=True)
    for pipe in pipes.values():
        pipe.send(None)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}.")


if __name__ == "__main__":
    main()
