"""NumPy arrays as plain memory: aligned allocation, and views of given addresses."""

import math
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

ALIGNMENT = 64


def address_of(array: Array) -> int:
    return array.ctypes.data


def is_dense(array: Array) -> bool:
    """Whether a kernel can use the array's memory as it is."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype.isnative


def dense(array: Array) -> Array:
    """The array itself if it is dense, and otherwise a dense copy."""
    return array if is_dense(array) else dense_copy(array)


def dense_copy(array: Array) -> Array:
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An uninitialized array that starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    try:
        storage = np.empty(size + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise MemoryError(f"Cannot allocate {size} bytes for a {dtype} array {shape}.") from None
    return np.ndarray(shape, dtype, storage, -address_of(storage) % ALIGNMENT)


class _Region:
    """Describes memory to NumPy, which keeps this object, and so the owner, alive."""

    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__ = interface
        self.owner = owner


def view_at(
    address: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    strides: tuple[int, ...] | None = None,
    owner: object = None,
) -> Array:
    """A writable array over the memory at `address`. Strides are in bytes."""
    if 0 in shape:
        return np.empty(shape, dtype)  # the address may be null, which NumPy refuses
    interface = {
        "version": 3,
        "data": (address, False),
        "shape": shape,
        "strides": strides,
        "typestr": f"=u{dtype.itemsize}",  # bfloat16 has no type string
    }
    return np.asarray(_Region(interface, owner)).view(dtype)
