"""Runs jobs on those workers of a Dask cluster that have the target's hardware.

Each of them passes its jobs to a worker process of te's, so a candidate that crashes or hangs does
no harm to the cluster. When a Dask worker is lost, its job goes to another.
"""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any

import te
from te.autotune.measuring import hardware
from te.autotune.measuring.hardware import Hardware
from te.autotune.measuring.jobs import Job, Outcome
from te.autotune.measuring.pools import Pool
from te.autotune.measuring.process import MeasuringProcess
from te.errors import ArgumentError, DeviceError
from te.forks import fork_safe_lock
from te.targets.target import Target

_LOOK_SECONDS = 0.5  # between two looks at whether a worker is still there
_RESTART_SECONDS = 10  # that a lost worker is given to come back, if it was the last
_MOST_LOSSES = 3  # of workers, to one job
_MOST_JOBS = 256
_IDLE_SECONDS = 300  # after which a process ends, since a tuner that was killed cannot end it

# On a Dask worker: te's processes, by the pool and the worker that they serve.
_processes: dict[tuple[str, str], MeasuringProcess] = {}
_timers: dict[tuple[str, str], threading.Timer] = {}  # of those that are idle
_lock = fork_safe_lock()


def _hardware_here(architecture: str, version: str) -> Hardware | str:
    """Or what is wrong with this worker."""
    if te.__version__ != version:
        return f"te {te.__version__}, not {version}"
    try:
        return hardware.present(architecture)
    except DeviceError:
        return "no GPU"


def _run_here(pool: str, address: str, job: Job) -> Outcome:
    key = pool, address
    with _lock:
        if timer := _timers.pop(key, None):
            timer.cancel()
        process = _processes.setdefault(key, MeasuringProcess())
    try:
        return process.run(job)
    finally:
        with _lock:
            if key in _processes:
                _timers[key] = threading.Timer(_IDLE_SECONDS, _expire, [key])
                _timers[key].daemon = True
                _timers[key].start()


def _expire(key: tuple[str, str]) -> None:
    with _lock:
        if _timers.get(key) is threading.current_thread():  # or else a job came just now
            _end(key)


def _end(key: tuple[str, str]) -> None:
    if timer := _timers.pop(key, None):
        timer.cancel()
    _processes.pop(key).close()


def _close_here(pool: str) -> None:
    with _lock:
        for key in [key for key in _processes if key[0] == pool]:
            _end(key)


def check_client(client: Any) -> None:
    if not all(hasattr(client, name) for name in ("submit", "run", "nthreads")):
        raise ArgumentError(f"executor must be a distributed.Client of Dask, got {client!r}.")


class ClusterPool(Pool):
    def __init__(self, client: Any, targets: Sequence[Target]) -> None:
        self._client, self._name = client, uuid.uuid4().hex
        self._wanted = {hardware.pinned(target): hardware.wanted_by(target) for target in targets}
        self._found: dict[tuple[str, str], Hardware | str] = {}  # by architecture and address
        self._models: dict[str, str] = {}  # times from different CPUs cannot be compared
        self._busy: set[str] = set()
        self._changed = threading.Condition()
        self._is_closed = False
        self._threads = ThreadPoolExecutor(_MOST_JOBS)
        with self._connected():
            for target in self._wanted:
                if not (matching := self._matching(target)):
                    raise self._no_worker(target)
                self.size = len(matching)

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        """A client that has lost its scheduler fails in many ways, of which few say so."""
        try:
            yield
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise DeviceError(
                "The Dask client is closed, or has lost its cluster. Connect a new one, and tune "
                "again with the same log to resume."
            ) from error

    def _matching(self, target: str) -> list[str]:
        wanted, addresses = self._wanted[target], sorted(self._client.nthreads())
        if new := [x for x in addresses if (wanted.architecture, x) not in self._found]:
            question = _hardware_here, wanted.architecture, te.__version__
            for address, answer in self._client.run(
                *question, workers=new, on_error="return"
            ).items():
                found = answer if isinstance(answer, Hardware | str) else f"a fault: {answer!r}"
                self._found[wanted.architecture, address] = found
        return [
            address
            for address in addresses
            if isinstance(own := self._found.get((wanted.architecture, address)), Hardware)
            and own.matches(wanted)
            and self._models.setdefault(target, own.model) == own.model
        ]

    def _no_worker(self, target: str) -> DeviceError:
        wanted = self._wanted[target]
        found = (self._found.get((wanted.architecture, x)) for x in self._client.nthreads())
        listed = "; ".join(sorted(set(map(str, found))))
        return DeviceError(
            f"No worker of the cluster matches the target, which needs {wanted}. "
            + (f"Its workers have: {listed}." if listed else "It has no workers.")
        )

    def submit(self, job: Job) -> Future[Outcome]:
        return self._threads.submit(self._connected()(self._run), job)

    def _run(self, job: Job) -> Outcome:
        for _ in range(_MOST_LOSSES):
            address = self._acquire(job.target)
            try:
                if (outcome := self._run_on(address, job)) is not None:
                    return outcome
            finally:
                with self._changed:
                    self._busy.discard(address)
                    self._changed.notify_all()
        return Outcome("crash", f"{_MOST_LOSSES} workers of the cluster were lost to it.")

    def _acquire(self, target: str) -> str:
        deadline = time.monotonic() + _RESTART_SECONDS
        with self._changed:
            while not self._is_closed:
                matching = self._matching(target)
                self.size = max(len(matching), 1)
                if free := [address for address in matching if address not in self._busy]:
                    self._busy.add(free[0])
                    return free[0]
                if matching:
                    deadline = time.monotonic() + _RESTART_SECONDS
                elif time.monotonic() > deadline:
                    break
                self._changed.wait(_LOOK_SECONDS)
        raise self._no_worker(target)

    def _run_on(self, address: str, job: Job) -> Outcome | None:
        """None if the worker was lost."""
        from distributed import KilledWorker

        future = self._client.submit(
            _run_here, self._name, address, job, workers=[address], pure=False
        )
        ended = threading.Event()
        future.add_done_callback(lambda _: ended.set())
        # A task that is tied to a lost worker would wait for it for ever.
        while not self._is_closed and address in self._client.nthreads():
            if ended.wait(_LOOK_SECONDS):
                try:
                    outcome: Outcome = future.result(_LOOK_SECONDS)
                    return outcome
                except TimeoutError:
                    continue
                except KilledWorker:
                    break
        future.cancel()
        return None

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(cancel_futures=True)
        with contextlib.suppress(Exception):  # the cluster may be gone, and its processes with it
            self._client.run(_close_here, self._name, on_error="ignore")
