"""What a back end hands to the runtime: all that a kernel is made of, as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from te.ir.stmt import Function
from te.runtime.arrays.memory import Array
from te.runtime.gpu.code import Code
from te.runtime.native.compiler import Source
from te.runtime.signature import Signature


class Layout(NamedTuple):
    """How the arrays of a call differ from dense ones that lie apart. Both hold positions."""

    strided: frozenset[int] = frozenset()
    in_place: frozenset[tuple[int, int]] = frozenset()  # an input, and the output that it is


DENSE = Layout()


class Variants(Protocol):
    """Compiles a kernel again for another layout, so that the dense one need not allow for any."""

    def takes_strides(self, position: int) -> bool: ...

    def runs_in_place(self, source: int, result: int) -> bool: ...

    def compile(self, layout: Layout) -> Program: ...


@dataclass(frozen=True, eq=False)
class Program:
    signature: Signature
    host: Source  # a CPU kernel, or the program that calls other kernels or launches `device`
    constants: Sequence[Array] = ()
    device: Code | None = None
    variants: Variants | None = None  # without them, arrays of any other layout are copied
    host_function: Function | None = (
        None  # what a host program was compiled from, until it is stored
    )

    @property
    def device_code(self) -> Code:
        assert self.device is not None
        return self.device

    @property
    def backend(self) -> str:
        return "llvm" if self.device is None else "cuda"
