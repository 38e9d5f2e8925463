"""The back end for NVIDIA GPUs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from te.arith.simplify_body import function_facts
from te.codegen.backend import Compiler
from te.codegen.cuda.host import Host
from te.codegen.cuda.linking import link_device_code
from te.codegen.cuda.passes.root_scopes import globalize_roots
from te.codegen.cuda.support import preamble
from te.codegen.cuda.tiles.spreads import intrinsic_of
from te.codegen.llvm.program import host_program
from te.codegen.passes.compensate_sums import compensate_sums
from te.errors import ScheduleError
from te.ir import stmt as ir
from te.ir.expr import Failure
from te.ir.verify import verify
from te.runtime.arrays.memory import Array
from te.runtime.gpu import kernel as runtime
from te.runtime.gpu.code import Code
from te.runtime.kernel import Kernel
from te.runtime.program import Program
from te.targets import gpus
from te.targets.target import Emulation, Target
from te.tensor_cores import MMA_TYPES

# The first compute capability whose tensor cores take each dtype.
_TENSOR_CORES = {"float16": 70, "int8": 72, "uint8": 72, "bfloat16": 80}


class CudaBackend(Compiler):
    title = "CUDA"

    def compiler(self, target: Target) -> Callable[[ir.Function, Sequence[Array]], Program]:
        return functools.partial(_compile, target=target, emulation=target.emulation)

    def kernel(self, program: Program, args: Sequence[object]) -> Kernel:
        return runtime.kernel_of(program, args)

    def describe(self, program: Program) -> str:
        code = program.device_code
        return (code.target.gpu_arch or "any GPU") + f", emulated ({code.emulation})" * bool(
            code.emulation
        )

    def callbacks(self, program: Program) -> int:
        return len(program.device_code.functions)

    def link(
        self,
        function: ir.Function,
        constants: Sequence[Array],
        failures: Sequence[Failure],
        called: Sequence[Program],
        starts: Sequence[int],
    ) -> Program:
        program = host_program(function, failures, [each.host for each in called], None)
        code = link_device_code(function.name, called)
        if any(
            isinstance(x, ir.For | ir.While | ir.Let) or _calls_inside(x) for x in function.body
        ):
            code.step_ends = ()  # which functions run is not known, so none can be run alone
        return replace(program, constants=constants, device=code)


BACKEND = CudaBackend()


def _calls_inside(stmt: ir.Stmt) -> bool:
    return any(isinstance(x, ir.CallKernel) for x in ir.statements(ir.children(stmt)))


def split(
    function: ir.Function, shared_limit: int, arch: str | None = None
) -> tuple[ir.Function, Host]:
    """The host program, and what has collected its kernels."""
    function = globalize_roots(function)
    host, facts = Host(function, shared_limit, arch), function_facts(function)
    body = verify("compensate_sums", function, compensate_sums(function.body, facts))
    return replace(function, body=host.program(body, facts), prelude=None), host


def _compile(
    function: ir.Function, constants: Sequence[Array], target: Target, emulation: Emulation | None
) -> Program:
    # With no architecture named, the limit is that of the GPU at hand, which the call finds.
    capability = target.capability or (gpus.DEFAULT_ARCH if emulation else None)
    launching, host = split(function, gpus.most_shared_bytes(capability), target.gpu_arch)
    text = "\n".join([*_imported(function.body), *host.texts])
    code = Code(
        function.name,
        preamble(text) + text,
        tuple(host.functions),
        target,
        emulation,
        least_arch=_least_arch(host, target),
    )
    program = host_program(launching, list(host.failures), (), None)
    parameters = tuple(
        replace(described, alignment=_alignment(each, host))
        for described, each in zip(program.signature.parameters, launching.parameters, strict=True)
    )
    signature = replace(program.signature, parameters=parameters)
    return replace(program, signature=signature, constants=constants, device=code)


def _imported(body: ir.Body) -> list[str]:
    loops = (stmt for stmt in ir.statements(body) if isinstance(stmt, ir.For))
    texts = (f"{text}\n" for loop in loops for key, text in loop.pragmas if key == "import_c")
    return list(dict.fromkeys(texts))


def _alignment(parameter: ir.Parameter, host: Host) -> int:
    target = parameter.target
    if not isinstance(target, ir.Buffer) or target.view:  # whose start the host program aligns
        return 1
    return max((kernel.alignments.get(target, 1) for kernel in host.kernels), default=1)


def _least_arch(host: Host, target: Target) -> int:
    least = 0
    needs = [
        (x.name, x.dtype, _TENSOR_CORES.get(x.dtype, 0)) for k in host.kernels for x in k.fragments
    ]
    for loop in (x for x in ir.statements(host.function.body) if isinstance(x, ir.For)):
        if intrinsic := intrinsic_of(loop):
            needs.append((loop.var.name, intrinsic.operands, MMA_TYPES[intrinsic.operands][2]))
    for name, dtype, first in needs:
        least = max(least, first)
        if least > (target.capability or least):
            raise ScheduleError(
                f"{name} needs tensor cores for {dtype}, which start at sm_{least}, "
                f"and the target is {target.gpu_arch}."
            )
    return least
