"""Keeps weights in a temporary file, so that they take memory only while they are read.

Most are read once, to be packed. They are kept since a model may have to be compiled again.
"""

import contextlib
import itertools
import mmap
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

import te
from te.graph.ir import Array

SMALLEST_BYTES = 1 << 16  # of an array that is worth it
_ALIGNMENT = 64


def stored(arrays: Iterable[Array]) -> list[Array]:
    """Dense, read-only copies. They are taken one at a time, so `arrays` may read them lazily."""
    places = []
    arrays = iter(arrays)
    if (first := next(arrays, None)) is None:
        return []
    with _errors_worded(), tempfile.TemporaryFile() as file:
        for array in itertools.chain([first], arrays):
            file.seek(start := -(-file.tell() // _ALIGNMENT) * _ALIGNMENT)
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            places.append((array.shape, array.dtype, start))
        file.flush()
        memory = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    return [np.ndarray(shape, dtype, memory, start) for shape, dtype, start in places]


@contextlib.contextmanager
def _errors_worded() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise te.Error(
            f"The weights cannot be written to a temporary file: {error.strerror or error}. "
            "Set TMPDIR to a folder with room for them."
        ) from None


def _mapping_of(array: object) -> mmap.mmap | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) else None


def is_stored(array: Array) -> bool:
    return array.flags.c_contiguous and _mapping_of(array) is not None


def release(arrays: Iterable[Array]) -> None:
    """Gives back the memory of those that are stored. Reading one brings it back."""
    for memory in set(filter(None, map(_mapping_of, arrays))):
        memory.madvise(mmap.MADV_DONTNEED)
