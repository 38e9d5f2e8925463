"""What carries out the calls of a kernel.

A runner holds no reference to its `Kernel`, so dropping the kernel frees both at once, without
waiting for the cycle collector.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from te import dtypes
from te.runtime import timing
from te.runtime.arrays import memory, pytorch
from te.runtime.arrays.memory import Array
from te.runtime.calls import layouts
from te.runtime.calls.binding import Binder, Call, as_result
from te.runtime.program import Layout, Variants


class Arguments(NamedTuple):
    """Those of one call, as the user gave them."""

    positional: Sequence[object]
    keywords: Mapping[str, object]


class Runner(abc.ABC):
    is_emulated = False

    def __init__(
        self, binder: Binder, constants: Sequence[Array], variants: Variants | None = None
    ) -> None:
        self.binder = binder
        self.constants = [memory.dense(constant) for constant in constants]
        self.variants = variants

    @abc.abstractmethod
    def call(self, /, *positional: object, **keywords: object) -> Any:
        """Takes any call from the user."""

    def entry_point(self) -> Callable[..., Any]:
        """Takes the same calls as `call`, and the usual ones at less cost."""
        return self.call

    @abc.abstractmethod
    def time(
        self, measure: timing.Measure, arguments: Arguments, gpu: int | None
    ) -> tuple[Call, tuple[float, ...]]:
        """Arguments are converted, copied and allocated once, and a first run warms up."""

    def profile(self, arguments: Arguments) -> tuple[Call, list[Sequence[float]]]:
        """The seconds of each step of a composition, in each of several runs."""
        raise NotImplementedError

    def workspace_bytes(self, sizes: Sequence[Any]) -> int:
        """What `workspace=` needs for arguments of these sizes, wherever it starts."""
        raise NotImplementedError

    def all_sizes(self, sizes: Sequence[Any]) -> list[Any]:
        return [*sizes, *(constant.shape for constant in self.constants)]

    def mark_outputs(self, call: Call) -> None:
        for position in self.binder.outputs:
            if pytorch.is_tensor(call.given[position]):
                pytorch.mark_written(call.given[position])


class HostRunner(Runner):
    @abc.abstractmethod
    def _prepare(self, call: Call, layout: Layout) -> Callable[[], object]:
        """A function that runs the kernel, on arrays that have this layout."""

    def run(
        self, call: Call, prepare: Callable[[Call, Layout], Callable[[], object]] | None = None
    ) -> Callable[[], object]:
        """Runs the kernel, and returns a function that runs it again at the least cost."""
        arrays = {position: call.values[position] for position in self.binder.arrays}
        layout, copied = layouts.arrange(self.binder.parameters, arrays, self.variants)
        values = call.values.copy()
        for position in copied:
            values[position] = memory.dense_copy(values[position])
        again = (prepare or self._prepare)(call._replace(values=values), layout)
        self.mark_outputs(call)
        again()
        for position in copied.intersection(self.binder.outputs):
            np.copyto(call.values[position], values[position])
        return again

    def call(self, /, *positional: object, **keywords: object) -> Any:
        call = self.binder.bind(positional, keywords)
        self.run(call)
        return as_result(call.allocated)

    def time(
        self, measure: timing.Measure, arguments: Arguments, gpu: int | None
    ) -> tuple[Call, tuple[float, ...]]:
        call = self.binder.bind(*arguments)
        return call, measure(timing.on_host(self.run(call)))


class PythonRunner(HostRunner):
    """Calls `run` with a list of dense arrays and numbers, the constants last."""

    def __init__(
        self, binder: Binder, constants: Sequence[Array], run: Callable[[list[Any]], object]
    ) -> None:
        super().__init__(binder, constants)
        self._run = run

    def _prepare(self, call: Call, layout: Layout) -> Callable[[], object]:
        values = [
            value.view(dtypes.to_numpy(each.dtype)) if each.role != "scalar" else value
            for each, value in zip(self.binder.parameters, call.values, strict=True)
        ]
        return lambda: self._run([*values, *self.constants])
