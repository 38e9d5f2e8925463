"""Builds the kernels of one pass as they are needed, and runs them."""

import copy
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from te.codegen.driver import build
from te.errors import DeviceError
from te.frontend.building import Scheduler, users_schedule
from te.frontend.torch import sizes
from te.frontend.torch.computation import Computation
from te.frontend.torch.interface import Interface
from te.frontend.torch.rewriting import rewritten
from te.ir.expr import Var
from te.runtime.kernel import Kernel
from te.schedule.auto import auto_schedule
from te.targets.target import Target

_Layout: TypeAlias = list[tuple[tuple[Any, ...], Any]]  # the shape and dtype of each output

# A kernel for fixed sizes is faster, and builds faster. Most programs meet few: a batch, the last
# batch of an epoch, and the same two for validation. Later sizes share one symbolic kernel.
_FIXED_KERNELS = 4
_KEPT_PLANS = 1024


def target_for(device: Any) -> Target:
    if device.type == "cpu":
        return Target("llvm")
    if device.type == "cuda" and torch.version.hip is None:
        major, minor = torch.cuda.get_device_capability(device)
        return Target(f"cuda -arch=sm_{major}{minor}")
    raise DeviceError(f"te's operators run on the CPU and on NVIDIA GPUs, and not on {device}.")


class Kernels:
    """Each takes the operands that are read, all of the interface's variables, and the outputs."""

    def __init__(
        self, interface: Interface, computation: Computation, scheduler: Scheduler | None
    ) -> None:
        self._name = interface.name + "_backward" * len(computation.steps)
        self._variables, self._size_count = interface.variables, interface.size_count
        self._inputs = [computation.operands[n] for n in computation.read]
        self._outputs, self._failure = computation.outputs, computation.failure
        self._scheduler = scheduler
        self._by_user: dict[Target, Kernel | None] = {}
        self._automatic: dict[Target, dict[tuple[int, ...], Kernel]] = {}
        self._plans: dict[tuple[Any, ...], tuple[Kernel, _Layout]] = {}

    def run(self, tensors: Sequence[Any], values: tuple[Any, ...]) -> list[Any]:
        first = tensors[0]
        key = first.device, values[: self._size_count]
        kernel, layout = self._plans.get(key) or self._plan(*key)
        outputs = [first.new_empty(shape, dtype=dtype) for shape, dtype in layout]
        # A CUDA kernel follows PyTorch's current stream on the device of its arguments.
        kernel(*[tensor.contiguous() for tensor in tensors], *values, *outputs)
        return outputs

    def pretend(self, tensors: Sequence[Any], values: tuple[Any, ...]) -> list[Any]:
        """Outputs without values, for tracing."""
        return [tensors[0].new_empty(shape, dtype=dtype) for shape, dtype in self._layout(values)]

    def _layout(self, values: tuple[Any, ...]) -> _Layout:
        known = dict(zip(self._variables, values, strict=False))
        return [(sizes.evaluate(x.shape, known), getattr(torch, x.dtype)) for x in self._outputs]

    def _plan(self, device: Any, values: tuple[int, ...]) -> tuple[Kernel, _Layout]:
        if self._failure is not None:
            raise copy.copy(self._failure)  # the one that is kept must not hold on to frames
        if len(self._plans) >= _KEPT_PLANS:
            self._plans.clear()
        plan = self._kernel(target_for(device), values), self._layout(values)
        self._plans[device, values] = plan
        return plan

    def _kernel(self, target: Target, values: tuple[int, ...]) -> Kernel:
        if self._scheduler is not None and target not in self._by_user:
            self._by_user[target] = self._build(self._scheduler, target, {})
        if kernel := self._by_user.get(target):
            return kernel
        built = self._automatic.setdefault(target, {})
        if values not in built and (len(built) >= _FIXED_KERNELS or min(values, default=0) < 0):
            values = ()
        if values not in built:
            fixed = dict(zip(self._variables, values, strict=False))
            kernel = self._build(auto_schedule, target, fixed)
            assert kernel is not None
            built[values] = kernel
        return built[values]

    def _build(self, scheduler: Scheduler, target: Target, fixed: dict[Var, int]) -> Kernel | None:
        inputs, outputs = rewritten(self._inputs, self._outputs, fixed)
        if (schedule := users_schedule(scheduler, outputs, target, self._name)) is None:
            return None
        return build(schedule, [*inputs, *self._variables, *outputs], target, name=self._name)
