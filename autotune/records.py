"""Tuning records: JSON lines, which any number of processes may append to one file."""

import codecs
import contextlib
import dataclasses
import fcntl
import json
import os
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from te.errors import ArgumentError, user_frame
from te.schedule.auto.decisions import Value

FORMAT, VERSION = "te-tuning", 1
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_SHOWN_LINES = 8


class TuningWarning(UserWarning):
    """Tuning goes on without something: a damaged record, or the learned cost model."""

    __module__ = "te.autotune"


def warn(message: str) -> None:
    warnings.warn(message, TuningWarning, stacklevel=user_frame()[1])


@dataclass(frozen=True)
class Record:
    """One trial."""

    task: str
    family: str
    target: str
    name: str  # for people. It is no part of the keys.
    id: str
    status: str
    message: str
    seconds: float | None
    reference: str  # the id of the candidate whose computation it was checked and timed against
    reference_seconds: float | None
    changes: dict[str, Value]
    taken: dict[str, Value]
    figures: dict[str, float]
    estimate: float  # the hardware model's, as a multiple of that of the default
    steps: list[Any]


@dataclass(frozen=True)
class Verdict:
    """The end of a search: which of the finalists won, when they were timed again."""

    task: str
    target: str
    id: str
    seconds: float
    default_seconds: float | None


_KINDS: dict[str, type[Record | Verdict]] = {"trial": Record, "verdict": Verdict}


class Log:
    """The entries of a file, if there is one, and those that were added since."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise ArgumentError(f"log must be the path of a file, got {path!r}.")
        self.path = None if path is None else os.path.abspath(os.path.expanduser(path))
        self.entries: list[Record | Verdict] = []
        for reason, numbers in self.catch_up().items():
            listed = ", ".join(map(str, numbers[:_SHOWN_LINES]))
            more = f" and {len(numbers) - _SHOWN_LINES} more" * (len(numbers) > _SHOWN_LINES)
            warn(f"Skipped line{'s' * (len(numbers) > 1)} {listed}{more} of {self.path}: {reason}.")

    def catch_up(self) -> dict[str, list[int]]:
        """Takes in what others have written. Returns the lines that were skipped, by the reason."""
        entries, skipped = ([], {}) if self.path is None else _read(self.path)
        known = {_text(vars(entry), sort_keys=True) for entry in self.entries}
        self.entries += [x for x in entries if not known or _text(vars(x), True) not in known]
        return skipped

    def check_writable(self) -> None:
        if self.path is not None:
            append_text(self.path, "")

    def add(self, entry: Record | Verdict) -> None:
        self.entries.append(entry)
        if self.path is not None:
            kind = next(name for name, kind in _KINDS.items() if isinstance(entry, kind))
            fields = {"format": FORMAT, "version": VERSION, "kind": kind} | vars(entry)
            append_text(self.path, _text(fields | {"check": _checksum(fields)}) + "\n")


def _text(fields: dict[str, Any], sort_keys: bool = False) -> str:
    return json.dumps(fields, separators=(",", ":"), sort_keys=sort_keys)


def _checksum(fields: dict[str, Any]) -> str:
    """It is of the values, so a tool may change the spacing and the order of keys."""
    return f"{zlib.crc32(_text(fields, sort_keys=True).encode()):08x}"


@contextlib.contextmanager
def _locked(file: BinaryIO, operation: int) -> Iterator[None]:
    with contextlib.suppress(OSError):  # some file systems have no locks
        fcntl.flock(file, operation)
    try:
        yield
    finally:
        # Closing would not do: a child that was forked meanwhile has the file open too.
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)


def append_text(path: str, text: str) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "a+b") as file, _locked(file, fcntl.LOCK_EX):
            size = file.seek(0, os.SEEK_END)
            encoding = _ENCODINGS.get(os.pread(file.fileno(), 2, 0), "utf-8")
            newline = "\n".encode(encoding)
            end = os.pread(file.fileno(), len(newline), max(size - len(newline), 0))
            if text and size and end != newline:  # a cut line must not take this one with it
                file.write(bytes(size % len(newline)) + newline)
            file.write(text.encode(encoding))
            file.flush()
    except OSError as error:
        raise ArgumentError(f"The log {path} cannot be written: {error.strerror}.") from None


def _read(path: str) -> tuple[list[Record | Verdict], dict[str, list[int]]]:
    try:
        with open(path, "rb") as file, _locked(file, fcntl.LOCK_SH):
            content = file.read()
    except FileNotFoundError:
        return [], {}
    except OSError as error:
        raise ArgumentError(f"The log {path} cannot be read: {error.strerror}.") from None
    text = content.decode(_ENCODINGS.get(content[:2], "utf-8"), errors="replace")
    entries, skipped = [], dict[str, list[int]]()
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        # Files that were joined have a byte-order mark in the middle.
        if line := line.replace("\ufeff", "").strip():
            found = _parse(line)
            if isinstance(found, str):
                skipped.setdefault(found, []).append(number)
            else:
                entries.append(found)
    return entries, skipped


def _parse(line: str) -> Record | Verdict | str:
    """The entry, or what is wrong with it."""
    try:
        fields = json.loads(line)
        if fields.get("format") != FORMAT:
            return "not a tuning record of te"
        if fields["version"] > VERSION:
            return f"format version {fields['version']} needs a newer te"
        check = fields.pop("check")
        if check == _checksum(fields):
            kind = _KINDS[fields["kind"]]
            for name in ("changes", "taken") if kind is Record else ():
                fields[name] = {key: _as_value(value) for key, value in fields[name].items()}
            return kind(**{field.name: fields[field.name] for field in dataclasses.fields(kind)})
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return "cut or damaged"


def _as_value(item: Any) -> Value:
    return tuple(map(_as_value, item)) if isinstance(item, list) else item
