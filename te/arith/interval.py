"""Symbolic bounds of an index while some variables range and the others stay fixed."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from te.arith import divmod as division
from te.arith.facts import DEEPEST_ATOM, Facts
from te.arith.form import Form, atom_form, form_of
from te.arith.simplify import maximum, minimum, simple_form
from te.ir import make
from te.ir.expr import Expr, Var

# The limits of a wide integer type say nothing of use, and multiples of them would overflow.
_LARGEST_LIMIT = 1 << 24


@dataclass(frozen=True, slots=True)
class Interval:
    """Inclusive bounds, in terms of the fixed variables. None is unbounded."""

    low: Form | None
    high: Form | None
    # An upper bound of high - low. It survives divisions, which hide the difference.
    width: Form | None = None

    @staticmethod
    def between(low: Form | None, high: Form | None) -> Interval:
        return Interval(low, high, None if low is None or high is None else high - low)

    @staticmethod
    def point(form: Form) -> Interval:
        return Interval(form, form, Form())

    @staticmethod
    def counting(begin: Expr, extent: Expr) -> Interval:
        return Interval.between(form_of(begin), form_of(begin) + form_of(extent) - 1)

    def __add__(self, other: Interval) -> Interval:
        pairs = (self.low, other.low), (self.high, other.high), (self.width, other.width)
        return Interval(*(None if a is None or b is None else a + b for a, b in pairs))

    def __mul__(self, factor: int) -> Interval:
        low, high = (None if end is None else end * factor for end in (self.low, self.high))
        width = None if self.width is None else self.width * abs(factor)
        return Interval(low, high, width) if factor > 0 else Interval(high, low, width)


class Relaxer:
    """Bounds indices over `ranges`. A loaded value is never taken as fixed.

    With `tight`, bounds may be conditional, and so closer but of no use for sizing a buffer.
    """

    def __init__(self, ranges: Mapping[Var, Interval], facts: Facts, tight: bool = False) -> None:
        self.ranges = dict(ranges)
        self.facts = facts
        self.tight = tight

    def relax(self, var: Var, begin: Expr, extent: Expr) -> None:
        """Lets `var` range too. Its bounds may depend on variables that already do."""
        first, count = self.of(form_of(begin)), self.of(form_of(extent))
        last = self.of(form_of(begin) + form_of(extent) - 1)
        width = None if first.width is None or count.high is None else first.width + count.high - 1
        self.ranges[var] = Interval(first.low, last.high, width)

    def of(self, form: Form, known: dict[int, Interval] | None = None) -> Interval:
        known = {} if known is None else known  # nested divisions share their numerators
        fixed = Form({a: c for a, c in form.terms.items() if self._is_fixed(a)}, form.constant)
        result = Interval.point(fixed)
        for atom, coefficient in form.terms.items():
            if atom not in fixed.terms:
                if atom.serial not in known:
                    known[atom.serial] = self._of_atom(atom, known)
                result += known[atom.serial] * coefficient
        return result

    def _is_fixed(self, atom: Expr) -> bool:
        return not atom.reads_memory and atom.variables.isdisjoint(self.ranges)

    def _of_atom(self, atom: Expr, known: dict[int, Interval]) -> Interval:
        if isinstance(atom, Var):
            return self.ranges[atom]
        found = Interval(None, None)
        if atom.height <= DEEPEST_ATOM and atom.op in _RULES:
            a, b = (self.of(form_of(arg), known) for arg in atom.args[-2:])
            found = _RULES[atom.op](self, a, b)
        if found.low is not None and found.high is not None:
            return found
        least, greatest = self.facts.limits(atom_form(atom))
        low = found.low or (Form(None, int(least)) if abs(least) < _LARGEST_LIMIT else None)
        high = found.high or (Form(None, int(greatest)) if abs(greatest) < _LARGEST_LIMIT else None)
        return Interval.between(low, high)

    def _divisor(self, interval: Interval, least: int) -> Form | None:
        """The value of a fixed divisor that is at least `least`."""
        if interval.low is None or interval.width is None or interval.width.value != 0:
            return None
        return interval.low if self.facts.nonnegative(interval.low - least) else None

    def _floordiv(self, a: Interval, b: Interval) -> Interval:
        divisor = self._divisor(b, 0)
        if divisor is None:
            return Interval(None, None)
        low, high = (
            None if end is None else division.floordiv(end, divisor, self.facts)
            for end in (a.low, a.high)
        )
        if low is None or high is None or a.low is None or a.width is None:
            return Interval(low, high)
        if not (high - low).terms:
            return Interval.between(low, high)
        largest = divisor - 1
        if divisor.value:
            # `a.low` moves in steps, so its remainder takes only some values.
            step = math.gcd(divisor.value, *a.low.terms.values())
            largest = divisor - step + a.low.constant % step
        return Interval(low, high, division.floordiv(a.width + largest, divisor, self.facts))

    def _floormod(self, a: Interval, b: Interval) -> Interval:
        divisor = self._divisor(b, 0)
        if divisor is None:
            return Interval(None, None)
        top = maximum(divisor - 1, Form(), self.facts)
        quotient = self._floordiv(a, b)
        if a.low is None or a.high is None or quotient.low is None or quotient.high is None:
            return Interval.between(Form(), top)
        low, high = (division.floormod(end, divisor, self.facts) for end in (a.low, a.high))
        if quotient.width is not None and quotient.width.value == 0 and divisor.value:
            return Interval(low, low + a.high - a.low, a.width)
        if not self.tight:
            return Interval.between(Form(), top)
        same = make.eq(quotient.low.expr(), quotient.high.expr())
        ends = make.select(same, low.expr(), 0), make.select(same, high.expr(), top.expr())
        return Interval(simple_form(ends[0], self.facts), simple_form(ends[1], self.facts), top)

    def _mul(self, a: Interval, b: Interval) -> Interval:
        if a.low is None or b.low is None or a.high is None or b.high is None:
            return Interval(None, None)
        for fixed, other in ((a, b), (b, a)):
            if (scale := self._divisor(fixed, 0)) is not None:
                parts = other.low, other.high, other.width
                return Interval(*(None if part is None else part * scale for part in parts))
        if self.facts.nonnegative(a.low) and self.facts.nonnegative(b.low):
            return Interval.between(a.low * b.low, a.high * b.high)
        return Interval(None, None)

    def _min(self, a: Interval, b: Interval) -> Interval:
        low = None if a.low is None or b.low is None else minimum(a.low, b.low, self.facts)
        if a.high is None or b.high is None:
            return Interval.between(low, a.high or b.high)
        high = minimum(a.high, b.high, self.facts)
        if low is None or a.width is None or b.width is None or not (high - low).terms:
            return Interval.between(low, high)
        return Interval(low, high, maximum(a.width, b.width, self.facts))

    def _max(self, a: Interval, b: Interval) -> Interval:
        negated = self._min(a * -1, b * -1) * -1
        low = maximum(a.low, b.low, self.facts) if a.low and b.low else negated.low
        high = maximum(a.high, b.high, self.facts) if a.high and b.high else None
        return Interval(low, high, negated.width)

    def union(self, a: Interval, b: Interval) -> Interval:
        low = minimum(a.low, b.low, self.facts) if a.low and b.low else None
        high = maximum(a.high, b.high, self.facts) if a.high and b.high else None
        if a.low and b.low and a.width and b.width and (shift := (b.low - a.low).value) is not None:
            ends = a.width + max(-shift, 0), b.width + max(shift, 0)
            return Interval(low, high, maximum(*ends, self.facts))
        return Interval.between(low, high)


_RULES = {
    "floordiv": Relaxer._floordiv,
    "floormod": Relaxer._floormod,
    "mul": Relaxer._mul,
    "min": Relaxer._min,
    "max": Relaxer._max,
    "select": Relaxer.union,
}
