"""What to do about a read that cannot be proved to stay inside its tensor.

If it provably goes outside, that is an error now. If the sizes alone decide, the kernel checks
them before it starts. Otherwise it checks the index each time.
"""

import itertools
import math
from collections.abc import Iterator, Mapping

from te.arith.facts import Facts
from te.arith.form import Form, form_of
from te.arith.simplify import simplify
from te.errors import BoundsError
from te.ir import make, walk
from te.ir.expr import FALSE, TRUE, Const, Expr, Failure, IterVar, Range, Var, escaped
from te.tensor import Operation, Requirement, ScanOp, Tensor

_MOST_SAMPLES = 256


def out_of_range(reader: Operation, tensor: Tensor, dimension: int, scan: ScanOp | None) -> Failure:
    """The error for a read. Its values are the index and the limit."""
    who, name = escaped(reader.name), escaped(tensor.name)
    indices = ", ".join("{0}" if n == dimension else ":" for n in range(tensor.ndim))
    reason = f"axis {dimension} of {name} has size {{1}}"
    if scan is not None:
        time = escaped(scan.scan_axis.name)
        reason = f"at step {{1}} of the time axis {time} only the steps before it exist"
    return Failure("bounds", f"{who} reads {name}[{indices}], but {reason}.")


def settle(
    way: walk.Reached,
    index: Form,
    limit: Expr,
    failure: Failure,
    scope: Mapping[IterVar, Range],
    facts: Facts,
) -> list[Requirement] | None:
    """Conditions on sizes that hold just if the read is safe, or None if there are none."""
    if not way.complete:
        return None
    requirements = None if way.path else _from_extremes(index, limit, failure, scope, facts)
    for item in requirements or ():
        if item.condition is FALSE and all(isinstance(value, Const) for value in item.values):
            raise BoundsError(failure.message.format(*item.values))
    if requirements is None:
        for values in _samples(way, index.expr(), limit, scope):
            if not 0 <= values[0] < values[1]:
                raise BoundsError(failure.message.format(*values))
    return requirements


def _from_extremes(
    index: Form, limit: Expr, failure: Failure, scope: Mapping[IterVar, Range], facts: Facts
) -> list[Requirement] | None:
    """A linear index over a box takes its least and greatest values at corners."""
    bounds = [x for pair in scope.values() for x in pair]
    if any(x.reads_memory for x in (index.expr(), *bounds)):
        return None
    if any(not bounds.extent.variables.isdisjoint(scope) for bounds in scope.values()):
        return None
    runs = make.all_of(make.lt(0, bounds.extent) for bounds in scope.values())
    requirements = []
    for slack in (index, form_of(limit) - 1 - index):
        values = [index.expr(), limit]
        for axis, (begin, extent) in list(scope.items())[::-1]:
            slope = slack.slope(axis)
            if slope is None:
                return None
            corner: dict[Var, Expr] = {
                axis: begin if slope >= 0 else make.sub(make.add(begin, extent), 1)
            }
            slack = form_of(walk.substitute(slack.expr(), corner))
            values = [walk.substitute(value, corner) for value in values]
        safe = simplify(make.any_of([make.negate(runs), make.le(0, slack.expr())]), facts)
        if safe is not TRUE:
            requirements.append(
                Requirement(safe, failure, tuple(simplify(v, facts) for v in values))
            )
    return requirements


def _samples(
    way: walk.Reached, index: Expr, limit: Expr, scope: Mapping[IterVar, Range]
) -> Iterator[list[int]]:
    """The index and the limit at some points where the read happens, if sizes are fixed."""
    taken = make.all_of(c if truth else make.negate(c) for c, truth in way.path)
    exprs = [taken, index, limit, *(x for pair in scope.values() for x in pair)]
    if any(x.reads_memory or x.variables - scope.keys() for x in exprs):
        return
    matter = frozenset().union(*(x.variables for x in exprs))
    each = max(1, int(math.pow(_MOST_SAMPLES, 1 / max(len(matter), 1))) // 2)

    def points(axes: list[IterVar], point: dict[Var, int]) -> Iterator[dict[Var, int]]:
        if not axes:
            yield point
            return
        begin, extent = walk.evaluate(scope[axes[0]], point)
        values = range(begin, begin + extent)
        ends = dict.fromkeys([*values[:each], *values[-each:]]) if axes[0] in matter else values[:1]
        for value in ends:
            yield from points(axes[1:], point | {axes[0]: value})

    for point in itertools.islice(points(list(scope), {}), 2 * _MOST_SAMPLES):
        happens, *values = walk.evaluate([taken, index, limit], point)
        if happens:
            yield values
