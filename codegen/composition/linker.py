"""Works out the interface of a composition, and compiles its host program."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import form_of
from te.codegen.backend import Compiler
from te.codegen.composition.control import Block, inner_blocks, is_step
from te.codegen.composition.host import HostWriter
from te.codegen.composition.steps import Step
from te.codegen.signatures import in_terms_of_arguments
from te.errors import ArgumentError
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import Expr, Var, const
from te.runtime import signature as abi
from te.runtime.program import DENSE, Layout, Program
from te.schedule.lowering.arguments import Interface
from te.schedule.lowering.sizes import solve_sizes
from te.steps import If, Loop, Read, Require
from te.tensor import Tensor

_UNKNOWN = abi.Cost(const(0), const(0))


@dataclass(frozen=True)
class Linker:
    name: str
    arguments: Collection[Tensor | Var]
    block: Block
    offsets: Mapping[Tensor, int]
    scratch: Expr
    compiler: Compiler

    def link(self, steps: Sequence[Step], layout: Layout = DENSE) -> Program:
        """The steps must be the variants that take their operands in this layout."""
        written = {tensor for step in steps for tensor in step.tensors("output")}
        interface = self._interface(steps, written)
        facts = Facts().adding(form_of(x) for tensor in interface.tensors for x in tensor.shape)
        writer = HostWriter(steps, facts, self.offsets, self.scratch, self.compiler)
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
        body, starts = writer.program(self.block, interface.requirements)

        # What a step does is not known before the call if its sizes come from data.
        known = {*self.arguments, *(let.var for let in interface.sizes)}
        costs = [
            _cost(steps[x]) if isinstance(x, int) and steps[x].variables <= known else _UNKNOWN
            for x in filter(is_step, self.block)
        ]
        flops = make.total(cost.flops for cost in costs)
        parameters = tuple(writer.parameters)
        function = ir.Function(self.name, parameters, interface.sizes, body, flops)
        called = [step.program for step in steps]
        program = self.compiler.link(function, writer.constants, writer.failures, called, starts)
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
        # Memory is planned before anything is read.
        tensors = {*extents, *(tensor for step in steps for _, _, tensor in step.uses())}
        planned = (self.scratch, *(size for tensor in tensors for size in tensor.shape))
        needed = _free_variables(self.block, steps).union(*(x.variables for x in planned))
        given = {each for each in self.arguments if isinstance(each, Var)}
        sizes, unknown = solve_sizes(equations, needed, given)
        if unknown:
            names = ", ".join(var.name for var in unknown)
            raise ArgumentError(f"No argument's shape determines {names}. Add that to args.")
        return Interface(tuple(self.arguments), extents, sizes)


def _free_variables(block: Block, steps: Sequence[Step]) -> set[Var]:
    found = set[Var]()
    for entry in reversed(block):
        match entry:
            case int():
                found |= steps[entry].variables
            case Read():
                found.discard(entry.variable)
            case Require():
                found |= entry.condition.variables
            case If():
                inner = (_free_variables(x, steps) for x in inner_blocks(entry))
                found = found.union(entry.condition.variables, *inner)
            case Loop():
                found |= entry.count.variables | _free_variables(entry.steps, steps) - {entry.index}
    return found


def _cost(step: Step) -> abi.Cost:
    sizes = [const(sum(array.nbytes for array in step.program.constants))] + [
        make.mul(make.product(step.operands[position].shape), dtypes.itemsize(tensor.dtype))
        for position, _, tensor in step.uses()
    ]
    return abi.Cost(step.bound(step.program.signature.flops), make.total(sizes))
