"""The little that differs between a real GPU and an emulated one.

Streams are the driver's handles. Every method but `load` and `capturing` is called inside
`with gpu:`, which makes the device current and keeps other threads from queueing work in between.
"""

from __future__ import annotations

import abc
import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Protocol

from te.forks import fork_safe_lock
from te.runtime.arrays.memory import Array
from te.runtime.gpu.code import Code
from te.runtime.gpu.functions import Function, Launch
from te.runtime.gpu.memory.pool import Memory, Pool, Queue
from te.runtime.gpu.records import GpuRecord
from te.targets.gpus import Properties

# The legacy default stream, which is also that of PyTorch, CuPy and pycuda.
DEFAULT_STREAM = 0


class Module(Protocol):
    """The functions of one source text, loaded on one device."""

    def handle(self, function: Function) -> int:
        """The driver's."""

    def launch(self, function: Function, launch: Launch, stream: int) -> None: ...


class _Capture(threading.local):
    is_on = False


class Gpu(abc.ABC):
    is_emulated: bool
    device_type: int  # of its arrays, as the entry point tells them apart

    def __init__(self, number: int, spare_bytes: int) -> None:
        self.number = number
        self.label = "emulated " * self.is_emulated + f"cuda({number})"
        self.lock = fork_safe_lock()
        self.pool = Pool(self, spare_bytes)
        self.queues = {DEFAULT_STREAM: Queue(DEFAULT_STREAM)}
        self.record = GpuRecord()
        self.selected: Queue | None = None  # the one that the record is set for, with its workspace
        self.raised: BaseException | None = None  # by Python code that launch.ll has called
        self._capture = _Capture()
        self._modules: weakref.WeakKeyDictionary[Code, Module] = weakref.WeakKeyDictionary()
        # By the id of the array, which whoever keeps the memory keeps too.
        self._constants: weakref.WeakValueDictionary[int, Memory] = weakref.WeakValueDictionary()

    def __enter__(self) -> None:
        self.lock.acquire()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.lock.release()

    @property
    def in_capture(self) -> bool:
        """Whether this thread's work is going into a CUDA graph."""
        return self._capture.is_on

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        was_on, self._capture.is_on = self._capture.is_on, True
        try:
            yield
        finally:
            self._capture.is_on = was_on

    def select(self, queue: Queue) -> None:
        """Sets the record for a whole call on `queue`, with the workspace of that."""
        record, memory = self.record, queue.workspace
        record.stream, record.event = queue.stream, queue.event
        record.workspace = memory.address if memory else 0
        record.workspace_bytes = memory.block.size if memory else 0
        record.statuses = record.outlives_graphs = record.first = record.end = 0
        self.selected = queue

    def drop_workspaces(self) -> None:
        self.selected = None
        for queue in self.queues.values():
            queue.workspace = None

    def load(self, code: Code) -> Module:
        if code not in self._modules:  # threads that race here each load it, and any copy serves
            found = self.properties(code.target.capability)
            code.require(found.capability, f"{self.label} is sm_{found.capability} ({found.name})")
            self._modules[code] = self._load(code)
        return self._modules[code]

    def constant(self, array: Array) -> Memory:
        """A copy that is ready for any stream. Kernels that hold one array share it."""
        if (memory := self._constants.get(id(array))) is None:
            queue = self.private_queue()
            memory = self.pool.take(array.nbytes, queue)
            self.upload(memory.address, array, queue.stream)
            self.wait(queue.stream)
            # Streams read it side by side, and do not claim it: so nobody knows which ones are
            # still at it when it is freed.
            memory.block.is_exported = True
            self._constants[id(array)] = memory
        return memory

    @abc.abstractmethod
    def properties(self, capability: int | None) -> Properties:
        """An emulated device takes on the capability that is asked for."""

    @abc.abstractmethod
    def _load(self, code: Code) -> Module: ...

    @abc.abstractmethod
    def allocate(self, size: int) -> int | None:
        """An address that is aligned to 256 bytes, or None if there is no room."""

    @abc.abstractmethod
    def free(self, address: int) -> None:
        """No queued work may use the memory."""

    @abc.abstractmethod
    def upload(self, address: int, array: Array, stream: int) -> None:
        """The dense array must stay as it is until the stream has been waited for."""

    @abc.abstractmethod
    def download(self, array: Array, address: int, stream: int) -> None:
        """The dense array is filled once the stream has been waited for."""

    @abc.abstractmethod
    def copy(self, destination: int, source: int, size: int, stream: int) -> None: ...

    @abc.abstractmethod
    def fill(self, address: int, byte: int, size: int, stream: int) -> None: ...

    @abc.abstractmethod
    def time(self, work: Callable[[], object], stream: int) -> float:
        """The seconds that the device takes for what `work` queues on the stream."""

    # The rest orders work. As it stands here, it is for a device on which none is ever pending.

    def queue(self, stream: int) -> Queue:
        return self.queues[DEFAULT_STREAM]

    def private_queue(self) -> Queue:
        """One that nobody captures, and that waits for no other."""
        return self.queues[DEFAULT_STREAM]

    def is_capturing(self, stream: int) -> bool:
        """Whether work on the stream would go into a CUDA graph, or break a capture."""
        return False

    def order(self, earlier: int, later: int) -> None:  # noqa: B027
        """Makes what is queued on `later` from now on wait for what `earlier` holds now."""

    def follow(self, earlier: Queue, later: Queue) -> None:  # noqa: B027
        """As `order`, but only for our own work, and the earlier stream may be gone."""

    def mark(self, queue: Queue) -> None:  # noqa: B027
        """Comes after our work has been queued, for `follow`."""

    def hold(self, objects: object, stream: int) -> None:  # noqa: B027
        """Keeps objects alive at least until the work now on the stream is done."""

    def wait(self, stream: int) -> None:  # noqa: B027
        """Waits for a stream. Other threads may queue work meanwhile."""

    def synchronize(self) -> None:  # noqa: B027
        """Waits for all streams, those of other libraries too."""
