"""Arithmetic on sizes, which are Python's integers in a call and PyTorch's SymInts in a trace."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from te.ir import semantics, walk
from te.ir.expr import Const, Expr, Var

# The others are te's own, which work on SymInts too. Those that branch make PyTorch guard.
_OPERATORS: dict[str, Callable[..., Any]] = semantics.OPERATORS | {
    "min": torch.sym_min,
    "max": torch.sym_max,
    "not": torch.sym_not,
    "sqrt": lambda a: math.isqrt(max(int(a), 0)),  # only solving for a size takes a root
    "cast": lambda a: a,
}


def evaluate(sizes: Sequence[Expr], values: Mapping[Var, Any]) -> tuple[Any, ...]:
    found = {var.serial: value for var, value in values.items()}
    for expr in walk.postorder(sizes):
        if isinstance(expr, Const):
            found[expr.serial] = expr.value
        elif not isinstance(expr, Var):
            found[expr.serial] = _OPERATORS[expr.op](*(found[arg.serial] for arg in expr.args))
    return tuple(found[size.serial] for size in sizes)


def holds(condition: Any) -> bool:
    """Whether a condition can hold. If only the data will tell, PyTorch checks it then."""
    if isinstance(condition, bool):
        return condition
    try:
        torch._check(condition)
    except RuntimeError:
        return False
    return True
