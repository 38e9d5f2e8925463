"""`te.load_module`: checks a file, and makes kernels of its records."""

import io
import os
import tarfile
from typing import Any

from te.errors import Error
from te.runtime.export import elf, library, metadata, records, writing
from te.runtime.export.elf import Unreadable
from te.runtime.kernel import Kernel
from te.runtime.native.compiler import LinkedCode

_TAR_MAGIC, _TAR_MAGIC_OFFSET = b"ustar", 257


def load_module(path: str | os.PathLike[str]) -> Any:
    """The kernel in a file that `export_library` or `save` wrote, or that was linked from one.

    A `.ptx`, `.cubin` or `.cu` file gives device code, for a CUDA kernel's `import_module`.
    A library is machine code: load only those that you would run as a program.
    """
    file = writing.as_path(path)
    try:
        data = file.read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {file}: {error.strerror}.") from None
    if file.suffix in (".ptx", ".cubin", ".cu"):
        from te.runtime.gpu.device_code import SavedDeviceCode

        return SavedDeviceCode(str(file), file.suffix[1:], data)
    return load_bytes(str(file), data)


def load_bytes(origin: str, data: bytes, name: str | None = None) -> Kernel:
    """The kernel of that name in a file's content, or else the first."""
    try:
        kernels = _kernels(origin, data)
    except Unreadable as complaint:
        raise Error(f"{origin} {complaint}.") from None
    if len(kernels) > 1:
        by_name = {kernel.entry_name: kernel for kernel in kernels}
        for kernel in kernels:
            kernel.neighbours = by_name
    return kernels[0] if name is None else kernels[0].get_function(name)


def _kernels(origin: str, data: bytes) -> list[Kernel]:
    if data.startswith(_TAR_MAGIC, _TAR_MAGIC_OFFSET) and not data.startswith(elf.MAGIC):
        data = _from_archive(data)
    file = elf.read(data)
    found = records.find(data, file)
    try:
        return [_kernel(origin, data, file, record) for record in found]
    except Error:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise Unreadable(f"is damaged: its metadata is malformed ({error!r})") from None


def _kernel(origin: str, data: bytes, file: elf.Elf, record: records.Record) -> Kernel:
    kind = record.metadata["kind"]
    if kind == "cpu":
        return library.load(origin, data, file, record, load_bytes)
    if kind != "cuda":
        raise Unreadable(f"holds a kernel of the kind {kind!r}, which needs a later release of te")
    from te.runtime.export import cuda
    from te.runtime.gpu.kernel import kernel_of

    reader, linked = metadata.Reader(record.metadata, record.payload), None
    if record.version == 1:
        from te.codegen.cuda.version_1 import migrate

        program = migrate(reader)
        cuda.read_device_code(reader, program.device_code)
    else:
        program = cuda.read(reader)
        if file.is_library and library.runs_here(file):  # which spares importing llvmlite
            opened, _ = library.open_library(origin, data, file)
            linked = LinkedCode(*library.table(opened, record.metadata["prefix"], 2))
    return kernel_of(program, metadata.stand_ins(program.signature), linked)


def _from_archive(data: bytes) -> bytes:
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            members = (each for each in archive if each.isfile() and each.name.endswith(".o"))
            streams = [stream for each in members if (stream := archive.extractfile(each))]
            if len(streams) != 1:
                raise Unreadable("is not an archive of one object file, as export_library writes")
            return streams[0].read()
    except tarfile.TarError as error:
        raise Unreadable(f"is truncated or damaged: {error}") from None
