"""Opens shared libraries, and makes kernels of the CPU code in them."""

import ctypes
import hashlib
import os
import platform
import sys
from collections.abc import Callable
from typing import Any

from te.errors import DeviceError, Error
from te.runtime import files
from te.runtime.composition import Composition
from te.runtime.export import elf, metadata, records, writing
from te.runtime.kernel import Kernel
from te.runtime.native.compiler import LinkedCode
from te.runtime.native.runner import NativeRunner

# Makes a kernel of a library again, given what to call the library, its content and a name.
Reopen = Callable[[str, bytes, str], Kernel]

# By the hash of their files. They are never unloaded, since threads may be waiting in their code.
# An object file also has the library that was linked from it, which only a linker could make again.
_opened: dict[bytes, tuple[ctypes.CDLL, bytes | None]] = {}


class LibraryKernel(Kernel):
    why_no_program = (
        "was loaded from a library, which holds only machine code. Use the built kernel, or a "
        "pickle of it"
    )

    def __init__(
        self, reader: metadata.Reader, code: LinkedCode, content: bytes, reopen: Reopen
    ) -> None:
        runner = NativeRunner(reader.signature(), reader.constants(copy=False), code)
        super().__init__(runner, metadata.stand_ins(runner.binder.signature), None)
        self._content, self._reopen = content, reopen

    def get_source(self, fmt: str = "") -> str:
        raise Error(
            'A library holds no source. Keep it with kernel.save("name.ll") when you export.'
        )

    def _emit(self, form: str) -> bytes:
        raise Error(f"{self.entry_name} was loaded, so only export_library can write it again.")

    def _exported_code(self) -> bytes:
        return self._content

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, ("A pickled library", self._content, self.entry_name)


class LibraryComposition(Composition, LibraryKernel):
    pass


def runs_here(file: elf.Elf) -> bool:
    return (file.architecture, sys.platform) == (platform.machine(), "linux")


def table(library: ctypes.CDLL, prefix: str, count: int) -> list[int]:
    """The addresses that a library exports for one kernel."""
    try:
        return list((ctypes.c_uint64 * count).in_dll(library, f"{prefix}_table"))
    except ValueError:
        raise elf.Unreadable(f"does not export the symbol {prefix}_table") from None


def load(origin: str, data: bytes, file: elf.Elf, record: records.Record, reopen: Reopen) -> Kernel:
    stored = record.metadata
    if not runs_here(file):
        raise DeviceError(
            f"{origin} was built for {stored['triple']} ({file.architecture}), "
            f"and this machine is {platform.machine()} {sys.platform}."
        )
    library, content = open_library(origin, data, file)
    prepare, kernel, parallel_for, mapped_record = table(library, stored["prefix"], 4)
    missing = ctypes.CFUNCTYPE(ctypes.c_uint64)(prepare)()
    if missing:
        names = [name for bit, name in enumerate(stored["features"]) if missing >> bit & 1]
        raise DeviceError(
            f"{origin} needs CPU features that this machine lacks: {', '.join(names)}. "
            "Build it with an -mcpu that all your machines support."
        )
    # The constants are used where the library has them, aligned and without a copy.
    payload = (ctypes.c_char * len(record.payload)).from_address(
        mapped_record + record.payload_offset
    )
    reader = metadata.Reader(stored, memoryview(payload))
    kind = LibraryComposition if stored.get("steps") else LibraryKernel
    return kind(reader, LinkedCode(kernel, parallel_for), content, reopen)


def open_library(origin: str, data: bytes, file: elf.Elf) -> tuple[ctypes.CDLL, bytes]:
    """Opens a private copy. The dynamic loader would answer a path that it knows with the old
    library, and the file could change after it was checked."""
    key = hashlib.sha256(data).digest()
    if key not in _opened:
        name = f"{key.hex()}.so"
        content = data if file.is_library else writing.linked(data, name, None, {})
        with files.scratch_folder() as folder:
            (folder / name).write_bytes(content)
            try:
                library = ctypes.CDLL(str(folder / name), os.RTLD_NOW | os.RTLD_LOCAL)
            except OSError as error:
                reason = str(error).rpartition(f"{name}: ")[2]
                if "undefined symbol" in reason:
                    reason += (
                        ". Link its library by options=, or load it first: "
                        "ctypes.CDLL(path, ctypes.RTLD_GLOBAL)"
                    )
                raise Error(f"{origin} cannot be loaded: {reason}.") from None
        _opened[key] = library, None if file.is_library else content
    library, linked = _opened[key]
    return library, linked or data
