"""Builds and loads library.cpp, which runs the threads of every emulated kernel."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_uint32, c_void_p

from te.errors import DeviceError
from te.forks import await_at_fork, fork_safe_lock
from te.runtime import cache
from te.runtime.emulator import compiler
from te.runtime.files import scratch_folder


def _integers(names: str) -> list[tuple[str, type[c_int64]]]:
    return [(name, c_int64) for name in names.split()]


# The structs of state.h.


class Array(ctypes.Structure):
    _fields_ = (
        ("host", c_void_p),
        *_integers("bytes element_bytes written exempt_from_races"),
        ("address", c_void_p),
    )


class Span(ctypes.Structure):
    _fields_ = _integers("offset bytes")


class Launch(ctypes.Structure):
    _fields_ = (
        ("entry", c_void_p),
        ("arguments", c_void_p),
        ("arrays", POINTER(Array)),
        ("array_count", c_int64),
        ("dynamic_buffers", POINTER(Span)),
        *_integers("dynamic_buffer_count dynamic_bytes dynamic_element_bytes"),
        *_integers("most_declarations frame_bytes checked"),
        ("image", c_void_p * 2),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
    )


class Party(ctypes.Structure):
    _fields_ = (
        ("action", c_char_p),
        *_integers("block thread"),
        ("by", c_char_p),
        *_integers("line mask"),
    )


class Fault(ctypes.Structure):
    _fields_ = (
        ("kind", c_char_p),
        ("first", Party),
        ("second", Party),
        ("memory", c_char_p),
        *_integers("number offset bytes memory_bytes element_bytes column value"),
        ("text", c_char_p),
    )


def load(content: bytes) -> ctypes.CDLL:
    """Loads a shared object from a file that then ceases to exist."""
    with scratch_folder() as folder:
        # The loader would take a name that it has seen for the same object.
        path = folder / f"{os.urandom(8).hex()}.so"
        path.write_bytes(content)
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            raise DeviceError(
                f"The CUDA emulator cannot load the code that it compiled: {error}. The compiler "
                "must build for this machine, and TMPDIR must allow programs to run."
            ) from None


def unload(handle: int) -> None:
    _dlclose()(c_void_p(handle))


@functools.cache
def _dlclose() -> Callable[[c_void_p], int]:
    """It keeps the GIL, or the child of a fork could inherit the dynamic loader's lock."""
    return ctypes.PyDLL(None).dlclose


class Library:
    """The library, as one compiler builds it. It stays loaded."""

    def __init__(self, host: compiler.Compiler) -> None:
        # Kernels ask for it by this name, and the loader gives them the copy that it has.
        self.name = f"libte_emulator_{cache.make_key(host.identity, compiler.own_sources_key())}.so"
        arguments = ["-O2", f"-Wl,-soname,{self.name},-Bsymbolic", "main.cpp", "-lc", "-lgcc"]
        files = {"main.cpp": '#include "library.cpp"\n'}
        self.content = compiler.build(host, arguments, files, "the CUDA emulator").content
        self._native = load(self.content)
        self._native.te_emulator_begin.restype = c_bool
        self._native.te_emulator_advance.restype = c_bool
        self._native.te_emulator_end.restype = None
        self._lock = fork_safe_lock()

    def run(self, launch: Launch, pack: Callable[[], None]) -> Fault:
        """Runs a launch. `pack` fills in its arguments, once the arrays have their addresses."""
        fault = Fault()
        with self._lock:
            try:
                if not self._native.te_emulator_begin(ctypes.byref(launch)):
                    return Fault(kind=b"out_of_memory")
                pack()
                while self._native.te_emulator_advance(ctypes.byref(fault)):
                    pass  # a KeyboardInterrupt can be raised here
            finally:
                self._native.te_emulator_end()
        return fault


_libraries: dict[compiler.Compiler, Library] = {}
_building = await_at_fork(threading.RLock())


def get(host: compiler.Compiler) -> Library:
    # Two copies would not do: kernels would call the first, while the second had their launch.
    with _building:
        if host not in _libraries:
            _libraries[host] = Library(host)
        return _libraries[host]
