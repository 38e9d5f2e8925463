"""What the CUDA back end tells the runtime about each `__global__` function."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from te import dtypes
from te.targets import gpus

# A status is five uint64 on the device, all zero at the start of a call. The first check that
# fails sets the first to 1 + its number, and the rest, which are signed, to the values for its
# message. The kernel then runs on, within its arrays. Each step of a composition has its own.
STATUS_WORDS = 5
STATUS_BYTES = 8 * STATUS_WORDS
_HEADER_WORDS = 7  # of a launch: see launch.ll


class Argument(NamedTuple):
    name: str  # the user's name for it
    kind: Literal["pointer", "value", "status"]  # a status comes last, and the runtime passes it
    dtype: str  # of the elements, or of the value
    written: bool = False

    @property
    def bytes(self) -> int:
        return dtypes.itemsize(self.dtype) if self.kind == "value" else 8


class SharedBuffer(NamedTuple):
    """An array in shared memory."""

    name: str  # the user's name for it
    symbol: str  # its name in the source
    dtype: str
    static_bytes: int | None  # None if it is a part of dynamic shared memory


class Launch(NamedTuple):
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    dynamic_shared_bytes: int
    values: Sequence[int]  # for each argument, an address or the bits of a number
    sizes: Sequence[int]  # for each pointer, the bytes behind it
    shared: Sequence[tuple[int | None, int]] = ()  # each buffer's dynamic offset, and its size


class Function(NamedTuple):
    symbol: str
    stage: str  # the user's name for what it computes
    arguments: tuple[Argument, ...]
    shared: tuple[SharedBuffer, ...] = ()
    dynamic_shared_bytes: int = 0  # unless they depend on the arguments
    first_failure: int = 0  # in the signature, from which its status counts

    @property
    def has_status(self) -> bool:
        return bool(self.arguments) and self.arguments[-1].kind == "status"

    def native_fields(self, status_firsts: Sequence[int]) -> tuple[int, int, int]:
        """Those of a %Function in launch.ll, after its handle."""
        static_bytes = sum(buffer.static_bytes or 0 for buffer in self.shared)
        status = status_firsts.index(self.first_failure) * STATUS_BYTES if self.has_status else 0
        return len(self.arguments) - self.has_status, static_bytes, status

    def read_launch(self, words: Sequence[int], status: int) -> Launch:
        """From the words that a host program has laid out, and the address of the status."""
        x, y, z, *block, dynamic = words[:_HEADER_WORDS]
        end = _HEADER_WORDS + len(self.arguments) - self.has_status
        values = [*words[_HEADER_WORDS:end], *[status] * self.has_status]
        start, end = end, end + sum(each.kind == "pointer" for each in self.arguments)
        sizes = [*words[start:end], *[STATUS_BYTES] * self.has_status]
        shared: list[tuple[int | None, int]] = []
        for buffer in self.shared:
            if buffer.static_bytes is None:
                shared.append((words[end], words[end + 1]))
                end += 2
            else:
                shared.append((None, buffer.static_bytes))
        extents = (x, y, z), (block[0], block[1], block[2])
        return Launch(*extents, max(dynamic, 0), values, sizes, shared)

    def check(self, launch: Launch, shared_limit: int) -> None:
        """Raises if no GPU with this much shared memory can make the launch."""
        gpus.check_extents(self.stage, launch.grid, launch.block)
        static_bytes = sum(size for offset, size in launch.shared if offset is None)
        named = [(x.name, size) for x, (_, size) in zip(self.shared, launch.shared, strict=True)]
        total = launch.dynamic_shared_bytes + static_bytes
        gpus.check_shared(self.stage, total, named, shared_limit)
