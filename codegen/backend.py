"""What the build driver and `te.compose` ask of a back end."""

import abc
import importlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from te.codegen.variants import FunctionVariants
from te.ir import stmt as ir
from te.ir.expr import Failure
from te.runtime.arrays.memory import Array
from te.runtime.kernel import Kernel
from te.runtime.program import Program
from te.targets.target import Target

# Each is imported when it is first used.
_MODULES = {
    "llvm": "te.codegen.llvm.backend",
    "cuda": "te.codegen.cuda.backend",
    "interpret": "te.codegen.interpreter.machine",
}


class Backend(abc.ABC):
    # Computes the stages that depend on constants alone, while the kernel is built.
    constant_folder = Target("llvm")

    @abc.abstractmethod
    def build(
        self, function: ir.Function, constants: Sequence[Array], target: Target
    ) -> Kernel: ...


class Compiler(Backend):
    """A back end that makes programs, which can be stored and composed."""

    title: str

    @abc.abstractmethod
    def compiler(self, target: Target) -> Callable[[ir.Function, Sequence[Array]], Program]:
        """Settles what the target leaves to the environment, so that variants get the same."""

    @abc.abstractmethod
    def kernel(self, program: Program, args: Sequence[object]) -> Kernel: ...

    @abc.abstractmethod
    def describe(self, program: Program) -> str:
        """What it was built for. Programs can be linked if they agree in this."""

    @abc.abstractmethod
    def callbacks(self, program: Program) -> int:
        """How many indices of the context's callback the program uses."""

    @abc.abstractmethod
    def link(
        self,
        function: ir.Function,
        constants: Sequence[Array],
        failures: Sequence[Failure],
        called: Sequence[Program],
        starts: Sequence[int],
    ) -> Program:
        """Compiles a host program, which calls these and can report these failures.

        `starts` are the positions in its body at which the steps that are profiled begin.
        """

    def build(self, function: ir.Function, constants: Sequence[Array], target: Target) -> Kernel:
        compile_ = self.compiler(target)
        variants = FunctionVariants(lambda: (function, constants), compile_)
        return self.kernel(replace(compile_(function, constants), variants=variants), function.args)


def named(name: str) -> Backend:
    backend: Backend = importlib.import_module(_MODULES[name]).BACKEND
    return backend


def compiler_of(program: Program) -> Compiler:
    compiler = named(program.backend)
    assert isinstance(compiler, Compiler)
    return compiler
