"""Evaluates the integer formulas of a signature on the arguments of one call."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from te.runtime.signature import Formula

_OPERATORS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "floormod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "isqrt": lambda a: math.isqrt(max(a, 0)),
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
    "not": operator.not_,
    "select": lambda condition, a, b: a if condition else b,
}


def evaluate(formula: Formula, sizes: Sequence[Any]) -> int:
    """`sizes` holds, for each parameter, the shape of the array or the value of the scalar."""
    if isinstance(formula, int):
        return formula
    name, *operands = formula
    if name == "dim":
        return int(sizes[operands[0]][operands[1]])
    if name == "scalar":
        return int(sizes[operands[0]])
    return int(_OPERATORS[name](*[evaluate(operand, sizes) for operand in operands]))


def parameters_in(formulas: Sequence[Formula]) -> Iterator[int]:
    """The positions of the parameters that the formulas read."""
    for formula in formulas:
        if isinstance(formula, int):
            continue
        if formula[0] in ("dim", "scalar"):
            yield formula[1]
        else:
            yield from parameters_in(formula[1:])
