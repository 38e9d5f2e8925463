"""`te.nd`: the arrays of the classic API. Kernels take NumPy arrays just as well."""

from collections.abc import Iterable
from typing import Any, Self, SupportsIndex

import numpy as np

from te import dtypes
from te.errors import ArgumentError
from te.ir.dialect import Hook
from te.runtime import devices
from te.runtime.arrays import dlpack, pytorch
from te.runtime.arrays.memory import Array, aligned_empty
from te.runtime.devices import Device
from te.targets.target import emulation_everywhere

__all__ = ["NDArray", "array", "empty", "from_dlpack"]

_HOST = devices.cpu()


class NDArray:
    """An array on a device. Made by `array`, `empty` and `from_dlpack`."""

    __slots__ = ("__weakref__", "_array", "_device")
    ctx, context, same_as, to_dlpack = Hook(), Hook(), Hook(), Hook()

    def __init__(self, storage: Array, device: Device = _HOST) -> None:
        self._array = storage  # the native entry point reads this attribute by name
        self._device = device

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._array.shape)

    @property
    def dtype(self) -> str:
        return self._array.dtype.name

    @property
    def device(self) -> Device:
        return self._device

    def numpy(self) -> Array:
        """A copy as a NumPy array. `np.asarray(self)` gives a view."""
        return self._array.copy()

    asnumpy = numpy

    def copyfrom(self, source: object) -> Self:
        """Overwrites this array with one of the same shape, cast to this dtype."""
        values = _as_numpy(source)
        if values.shape != self.shape:
            raise ArgumentError(f"Cannot copy shape {values.shape} into shape {self.shape}.")
        if not self._array.flags.writeable:
            raise ArgumentError("Cannot copy into an array that views read-only memory.")
        np.copyto(self._array, values, casting="unsafe")
        return self

    def copyto(self, target: "NDArray | Device") -> "NDArray":
        """Copies into an array, or into a new array on a device, and returns that array."""
        if isinstance(target, Device):
            return array(self, target)
        if not isinstance(target, NDArray):
            raise ArgumentError(
                f"copyto takes an NDArray or a Device, not {type(target).__name__}."
            )
        return target.copyfrom(self)

    def __setitem__(self, index: slice, value: object) -> None:
        if not isinstance(index, slice) or index != slice(None):
            raise ArgumentError(
                "An NDArray is assigned whole: a[:] = x. Index np.asarray(a) instead."
            )
        if (on_gpu := _on_gpu(value, self._device)) is not None and on_gpu.shape:
            self.copyfrom(on_gpu)
            return
        values = _as_numpy(value)
        self.copyfrom(np.broadcast_to(values, self.shape) if values.ndim == 0 else values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        # A view, so that setting the result's shape or flags leaves this array alone.
        return np.array(self._array.view(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.export(self._array, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device.device_type, 0

    def __repr__(self) -> str:
        return f"<te.nd.NDArray {self.dtype} {self.shape} on {self._device}>\n{np.asarray(self)!r}"

    def __str__(self) -> str:
        return str(np.asarray(self))


def empty(
    shape: Iterable[SupportsIndex] | SupportsIndex,
    dtype: object = "float32",
    device: Device = _HOST,
) -> NDArray:
    """An uninitialized array, aligned to 64 bytes, or to 256 on a GPU."""
    device = devices.require(device)
    try:
        sizes = tuple(map(_size, shape if isinstance(shape, Iterable) else [shape]))
    except (TypeError, ValueError):
        raise ArgumentError(f"A shape holds integers from 0 up, and {shape!r} does not.") from None
    if device._is_cuda:
        from te.runtime.gpu.memory import arrays

        return arrays.empty(sizes, dtypes.normalize(dtype), device._gpu(), device)
    return NDArray(aligned_empty(sizes, dtypes.to_numpy(dtypes.normalize(dtype))), device)


def array(arr: object, device: Device = _HOST) -> NDArray:
    """A copy of an array or of nested lists, with the same dtype, aligned to 64 bytes."""
    device = devices.require(device)
    values: NDArray | Array | None = _on_gpu(arr, device)
    if values is None:
        values = _as_numpy(arr)
    return empty(values.shape, values.dtype, device).copyfrom(values)


def from_dlpack(source: object) -> NDArray:
    """An array that shares the memory of a DLPack object or capsule."""
    try:
        if _is_on_gpu(source):
            from te.runtime.gpu.memory import arrays

            return arrays.share(source, emulation_everywhere() is not None)
        if isinstance(source, np.ndarray):  # NumPy cannot export bfloat16
            storage, dtype = np.asarray(source).view(), source.dtype.name
        elif pytorch.is_tensor(source):  # its export ignores the negative bit
            storage, dtype = pytorch.view(source, written=True)
        else:
            storage, dtype = dlpack.consume(source, shared=True)
    except BufferError as error:
        raise ArgumentError(f"Cannot share this {type(source).__name__}: {error}.") from None
    return NDArray(_typed(storage, dtypes.normalize(dtype)))


def _size(size: Any) -> int:
    # The constant expressions in a tensor's shape convert with int(), which must not round floats.
    if isinstance(size, float | np.floating | str) or int(size) < 0:
        raise ValueError(size)
    return int(size)


def _typed(storage: Array, dtype: str) -> Array:
    return storage.view(dtypes.to_numpy(dtype)) if dtype == "bfloat16" else storage


def _is_on_gpu(source: Any) -> bool:
    if isinstance(source, NDArray | np.ndarray):
        return isinstance(source, NDArray) and source._device._is_cuda
    if pytorch.is_tensor(source):
        return bool(source.is_cuda)
    return dlpack.is_on_cuda(source) or hasattr(source, "__cuda_array_interface__")


def _on_gpu(source: object, destination: Device = _HOST) -> NDArray | None:
    """`source` as an NDArray, if it is any library's array on a GPU."""
    if not _is_on_gpu(source):
        return None
    from te.runtime.gpu.memory import arrays

    return arrays.wrap(source, destination._emulated_as is not None)


def _as_numpy(source: object) -> Array:
    if (on_gpu := _on_gpu(source)) is not None:
        return on_gpu.numpy()
    try:
        if pytorch.is_tensor(source):
            return _typed(*pytorch.view(source, written=False))
        if hasattr(source, "__dlpack__") and not hasattr(source, "__array__"):
            return _typed(*dlpack.consume(source, shared=False))
        return np.asarray(source)
    except (BufferError, ValueError) as error:
        raise ArgumentError(f"Cannot read this {type(source).__name__}: {error}.") from None
