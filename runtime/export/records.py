"""The record that describes a kernel inside an ELF file, and the checksums that guard both.

A record is a section's content, so it survives any linker, and records of several objects end up
side by side. Its layout is forever: see "File format" in docs/export.md.
"""

import hashlib
import json
import struct
from typing import Any, NamedTuple

from te.runtime.export import elf
from te.runtime.export.elf import Unreadable

FORMAT_VERSION = 2
SECTION = "te_kernels"
ALIGNMENT = 64

_MAGIC = b"tekernel"
# Magic, version, zero, bytes of JSON, bytes of payload, checksum, object seal, library seal.
_HEADER = struct.Struct("<8sIIQQ32s32s32s")
_OBJECT_SEAL, _LIBRARY_SEAL, _SEAL_BYTES = 64, 96, 32


class Payload:
    """Collects the binary parts of a record."""

    def __init__(self) -> None:
        self.data = bytearray()

    def add(self, part: bytes) -> list[int]:
        """Returns the offset and size by which the metadata refers to the part."""
        offset = len(self.data)
        self.data += part + bytes(-len(part) % ALIGNMENT)
        return [offset, len(part)]


class Record(NamedTuple):
    metadata: dict[str, Any]
    payload: memoryview
    payload_offset: int  # from the start of the record
    version: int


def pack(metadata: dict[str, Any], payload: Payload) -> bytes:
    text = json.dumps(metadata, separators=(",", ":")).encode()
    text += b" " * (-len(text) % ALIGNMENT)
    body = text + payload.data
    sizes = len(text), len(payload.data)
    checksum = hashlib.sha256(body).digest()
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, 0, *sizes, checksum, b"", b"") + body


def unpack(data: bytes | memoryview) -> Record:
    """The record at the start of `data`."""
    data = memoryview(data)
    if len(data) < _HEADER.size or data[: len(_MAGIC)] != _MAGIC:
        raise Unreadable("is damaged: the description of a kernel is missing")
    _, version, _, text_bytes, payload_bytes, checksum, _, _ = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise Unreadable(
            f"has format version {version}, and this release of te reads up to version "
            f"{FORMAT_VERSION}. Upgrade te, or export the kernel again with this release"
        )
    body = data[_HEADER.size :][: text_bytes + payload_bytes]
    if not version or hashlib.sha256(body).digest() != checksum:
        raise Unreadable("is damaged: the description of a kernel does not match its checksum")
    try:
        metadata = json.loads(bytes(body[:text_bytes]))
    except (ValueError, RecursionError):
        raise Unreadable("is damaged: the description of a kernel is not JSON") from None
    return Record(metadata, body[text_bytes:], _HEADER.size + text_bytes, version)


def find(data: bytes, file: elf.Elf) -> list[Record]:
    """The records of a file, which is checked against its seal if it has one."""
    section = _section(file)
    found, position = [], section.start
    while position < section.stop:
        found.append(record := unpack(memoryview(data)[position : section.stop]))
        position += record.payload_offset + len(record.payload)
    place = _seal_place(file)
    stored = data[place.start : place.stop]
    if any(stored) and stored != _digest(data, file):
        raise Unreadable("is damaged: it has changed since it was written")
    return found


def fill(code: bytes, record: bytes) -> bytes:
    """A sealed object file, made of one that has room for the record."""
    section = _section(elf.read(code))
    assert len(section) == len(record)
    return seal(code[: section.start] + record + code[section.stop :])


def seal(data: bytes) -> bytes:
    """An object or a library, with a checksum of its code put into its first record."""
    file = elf.read(data)
    place = _seal_place(file)
    return data[: place.start] + _digest(data, file) + data[place.stop :]


def identity(data: bytes) -> int:
    """A number that tells kernels apart. An object and the library made of it have the same."""
    start = _section(elf.read(data)).start + _OBJECT_SEAL
    return int.from_bytes(data[start : start + 4], "little")


def _section(file: elf.Elf) -> range:
    for name, place in file.sections:
        if name == SECTION.encode() and place:
            return place
    raise Unreadable("holds no kernel of te. Write it with export_library or save")


def _seal_place(file: elf.Elf) -> range:
    # Linking carries an object's seal along, so a library has a field of its own.
    start = _section(file).start + (_LIBRARY_SEAL if file.is_library else _OBJECT_SEAL)
    return range(start, start + _SEAL_BYTES)


def _digest(data: bytes, file: elf.Elf) -> bytes:
    """Of a whole object, but only of what a library maps, so that it may be stripped."""
    blanked = memoryview(bytearray(data))
    for place in (_seal_place(file), *(elf.SECTION_TABLE_FIELDS if file.is_library else ())):
        blanked[place.start : place.stop] = bytes(len(place))
    digest = hashlib.sha256()
    for place in file.loaded if file.is_library else [range(len(data))]:
        digest.update(blanked[place.start : place.stop])
    return digest.digest()
