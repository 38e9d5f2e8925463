"""CUDA kernels, as the user sees them."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from te import gpus
from te.errors import DeviceError
from te.runtime import devices
from te.runtime.devices import Device
from te.runtime.gpu import discovery, resources
from te.runtime.gpu.code import Code
from te.runtime.gpu.device_code import DeviceCode
from te.runtime.gpu.program import Program
from te.runtime.gpu.resources import Resources
from te.runtime.gpu.runner import GpuRunner
from te.runtime.kernel import Kernel
from te.runtime.memory import Array
from te.runtime.signature import Signature
from te.runtime.timing import Measure, Timing
from te.target import Emulation, Target


class CudaKernel(Kernel):
    """A kernel for an NVIDIA GPU. A call also takes `stream=`.

    It is compiled at its first call, or when its PTX or its resources are asked for.
    """

    _runner: GpuRunner
    _FORMS: ClassVar = {"o": "o", "obj": "o"}

    def __init__(
        self,
        signature: Signature,
        program: Program,
        constants: Sequence[Array],
        args: Sequence[object],
        target: Target,
        emulation: Emulation | None = None,
    ) -> None:
        self._program = program
        self._code = Code(signature.name, program, target, emulation or target._emulation)
        self._device_code = DeviceCode(self._code, _arch)
        runner = GpuRunner(signature, program, constants, self._code)
        super().__init__(runner, args, self._device_code.get_source)

    @property
    def imported_modules(self) -> list[DeviceCode]:
        return [self._device_code]

    def import_module(self, module: object) -> None:
        """Checks that `module` is this kernel's device code, which it carries in any case."""
        self._device_code.require_same(module)

    @property
    def resources(self) -> tuple[Resources, ...]:
        """The registers, shared memory and spills of each function. This needs only nvcc."""
        return resources.read(self._program, self._code.compiled(_arch(self._code)).report)

    def _cubin(self, arch: str | None = None) -> bytes:
        """The machine code, for an architecture such as "sm_90"."""
        return self._code.compiled(arch or _arch(self._code)).data

    def _emit(self, form: str) -> bytes:
        from te.runtime.export import cuda

        return cuda.object_file(self)

    def _header(self) -> None:
        """It is launched from Python, and has no C function."""

    def __reduce__(self) -> tuple[Any, ...]:
        from te.runtime.export import cuda, pickles

        return pickles.restore_cuda, (cuda.record(self), self._code.emulation)

    def _prepare(self) -> None:
        self._code.on(discovery.find(0, self._code.emulation is not None))

    def _timed_device(self, dev: object) -> Device:
        # The kernel decides whether it is emulated, so only the number of a GPU counts.
        device = devices.device(dev)
        return device if device._is_cuda else devices.require(device)

    def _time(
        self,
        measure: Measure,
        positional: Sequence[object],
        keywords: Mapping[str, object],
        device: Device | None = None,
    ) -> Timing:
        number = device.device_id if device is not None and device._is_cuda else None
        call, samples = self._runner.time(measure, positional, keywords, number)
        return self._timing(call, samples, emulated=self._code.emulation is not None)


def _arch(code: Code) -> str:
    """The target's, or else that for the first GPU, or else that of stored code, or the default."""
    if code.target._arch:
        return code.target._arch
    try:
        gpu = discovery.find(0, code.emulation is not None)
    except DeviceError:
        return next((arch for arch, _ in code._compiled), f"sm_{gpus.DEFAULT_ARCH}")
    return code.arch_for(gpu.properties(None), gpu.device)
