"""Writes kernels to files, each of which appears whole or not at all."""

import contextlib
import io
import os
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from te.errors import ArgumentError, Error
from te.runtime import files
from te.runtime.export import elf, header, linker, records


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not Path(path).name or "\0" in str(path):
        raise ArgumentError(f"Expected the path of a file, got {path!r}.")
    return Path(path)


def save(path: object, fmt: str, forms: Mapping[str, str], emit: Callable[[str], bytes]) -> None:
    """`forms` maps each name of a format to what `emit` calls it."""
    file = as_path(path)
    chosen = str(fmt or file.suffix).removeprefix(".")
    if chosen not in forms:
        known = ", ".join(f".{form}" for form in dict.fromkeys(forms.values()))
        raise ArgumentError(
            f"Cannot save {file.name} in the format {chosen!r}: here save writes {known}. "
            "export_library writes a shared library, and imported_modules[0].save the device "
            "code of a CUDA kernel."
        )
    content = emit(forms[chosen])
    with files.replacing(file) as stream:
        stream.write(content)


def export_library(
    path: object,
    code: bytes,
    header_text: str,
    fcompile: Callable[..., object] | None,
    options: Mapping[str, Any],
) -> None:
    """`code` is an object file, or the library that a kernel was loaded from."""
    file = as_path(path)
    if file.suffix in (".h", ".o"):
        raise ArgumentError(f"{file.name} is no name for a library. Use .so or .tar, or save.")
    if fcompile is not None and not callable(fcompile):
        raise ArgumentError(f"fcompile takes a function of (output, objects), not {fcompile!r}.")
    if fcompile is None and (unknown := options.keys() - {"cc", "options"}):
        raise ArgumentError(f"export_library takes cc= and options=, not {min(unknown)}=.")
    header_file = file.with_suffix(".h")
    if _is_someone_elses(header_file):
        raise Error(f"The header would replace {header_file}, which te did not write.")

    if elf.read(code).is_library:
        if fcompile is not None or options or file.suffix == ".tar":
            raise Error("A loaded kernel is linked already, and can only be copied to a .so file.")
        content = code
    elif fcompile is None and file.suffix == ".tar":
        content = _archive(code, file.stem)
    else:
        content = linked(code, file.name, fcompile, options)
    # Neither file is replaced until both have been written.
    with files.replacing(file, executable=content.startswith(elf.MAGIC)) as stream:
        stream.write(content)
        stream.flush()
        with files.replacing(header_file) as text:
            text.write(header.identified(header_text, records.identity(code)).encode())


def linked(
    code: bytes, name: str, fcompile: Callable[..., object] | None, options: Mapping[str, Any]
) -> bytes:
    """The library that is made of an object file."""
    with files.scratch_folder() as folder:
        source, output = folder / "kernel.o", folder / name
        source.write_bytes(code)
        if fcompile is None:
            linker.link(str(output), [str(source)], elf.read(code).architecture, **options)
        else:
            fcompile(str(output), [str(source)], **options)
        if not output.is_file():
            raise Error(f"Linking {name} wrote nothing to the output path that it was given.")
        content = output.read_bytes()
    with contextlib.suppress(elf.Unreadable):  # fcompile may make anything, such as an archive
        return records.seal(content)
    return content


def _is_someone_elses(file: Path) -> bool:
    with files.reported(file):
        return file.exists() and not file.read_bytes().startswith(header.FIRST_LINE.encode())


def _archive(code: bytes, name: str) -> bytes:
    """The member is named after the archive, so that several unpack into one folder."""
    stream, member = io.BytesIO(), tarfile.TarInfo(f"{name}.o")
    member.size = len(code)
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(member, io.BytesIO(code))
    return stream.getvalue()
