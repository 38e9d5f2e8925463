"""Processes that compile beside the caller, since Python and llvmlite each have a global lock.

They only ever save time or memory. The caller takes back a job that none has begun by cancelling
its future, and does itself whatever gave None: that is the result of any failure, so errors and
warnings are those of a serial build.
"""

import contextlib
import gc
import importlib
import itertools
import math
import os
import queue
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future, wait
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from te.errors import ScheduleWarning
from te.runtime import worker_process
from te.runtime.worker_process import WorkerProcess
from te.targets import cores

# A worker's imports take as long as a few kernels do.
LEAST_JOBS, _JOBS_FOR_EACH = 6, 4
_PATIENCE_SECONDS = 0.1  # between looks at whether the workers have died


class _Job(NamedTuple):
    priority: float
    number: int
    future: Future[Any] | None = None  # None ends a thread
    message: Callable[[], object] = object


class Workers:
    def __init__(self, function: Callable[[Any], object]) -> None:
        """`function` does a job. It is found by its name, at the top level of a module of te."""
        self._function = function
        self._jobs: queue.PriorityQueue[_Job] = queue.PriorityQueue()
        self._numbers = itertools.count(1)
        self._processes: list[WorkerProcess] = []
        self._threads: list[threading.Thread] = []

    def submit(self, message: Callable[[], object], cost: float) -> Future[Any]:
        """Costly jobs go first, so that none is left running alone at the end."""
        future, count = Future[Any](), next(self._numbers)
        self._jobs.put(_Job(-cost, count, future, message))
        most = min(count // _JOBS_FOR_EACH, cores.default_count() - 1)  # the caller takes a core
        if count >= LEAST_JOBS and len(self._processes) < most:
            self._add()
        return future

    def wait_for(self, future: Future[Any]) -> None:
        """Leaves the job to a worker, however few jobs there are, unless none can run."""
        if not self._processes:
            self._add()
        while any(thread.is_alive() for thread in self._threads) and not future.done():
            wait([future], _PATIENCE_SECONDS)

    def _add(self) -> None:
        # A program that embeds Python may give itself as the executable.
        is_python = os.path.basename(sys.executable or "").lower().startswith("python")
        if not is_python or hasattr(sys, "frozen"):
            return
        self._processes.append(process := WorkerProcess(__name__))
        with contextlib.suppress(OSError, RuntimeError):  # out of processes, files or threads
            thread = threading.Thread(target=self._feed, args=(process.start().pipe,), daemon=True)
            thread.start()
            self._threads.append(thread)

    def _feed(self, pipe: Connection) -> None:
        with contextlib.suppress(EOFError, OSError):  # the worker has died
            # It takes no job until it is ready, so nobody waits for one that fails to start.
            pipe.send((self._function.__module__, self._function.__name__))
            pipe.recv()
            while (job := self._jobs.get()).future is not None:
                if job.future.set_running_or_notify_cancel():
                    result = None
                    try:
                        if (message := _attempt(job.message)) is not None:
                            pipe.send(message)
                            result = pipe.recv()
                    finally:
                        job.future.set_result(result)

    def close(self) -> None:
        processes, threads, self._processes, self._threads = self._processes, self._threads, [], []
        for process in processes:
            self._jobs.put(_Job(-math.inf, next(self._numbers)))
            process.interrupt()
        # The collector may close a generator in any thread, also in one of these.
        for thread in set(threads) - {threading.current_thread()}:
            thread.join()
        for process in processes:
            process.close()


def _attempt(function: Callable[..., object], *arguments: object) -> object:
    with contextlib.suppress(Exception):
        return function(*arguments)
    return None


def main() -> None:
    def start(pipe: Connection) -> Callable[[object], object]:
        gc.disable()
        module, name = pipe.recv()
        function = getattr(importlib.import_module(module), name)
        gc.freeze()
        gc.enable()
        warnings.simplefilter("error", ScheduleWarning)
        pipe.send(None)
        return lambda message: _attempt(function, message)

    worker_process.serve(start)
