"""The process of one contestant."""

from multiprocessing.connection import Connection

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
