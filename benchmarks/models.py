"""Whole models at batch 1, beside ONNX Runtime and OpenVINO: python -m benchmarks.models [names]

Each contestant has its own process, and they take turns. The ratio is the faster peer's time over
te's. A compile is timed from the file. The cache starts empty, and the models of a run share it, so
name one model to time a cold compile.
"""

import argparse
import contextlib
import importlib.util
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks.model_files import MODELS, ModelFile
from benchmarks.operators.worker import median_seconds, wait_until_idle

WARM_UP_SECONDS, TURN_SECONDS = 0.03, 0.08


def peak_live_bytes(model: Any) -> int:
    """The most that a model's intermediates take at any one time. No memory plan needs less."""
    from te.graph.emitter import storage_of

    outputs = set(map(storage_of, model.graph.outputs.values()))
    steps = [
        {group.places.get(x, [x])[0] for x in map(storage_of, (*group.inputs, *group.outputs))}
        for group in model._current().groups
    ]
    last = {x: n for n, values in enumerate(steps) for x in values - outputs if x.node}
    alive, peak = set(), 0
    for n, values in enumerate(steps):
        alive = {x for x in alive | values if last.get(x, -1) >= n}
        peak = max(peak, sum(x.bytes for x in alive))
    return peak


def with_te(file: ModelFile, threads: int) -> tuple[Callable[[], Any], dict[str, float]]:
    import te.frontend.onnx

    start = time.perf_counter()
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


def with_openvino(file: ModelFile, threads: int) -> tuple[Callable[[], Any], dict[str, float]]:
    import openvino

    core = openvino.Core()
    model = core.read_model(file.path)
    model.reshape({name: list(array.shape) for name, array in file.inputs.items()})
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda: request.infer(file.inputs, share_inputs=True, share_outputs=True).to_tuple(), {}


PEERS = {"ONNX Runtime": with_onnxruntime, "OpenVINO": with_openvino}


def serve(prepare: Callable[..., Any], threads: int, pipe: Connection) -> None:
    """Answers a file with its outputs and figures, and "turn" with seconds."""
    while request := pipe.recv():
        if request != "turn":
            run, figures = prepare(request, threads)
            answer: Any = run(), figures
            is_short = median_seconds(run, 0) < TURN_SECONDS
        else:
            if is_short:  # its weights may fit a cache, which the others have filled since
                median_seconds(run, WARM_UP_SECONDS)
            answer = median_seconds(run, TURN_SECONDS)
        wait_until_idle()
        pipe.send(answer)


def started(prepare: Callable[..., Any], threads: int) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=serve, args=(prepare, threads, theirs)).start()
    theirs.close()
    return ours


def race(name: str, pipes: list[Connection], turns: int) -> float:
    """Prints a row, and returns its ratio. te is the first contestant."""
    file = MODELS[name]()
    pipes[0].send(file)
    found, figures = pipes[0].recv()
    for pipe in pipes[1:]:
        pipe.send(file)
    errors = [
        np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        for pipe in pipes[1:]
        for ours, theirs in zip(found, pipe.recv()[0], strict=True)
    ]
    if not (error := np.max(errors)) < file.tolerance:
        raise SystemExit(f"The outputs of {name} differ by {error:.1e}.")
    times: list[list[float]] = [[] for _ in pipes]
    for _ in range(turns):
        for own, pipe in zip(times, pipes, strict=True):
            pipe.send("turn")
            own.append(pipe.recv())
    ours, *theirs = map(statistics.median, times)
    cells = [
        name, *(f"{seconds * 1e3:.3g}" for seconds in (*theirs, ours)), f"{min(theirs) / ours:.2f}",
        f"{error:.0e}", f"{figures['compile']:.1f}",
        f"{figures['arena'] / 1e6:.1f} ({figures['arena'] / figures['live']:.2f})",
        f"{(figures['workspace'] - figures['arena']) / 1e6:.1f}",
    ]  # fmt: skip
    print(f"| {' | '.join(cells)} |", flush=True)
    return min(theirs) / ours


def main() -> None:
    import te

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"parts of {', '.join(MODELS)}")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--cached", action="store_true", help="compile with the usual cache")
    options = parser.parse_args()
    names = [x for x in MODELS if any(part.lower() in x.lower() for part in options.names or [""])]
    if not names or options.turns < 1:
        parser.error("it needs a model and a turn")
    peers = [x for x in PEERS if importlib.util.find_spec(x.lower().replace(" ", ""))]
    print(
        f"| Model | {''.join(f'{x}, ms | ' for x in peers)}te, ms | ratio | error | compile, s "
        f"| arena, MB (over the least possible) | scratch, MB |\n{'|---' * (7 + len(peers))}|"
    )
    with tempfile.TemporaryDirectory() as cache:
        if not options.cached:
            os.environ["TE_CACHE_DIR"] = cache
        pipes = [started(x, te.runtime.num_threads()) for x in (with_te, *map(PEERS.get, peers))]
        try:
            ratios = [race(name, pipes, options.turns) for name in names]
        finally:
            for pipe in pipes:
                with contextlib.suppress(BrokenPipeError):
                    pipe.send(None)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
