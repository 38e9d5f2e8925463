"""Kernels that run other kernels in turn, as the user sees them."""

from typing import Any

import numpy as np

from te.errors import ArgumentError
from te.ir.expr import Expr
from te.runtime import signature as abi
from te.runtime.calls.runner import Arguments
from te.runtime.kernel import Kernel
from te.runtime.timing import Timing


class Composition(Kernel):
    """What `te.compose` returns: a kernel whose calls also take `workspace=`."""

    @property
    def arena_bytes(self) -> int:
        """The size of the part of the workspace that holds the intermediate tensors."""
        return abi.evaluate(self.signature.arena_bytes, self._no_sizes(self.signature.arena_bytes))

    @property
    def workspace_bytes(self) -> int:
        """The size that `workspace=` must have, with the present number of threads."""
        return self.runner.workspace_bytes(self._no_sizes(*self.signature.workspace))

    def workspace_bytes_for(self, /, *positional: object, **keywords: object) -> int:
        """`workspace_bytes` for a call with these arguments. Outputs may be left out."""
        call, omitted = self.runner.binder.check(positional, keywords)
        sizes = [omitted.get(position, size) for position, size in enumerate(call.sizes)]
        return self.runner.workspace_bytes(sizes)

    def profile(self, /, *positional: object, **keywords: object) -> tuple[Timing, ...]:
        """The timing of each step, within whole calls on these arguments."""
        call, runs = self.runner.profile(Arguments(positional, keywords))
        sizes, samples = self.runner.all_sizes(call.sizes), np.maximum(runs, 1e-9).T.tolist()
        return tuple(
            Timing(
                tuple(seconds),
                flops=abi.evaluate(step.flops, sizes),
                bytes=abi.evaluate(step.bytes, sizes),
                emulated=self.runner.is_emulated,
            )
            for step, seconds in zip(self.signature.steps, samples, strict=True)
        )

    def _no_sizes(self, *wanted: Expr) -> list[Any]:
        if abi.sizes_in(wanted):
            raise ArgumentError(
                f"The memory of {self.entry_name} depends on its symbolic sizes. "
                "Ask workspace_bytes_for(*arguments)."
            )
        return [None] * len(self.runner.binder.parameters)
