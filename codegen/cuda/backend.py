"""From a lowered function to a CUDA kernel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from te import dtypes, gpus
from te.arith.simplify_body import function_facts
from te.codegen.cuda.host import Host
from te.codegen.cuda.passes.root_scopes import globalize_roots
from te.codegen.cuda.support import preamble
from te.codegen.passes.compensate_sums import compensate_sums
from te.codegen.signatures import describe
from te.errors import ScheduleError
from te.ir import stmt as ir
from te.runtime import signature as abi
from te.runtime.gpu import program
from te.runtime.gpu.kernel import CudaKernel
from te.runtime.kernel import Kernel
from te.target import Target

# The first compute capability whose tensor cores take each dtype.
_TENSOR_CORES = {"float16": 70, "int8": 72, "uint8": 72, "bfloat16": 80}


def build_cuda(function: ir.Function, constants: Sequence[Any], target: Target) -> Kernel:
    # With no architecture named, the limit is that of the GPU at hand, which the call finds.
    capability = target._capability or (gpus.DEFAULT_ARCH if target._emulation else None)
    function = globalize_roots(function)
    host = Host(function, gpus.most_shared_bytes(capability))
    facts = function_facts(function)
    steps = host.steps(compensate_sums(function.body, facts), facts)
    failures = tuple(abi.Failure(failure.kind, failure.message) for failure in host.failures)
    code = "\n".join([*_imported(function.body), *host.texts])
    plan = program.Program(
        preamble(code) + code,
        tuple(host.functions),
        steps,
        tuple(program.Temporary(x.name, x.dtype, host.formula(x.size)) for x in host.temporaries),
        tuple(_alignment(parameter, host) for parameter in function.parameters),
        host.counters,
        _least_arch(host, target),
    )
    signature = replace(describe(function), failures=failures)
    return CudaKernel(signature, plan, constants, function.args, target)


def _imported(body: ir.Body) -> list[str]:
    loops = (stmt for stmt in ir.statements(body) if isinstance(stmt, ir.For))
    texts = (f"{text}\n" for loop in loops for key, text in loop.pragmas if key == "import_c")
    return list(dict.fromkeys(texts))


def _alignment(parameter: ir.Parameter, host: Host) -> int:
    target = parameter.target
    if not isinstance(target, ir.Buffer):
        return 1
    needs = (kernel.alignments.get(target, 1) for kernel in host.kernels)
    return max(dtypes.itemsize(target.dtype), *needs, 1)


def _least_arch(host: Host, target: Target) -> int:
    least = 0
    for buffer in (buffer for kernel in host.kernels for buffer in kernel.fragments):
        least = max(least, _TENSOR_CORES.get(buffer.dtype, 0))
        if least > (target._capability or least):
            raise ScheduleError(
                f"{buffer.name} needs tensor cores for {buffer.dtype}, which start at sm_{least}, "
                f"and the target is {target._arch}."
            )
    return least
