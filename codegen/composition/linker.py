"""Writes the host program of a composition in the loop IR, and compiles it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.simplify import simplify
from te.codegen.backend import Compiler
from te.codegen.composition.steps import Step
from te.codegen.signatures import in_terms_of_arguments
from te.errors import ArgumentError
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import Expr, Failure, Var, address, const, escaped
from te.runtime import signature as abi
from te.runtime.arrays.memory import Array
from te.runtime.program import DENSE, Layout, Program
from te.schedule.lowering.arguments import Interface
from te.schedule.lowering.sizes import solve_sizes
from te.tensor import ConstantOp, Requirement, Tensor


@dataclass(frozen=True)
class Linker:
    name: str
    arguments: Collection[Tensor | Var]
    offsets: Mapping[Tensor, int]
    compiler: Compiler

    def link(self, steps: Sequence[Step], layout: Layout = DENSE) -> Program:
        """The steps must be the variants that take their operands in this layout."""
        written = {tensor for step in steps for tensor in step.tensors("output")}
        interface = self._interface(steps, written)
        facts = Facts().adding(form_of(x) for tensor in interface.tensors for x in tensor.shape)
        requirements = interface.requirements
        requirements += [each for x in interface.tensors for each in x.op.requirements]
        for step in steps:
            for tensor in step.tensors("output"):
                requirements += _not_negative(step, tensor, facts)
        requirements += [each for step in steps for each in step.requirements(facts)]

        writer = _Writer(self.offsets, self.compiler)
        aliases = dict(layout.in_place)
        for position, each in enumerate(self.arguments):
            if isinstance(each, Var):
                writer.parameters.append(ir.Parameter(each.name, "scalar", each))
                continue
            view = ir.View.of(each.name, each.ndim) if position in layout.strided else None
            buffer = ir.Buffer(each.name, each.dtype, tuple(each.shape), view=view)
            role, extents = "output" if each in written else "input", interface.extents[each]
            writer.buffers[each] = buffer
            writer.parameters.append(
                ir.Parameter(each.name, role, buffer, extents, aliases.get(position))
            )
        # Equal conditions are tested once, for the first step that has them.
        for check in reversed({x.condition.serial: x for x in requirements[::-1]}.values()):
            abort = ir.Abort(check.failure, check.values)
            writer.body.append(ir.If(make.negate(check.condition), (abort,)))
        for step in steps:
            writer.call(step)

        costs = list(map(_cost, steps))
        flops = make.total(cost.flops for cost in costs)
        parameters = tuple(writer.parameters)
        function = ir.Function(self.name, parameters, interface.sizes, tuple(writer.body), flops)
        called = [step.program for step in steps]
        program = self.compiler.link(function, writer.constants, writer.failures, called)
        restate, described = in_terms_of_arguments(function), list(program.signature.parameters)
        for position, parameter in enumerate(parameters):
            alignment = writer.alignments.get(parameter.target, 1)
            described[position] = replace(described[position], alignment=alignment)
        signature = replace(
            program.signature,
            parameters=tuple(described),
            steps=tuple(abi.Cost(*map(restate, cost)) for cost in costs),
        )
        return replace(program, signature=signature)

    def _interface(self, steps: Sequence[Step], written: set[Tensor]) -> Interface:
        extents = {
            x: tuple(Var(f"{x.name}.shape{axis}", nonnegative=True) for axis in range(x.ndim))
            for x in self.arguments
            if isinstance(x, Tensor)
        }
        equations = [
            (size, extent, tensor not in written)
            for tensor in extents
            for size, extent in zip(tensor.shape, extents[tensor], strict=True)
        ]
        used: list[Expr] = [size for size, _, _ in equations]
        for value, shape in (operand for step in steps for operand in step.operands):
            used += (*value.shape, *shape) if isinstance(value, Tensor) else (value,)
        needed = set[Var]().union(*(expr.variables for expr in used))
        given = {each for each in self.arguments if isinstance(each, Var)}
        sizes, unknown = solve_sizes(equations, needed, given)
        if unknown:
            names = ", ".join(var.name for var in unknown)
            raise ArgumentError(f"No argument's shape determines {names}. Add that to args.")
        return Interface(tuple(self.arguments), extents, sizes)


def _not_negative(step: Step, tensor: Tensor, facts: Facts) -> list[Requirement]:
    subject = escaped(f"{step.label}: {tensor.name}")
    failure = Failure("argument", subject + " would have a negative size: {0}.", step.number)
    sizes = (size for size in tensor.shape if not facts.nonnegative(form_of(size)))
    return [Requirement(simplify(make.le(0, size), facts), failure, (size,)) for size in sizes]


def _cost(step: Step) -> abi.Cost:
    sizes = [const(sum(array.nbytes for array in step.program.constants))] + [
        make.mul(make.product(tensor.shape), dtypes.itemsize(tensor.dtype))
        for _, _, tensor in step.uses()
    ]
    return abi.Cost(step.bound(step.program.signature.flops), make.total(sizes))


class _Writer:
    def __init__(self, offsets: Mapping[Tensor, int], compiler: Compiler) -> None:
        self._offsets, self._compiler = offsets, compiler
        self.parameters: list[ir.Parameter] = []
        self.body: list[ir.Stmt] = []
        self.constants: list[Array] = []
        self.failures: list[Failure] = []
        self.buffers: dict[Tensor | int, ir.Buffer] = {}  # a constant's by the id of its array
        self.alignments: dict[ir.Buffer | Var, int] = {}
        self._callbacks = 0

    def call(self, step: Step) -> None:
        signature, count = step.program.signature, len(step.operands)
        values: list[Expr] = []
        layouts: list[tuple[Expr, ...]] = []
        for parameter, (value, shape) in zip(signature.parameters, step.operands, strict=False):
            if isinstance(value, Tensor):
                buffer = self._buffer(value)
                self.alignments[buffer] = max(self.alignments.get(buffer, 1), parameter.alignment)
                value = address(buffer, [buffer.origin])
                shape += buffer.view.strides if buffer.view else ()
            else:
                value = make.cast(value, parameter.dtype)
            values.append(value)
            layouts.append(shape)
        for each, array in zip(signature.parameters[count:], step.program.constants, strict=True):
            buffer = self._constant(each.name, each.dtype, array)
            values.append(address(buffer, [buffer.origin]))
            layouts.append(buffer.shape)
        call = ir.CallKernel(
            signature.name,
            step.program.host.part_symbol,
            tuple(values),
            tuple(layouts),
            workspace=(step.bound(signature.workspace[0]), step.bound(signature.workspace[1])),
            first_failure=len(self.failures),
            first_callback=self._callbacks,
        )
        self.body.append(call)
        self.failures += [
            Failure(x.kind, f"{escaped(step.label)}: {x.message}", step.number)
            for x in signature.failures
        ]
        self._callbacks += self._compiler.callbacks(step.program)

    def _buffer(self, tensor: Tensor) -> ir.Buffer:
        if isinstance(tensor.op, ConstantOp):
            return self._constant(tensor.name, tensor.dtype, tensor.op.value)
        if tensor not in self.buffers:
            self.buffers[tensor] = ir.Buffer(tensor.name, tensor.dtype, tuple(tensor.shape))
            offset = const(self._offsets[tensor]) if tensor in self._offsets else None
            self.body.append(ir.Allocate(self.buffers[tensor], offset))
        return self.buffers[tensor]

    def _constant(self, name: str, dtype: str, array: Array) -> ir.Buffer:
        if id(array) not in self.buffers:
            self.buffers[id(array)] = ir.Buffer(name, dtype, tuple(map(const, array.shape)))
            self.parameters.append(ir.Parameter(name, "constant", self.buffers[id(array)]))
            self.constants.append(array)
        return self.buffers[id(array)]
