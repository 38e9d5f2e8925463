"""What the stand-in driver does: two GPUs whose work waits until a synchronization needs it.

It is stricter than the real one wherever the manual allows. Copies read and write host memory
late, freeing does not wait, and the host cannot dereference a device address.
"""

import collections
import contextlib
import ctypes
import itertools
import threading
import traceback
from ctypes import c_char_p, c_float, c_int, c_uint64
from types import SimpleNamespace

import numpy as np

from te import dtypes
from te.runtime.arrays.memory import address_of
from te.runtime.emulator.module import Module, Pointer
from te.targets import gpus
from tests.gpu_runtime.stand_in.cubins import Cubin
from tests.gpu_runtime.stand_in.queues import Context, Stream

CAPABILITIES = (80, 86)
MEMORY_BYTES = 64 << 20
SECONDS_PER_LAUNCH = 1e-3

INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, NO_BINARY = 1, 2, 201, 209
INVALID_HANDLE, NOT_READY, ILLEGAL_ADDRESS, NOT_SUPPORTED, UNKNOWN = 400, 600, 700, 801, 999
CAPTURE_UNSUPPORTED, CAPTURE_ISOLATION, CAPTURE_IMPLICIT = 900, 905, 906
RELAXED = 2
_TEXT = ctypes.create_string_buffer(b"a complaint of the stand-in")


class Refused(Exception):
    """With a status."""


def require(condition, status):
    if not condition:
        raise Refused(status)


def put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


def low(word):
    """An `int` argument, whose upper half is garbage."""
    return word & 0xFFFFFFFF


class Driver:
    def __init__(self):
        self.start_status = 0  # what cuInit returns
        self.sources = {}  # by cubin: the source and the functions that it came from
        self.calls = collections.Counter()
        self.faults = []  # what queued work did wrong. As on a GPU, no later wait succeeds.
        self.allocations = {}  # by address: the device and the storage
        self.objects = {}  # by handle
        self.contexts = [Context(number) for number in range(len(CAPABILITIES))]
        self._context_handles = list(map(self._handle, self.contexts))
        self._next_address = 1 << 41
        self._clock = 0.0
        self._threads = threading.local()
        self._lock = threading.RLock()

    def handle(self, name, arguments):
        name = name.decode().removesuffix("_v2")
        method = getattr(self, name, None)
        with self._lock:
            self.calls[name] += 1
            try:
                require(method, NOT_SUPPORTED)
                method(*arguments[: method.__code__.co_argcount - 1])
            except Refused as refusal:
                return refusal.args[0]
            except Exception:
                traceback.print_exc()
                return UNKNOWN
        return 0

    @property
    def stack(self):
        """The contexts that this thread has pushed."""
        return vars(self._threads).setdefault("stack", [])

    def _context(self):
        require(self.stack, INVALID_CONTEXT)
        return self.stack[-1]

    def _handle(self, thing, _numbers=itertools.count(1 << 40, 64)):  # noqa: B008
        self.objects[handle := next(_numbers)] = thing
        return handle

    def _own(self, handle):
        """An object of the current context."""
        context = self._context()
        require(getattr(self.objects.get(handle), "context", None) is context, INVALID_HANDLE)
        return self.objects[handle]

    def _stream(self, handle):
        return self._context().legacy if handle <= 1 else self._own(handle)

    def _queue(self, stream, action):
        def guarded():
            try:
                action()
            except Exception as error:
                self.faults.append(repr(error))

        if (graph := self._stream(stream).graph) is not None:
            return graph.append(guarded)
        require(stream > 1 or not self._captured(blocking=True), CAPTURE_IMPLICIT)
        return self._stream(stream).queue(guarded)

    def _captured(self, blocking=False):
        streams = self._context().streams
        return [x for x in streams if x.graph is not None and (x.is_blocking or not blocking)]

    def _unsafe_in_a_capture(self):
        """What the manual calls potentially unsafe, which only the relaxed mode allows."""
        is_relaxed = getattr(self._threads, "mode", 0) == RELAXED
        require(is_relaxed or not self._captured(), CAPTURE_UNSUPPORTED)

    @contextlib.contextmanager
    def capture(self, stream):
        """Yields a function that queues the captured work on the stream, as a graph does."""
        stream, actions = self.objects[stream.handle], []
        stream.graph = actions
        try:
            yield lambda: [stream.queue(action) for action in actions]
        finally:
            stream.graph = None

    def _wait(self, work):
        work.force()
        require(not self.faults, ILLEGAL_ADDRESS)

    def _memory(self, address, size=None, device=None):
        """The storage from an address on."""
        for begin, (owner, storage) in self.allocations.items():
            if begin <= address < begin + storage.size and device in (None, owner):
                require(address + (size or 0) <= begin + storage.size, INVALID_VALUE)
                return storage[address - begin :][:size]
        raise Refused(INVALID_VALUE)

    # Devices and contexts

    def cuInit(self):
        require(not self.start_status, self.start_status)

    def cuGetErrorString(self, status, text):
        put(text, ctypes.addressof(_TEXT))

    def cuDriverGetVersion(self, version):
        put(version, 13000, c_int)

    def cuDeviceGetCount(self, count):
        put(count, len(CAPABILITIES), c_int)

    def cuDeviceGet(self, device, number):
        put(device, low(number), c_int)

    def cuDeviceGetName(self, name):
        ctypes.memmove(name, b"Stand-in\0", 9)

    def cuDeviceTotalMem(self, size):
        put(size, MEMORY_BYTES)

    def cuDeviceComputeCapability(self, major, minor, device):
        put(major, CAPABILITIES[low(device)] // 10, c_int)
        put(minor, CAPABILITIES[low(device)] % 10, c_int)

    def cuDeviceGetAttribute(self, value, attribute, device):
        capability = CAPABILITIES[low(device)]
        known = {1: 1024, 8: 48 << 10, 10: 32, 12: 65536, 16: 4}
        known |= {75: capability // 10, 76: capability % 10, 97: gpus.most_shared_bytes(capability)}
        put(value, known[low(attribute)], c_int)

    def cuDevicePrimaryCtxRetain(self, context, device):
        put(context, self._context_handles[low(device)])

    def cuCtxPushCurrent(self, context):
        self.stack.append(self.objects[context])

    def cuCtxPopCurrent(self, context):
        put(context, self._context_handles[self._context().device])
        self.stack.pop()

    def cuCtxGetDevice(self, device):
        put(device, self._context().device, c_int)

    def cuCtxGetCurrent(self, context):
        put(context, self._context_handles[self.stack[-1].device] if self.stack else 0)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        earlier, self._threads.mode = (
            getattr(self._threads, "mode", 0),
            c_int.from_address(mode).value,
        )
        put(mode, earlier, c_int)

    def cuCtxSynchronize(self):
        require(not self._captured(), CAPTURE_UNSUPPORTED)
        self._context().force()
        require(not self.faults, ILLEGAL_ADDRESS)

    # Memory

    def cuMemAlloc(self, address, size):
        self._unsafe_in_a_capture()
        device = self._context().device
        used = sum(storage.size for owner, storage in self.allocations.values() if owner == device)
        require(size, INVALID_VALUE)
        require(used + size <= MEMORY_BYTES, OUT_OF_MEMORY)
        storage = np.full(size + 256, 0xAB, np.uint8)
        self.allocations[self._next_address] = device, storage[-address_of(storage) % 256 :][:size]
        put(address, self._next_address)
        self._next_address += (size // 256 + 2) * 256  # never reused, so use after free shows

    def cuMemFree(self, address):
        require(self.allocations.pop(address)[0] == self._context().device, INVALID_VALUE)

    def cuPointerGetAttribute(self, value, attribute, address):
        self._context()
        require(low(attribute) == 9, NOT_SUPPORTED)
        self._memory(address)
        put(value, self.allocations[max(x for x in self.allocations if x <= address)][0], c_int)

    def _place(self, address, size):
        """A function that gives the host's address for a device's. Both check it."""
        device = self._context().device
        self._memory(address, size, device)
        return lambda: address_of(self._memory(address, size, device))

    def cuMemcpyHtoDAsync(self, destination, source, size, stream):
        place = self._place(destination, size)
        self._queue(stream, lambda: ctypes.memmove(place(), source, size))

    def cuMemcpyDtoHAsync(self, destination, source, size, stream):
        place = self._place(source, size)
        self._queue(stream, lambda: ctypes.memmove(destination, place(), size))

    def cuMemcpyDtoDAsync(self, destination, source, size, stream):
        require(abs(destination - source) >= size, INVALID_VALUE)
        to, out_of = self._place(destination, size), self._place(source, size)
        self._queue(stream, lambda: ctypes.memmove(to(), out_of(), size))

    def cuMemsetD8Async(self, destination, byte, size, stream):
        place = self._place(destination, size)
        self._queue(stream, lambda: ctypes.memset(place(), byte & 0xFF, size))

    # Streams and events

    def cuStreamCreate(self, stream, flags):
        put(stream, self._handle(Stream(self._context(), is_blocking=not flags & 1)))

    def cuStreamSynchronize(self, stream):
        self._unsafe_in_a_capture()
        require(self._stream(stream).graph is None, CAPTURE_UNSUPPORTED)
        self._wait(self._stream(stream).queue())

    def cuStreamIsCapturing(self, stream, state):
        require(stream > 1 or not self._captured(blocking=True), CAPTURE_IMPLICIT)
        put(state, self._stream(stream).graph is not None, c_int)

    def cuStreamWaitEvent(self, stream, event):
        stream, event = self._stream(stream), self.objects[event]
        require((stream.graph is not None) == event.is_captured, CAPTURE_ISOLATION)
        stream.queue(after=event.work)

    def cuEventCreate(self, event, flags):
        made = SimpleNamespace(context=self._context(), is_timed=not flags & 2, work=None)
        made.is_captured = False
        put(event, self._handle(made))

    def cuEventRecord(self, event, stream):
        event = self._own(event)
        event.work = self._queue(stream, lambda: setattr(event, "time", self._clock))
        event.is_captured = event.work is None

    def cuEventQuery(self, event):
        self._unsafe_in_a_capture()
        work = self.objects[event].work
        require(work is None or work.is_done, NOT_READY)

    def cuEventSynchronize(self, event):
        self._wait(self.objects[event].work or self._context().legacy.queue())

    def cuEventElapsedTime(self, milliseconds, start, end):
        start, end = self.objects[start], self.objects[end]
        require(start.is_timed and end.is_timed, INVALID_HANDLE)
        require(start.work.is_done and end.work.is_done, NOT_READY)
        put(milliseconds, 1000 * (end.time - start.time), c_float)

    def _destroy(self, handle):
        self._own(handle).context = None
        del self.objects[handle]

    cuEventDestroy = cuModuleUnload = _destroy

    def cuStreamDestroy(self, stream):
        self._own(stream)  # its work goes on
        del self.objects[stream]

    # Modules and launches

    def cuModuleLoadData(self, module, image):
        require(ctypes.string_at(image, 4) == b"\x7fELF", NOT_SUPPORTED)  # it cannot compile PTX
        cubin, context = Cubin(image), self._context()
        capability = CAPABILITIES[context.device]
        require(cubin.arch // 10 == capability // 10 and cubin.arch <= capability, NO_BINARY)
        source, functions = self.sources[cubin.data]
        loaded = SimpleNamespace(context=context, cubin=cubin, functions=functions)
        loaded.emulator = Module(source, functions, False)
        put(module, self._handle(loaded))

    def cuModuleGetFunction(self, function, module, name):
        module, symbol = self._own(module), c_char_p(name).value.decode()
        static_bytes = module.cubin.static_shared_bytes(symbol)
        found = SimpleNamespace(
            context=module.context,
            module=module,
            described=next(each for each in module.functions if each.symbol == symbol),
            layout=module.cubin.parameters(symbol),
            static_bytes=static_bytes,
            dynamic_limit=gpus.MOST_STATIC_SHARED_BYTES - static_bytes,
        )
        put(function, self._handle(found))

    def cuFuncGetAttribute(self, value, attribute, function):
        put(value, {1: self._own(function).static_bytes}[low(attribute)], c_int)

    def cuFuncSetAttribute(self, function, attribute, value):
        function = self._own(function)
        limit = gpus.most_shared_bytes(CAPABILITIES[function.context.device])
        require(low(attribute) == 8 and function.static_bytes + low(value) <= limit, INVALID_VALUE)
        function.dynamic_limit = low(value)

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, pointers, extra):
        function = self._own(function)
        grid, block, shared = (
            tuple(map(low, (gx, gy, gz))),
            tuple(map(low, (bx, by, bz))),
            low(shared),
        )
        require(min(*grid, *block) > 0 and shared <= function.dynamic_limit, INVALID_VALUE)
        require(not extra, INVALID_VALUE)
        described, places = (
            function.described,
            (c_uint64 * len(function.layout)).from_address(pointers),
        )
        values = [
            _unpack(argument, ctypes.string_at(place, length))
            for argument, place, (_, length) in zip(
                described.arguments, places, function.layout, strict=True
            )
        ]

        def run():
            assert function.module.context, "the module has been unloaded"
            arguments = [
                value if each.kind == "value" else self._pointer(value, function.context)
                for each, value in zip(described.arguments, values, strict=True)
            ]
            buffers = [
                (0, shared) if each.static_bytes is None else (None, each.static_bytes)
                for each in described.shared
            ]
            function.module.emulator.launch(described, grid, block, shared, arguments, buffers)
            self._clock += SECONDS_PER_LAUNCH

        self._queue(stream, run)

    def _pointer(self, address, context):
        if not address:  # an empty array
            return Pointer(0, 0)
        memory = self._memory(address, device=context.device)
        return Pointer(address_of(memory), memory.size)


def _unpack(argument, data):
    dtype = argument.dtype if argument.kind == "value" else "uint64"
    return np.frombuffer(data, dtypes.to_numpy(dtype)).item()
