"""Takes apart the terms of the reductions that `rolling_update` fuses."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from te import dtypes
from te.ir import make, walk
from te.ir.expr import FALSE, TRUE, Const, Expr, Read, const


def is_constant(expr: Expr, value: float) -> bool:
    return isinstance(expr, Const) and expr.value == value


class Factored(NamedTuple):
    """A term without the factors that can wait until the sum is complete."""

    core: Expr
    factors: tuple[tuple[str, Expr], ...] = ()  # each with "mul", "div" or "select"

    def applied(self, total: Expr, has_terms: Expr) -> Expr:
        """An empty sum stays 0, even if a factor is not finite."""
        zero, result = const(0, total.type), total
        for op, x in self.factors:
            if op == "select":
                result = make.select(x, result, zero)
            else:
                result = make.apply(op, result, make.cast(x, total.type))
        return make.select(has_terms, result, zero) if self.factors else total


def factored(term: Expr, can_wait: Callable[[Expr], bool]) -> Factored:
    op, args = term.op, term.args
    if op in ("mul", "div") and can_wait(args[1]):
        core, factors = factored(args[0], can_wait)
        return Factored(core, (*factors, (op, args[1])))
    if op == "mul" and can_wait(args[0]):
        core, factors = factored(args[1], can_wait)
        return Factored(core, (*factors, (op, args[0])))
    places = {"mul": (0, 1), "div": (0,), "neg": (0,)}.get(op, ())
    if op == "cast" and dtypes.is_float(args[0].type) and dtypes.is_float(term.type):
        places = (0,)
    if op == "select" and (kept := [n for n in (1, 2) if is_constant(args[3 - n], 0)]):
        places = (kept[0],)
        if can_wait(args[0]):
            core, factors = factored(args[kept[0]], can_wait)
            test = args[0] if kept[0] == 1 else make.negate(args[0])
            return Factored(core, (*factors, ("select", test)))
    parts = [factored(x, can_wait) if n in places else Factored(x) for n, x in enumerate(args)]
    core = make.rebuild(term, [part.core for part in parts])
    return Factored(core, tuple(x for part in parts for x in part.factors))


def unmasked(term: Expr, known: Sequence[Expr]) -> Iterator[Expr]:
    """`term`, and what it is where the conditions `known` hold."""
    yield term
    if term.op == "cast" and dtypes.is_float(term.args[0].type):
        yield from unmasked(term.args[0], known)
    elif term.op == "select":
        for test, arm in (term.args[0], term.args[1]), (make.negate(term.args[0]), term.args[2]):
            if follows(test, known):
                yield from unmasked(arm, known)


def follows(condition: Expr, known: Sequence[Expr]) -> bool:
    return all(any(part is x for x in known) for part in make.conjuncts(condition))


def row_parts(term: Expr, is_shared: Callable[[Expr], bool]) -> list[Expr]:
    """The largest parts that `is_shared` accepts, among those that are always evaluated."""

    def operands(expr: Expr) -> list[Expr]:
        eager = (x for n, x in enumerate(expr.args) if walk.guard_of(expr, n) is None)
        return [] if is_shared(expr) else list(eager)

    return [x for x in walk.postorder([term], operands) if is_shared(x)]


class Masks:
    """Finds the conditions on indices outside of which a term is hidden."""

    def __init__(self, value_of: Callable[[Read], Expr | None]) -> None:
        """`value_of` gives the formula of an element, if it has one."""
        self._value_of = value_of
        self._known: dict[tuple[int, float], Expr] = {}

    def unless(self, expr: Expr, value: float) -> Expr:
        """A condition that holds unless `expr` is `value`, which is 0 or an infinity.

        A mask is taken to hide whatever it is added to or multiplied with.
        """
        if (expr.serial, value) not in self._known:
            self._known[expr.serial, value] = self._unless(expr, value)
        return self._known[expr.serial, value]

    def _on_indices(self, condition: Expr) -> Expr:
        """With its formula for each element of a mask that is computed from indices alone."""
        if condition.op in ("and", "or", "not"):
            return make.rebuild(condition, list(map(self._on_indices, condition.args)))
        if isinstance(condition, Read) and (formula := self._value_of(condition)) is not None:
            found = self._on_indices(formula)
            return condition if found.reads_memory else found
        return condition

    def _unless(self, expr: Expr, value: float) -> Expr:
        op, args = expr.op, expr.args
        if isinstance(expr, Const):
            return FALSE if expr.value == value else TRUE
        if isinstance(expr, Read):
            formula = self._value_of(expr)
            return TRUE if formula is None else self.unless(formula, value)
        if op == "select":
            then, otherwise = (self.unless(x, value) for x in args[1:])
            test = self._on_indices(args[0])
            arms = (test, then), (make.negate(test), otherwise)
            return then if then is otherwise else make.any_of(map(make.all_of, arms))
        if op == "cast" and args[0].type == "bool" and value == 0:
            return self._on_indices(args[0])
        if op in ("cast", "neg") and dtypes.is_float(args[0].type):
            return self.unless(args[0], value if op == "cast" else -value)
        if value == 0:
            if op in ("exp", "exp2", "exp10"):
                return self.unless(args[0], -math.inf)
            places = {"mul": args, "div": args[:1]}.get(op, ())
            return make.all_of(self.unless(x, 0) for x in places)
        if op in ("add", "sub"):
            other = self.unless(args[1], value if op == "add" else -value)
            return make.all_of([self.unless(args[0], value), other])
        for x, scale in {"mul": (args, args[::-1]), "div": (args,)}.get(op, ()):
            if isinstance(scale, Const) and 0 < abs(scale.value) < math.inf:
                return self.unless(x, value * math.copysign(1, scale.value))
        return TRUE
