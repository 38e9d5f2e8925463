"""A real GPU, in the primary context that PyTorch and CuPy use too.

pycuda owns the context and the memory. Its objects warn or abort when they are destroyed on another
thread, at exit or after a fork. So this object is never freed, and frees them inside `with gpu:`.
"""

import contextlib
import ctypes
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from te.errors import DeviceError
from te.runtime.arrays import dlpack
from te.runtime.arrays.memory import Array, address_of
from te.runtime.gpu import driver
from te.runtime.gpu.code import Code
from te.runtime.gpu.device import DEFAULT_STREAM, Gpu, Module
from te.runtime.gpu.functions import Function, Launch
from te.runtime.gpu.memory.pool import Queue
from te.runtime.gpu.records import DRIVER_CALLS
from te.targets import cuda_driver
from te.targets.gpus import Properties

_REMEMBERED_STREAMS = 256
_PER_THREAD_STREAM = 2  # this handle names another stream in each thread


class _PhysicalModule:
    def __init__(self, module: int, code: Code, shared_limit: int) -> None:
        self._handles: dict[str, int] = {}
        for function in code.distinct_functions:
            name, action = function.symbol.encode(), f"find {function.symbol}"
            self._handles[function.symbol] = handle = driver.make(
                "cuModuleGetFunction", module, name, action=action
            )
            if any(buffer.static_bytes is None for buffer in function.shared):
                driver.allow_shared(handle, shared_limit)

    def handle(self, function: Function) -> int:
        return self._handles[function.symbol]

    def launch(self, function: Function, launch: Launch, stream: int) -> None:
        words = (ctypes.c_uint64 * len(launch.values))(*launch.values)
        start = ctypes.addressof(words)
        pointers = (ctypes.c_void_p * len(words))(*range(start, start + 8 * len(words), 8))
        extents = *launch.grid, *launch.block, launch.dynamic_shared_bytes
        driver.call("cuLaunchKernel", self.handle(function), *extents, stream, pointers, None)


class PhysicalGpu(Gpu):
    is_emulated = False
    device_type = dlpack.CUDA

    def __init__(self, number: int, properties: Properties, cuda: Any) -> None:
        """`cuda` is the module `pycuda.driver`."""
        self._cuda = cuda
        self._card = cuda.Device(number)
        self._total_bytes = self._card.total_memory()
        super().__init__(number, spare_bytes=self._total_bytes // 16)
        self._properties = properties
        self._context: Any = None  # which costs time and device memory, so not for a mere query
        self._allocations: dict[int, Any] = {}
        self._private: Queue | None = None
        self._held: deque[tuple[int, object]] = deque()  # an event, and what waits for it
        self._spare_events: list[int] = []
        self._timing_events: list[int] = []
        self._dropped_modules: deque[int] = deque()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        # Without a queue no call takes the quick path, and the other one refuses.
        os.register_at_fork(after_in_child=self.queues.clear)

    def __enter__(self) -> None:
        cuda_driver.refuse_if_forked()
        self.lock.acquire()
        try:
            if self._context is None:
                self._context = self._card.retain_primary_context()
                for field, name in DRIVER_CALLS.items():
                    setattr(self.record, field, driver.address_of(name))
                self.record.context = self._context.handle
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
        return DeviceError(f"The CUDA driver reports a failure on {self.label}: {error}")

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        mode = driver.exchange_capture_mode()
        try:
            with super().capturing():
                yield
        finally:
            driver.exchange_capture_mode(mode)

    def properties(self, capability: int | None) -> Properties:
        return self._properties

    def _load(self, code: Code) -> Module:
        arch = code.arch_for(self._properties, self.label)
        image = code.compiled(arch).data
        with self:
            while self._dropped_modules and not self.in_capture:
                self.synchronize()
                driver.call("cuModuleUnload", self._dropped_modules.popleft(), action="unload code")
            action = (
                f"load code for {arch} on {self.label}, {self._properties.name}, for {code.name} "
                "(the driver must be as new as nvcc's major version)"
            )
            handle = driver.make("cuModuleLoadData", image, action=action)
            module = _PhysicalModule(handle, code, self._properties.shared_bytes)
        weakref.finalize(module, self._dropped_modules.append, handle).atexit = False
        return module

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
            driver.call("cuMemcpyHtoDAsync_v2", address, address_of(array), array.nbytes, stream)

    def download(self, array: Array, address: int, stream: int) -> None:
        if array.size:
            driver.call("cuMemcpyDtoHAsync_v2", address_of(array), address, array.nbytes, stream)

    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        if size:
            driver.call("cuMemcpyDtoDAsync_v2", destination, source, size, stream)

    def fill(self, address: int, byte: int, size: int, stream: int) -> None:
        if size:
            driver.call("cuMemsetD8Async", address, byte, size, stream)

    def _event(self) -> int:
        return self._spare_events.pop() if self._spare_events else driver.new_event()

    def _new_queue(self, stream: int) -> Queue:
        queue = Queue(stream, self._event())
        weakref.finalize(queue, self._spare_events.append, queue.event).atexit = False
        return queue

    def queue(self, stream: int) -> Queue:
        if stream == _PER_THREAD_STREAM:
            return self._new_queue(stream)
        if stream not in self.queues:
            if len(self.queues) > _REMEMBERED_STREAMS:
                self.queues.pop(list(self.queues)[1]).workspace = None
                self.selected = None
            self.queues[stream] = self._new_queue(stream)
        return self.queues[stream]

    def private_queue(self) -> Queue:
        self._private = self._private or self._new_queue(driver.new_stream())
        return self._private

    def is_capturing(self, stream: int) -> bool:
        return driver.is_capturing(stream)

    def order(self, earlier: int, later: int) -> None:
        # A wait is for what the event held when the wait was queued, so it is free again at once.
        if earlier != later:
            event = self._event()
            driver.call("cuEventRecord", event, earlier)
            driver.call("cuStreamWaitEvent", later, event, 0)
            self._spare_events.append(event)

    def follow(self, earlier: Queue, later: Queue) -> None:
        if earlier.stream == DEFAULT_STREAM:
            self.order(earlier.stream, later.stream)
        else:
            driver.call("cuStreamWaitEvent", later.stream, earlier.event, 0)
        self.mark(later)  # so that whoever follows `later` follows `earlier` too

    def mark(self, queue: Queue) -> None:
        if queue.event:
            driver.call("cuEventRecord", queue.event, queue.stream)

    def hold(self, objects: object, stream: int) -> None:
        self._let_go()
        event = self._event()
        driver.call("cuEventRecord", event, stream)
        self._held.append((event, objects))

    def _let_go(self) -> None:
        while self._held and driver.is_done(self._held[0][0]):
            self._spare_events.append(self._held.popleft()[0])

    def wait(self, stream: int) -> None:
        self.lock.release()
        try:
            driver.call("cuStreamSynchronize", stream, action="finish the queued work")
        finally:
            self.lock.acquire()
        self._let_go()

    def synchronize(self) -> None:
        self._context.synchronize()
        self._let_go()

    def time(self, work: Callable[[], object], stream: int) -> float:
        while len(self._timing_events) < 2:
            self._timing_events.append(driver.new_event(is_timed=True))
        (start, end), milliseconds = self._timing_events, ctypes.c_float()
        driver.call("cuEventRecord", start, stream)
        work()
        driver.call("cuEventRecord", end, stream)
        driver.call("cuEventSynchronize", end, action="finish the queued work")
        driver.call(
            "cuEventElapsedTime", ctypes.byref(milliseconds), start, end, action="time work"
        )
        return milliseconds.value / 1000
