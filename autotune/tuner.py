"""The way in: `te.tune`, and the `Tuner` behind it."""

import contextlib
import math
import numbers
import os
from collections.abc import Callable, Sequence
from typing import Any

from te.autotune import rounds
from te.autotune.knobs import Knobs
from te.autotune.measuring import cluster, hardware
from te.autotune.measuring.pools import LocalPool, Pool
from te.autotune.progress import Progress
from te.autotune.records import Log
from te.autotune.result import Result
from te.autotune.search import Search
from te.autotune.tasks import Outputs, Task, Template, Tunable
from te.errors import ArgumentError
from te.schedule import Schedule
from te.targets.target import Target
from te.tensor import Operation, Tensor

TaskLike = Outputs | Task | Template | Callable[[Knobs], Any]


class Tuner:
    """Tunes tasks, which share one budget by their shares of the run time.

    Each task is a `Task`, a `Template`, or what one of those is made of. `target` is for those that
    name none. The search ends when the tasks have `trials` trials among them, counting those in
    `log`, or after about `seconds`. Either may be None. `executor` is a Dask client, and `timeout`
    is the seconds that one build or one run may take.
    """

    def __init__(
        self,
        tasks: TaskLike | Sequence[TaskLike],
        target: str | Target | None = None,
        trials: int | None = 64,
        seconds: float | None = None,
        log: str | os.PathLike[str] | None = None,
        executor: Any = None,
        seed: int | None = None,
        *,
        timeout: float = 20,
        progress: bool = True,
    ) -> None:
        listed = list(tasks) if isinstance(tasks, list | tuple) else [tasks]
        if not listed:
            raise ArgumentError("A tuner needs a task.")
        _check_budget(trials, seconds, timeout)
        if not isinstance(seed, numbers.Integral | None):
            raise ArgumentError(f"seed must be an integer, got {seed!r}.")
        if executor is not None:
            cluster.check_client(executor)
        common = Target((Target.current() or "llvm") if target is None else target)
        self._tasks = [(task, task._target or common) for task in map(_as_task, listed)]
        self._trials, self._seconds, self._timeout = trials, seconds, timeout
        self._executor, self._seed, self._progress = executor, seed, progress
        self._log = Log(log)

    def run(self) -> Result:
        """Measures, and returns the best schedules. After an interruption, it resumes."""
        targets = [target for _, target in self._tasks]
        for target in targets if self._trials != 0 else ():
            hardware.refuse_emulation(target)
        own = [Search(task, target, self._log, self._seed) for task, target in self._tasks]
        distinct: dict[tuple[str, str], Search] = {}
        for search in own:
            first = distinct.setdefault((search.standings.task, search.standings.target), search)
            first.weight += search.weight if first is not search else 0
        searches = list(distinct.values())
        trials = math.inf if self._trials is None else self._trials
        is_unsettled = any(x.standings.ranking() and not x.standings.is_settled for x in searches)
        if trials and (rounds.recorded(searches) < trials or is_unsettled):
            self._log.check_writable()
            with (
                self._pool(targets) as pool,
                contextlib.closing(Progress(searches, self._trials, self._progress)) as bar,
            ):
                seconds = math.inf if self._seconds is None else self._seconds
                rounds.spend(searches, pool, trials, seconds, self._timeout, bar.advance)
        return Result(searches, own)

    def _pool(self, targets: Sequence[Target]) -> Pool:
        if self._executor is None:
            return LocalPool(targets)
        return cluster.ClusterPool(self._executor, targets)


def tune(
    outputs: TaskLike,
    target: str | Target | None = None,
    trials: int | None = 64,
    seconds: float | None = None,
    log: str | os.PathLike[str] | None = None,
    executor: Any = None,
    seed: int | None = None,
    *,
    timeout: float = 20,
    progress: bool = True,
) -> Schedule:
    """A schedule that is at least as fast as that of `te.auto_schedule`, found by measuring.

    `outputs` is a tensor, a list of them, or one task of `te.autotune.Tuner`, which explains the
    other arguments. With `trials=0`, it is the best schedule in `log`, and nothing is measured.
    """
    tuner = Tuner(
        [outputs], target, trials, seconds, log, executor, seed, timeout=timeout, progress=progress
    )
    return tuner.run().schedules[0]


def _as_task(item: Any) -> Tunable:
    if isinstance(item, Tunable):
        return item
    parts = item if isinstance(item, list | tuple) else [item]
    if parts and all(isinstance(part, Tensor | Operation) for part in parts):
        return Task(item)
    if callable(item):
        return Template(item)
    hint = " Give its outputs, or a function that makes it from knobs." * isinstance(item, Schedule)
    raise ArgumentError(f"Tuning takes tensors, a Task or a Template, got {item!r}.{hint}")


def _check_budget(trials: Any, seconds: Any, timeout: Any) -> None:
    if trials is not None and not (isinstance(trials, numbers.Integral) and int(trials) >= 0):
        raise ArgumentError(f"trials must be an integer of 0 or more, got {trials!r}.")
    for name, value in ("seconds", 1 if seconds is None else seconds), ("timeout", timeout):
        if not (isinstance(value, numbers.Real) and 0 < float(value) < 1e6):
            raise ArgumentError(f"{name} must be above 0 and below a million, got {value!r}.")
    if trials is None and seconds is None:
        raise ArgumentError("The search needs an end. Give trials or seconds.")
