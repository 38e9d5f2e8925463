"""From a function of the loop IR to a program in LLVM IR."""

import re
from collections.abc import Sequence
from dataclasses import replace

from te.arith.simplify_body import function_facts
from te.codegen.llvm.builder import Module
from te.codegen.llvm.kernel import emit_kernel
from te.codegen.llvm.statements import Unit
from te.codegen.passes import run_cpu_passes
from te.codegen.passes.plan_memory import Plan, plan_memory
from te.codegen.signatures import describe, in_terms_of_arguments
from te.errors import ScheduleError
from te.ir import stmt as ir
from te.ir import walk
from te.ir.expr import Call, Failure
from te.ir.verify import verify
from te.runtime.arrays.memory import Array
from te.runtime.native.compiler import Source
from te.runtime.program import Program
from te.targets.hardware import Processor, baseline
from te.targets.target import Target


def cpu_kernel(function: ir.Function, constants: Sequence[Array], processor: Processor) -> Program:
    body = function.body
    loops = (stmt for stmt in ir.statements(body) if isinstance(stmt, ir.For))
    libraries = {text: None for loop in loops for key, text in loop.pragmas if key == "import_llvm"}
    has_calls = any(isinstance(x, Call) for x in walk.memory_nodes(ir.all_expressions(body)))
    plan = plan_memory(run_cpu_passes(function, processor), function_facts(function))
    program = _emit(function, plan, Unit(Module(processor.has_fma), processor, plan.worker))
    host = replace(program.host, libraries=tuple(libraries), has_user_calls=has_calls)
    return replace(program, host=host, constants=constants)


def refuse_threads(body: ir.Body, target: Target) -> None:
    stage = ""
    for stmt in ir.statements(body):
        stage = stmt.name if isinstance(stmt, ir.Produce) else stage
        if isinstance(stmt, ir.For) and stmt.kind in ir.BOUND:
            raise ScheduleError(
                f"The loop {stmt.var.name} of {stage} is bound to {stmt.kind.value}, and the "
                f'target {target} has no GPU threads. Build for "cuda", or for "cuda -emulate" '
                "to run it on the CPU."
            )


def host_program(
    function: ir.Function,
    failures: Sequence[Failure],
    called: Sequence[Source],
    processor: Processor | None,
) -> Program:
    """Without a processor it is for a GPU, and runs on any CPU. `failures` keep their numbers."""
    body, chosen = function.body, processor or baseline()
    # All but the opening checks become one function, as LLVM takes its time over each.
    count = next((n for n, stmt in enumerate(body) if not _is_check(stmt)), len(body))
    body = (*body[:count], ir.Produce("host", body[count:]))
    plan = plan_memory(
        body, function_facts(function), is_host_program=True, on_gpu=processor is None
    )
    unit = Unit(
        Module(chosen.has_fma),
        chosen,
        plan.worker,
        failures={failure: number for number, failure in enumerate(failures)},
        is_host_program=True,
        on_device=processor is None,
    )
    program = _emit(function, plan, unit)
    parts = tuple({source.part_symbol: source for source in called}.values())
    host = replace(program.host, processor=processor, parts=parts, listing=repr(function))
    return replace(program, host=host, host_function=function)


def _is_check(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.If) and [type(x) for x in ir.children(stmt)] == [ir.Abort]


def _emit(function: ir.Function, plan: Plan, unit: Unit) -> Program:
    verify("plan_memory", function, (*plan.offsets, *plan.body), [plan.worker])
    symbol = "te_" + re.sub(r"\W", "_", function.name, flags=re.ASCII)
    text = emit_kernel(function, plan, unit, symbol)
    restate = in_terms_of_arguments(function)
    signature = replace(
        describe(function),
        failures=tuple(unit.failures),
        callbacks=tuple(unit.callbacks),
        parallel=unit.parallel,
        workspace=(restate(plan.shared_bytes), restate(plan.bytes_per_thread)),
        arena_bytes=restate(plan.own_bytes),
    )
    return Program(signature, Source(text, symbol, unit.processor))
