"""Keeps te usable in the child of a fork, where only the thread that forked goes on.

Whatever another thread had locked would stay locked there. So each of te's locks is registered
here, as one of two kinds: the child frees it, or the fork waits for it. The fork also waits for
steps that Python cannot take back in the child, such as an import.
"""

import _imp
import concurrent.futures.thread  # noqa: F401  (see the last lines)
import contextlib
import functools
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

_PACKAGES = ("te", "topi")
# An import leaves its module locked and half made. Starting a program, such as a compiler, opens
# pipes whose reader would wait for the child to exit.
_IMPORT, _START_PROGRAM = "_find_and_load", "Popen.__init__"
# These hold locks of their own or of the standard error while they wait for a file.
_WITH_LOCKS = ("tempfile", "tqdm", "warnings")
_RETRY_SECONDS = 0.005
_PATIENCE_SECONDS = 60  # an import may itself be waiting for the thread that forks

_freed: weakref.WeakSet[Any] = weakref.WeakSet()
_awaited: list[Any] = []


class _Fork(threading.local):
    held: contextlib.ExitStack | None = None
    had_other_threads = True


_fork = _Fork()


def fork_safe_lock() -> "threading.RLock":
    """A reentrant lock that is free in the child of a fork, if another thread held it.

    What it guards must be usable at any point of that thread's work, as a cache is.
    """
    lock = threading.RLock()
    _freed.add(lock)
    return lock


def await_at_fork(lock: Any) -> Any:
    """Makes each fork wait for `lock`, which guards something that must not be left half done."""
    if lock not in _awaited:
        _awaited.append(lock)
    return lock


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_mid_step(innermost: FrameType) -> bool:
    """Whether a thread is importing te, or is in one of the steps above on te's behalf."""
    is_inside = False
    for frame, _ in traceback.walk_stack(innermost):
        function = frame.f_code.co_qualname
        name = frame.f_locals["name"] if function == _IMPORT else frame.f_globals.get("__name__")
        package = _package(name)
        if is_inside and package == "__main__":  # what a script does is its own, even if te runs it
            return False
        is_inside = is_inside or function in (_IMPORT, _START_PROGRAM) or package in _WITH_LOCKS
        if is_inside and package in _PACKAGES:
            return True
    return False


def _before() -> None:
    """Gets all or lets go of all, since other threads take these locks in any order."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        with contextlib.ExitStack() as held:
            for lock in _awaited:
                if not lock.acquire(timeout=_RETRY_SECONDS):
                    break
                held.callback(lock.release)
            else:
                _imp.acquire_lock()  # no import can start from here on
                held.callback(_imp.release_lock)
                others = sys._current_frames()
                del others[threading.get_ident()]
                if time.monotonic() > deadline or not any(map(_is_mid_step, others.values())):
                    _fork.held, _fork.had_other_threads = held.pop_all(), bool(others)
                    return
        time.sleep(_RETRY_SECONDS)


def _after() -> None:
    held, _fork.held = _fork.held, None
    if held is not None:  # Ctrl-C may have ended the wait
        held.close()


def _after_in_child() -> None:
    _after()
    if _fork.had_other_threads:
        for lock in (*_freed, *_property_locks()):
            if lock.acquire(blocking=False):  # it is free, or this thread's own
                lock.release()
            else:
                lock._at_fork_reinit()


def _property_locks() -> Iterator[Any]:
    """Before Python 3.12, a `cached_property` computes under one lock for all instances."""
    if sys.version_info < (3, 12):
        modules = (x for name, x in list(sys.modules.items()) if _package(name) in _PACKAGES)
        members = (x for module in modules for x in getattr(module, "__dict__", {}).values())
        for owner in {x for x in members if isinstance(x, type)}:
            found = (x for x in vars(owner).values() if type(x) is functools.cached_property)
            yield from (each.lock for each in found)  # type: ignore[attr-defined]


# While a fork waits, another thread may import a module with fork handlers, of which only the later
# half would then run. So those that te brings in, `logging` and the thread pool, are imported here.
os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
