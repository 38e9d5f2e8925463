"""CPU kernels that live in a shared library."""

import ctypes
import hashlib
import os
import platform
import sys
from typing import Any

from te.errors import DeviceError, Error
from te.runtime import files
from te.runtime.export import elf, metadata, records, writing
from te.runtime.export.runner import LibraryRunner
from te.runtime.kernel import Kernel
from te.runtime.signature import LinkedCode

# By the hash of their files. They are never unloaded, since threads may be waiting in their code.
# An object file also has the library that was linked from it, which only a linker could make again.
_opened: dict[bytes, tuple[ctypes.CDLL, bytes | None]] = {}


class LibraryKernel(Kernel):
    def __init__(self, reader: metadata.Reader, code: LinkedCode, content: bytes) -> None:
        signature, constants = reader.signature(), reader.constants(copy=False)
        self._content = content
        args = metadata.stand_ins(signature)
        if "llvmlite.binding" in sys.modules:
            # Then the native entry point, and the pool of the built kernels, cost no import.
            from te.runtime.native import NativeRunner

            runner = NativeRunner(signature, constants, code)
            super().__init__(runner, args, _no_source)
            self._call_through(runner.entry_point)
        else:
            super().__init__(LibraryRunner(signature, constants, code), args, _no_source)

    def _emit(self, form: str) -> bytes:
        raise Error(f"{self.entry_name} was loaded, so only export_library can write it again.")

    def _exported_code(self) -> bytes:
        return self._content

    def __reduce__(self) -> tuple[Any, ...]:
        from te.runtime.export.loading import load_bytes

        return load_bytes, ("A pickled library", self._content, self.entry_name)


def _no_source(fmt: str) -> str:
    raise Error('A library holds no source. Keep it with kernel.save("name.ll") when you export.')


def load(origin: str, data: bytes, file: elf.Elf, record: records.Record) -> Kernel:
    stored = record.metadata
    if (file.architecture, sys.platform) != (platform.machine(), "linux"):
        raise DeviceError(
            f"{origin} was built for {stored['triple']} ({file.architecture}), "
            f"and this machine is {platform.machine()} {sys.platform}."
        )
    library, content = _open(origin, data, file)
    try:
        table = (ctypes.c_uint64 * 4).in_dll(library, f"{stored['prefix']}_table")
    except ValueError:
        raise elf.Unreadable(f"does not export the symbol {stored['prefix']}_table") from None
    prepare, kernel, parallel_for, mapped_record = table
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
    return LibraryKernel(reader, LinkedCode(kernel, parallel_for), content)


def _open(origin: str, data: bytes, file: elf.Elf) -> tuple[ctypes.CDLL, bytes]:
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
