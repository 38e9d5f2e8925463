"""Calls the kernel of a library through ctypes, for a process that has not imported llvmlite."""

import ctypes
import threading
from collections.abc import Callable, Generator, Sequence
from ctypes import c_int64, c_void_p

import numpy as np

from te.runtime import memory, openmp, outcomes, threads
from te.runtime.binding import Call
from te.runtime.memory import Array
from te.runtime.runner import HostRunner
from te.runtime.signature import NEEDS_WORKSPACE, OK, LinkedCode, Signature

_Function = ctypes.CFUNCTYPE(ctypes.c_int32, c_void_p, c_void_p)
_Poll = ctypes.CFUNCTYPE(ctypes.c_int32, c_void_p)  # it ignores a callback's other arguments
_KEPT_CONTEXTS = 16
# All libraries use the pool of the first, since several pools would compete for the cores.
_pools: list[int] = []


class _Context(ctypes.Structure):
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


class LibraryRunner(HostRunner):
    def __init__(self, signature: Signature, constants: Sequence[Array], code: LinkedCode) -> None:
        super().__init__(signature, constants)
        if not _pools:
            _pools.append(code.parallel_for)
        self._code = code
        self._function = _Function(code.kernel)
        self._constant_words, self._constant_shapes = _as_arguments(self.constants)
        self._idle: list[_Context] = []

    def under(self, signature: Signature, constants: Sequence[Array]) -> HostRunner:
        return LibraryRunner(signature, constants, self._code)

    def _execute(self, call: Call) -> Callable[[], object]:
        arrays = [
            outcomes.stored_scalar(each, value) if each.role == "scalar" else value
            for each, value in zip(self.binder.parameters, call.values, strict=True)
        ]
        words, shapes = _as_arguments(arrays)
        words += self._constant_words
        arguments = (c_void_p * len(words))(*words)

        def run(kept_alive: object = (arrays, shapes)) -> None:
            self._run(arguments)

        run()
        return run

    def _run(self, arguments: object) -> None:
        try:
            context = self._idle.pop()
        except IndexError:
            context = _Context(_pools[0], ctypes.addressof(openmp.table))
            context.signals = _Signals()
        is_main = threading.current_thread() is threading.main_thread()
        context.callback, context.details[3] = context.signals.address if is_main else None, 0
        openmp.look_for_pytorch()
        context.threads = threads.num_threads() if self.binder.signature.parallel else 1
        address = ctypes.addressof(context)
        status = self._function(arguments, address)
        while status == NEEDS_WORKSPACE and context.grow():
            status = self._function(arguments, address)
        if context.signals.raised:
            raise context.signals.raised[0]
        if status != OK:
            raise outcomes.error(self.binder, status, context.details[:])
        if len(self._idle) < _KEPT_CONTEXTS:
            self._idle.append(context)


def _as_arguments(arrays: Sequence[Array]) -> tuple[list[int], object]:
    """The words of a `te_argument` for each array, and the memory that holds their shapes."""
    sizes = [size for array in arrays for size in array.shape]
    shapes = (c_int64 * len(sizes))(*sizes)
    words: list[int] = []
    address = ctypes.addressof(shapes)
    for array in arrays:
        words += memory.address_of(array), address
        address += 8 * array.ndim
    return words, shapes
