"""Whether te's kernels and PyTorch's slow each other down, and what an operator's call costs.

Run with `python -m benchmarks.pytorch_threads`. te computes `x * sigmoid(x)` and PyTorch
`sigmoid(x)`, each alone and then alternating. "separate" keeps te on the threads of its own pool.
"""

import argparse
import statistics
import time
import timeit
from collections.abc import Callable

import torch

import te
from te.runtime.pool import openmp

SIZES = {"short": 1 << 16, "medium": 1 << 19, "long": 1 << 23}
SETTLING_SECONDS = 0.02  # longer than either library's threads spin
SAMPLING_SECONDS = 0.04


def mean_microseconds(calls: list[Callable[[], object]]) -> list[float]:
    """The time of each, as they alternate. A median would hide the stalls that this is about."""
    for seconds in SETTLING_SECONDS, SAMPLING_SECONDS:
        totals, count = [0.0] * len(calls), 0
        now = time.perf_counter()
        end = now + seconds
        while now < end:
            for number, call in enumerate(calls):
                call()
                before, now = now, time.perf_counter()
                totals[number] += now - before
            count += 1
    return [total / count * 1e6 for total in totals]


def swish(size: int) -> tuple[te.Tensor, te.Tensor]:
    X = te.placeholder((size,), name="X")
    return X, te.compute((size,), lambda i: X[i] * te.sigmoid(X[i]), name="Y")


def compete(label: str, size: int, turns: int) -> None:
    X, Y = swish(size)
    kernel = te.build(te.auto_schedule(Y), [X, Y])
    x, y, z = torch.randn(size), torch.empty(size), torch.empty(size)
    torch.testing.assert_close(kernel(x), torch.nn.functional.silu(x))
    ours, theirs = (lambda: kernel(x, y)), (lambda: torch.sigmoid(x, out=z))
    parallel = openmp.table[0]
    samples: dict[str, list[list[float]]] = {"separate": [], "shared": []}
    for _ in range(turns):
        for threads, found in samples.items():
            openmp.table[0] = parallel if threads == "shared" else None
            orders = [ours], [theirs], [ours, theirs]
            found.append([each for calls in orders for each in mean_microseconds(calls)])
    for threads, found in samples.items():
        times = [statistics.median(column) for column in zip(*found, strict=True)]
        cells = " | ".join(f"{each:.0f}" if each >= 100 else f"{each:.1f}" for each in times)
        print(f"| {label} | {threads} | {cells} | {sum(times[2:]) / sum(times[:2]):.2f} |")


def call_overhead() -> None:
    X, Y = swish(8)
    op = te.frontend.torch.operator(Y, [X])

    @torch.library.custom_op("benchmark::silu", mutates_args=())
    def custom(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.silu(x)

    custom.register_autograd(
        lambda ctx, head: torch.ops.aten.silu_backward(head, *ctx.saved_tensors),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    names = {"x": torch.randn(8), "w": torch.randn(8, requires_grad=True), "torch": torch}
    print("\n| 8 elements, µs | no gradient | recorded | with backward |\n|---|---|---|---|")
    contestants = {
        "te's operator": op,
        "`silu` in a `torch.library.custom_op`": custom,
        "`silu`": torch.nn.functional.silu,
    }
    for label, function in contestants.items():
        times = []
        for statement in "f(x)", "f(w)", "torch.autograd.grad(f(w), w, x)":
            runs = timeit.repeat(statement, number=300, repeat=21, globals=names | {"f": function})
            times.append(f"{statistics.median(runs) / 300 * 1e6:.1f}")
        print(f"| {label} | {' | '.join(times)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=15)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    te.runtime.set_num_threads(arguments.threads)
    print("| Kernels, µs | Threads | te alone | PyTorch alone | te | PyTorch | slowdown |")
    print("|---|---|---|---|---|---|---|")
    for label, size in SIZES.items():
        compete(f"{label}, {size} elements", size, arguments.turns)
    call_overhead()


if __name__ == "__main__":
    main()
