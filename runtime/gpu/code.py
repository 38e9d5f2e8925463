"""CUDA source on its way to a device: compiled once for each architecture."""

from dataclasses import dataclass, field

from te.errors import DeviceError
from te.runtime.gpu import nvcc
from te.runtime.gpu.functions import Function
from te.targets import gpus
from te.targets.gpus import Properties
from te.targets.target import Emulation, Target


@dataclass(eq=False)
class Code:
    name: str
    source: str
    functions: tuple[Function, ...]  # by the numbers of the launches. A symbol may repeat.
    target: Target
    emulation: Emulation | None
    least_arch: int = 0  # the compute capability that the source needs, such as 80
    step_ends: tuple[int, ...] = ()  # for each step of a composition, where its functions end
    # What has been compiled, here or before the kernel was stored.
    compiled_forms: dict[tuple[str, nvcc.Form], nvcc.Compiled] = field(default_factory=dict)

    @property
    def distinct_functions(self) -> list[Function]:
        return list({each.symbol: each for each in self.functions}.values())

    @property
    def status_firsts(self) -> list[int]:
        """The first failure of each status. They lie side by side, in this order."""
        return sorted({each.first_failure for each in self.functions if each.has_status})

    def compiled(self, arch: str, form: nvcc.Form = "cubin") -> nvcc.Compiled:
        if (arch, form) not in self.compiled_forms:
            self.require(gpus.capability_of(arch), f"it is being compiled for {arch}")
            self.compiled_forms[arch, form] = nvcc.compile_source(
                self.name, self.source, arch, form
            )
        return self.compiled_forms[arch, form]

    def arch_for(self, properties: Properties, label: str) -> str:
        """What to compile for, to run on the device that is called `label`."""
        arch, actual = self.target.gpu_arch, properties.capability
        if arch is None:
            if nvcc.find() is None:  # then stored code for an earlier GPU has to do
                for stored, form in sorted(self.compiled_forms, reverse=True):
                    if form == "cubin" and gpus.runs_on(stored, actual):
                        return stored
            return f"sm_{actual}"
        if not gpus.runs_on(arch, actual):
            raise DeviceError(
                f"{self.name} was built with -arch={arch}, whose machine code does not run on "
                f"{label}, which is sm_{actual} ({properties.name}). "
                f"Build it with -arch=sm_{actual}, or without -arch."
            )
        return arch

    def require(self, capability: int, fact: str) -> None:
        if capability < self.least_arch:
            raise DeviceError(f"{self.name} needs sm_{self.least_arch} or later, but {fact}.")
