"""Solves symbolic sizes from the shapes of the arguments.

A solution is only a candidate: the kernel then checks every shape against it.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from te.arith.form import factors, form_of
from te.dtypes import INDEX
from te.ir import make
from te.ir.expr import Expr, Var, const
from te.ir.stmt import Let

# A declared size, the variable for the actual one, and whether it is of an input.
Equation = tuple[Expr, Var, bool]
_LARGEST_SYSTEM = 3


def solve_sizes(
    equations: Sequence[Equation], needed: set[Var], given: set[Var]
) -> tuple[tuple[Let, ...], list[Var]]:
    """Definitions of the variables that shapes determine, and the rest, which must be passed."""
    known = set(given)
    lets: list[Let] = []
    passed: list[Var] = []
    while unknown := needed - known:
        for inputs_only in (True, False):
            open_ = [
                (s, x)
                for s, x, is_input in equations
                if s.variables & unknown and (is_input or not inputs_only)
            ]
            if solved := _plain(open_) or _with_sympy(open_, unknown):
                lets += [Let(var, value) for var, value in solved.items()]
                known.update(solved)
                break
        else:
            passed.append(min(unknown, key=lambda var: var.serial))
            known.add(passed[-1])
    return tuple(lets), passed


def _plain(equations: Sequence[tuple[Expr, Var]]) -> dict[Var, Expr]:
    solved: dict[Var, Expr] = {}
    for size, extent in equations:
        if isinstance(size, Var):
            solved.setdefault(size, extent)
    return solved


def _with_sympy(equations: Sequence[tuple[Expr, Var]], unknown: set[Var]) -> dict[Var, Expr]:
    """Solves the smallest system of polynomial equations that has one solution."""
    usable = {
        size.serial: (size, extent)
        for size, extent in reversed(equations)
        if all(
            isinstance(x, Var) or not x.variables & unknown
            for a in form_of(size).terms
            for x in factors(a)
        )
    }
    if not usable:
        return {}
    import sympy  # slow to import, and most shapes do without it

    symbols: dict[Expr, Any] = {}

    def symbol(atom: Expr) -> Any:
        return symbols.setdefault(atom, sympy.Symbol(f"x{len(symbols)}"))

    def polynomial(size: Expr) -> Any:
        form = form_of(size)
        return form.constant + sum(
            c * sympy.prod(map(symbol, factors(a))) for a, c in form.terms.items()
        )

    def translate(value: Any) -> Expr:
        atoms = {name: atom for atom, name in symbols.items()}
        if value.is_Integer or value.is_Symbol:
            return atoms[value] if value.is_Symbol else const(int(value))
        if value.is_Pow and value.exp.is_Integer and value.exp > 0:
            return make.product([translate(value.base)] * int(value.exp))
        if value.is_Pow and value.exp == sympy.S.Half:
            return make.cast(make.apply("sqrt", make.cast(translate(value.base), "float64")), INDEX)
        if not (value.is_Add or value.is_Mul):
            raise NotImplementedError
        return (make.total if value.is_Add else make.product)(map(translate, value.args))

    ordered = list(usable.values())[::-1]
    for count in range(1, _LARGEST_SYSTEM + 1):
        for system in itertools.combinations(ordered, count):
            wanted = sorted(
                {v for size, _ in system for v in size.variables & unknown}, key=lambda v: v.serial
            )
            if len(wanted) != count:
                continue
            zeros = [polynomial(size) - symbol(extent) for size, extent in system]
            try:
                solutions = sympy.solve(zeros, [symbol(var) for var in wanted], dict=True)
                if len(solutions) > 1 and count == 1:  # a square: the size is the larger root
                    large = dict.fromkeys(symbols.values(), 1) | {symbol(system[0][1]): 10**6}
                    solutions = [
                        max(solutions, key=lambda s: sympy.re(s[symbol(wanted[0])].subs(large)))
                    ]
                if len(solutions) == 1 and len(solutions[0]) == count:
                    ratios = [
                        sympy.fraction(sympy.together(solutions[0][symbol(v)])) for v in wanted
                    ]
                    return {
                        v: make.floordiv(*map(translate, r))
                        for v, r in zip(wanted, ratios, strict=True)
                    }
            except NotImplementedError:
                continue
    return {}
