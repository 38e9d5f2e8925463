"""Device memory that is reused, in stream order.

A block knows the stream that used it last, and another stream that claims it is made to wait for
that one. So a block can be given back while work on it is still queued.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from te.errors import DeviceError

if TYPE_CHECKING:
    from te.runtime.gpu.device import Gpu

# In every float type this is NaN.
POISON = 0xFF
_SMALLEST = 512


class Queue:
    """A stream. It may be another library's, which can destroy it at any time after a call."""

    __slots__ = ("__weakref__", "event", "stream", "workspace")

    def __init__(self, stream: int, event: int = 0) -> None:
        self.stream = stream
        self.event = event  # follows our last work on it. The default stream needs none.
        self.workspace: Memory | None = None  # which its calls use in turn


class Block:
    __slots__ = ("address", "is_exported", "queue", "size")

    def __init__(self, address: int, size: int, queue: Queue) -> None:
        self.address = address
        self.size = size
        self.queue = queue
        self.is_exported = False  # another library or a graph uses it, on unknown streams


class Memory:
    """A block on loan, which goes back when this object does."""

    __slots__ = ("__weakref__", "_returned", "address", "block")

    def __init__(self, block: Block, returned: deque[Block]) -> None:
        self.block = block
        self.address = block.address
        self._returned = returned

    def __del__(self) -> None:
        # This runs on any thread, at exit, and in the child of a fork: no place for the driver.
        self._returned.append(self.block)


class Pool:
    """Its methods are called inside `with gpu:`."""

    def __init__(self, gpu: Gpu, spare_bytes: int) -> None:
        self._gpu = gpu
        self._spare_bytes = spare_bytes  # how much unused memory is worth keeping
        self._returned: deque[Block] = deque()
        self._unused: dict[int, list[Block]] = {}

    def take(self, size: int, queue: Queue, poison: bool = False) -> Memory:
        """At least `size` bytes, for work on `queue`."""
        rounded = _size_class(size)
        if self._gpu.in_capture:  # which allows no wait for the last user of a block
            block = Block(self._allocate(rounded, size), rounded, queue)
        else:
            block = self._reused(rounded, queue) or Block(
                self._allocate(rounded, size), rounded, queue
            )
        memory = Memory(block, self._returned)
        self.claim(block, queue)
        if poison:
            self._gpu.fill(block.address, POISON, size, queue.stream)
        return memory

    def take_last(self, size: int, queue: Queue) -> Memory | None:
        """The block that was just returned, if it serves as it is. This needs only the lock."""
        block = self._returned.pop() if self._returned else None
        fits = block and block.queue is queue and block.size == _size_class(size)
        if block and fits and not block.is_exported:
            return Memory(block, self._returned)
        self._returned.extend([block] if block else [])
        return None

    def _reused(self, size: int, queue: Queue) -> Block | None:
        self._collect()
        if not (blocks := self._unused.get(size)):
            return None
        # Another stream's block would tie the two streams together.
        index = len(blocks) - 1
        while index and blocks[index].queue is not queue:
            index -= 1
        return blocks.pop(index)

    def claim(self, block: Block, queue: Queue) -> None:
        """Comes before any work on the block is queued."""
        if self._gpu.in_capture:
            block.is_exported = True
        elif block.queue is not queue:
            self._gpu.follow(block.queue, queue)
            block.queue = queue

    def trim(self) -> None:
        """Hands unused memory back to the driver, if there is a lot of it."""
        self._collect()
        unused = sum(size * len(blocks) for size, blocks in self._unused.items())
        workspaces = (queue.workspace for queue in self._gpu.queues.values())
        if unused + sum(x.block.size for x in workspaces if x) > self._spare_bytes:
            self._free_unused()

    def _collect(self) -> None:
        while self._returned:
            block = self._returned.popleft()
            if block.is_exported:
                self._gpu.synchronize()
                block.is_exported = False
            self._unused.setdefault(block.size, []).append(block)

    def _free_unused(self) -> None:
        self._gpu.synchronize()  # which may let go of arrays that were held for queued work
        self._gpu.drop_workspaces()
        self._collect()
        while self._unused:
            for block in self._unused.popitem()[1]:
                self._gpu.free(block.address)

    def _allocate(self, rounded: int, size: int) -> int:
        may_wait = not self._gpu.in_capture
        if may_wait:
            self.trim()
        if (address := self._gpu.allocate(rounded)) is None and may_wait:
            self._free_unused()
            address = self._gpu.allocate(rounded)
        if address is None:
            raise DeviceError(
                f"{self._gpu.label} is out of memory: cannot allocate {size} bytes. "
                "Drop arrays that are no longer needed, and empty the caches of other libraries."
            )
        return address


def _size_class(size: int) -> int:
    """Rounds up by at most an eighth, and 2 MiB, so that similar sizes share blocks."""
    step = min(max(1 << size.bit_length() >> 4, _SMALLEST), 2 << 20)
    return max(-(-size // step) * step, _SMALLEST)
