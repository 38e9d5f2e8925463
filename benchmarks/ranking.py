"""How well the CPU's cost model ranks schedules: python -m benchmarks.ranking [--only WORDS]

For the slowest kernel of each piece of the sweep, the candidates are the automatic schedule and
others that differ from it in one decision. Each is estimated and timed, on one thread.
"""

import argparse
import random
import re
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from scipy.stats import spearmanr

import te
from benchmarks.sweep.pieces import KINDS, Piece, draw
from te.schedule.auto import construct
from te.schedule.auto.decisions import Decisions

TARGET = te.Target("llvm -num-cores=1")
_TURNS, _TURN_SECONDS = 3, 0.004


class Candidate(NamedTuple):
    change: str
    estimate: float
    seconds: float


def _seconds(kernel: Any, arrays: Sequence[Any]) -> float:
    times, end = list[float](), time.process_time() + _TURN_SECONDS
    while len(times) < 2 or time.process_time() < end:
        start = time.process_time()
        kernel(*arrays)
        times.append(time.process_time() - start)
    return min(times)


def candidates(piece: Piece, count: int) -> list[Candidate]:
    """The automatic schedule comes first."""
    model = te.frontend.onnx.compile(onnx.load_from_string(piece.model), TARGET, progress=False)
    times = [row.timing.median for row in model.profile(piece.inputs)]
    inputs, outputs = model._current().groups[int(np.argmax(times))].define()
    values = np.random.default_rng(0)
    arrays = [
        te.nd.array(values.random(list(map(int, x.shape))).astype(x.dtype))
        for x in (*inputs, *outputs)
    ]
    construct(te.create_schedule(outputs), TARGET, usual := Decisions({}))
    # Each decision gets a turn before any gets a second one.
    draws, changes = random.Random(piece.label), []
    for name, offer in usual.offers.items():
        others = [x for x in offer.options if x != offer.taken]
        draws.shuffle(others)
        changes += [(turn + draws.random(), {name: x}) for turn, x in enumerate(others)]
    built = []
    for given in [{}, *(x for _, x in sorted(changes, key=lambda x: x[0])[: count - 1])]:
        schedule = construct(te.create_schedule(outputs), TARGET, decisions := Decisions(given))
        if decisions.estimate < np.inf:
            built.append(
                (given, decisions.estimate, te.build(schedule, [*inputs, *outputs], TARGET))
            )
    rounds = [[_seconds(kernel, arrays) for *_, kernel in built] for _ in range(_TURNS)]
    return [
        Candidate(str(given), estimate, min(seconds))
        for (given, estimate, _), *seconds in zip(built, *rounds, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.ranking", description=__doc__)
    parser.add_argument("--only", default="", metavar="PATTERN", help="of the kinds' names")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--candidates", type=int, default=16)
    options = parser.parse_args()
    print(f"| Piece | Rank correlation | Best over automatic | Best changes |\n{'|---' * 4}|")
    correlations, shares = [], []
    for piece in (draw(x, n) for n in options.seeds for x in KINDS if re.search(options.only, x)):
        found = candidates(piece, options.candidates)
        _, estimates, seconds = zip(*found, strict=True)
        if len(set(estimates)) < 3:  # there is nothing to rank
            continue
        correlations.append(spearmanr(estimates, seconds).statistic)
        shares.append(min(seconds) / seconds[0])
        better = (
            x for x in sorted(found, key=lambda x: x.seconds)[:3] if x.seconds < 0.97 * seconds[0]
        )
        changes = ", ".join(f"{x.change} {x.seconds / seconds[0]:.2f}" for x in better)
        print(
            f"| {piece.label} | {correlations[-1]:.2f} | {shares[-1]:.2f} | {changes} |", flush=True
        )
    print(
        f"\nMedian correlation {statistics.median(correlations):.2f}. The automatic schedule has "
        f"{statistics.geometric_mean(shares):.0%} of the best one's speed, "
        f"and at least {min(shares):.0%}."
    )


if __name__ == "__main__":
    main()
