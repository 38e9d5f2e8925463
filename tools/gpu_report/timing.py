"""Times te and its peers in the same way, and in turns, so that drifting clocks affect all."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

from te.runtime.timing import duration
from tools.gpu_report.peers import Call

# The seconds that one of so many calls takes.
Stopwatch = Callable[[Call, int], float]

_TURNS, _SECONDS_FOR_A_TURN = 9, 0.02
_HEAD_START_CYCLES = 20_000_000  # 10 ms at 2 GHz


def on_device(torch: Any, call: Call, count: int) -> float:
    """By events. The device waits while the calls are queued, so Python's time is no part of it."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(_HEAD_START_CYCLES)
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000 / count


def on_host(torch: Any, call: Call, count: int) -> float:
    """By the wall clock, until the device has finished."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def race(
    ours: Call,
    peers: Mapping[str, Call | str],
    stopwatch: Stopwatch,
    most_calls: int,
    aims: Mapping[str, float | None] | None = None,
) -> str:
    """Each median, and each peer's over te's with its aim. A peer that is a text is only quoted."""
    calls = {"te": ours} | {name: x for name, x in peers.items() if not isinstance(x, str)}
    counts = {}
    for name, call in calls.items():
        once = max(min(stopwatch(call, 1) for _ in range(2)), 1e-9)
        counts[name] = max(1, min(most_calls, int(_SECONDS_FOR_A_TURN / once)))
    turns = [{k: stopwatch(call, counts[k]) for k, call in calls.items()} for _ in range(_TURNS)]
    medians = {name: statistics.median(turn[name] for turn in turns) for name in calls}
    lower, _, upper = statistics.quantiles([turn["te"] for turn in turns])
    cells = [f"te {duration(medians['te'])} (spread {(upper - lower) / medians['te']:.0%})"]
    for name, peer in peers.items():
        if isinstance(peer, str):
            cells.append(f"{name} is left out: {peer}")
        else:
            ratio = medians[name] / medians["te"]
            cells.append(f"{name} {duration(medians[name])}, ratio {ratio:#.3g}")
            if aim := (aims or {}).get(name):
                cells[-1] += f", aim {aim} {'met' if ratio >= aim else 'MISSED'}"
    return " | ".join(cells)
