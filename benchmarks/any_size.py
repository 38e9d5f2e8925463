"""Models that are compiled once for all sizes, beside ONNX Runtime: python -m benchmarks.any_size

The two take turns in one process, on two threads, and each waits until the other's are idle.
"""

import functools
import statistics
import sys
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime

import te
from benchmarks import model_files
from benchmarks.operators.worker import median_seconds, wait_until_idle

THREADS, TURNS, NEW_TOKENS = 2, 3, 60
SIZES = [(1, 3), (1, 7), (8, 7), (1, 20), (4, 33), (1, 128), (8, 64), (1, 512)]


def session(path: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def in_turns(*contestants: Callable[[], float]) -> list[float]:
    def turn(measure: Callable[[], float]) -> float:
        wait_until_idle()
        return measure()

    rounds = [list(map(turn, contestants)) for _ in range(TURNS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def timer(run: Callable[..., Any], *arguments: Any) -> Callable[[], float]:
    return lambda: median_seconds(lambda: run(*arguments), 0.05)


def encode() -> None:
    path = model_files.minilm().path
    ours, theirs, ratios = te.frontend.onnx.compile(path, progress=False), session(path), []
    print(
        "| MiniLM | te, ms | ONNX Runtime, ms | ratio | over a fixed build |\n" + "|---" * 5 + "|"
    )
    for shape in SIZES:
        tokens = np.random.default_rng(0).integers(1000, 30000, shape)
        feeds = {"input_ids": tokens, "attention_mask": tokens**0, "token_type_ids": tokens * 0}
        np.testing.assert_allclose(ours.run(feeds)[0], theirs.run(None, feeds)[0], atol=1e-4)
        fixed = te.frontend.onnx.compile(path, shapes=dict.fromkeys(feeds, shape), progress=False)
        runs = timer(ours.run, feeds), timer(theirs.run, None, feeds), timer(fixed.run, feeds)
        own, other, least = in_turns(*runs)
        ratios.append(other / own)
        times = f"{own * 1e3:.2f} | {other * 1e3:.2f} | {other / own:.2f} | {least / own:.2f}"
        print(f"| {shape[0]} x {shape[1]} | {times} |", flush=True)
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.2f} | |")


def greedy(run: Callable[[dict[str, Any]], list[Any]], names: list[str]) -> list[int]:
    tokens, done = [464, 3290, 318, 257], 0  # "The dog is a"
    past = [np.zeros((1, 12, 0, 64), "float32")] * 12
    for _ in range(NEW_TOKENS):
        every = np.arange(len(tokens))[None]
        inputs = [np.array([tokens[done:]]), every**0, every[:, done:], *past]
        logits, *past = run(dict(zip(names, inputs, strict=True)))
        done = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def greedy_in_place(model: Any) -> list[int]:
    """The past and the present of each step are views of one array."""
    tokens, done = [464, 3290, 318, 257], 0
    cache = np.empty((12, 1, 12, len(tokens) + NEW_TOKENS, 64), "float32")
    for _ in range(NEW_TOKENS):
        every = np.arange(total := len(tokens))[None]
        logits = np.empty((1, total - done, 50257), "float32")
        inputs = [np.array([tokens[done:]]), every**0, every[:, done:], *cache[..., :done, :]]
        model.kernel(*inputs, logits, *cache[..., :total, :])
        done = total
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def generate() -> None:
    path = model_files.distilgpt2()
    ours, theirs = te.frontend.onnx.compile(path, progress=False), session(path)
    loops = {
        "te": lambda: greedy(ours.run, ours.input_names),
        "te, in the caller's cache": lambda: greedy_in_place(ours),
        "ONNX Runtime": lambda: greedy(lambda feeds: theirs.run(None, feeds), ours.input_names),
    }
    assert len({tuple(loop()) for loop in loops.values()}) == 1
    times = in_turns(*(functools.partial(timeit.timeit, loop, number=1) for loop in loops.values()))
    for name, seconds in zip(loops, times, strict=True):
        print(f"distilgpt2, {name}: {NEW_TOKENS / seconds:.1f} tokens a second")


if __name__ == "__main__":
    te.runtime.set_num_threads(THREADS)
    for part in encode, generate:
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
