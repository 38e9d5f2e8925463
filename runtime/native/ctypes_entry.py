"""Calls the kernel of a library through ctypes, for a process that has not imported llvmlite."""

import ctypes
import threading
from collections.abc import Callable, Generator
from ctypes import c_int64, c_void_p
from typing import Any

import numpy as np

from te.runtime.arrays import dlpack, memory
from te.runtime.native import packing
from te.runtime.native.linkage import Linkage
from te.runtime.pool import threads
from te.runtime.signature import NEEDS_WORKSPACE, OK

_Function = ctypes.CFUNCTYPE(ctypes.c_int32, c_void_p, c_void_p)
_Poll = ctypes.CFUNCTYPE(ctypes.c_int32, c_void_p)  # it ignores a callback's other arguments
_KEPT_CONTEXTS = 16
# All libraries use the pool of the first, since several pools would compete for the cores.
_pools: list[int] = []


class _Context(ctypes.Structure):
    workspace: int | None
    workspace_bytes: int
    signals: "_Signals"
    _fields_ = (
        ("parallel_for", c_void_p),
        ("pool", c_void_p),
        ("threads", c_int64),
        ("workspace", c_void_p),
        ("workspace_bytes", c_int64),
        ("callback", c_void_p),
        ("status", c_int64),
        ("details", c_int64 * 4),
    )

    def grow(self) -> bool:
        """Makes the workspace as large as the kernel has asked for, if that can be had."""
        wanted = self.details[0]
        if wanted <= self.workspace_bytes:  # the byte count overflowed
            return False
        try:
            self.storage = memory.aligned_empty((wanted,), np.dtype(np.uint8))
        except MemoryError:
            return False
        self.workspace, self.workspace_bytes = memory.address_of(self.storage), wanted
        return True


class _Signals:
    """A callback that runs Python's signal handlers, and keeps what they raise."""

    def __init__(self) -> None:
        self.raised: list[BaseException] = []
        answers = self._answers(self.raised)
        next(answers)
        self._function = _Poll(answers.send)
        self.address = ctypes.cast(self._function, c_void_p)

    @staticmethod
    def _answers(raised: list[BaseException]) -> Generator[int, object, None]:
        # A handler runs as soon as Python code does. Only a generator starts inside its `try`.
        while True:
            try:
                while True:
                    yield len(raised)
            except GeneratorExit:
                return
            except BaseException as exception:
                raised.append(exception)


class CtypesEntry:
    def __init__(self, linkage: Linkage) -> None:
        if linkage.parallel_for and not _pools:
            _pools.append(linkage.parallel_for)
        self._linkage = linkage
        self._function = _Function(linkage.kernel)
        self._count = len(linkage.signature.parameters) - len(linkage.constants)
        self._constants = packing.pack(linkage.constants)
        self._idle: list[_Context] = []

    def builtin(self, on_refusal: Callable[..., Any] | None) -> Callable[..., Any]:
        """It cannot read a user's arguments, so it refuses them all."""
        return on_refusal or (lambda *_: NotImplemented)

    def call_packed(self, packed: int, workspace: int, size: int) -> object:
        linkage = self._linkage
        arguments = ctypes.string_at(packed, 16 * self._count) + bytes(self._constants)
        try:
            context = self._idle.pop()
        except IndexError:
            context = _Context(_pools[0] if _pools else None, linkage.pool)
            context.signals = _Signals()
        own = context.workspace, context.workspace_bytes
        if workspace:
            context.workspace, context.workspace_bytes = workspace, size
        is_main = threading.current_thread() is threading.main_thread()
        context.callback, context.details[3] = context.signals.address if is_main else None, 0
        context.threads = threads.num_threads() if linkage.signature.parallel else 1
        may_grow = not workspace and linkage.arrays.device_type == dlpack.CPU
        status = self._function(arguments, ctypes.addressof(context))
        while status == NEEDS_WORKSPACE and may_grow and context.grow():
            status = self._function(arguments, ctypes.addressof(context))
        if context.signals.raised:
            raise context.signals.raised[0]
        if status != OK:
            return linkage.on_failure(status, context.details[:], None)
        if workspace:
            context.workspace, context.workspace_bytes = own
        if len(self._idle) < _KEPT_CONTEXTS:
            self._idle.append(context)
        return None
