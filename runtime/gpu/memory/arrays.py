"""`te.nd` arrays on a GPU."""

import math
import struct
from typing import Any, Self

import numpy as np

from te import dtypes
from te.errors import ArgumentError
from te.runtime import devices, nd
from te.runtime.arrays import dlpack, memory, pytorch
from te.runtime.arrays.memory import Array
from te.runtime.devices import Device
from te.runtime.gpu import discovery, streams
from te.runtime.gpu.device import DEFAULT_STREAM, Gpu
from te.runtime.gpu.memory import foreign, strided_copy
from te.runtime.gpu.memory.views import DeviceView
from te.runtime.gpu.ordering import Route, ordered
from te.runtime.nd import NDArray

_NOT_A_GPU = "An emulated array is not in GPU memory, so it is not offered to other libraries."


class DeviceArray(NDArray):
    """It has no `_array`, so nothing can take it for host memory."""

    __slots__ = ("_gpu", "_view", "record")

    def __init__(self, gpu: Gpu, view: DeviceView, device: Device) -> None:
        self._gpu = gpu
        self._view = view
        self._device = device
        # A %Record of entry_dlpack.ll. Another library's array is on no device there, so it takes
        # the path that knows about that library's streams.
        device_type, rank = gpu.device_type if view.block else 0, len(view.shape)
        head = view.address, device_type, gpu.number, rank, dlpack.type_word(view.dtype)
        self.record = struct.pack(f"Q4i{rank}q", *head, *view.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    @property
    def dtype(self) -> str:
        return self._view.dtype

    def numpy(self) -> Array:
        """A copy as a NumPy array, once the work that was queued on this array is done."""
        gpu, view = self._gpu, self._view
        result = np.empty(view.shape, dtypes.to_numpy(view.dtype))
        with ordered(gpu, [view]) as queue:
            stream = queue.stream
            if view.block is None or view.block.is_exported:
                gpu.synchronize()  # another library may be writing it, on any stream
            address = view.address
            if view.strides is not None or view.is_swapped:
                dense = gpu.pool.take(view.nbytes, queue)
                strided_copy.gather(gpu, address := dense.address, view, stream)
            gpu.wait(stream)  # rather than in the download, where other threads would wait too
            gpu.download(result, address, stream)
            gpu.wait(stream)
        return result

    asnumpy = numpy

    def copyfrom(self, source: object) -> Self:
        """Overwrites this array with one of the same shape, cast to this dtype."""
        gpu, view = self._gpu, self._view
        other = wrap(source, gpu.is_emulated)
        values = nd._as_numpy(source) if other is None else other
        if values.shape != self.shape:
            raise ArgumentError(f"Cannot copy shape {values.shape} into shape {self.shape}.")
        if view.is_readonly:
            raise ArgumentError("Cannot copy into an array that views read-only GPU memory.")
        is_plain = view.strides is None and not view.is_swapped
        if other is not None and other._gpu is gpu and other.dtype == self.dtype:
            origin = other._view
            (begin, end), (origin_begin, origin_end) = view.span(), origin.span()
            is_apart = max(begin, origin_begin) >= min(end, origin_end)
            with ordered(gpu, [view, origin]) as queue:
                is_direct = is_plain and is_apart and not begin % view.itemsize
                between = view if is_direct else gpu.pool.take(view.nbytes, queue)
                strided_copy.gather(gpu, between.address, origin, queue.stream)
                if not is_direct:
                    strided_copy.scatter(gpu, view, between.address, queue.stream)
            return self
        host = np.asarray(values).astype(dtypes.to_numpy(view.dtype), order="C", copy=False)
        with ordered(gpu, [view]) as queue:
            between = view if is_plain else gpu.pool.take(view.nbytes, queue)
            gpu.upload(between.address, host := memory.dense(host), queue.stream)
            if not is_plain:
                strided_copy.scatter(gpu, view, between.address, queue.stream)
            gpu.wait(queue.stream)
        return self

    def __deepcopy__(self, memo: object) -> NDArray:
        return nd.array(self, self._device)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"An array on {self._device} cannot be viewed from the CPU.")
        result = np.asarray(self.numpy(), dtype)
        result.flags.writeable = bool(copy)  # or writes that are meant for a view would be lost
        return result

    def _export(self, stream: int | None) -> None:
        """Makes `stream` wait for the work that was queued on this array."""
        if self._view.block is not None:
            self._view.block.is_exported = True
        if stream is not None:
            route = Route(self._gpu, [self._view])
            if not route.is_captured:  # a graph cannot wait for work outside it
                with route.queue([self._view]) as queue:
                    self._gpu.order(queue.stream, stream)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        view = self._view
        if self._gpu.is_emulated:
            raise AttributeError(_NOT_A_GPU)
        if view.dtype == "bfloat16":
            raise AttributeError("__cuda_array_interface__ has no bfloat16. Use DLPack.")
        self._export(DEFAULT_STREAM)
        return {
            "version": 3,
            "shape": view.shape,
            "typestr": np.dtype(view.dtype).str,
            "data": (view.address if view.nbytes else 0, view.is_readonly),
            "strides": view.strides,
            "stream": streams.LEGACY_STREAM,
        }

    def __dlpack__(self, **options: Any) -> Any:
        if self._gpu.is_emulated:
            raise BufferError(f"{_NOT_A_GPU} Its numpy() is a copy on the CPU.")
        stream, wanted = options.pop("stream", None), options.pop("dl_device", None)
        if wanted is not None and tuple(wanted) == (devices.cpu().device_type, 0):
            if options.pop("copy", None) is False:
                raise BufferError(f"An array on {self._device} cannot be viewed from the CPU.")
            return dlpack.export(self.numpy(), **options)
        if wanted is not None and tuple(wanted) != self.__dlpack_device__():
            raise BufferError(f"An array on {self._device} cannot be exported to {wanted}.")
        if options.pop("copy", None):
            return nd.array(self, self._device).__dlpack__(stream=stream, **options)
        handle = DEFAULT_STREAM if stream is None else streams.handle_of(stream)
        if handle is None and stream != -1:  # which asks for no ordering
            raise BufferError(f"{stream!r} is not a CUDA stream.")
        self._export(handle)
        view = self._view
        phantom = view.phantom(owner=view)
        phantom.flags.writeable = not view.is_readonly
        number = self._device.device_id
        return dlpack.export_on_cuda(phantom, view.address, view.dtype, number, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._gpu.is_emulated:  # or PyTorch would start CUDA before it asks for the capsule
            raise BufferError(f"{_NOT_A_GPU} Its numpy() is a copy on the CPU.")
        return self._device.device_type, self._device.device_id


def empty(
    shape: tuple[int, ...], dtype: str, gpu: Gpu, device: Device, stream: int | None = None
) -> DeviceArray:
    """`stream` is the one that the array is about to be written on."""
    size, taken = math.prod(shape) * dtypes.itemsize(dtype), None
    if stream == DEFAULT_STREAM and not gpu.is_emulated:  # which cannot be captured
        with gpu.lock:
            queue = gpu.queues.get(stream)  # there is none after a fork
            taken = gpu.pool.take_last(size, queue) if queue else None
    if taken is None:
        route = Route(gpu, (), stream)
        poison = gpu.is_emulated and device._emulated_as != "fast"
        with route.mode(), gpu:
            taken = gpu.pool.take(size, gpu.queue(route.stream), poison)
    return DeviceArray(
        gpu, DeviceView(gpu, taken.address, shape, dtype, taken, block=taken.block), device
    )


def wrap(source: object, is_emulated: bool, written: bool = False) -> DeviceArray | None:
    """Any device array as one of ours, for the moment. None if it is not on a GPU."""
    if isinstance(source, NDArray | np.ndarray):
        return source if isinstance(source, DeviceArray) else None
    try:
        view = foreign.read(source, written, is_emulated)
    except BufferError as error:
        raise ArgumentError(f"Cannot read this {type(source).__name__}: {error}.") from None
    return None if view is None else _over(view, is_emulated)


def share(source: object, is_emulated: bool) -> DeviceArray:
    """`te.nd.from_dlpack` for an array on a GPU. Raises BufferError with the reason."""
    if isinstance(source, DeviceArray):
        return DeviceArray(source._gpu, source._view, source._device)
    view = foreign.read(source, True, is_emulated) if pytorch.is_tensor(source) else None
    shared = _over(view or foreign.read_dlpack(source, is_emulated, shared=True), is_emulated)
    if view is not None:
        # PyTorch's current stream will change, and the tensor may be given other memory.
        shared._export(DEFAULT_STREAM)
        view.stream, view.must_be_held = DEFAULT_STREAM, True
        view.owner = view.owner.untyped_storage()  # type: ignore[attr-defined]
    return shared


def _over(view: DeviceView, is_emulated: bool) -> DeviceArray:
    gpu = view.gpu or discovery.find(0, is_emulated)
    return DeviceArray(gpu, view, device_of(gpu))


def device_of(gpu: Gpu) -> Device:
    return devices.device("cuda -emulate" if gpu.is_emulated else "cuda", gpu.number)
