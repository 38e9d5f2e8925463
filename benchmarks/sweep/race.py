"""Runs pieces beside the peers. Each contestant has a process, and they take turns."""

import multiprocessing
import statistics
from collections.abc import Iterable
from multiprocessing.connection import Connection

import numpy as np

from benchmarks.operators.worker import median_seconds, wait_until_idle
from benchmarks.sweep.contestants import CONTESTANTS
from benchmarks.sweep.pieces import Piece

_WARM_UP_SECONDS, _TURN_SECONDS = 0.01, 0.03


def serve(name: str, threads: int, pipe: Connection) -> None:
    """Answers a piece with its result, and anything else with the time of a turn."""
    while request := pipe.recv():
        if isinstance(request, Piece):
            run = CONTESTANTS[name](request, threads)
            answer = run()
        else:
            median_seconds(run, _WARM_UP_SECONDS)
            answer = median_seconds(run, _TURN_SECONDS)
        wait_until_idle()
        pipe.send(answer)


def race(piece: Piece, pipes: list[Connection], turns: int, tolerance: float) -> list[float]:
    for pipe in pipes:
        pipe.send(piece)
    ours, reference, *_ = (np.float32(pipe.recv()) for pipe in pipes)
    if not np.linalg.norm(ours - reference) <= tolerance * np.linalg.norm(reference):
        raise SystemExit(f"te's result is wrong for {piece.label}.")

    def turn(pipe: Connection) -> float:
        pipe.send("turn")
        return float(pipe.recv())

    rounds = [list(map(turn, pipes)) for _ in range(turns)]
    return [min(times) for times in zip(*rounds, strict=True)]


def rank(pieces: Iterable[Piece], threads: int, turns: int, tolerance: float = 1e-4) -> None:
    """Prints a table, with the piece first at which te is furthest behind."""
    context, pipes, rows = multiprocessing.get_context("spawn"), [], []
    for name in CONTESTANTS:
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(name, threads, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    for piece in pieces:
        own, *others = times = race(piece, pipes, turns, tolerance)
        rows.append((min(others) / own, piece.label, times))
    for pipe in pipes:
        pipe.send(None)
    print(f"| Piece | {' | '.join(f'{x}, ms' for x in CONTESTANTS)} | ratio |\n{'|---' * 5}|")
    for ratio, label, times in sorted(rows):
        print(f"| {label} | {' | '.join(f'{x * 1e3:.3g}' for x in times)} | {ratio:.2f} |")
    mean = statistics.geometric_mean(ratio for ratio, *_ in rows)
    print(f"\n{len(rows)} pieces: geometric mean {mean:.2f}, lowest {min(rows)[0]:.2f}.")
