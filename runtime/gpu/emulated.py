"""A GPU made of host memory and the emulator. All work is done by the time that it is queued."""

import ctypes
import time
from collections.abc import Callable

import numpy as np

from te.runtime.arrays import dlpack
from te.runtime.arrays.memory import Array, address_of
from te.runtime.gpu.code import Code
from te.runtime.gpu.device import Gpu, Module
from te.runtime.gpu.functions import Function, Launch
from te.targets import gpus
from te.targets.gpus import Properties

_ALIGNMENT = 256
_SPARE_BYTES = 64 << 20


class _EmulatedModule:
    def __init__(self, code: Code) -> None:
        from te.runtime.emulator.module import Module, Pointer

        self._pointer = Pointer
        self._module = Module(code.source, code.distinct_functions, code.emulation == "checked")

    def handle(self, function: Function) -> int:
        return 0

    def launch(self, function: Function, launch: Launch, stream: int) -> None:
        sizes = iter(launch.sizes)
        arguments = [
            (value % (1 << 64)).to_bytes(8, "little")[: argument.bytes]
            if argument.kind == "value"
            else self._pointer(value, next(sizes))
            for argument, value in zip(function.arguments, launch.values, strict=True)
        ]
        extents = launch.grid, launch.block, launch.dynamic_shared_bytes
        self._module.launch(function, *extents, arguments, launch.shared)


class EmulatedGpu(Gpu):
    is_emulated = True
    device_type = dlpack.EXTERNAL

    def __init__(self, number: int) -> None:
        super().__init__(number, _SPARE_BYTES)
        self._allocations: dict[int, Array] = {}

    def properties(self, capability: int | None) -> Properties:
        capability = capability or gpus.DEFAULT_ARCH
        # Blocks run one after another, as they would on a single multiprocessor.
        return Properties("te CUDA emulator", capability, gpus.most_shared_bytes(capability), 1)

    def owns(self, begin: int, end: int) -> bool:
        """Whether these addresses lie within one allocation."""
        return any(
            address <= begin and end <= address + storage.size
            for address, storage in self._allocations.copy().items()
        )

    def _load(self, code: Code) -> Module:
        return _EmulatedModule(code)

    def allocate(self, size: int) -> int | None:
        try:
            storage = np.empty(size + _ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            return None
        storage = storage[-address_of(storage) % _ALIGNMENT :][:size]
        self._allocations[address_of(storage)] = storage
        return address_of(storage)

    def free(self, address: int) -> None:
        del self._allocations[address]

    def upload(self, address: int, array: Array, stream: int) -> None:
        ctypes.memmove(address, address_of(array), array.nbytes)

    def download(self, array: Array, address: int, stream: int) -> None:
        ctypes.memmove(address_of(array), address, array.nbytes)

    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        ctypes.memmove(destination, source, size)

    def fill(self, address: int, byte: int, size: int, stream: int) -> None:
        ctypes.memset(address, byte, size)

    def time(self, work: Callable[[], object], stream: int) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start
