"""A classic task as the engine sees it, and the orders in which the classic tuners try configs."""

import contextlib
import signal
import threading
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NoReturn

import te
from te.autotune import structure, tasks
from te.autotune.records import Log
from te.autotune.search import Search
from te.autotune.tasks import Candidate, Tunable
from te.frontend.classic import lowering
from te.frontend.classic.tuning.entities import InstantiationError
from te.frontend.classic.tuning.templates import Task
from te.schedule.auto.decisions import Decisions, Picker, Value
from te.schedule.lowering.arguments import make_interface


@dataclass(eq=False)
class Configured(Candidate):
    index: int = 0
    failure: Exception | None = None  # its schedule is then an empty stand-in

    def __post_init__(self) -> None:
        # Each config has a trial of its own, even if another gives the same schedule.
        self.id, self.steps = str(self.index), []


class TemplateTimeout(Exception):
    """Not a TimeoutError, which the template's own handlers of OSError would take."""


class ClassicTemplate(Tunable):
    _is_template = True

    def __init__(self, task: Task, timeout: float) -> None:
        super().__init__(None, 1, None)
        self.task, self._timeout = task, timeout
        self._options = {
            name: tuple(x.positions) for name, x in task.config_space.space_map.items()
        }
        self._failures: dict[int, Exception] = {}

    @property
    def _name(self) -> str:
        return self.task.name

    def _make(self, decisions: Decisions, target: te.Target) -> Configured:
        """A config that fails is a candidate too, since the classic log records it."""
        labels = {name: decisions.choose(name, x, x[0]) for name, x in self._options.items()}
        index = self.task.config_space.index_of(labels) or 0
        if index not in self._failures:
            try:
                return self._instantiate(index, decisions)
            except Exception as error:
                self._failures[index] = error.with_traceback(None)
        empty = te.create_schedule(te.placeholder(()).op)
        return Configured(empty, (), {}, decisions, index=index, failure=self._failures[index])

    def _instantiate(self, index: int, decisions: Decisions) -> Configured:
        config = self.task.config_space.get(index)
        with warnings.catch_warnings(), _time_limit(self._timeout):
            warnings.simplefilter("ignore", te.ScheduleWarning)
            schedule, listed = self.task.instantiate(config)
        if not config.valid():
            raise InstantiationError(" ".join(map(str, config.errors)))
        stored = [arg for arg in listed if not lowering._has_no_buffer(arg, schedule)]
        args = make_interface(schedule, stored, None, True).args
        return Configured(schedule, args, tasks.resolve_values({}, args), decisions, index=index)

    def _keys(self, default: Candidate) -> tuple[str, str]:
        return keys_of(self.task)


def keys_of(task: Task) -> tuple[str, str]:
    return structure.digest(task.workload), task.name


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Templates run in the caller's process. An alarm that it has set is left alone."""

    def interrupt(*_: object) -> NoReturn:
        raise TemplateTimeout(f"The template took more than {seconds:g} s.")

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


class GuidedSearch(Search):
    def make(self, given: dict[str, Value], otherwise: Picker | None = None) -> Candidate | None:
        """Configs that the template rejects get a trial only when no others are left."""
        made = super().make(given, otherwise)
        return None if isinstance(made, Configured) and made.failure else made


class ListedSearch(Search):
    """Takes the configs that have these indices, in their order."""

    def __init__(
        self, template: ClassicTemplate, target: te.Target, log: Log, indices: Iterable[int]
    ) -> None:
        self._space, self._indices = template.task.config_space, iter(indices)
        super().__init__(template, target, log, None)

    def choose(self, count: int, known: set[str]) -> list[Candidate]:
        found: list[Candidate] = []
        while len(found) < count and (index := next(self._indices, None)) is not None:
            if str(index) not in known:
                found += self.fresh([self.make(self._space.get(index).labels)], known)
        return found
