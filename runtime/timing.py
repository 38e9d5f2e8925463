"""Measuring how long a kernel takes."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

# A benchmark's sample lasts at least this long, so that reading the clock is no part of it.
_SAMPLE_SECONDS = 1e-3
_FEWEST_SAMPLES, _MOST_PROFILE_RUNS = 5, 1000
BENCHMARK_SECONDS = 0.25

# The seconds that a given number of calls take.
Stopwatch = Callable[[int], float]
# Takes the samples of a `Timing`.
Measure = Callable[[Stopwatch], tuple[float, ...]]


@dataclass(frozen=True, repr=False)
class Timing:
    """Times in seconds per call, and the rates that follow from their median."""

    results: tuple[float, ...]  # one for each sample
    flops: int  # arithmetic operations in one call
    bytes: int  # the size of all arrays: the least that one call moves, if it uses them whole
    emulated: bool = False  # one run in the CUDA emulator, which says nothing about a GPU

    @property
    def median(self) -> float:
        return float(np.median(self.results))

    @property
    def mean(self) -> float:
        return float(np.mean(self.results))

    @property
    def std(self) -> float:
        return float(np.std(self.results))

    @property
    def min(self) -> float:
        return min(self.results)

    @property
    def max(self) -> float:
        return max(self.results)

    @property
    def spread(self) -> float:
        """The interquartile range as a fraction of the median."""
        lower, upper = np.percentile(self.results, [25, 75])
        return float(upper - lower) / self.median

    @property
    def gflops(self) -> float:
        return self.flops / self.median / 1e9

    @property
    def gb_per_s(self) -> float:
        return self.bytes / self.median / 1e9

    def __repr__(self) -> str:
        if self.emulated:
            return f"<Timing emulated on the CPU, not a GPU's speed: {duration(self.median)}>"
        parts = [f"median {duration(self.median)}", f"spread {self.spread:.1%}"]
        if self.flops:
            parts.append(f"{self.gflops:.4g} GFLOP/s")
        parts += [f"{self.gb_per_s:.4g} GB/s", f"n={len(self.results)}"]
        return f"<Timing {', '.join(parts)}>"


def duration(seconds: float) -> str:
    for unit, scale in ("s", 1.0), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= scale:
            return f"{seconds / scale:.4g} {unit}"
    return f"{seconds / 1e-9:.4g} ns"


def on_host(run: Callable[[], object]) -> Stopwatch:
    def stopwatch(number: int) -> float:
        start = time.perf_counter()
        for _ in itertools.repeat(None, number):
            run()
        return time.perf_counter() - start

    return stopwatch


def _sample(stopwatch: Stopwatch, number: int, least_seconds: float) -> tuple[float, int]:
    """Seconds per call over `number` calls, or as many as last long enough; and how many."""
    while True:
        elapsed = max(stopwatch(number), 1e-9)
        if elapsed >= least_seconds:
            return elapsed / number, number
        number = math.ceil(number * min(1.25 * least_seconds / elapsed, 100))


def repeat_runs(
    stopwatch: Stopwatch, number: int, repeat: int, least_seconds: float
) -> tuple[float, ...]:
    """`repeat` samples of at least `number` calls and `least_seconds` each."""
    results = []
    for _ in range(repeat):
        seconds, number = _sample(stopwatch, number, least_seconds)
        results.append(seconds)
    return tuple(results)


def run_for(stopwatch: Stopwatch, seconds: float) -> tuple[float, ...]:
    """As many samples as fit in `seconds`."""
    _, number = _sample(stopwatch, 1, _SAMPLE_SECONDS)
    deadline = time.perf_counter() + seconds
    results: list[float] = []
    while len(results) < _FEWEST_SAMPLES or time.perf_counter() < deadline:
        results.append(_sample(stopwatch, number, 0)[0])
    return tuple(results)


def sample_steps(run: Callable[[], Sequence[float]]) -> list[Sequence[float]]:
    """What `run` returns in each of the runs of a profile."""
    deadline = time.perf_counter() + BENCHMARK_SECONDS
    runs = [run() for _ in range(_FEWEST_SAMPLES)]
    while len(runs) < _MOST_PROFILE_RUNS and time.perf_counter() < deadline:
        runs.append(run())
    return runs
