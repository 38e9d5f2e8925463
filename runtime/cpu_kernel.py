"""Kernels in machine code for a CPU."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from te.runtime.composition import Composition
from te.runtime.export import metadata, records, standalone
from te.runtime.kernel import Kernel
from te.runtime.native.compiler import Source
from te.runtime.native.runner import NativeRunner
from te.runtime.program import Program


class CpuKernel(Kernel):
    program: Program
    runner: NativeRunner

    def __init__(self, program: Program, args: Sequence[object]) -> None:
        code = program.host.object_code
        runner = NativeRunner(program.signature, program.constants, code, program.variants)
        super().__init__(runner, args, replace(program, constants=runner.constants))

    def stripped(self) -> Kernel:
        return kernel_of(replace(self.program, variants=None), metadata.stand_ins(self.signature))

    def _emit(self, form: str) -> bytes:
        return standalone.for_cpu(self.program, form)

    def __reduce__(self) -> tuple[Any, ...]:
        """It holds a record, whose expressions are flat, and no definitions."""
        writer = metadata.Writer()
        described = writer.kernel(self.signature, self.program.constants)
        return _restore, (records.pack(described, writer.payload), self.program.host)


class CpuComposition(Composition, CpuKernel):
    pass


def kernel_of(program: Program, args: Sequence[object]) -> Kernel:
    return (CpuComposition if program.signature.steps else CpuKernel)(program, args)


def _restore(record: bytes, host: Source) -> Kernel:
    reader = metadata.Reader.of_pickle(record)
    signature = reader.signature()
    return kernel_of(Program(signature, host, reader.constants()), metadata.stand_ins(signature))
