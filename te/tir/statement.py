"""Statements as users hold them."""

from typing import Any

from te.errors import DefinitionError
from te.ir import stmt as ir
from te.ir import walk
from te.ir.expr import Call, Const, Read
from te.ir.printer import show_body
from te.reduction import Reduce


class Stmt:
    """A sequence of statements, for the body of an extern stage or a tensor intrinsic."""

    def __init__(self, body: ir.Body) -> None:
        self._body = body

    def __repr__(self) -> str:
        return show_body(self._body)


def as_body(value: Any, what: str) -> ir.Body:
    if isinstance(value, Const | int):
        return ()  # the classic way to write an empty statement
    if not isinstance(value, Stmt | Call):
        raise DefinitionError(
            f"{what} must be a statement or a call, such as builder.get(); got {value!r}."
        )
    body = value._body if isinstance(value, Stmt) else (ir.Evaluate(value),)
    for expr in walk.memory_nodes(ir.all_expressions(body)):
        if isinstance(expr, Read | Reduce):
            raise DefinitionError(f"{what} uses {expr}. Read the buffers that it is given instead.")
    return body
