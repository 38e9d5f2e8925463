"""Statements as a user writes them, with numbers for expressions and lists for bodies."""

import dataclasses
from typing import Any

from te import dtypes, operators
from te.dtypes import HANDLE, INDEX
from te.errors import DefinitionError
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import Expr, Load, Var
from te.ir.operand import Operand


def as_type(value: Any, type_: str, place: object) -> Expr:
    """`value` for a place of this type. Only numbers and indices convert by themselves."""
    expr = operators.as_expr(value, "An expression")
    if expr.type == type_:
        return expr
    is_weak = not isinstance(value, Operand) or getattr(value, "weak", None) is not None
    is_integer = expr.type == INDEX or dtypes.is_integer(expr.type)
    if type_ == INDEX and is_integer:
        return make.cast(expr, INDEX)
    if type_ not in (INDEX, HANDLE):
        is_float = dtypes.is_float(type_)
        if (is_float and is_weak) or (dtypes.is_integer(type_) and expr.type == INDEX):
            return operators.cast(value, type_)
    wanted = "an integer" if type_ == INDEX else type_
    raise DefinitionError(
        f"{place} needs {wanted}, but {expr} is {expr.dtype}. Convert it with .astype."
    )


def as_body(code: Any) -> ir.Body:
    """A statement, or nested sequences of them. Those that are in order stay the same objects."""
    if isinstance(code, tuple | list):
        return tuple([stmt for item in code for stmt in as_body(item)])
    if not isinstance(code, ir.Stmt):
        hint = " Wrap a call in Evaluate." * isinstance(code, Expr)
        raise DefinitionError(f"Expected a statement or a list of them, got {code!r}.{hint}")
    fields = _fields(code)
    is_same = all(_is_same(new, getattr(code, name)) for name, new in fields.items())
    return (code if is_same else dataclasses.replace(code, **fields),)


def _is_same(new: Any, old: Any) -> bool:
    is_body = isinstance(new, tuple) and isinstance(old, tuple)
    return make.same(new, old) if is_body else new is old


def _fields(stmt: ir.Stmt) -> dict[str, Any]:
    match stmt:
        case ir.For():
            _require(stmt.var, Var, "The variable of a For must come from te.var")
            _require(stmt.kind, ir.LoopKind, "The kind of a For must be a LoopKind")
            bound = f"A bound of the loop {stmt.var.name}"
            begin, end = (as_type(x, INDEX, bound) for x in (stmt.begin, stmt.end))
            return {"begin": begin, "end": end, "body": as_body(stmt.body)}
        case ir.If() | ir.While():
            condition = operators.as_condition(stmt.condition, "A condition")
            other = {"otherwise": as_body(stmt.otherwise)} if isinstance(stmt, ir.If) else {}
            return {"condition": condition, "body": as_body(stmt.body), **other}
        case ir.Produce():
            return {"body": as_body(stmt.body)}
        case ir.Let():
            _require(stmt.var, Var, "The variable of a Let must come from te.var")
            return {"value": as_type(stmt.value, stmt.var.type, stmt.var.name)}
        case ir.Store():
            _require(stmt.target, Load, "The target of a Store must come from te.loops.load")
            return {"value": as_type(stmt.value, stmt.target.type, stmt.target.buffer.name)}
        case ir.Allocate():
            _require(stmt.buffer, ir.Buffer, "Allocate takes a result of te.loops.buffer")
        case ir.Evaluate():
            return {"value": operators.as_expr(stmt.value, "What is evaluated")}
    return {}


def _require(value: object, kind: type, rule: str) -> None:
    if not isinstance(value, kind):
        raise DefinitionError(f"{rule}, got {value!r}.")
