"""Checked memory. It reports bad indices, reads of what was never written, and races."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from te import dtypes
from te.errors import BoundsError, Error, ScheduleError
from te.ir.stmt import Buffer


@dataclass
class Concurrent:
    """One run of a loop whose iterations happen at once, and who has touched what in it."""

    name: str
    iteration: int = 0
    writers: dict[tuple[Memory, int], int] = field(default_factory=dict)
    # Later readers need no record: if one of them writes, it differs from the first.
    readers: dict[tuple[Memory, int], int] = field(default_factory=dict)


@dataclass
class Run:
    """Where the interpreter is, and how much it has done."""

    stage: str = ""
    loops: list[Concurrent] = field(default_factory=list)
    loads: Counter[str] = field(default_factory=Counter)
    stores: Counter[str] = field(default_factory=Counter)


class Memory:
    def __init__(
        self,
        run: Run,
        buffer: Buffer,
        shape: Sequence[int],
        strides: Sequence[int],
        data: npt.NDArray[Any],
        written: bool,
    ) -> None:
        self.run, self.name = run, buffer.name
        self.shape, self.strides, self.data = tuple(shape), strides, data
        self.written = bytearray([written]) * data.size
        self.private_to = len(run.loops)  # it is shared only by the loops entered from here on
        self.as_python = (
            float if dtypes.is_float(buffer.dtype) else bool if buffer.dtype == "bool" else int
        )

    def position(self, indices: Sequence[int], verb: str) -> int:
        if len(indices) == 1 and len(self.shape) != 1:
            if not 0 <= indices[0] < self.data.size:
                self.out_of_range(indices, verb, f"{self.name} has {self.data.size} elements")
            return indices[0]
        position = 0
        for axis, index in enumerate(indices):
            if not 0 <= index < self.shape[axis]:
                self.out_of_range(
                    indices, verb, f"axis {axis} of {self.name} has size {self.shape[axis]}"
                )
            position += index * self.strides[axis]
        return position

    def describe(self, indices: Sequence[int], verb: str) -> str:
        return f"{self.run.stage} {verb} {self.name}[{', '.join(map(str, indices)) or '()'}]"

    def out_of_range(self, indices: Sequence[int], verb: str, reason: str) -> NoReturn:
        raise BoundsError(f"{self.describe(indices, verb)}, but {reason}.")

    def race(
        self, indices: Sequence[int], verb: str, loop: Concurrent, other: int, what: str
    ) -> NoReturn:
        raise ScheduleError(
            f"{self.describe(indices, verb)} in iteration {loop.iteration} of {loop.name}, and "
            f"iteration {other} {what} it. They run at once, so that is a race."
        )

    def load(self, indices: Sequence[int]) -> Any:
        position = self.position(indices, "reads")
        for loop in self.run.loops[self.private_to :]:
            if (other := loop.writers.get((self, position), loop.iteration)) != loop.iteration:
                self.race(indices, "reads", loop, other, "writes")
            loop.readers.setdefault((self, position), loop.iteration)
        if not self.written[position]:
            raise Error(f"{self.describe(indices, 'reads')}, which has not been written.")
        self.run.loads[self.name] += 1
        return self.as_python(self.data[position])

    def store(self, indices: Sequence[int], value: Any) -> None:
        position = self.position(indices, "writes")
        for loop in self.run.loops[self.private_to :]:
            if (
                other := loop.writers.setdefault((self, position), loop.iteration)
            ) != loop.iteration:
                self.race(indices, "writes", loop, other, "writes")
            if (other := loop.readers.get((self, position), loop.iteration)) != loop.iteration:
                self.race(indices, "writes", loop, other, "reads")
        self.data[position] = value
        self.written[position] = True
        self.run.stores[self.name] += 1

    def lend(self) -> npt.NDArray[Any]:
        """The elements, for code that the interpreter cannot watch and so trusts to write them."""
        self.written = bytearray([True]) * self.data.size
        return self.data


def fresh(buffer: Buffer, size: int) -> npt.NDArray[Any]:
    return np.zeros(max(size, 0), dtypes.to_numpy(buffer.dtype))
