"""The canonical form of an index: a constant plus integer multiples of atoms.

An atom is a variable, a product of atoms, or any other index expression, such as a floor
division. Equal forms give the same expression.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

from te.dtypes import INDEX
from te.ir import make, walk
from te.ir.expr import Const, Expr, Var, const, node

# Larger products stay unexpanded, which keeps repeated squaring from exploding.
_MOST_PRODUCT_TERMS = 24
_TALLEST_FACTOR = 40  # which bounds the degree, and has room for the index of a deep fuse
_WIDE = "int64", "uint64"


class Form:
    __slots__ = ("_expr", "_variables", "constant", "terms")

    def __init__(self, terms: dict[Expr, int] | None = None, constant: int = 0) -> None:
        self.terms = terms or {}
        self.constant = constant
        self._expr: Expr | None = None
        self._variables: frozenset[Var] | None = None

    def __add__(self, other: Form | int) -> Form:
        if isinstance(other, int):
            return Form(self.terms, self.constant + other)
        if not other.terms:
            return Form(self.terms, self.constant + other.constant)
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            if combined := terms.get(atom, 0) + coefficient:
                terms[atom] = combined
            else:
                del terms[atom]
        return Form(terms, self.constant + other.constant)

    def __neg__(self) -> Form:
        return self * -1

    def __sub__(self, other: Form | int) -> Form:
        if isinstance(other, int):
            return Form(self.terms, self.constant - other)
        return self + other * -1

    def __mul__(self, other: Form | int) -> Form:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else Form()
            return Form({a: c * other for a, c in self.terms.items()}, self.constant * other)
        if not other.terms:
            return self * other.constant
        if not self.terms:
            return other * self.constant
        too_high = max(a.height for a in (*self.terms, *other.terms)) > _TALLEST_FACTOR
        if too_high or len(self.terms) * len(other.terms) > _MOST_PRODUCT_TERMS:
            return atom_form(_node("mul", self.expr(), other.expr()))
        result = self * other.constant + Form(other.terms) * self.constant
        for a, x in self.terms.items():
            for b, y in other.terms.items():
                result += Form({monomial([*factors(a), *factors(b)]): x * y})
        return result

    def __repr__(self) -> str:
        return repr(self.expr())

    @property
    def value(self) -> int | None:
        """The value, if it is a constant."""
        return None if self.terms else self.constant

    @property
    def variables(self) -> frozenset[Var]:
        if self._variables is None:
            self._variables = frozenset().union(*(atom.variables for atom in self.terms))
        return self._variables

    def without(self, atom: Expr) -> Form:
        return Form({a: c for a, c in self.terms.items() if a is not atom}, self.constant)

    def slope(self, var: Var) -> int | None:
        """The coefficient of `var`, if it occurs in no other way."""
        if any(atom is not var and var in atom.variables for atom in self.terms):
            return None
        return self.terms.get(var, 0)

    def expr(self) -> Expr:
        """The form as people write it: long strides first, the constant last."""
        if self._expr is None:
            self._expr = self._write() if self.terms else const(self.constant)
        return self._expr

    def _write(self) -> Expr:
        terms = list(self.terms.items())
        if len(terms) > 1:
            terms.sort(key=lambda t: (t[1] < 0, -abs(t[1]), t[0].order))
        constant = self.constant
        result: Expr | None = None
        if terms[0][1] < 0 and constant > 0:
            result, constant = const(constant), 0
        for atom, coefficient in terms:
            if result is None and coefficient == -1:
                result = _node("neg", atom)
                continue
            scale = coefficient if result is None else abs(coefficient)
            term = atom if scale == 1 else _node("mul", atom, const(scale))
            result = (
                term if result is None else _node("add" if coefficient > 0 else "sub", result, term)
            )
        assert result is not None
        if constant:
            result = _node("add" if constant > 0 else "sub", result, const(abs(constant)))
        if _is_sum(result) and result.op != "mul":
            result.form = self
        return result


def _node(op: str, *args: Expr) -> Expr:
    return node(Expr, op, INDEX, args)


def atom_form(atom: Expr) -> Form:
    return Form({atom: 1})


def factors(atom: Expr) -> list[Expr]:
    if atom.op == "mul" and atom.height <= _TALLEST_FACTOR:
        return [*factors(atom.args[0]), *factors(atom.args[1])]
    return [atom]


def monomial(atoms: Iterable[Expr]) -> Expr:
    return reduce(make.mul, sorted(atoms, key=lambda atom: atom.order))


def _is_sum(expr: Expr) -> bool:
    return expr.op in ("add", "sub", "mul", "neg")


def form_of(expr: Expr) -> Form:
    """The form of an index expression."""
    if (known := expr.form) is not None:
        return known  # type: ignore[no-any-return]
    if isinstance(expr, Const):
        return Form(None, expr.payload)
    if not _is_sum(expr):
        return Form({expr: 1})
    for item in walk.postorder([expr], _unformed_operands):
        item.form = form = _combine(item)
    return form


def _unformed_operands(expr: Expr) -> list[Expr]:
    return [arg for arg in expr.args if _is_sum(arg) and arg.form is None]


def _combine(expr: Expr) -> Form:
    a = form_of(expr.args[0])
    if expr.op == "neg":
        return -a
    b = form_of(expr.args[1])
    return a + b if expr.op == "add" else a - b if expr.op == "sub" else a * b


def weighted_sum(pairs: Iterable[tuple[Expr, int]]) -> Form:
    terms: dict[Expr, int] = {}
    constant = 0
    for index, weight in pairs:
        form = form_of(index)
        constant += form.constant * weight
        for atom, coefficient in form.terms.items():
            terms[atom] = terms.get(atom, 0) + coefficient * weight
    return Form({atom: total for atom, total in terms.items() if total}, constant)


def exact_margin(condition: Expr) -> Form | None:
    """For an inequality of indices, the form that is at least 0 just when it holds."""
    if condition.op not in ("lt", "le") or condition.args[0].type != INDEX:
        return None
    return form_of(condition.args[1]) - form_of(condition.args[0]) - (condition.op == "lt")


def margin(condition: Expr) -> Form | None:
    """That form, if it may be computed. Near the ends of int64, moving a term would overflow."""
    if (form := exact_margin(condition)) is None or abs(form.constant) >= 1 << 62:
        return None
    has_data = condition.reads_memory or any(x.type in _WIDE for x in condition.variables)
    return None if has_data and any(map(_may_be_any_int64, form.terms)) else form


def _may_be_any_int64(atom: Expr) -> bool:
    def operands(expr: Expr) -> Sequence[Expr]:
        return expr.args[expr.op in ("floormod", "select") :] if expr.type == INDEX else ()

    return any(x.type in _WIDE for x in walk.postorder([atom], operands))


def at_least_zero(form: Form) -> Expr:
    """The inverse of `margin`, with positive terms on both sides."""
    left = Form({a: -c for a, c in form.terms.items() if c < 0})
    right = Form({a: c for a, c in form.terms.items() if c > 0})
    if not left.terms:
        return make.le(-form.constant, right.expr())
    if right.terms and form.constant < -1:
        return make.lt((left - form.constant - 1).expr(), right.expr())
    return make.lt(left.expr(), (right + form.constant + 1).expr())
