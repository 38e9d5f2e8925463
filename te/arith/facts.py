"""What is known at a point of a program, and what follows from it.

A fact is a form that is at least zero. A proof eliminates atoms one by one, innermost first,
as in Fourier-Motzkin elimination. It may fail on a true claim, and never proves a false one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from te import dtypes
from te.arith.form import Form, atom_form, factors, form_of, monomial
from te.ir.expr import Expr, Var

# The least and greatest value. Each is an int, or an infinite float.
Limits = tuple[float, float]
UNLIMITED: Limits = (-math.inf, math.inf)

# Atoms nested deeper than this are opaque, which bounds the recursion.
DEEPEST_ATOM = 48
_PROOF_STEPS = 60

_Direction = tuple[tuple[int, int], ...]
_Key = tuple[int, ...]


def _key(form: Form) -> _Key:
    return form.constant, *form.terms.values(), *[atom.serial for atom in form.terms]


def _direction(form: Form) -> tuple[_Direction, int]:
    """A key that all multiples of a form's terms share, and the multiple that this one is."""
    terms = sorted((atom.serial, coefficient) for atom, coefficient in form.terms.items())
    scale = math.gcd(*form.terms.values()) * (1 if terms[0][1] > 0 else -1)
    return tuple((serial, coefficient // scale) for serial, coefficient in terms), scale


def tightened(form: Form) -> Form:
    """A form with coprime coefficients that is at least zero just when `form` is."""
    divisor = math.gcd(*form.terms.values())
    if divisor <= 1:
        return form
    return Form({a: c // divisor for a, c in form.terms.items()}, form.constant // divisor)


def _finite(value: float) -> float:
    """Keeps huge integers from overflowing when they meet an infinity."""
    return value if abs(value) < 1 << 200 else math.inf if value > 0 else -math.inf


def _multiply(a: Limits, b: Limits) -> Limits:
    corners = [_finite(x * y) if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _divide(a: float, b: float) -> float:
    """Floor division by a positive number, either of which may be infinite."""
    if math.isinf(a):
        return a
    return (0 if a >= 0 else -1) if math.isinf(b) else a // b


class Facts:
    """An immutable set of facts. Each method that adds one returns a new set."""

    __slots__ = ("_cache", "_depths", "_limits", "_proved", "_relations", "_with", "simplified")

    def __init__(self) -> None:
        self._depths: dict[Var, int] = {}
        self._limits: dict[_Direction, Limits] = {}
        self._relations: dict[Expr, tuple[Form, ...]] = {}  # by their innermost atom
        self._cache: dict[Expr, Limits] = {}
        self._proved: dict[_Key, bool] = {}
        self._with: dict[object, Facts] = {}  # so that their memos are shared too
        self.simplified: dict[int, Expr] = {}  # the simplifier's memo

    def _copy(self) -> Facts:
        other = Facts()
        other._depths = self._depths
        other._limits = dict(self._limits)
        other._relations = dict(self._relations)
        return other

    def bind(self, var: Var, begin: Expr, end: Expr) -> Facts:
        """Inside a loop of `var` over [begin, end)."""
        key = var.serial, begin.serial, end.serial  # unrolling repeats a loop
        if key not in self._with:
            self._with[key] = self._bound(var, begin, end)
        return self._with[key]

    def _bound(self, var: Var, begin: Expr, end: Expr) -> Facts:
        other = self._copy()
        other._depths = {**self._depths, var: len(self._depths) + 1}
        first, last = form_of(begin), form_of(end) - 1
        other._limits[((var.serial, 1),)] = self.limits(first)[0], self.limits(last)[1]
        # What memory holds may change while the loop runs.
        if first.terms and not begin.reads_memory:
            other._add(atom_form(var) - first)
        if last.terms and not end.reads_memory:
            other._add(last - atom_form(var))
        if not (begin.reads_memory or end.reads_memory):
            other._add(last - first)
        return other

    def counting(self, var: Var, extent: Expr) -> Facts:
        """With constant limits for the variable of a loop from 0 that may not run at all.

        Unlike `bind`, this says nothing about any other variable.
        """
        other = self._copy()
        other._depths = {**self._depths, var: len(self._depths) + 1}
        other._limits[((var.serial, 1),)] = 0, max(self.limits(form_of(extent))[1] - 1, 0)
        return other

    def adding(self, forms: Iterable[Form]) -> Facts:
        """With each of `forms` known to be at least zero."""
        forms = [form for form in forms if form.terms]
        key = tuple(map(_key, forms))
        if forms and key not in self._with:
            other = self._copy()
            for form in forms:
                other._add(form)
            self._with[key] = other
        return self._with[key] if forms else self

    def _add(self, form: Form) -> None:
        if not form.terms:
            return
        form = tightened(form)
        key, sign = _direction(form)
        low, high = self._limits.get(key, UNLIMITED)
        if sign > 0:
            self._limits[key] = max(low, -form.constant), high
        else:
            self._limits[key] = low, min(high, form.constant)
        self._cache.clear()
        atom = self._innermost(form)
        if len(form.terms) > 1:
            self._relations[atom] = (*self._relations.get(atom, ()), form)

    def _innermost(self, form: Form) -> Expr:
        depths = self._depths
        return max(
            form.terms,
            key=lambda a: (max([depths.get(v, 0) for v in a.variables], default=0), a.order),
        )

    def limits(self, form: Form) -> Limits:
        """Constant bounds of a form."""
        low: float = form.constant
        high: float = form.constant
        for atom, coefficient in form.terms.items():
            least, greatest = self._cache.get(atom) or self._atom_limits(atom)
            if coefficient < 0:
                least, greatest = greatest, least
            low += least * coefficient
            high += greatest * coefficient
        if len(form.terms) > 1 and self._relations:
            key, scale = _direction(form)
            if key in self._limits:
                least, greatest = _multiply(self._limits[key], (scale, scale))
                low, high = max(low, least + form.constant), min(high, greatest + form.constant)
        return low, high

    def _atom_limits(self, atom: Expr) -> Limits:
        low, high = self._defined_limits(atom) if atom.height <= DEEPEST_ATOM else UNLIMITED
        least, greatest = self._limits.get(((atom.serial, 1),), UNLIMITED)
        self._cache[atom] = limits = max(low, least), min(high, greatest)
        return limits

    def _defined_limits(self, atom: Expr) -> Limits:
        op = atom.op
        if isinstance(atom, Var):
            return (0, math.inf) if atom.nonnegative else UNLIMITED
        if op == "cast":
            source = atom.args[0].type
            return dtypes.integer_range("int64" if source == "uint64" else source)
        if op in ("popcount", "clz"):
            return 0, 64
        if op not in ("mul", "floordiv", "floormod", "min", "max", "select", "bit_and", "bit_xor"):
            return UNLIMITED
        a, b = (self.limits(form_of(arg)) for arg in atom.args[-2:])
        if op == "mul":
            return _multiply(a, b)
        if op in ("min", "max"):
            pick = min if op == "min" else max
            if op == "max" and sum(map(form_of, atom.args), Form()).value == 0:  # of abs(x)
                return max(a[0], b[0], 0), max(a[1], b[1])
            return pick(a[0], b[0]), pick(a[1], b[1])
        if op == "select":
            return min(a[0], b[0]), max(a[1], b[1])
        if op == "bit_and":
            tops = [high for low, high in (a, b) if low >= 0]
            return (0, min(tops)) if tops else UNLIMITED
        if op == "bit_xor":
            top = max(a[1], b[1])
            is_bounded = min(a[0], b[0]) >= 0 and not math.isinf(top)
            return (0, (1 << int(top).bit_length()) - 1) if is_bounded else UNLIMITED
        if op == "floormod":
            high = max(b[1] - 1, 0)
            return min(b[0] + 1, 0), min(high, a[1]) if min(a[0], b[0]) >= 0 else high
        if b[0] < 0:
            return UNLIMITED
        corners = [_divide(x, max(y, 1)) for x in a for y in b] + [0] * (b[0] == 0)
        return min(corners), max(corners)

    def nonnegative(self, form: Form) -> bool:
        """Whether `form >= 0` can be proved."""
        if (found := self._proved.get(key := _key(form))) is None:
            found = self._proved[key] = self._prove(form, [_PROOF_STEPS])
        return found

    def _prove(self, form: Form, budget: list[int]) -> bool:
        low, high = self.limits(form)
        budget[0] -= 1
        if low >= 0 or high < 0 or budget[0] < 0:
            return low >= 0
        form = tightened(form)
        atom = self._innermost(form)
        weight = form.terms[atom]
        transparent = atom.height <= DEEPEST_ATOM
        for fact in (*self._relations.get(atom, ()), *self._definitions(atom, weight, budget)):
            share = fact.terms.get(atom, 0)
            if share * weight > 0 and self._prove(form * abs(share) - fact * abs(weight), budget):
                return True
        if transparent and atom.op in ("min", "max", "select"):
            rest = form.without(atom)
            return all(self._prove(rest + form_of(a) * weight, budget) for a in atom.args[-2:])
        return False

    def _definitions(self, atom: Expr, weight: int, budget: list[int]) -> Iterator[Form]:
        """Facts that bound `atom` from below, or from above for a negative `weight`."""
        self_form, below = atom_form(atom), weight > 0
        if atom.height <= DEEPEST_ATOM and len(atom.args) == 2:
            a, b = form_of(atom.args[0]), form_of(atom.args[1])
            if atom.op == ("max" if below else "min"):
                yield from ((self_form - x if below else x - self_form) for x in (a, b))
            elif atom.op == "floordiv" and not b.terms and b.constant > 0:
                yield self_form * b + b - 1 - a if below else a - self_form * b
            elif atom.op == "floordiv" and not below and self._prove(b - 1, budget):
                yield from self._quotient_limits(atom, a, b, budget)
            elif atom.op == "floormod" and not below and self._prove(b - 1, budget):
                yield b - 1 - self_form
                if self.limits(a)[0] >= 0:
                    yield a - self_form
            elif atom.op == "mul":
                yield from self._product_limits(atom, below, budget)
        limit = self.limits(self_form)[0 if below else 1]
        if not math.isinf(limit):
            yield self_form - int(limit) if below else -self_form + int(limit)

    def _quotient_limits(self, atom: Expr, a: Form, b: Form, budget: list[int]) -> Iterator[Form]:
        """Upper bounds of `a // b` for a symbolic, positive `b`."""
        # A fused loop runs while a < n * b, so n is among the facts about a's atoms.
        for key, relations in self._relations.items():
            if key.variables & a.variables:
                for relation in relations:
                    count = exact_quotient(Form((relation + a).terms, 0), b)
                    if count is not None and self._prove(count * b - 1 - a, budget):
                        yield count - 1 - atom_form(atom)
        if self.limits(a)[0] >= 0:
            yield a - atom_form(atom)

    def _product_limits(self, atom: Expr, below: bool, budget: list[int]) -> Iterator[Form]:
        """A fact about a product's innermost factor, times the others if they are not negative."""
        parts = factors(atom)
        if len(parts) < 2 or any(part.op in ("add", "sub", "neg", "const") for part in parts):
            return
        inner = self._innermost(Form(dict.fromkeys(parts, 1)))
        del parts[next(n for n, part in enumerate(parts) if part is inner)]
        rest = atom_form(monomial(parts))
        if self.limits(rest)[0] >= 0:
            own = self._definitions(inner, 1 if below else -1, budget)
            yield from (fact * rest for fact in (*self._relations.get(inner, ()), *own))


def exact_quotient(form: Form, divisor: Form) -> Form | None:
    """The quotient of the terms of `form` that are multiples of the divisor's leading term."""
    lead = max(divisor.terms, key=lambda atom: (len(factors(atom)), atom.order))
    quotient = Form()
    for atom, coefficient in form.terms.items():
        remaining = factors(atom)
        for part in factors(lead):
            position = next((n for n, x in enumerate(remaining) if x is part), None)
            if position is None:
                break
            del remaining[position]
        else:
            if coefficient % divisor.terms[lead] == 0:
                unit = form_of(monomial(remaining)) if remaining else Form(None, 1)
                quotient += unit * (coefficient // divisor.terms[lead])
    return quotient if quotient.terms or quotient.constant else None
