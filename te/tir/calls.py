"""Calls of C functions, LLVM intrinsics and Python functions."""

import re
from collections.abc import Sequence
from typing import Any

from te import dtypes, operators
from te.errors import DefinitionError
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import Call, Callee, Expr, node
from te.tir.buffer import Buffer
from te.tir.statement import Stmt


def _operands(args: Sequence[Any]) -> list[Expr]:
    return [x.access_ptr("rw") if isinstance(x, Buffer) else operators.as_value(x) for x in args]


def _call(dtype: Any, name: str, args: Sequence[Any], pure: bool) -> Expr:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][\w.$]*", name, re.ASCII):
        raise DefinitionError(f"{name!r} is not the name of a C function.")
    # The result of a function that returns nothing is never used, so any type will do.
    type_ = {"": "int32", "void": "int32", "handle": dtypes.HANDLE}.get(str(dtype))
    type_ = type_ or dtypes.normalize(dtype)
    return node(
        Call, "call", type_, _operands(args), Callee(name, pure, None if pure else object())
    )


def call_extern(dtype: Any, func_name: str, *args: Any) -> Expr:
    """Calls a C function of the process, or one linked in by the `import_llvm` pragma."""
    return _call(dtype, func_name, args, pure=False)


def call_pure_extern(dtype: Any, func_name: str, *args: Any) -> Expr:
    """Calls a C function that has no effects, which is also allowed in a compute."""
    return _call(dtype, func_name, args, pure=True)


def call_packed(func_name: str, *args: Any) -> Stmt:
    """Calls the Python function that `te.register_func` registered as `func_name`.

    Buffers reach it as arrays that share their memory, and scalars and addresses as numbers.
    """
    values = tuple(x.data if isinstance(x, Buffer) else _packed_scalar(x) for x in args)
    return Stmt((ir.CallPython(str(func_name), values),))


def _packed_scalar(value: Any) -> Expr:
    expr = (
        operators.cast(value, "float64") if isinstance(value, float) else operators.as_value(value)
    )
    return make.cast(expr, "int64") if expr.type == dtypes.HANDLE else expr
