"""A worker as the report sees it: a process that may die or hang at any point."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from typing import Any

from tools.gpu_report.findings import Finding
from tools.gpu_wheels import ROOT

_GRACE_SECONDS = 1.0  # for a worker that is out of time to print its stack
_EXIT_SECONDS, _KILL_SECONDS = 15.0, 5.0
_SHOWN_CHARACTERS = 6000


class Lost(Exception):
    """The process gave no answer."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class Process:
    def __init__(self, module: str, deadline: float) -> None:
        """`deadline` is on the monotonic clock."""
        self._deadline = deadline
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._shown = 0
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._child = subprocess.Popen(
                [
                    sys.executable,
                    "-u",
                    "-m",
                    "tools.gpu_report.worker",
                    module,
                    str(theirs.fileno()),
                ],
                cwd=ROOT,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                process_group=0,  # so that its compilers end with it
            )

    def names(self) -> list[str]:
        """Waits until it has started, and tells its checks."""
        return list(self._receive(self._deadline))

    def check(self, name: str, seconds: float) -> Finding:
        now = time.monotonic()
        seconds = max(min(seconds, self._deadline - now), 0.01)
        with contextlib.suppress(OSError):  # if it is dead, the answer says so
            self._connection.send((name, seconds))
        status, text = self._receive(now + seconds)
        return Finding(status, f"{text}\n{self._said()}")

    def finish(self) -> Finding:
        """Lets it exit, which is where pycuda aborts if a context has been left current."""
        self._connection.close()
        try:
            status = self._child.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return Finding("TIMEOUT", self._said())
        return self._death() if status else Finding("ok", self._said())

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        # A process that is stuck in the driver may outlast the signal.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(_KILL_SECONDS)

    def close(self) -> None:
        self.kill()
        self._connection.close()
        self._output.close()

    def _receive(self, deadline: float) -> Any:
        with contextlib.suppress(EOFError, OSError):
            if self._connection.poll(max(deadline - time.monotonic(), 0) + _GRACE_SECONDS):
                return self._connection.recv()
        if time.monotonic() >= deadline:
            raise Lost(Finding("TIMEOUT", self._said()))
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(_GRACE_SECONDS)
        raise Lost(self._death())

    def _death(self) -> Finding:
        status = self._child.returncode
        how = signal.strsignal(-status) if status and status < 0 else f"exit status {status}"
        return Finding("CRASHED", f"{how}\n{self._said()}")

    def _said(self) -> str:
        """What it has printed since this was last asked."""
        self._output.seek(self._shown)
        new = self._output.read()
        self._shown += len(new)
        return new.decode(errors="replace")[-_SHOWN_CHARACTERS:]
