"""Derives how a partial sum changes when the maximum that its terms depend on does.

Let a term be `g(x, r)`, where `r` is the maximum. A sum that was taken with `r` becomes the one
for `r'` by a factor, if `g(x, r') / g(x, r)` is the same for every `x`. sympy works that out, as in
Neptune (Zhao et al., arXiv 2510.08726). Floats ask for more than the algebra does:

- A term must be bounded where its own `x` is the maximum, or it might overflow on the way.
- The factor must be one of `r - r'` or of `r / r'`, or its parts might.
- While the maximum is `-inf`, or 0 for magnitudes, the terms are NaN. They must vanish under any
  later maximum, so that the sum can start again.
"""

import functools
import math
from collections.abc import Callable, Sequence, Set
from typing import Any, NamedTuple

import sympy

from te import dtypes
from te.ir import make, walk
from te.ir.expr import Const, Expr, Var, const

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b, "sub": lambda a, b: a - b, "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b, "neg": lambda a: -a, "fma": lambda a, b, c: a * b + c,
    "abs": sympy.Abs, "exp": sympy.exp, "exp2": lambda a: 2**a, "exp10": lambda a: 10**a,
    "sqrt": sympy.sqrt, "rsqrt": lambda a: 1 / sympy.sqrt(a), "power": sympy.Pow,
}  # fmt: skip


class NoRepair(Exception):
    """The message completes a sentence about the terms."""


class Repair(NamedTuple):
    """In terms of the maximum as it was, `old`, and as it is, `new`."""

    old: Var
    new: Var
    factor: Expr  # negative where the sum starts again
    references: tuple[Expr, ...]  # the values, made from `new`, that the terms use

    def at(self, old: Expr, new: Expr) -> Expr:
        return walk.substitute(self.factor, {self.old: old, self.new: new})


def repaired(total: Expr, factor: Expr) -> Expr:
    scaled = make.apply("mul", total, make.cast(factor, total.type))
    return make.select(make.lt(factor, const(0, factor.type)), const(0, total.type), scaled)


def derive(
    term: Expr, extreme: Var, sign: int, own_terms: Sequence[Expr], axes: Set[Var]
) -> Repair:
    """`extreme` is the maximum, or the minimum for a `sign` of -1, over `axes`.

    `own_terms` are expressions of which it is known to be no less, wherever `term` uses it.
    """
    present = {x.serial for x in walk.postorder([term])}
    magnitudes = [x.args[0] for x in own_terms if x.op == "abs" and sign > 0]
    own = next((x for x in [*own_terms, *magnitudes] if x.serial in present), None)
    is_magnitude = own is not None and (own.op == "abs" or any(own is x for x in magnitudes))
    algebra = _Algebra(extreme, own, axes, is_magnitude and sign > 0)
    g = algebra.of(term)
    pairs = algebra.references
    others = {r: sympy.Symbol(f"{r.name}_new", **r.assumptions0) for r in pairs}
    ratio = sympy.powsimp(sympy.factor_terms(g.subs(others)) / sympy.factor_terms(g))
    if ratio.free_symbols & algebra.varying:
        ratio = sympy.simplify(ratio)
    if ratio.free_symbols & algebra.varying:
        raise NoRepair("do not all change by one factor when it changes")

    raw = {r: algebra.through_guards(value) for r, value in pairs.items()}
    slopes = {r: sympy.diff(value, algebra.raw) for r, value in raw.items()}
    x = sympy.Abs(algebra.own) if algebra.of_magnitudes else algebra.own
    moving = sympy.Mul(*(f for f in sympy.Mul.make_args(g) if f.has(*pairs)))
    at_own = [each.subs(raw).subs(algebra.raw, x) for each in (moving, g)]
    grows = [sympy.powsimp(sympy.expand(y**2)).has(algebra.own) for y in at_own]
    if own is None or all(grows) or any(slope.has(algebra.raw) for slope in slopes.values()):
        raise NoRepair("might overflow or divide by zero while it is not yet the final one")

    change = sympy.Symbol("change", positive=True)
    steps = {r: sympy.Symbol(f"{r.name}_step", **r.assumptions0) for r in pairs}
    if algebra.of_magnitudes:
        ratio = sympy.powsimp(ratio.subs({r: others[r] * steps[r] for r in pairs}))
        vanished = ratio.subs(dict.fromkeys(steps.values(), 0))
    else:
        ratio = sympy.powsimp(sympy.expand(ratio.subs({r: others[r] + steps[r] for r in pairs})))
        far = ratio.subs({steps[r]: -sign * slopes[r] * change for r in pairs})
        vanished = far.subs(change, sympy.oo)
    if ratio.has(*others.values()) or vanished != 0:
        raise NoRepair("are not known to vanish as it moves away from them")

    old, dtype = Var("old", extreme.type), dtypes.promote(term.type, "float32")
    values = {symbol: make.cast(expr, dtype) for symbol, expr in algebra.constants.items()}
    for r, value in pairs.items():
        ends = (make.cast(walk.substitute(value, {extreme: x}), dtype) for x in (old, extreme))
        values[steps[r]] = make.apply("div" if algebra.of_magnitudes else "sub", *ends)
    is_void = make.eq(old, const(-sign * math.inf, old.type))
    if algebra.of_magnitudes:
        is_void = make.le(old, const(0, old.type))
    factor = _as_expr(ratio, values, dtype)
    if grows[1]:  # as `x * exp(x - r)` does, whose sum overflows while `r` is the lowest float
        is_void = make.any_of([is_void, make.eq(factor, const(0, dtype))])
    factor = make.select(is_void, const(-1, dtype), factor)
    factor = make.select(make.eq(old, extreme), const(1, dtype), factor)
    return Repair(old, extreme, factor, tuple(pairs.values()))


class _Algebra:
    """Translates to sympy. What has nothing to do with the maximum is a symbol."""

    def __init__(self, extreme: Var, own: Expr | None, axes: Set[Var], of_magnitudes: bool) -> None:
        self.extreme, self.own_node, self.axes = extreme, own, axes
        self.of_magnitudes = of_magnitudes
        self.own = sympy.Symbol("x", real=True, nonzero=True)
        self.raw = sympy.Symbol("extreme", real=True)
        self.references: dict[Any, Expr] = {}
        self.constants: dict[Any, Expr] = {}
        self.varying = {self.own}
        self._symbols: dict[int, Any] = {}

    def of(self, root: Expr) -> Any:
        matters: set[int] = set()
        for expr in walk.postorder([root]):
            if expr is self.own_node or any(x.serial in matters for x in expr.args):
                matters.add(expr.serial)

        @functools.cache
        def visit(serial: int) -> Any:
            expr = nodes[serial]
            is_moving = self.extreme in expr.variables
            if expr is self.own_node:
                return self.own
            if expr.variables.isdisjoint(self.axes) or not (is_moving or serial in matters):
                return self.symbol(expr)
            if expr.op == "select" and self.extreme not in expr.args[0].variables:
                then, otherwise = (visit(x.serial) for x in expr.args[1:])
                taken = self.symbol(expr.args[0])
                return taken * then + self.symbol(make.negate(expr.args[0])) * otherwise
            if (found := self.applied(expr, lambda x: visit(x.serial))) is not None:
                return found
            if is_moving:
                raise NoRepair(f"use it inside {expr.op}, which no factor undoes")
            return self.symbol(expr)

        nodes = {x.serial: x for x in walk.postorder([root])}
        return visit(root.serial)

    def applied(self, expr: Expr, translate: Callable[[Expr], Any]) -> Any:
        if not all(dtypes.is_float(x.type) for x in (expr, *expr.args)):
            return None
        if expr.op == "cast":
            return translate(expr.args[0])
        function = _FUNCTIONS.get(expr.op)
        return function and function(*map(translate, expr.args))

    def symbol(self, expr: Expr) -> Any:
        if isinstance(expr, Const) and math.isfinite(expr.value):
            return sympy.Rational(float(expr.value))
        if expr.serial not in self._symbols:
            name = f"v{len(self._symbols)}"
            if self.extreme in expr.variables:
                signs = {"positive": True} if self.of_magnitudes else {"real": True}
                self.references[symbol := sympy.Symbol(name, **signs)] = expr
            elif expr.variables.isdisjoint(self.axes):
                self.constants[symbol := sympy.Symbol(name, real=True)] = expr
            else:
                self.varying.add(symbol := sympy.Symbol(name, real=True))
            self._symbols[expr.serial] = symbol
        return self._symbols[expr.serial]

    def through_guards(self, expr: Expr) -> Any:
        """A value that is made from the maximum, without what only keeps that finite."""
        if expr is self.extreme:
            return self.raw
        if self.extreme not in expr.variables:
            return self.symbol(expr)
        moving = [x for x in expr.args[-2:] if self.extreme in x.variables]
        tested = walk.postorder(expr.args[:1]) if expr.op == "select" else ()
        is_guard = any(isinstance(x, Const) and math.isinf(x.value) for x in tested)
        if len(moving) == 1 and (is_guard or _is_floor(expr, self.of_magnitudes)):
            return self.through_guards(moving[0])
        if (found := self.applied(expr, self.through_guards)) is None:
            raise NoRepair(f"use it inside {expr.op}, which no factor undoes")
        return found


def _is_floor(expr: Expr, of_magnitudes: bool) -> bool:
    """Whether it is `max(r, lowest)` or the like, which leaves any ordinary `r` as it is."""
    limits = [x.value for x in expr.args if isinstance(x, Const)]
    if expr.op not in ("min", "max") or not limits:
        return False
    return expr.op == "max" if of_magnitudes else (limits[0] < 0) == (expr.op == "max")


def _as_expr(formula: Any, values: dict[Any, Expr], dtype: str) -> Expr:
    def convert(x: Any) -> Expr:
        if x.is_number:
            return const(float(x), dtype)
        if x.is_Symbol:
            return values[x]
        if x.is_Add or x.is_Mul:
            op = "add" if x.is_Add else "mul"
            return functools.reduce(functools.partial(make.apply, op), map(convert, x.args))
        base, exponent = x.as_base_exp()
        if base.is_number:
            return make.apply("exp", convert(exponent * sympy.log(base)))
        if exponent == 1:
            raise NoRepair(f"need the factor {x}, which is no power or exponential")
        if exponent == 2:
            return make.apply("mul", convert(base), convert(base))
        return make.apply("power", convert(base), convert(exponent))

    return convert(formula)
