"""Runs the statements of a lowered function."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from te import dtypes
from te.codegen.backend import Backend
from te.codegen.interpreter.evaluator import Evaluator, Thunk
from te.codegen.interpreter.memory import Concurrent, Memory, Run, fresh
from te.codegen.signatures import describe
from te.ir import semantics
from te.ir import stmt as ir
from te.ir.expr import Address, Expr, Var
from te.runtime import callbacks
from te.runtime.calls.binding import Binder
from te.runtime.calls.runner import PythonRunner
from te.runtime.kernel import Kernel
from te.targets.target import Target


class InterpretedKernel(Kernel):
    """After a call, `loads` and `stores` count the accesses to each buffer, by name."""

    def __init__(self, function: ir.Function, constants: Sequence[Any]) -> None:
        self.loads: Counter[str] = Counter()
        self.stores: Counter[str] = Counter()

        def run(values: list[Any]) -> None:
            machine = _Machine()
            self.loads, self.stores = machine.run.loads, machine.run.stores
            machine.call(function, values)

        self._function = function
        super().__init__(
            PythonRunner(Binder(describe(function)), constants, run), function.args, None
        )

    def get_source(self, fmt: str = "") -> str:
        return repr(self._function)


class Interpreter(Backend):
    constant_folder = Target("interpret")

    def build(self, function: ir.Function, constants: Sequence[Any], target: Target) -> Kernel:
        return InterpretedKernel(function, constants)


BACKEND = Interpreter()


class _Machine:
    def __init__(self) -> None:
        self.run = Run()
        self.evaluator = Evaluator()
        self.variables, self.memories = self.evaluator.variables, self.evaluator.memories
        self.thunks: dict[int, Thunk] = {}

    def value(self, expr: Expr) -> Any:
        thunk = self.thunks.get(expr.serial)
        if thunk is None:
            thunk = self.thunks[expr.serial] = self.evaluator.compile(expr)
        return thunk()

    def call(self, function: ir.Function, values: list[Any]) -> None:
        pairs = list(zip(function.parameters, values, strict=True))
        for parameter, value in pairs:
            if isinstance(parameter.target, Var):
                self.variables[parameter.target] = semantics.convert(value, parameter.target.dtype)
            elif parameter.extents:
                self.variables |= dict(zip(parameter.extents, value.shape, strict=True))
        self.execute(function.sizes)
        for parameter, value in pairs:
            if isinstance(parameter.target, ir.Buffer):
                self.bind(parameter.target, value.reshape(-1), parameter.role != "output")
        self.execute(function.body)

    def bind(self, buffer: ir.Buffer, data: Any, written: bool) -> None:
        shape, strides = ([self.value(x) for x in xs] for xs in (buffer.shape, buffer.strides))
        self.memories[buffer] = Memory(self.run, buffer, shape, strides, data, written)

    def execute(self, body: ir.Body) -> None:
        value = self.value
        for stmt in body:
            match stmt:
                case ir.Store():
                    indices = [value(index) for index in stmt.target.args]
                    self.memories[stmt.target.buffer].store(indices, value(stmt.value))
                case ir.If():
                    self.execute(stmt.body if value(stmt.condition) else stmt.otherwise)
                case ir.For():
                    self.loop(stmt)
                case ir.Produce():
                    outer, self.run.stage = self.run.stage, stmt.name
                    self.execute(stmt.body)
                    self.run.stage = outer
                case ir.Let():
                    self.variables[stmt.var] = value(stmt.value)
                case ir.Allocate():
                    self.bind(stmt.buffer, fresh(stmt.buffer, value(stmt.buffer.size)), False)
                case ir.While():
                    while value(stmt.condition):
                        self.execute(stmt.body)
                case ir.Evaluate():
                    value(stmt.value)
                case ir.Abort():
                    raise stmt.failure.error(*map(value, stmt.values))
                case ir.CallPython():
                    callbacks.call(stmt.name, [self.packed(x) for x in stmt.values])
                case ir.Prefetch() | ir.AllReduce() | ir.Barrier():
                    pass  # a hint, or what threads need and loops that run in turn do not
                case _:
                    raise ir.unexpected(stmt)

    def packed(self, expr: Expr) -> Any:
        if expr.type != dtypes.HANDLE:
            return self.value(expr)
        assert isinstance(expr, Address)
        memory = self.memories[expr.buffer]
        array = memory.lend().reshape(memory.shape)
        return array.view(dtypes.to_numpy(expr.buffer.declared or expr.buffer.dtype))

    def loop(self, stmt: ir.For) -> None:
        # Threads are left out, since those of a reduction share one accumulator here.
        at_once = stmt.kind in (ir.LoopKind.PARALLEL, ir.LoopKind.VECTORIZED, *ir.BLOCKS)
        steps = range(self.value(stmt.begin), self.value(stmt.end))
        if at_once:
            self.run.loops.append(Concurrent(f"the {stmt.kind.value} loop {stmt.var.name}"))
        for self.variables[stmt.var] in steps:
            if at_once:
                self.run.loops[-1].iteration = self.variables[stmt.var]
            self.execute(stmt.body)
        if at_once:
            self.run.loops.pop()
