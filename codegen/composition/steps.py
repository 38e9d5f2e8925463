"""Checks the steps of a composition, each by itself and in their order."""

import itertools
import numbers
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from te import dtypes
from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.codegen.memory import Lifetime
from te.codegen.signatures import check_size
from te.dtypes import INDEX
from te.errors import ArgumentError
from te.ir import make, walk
from te.ir.expr import FALSE, TRUE, Const, Expr, Failure, IterVar, Var, const, escaped
from te.runtime import signature as abi
from te.runtime.calls import values
from te.runtime.kernel import Kernel
from te.runtime.program import Program
from te.steps import Part
from te.tensor import ConstantOp, Requirement, Tensor

Shape = tuple[Expr, ...]
_MOST_ELEMENTS = const(1 << 62, "float64")  # so that a count does not overflow


class Operand(NamedTuple):
    value: Tensor | Expr
    shape: Shape = ()  # under which a tensor is passed
    start: Expr | None = None  # if it is only a part of the tensor


@dataclass(frozen=True)
class Step:
    """A call of a kernel, with an operand for each of its `args`."""

    number: int
    program: Program
    operands: Sequence[Operand]

    @property
    def label(self) -> str:
        return f"Step {self.number} ({self.program.signature.name})"

    def uses(self) -> Iterator[tuple[int, abi.Parameter, Tensor]]:
        pairs = zip(self.program.signature.parameters, self.operands, strict=False)
        for position, (parameter, (value, *_)) in enumerate(pairs):
            if isinstance(value, Tensor):
                yield position, parameter, value

    @property
    def variables(self) -> set[Var]:
        found = set[Var]()
        for value, shape, start in self.operands:
            exprs = (*shape, value, start)
            found = found.union(*(x.variables for x in exprs if isinstance(x, Expr)))
        return found

    def tensors(self, role: str) -> list[Tensor]:
        return [tensor for _, parameter, tensor in self.uses() if parameter.role == role]

    def bound(self, expr: Expr) -> Expr:
        """An expression of the kernel's signature, in terms of the operands."""
        found: dict[Var, Expr] = {}
        for size in abi.sizes_in([expr]):
            if size.position >= len(self.operands):
                shape = self.program.constants[size.position - len(self.operands)].shape
                found[size] = const(shape[size.axis or 0])
            elif isinstance(value := self.operands[size.position].value, Tensor):
                found[size] = self.operands[size.position].shape[size.axis or 0]
            else:
                found[size] = make.cast(value, size.type)
        return walk.substitute(expr, found)

    def requirements(self, facts: Facts) -> list[Requirement]:
        """What the sizes must meet. Raises if none can."""
        found = []
        for parameter, operand in zip(
            self.program.signature.parameters, self.operands, strict=False
        ):
            if (fits := _is_countable(operand, facts)) is not TRUE:
                subject = escaped(f"{self.label}: argument {parameter.name}")
                message = f"{subject} would have too many elements for any memory."
                found.append(Requirement(fits, Failure("argument", message, self.number), ()))
            expected = tuple(map(self.bound, parameter.shape))
            for condition, complaint, sizes in _conditions(parameter, operand, expected):
                condition = simplify(condition, facts)
                message = escaped(f"{self.label}: argument {parameter.name} {complaint}")
                if condition is FALSE:
                    raise Failure("argument", f"{message}.", self.number).error()
                if not isinstance(condition, Const):
                    message += ". This call gives {0}" + ", and not {1}" * (len(sizes) > 1) + "."
                    failure = Failure("argument", message, self.number)
                    found.append(Requirement(condition, failure, sizes))
            if isinstance(operand.value, Tensor) and operand.start is not None:
                end = make.add(operand.start, make.product(operand.shape))
                room = make.product(operand.value.shape)
                subject = escaped(f"{self.label}: {operand.value.name}")
                failure = Failure(
                    "capacity", subject + " needs {0} elements, and has {1}.", self.number
                )
                found.append(Requirement(simplify(make.le(end, room), facts), failure, (end, room)))
        return found


def _conditions(
    parameter: abi.Parameter, operand: Operand, expected: Shape
) -> Iterator[tuple[Expr, str, Shape]]:
    """Each condition on an operand, the complaint if it fails, and the sizes that it is about."""
    value, shape, start = operand
    if not isinstance(value, Tensor):
        if value.type == INDEX and not dtypes.is_float(parameter.dtype):
            is_bool = parameter.dtype == "bool"
            low, high = (0, 1) if is_bool else dtypes.integer_range(parameter.dtype)
            # No size comes near the ends of 64 bits.
            fits = [make.le(low, value)] if low > -(1 << 62) else []
            fits += [make.le(value, high)] if high < 1 << 62 else []
            yield make.all_of(fits), f"({parameter.dtype}) cannot hold {value}", (value,)
        return
    if start is not None:
        step = max(parameter.alignment // dtypes.itemsize(value.dtype), 1)
        is_aligned = make.all_of([make.le(0, start), make.eq(make.floormod(start, step), 0)])
        yield is_aligned, f"starts at {start}, expected 0 or a multiple of {step}", (start,)
        for size in shape:
            yield make.le(0, size), f"has the shape {shape}, expected no negative size", (size,)
    elif not make.same(shape, value.shape):
        counts = make.product(shape), make.product(value.shape)
        yield _is_view(value, shape), _wrong_view(value, shape), counts
    for pair in zip(shape, expected, strict=True):
        if pair[0] is not pair[1]:
            yield make.eq(*pair), f"has shape {shape}, expected {expected}", pair


def _is_countable(operand: Operand, facts: Facts) -> Expr:
    """Sizes from data or from scalars may have a product that wraps around to one that fits."""
    value, shape, start = operand
    if not isinstance(value, Tensor):
        return TRUE
    if start is None and (
        make.same(shape, value.shape) or simplify(_is_view(value, shape), facts) is TRUE
    ):
        return TRUE
    end = make.add(0 if start is None else start, make.product(shape))
    return make.lt(_in_floats(end), _MOST_ELEMENTS)


def _in_floats(size: Expr) -> Expr:
    if size.op in ("add", "mul"):
        return make.apply(size.op, *map(_in_floats, size.args))
    return make.cast(size, "float64")


def _is_view(tensor: Tensor, shape: Shape) -> Expr:
    counts = make.product(shape), make.product(tensor.shape)
    return make.all_of([make.eq(*counts), *(make.le(0, size) for size in shape)])


def _wrong_view(tensor: Tensor, shape: Shape) -> str:
    return f"views {tensor.name} {tensor.shape} as {shape}, expected as many elements"


def read_arguments(args: object) -> dict[Tensor | Var, None]:
    if not isinstance(args, Sequence):
        raise ArgumentError(f"The args of a composition are a list of tensors, not {args!r}.")
    found: dict[Tensor | Var, None] = {}
    for each in args:
        if not isinstance(each, Tensor | Var) or isinstance(each, IterVar):
            raise ArgumentError(
                f"The args of a composition are tensors and variables, and {each!r} is not one."
            )
        if isinstance(each, Tensor) and isinstance(each.op, ConstantOp):
            raise ArgumentError(f"{each.name} is a constant, so leave it out of args.")
        if each in found:
            raise ArgumentError(f"{each.name} is in args twice.")
        found[each] = None
    return found


def read_step(number: int, step: object) -> Step:
    match step:
        case [Kernel() as kernel, [*given]]:
            label = f"Step {number} ({kernel.entry_name})"
        case _:
            raise ArgumentError(f"Step {number} is {step!r}, expected (kernel, [tensors]).")
    if kernel.program is None:
        raise ArgumentError(f"{label} {kernel.why_no_program}.")
    parameters = [each for each in kernel.signature.parameters if each.role != "constant"]
    if len(given) != len(parameters):
        raise ArgumentError(
            f"{label} has {len(given)} operands, and {kernel!r} takes {len(parameters)}."
        )
    operands = []
    for parameter, operand in zip(parameters, given, strict=True):
        read = _read_scalar if parameter.role == "scalar" else _read_tensor
        try:
            operands.append(read(parameter, operand))
        except values.Refusal as refusal:
            raise ArgumentError(f"{label}: argument {parameter.name} {refusal}.") from None
    return Step(number, kernel.program, operands)


def _read_scalar(parameter: abi.Parameter, operand: object) -> Operand:
    dtype = parameter.dtype
    if isinstance(operand, Const):
        operand = operand.value
    if not isinstance(operand, Expr):
        return Operand(const(values.read_scalar(parameter, operand), dtype))
    if operand.reads_memory or operand.type not in (dtype, INDEX):
        raise values.Refusal(f"is {operand}, expected an expression of sizes or of {dtype} scalars")
    return Operand(operand.as_expr())


def _read_tensor(parameter: abi.Parameter, operand: object) -> Operand:
    start = None
    match operand:
        case Part(Tensor() as tensor, [*sizes]):
            start, *rest = (_read_size(size, tensor, sizes) for size in (operand.start, *sizes))
            shape = tuple(rest)
        case Tensor() as tensor:
            shape = tuple(tensor.shape)
        case [Tensor() as tensor, [*sizes]]:
            shape = tuple(_read_size(size, tensor, sizes) for size in sizes)
            if _is_view(tensor, shape) is FALSE:
                raise values.Refusal(_wrong_view(tensor, shape))
        case _:
            raise values.Refusal(
                f"has type {type(operand).__name__}, expected a tensor such as te.placeholder or "
                "te.constant, or (tensor, shape)"
            )
    if tensor.dtype != parameter.dtype:
        raise values.Refusal(
            f"is {tensor.name}, which has dtype {tensor.dtype}, expected {parameter.dtype}"
        )
    if len(shape) != len(parameter.shape):
        raise values.Refusal(
            f"has rank {len(shape)} and shape {shape}, expected rank {len(parameter.shape)}"
        )
    for size in (*shape, *tensor.shape):
        check_size(size)
    return Operand(tensor, shape, start)


def _read_size(size: Any, tensor: Tensor, sizes: Sequence[Any]) -> Expr:
    if isinstance(size, numbers.Integral):
        return const(int(size))
    if isinstance(size, Expr) and not size.reads_memory and dtypes.is_integer(size.dtype):
        return make.cast(size, INDEX)
    raise values.Refusal(f"views {tensor.name} as {tuple(sizes)}, expected integer sizes")


def lifetimes(steps: Sequence[Step], arguments: Collection[object]) -> dict[Tensor, Lifetime]:
    """For each tensor that is written, the steps of its first write and of its last use."""
    lives: dict[Tensor, Lifetime] = {}
    read_as_input: dict[Tensor, Step] = {}
    for step in steps:
        number = step.number
        inputs, outputs = step.tensors("input"), step.tensors("output")
        for tensor in inputs:
            if tensor in lives:
                lives[tensor] = Lifetime(lives[tensor].first, number)
            elif tensor in arguments:
                read_as_input.setdefault(tensor, step)
            elif not isinstance(tensor.op, ConstantOp):
                raise ArgumentError(
                    f"{step.label} reads {tensor.name} before any step has written it. Reorder "
                    "the steps, or list it in args if it is an input."
                )
        for tensor in outputs:
            _check_write(step, tensor, read_as_input.get(tensor))
            lives[tensor] = Lifetime(lives[tensor].first if tensor in lives else number, number)
    return lives


def _are_apart(a: Operand, b: Operand) -> bool:
    """Whether they are parts of a tensor that share no element, for any sizes."""
    if a.start is None or b.start is None:
        return False
    orders = (a.start, a.shape, b.start), (b.start, b.shape, a.start)
    ends = (make.le(make.add(start, make.product(shape)), other) for start, shape, other in orders)
    return any(simplify(x, Facts()) is TRUE for x in ends)


def _check_write(step: Step, tensor: Tensor, reader: Step | None) -> None:
    if isinstance(tensor.op, ConstantOp):
        raise ArgumentError(f"{step.label} writes {tensor.name}, which is a constant.")
    uses = [(step.operands[n], x.role) for n, x, each in step.uses() if each is tensor]
    pairs = itertools.combinations(uses, 2)
    if any("output" in (a[1], b[1]) and not _are_apart(a[0], b[0]) for a, b in pairs):
        raise ArgumentError(
            f"{step.label} has {tensor.name} as an output and as another operand, so they would "
            "overlap. An output needs a tensor of its own."
        )
    if reader is not None:
        raise ArgumentError(
            f"{step.label} writes the argument {tensor.name}, which step {reader.number} has read "
            "as an input. Write another tensor: a call may pass one array for both."
        )
