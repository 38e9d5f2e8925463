"""The bits of a value: read as another dtype, shifted and combined."""

from typing import Any

from te import dtypes, operators
from te.errors import DefinitionError
from te.ir import make
from te.ir.expr import Expr
from te.ir.semantics import REINTERPRETED


def reinterpret(dtype: Any, value: Any) -> Expr:
    """The value of `dtype` that has the bits of `value`. The two must be equally wide."""
    expr, target = operators.as_value(value), dtypes.normalize(dtype)
    if expr.type == target:
        return expr
    if "bool" in (expr.type, target) or dtypes.BITS[expr.type] != dtypes.BITS[target]:
        raise DefinitionError(
            f"reinterpret needs numbers of one width, got {expr.type} and {target}."
        )
    if dtypes.is_float(expr.type):
        expr = make.apply("reinterpret", expr)
    if dtypes.is_float(target):
        return make.apply("reinterpret", make.cast(expr, REINTERPRETED[target]))
    return make.cast(expr, target)


@operators.on_tensors
def shift_left(x: Any, y: Any) -> Expr:
    """`x << y`"""
    return operators.apply("shift_left", x, y)


@operators.on_tensors
def shift_right(x: Any, y: Any) -> Expr:
    """`x >> y`"""
    return operators.apply("shift_right", x, y)


@operators.on_tensors
def bitwise_and(x: Any, y: Any) -> Expr:
    """`x & y`"""
    return operators.apply("bit_and", x, y)


@operators.on_tensors
def bitwise_or(x: Any, y: Any) -> Expr:
    """`x | y`"""
    return operators.apply("bit_or", x, y)


@operators.on_tensors
def bitwise_xor(x: Any, y: Any) -> Expr:
    """`x ^ y`"""
    return operators.apply("bit_xor", x, y)


@operators.on_tensors
def bitwise_not(x: Any) -> Expr:
    """`~x`"""
    return operators.apply("bit_not", x)
