"""Arguments as the C ABI has them."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from te.dtypes import storage_dtype
from te.runtime.arrays.memory import Array, address_of
from te.runtime.signature import Parameter


class Operand(NamedTuple):
    address: int | None  # None for a scalar
    words: tuple[int, ...]  # an array's shape and perhaps its strides, or the bits of a scalar


def of_array(array: Array, is_strided: bool = False, address: int | None = None) -> Operand:
    strides = (stride // array.itemsize for stride in array.strides) if is_strided else ()
    return Operand(address_of(array) if address is None else address, (*array.shape, *strides))


def of_scalar(parameter: Parameter, number: int | float) -> Operand:
    """The number has been rounded to the dtype already."""
    if parameter.dtype == "bfloat16":  # the upper half of a float32
        return Operand(None, (int(np.float32(number).view(np.uint32)) >> 16,))
    stored = np.array(number, storage_dtype(parameter.dtype))
    return Operand(None, (int.from_bytes(stored.tobytes(), "little"),))


def pack(operands: Sequence[Operand]) -> "ctypes.Array[ctypes.c_uint64]":
    """A `te_argument` for each, followed by the words that those point to."""
    packed = (ctypes.c_uint64 * sum(2 + len(words) for _, words in operands))()
    place = ctypes.addressof(packed) + 16 * len(operands)
    arguments: list[int] = []
    rest: list[int] = []
    for address, words in operands:
        arguments += place if address is None else address, place
        rest += words
        place += 8 * len(words)
    packed[:] = [*arguments, *rest]
    return packed
