"""Keeps one copy of the constants that several kernels have, such as packed weights."""

import weakref
import zlib

import numpy as np

from te.runtime.arrays.memory import Array

_SMALLEST_BYTES = 1 << 16
_SAMPLES = 1021  # a prime, so that they do not all fall in one column
_known: weakref.WeakValueDictionary[object, Array] = weakref.WeakValueDictionary()


def shared(array: Array) -> Array:
    """An equal array that a live kernel holds, or else this one. Neither may change."""
    if array.nbytes < _SMALLEST_BYTES or not array.flags.c_contiguous:
        return array
    own = array.reshape(-1).view(np.uint8)
    key = array.dtype, array.shape, zlib.crc32(own[:: own.size // _SAMPLES | 1].tobytes())
    other = _known.setdefault(key, array)
    is_equal = other is array or np.array_equal(own, other.reshape(-1).view(np.uint8))
    return other if is_equal else array
