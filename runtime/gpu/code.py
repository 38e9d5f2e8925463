"""CUDA source on its way to a device: compiled once for each architecture, and loaded once."""

from __future__ import annotations

from typing import TYPE_CHECKING

from te import gpus
from te.errors import DeviceError
from te.runtime.gpu import nvcc
from te.runtime.gpu.program import Program
from te.target import Emulation, Target

if TYPE_CHECKING:
    from te.gpus import Properties
    from te.runtime.devices import Device
    from te.runtime.gpu.device import Gpu, Module


class Code:
    def __init__(
        self, name: str, program: Program, target: Target, emulation: Emulation | None
    ) -> None:
        self.name = name
        self.source = program.source
        self.functions = program.functions
        self.target = target
        self.emulation = emulation
        self._least_arch = program.least_arch
        # What has been compiled, here or before the kernel was stored.
        self._compiled: dict[tuple[str, nvcc.Form], nvcc.Compiled] = {}
        self._modules: dict[Gpu, Module] = {}

    def compiled(self, arch: str, form: nvcc.Form = "cubin") -> nvcc.Compiled:
        if (arch, form) not in self._compiled:
            self._require(gpus.capability_of(arch), f"it is being compiled for {arch}")
            self._compiled[arch, form] = nvcc.compile_source(self.name, self.source, arch, form)
        return self._compiled[arch, form]

    def on(self, gpu: Gpu) -> Module:
        if gpu not in self._modules:  # threads that race here each load it, and any copy serves
            properties = gpu.properties(self.target._capability)
            which = f"{gpu.device} is sm_{properties.capability} ({properties.name})"
            self._require(properties.capability, which)
            self._modules[gpu] = gpu.load(self)
        return self._modules[gpu]

    def arch_for(self, properties: Properties, device: Device) -> str:
        """What to compile for, to run on this device."""
        arch, actual = self.target._arch, properties.capability
        if arch is None:
            if nvcc.find() is None:  # then stored code for an earlier GPU has to do
                for stored, form in sorted(self._compiled, reverse=True):
                    if form == "cubin" and gpus.runs_on(stored, actual):
                        return stored
            return f"sm_{actual}"
        if not gpus.runs_on(arch, actual):
            raise DeviceError(
                f"{self.name} was built with -arch={arch}, whose machine code does not run on "
                f"{device}, which is sm_{actual} ({properties.name}). "
                f"Build it with -arch=sm_{actual}, or without -arch."
            )
        return arch

    def _require(self, capability: int, fact: str) -> None:
        if capability < self._least_arch:
            raise DeviceError(f"{self.name} needs sm_{self._least_arch} or later, but {fact}.")
