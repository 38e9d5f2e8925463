"""Finds a computation in a file of tuning records."""

import functools
import os
from typing import Any

from te.autotune import structure
from te.autotune.measuring import hardware
from te.autotune.records import Log
from te.autotune.standings import Standings
from te.schedule import Schedule
from te.targets.target import Target


def best_steps(plain: Schedule, target: Target, log: Any) -> list[Any] | None:
    """The steps of the fastest recorded schedule of this computation."""
    key = structure.structure_key(plain.outputs, {})
    best = Standings(_read(log, _stamp(log)), key, "", hardware.record_key(target)).best()
    return None if best is None else best.steps


def _stamp(path: Any) -> object:
    try:
        status = os.stat(os.path.expanduser(path))
    except (OSError, TypeError):
        return object()  # `Log` says what is wrong
    return status.st_ino, status.st_size, status.st_mtime_ns


@functools.lru_cache(maxsize=1)
def _read(path: Any, stamp: object) -> Log:
    """A model builds many kernels by one log."""
    return Log(path)
