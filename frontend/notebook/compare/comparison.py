"""te.compare: a race between kernels and functions that give the same results."""

import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import te
from te.frontend.notebook import markup
from te.frontend.notebook.compare import agreement
from te.frontend.notebook.compare.agreement import Contestant
from te.frontend.notebook.compare.ceilings import Ceilings, measure_ceilings
from te.frontend.notebook.compare.roofline import draw_roofline
from te.frontend.notebook.units import counted, duration, listing, rounded
from te.runtime import timing
from te.runtime.gpu.kernel import CudaKernel
from te.runtime.kernel import Kernel
from te.runtime.timing import Timing

_TURNS = 5
_TURN_SECONDS = 0.05
_LONGEST_WAIT = 0.2
_STEADY_SPREAD = 0.5
_NUMERIC = range(1, 6)


def compare(
    contestants: Mapping[str, Contestant], /, *arrays: Any, tolerance: float | None = None
) -> "Comparison":
    """Checks that kernels and functions agree on these arguments, and then times them in turns.

    The first is the reference, and the arrays are left as they are. `tolerance` is the relative
    error allowed, which by default follows from the dtype.
    """
    if not isinstance(contestants, Mapping) or not contestants:
        raise te.ArgumentError('compare takes a dict first, such as {"mine": kernel, "NumPy": f}.')
    named = {str(name): each for name, each in contestants.items()}
    for name, each in named.items():
        if not callable(each):
            advice = " Build it with te.build." * isinstance(each, te.Schedule)
            raise te.ArgumentError(
                f"compare: {name} is a {type(each).__name__}, not a kernel or a function.{advice}"
            )
    if not (tolerance is None or (isinstance(tolerance, int | float) and tolerance >= 0)):
        raise te.ArgumentError(f"compare: tolerance is {tolerance!r}, expected 0 or more.")
    dtype = agreement.check_agreement(named, arrays, tolerance)
    timings = _race(named, arrays)
    on_cpu = [
        name
        for name, each in named.items()
        if timings[name].flops and timings[name].bytes and not isinstance(each, CudaKernel)
    ]
    if not on_cpu or any(map(_is_on_gpu, arrays)):
        return Comparison(timings, [], None)
    _wait_for_idle_threads()
    return Comparison(timings, on_cpu, measure_ceilings(dtype, {x: timings[x] for x in on_cpu}))


def _is_on_gpu(array: Any) -> bool:
    if isinstance(array, te.nd.NDArray):
        return array.device != te.cpu()
    return bool(getattr(array, "is_cuda", False)) or hasattr(array, "__cuda_array_interface__")


def _race(contestants: Mapping[str, Contestant], arrays: Sequence[Any]) -> dict[str, Timing]:
    outputs = agreement.output_positions(contestants, len(arrays))
    shared = agreement.copies(arrays, outputs)
    # A function is credited with the arithmetic and the bytes of the first kernel.
    counts = {
        name: each.measure(lambda _: (), shared, {})
        for name, each in contestants.items()
        if isinstance(each, Kernel)
    }
    usual = replace(next(iter(counts.values()), Timing((), 0, 0)), results=(), emulated=False)
    timings = {name: counts.get(name, usual) for name in contestants}
    for _ in range(_TURNS):
        for name, each in contestants.items():
            if not timings[name].emulated:
                _wait_for_idle_threads()
                samples = _turn(each, agreement.arguments_for(each, shared, outputs))
                timings[name] = replace(timings[name], results=timings[name].results + samples)
    return timings


def _wait_for_idle_threads() -> None:
    """A BLAS library's threads spin for a while after a call, and would slow the next in turn."""
    deadline = time.perf_counter() + _LONGEST_WAIT
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def _samples(stopwatch: timing.Stopwatch) -> tuple[float, ...]:
    first = stopwatch(1)
    # A short call is timed once it has its caches and threads back from the last contestant.
    return (first,) if first > _TURN_SECONDS else timing.run_for(stopwatch, _TURN_SECONDS)


def _turn(contestant: Contestant, arguments: list[Any]) -> tuple[float, ...]:
    if isinstance(contestant, CudaKernel):
        return contestant.measure(_samples, arguments, {}).results
    calls = timing.on_host(lambda: contestant(*arguments))
    on_gpu = [array for array in arguments if _is_on_gpu(array)]
    if not on_gpu:
        return _samples(calls)

    def wait() -> None:
        if isinstance(on_gpu[0], te.nd.NDArray):
            on_gpu[0].device.sync()
        elif hasattr(on_gpu[0], "is_cuda"):
            sys.modules["torch"].cuda.synchronize(on_gpu[0].device)
        else:
            te.cuda().sync()

    return _samples(lambda number: calls(number) + timing.on_host(wait)(1))


class Comparison:
    """The result of `te.compare`. `timings` has the timing of each name."""

    def __init__(
        self, timings: dict[str, Timing], plotted: list[str], ceilings: Ceilings | None
    ) -> None:
        self.timings = timings
        self._plotted, self._ceilings = plotted, ceilings

    def _rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [("", "Time", "Spread", "Speedup", "GFLOP/s", "GB/s")]
        base = next((each.median for each in self.timings.values() if not each.emulated), 0)
        for name, each in self.timings.items():
            if each.emulated:
                rows.append((name, "emulated", "", "", "", ""))
                continue
            rates = [rounded(rate) if rate else "" for rate in (each.gflops, each.gb_per_s)]
            speedup = f"{rounded(base / each.median)}x"
            rows.append((name, duration(each.median), f"{each.spread:.0%}", speedup, *rates))
        return rows

    def _notes(self) -> list[str]:
        notes = ["The results agree."] * (len(self.timings) > 1)
        if any(each.emulated for each in self.timings.values()):
            notes.append("An emulated kernel ran on the CPU, so it has no speed to show.")
        if any(x.spread > _STEADY_SPREAD for x in self.timings.values() if not x.emulated):
            notes.append("The times vary widely, as on a busy machine, so compare them with care.")
        if found := self._ceilings:
            cached = f", {rounded(found.cached_gb_per_s or 0)} GB/s from cache at this size"
            notes.append(
                f"Measured ceilings on {counted(found.threads, 'thread')}: "
                f"{rounded(found.gflops)} GFLOP/s in {found.dtype}, "
                f"{rounded(found.memory_gb_per_s)} GB/s from memory"
                f"{cached * bool(found.cached_gb_per_s)}."
            )
            if found.raised_by:
                notes.append(
                    f"They include the rate of {listing(found.raised_by)}, which beat te's probes: "
                    "the machine is busy, or the work costs less than it is credited with."
                )
        return notes

    def __repr__(self) -> str:
        return "\n".join([*markup.text_table(self._rows(), _NUMERIC), *self._notes()])

    def _repr_html_(self) -> str:
        parts = [markup.table(self._rows(), _NUMERIC), markup.paragraph(" ".join(self._notes()))]
        if self._ceilings:
            plotted = {name: self.timings[name] for name in self._plotted}
            parts.append(draw_roofline(plotted, self._ceilings))
        return markup.page(*parts)
