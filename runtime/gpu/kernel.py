"""CUDA kernels, as the user sees them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from te.runtime import devices
from te.runtime.arrays import memory
from te.runtime.composition import Composition
from te.runtime.export import cuda, header, metadata, records, standalone
from te.runtime.gpu import discovery, nvcc, resources
from te.runtime.gpu.device_code import DeviceCode
from te.runtime.gpu.resources import Resources
from te.runtime.gpu.runner import GpuRunner
from te.runtime.kernel import Kernel
from te.runtime.native.compiler import LinkedCode
from te.runtime.program import Program
from te.targets.target import Emulation


class CudaKernel(Kernel):
    """A kernel for an NVIDIA GPU. A call also takes `stream=`.

    It is compiled at its first call, or when its PTX or its resources are asked for.
    """

    program: Program
    runner: GpuRunner
    _FORMS: ClassVar = {"o": "o", "obj": "o"}

    def __init__(self, program: Program, args: Sequence[object], linked: LinkedCode | None) -> None:
        program = replace(program, constants=list(map(memory.dense, program.constants)))
        super().__init__(GpuRunner(program, linked), args, program)
        self.device_code = DeviceCode(program.device_code)

    def get_source(self, fmt: str = "") -> str:
        is_host = fmt in ("host", "ll", "asm")
        return super().get_source(fmt) if is_host else self.device_code.get_source(fmt)

    @property
    def imported_modules(self) -> list[DeviceCode]:
        return [self.device_code]

    def import_module(self, module: object) -> None:
        """Checks that `module` is this kernel's device code, which it carries in any case."""
        self.device_code.require_same(module)

    @property
    def resources(self) -> tuple[Resources, ...]:
        """The registers, shared memory and spills of each function. This needs only nvcc."""
        code = self.program.device_code
        return resources.read(code.functions, code.compiled(self.device_code.arch).report)

    def stripped(self) -> Kernel:
        if self.program.variants is None:  # it was loaded, or is stripped already
            return self
        program = replace(self.program, variants=None, host_function=None)
        return kernel_of(program, metadata.stand_ins(self.signature))

    def prepare(self) -> None:
        self.runner.load(discovery.find(0, self.runner.is_emulated))

    def _emit(self, form: str) -> bytes:
        # The emulator needs no nvcc, and neither does storing a kernel for it.
        if nvcc.find() or not (self.runner.is_emulated or self.program.device_code.compiled_forms):
            for device_form in ("cubin", "ptx"):
                self.device_code.emit(device_form)
        return standalone.for_gpu(self.program, form)

    def _header(self) -> str:
        return header.for_gpu(self.signature)

    def __reduce__(self) -> tuple[Any, ...]:
        writer = metadata.Writer()
        record = records.pack(cuda.write(writer, self.program), writer.payload)
        return _restore, (record, self.program.device_code.emulation)

    def _timed_gpu(self, dev: object) -> int | None:
        # The kernel decides whether it is emulated, so only the number of a GPU counts.
        device = devices.device(dev)
        return device.device_id if device._is_cuda else super()._timed_gpu(device)


class CudaComposition(Composition, CudaKernel):
    pass


def kernel_of(program: Program, args: Sequence[object], linked: LinkedCode | None = None) -> Kernel:
    """`linked` is its host program in a library, if it was loaded from one."""
    return (CudaComposition if program.signature.steps else CudaKernel)(program, args, linked)


def _restore(record: bytes, emulation: Emulation | None) -> Kernel:
    program = cuda.read(metadata.Reader.of_pickle(record), emulation)
    return kernel_of(program, metadata.stand_ins(program.signature))
