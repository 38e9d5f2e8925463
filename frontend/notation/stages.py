"""Makes the compute of a statement whose ranges are known."""

from typing import Any

from te import functions, operators, reduction
from te.declare import compute
from te.frontend.notation.expressions import Scope
from te.frontend.notation.ranges import Ranges
from te.frontend.notation.syntax import Statement
from te.ir import make, walk
from te.ir.expr import Expr, IterVar, Var
from te.tensor import Tensor, topological

_REDUCERS = {
    "+=": reduction.sum,
    "-=": reduction.sum,
    "max=": reduction.max,
    "min=": reduction.min,
    "*=": reduction.comm_reducer(lambda a, b: a * b, lambda t: functions.const(1, t), "prod"),
    "|=": reduction.comm_reducer(lambda a, b: a | b, lambda t: functions.const(0, t), "any"),
    "&=": reduction.comm_reducer(lambda a, b: a & b, lambda t: ~functions.const(0, t), "all"),
}


def make_stage(statement: Statement, scope: Scope, ranges: Ranges) -> Tensor:
    """The statement's tensor. If `scope` has one of its name, that is the starting value."""
    if error := ranges.ambiguity():
        raise error
    text, earlier = scope.text, scope.names.get(statement.name)
    plain = {axis: name for name, axis in ranges.axes.items()}

    def body(*axes: IterVar) -> Any:
        indices = _add_reduce_axes(ranges, {name: axes[n] for n, name in plain.items()})
        inside = scope.adding(indices)
        value = inside.value(statement.value)
        where = make.all_of([inside.condition(x) for x in statement.conditions])
        subscripts = enumerate(statement.subscripts)
        at = {axes[n]: inside.index(node) for n, node in subscripts if n not in plain}
        start = earlier(*axes) if isinstance(earlier, Tensor) else None
        with text.blaming(statement.value):
            if statement.operator != "=":
                over = [axis for axis in indices.values() if axis.reduces]
                return _reduce(statement.operator, value, start, axis=over, where=where, at=at)
            if not (at or statement.conditions):
                return operators.as_value(value)
            landings = (
                reduction.lands_at(*pair, f"A value of {statement.name}") for pair in at.items()
            )
            if start is None:
                start = functions.const(0, operators.as_expr(value).dtype)
            return operators.select(make.all_of([where, *landings]), value, start)

    names = [plain.get(n, f"ax{n}") for n in range(len(ranges.shape))]
    result: Tensor = compute(ranges.shape, body, statement.name, varargs_names=names)
    result.op.requirements = tuple(ranges.requirements)
    return result


def _add_reduce_axes(ranges: Ranges, spatial: dict[str, IterVar]) -> dict[str, IterVar]:
    """They are in the order of the text, but each comes after those in its range."""

    def needs(name: str) -> list[str]:
        span = ranges.spans[name]
        used = span.begin.variables | span.end.variables
        return [x for x in ranges.reduced if ranges.variables[x] in used]

    axes = dict(spatial)
    for name in topological(ranges.reduced, needs):
        known: dict[Var, Expr] = {ranges.variables[x]: axis for x, axis in axes.items()}
        span = ranges.spans[name]
        bounds = [walk.substitute(x.expr(), known) for x in (span.begin, span.end)]
        axes[name] = reduction.reduce_axis(bounds, name)
    return axes


def _reduce(operator: str, term: Any, start: Expr | None, **keywords: Any) -> Any:
    if start is not None:
        term = operators.cast(term, operators.unify([term, start])[1])
    term = operators.as_value(term)
    if operator in ("+=", "-=") and term.dtype == "bool":  # it counts, as in Python
        term = operators.cast(term, "int32")
    return _REDUCERS[operator](-term if operator == "-=" else term, init=start, **keywords)
