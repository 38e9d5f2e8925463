"""What it takes to call machine code, and the two ways to do that."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from te.runtime.native.packing import Operand
from te.runtime.signature import Signature


class Arrays(NamedTuple):
    """The arrays that a kernel takes as they are."""

    device_type: int  # as DLPack numbers it
    device_id: int
    own_type: type  # of te.nd's
    attribute: str  # of those, as entry.ll reads it


class Linkage(NamedTuple):
    signature: Signature
    kernel: int  # its address
    constants: Sequence[Operand]
    arrays: Arrays
    pool: int  # for the context
    # Takes the status, the four details and a callback's exception or None. It raises, or returns
    # something other than None to say that nothing was done.
    on_failure: Callable[[int, Sequence[int], BaseException | None], object]
    owner: object  # keeps all those addresses valid
    parallel_for: int = 0  # of the library that the kernel is in, if it is in one


class Entry(Protocol):
    def builtin(self, on_refusal: Callable[..., Any] | None) -> Callable[..., Any]:
        """Takes a user's arguments. It returns None if the kernel ran. Otherwise it has written
        nothing, and returns what `on_refusal` does, or without that something else."""

    @property
    def call_packed(self) -> Callable[[int, int, int], object]:
        """Takes the address of packed arguments, and that of a workspace, or 0, with its size."""


def entry_for(linkage: Linkage) -> Entry:
    """The native entry point, unless that would be the only reason to import llvmlite."""
    if "llvmlite.binding" in sys.modules:
        from te.runtime.native.entry import NativeEntry

        return NativeEntry(linkage)
    from te.runtime.native.ctypes_entry import CtypesEntry

    return CtypesEntry(linkage)
