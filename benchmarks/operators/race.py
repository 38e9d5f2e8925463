"""Gives each library a process, checks their results, and has them take turns."""

import multiprocessing
import os
import secrets
import statistics
import sys
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from benchmarks.operators import reference, worker
from benchmarks.operators.arrays import random_operands
from benchmarks.operators.workloads import Workload

LIBRARIES = ("NumPy", "PyTorch", "ONNX Runtime")
PEERS = (*LIBRARIES, "Inductor", "OpenVINO")  # the compilers race only where they are installed


@dataclass
class Outcome:
    workload: Workload
    seconds: dict[str, float] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)
    build_seconds: float | None = None
    note: str = ""


class Contestant:
    """A library's process. It starts when first asked, and again after a crash."""

    def __init__(self, name: str, threads: int) -> None:
        self.name, self.threads = name, threads
        self.process: Any = None

    def ask(self, request: object) -> Any:
        try:
            if self.process is None:
                self._start()
            self.pipe.send(request)
            answer = self.pipe.recv()
        except (EOFError, ConnectionError):
            self.stop()
            raise RuntimeError("Its process ended.") from None
        if isinstance(answer, RuntimeError):
            raise answer
        return answer

    def stop(self) -> None:
        if self.process is not None:
            self.process.terminate()
            self.process.join()
            self.process = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        module = "with_" + self.name.lower().replace(" ", "")
        arguments = (module, self.threads, theirs)
        self.process = context.Process(target=worker.serve, args=arguments, daemon=True)
        with mock.patch.dict(os.environ, self._environment(), clear=True):
            self.process.start()
        theirs.close()
        self.pipe.recv()

    def _environment(self) -> dict[str, str]:
        environment = dict(os.environ)
        for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold NumPy back
            environment.pop(name, None)
        for library in ("TE", "OPENBLAS", "OMP", "MKL", "HL"):
            environment[f"{library}_NUM_THREADS"] = str(self.threads)
        # 2**24 cycles of spinning span the gap between calls, and keep the pauses short.
        environment["OPENBLAS_THREAD_TIMEOUT"] = "24"
        if self.name != "te":
            # glibc keeps freed memory, so a peer that has to allocate takes no page faults.
            environment |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
        return environment


def race(workload: Workload, contestants: list[Contestant], turns: int) -> Outcome:
    """A contestant that fails is reported and has no time. The others go on."""
    outcome, seed = Outcome(workload), secrets.randbits(64)
    exact = reference.expected(workload, random_operands(workload, seed))
    times: dict[Contestant, list[float]] = {}

    def fail(contestant: Contestant, problem: object) -> None:
        print(f"{contestant.name} fails on {workload.label}. {problem}", file=sys.stderr)
        outcome.failed.append(contestant.name)
        times.pop(contestant, None)

    for contestant in contestants:
        worker.wait_until_idle()
        try:
            prepared = contestant.ask((workload, seed))
        except RuntimeError as error:
            fail(contestant, error)
            continue
        if prepared and not reference.agrees(workload, prepared.result, exact):
            fail(contestant, "Its result is wrong.")
        elif prepared:
            times[contestant] = []
            if contestant.name == "te":
                outcome.build_seconds, outcome.note = prepared.build_seconds, prepared.note
    worker.wait_until_idle()
    for _ in range(turns):
        for contestant in list(times):
            try:
                times[contestant].append(contestant.ask("turn"))
            except RuntimeError as error:
                fail(contestant, error)
    outcome.seconds = {contestant.name: statistics.median(own) for contestant, own in times.items()}
    return outcome
