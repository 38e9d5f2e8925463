"""Where jobs run. This has the pool of this machine, and `cluster.py` that of Dask."""

import abc
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Self

from te.autotune.measuring import hardware
from te.autotune.measuring.jobs import Job, Outcome
from te.autotune.measuring.process import MeasuringProcess
from te.errors import DeviceError
from te.targets import cores
from te.targets.target import Target

# Builds run side by side and timings one at a time, so more would only queue.
_MOST_WORKERS = 6


class Pool(abc.ABC):
    size: int  # how many jobs may be under way

    @abc.abstractmethod
    def submit(self, job: Job) -> Future[Outcome]: ...

    @abc.abstractmethod
    def close(self) -> None:
        """Abandons the jobs that are under way."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(
        self, jobs: Sequence[Job], is_over: Callable[[], bool]
    ) -> Iterator[tuple[int, Outcome]]:
        """Each job's position and outcome, as it ends. None is started once `is_over()`."""
        waiting, running = list(enumerate(jobs)), dict[Future[Outcome], int]()
        while True:
            while waiting and len(running) < self.size and not is_over():
                position, job = waiting.pop(0)
                running[self.submit(job)] = position
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()


class LocalPool(Pool):
    def __init__(self, targets: Sequence[Target]) -> None:
        for target in targets:
            wanted = hardware.wanted_by(target)
            if not (present := hardware.present(wanted.architecture)).can_run(wanted):
                raise DeviceError(
                    f"The target {target} cannot be measured on this {present}. "
                    "Pass executor= with workers that have its hardware."
                )
        self.size = min(cores.default_count(), _MOST_WORKERS)
        self._workers = [MeasuringProcess() for _ in range(self.size)]
        self._idle: queue.LifoQueue[MeasuringProcess] = queue.LifoQueue()
        self._threads = ThreadPoolExecutor(self.size)
        for worker in self._workers:
            self._idle.put(worker)

    def submit(self, job: Job) -> Future[Outcome]:
        return self._threads.submit(self._run, job)

    def _run(self, job: Job) -> Outcome:
        worker = self._idle.get()
        try:
            return worker.run(job)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.interrupt()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.close()
