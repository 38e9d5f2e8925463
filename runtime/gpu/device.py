"""The little that differs between a real GPU and an emulated one.

Streams are the driver's handles. Every method but `load` is called inside `with gpu:`, which makes
the device current and keeps other threads from queueing work in between.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from te.forks import fork_safe_lock
from te.gpus import Properties
from te.runtime.devices import Device
from te.runtime.gpu.pool import Pool
from te.runtime.memory import Array

if TYPE_CHECKING:
    from te.runtime.gpu.code import Code
    from te.runtime.gpu.plan import PlannedLaunch

# The legacy default stream, which is also that of PyTorch, CuPy and pycuda.
DEFAULT_STREAM = 0


class Module(Protocol):
    """The functions of one source text, loaded on one device."""

    def launch(self, launch: PlannedLaunch, values: Sequence[Any], stream: int) -> None:
        """`values` has an address or a number for each argument of the function."""


class Gpu(abc.ABC):
    is_emulated: bool

    def __init__(self, device: Device, spare_bytes: int) -> None:
        self.device = device
        self.lock = fork_safe_lock()
        self.pool = Pool(self, spare_bytes)

    def __enter__(self) -> None:
        self.lock.acquire()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.lock.release()

    @abc.abstractmethod
    def properties(self, capability: int | None) -> Properties:
        """An emulated device takes on the capability that is asked for."""

    @abc.abstractmethod
    def load(self, code: Code) -> Module: ...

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
    def lane(self, stream: int) -> int:
        """The stream of this device's own on which to do the work that is meant for `stream`."""

    @abc.abstractmethod
    def is_capturing(self, stream: int) -> bool:
        """Whether work on the stream would go into a CUDA graph."""

    @abc.abstractmethod
    def order(self, earlier: int, later: int) -> None:
        """Makes what is queued on `later` from now on wait for what `earlier` holds now."""

    @abc.abstractmethod
    def hold(self, objects: object, stream: int) -> None:
        """Keeps objects alive at least until the work now on the stream is done."""

    @abc.abstractmethod
    def wait(self, stream: int) -> None:
        """Waits for a stream. Other threads may queue work meanwhile."""

    @abc.abstractmethod
    def synchronize(self) -> None:
        """Waits for all streams, those of other libraries too."""

    @abc.abstractmethod
    def time(self, work: Callable[[], object], stream: int) -> float:
        """The seconds that the device takes for what `work` queues on the stream."""
