"""Finds cliffs: python -m benchmarks.sweep [--seeds FIRST COUNT] [--only WORDS]

Each seed draws one piece of each kind. The contestants have a process each, and take turns. The
pieces are then ranked by the faster peer's time over te's.
"""

import argparse
import itertools
import multiprocessing
import statistics
from multiprocessing.connection import Connection

import numpy as np

from benchmarks.sweep.contestants import CONTESTANTS
from benchmarks.sweep.pieces import KINDS, Piece, draw
from benchmarks.sweep.worker import serve


def race(piece: Piece, pipes: list[Connection], turns: int) -> list[float]:
    for pipe in pipes:
        pipe.send(piece)
    ours, reference, *_ = (pipe.recv() for pipe in pipes)
    if not np.linalg.norm(ours - reference) <= 1e-4 * np.linalg.norm(reference):
        raise SystemExit(f"te's result is wrong for {piece.label}.")

    def turn(pipe: Connection) -> float:
        pipe.send("turn")
        return float(pipe.recv())

    rounds = [list(map(turn, pipes)) for _ in range(turns)]
    return [min(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 3), metavar=("FIRST", "COUNT"))
    parser.add_argument("--only", default="", metavar="WORDS", help="of the kinds' names")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    if not (kinds := [kind for kind in KINDS if options.only in kind]):
        parser.error(f"no kind has {options.only!r} in its name: {', '.join(KINDS)}")
    context, pipes, rows = multiprocessing.get_context("spawn"), [], []
    for name in CONTESTANTS:
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(name, options.threads, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    first, count = options.seeds
    for seed, kind in itertools.product(range(first, first + count), kinds):
        own, *others = times = race(piece := draw(kind, seed), pipes, options.turns)
        rows.append((min(others) / own, piece.label, times))
    print(f"| Piece | {' | '.join(f'{x}, ms' for x in CONTESTANTS)} | ratio |\n{'|---' * 5}|")
    for ratio, label, times in sorted(rows):
        print(f"| {label} | {' | '.join(f'{x * 1e3:.3g}' for x in times)} | {ratio:.2f} |")
    mean = statistics.geometric_mean(ratio for ratio, *_ in rows)
    print(f"\n{len(rows)} pieces: geometric mean {mean:.2f}, lowest {min(rows)[0]:.2f}.")


if __name__ == "__main__":
    main()
