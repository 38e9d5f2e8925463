"""Simplifies indices and conditions under facts. Floats and loaded integers are left alone."""

import math
from collections.abc import Iterable, Iterator

from te import dtypes
from te.arith import divmod as division
from te.arith.facts import DEEPEST_ATOM, Facts, tightened
from te.arith.form import Form, at_least_zero, atom_form, exact_margin, form_of, margin
from te.dtypes import INDEX
from te.ir import make, walk
from te.ir.expr import FALSE, TRUE, Expr, const, integer

_FIT_AN_INDEX = frozenset([INDEX, *dtypes.SIGNED, *dtypes.UNSIGNED]) - {"uint64"}
_SUMS = ("add", "sub", "mul", "neg")


def simplify(root: Expr, facts: Facts) -> Expr:
    done = facts.simplified
    if root.serial in done:
        return done[root.serial]
    if not root.args:
        return _plain(root)

    def operands(expr: Expr) -> list[Expr]:
        return [x for x in _parts(expr) if x.args and x.serial not in done]

    for expr in walk.postorder([root], operands):
        if _is_sum(expr):
            result = division.recombine(_with_simple_atoms(form_of(expr), done), facts).expr()
        else:
            args = [done[x.serial] if x.args else _plain(x) for x in expr.args]
            result = _simplify_node(make.rebuild(expr, args), facts)
        done[expr.serial] = result
    return done[root.serial]


def _is_sum(expr: Expr) -> bool:
    """Whether to treat `expr` as a whole. A product too large to expand is its own atom."""
    return expr.type == INDEX and expr.op in _SUMS and form_of(expr).terms.get(expr) is None


def _parts(expr: Expr) -> Iterable[Expr]:
    return form_of(expr).terms if _is_sum(expr) else expr.args


def _with_simple_atoms(form: Form, done: dict[int, Expr]) -> Form:
    for atom, coefficient in form.terms.items():
        if atom.args and done[atom.serial] is not atom:
            form = form - atom_form(atom) * coefficient + form_of(done[atom.serial]) * coefficient
    return form


def simple_form(expr: Expr, facts: Facts) -> Form:
    return form_of(simplify(expr, facts))


def proves(condition: Expr, facts: Facts) -> bool:
    return simplify(condition, facts) is TRUE


def _simplify_node(expr: Expr, facts: Facts) -> Expr:
    if expr.type == INDEX:
        return _simplify_index(expr, facts).expr() if expr.args else _plain(expr)
    if expr.op in make.COMPARISONS and expr.args[0].type == INDEX:
        return _simplify_comparison(expr, facts)
    if expr.op == "not" and (form := margin(expr.args[0])) is not None:
        return at_least_zero(-form - 1)
    if expr.op in ("and", "or") and expr.args[0] is expr.args[1]:
        return expr.args[0]
    return expr


def _plain(leaf: Expr) -> Expr:
    """Drops the dtype that users see of an index constant."""
    return (
        const(leaf.payload)
        if leaf.dtype == "int64" and leaf.op == "const" and leaf.type == INDEX
        else leaf
    )


def _simplify_index(expr: Expr, facts: Facts) -> Form:
    op = expr.op
    if op in _SUMS:
        return division.recombine(form_of(expr), facts)
    if op == "cast":
        return form_of(exact(expr.args[0], facts))
    if op == "abs":
        return _extremum("max", form_of(expr.args[0]), -form_of(expr.args[0]), facts)
    if len(expr.args) != 2 or type(expr) is not Expr:
        return form_of(expr)
    a, b = form_of(expr.args[0]), form_of(expr.args[1])
    if op in ("truncdiv", "truncmod") and facts.nonnegative(a) and facts.nonnegative(b):
        op = op.replace("trunc", "floor")
    elif op == "bit_and" and b.value is not None and (b.value + 1).bit_count() == 1 and b.value > 0:
        op, b = "floormod", b + 1
    elif op in ("shift_left", "shift_right") and b.value is not None and 0 <= b.value < 63:
        if op == "shift_left":
            return a * (1 << b.value)
        op, b = "floordiv", Form(None, 1 << b.value)
    if op == "floordiv":
        return division.floordiv(a, b, facts)
    if op == "floormod":
        return division.floormod(a, b, facts)
    if op in ("min", "max"):
        return _extremum(op, a, b, facts)
    return form_of(make.apply(op, *expr.args))


def _extremum(op: str, a: Form, b: Form, facts: Facts) -> Form:
    if facts.nonnegative(b - a):
        return a if op == "min" else b
    if facts.nonnegative(a - b):
        return b if op == "min" else a
    return form_of(make.apply(op, a.expr(), b.expr()))


def minimum(a: Form, b: Form, facts: Facts) -> Form:
    return _extremum("min", a, b, facts)


def maximum(a: Form, b: Form, facts: Facts) -> Form:
    return _extremum("max", a, b, facts)


def _simplify_comparison(expr: Expr, facts: Facts) -> Expr:
    if (form := exact_margin(expr)) is not None:
        if facts.nonnegative(form):
            return TRUE
        if facts.nonnegative(-form - 1):
            return FALSE
        return expr if margin(expr) is None else at_least_zero(tightened(form))
    difference = form_of(expr.args[0]) - form_of(expr.args[1])
    if facts.nonnegative(difference) and facts.nonnegative(-difference):
        return TRUE if expr.op == "eq" else FALSE
    divisor = math.gcd(*difference.terms.values()) or 1
    apart = facts.nonnegative(difference - 1) or facts.nonnegative(-difference - 1)
    if apart or difference.constant % divisor:
        return FALSE if expr.op == "eq" else TRUE
    return expr


def exact(value: Expr, facts: Facts) -> Expr:
    """An integer as an index, with the arithmetic that provably does not wrap made exact."""
    opaque = make.cast(value, INDEX)
    if value.type in (INDEX, "bool", "uint64") or value.height > DEEPEST_ATOM // 4:
        return opaque
    amount = integer(value.args[-1]) if len(value.args) == 2 else None
    if value.op == "cast" and dtypes.is_integer(value.args[0].type):
        result = exact(value.args[0], facts)
    elif value.op == "select":
        result = make.select(value.args[0], *(exact(arg, facts) for arg in value.args[1:]))
    elif value.op in (*_SUMS, "min", "max", "floordiv", "floormod", "abs", "bit_and") or (
        value.op == "shift_right" and amount is not None and amount >= 0
    ):
        exact_node = make.apply(value.op, *(exact(arg, facts) for arg in value.args))
        result = _simplify_node(exact_node, facts)
    else:
        return opaque
    low, high = facts.limits(form_of(result))
    least, greatest = dtypes.integer_range(value.type)
    return result if least <= low and high <= greatest else opaque


def assume(facts: Facts, condition: Expr, truth: bool = True) -> Facts:
    """`facts`, and what can be used of `condition` having this value."""
    for comparison, holds in _comparisons(simplify(condition, facts), truth):
        facts = facts.adding(_implied(comparison, holds, facts))
    return facts


def margins(facts: Facts, condition: Expr, truth: bool) -> list[Form]:
    """Forms that are at least zero if `condition` has this value."""
    found = _comparisons(simplify(condition, facts), truth)
    return [form for comparison, holds in found for form in _implied(comparison, holds, facts)]


def _comparisons(condition: Expr, truth: bool) -> Iterator[tuple[Expr, bool]]:
    """The comparisons of integers whose value follows from that of `condition`."""
    pending = [(condition, truth)]
    while pending:
        item, holds = pending.pop()
        if item.op == "not":
            pending.append((item.args[0], not holds))
        elif item.op == ("and" if holds else "or"):
            pending += [(arg, holds) for arg in item.args[::-1]]
        elif item.op in make.COMPARISONS and item.args[0].type in _FIT_AN_INDEX:
            yield item, holds


def assume_all(facts: Facts, conditions: Iterable[tuple[Expr, bool]]) -> Facts:
    for condition, truth in conditions:
        facts = assume(facts, condition, truth)
    return facts


def _implied(comparison: Expr, holds: bool, facts: Facts) -> list[Form]:
    a, b = (form_of(exact(arg, facts)) for arg in comparison.args)
    if comparison.op in ("lt", "le"):
        form = b - a - (comparison.op == "lt")
        return [form if holds else -form - 1]
    if holds == (comparison.op == "eq"):
        return [a - b, b - a]
    # An excluded value narrows a range only at its end.
    return [form - 1 for form in (a - b, b - a) if facts.nonnegative(form)]
