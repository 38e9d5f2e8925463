"""The back end for CPUs."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from te.codegen.backend import Compiler
from te.codegen.driver import constants_of
from te.codegen.llvm.program import cpu_kernel, host_program, refuse_threads
from te.codegen.llvm.recipes import Recipe
from te.codegen.variants import FunctionVariants
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import Call, Callee, Failure, Var, address, const, node
from te.runtime import cpu_kernel as runtime
from te.runtime.arrays.memory import Array
from te.runtime.kernel import Kernel
from te.runtime.program import Program
from te.targets.target import Target

_LINUX_CLOCK, _APPLE_CLOCK = 1, 6  # CLOCK_MONOTONIC
# So that the layers of a model, which have equal kernels, compile each variant once.
_shared_variants: weakref.WeakValueDictionary[str, FunctionVariants] = weakref.WeakValueDictionary()
_ITERATION_COST = ir.POLL_PERIOD // 16


class CpuBackend(Compiler):
    title = "the CPU"

    def compiler(self, target: Target) -> Callable[[ir.Function, Sequence[Array]], Program]:
        def compile_(function: ir.Function, constants: Sequence[Array]) -> Program:
            refuse_threads(function.body, target)
            return cpu_kernel(function, constants, target.processor)

        return compile_

    def fill(
        self,
        recipe: Recipe,
        lowered: Callable[[], ir.Function],
        weights: Sequence[Array],
        args: Sequence[object],
        target: Target,
    ) -> Kernel:
        """The recipe's kernel with these weights. Only its variants need `lowered`."""

        def lowered_again() -> tuple[ir.Function, Sequence[Array]]:
            function = lowered()
            return function, constants_of(function, self.constant_folder)

        variants = FunctionVariants(lowered_again, self.compiler(target))
        if not weights:
            variants = _shared_variants.setdefault(recipe.key, variants)
        return self.kernel(replace(recipe.program(weights), variants=variants), args)

    def kernel(self, program: Program, args: Sequence[object]) -> Kernel:
        return runtime.kernel_of(program, args)

    def describe(self, program: Program) -> str:
        assert program.host.processor is not None
        processor = program.host.processor
        cpu = "the host CPU" if processor.is_host else processor.cpu
        return f"{cpu} ({processor.triple}: {' '.join(sorted(processor.features))})"

    def callbacks(self, program: Program) -> int:
        return len(program.signature.callbacks)

    def link(
        self,
        function: ir.Function,
        constants: Sequence[Array],
        failures: Sequence[Failure],
        called: Sequence[Program],
        starts: Sequence[int],
    ) -> Program:
        processor = called[0].host.processor
        assert processor is not None
        clock_id = _APPLE_CLOCK if "apple" in processor.triple else _LINUX_CLOCK
        timed = _with_clock(
            replace(function, body=ir.transform(function.body, _polled)), starts, clock_id
        )
        program = host_program(timed, failures, [each.host for each in called], processor)
        signature = replace(
            program.signature,
            callbacks=tuple(x for each in called for x in each.signature.callbacks),
            parallel=any(each.signature.parallel for each in called),
            clock=len(function.parameters),
        )
        host = replace(program.host, listing=repr(function))
        return Program(signature, host, [*constants, np.empty((0, 2), np.int64)])


BACKEND = CpuBackend()


def _polled(stmt: ir.Stmt) -> ir.Body:
    """Lets Ctrl-C into a loop whose kernels are too short to look for it themselves."""
    if isinstance(stmt, ir.For | ir.While):
        stmt = replace(stmt, body=(*stmt.body, ir.Poll(const(_ITERATION_COST))))
    return (stmt,)


def _with_clock(function: ir.Function, starts: Sequence[int], clock_id: int) -> ir.Function:
    """`function` with the constant that `Signature.clock` describes."""
    rows = Var("rows")
    clock = ir.Buffer("clock", "int64", (rows, const(2)))

    def stamp(row: int) -> ir.Stmt:
        operands = const(clock_id, "int32"), address(clock, [const(2 * row)])
        read = node(Call, "call", "int32", operands, Callee("clock_gettime", pure=False))
        return ir.If(make.lt(row, rows), (ir.Evaluate(read),))

    body = list(function.body)
    for row, start in reversed(list(enumerate([*starts, len(body)]))):
        body.insert(start, stamp(row))
    parameter = ir.Parameter("clock", "constant", clock, (rows,))
    return replace(function, parameters=(*function.parameters, parameter), body=tuple(body))
