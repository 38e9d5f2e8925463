"""A worker process that answers messages. It stays warm, and ends with its parent.

It is a new interpreter that imports only te. So the caller's script is not run again and needs no
`__main__` guard, and no thread or GPU context is inherited. Those of `multiprocessing` have one
fault or the other, and a daemonic process may not start them.
"""

import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import IO, Any, NamedTuple

from te.forks import fork_safe_lock

_START = (
    "import importlib, sys; sys.path[:] = sys.argv[3:]; importlib.import_module(sys.argv[2]).main()"
)
_SHOWN_OUTPUT = 600


class _Child(NamedTuple):
    process: "subprocess.Popen[bytes]"
    pipe: Connection
    output: IO[bytes]


class WorkerProcess:
    def __init__(self, module: str) -> None:
        """It runs `main` of `module`, which is to call `serve`."""
        self._module = module
        self._child: _Child | None = None
        self._lock = fork_safe_lock()
        self._is_closed = False

    def start(self) -> _Child:
        with self._lock:
            if self._is_closed:
                raise RuntimeError("The worker is closed.")
            if self._child is None:
                self._child = _spawn(self._module)
            return self._child

    @property
    def has_died(self) -> bool:
        return self._child is not None and self._child.process.poll() is not None

    def discard(self) -> str:
        """Ends the process, and returns the last of what it printed. `start` makes another."""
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
        self.discard()


def _spawn(module: str) -> _Child:
    ours, theirs = multiprocessing.Pipe()
    output = tempfile.TemporaryFile()  # noqa: SIM115
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-c", _START, str(theirs.fileno()), module, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[theirs.fileno()],
            # NumPy's own threads would spin beside the kernel's.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent, and is no crash of a job
        )
    return _Child(process, ours, output)


def _kill(child: _Child) -> None:
    if child.process.poll() is None:
        try:
            os.killpg(child.process.pid, signal.SIGKILL)  # with any compiler that it runs
        except ProcessLookupError:
            return


def serve(start: Callable[[Connection], Callable[[Any], object]]) -> None:
    """In the worker: `start` gets the pipe, and gives the function that answers each message."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answer = start(pipe := Connection(int(sys.argv[1])))
    while True:
        try:
            pipe.send(answer(pipe.recv()))
        except (EOFError, OSError):
            os._exit(0)


def _exit_with_parent() -> None:
    """Standard input closes when the parent dies, even of a kill. A hung kernel would run on."""
    os.read(0, 1)
    os._exit(1)
