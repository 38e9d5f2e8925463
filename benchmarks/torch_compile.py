"""`torch.compile` with te, beside eager PyTorch and Inductor: inference and a training step.

    python -m benchmarks.torch_compile [resnet bert:train ...] [--without-inductor]

Each model gets a process with empty caches, so its first calls are cold. They include tracing.
"""

import argparse
import copy
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

NAMES = "resnet", "mobilenet", "bert", "vit", "gpt2", "llama"
_MODES = "infer", "train"
_ROUNDS = 7


def step_of(model: Any, inputs: dict[str, Any], mode: str, backend: Any) -> Callable[[], Any]:
    """A training step is the forward and the backward pass, with the model's dropout."""
    import torch

    model = copy.deepcopy(model).train(mode == "train")
    run = torch.compile(model, backend=backend) if backend else model

    def infer() -> Any:
        with torch.no_grad():
            return [run(**{key: x for key, x in inputs.items() if key != "labels"}).logits]

    def train() -> Any:
        model.zero_grad()
        (loss := run(**inputs).loss).backward()
        return [loss.detach(), *(x.grad for x in model.parameters() if x.grad is not None)]

    return train if mode == "train" else infer


def measure(name: str, mode: str, with_inductor: bool) -> dict[str, Any]:
    import torch

    import te
    from benchmarks.torch_models import MODELS

    # On one thread, other work on the machine does not count.
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    torch.manual_seed(0)
    torch.compiler.reset()  # these models share a wrapper, which would reach the limit on compiles
    model, inputs = MODELS[name]()
    backends = {"eager": None, "te": te.frontend.torch.backend}
    backends |= {"inductor": "inductor"} if with_inductor else {}
    steps = {key: step_of(model, inputs, mode, each) for key, each in backends.items()}
    torch.compile(torch.sin, backend="aot_eager")(torch.ones(1))  # imports that both would share
    first, results = {}, {}
    for key, step in steps.items():
        torch.manual_seed(0)
        start, results[key] = time.perf_counter(), torch.cat([x.flatten() for x in step()])
        first[key] = time.perf_counter() - start
    times = dict.fromkeys(steps, float("inf"))
    for key, step in [*steps.items()] * _ROUNDS:
        for _ in range(2):
            start = clock()
            step()
            times[key] = min(times[key], clock() - start)
    error = (results["te"] - results["eager"]).norm() / results["eager"].norm()
    return {"times": times, "first": first, "error": float(error)}


def _in_a_process(case: str, options: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        caches = {"TE_CACHE_DIR": f"{folder}/te", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
        command = [sys.executable, "-m", __spec__.name, case, "--here", *options]
        run = subprocess.run(command, env=os.environ | caches, stdout=subprocess.PIPE, check=True)
    return json.loads(run.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=NAMES, help=f"of {NAMES}, or as bert:train")
    parser.add_argument("--without-inductor", action="store_true")
    parser.add_argument("--here", action="store_true", help="in this process, with its caches")
    given = parser.parse_args()
    cases = [x if ":" in x else f"{x}:{mode}" for x in given.names for mode in _MODES]
    if given.here:
        for case in dict.fromkeys(cases):
            print(json.dumps(measure(*case.split(":"), not given.without_inductor)), flush=True)
        return
    print("| Model | Eager, ms | Inductor | te | Speed | Inductor, first s | te | Error |")
    print("|---" * 8 + "|")
    speeds = []
    for case in dict.fromkeys(cases):
        found = _in_a_process(case, ["--without-inductor"] * given.without_inductor)
        times, first = found["times"], found["first"]
        speeds.append(min(x for key, x in times.items() if key != "te") / times["te"])
        cells = [f"{times.get(key, float('nan')) * 1e3:.1f}" for key in ("eager", "inductor", "te")]
        cells.append(f"{speeds[-1]:.2f}")
        cells += [f"{first.get(key, float('nan')):.1f}" for key in ("inductor", "te")]
        print(f"| {case} | {' | '.join(cells)} | {found['error']:.0e} |", flush=True)
    print(f"Geometric mean {statistics.geometric_mean(speeds):.2f}, least {min(speeds):.2f}")


if __name__ == "__main__":
    main()
