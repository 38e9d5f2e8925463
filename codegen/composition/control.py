"""Checks the branches, loops and reads of a composition, and numbers its steps."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from te import dtypes, operators
from te.codegen.composition.steps import Step, read_step
from te.dtypes import INDEX
from te.errors import ArgumentError, DefinitionError
from te.ir import make
from te.ir.expr import Expr, IterVar, Var, integer
from te.steps import If, Loop, Read, Require
from te.tensor import ConstantOp, Tensor

# A call stands as its position among all calls, so that a variant can take its place.
Entry: TypeAlias = int | Read | Require | If | Loop
Block: TypeAlias = Sequence[Entry]


def read_program(given: Iterable[Any], arguments: Iterable[object]) -> tuple[Block, list[Step]]:
    """The structure and the calls. Each has the number of the outermost step that holds it."""
    reader, block, number = _Reader(arguments), list[Entry](), 0
    for each in given:
        block.append(reader.entry(each, number))
        number += is_step(block[-1])
    return block, reader.calls


def is_step(entry: Entry) -> bool:
    return not isinstance(entry, Read | Require)


def inner_blocks(entry: Entry) -> Sequence[Block]:
    if isinstance(entry, If):
        return entry.then, entry.otherwise
    return (entry.steps,) if isinstance(entry, Loop) else ()


def entries(block: Block) -> Iterator[Entry]:
    for entry in block:
        yield entry
        for inner in inner_blocks(entry):
            yield from entries(inner)


def tensor_read_by(entry: Entry) -> Tensor | None:
    return entry.tensor if isinstance(entry, Read) else getattr(entry, "flag", None)


class _Reader:
    def __init__(self, arguments: Iterable[object]) -> None:
        self.calls: list[Step] = []
        self._arguments = set(arguments)
        self._written = set[Tensor]()

    def entry(self, given: Any, number: int) -> Entry:
        def block(steps: Any) -> list[Entry]:
            if not isinstance(steps, list | tuple):
                raise DefinitionError(f"it takes a list of steps, not {steps!r}.")
            return [self.entry(each, number) for each in steps]

        try:
            match given:
                case Read():
                    self._check_element(given.tensor, given.position)
                    return replace(given, variable=self._variable(given.variable))
                case Require():
                    return replace(given, condition=_condition(given.condition))
                case If():
                    return If(
                        _condition(given.condition), block(given.then), block(given.otherwise)
                    )
                case Loop():
                    if given.flag is not None:
                        self._check_element(given.flag, 0)
                    count = _on_variables(operators.as_index(given.count, "The count"))
                    return Loop(self._variable(given.index), count, block(given.steps), given.flag)
        except DefinitionError as error:
            raise ArgumentError(f"Step {number} ({type(given).__name__}): {error}") from None
        self.calls.append(step := read_step(number, given))
        self._written.update(step.tensors("output"))
        return len(self.calls) - 1

    def _variable(self, given: Any) -> Var:
        if not isinstance(given, Var) or isinstance(given, IterVar) or given.type != INDEX:
            raise DefinitionError(f"it needs an integer variable, such as te.var(), not {given!r}.")
        if given in self._arguments:
            raise DefinitionError(f"{given} is an argument, so it has a value already.")
        return given

    def _check_element(self, tensor: Any, position: Any) -> None:
        if not isinstance(tensor, Tensor) or dtypes.is_float(tensor.dtype):
            raise DefinitionError(f"it reads a tensor of integers or bools, not {tensor!r}.")
        count = integer(make.product(tensor.shape)) or 0
        if not hasattr(position, "__index__") or not 0 <= operator.index(position) < count:
            raise DefinitionError(f"{tensor!r} needs a fixed shape with an element {position!r}.")
        is_given = tensor in self._arguments or isinstance(tensor.op, ConstantOp)
        if not is_given and tensor not in self._written:
            raise DefinitionError(f"it reads {tensor.name} before any step has written it.")


def _condition(given: Any) -> Expr:
    return _on_variables(operators.as_condition(given, "The condition"))


def _on_variables(expr: Expr) -> Expr:
    if expr.reads_memory or any(isinstance(x, IterVar) for x in expr.variables):
        raise DefinitionError(f"{expr} must depend on variables alone. Give data to one by a Read.")
    return expr
