"""A worker process as its parent sees it. It stays warm, and is replaced when it dies.

It is a new interpreter that imports only te. So the caller's script is not run again and needs no
`__main__` guard, and no thread or GPU context is inherited.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection
from typing import IO, NamedTuple

from te.autotune.measuring.jobs import Job, Outcome
from te.forks import fork_safe_lock

_START = (
    "import sys; sys.path[:] = sys.argv[2:]; from te.autotune.measuring.worker import main; main()"
)
_SHOWN_OUTPUT = 600


class _Child(NamedTuple):
    process: "subprocess.Popen[bytes]"
    pipe: Connection
    output: IO[bytes]


class WorkerProcess:
    def __init__(self) -> None:
        self._child: _Child | None = None
        self._lock = fork_safe_lock()
        self._is_closed = False

    def start(self) -> _Child:
        with self._lock:
            if self._is_closed:
                raise RuntimeError("The worker is closed.")
            if self._child is None:
                self._child = _spawn()
            return self._child

    def run(self, job: Job) -> Outcome:
        if self._child is not None and self._child.process.poll() is not None:
            self._discard()  # it died while idle, which is not this job's fault
        child, step = self.start(), None
        try:
            child.pipe.send(job)
            while child.pipe.poll(job.timeout if step else None):
                step = child.pipe.recv()
                if isinstance(step, Outcome):
                    if step.status == "error":  # a fault of a GPU spoils the whole process
                        self._discard()
                    return step
            self._discard()
            return Outcome("timeout", f"{step} took more than {job.timeout:g} s.".capitalize())
        except (EOFError, OSError):
            ending = _ending(child.process.wait())
            where = f"during {step}" if step else "between steps"
            return Outcome("crash", f"The worker {ending} {where}. {self._discard()}".strip())

    def _discard(self) -> str:
        """Returns the last of what it printed."""
        with self._lock:
            child, self._child = self._child, None
        if child is None:
            return ""
        _kill(child)
        with child.process, child.pipe, child.output:
            child.output.seek(max(child.output.seek(0, os.SEEK_END) - _SHOWN_OUTPUT, 0))
            return child.output.read().decode(errors="replace")

    def interrupt(self) -> None:
        """Ends the job that another thread is running, and refuses any more."""
        with self._lock:
            self._is_closed = True
            if self._child is not None:
                _kill(self._child)

    def close(self) -> None:
        self.interrupt()
        self._discard()


def _spawn() -> _Child:
    ours, theirs = multiprocessing.Pipe()
    output = tempfile.TemporaryFile()  # noqa: SIM115
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[theirs.fileno()],
            # NumPy's own threads would spin beside the kernel's.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent, and is no crash of a candidate
        )
    return _Child(process, ours, output)


def _kill(child: _Child) -> None:
    if child.process.poll() is None:
        try:
            os.killpg(child.process.pid, signal.SIGKILL)  # with any compiler that it runs
        except ProcessLookupError:
            return


def _ending(code: int) -> str:
    return f"exited with status {code}" if code >= 0 else f"died ({signal.strsignal(-code)})"
