"""Whole models at batch 1, beside ONNX Runtime: python -m benchmarks.models [words of a name]

Each contestant has its own process, and they take turns. A compile is timed from the file, in a new
process that has imported `onnx` and not te: first with an empty cache, then with what that left.
"""

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks.model_files import MODELS, ModelFile
from benchmarks.operators.worker import median_seconds, wait_until_idle

TURNS = 15


def peak_live_bytes(model: Any) -> int:
    """The most that a model's intermediates take at any one time. No memory plan needs less."""
    from te.graph.emitter import storage_of

    outputs = set(map(storage_of, model.graph.outputs.values()))
    steps = [set(map(storage_of, (*x.inputs, *x.outputs))) for x in model._current().groups]
    last = {x: n for n, values in enumerate(steps) for x in values - outputs if x.node}
    alive, peak = set(), 0
    for n, values in enumerate(steps):
        alive = {x for x in alive | values if last.get(x, -1) >= n}
        peak = max(peak, sum(x.bytes for x in alive))
    return peak


def with_te(file: ModelFile, threads: int) -> tuple[Callable[[], Any], dict[str, float]]:
    import onnx  # noqa: F401

    start = time.perf_counter()
    import te

    shapes = {name: array.shape for name, array in file.inputs.items()}
    model = te.frontend.onnx.compile(file.path, "llvm", shapes, progress=False)
    figures = {"compile": time.perf_counter() - start, "live": peak_live_bytes(model)}
    figures |= {"arena": model.kernel.arena_bytes, "workspace": model.kernel.workspace_bytes}
    return lambda: model.run(file.inputs), figures


def with_onnxruntime(file: ModelFile, threads: int) -> tuple[Callable[[], Any], dict[str, float]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    runner = onnxruntime.InferenceSession(file.path, options, ["CPUExecutionProvider"])
    return lambda: runner.run(None, file.inputs), {}


def serve(prepare: Callable[..., Any], file: ModelFile, threads: int, pipe: Connection) -> None:
    run, figures = prepare(file, threads)
    answer: Any = run(), figures
    while True:
        wait_until_idle()
        pipe.send(answer)
        if not pipe.recv():
            return
        run()
        answer = median_seconds(run, 0.15)


def started(prepare: Callable[..., Any], file: ModelFile, threads: int) -> tuple[Any, Any, Any]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(prepare, file, threads, theirs), daemon=True)
    process.start()
    theirs.close()
    return process, ours, ours.recv()


def stop(process: Any, pipe: Connection) -> None:
    pipe.send(None)
    process.join()


def race(name: str, file: ModelFile, threads: int) -> str:
    with tempfile.TemporaryDirectory() as os.environ["TE_CACHE_DIR"]:
        process, pipe, (_, cold) = started(with_te, file, threads)
        stop(process, pipe)
        contestants = [started(prepare, file, threads) for prepare in (with_te, with_onnxruntime)]
    (found, figures), (wanted, _) = (first for *_, first in contestants)
    error = max(
        np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, wanted, strict=True)
    )
    if not error < 1e-3:
        raise SystemExit(f"The outputs of {name} differ by {error:.1e}.")
    times: list[list[float]] = [[], []]
    for _ in range(TURNS):
        for own, (_, pipe, _) in zip(times, contestants, strict=True):
            pipe.send("turn")
            own.append(pipe.recv())
    for process, pipe, _ in contestants:
        stop(process, pipe)
    ours, theirs = map(statistics.median, times)
    cells = [
        name, f"{theirs * 1e3:.3g}", f"{ours * 1e3:.3g}", f"{theirs / ours:.2f}", f"{error:.0e}",
        f"{cold['compile']:.1f} / {figures['compile']:.1f}",
        f"{figures['arena'] / 1e6:.1f} ({figures['arena'] / figures['live']:.2f})",
        f"{(figures['workspace'] - figures['arena']) / 1e6:.1f}",
    ]  # fmt: skip
    return f"| {' | '.join(cells)} |"


def main() -> None:
    import te

    print(
        "| Model | ONNX Runtime, ms | te, ms | ratio | error | compile, s: cold / cached "
        f"| arena, MB (over the least possible) | scratch, MB |\n{'|---' * 8}|"
    )
    for name, fetch in MODELS.items():
        if " ".join(sys.argv[1:]) in name:
            print(race(name, fetch(), te.runtime.num_threads()), flush=True)


if __name__ == "__main__":
    main()
