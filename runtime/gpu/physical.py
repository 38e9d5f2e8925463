"""A real GPU, through pycuda, in the primary context that PyTorch and CuPy use too.

pycuda's objects warn or abort when they are destroyed on another thread, at exit or after a fork.
So this object is never freed and owns them all, and destroys them only inside `with gpu:`.
"""

import ctypes
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from te import cuda_driver
from te.errors import DeviceError
from te.gpus import Properties
from te.runtime.devices import Device
from te.runtime.gpu import driver
from te.runtime.gpu.code import Code
from te.runtime.gpu.device import DEFAULT_STREAM, Gpu, Module
from te.runtime.gpu.physical_module import PhysicalModule
from te.runtime.memory import Array

_NON_BLOCKING = 1
_LANES = 8
_REMEMBERED_STREAMS = 256


class PhysicalGpu(Gpu):
    is_emulated = False

    def __init__(self, device: Device, properties: Properties, cuda: Any) -> None:
        """`cuda` is the module `pycuda.driver`."""
        self._cuda = cuda
        card = cuda.Device(device.device_id)
        self._total_bytes = card.total_memory()
        super().__init__(device, spare_bytes=self._total_bytes // 16)
        self._properties = properties
        self._card = card
        self._context: Any = None  # which costs time and device memory, so not for a mere query
        self._fence: driver.Fence | None = None
        self._allocations: dict[int, Any] = {}
        self._streams: dict[int, Any] = {DEFAULT_STREAM: None}
        self._lanes: dict[int, int] = {}
        self._held: deque[tuple[Any, object]] = deque()  # an event, and what waits for it
        self._spare_events: list[Any] = []
        self._timing_events: list[Any] = []
        self._modules: dict[int, dict[str, Any]] = {}
        self._dropped_modules: deque[int] = deque()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def __enter__(self) -> None:
        cuda_driver.refuse_if_forked()
        self.lock.acquire()
        try:
            if self._context is None:
                self._context = self._card.retain_primary_context()
            self._context.push()
        except self._cuda.Error as error:
            self.lock.release()
            raise self._error(error) from error

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._context.pop()
        finally:
            self.lock.release()
        if isinstance(error, self._cuda.Error):
            raise self._error(error) from error

    def _error(self, error: BaseException) -> DeviceError:
        return DeviceError(f"The CUDA driver reports a failure on {self.device}: {error}")

    def properties(self, capability: int | None) -> Properties:
        return self._properties

    def load(self, code: Code) -> Module:
        arch = code.arch_for(self._properties, self.device)
        cubin = code.compiled(arch).data
        with self:
            self._unload_dropped_modules()
            functions: dict[str, Any] = {}
            self._modules[id(functions)] = functions
            loaded = PhysicalModule(self._cuda, functions, self._streams, self._dropped_modules)
            try:
                loaded.load(cubin, code.functions)
            except self._cuda.Error as error:
                reason = str(error)
            else:
                return loaded
        raise DeviceError(
            f"{code.name}: the driver cannot load code for {arch} on {self.device}, "
            f"{self._properties.name}: {reason}. The driver must be as new as nvcc's major version."
        )

    def _unload_dropped_modules(self) -> None:
        while self._dropped_modules:
            functions = self._modules.pop(self._dropped_modules.popleft())
            self.synchronize()
            functions.clear()

    def allocate(self, size: int) -> int | None:
        if size > self._total_bytes:
            return None
        try:
            allocation = self._cuda.mem_alloc(size)
        except self._cuda.MemoryError:
            return None
        self._allocations[int(allocation)] = allocation
        return int(allocation)

    def free(self, address: int) -> None:
        self._allocations.pop(address).free()

    def upload(self, address: int, array: Array, stream: int) -> None:
        if array.size:
            self._cuda.memcpy_htod_async(address, _as_bytes(array), self._streams[stream])

    def download(self, array: Array, address: int, stream: int) -> None:
        if array.size:
            self._cuda.memcpy_dtoh_async(_as_bytes(array), address, self._streams[stream])

    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        if size:
            self._cuda.memcpy_dtod_async(destination, source, size, self._streams[stream])

    def fill(self, address: int, byte: int, size: int, stream: int) -> None:
        if size:
            self._cuda.memset_d8_async(address, byte, size, self._streams[stream])

    def lane(self, stream: int) -> int:
        """pycuda cannot launch on a stream that it did not make, so each has a stand-in.

        Streams may share one, or change to another: that costs overlap, and never order.
        """
        if stream == DEFAULT_STREAM:
            return stream
        if stream not in self._lanes:
            if len(self._lanes) == _REMEMBERED_STREAMS:
                self._lanes.clear()
            if len(self._streams) <= _LANES:
                made = self._cuda.Stream(_NON_BLOCKING)
                self._streams[made.handle] = made
            own = list(self._streams)[1:]
            self._lanes[stream] = own[len(self._lanes) % len(own)]
        return self._lanes[stream]

    def is_capturing(self, stream: int) -> bool:
        return driver.is_capturing(stream)

    def order(self, earlier: int, later: int) -> None:
        if earlier != later:
            self._fence = self._fence or driver.Fence()
            self._fence.order(earlier, later)

    def hold(self, objects: object, stream: int) -> None:
        self._let_go()
        if not self._spare_events:
            self._spare_events.append(self._cuda.Event(self._cuda.event_flags.DISABLE_TIMING))
        self._spare_events[-1].record(self._streams[stream])
        self._held.append((self._spare_events.pop(), objects))

    def _let_go(self) -> None:
        while self._held and self._held[0][0].query():
            self._spare_events.append(self._held.popleft()[0])

    def wait(self, stream: int) -> None:
        self.lock.release()
        try:
            driver.synchronize(stream)
        finally:
            self.lock.acquire()
        self._let_go()

    def synchronize(self) -> None:
        self._context.synchronize()
        self._let_go()

    def time(self, work: Callable[[], object], stream: int) -> float:
        while len(self._timing_events) < 2:
            self._timing_events.append(self._cuda.Event())
        start, end = self._timing_events
        start.record(self._streams[stream])
        work()
        end.record(self._streams[stream])
        end.synchronize()
        return float(end.time_since(start)) / 1000


def _as_bytes(array: Array) -> Array:
    """bfloat16 has no buffer format."""
    return array.reshape(-1).view(np.uint8)
