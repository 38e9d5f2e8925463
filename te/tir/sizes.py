"""Arithmetic on symbolic sizes, for libraries that work out shapes."""

import functools
from collections.abc import Mapping
from typing import Any

from te import operators
from te.arith import simplify as simplifier
from te.arith.facts import Facts
from te.ir import walk
from te.ir.expr import Const, Expr, Var


def simplify(expression: Any, *conditions: Any) -> Any:
    """A canonical form where the conditions hold. A constant becomes a Python number."""
    if not isinstance(expression, Expr):
        return expression
    found = simplifier.simplify(expression.as_expr(), _facts(conditions))
    return found.value if isinstance(found, Const) else found


@functools.lru_cache(maxsize=64)
def _facts(conditions: tuple[Any, ...]) -> Facts:
    tests = (operators.as_condition(x, "A condition of simplify") for x in conditions)
    return simplifier.assume_all(Facts(), ((test, True) for test in tests))


def substitute(expression: Any, values: Mapping[Var, Any]) -> Any:
    """With numbers or expressions in place of some variables, and simplified."""
    if not isinstance(expression, Expr):
        return expression
    given = {var: operators.as_expr(values[var]) for var in expression.variables if var in values}
    return simplify(walk.substitute(expression, given))
