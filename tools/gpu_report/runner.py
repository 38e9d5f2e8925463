"""Runs the parts in turn, each in processes of its own and within its time."""

import contextlib
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from tools.gpu_report.findings import Finding
from tools.gpu_report.parts import Part
from tools.gpu_report.process import Lost, Process
from tools.gpu_report.report import Report


def run(parts: Sequence[Part], report: Report, jobs: int, deadline: float) -> None:
    """A part starts when the processes of the last have ended, so none disturbs a timing."""
    for part in parts:
        report.write(f"\n== {part.name}: {part.title}")
        start, failures = time.monotonic(), len(report.failures)
        if start >= deadline:
            report.add(part.name, Finding("TIMEOUT", "no time was left to start it"))
            continue
        _PartRun(part, report, min(start + part.seconds, deadline)).run(min(jobs, part.most_jobs))
        report.write(f"({time.monotonic() - start:.0f} s)")
        if part.is_essential and len(report.failures) > failures:
            report.write("The other parts cannot run without this one.")
            return


class _PartRun:
    def __init__(self, part: Part, report: Report, deadline: float) -> None:
        self._part, self._report, self._deadline = part, report, deadline
        self._waiting: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._alive: set[Process] = set()
        self._is_listed = self._is_interrupted = False
        self._lock = threading.Lock()

    def run(self, jobs: int) -> None:
        with ThreadPoolExecutor(jobs) as pool:
            try:
                for lane in [pool.submit(self._work) for _ in range(jobs)]:
                    lane.result()
            except BaseException:
                with self._lock:
                    self._is_interrupted = True
                    for process in self._alive:
                        process.kill()
                raise
        if left := list(iter(self._next, None)):
            self._add("not run", Finding("TIMEOUT", "; ".join(left)))

    def _work(self) -> None:
        """Takes a new process after each failure, since a driver's error is sticky."""
        while self._has_time() and not (self._is_listed and self._waiting.empty()):
            with self._process() as process:
                try:
                    self._list(process.names())
                except Lost as lost:
                    self._add("start of a process", lost.finding)
                    return
                if self._check_until_failure(process):
                    ending = process.finish()
                    if ending.is_bad or ending.text.strip():
                        self._add("exit of a process", ending)

    def _check_until_failure(self, process: Process) -> bool:
        """Whether all went well."""
        while self._has_time() and (name := self._next()) is not None:
            try:
                finding = process.check(name, self._part.seconds_for_a_check)
            except Lost as lost:
                finding = lost.finding
            self._add(name, finding)
            if finding.is_bad:
                return False
        return True

    @contextlib.contextmanager
    def _process(self) -> Iterator[Process]:
        with self._lock:
            process = Process(self._part.module, self._deadline)
            self._alive.add(process)
        try:
            yield process
        finally:
            with self._lock:
                self._alive.remove(process)
            process.close()

    def _list(self, names: list[str]) -> None:
        with self._lock:
            if not self._is_listed:
                for name in names:
                    self._waiting.put(name)
                self._is_listed = True

    def _next(self) -> str | None:
        try:
            return self._waiting.get_nowait()
        except queue.Empty:
            return None

    def _has_time(self) -> bool:
        return not self._is_interrupted and time.monotonic() < self._deadline

    def _add(self, name: str, finding: Finding) -> None:
        if not self._is_interrupted:
            self._report.add(f"{self._part.name}: {name}", finding)
