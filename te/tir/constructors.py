"""Expressions by the names of their classic node types."""

from typing import Any

from te import functions, operators
from te.ir import make
from te.ir.expr import Expr


def const(value: Any, dtype: Any = None) -> Expr:
    """A constant. Its type is that of `value` unless `dtype` is given."""
    return functions.const(value, dtype)


def IntImm(dtype: Any, value: Any) -> Expr:
    return functions.const(value, dtype)


def FloatImm(dtype: Any, value: Any) -> Expr:
    return functions.const(value, dtype)


def Cast(dtype: Any, value: Any) -> Expr:
    return operators.cast(value, dtype)


def Select(condition: Any, true_value: Any, false_value: Any) -> Expr:
    """The same as `if_then_else`."""
    return operators.select(condition, true_value, false_value)


def And(a: Any, b: Any) -> Any:
    return functions.all(a, b)


def Or(a: Any, b: Any) -> Any:
    return functions.any(a, b)


def Not(a: Any) -> Expr:
    return make.negate(operators.as_condition(a, "The operand of Not"))
