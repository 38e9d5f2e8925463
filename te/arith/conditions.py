"""What a condition on indices says of a whole tile."""

from te.arith.form import Form, at_least_zero, form_of, margin
from te.arith.interval import Relaxer
from te.arith.simplify import simplify
from te.dtypes import INDEX
from te.ir import make
from te.ir.expr import TRUE, Expr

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
