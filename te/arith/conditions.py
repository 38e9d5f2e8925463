"""What a condition on indices says of a whole tile."""

from collections.abc import Iterable, Iterator

from te.arith.form import Form, at_least_zero, form_of, margin
from te.arith.interval import Relaxer
from te.arith.simplify import simplify
from te.dtypes import INDEX
from te.ir import make, walk
from te.ir.expr import FALSE, TRUE, Expr, Var

_DEEPEST = 6


def somewhere(condition: Expr, relaxer: Relaxer, truth: bool = True) -> Expr:
    """A condition on the fixed variables that holds if `condition` has this value anywhere."""
    op, args = condition.op, condition.args
    if op == "not":
        return somewhere(args[0], relaxer, not truth)
    if op in ("and", "or"):
        join = make.all_of if (op == "and") == truth else make.any_of
        return join(somewhere(arg, relaxer, truth) for arg in args)
    if condition.reads_memory:
        return TRUE
    if condition.variables.isdisjoint(relaxer.ranges):
        return condition if truth else make.negate(condition)
    if op in ("eq", "ne") and args[0].type == INDEX:
        equal = make.all_of([make.le(*args), make.le(*args[::-1])])
        return somewhere(equal, relaxer, truth == (op == "eq"))
    if (form := margin(condition)) is None:
        return TRUE
    highs = (relaxer.of(part).high for part in linear_parts(form if truth else -form - 1))
    return make.all_of(simplify(at_least_zero(x), relaxer.facts) for x in highs if x is not None)


def linear_parts(form: Form) -> list[Form]:
    """Forms that are all at least zero just when `form` is, as two are for `w - abs(i - j)`."""
    for atom, weight in form.terms.items():
        if atom.op in (("abs", "max") if weight < 0 else ("min",)) and atom.height <= _DEEPEST:
            first = form_of(atom.args[0])
            second = -first if atom.op == "abs" else form_of(atom.args[1])
            return [
                y for x in (first, second) for y in linear_parts(form.without(atom) + x * weight)
            ]
    return [form]


def usual_cases(root: Expr, tile: frozenset[Var]) -> Iterator[tuple[Expr, Expr, list[Form]]]:
    """Conditions and clamps, each with its value away from the border, and the test for that."""
    for expr in walk.postorder([root]):
        if expr.op in ("min", "max") and expr.type == INDEX and not expr.reads_memory:
            moving, limit = sorted(expr.args, key=lambda x: x.variables.isdisjoint(tile))
            if limit.variables.isdisjoint(tile):
                room = form_of(moving) - form_of(limit)
                yield expr, moving, [room if expr.op == "max" else -room]
        elif expr.op == "select" and expr.type != INDEX and not expr.args[0].reads_memory:
            test, then, otherwise = expr.args
            if then.reads_memory and otherwise.reads_memory and margin(test) is not None:
                continue  # a concatenation, of which no part is the usual one
            truth = then.height >= otherwise.height
            if (forms := _enough_for(test, truth)) is not None:
                yield test, TRUE if truth else FALSE, forms


def _enough_for(test: Expr, truth: bool) -> list[Form] | None:
    """Forms that give `test` this value if none is below zero."""
    if test.op == "not":
        return _enough_for(test.args[0], not truth)
    if test.op == ("and" if truth else "or"):
        first, second = (_enough_for(x, truth) for x in test.args)
        return first and second and first + second
    if test.op == ("ne" if truth else "eq") and test.args[0].type == INDEX:
        index, end = sorted(map(form_of, test.args), key=lambda form: -len(form.terms))
        return [(index - end if end.value == 0 else end - index) - 1]
    form = margin(test)
    return None if form is None else linear_parts(form if truth else -form - 1)


def everywhere(forms: Iterable[Form], relaxer: Relaxer) -> Expr:
    """A condition on the fixed variables under which none of these is below zero anywhere."""
    lows = (relaxer.of(form).low for form in forms)
    return make.all_of(
        FALSE if x is None else simplify(at_least_zero(x), relaxer.facts) for x in lows
    )
