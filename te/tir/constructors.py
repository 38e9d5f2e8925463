"""Expressions by the names of their classic node types."""

from typing import Any

from te import functions, operators
from te.ir import make
from te.ir.expr import Expr


def const(value: Any, dtype: Any = None) -> Expr:
    """A constant. Its type is that of `value` unless `dtype` is given."""
    return functions.const(value, dtype)


def IntImm(dtype: Any, value: Any) -> Expr:
    """An integer constant of `dtype`."""
    return functions.const(value, dtype)


def FloatImm(dtype: Any, value: Any) -> Expr:
    """A float constant of `dtype`."""
    return functions.const(value, dtype)


def Cast(dtype: Any, value: Any) -> Expr:
    """The same as `value.astype(dtype)`."""
    return operators.cast(value, dtype)


def Select(condition: Any, true_value: Any, false_value: Any) -> Expr:
    """The same as `if_then_else`."""
    return operators.select(condition, true_value, false_value)


def And(a: Any, b: Any) -> Any:
    """The same as `all(a, b)`."""
    return functions.all(a, b)


def Or(a: Any, b: Any) -> Any:
    """The same as `any(a, b)`."""
    return functions.any(a, b)


def Not(a: Any) -> Expr:
    """The negation of a condition."""
    return make.negate(operators.as_condition(a, "The operand of Not"))
