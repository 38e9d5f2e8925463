"""Writes the host program of a composition in the loop IR."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.simplify import simplify
from te.codegen.backend import Compiler
from te.codegen.composition.control import (
    Block,
    Entry,
    entries,
    inner_blocks,
    is_step,
    tensor_read_by,
)
from te.codegen.composition.steps import Step
from te.dtypes import INDEX
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import ONE, TRUE, ZERO, Expr, Failure, Var, address, const, escaped, load
from te.runtime.arrays.memory import Array
from te.steps import If, Loop, Read, Require
from te.tensor import ConstantOp, Requirement, Tensor


class HostWriter:
    def __init__(
        self,
        steps: Sequence[Step],
        facts: Facts,
        offsets: Mapping[Tensor, int],
        scratch: Expr,
        compiler: Compiler,
    ) -> None:
        self._steps, self._facts, self._offsets = steps, facts, offsets
        self._scratch, self._compiler = scratch, compiler
        self.parameters: list[ir.Parameter] = []
        self.constants: list[Array] = []
        self.failures: list[Failure] = []
        self.buffers: dict[Tensor | int, ir.Buffer] = {}  # a constant's by the id of its array
        self.alignments: dict[ir.Buffer | Var, int] = {}
        self._callbacks = 0
        self._required: dict[int, list[Requirement]] = {}
        self._use_counts = Counter[Tensor]()
        self._late = set[Var]()  # the variables that get their values as the program runs

    def program(self, block: Block, first: Iterable[Requirement]) -> tuple[ir.Body, list[int]]:
        """The body, and where each step starts in it."""
        self._use_counts = self._uses(block)
        self._late = {x.variable for x in entries(block) if isinstance(x, Read)}
        self._late |= {x.index for x in entries(block) if isinstance(x, Loop)}
        # What can be checked at once is, so that nothing is written by a call that fails.
        checks = [*first, *(x for entry in block for x in self._requirements(entry))]
        tested = set[Expr]()
        body = _tests((x for x in checks if self._late.isdisjoint(x.condition.variables)), tested)
        starts = []
        for entry in block:
            starts += [len(body)] if is_step(entry) else []
            body += self._entry(entry, tested)
        return tuple(body), starts

    def _uses(self, block: Block) -> Counter[Tensor]:
        found = Counter[Tensor]()
        for entry in entries(block):
            if isinstance(entry, int):
                found.update(tensor for _, _, tensor in self._steps[entry].uses())
            elif (tensor := tensor_read_by(entry)) is not None:
                found[tensor] += 1
        return found

    def _block(self, block: Block, tested: set[Expr]) -> ir.Body:
        tested = set(tested)
        return tuple(stmt for entry in block for stmt in self._entry(entry, tested))

    def _entry(self, entry: Entry, tested: set[Expr]) -> list[ir.Stmt]:
        """`tested` has the conditions that are known to hold."""
        body = _tests(self._requirements(entry), tested)
        # A tensor is allocated in the innermost block that has all its uses.
        inner = [self._uses(x) for x in inner_blocks(entry)]
        for tensor in self._uses([entry]):
            is_inside = any(counts[tensor] == self._use_counts[tensor] for counts in inner)
            if not (is_inside or tensor in self.buffers or isinstance(tensor.op, ConstantOp)):
                self.buffers[tensor] = ir.Buffer(tensor.name, tensor.dtype, tuple(tensor.shape))
                offset = const(self._offsets[tensor]) if tensor in self._offsets else None
                body.append(ir.Allocate(self.buffers[tensor], offset))
        match entry:
            case int():
                body.append(self._call(self._steps[entry]))
            case Read():
                # The variable may have had another value.
                tested -= {x for x in tested if entry.variable in x.variables}
                body += self._read(entry.variable, entry.tensor, entry.position)
            case If():
                branches = (self._block(x, tested) for x in (entry.then, entry.otherwise))
                body.append(ir.If(entry.condition, *branches))
            case Loop():
                body += self._loop(entry)
        return body

    def _requirements(self, entry: Entry) -> list[Requirement]:
        if isinstance(entry, Require):
            failure = Failure("argument", escaped(str(entry.message)))
            return [Requirement(entry.condition, failure, ())]
        if not isinstance(entry, int):
            return []
        if entry not in self._required:
            self._required[entry] = self._of_step(self._steps[entry])
        return self._required[entry]

    def _of_step(self, step: Step) -> list[Requirement]:
        found = [x for y in step.tensors("output") for x in _not_negative(step, y, self._facts)]
        found += step.requirements(self._facts)
        message = escaped(step.label) + " needs {0} bytes of scratch memory, and has {1}."
        for size in map(step.bound, step.program.signature.workspace):
            if not self._late.isdisjoint(size.variables):
                failure = Failure("capacity", message, step.number)
                sizes = size, self._scratch
                found.append(Requirement(make.le(*sizes), failure, sizes))
        return found

    def _read(self, variable: Var, tensor: Tensor, position: int) -> list[ir.Stmt]:
        element = Var("element", tensor.dtype)
        body: list[ir.Stmt] = [ir.Let(element, load(self._buffer(tensor), [const(position)]))]
        value = make.cast(element, INDEX)
        if variable.nonnegative:
            failure = Failure("argument", escaped(variable.name) + " is a size, and reads {0}.")
            body += _tests([Requirement(make.le(0, value), failure, (value,))], set())
        return [*body, ir.Let(variable, value)]

    def _loop(self, loop: Loop) -> list[ir.Stmt]:
        body = self._block(loop.steps, set())
        if loop.flag is None:
            return [ir.For(loop.index, ZERO, loop.count, ir.LoopKind.SERIAL, body)]
        counter = ir.Buffer("counter", "int64", (ONE,), ir.REGISTER)
        place, flag = load(counter, [ZERO]), loop.flag

        def advance(to: Expr) -> list[ir.Stmt]:
            goes_on = Var("goes_on")
            following = make.select(make.eq(goes_on, 0), loop.count, to)
            return [*self._read(goes_on, flag, 0), ir.Store(place, make.cast(following, "int64"))]

        index = make.cast(place, INDEX)
        body = ir.Let(loop.index, index), *body, *advance(make.add(loop.index, 1))
        return [ir.Allocate(counter), *advance(ZERO), ir.While(make.lt(index, loop.count), body)]

    def _call(self, step: Step) -> ir.Stmt:
        signature, count = step.program.signature, len(step.operands)
        values: list[Expr] = []
        layouts: list[tuple[Expr, ...]] = []
        for parameter, operand in zip(signature.parameters, step.operands, strict=False):
            value, shape, start = operand
            if isinstance(value, Tensor):
                buffer = self._buffer(value)
                self.alignments[buffer] = max(self.alignments.get(buffer, 1), parameter.alignment)
                value = address(buffer, [buffer.origin if start is None else start])
                shape += buffer.view.strides if buffer.view else ()
            else:
                value = make.cast(value, parameter.dtype)
            values.append(value)
            layouts.append(shape)
        for each, array in zip(signature.parameters[count:], step.program.constants, strict=True):
            buffer = self._constant(each.name, each.dtype, array)
            values.append(address(buffer, [buffer.origin]))
            layouts.append(buffer.shape)
        shared, private = (
            size if self._late.isdisjoint(size.variables) else make.maximum(self._scratch, 0)
            for size in map(step.bound, signature.workspace)
        )
        call = ir.CallKernel(
            signature.name,
            step.program.host.part_symbol,
            tuple(values),
            tuple(layouts),
            workspace=(shared, private),
            first_failure=len(self.failures),
            first_callback=self._callbacks,
        )
        self.failures += [
            Failure(x.kind, f"{escaped(step.label)}: {x.message}", step.number)
            for x in signature.failures
        ]
        self._callbacks += self._compiler.callbacks(step.program)
        return call

    def _buffer(self, tensor: Tensor) -> ir.Buffer:
        if isinstance(tensor.op, ConstantOp):
            return self._constant(tensor.name, tensor.dtype, tensor.op.value)
        return self.buffers[tensor]

    def _constant(self, name: str, dtype: str, array: Array) -> ir.Buffer:
        if id(array) not in self.buffers:
            self.buffers[id(array)] = ir.Buffer(name, dtype, tuple(map(const, array.shape)))
            self.parameters.append(ir.Parameter(name, "constant", self.buffers[id(array)]))
            self.constants.append(array)
        return self.buffers[id(array)]


def _tests(requirements: Iterable[Requirement], tested: set[Expr]) -> list[ir.Stmt]:
    """Equal conditions are tested once, for the first step that has them."""
    body: list[ir.Stmt] = []
    for check in requirements:
        if check.condition is not TRUE and check.condition not in tested:
            tested.add(check.condition)
            abort = ir.Abort(check.failure, check.values)
            body.append(ir.If(make.negate(check.condition), (abort,)))
    return body


def _not_negative(step: Step, tensor: Tensor, facts: Facts) -> list[Requirement]:
    subject = escaped(f"{step.label}: {tensor.name}")
    failure = Failure("argument", subject + " would have a negative size: {0}.", step.number)
    sizes = (size for size in tensor.shape if not facts.nonnegative(form_of(size)))
    return [Requirement(simplify(make.le(0, size), facts), failure, (size,)) for size in sizes]
