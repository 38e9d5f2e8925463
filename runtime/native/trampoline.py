"""Carries callbacks from a native kernel to Python, and their exceptions back to its caller."""

import ctypes
import itertools
import weakref
from typing import Any

from te import dtypes
from te.forks import fork_safe_lock
from te.runtime import callbacks
from te.runtime.arrays.memory import view_at
from te.runtime.nd import NDArray
from te.runtime.signature import CALLBACK_FAILED, OK, Callback


class Argument(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("shape", ctypes.POINTER(ctypes.c_int64)))


class FrameStart(ctypes.Structure):
    _fields_ = (("context", ctypes.c_int64 * 11), ("ticket", ctypes.c_int64))


_Function = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.POINTER(FrameStart), ctypes.c_int64, ctypes.POINTER(Argument)
)

# An exception waits here while the kernel returns. The frame of its call holds the ticket.
_exceptions: dict[int, BaseException] = {}
_tickets = itertools.count(1)


def make(declared: tuple[Callback, ...]) -> Any:
    """The C function for `te_context.callback`."""
    ticket_lock = fork_safe_lock()

    def callback(frame: Any, index: int, arguments: Any) -> int:
        try:
            _call(declared[index], arguments)
        except BaseException as exception:
            with ticket_lock:  # several tasks may fail, and the first one is reported
                if not frame.contents.ticket:
                    frame.contents.ticket = ticket = next(_tickets)
                    _exceptions[ticket] = exception
            return CALLBACK_FAILED
        return OK

    return _Function(callback)


def take_exception(ticket: int) -> BaseException:
    return _exceptions.pop(ticket)


def _call(callback: Callback, arguments: Any) -> None:
    passed = [_read(arguments[i], *declared) for i, declared in enumerate(callback.arguments)]
    lent = [weakref.ref(value) for value in passed if isinstance(value, NDArray)]
    try:
        callbacks.find(callback.name)(*passed)
    finally:
        # The memory may be the kernel's stack. An array that the function or a traceback still
        # holds gets a copy in its place.
        del passed
        for reference in lent:
            if (array := reference()) is not None:
                array._array = array.numpy()


def _read(argument: Argument, dtype: str, rank: int | None) -> object:
    stored = (
        dtypes.to_numpy(dtype)
        if dtype in ("bfloat16", *dtypes.NIBBLES)
        else dtypes.storage_dtype(dtype)
    )
    if rank is None:
        return view_at(argument.data, (), stored).item()
    return NDArray(view_at(argument.data, tuple(argument.shape[:rank]) if rank else (), stored))
