"""Arrays in device memory, described but never touched."""

import math
from collections.abc import Sequence

from te import dtypes
from te.runtime.arrays.memory import Array, view_at
from te.runtime.gpu.device import Gpu
from te.runtime.gpu.memory.pool import Block


class DeviceView:
    # What only a few foreign arrays differ in.
    is_swapped = False  # it has the other byte order
    is_readonly = False
    # Its library may reuse the memory without regard to our streams, once the owner is gone.
    must_be_held = False

    def __init__(
        self,
        gpu: Gpu | None,
        address: int,
        shape: tuple[int, ...],
        dtype: str,
        owner: object,
        *,
        strides: Sequence[int] | None = None,
        block: Block | None = None,
        stream: int | None = None,
    ) -> None:
        self.gpu = gpu  # an empty foreign array may be on none
        self.address = address
        self.shape = shape
        self.dtype = dtype
        self.owner = owner
        self.itemsize = dtypes.itemsize(dtype)
        self.nbytes = math.prod(shape) * self.itemsize
        # In bytes, and None if the array is contiguous.
        self.strides: tuple[int, ...] | None = None
        if strides is not None and self.nbytes and not _is_dense(shape, strides, self.itemsize):
            self.strides = tuple(strides)
        self.block = block  # if the memory is the pool's
        self.stream = stream  # if another library says where it queues work on the memory

    def span(self) -> tuple[int, int]:
        """The first address, and the one after the last."""
        if self.strides is None:
            return self.address, self.address + self.nbytes
        steps = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        below, above = sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps)
        return self.address + below, self.address + above + self.itemsize

    def phantom(self, owner: object = None) -> Array:
        """A NumPy array at the same addresses, for its arithmetic. Reading it would crash."""
        dtype = dtypes.storage_dtype(self.dtype)
        array = view_at(self.address, self.shape, dtype, self.strides, owner)
        return array.view(dtype.newbyteorder()) if self.is_swapped else array


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))


def _is_dense(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    expected = zip(shape, strides, dense_strides(shape, itemsize), strict=True)
    return all(size == 1 or stride == dense for size, stride, dense in expected)
