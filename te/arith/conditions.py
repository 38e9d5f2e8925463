"""What a condition on indices says of a whole tile."""

from te.arith.form import at_least_zero, form_of, margin
from te.arith.interval import Relaxer
from te.arith.simplify import simplify
from te.dtypes import INDEX
from te.ir import make
from te.ir.expr import TRUE, Expr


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
    form = form if truth else -form - 1
    for atom in form.terms:  # as in `abs(i - j) < width`
        if atom.op == "abs" and form.terms[atom] < 0:
            rest, inner = form.without(atom), form_of(atom.args[0]) * form.terms[atom]
            both = make.all_of([at_least_zero(rest + inner), at_least_zero(rest - inner)])
            return somewhere(both, relaxer)
    high = relaxer.of(form).high
    return TRUE if high is None else simplify(at_least_zero(high), relaxer.facts)
