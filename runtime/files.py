"""Writes files, each of which appears whole or not at all. A failure is a `te.Error`."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from te.errors import Error

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def reported(what: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"Cannot write {what}: {error.strerror or error}.") from None


@contextlib.contextmanager
def replacing(file: Path, executable: bool = False) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `file` once the block has succeeded."""
    with reported(file):
        if file.exists() and not file.is_file():  # a device or a pipe must stay what it is
            with file.open("wb") as stream:
                yield stream
            return
        final = Path(os.path.realpath(file))
        if final.exists() and not os.access(final, os.W_OK):  # a rename would not ask
            raise PermissionError(errno.EACCES, "It is read-only")
        partial = final.with_name(f".te-{os.urandom(8).hex()}.partial")
        partial.touch(0o777 if executable else 0o666, exist_ok=False)
        try:
            with partial.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if final.exists() and not executable:
                shutil.copymode(final, partial)
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder for the files of a compiler or a loader."""
    what = "temporary files (TMPDIR says where they go)"
    with reported(what):
        folder = tempfile.mkdtemp(prefix="te-")
    try:
        yield Path(folder)
    except OSError as error:
        if error.errno not in _OUT_OF_SPACE:  # the block may run a user's function
            raise
        raise Error(f"Cannot write {what}: {error.strerror}.") from None
    finally:
        # Not by a finalizer, which the child of a fork would run as well when it exits.
        shutil.rmtree(folder, ignore_errors=True)
