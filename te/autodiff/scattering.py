"""Terms with loaded indices. The gradient of a gather is a scatter, and the other way round."""

from collections.abc import Sequence

from te import reduction as reducers
from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.simplify import simplify
from te.autodiff.chain import Adjoint
from te.autodiff.terms import Term
from te.dtypes import INDEX
from te.ir import make, walk
from te.ir.expr import Expr, IterVar, Range, Var, read


def scattered(term: Term, element: Sequence[IterVar]) -> Expr:
    """What a term whose indices cannot be solved adds to `element`."""
    tests: list[Expr] = []
    picked: dict[IterVar, int] = {}
    for n, own in enumerate(element):
        if is_shift(term, n):
            index = form_of(term.place.args[n])
            axis = next(axis for axis in term.scope if axis in index.variables)
            value = ((form_of(own) - index.without(axis)) * index.terms[axis]).expr()
            tests.append(make.within(value, term.scope[axis].min, make.add(*term.scope[axis])))
            term = _with_value(term, axis, value)
        else:
            picked[own] = n
    summed: dict[Var, IterVar] = {}
    for axis, bounds in term.scope.items():
        begin, extent = (walk.substitute(x, summed) for x in bounds)
        summed[axis] = IterVar(axis.name, Range(begin, extent), IterVar.CommReduce)
    facts, who = Facts(), f"The gradient of {term.stage}"
    for axis in element:
        facts = facts.bind(axis, *axis.bounds)
    landings = [reducers.lands_at(own, term.place.args[n], who) for own, n in picked.items()]
    where = walk.substitute(make.all_of([*term.adjoint.guard, *landings]), summed)
    total: Expr = reducers.sum(
        walk.substitute(term.adjoint.value, summed), [*summed.values()], where
    )
    return Adjoint(tuple(make.conjuncts(simplify(make.all_of(tests), facts))), total).expr()


def is_shift(term: Term, dimension: int) -> bool:
    """Whether an index is one axis of the term, or its negative, plus a size."""
    index = term.place.args[dimension]
    axes = [axis for axis in term.scope if axis in index.variables]
    is_plain = len(axes) == 1 and not index.reads_memory and _is_fixed(term, axes[0])
    return is_plain and form_of(index).slope(axes[0]) in (1, -1)


def as_gather(term: Term) -> Term:
    """A scatter's term, without the axes that its indices pick."""
    for n in range(len(term.adjoint.guard)):
        guard = term.adjoint.guard
        axis, index = guard[n].args if guard[n].op == "eq" else (None, None)
        if (
            isinstance(axis, IterVar)
            and axis in term.scope
            and index is not None
            and index.type == INDEX
            and index.reads_memory
            and axis not in index.variables
            and _is_fixed(term, axis)
            and not any(axis in x.variables for pair in term.scope.values() for x in pair)
            and not any(axis in test.variables for test in guard[:n])
        ):
            inside = make.within(index, term.scope[axis].min, make.add(*term.scope[axis]))
            adjoint = term.adjoint._replace(guard=(*guard[:n], inside, *guard[n + 1 :]))
            term = _with_value(Term(term.scope, term.place, adjoint, term.stage), axis, index)
    return term


def _is_fixed(term: Term, axis: IterVar) -> bool:
    return all(not x.reads_memory and x.variables.isdisjoint(term.scope) for x in term.scope[axis])


def _with_value(term: Term, axis: IterVar, value: Expr) -> Term:
    def at(expr: Expr) -> Expr:
        return walk.substitute(expr, {axis: value})

    scope = {x: Range(*map(at, bounds)) for x, bounds in term.scope.items() if x is not axis}
    adjoint = Adjoint(tuple(map(at, term.adjoint.guard)), at(term.adjoint.value))
    return Term(scope, read(term.place.tensor, list(map(at, term.place.args))), adjoint, term.stage)
