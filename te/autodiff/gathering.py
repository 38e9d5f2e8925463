"""A term whose indices are solved, as the sum that each element of the adjoint takes."""

import math
from collections.abc import Container, Sequence

from te import dtypes, functions
from te import reduction as reducers
from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.interval import Relaxer
from te.arith.simplify import assume, maximum, simplify
from te.autodiff.chain import Adjoint
from te.autodiff.system import Solution, size_facts
from te.autodiff.terms import Term, is_whole_read, stored
from te.declare import spatial_axis
from te.ir import make, walk
from te.ir.expr import FALSE, TRUE, ZERO, Const, Expr, IterVar, Read, Var, const, read
from te.tensor import GradientRule


def gathered(
    name: str,
    term: Term,
    solution: Solution,
    prefix: Sequence[IterVar],
    ordered: Sequence[IterVar],
    may_pad: bool,
) -> tuple[Expr, bool]:
    """What the term adds to the element, and whether that has a reduction in it.

    A scan computes it in turn along the axes in `ordered`, so every new stage keeps those.
    """
    axes, facts = [*prefix, *solution.axes], size_facts(term, prefix)
    summed: dict[Var, IterVar] = {}
    for var, extent in solution.free.items():
        assert extent is not None
        summed[var] = reducers.reduce_axis((0, simplify(extent.expr(), facts)), var.name)
    for axis in (*axes, *summed.values()):
        facts = facts.bind(axis, ZERO, axis.bounds.extent)

    def placed(expr: Expr, facts: Facts) -> Expr:
        return simplify(walk.substitute(walk.substitute(expr, solution.values), summed), facts)

    # A condition that reads memory may do so only where the indices are in range.
    conditions, inside = [], facts
    for condition in sorted(solution.conditions, key=lambda condition: condition.reads_memory):
        if (test := placed(condition, inside)) is FALSE:
            return const(0, term.adjoint.value.type), False
        if test is not TRUE:
            conditions.append(test)
            inside = assume(inside, test)
    value = placed(term.adjoint.value, facts)
    reduces = bool(summed)
    if not reduces:
        value = Adjoint(tuple(conditions), value).expr()
    else:
        over = list(summed.values())
        exact = reducers.sum(value, over, where=make.all_of(conditions))
        padded = _with_padding(value, conditions, [*axes, *over], facts) if may_pad else None
        if pinned := _pinned(conditions, solution.axes.keys() - set(ordered)):
            value, reduces = _at_one_index(name, axes, exact, pinned), False
        elif padded is None:
            value = exact
        elif sum(not _is_finite_constant(x) for x in _factors(value)) == 1:
            value = reducers.sum(padded, over)
        else:
            fast = reducers.sum(padded, over, where=_has_tap(value, conditions, solution, over))
            value, reduces = _repaired(name, axes, fast, exact), False
    if all(axis is index for axis, index in solution.axes.items()):
        return value, reduces
    if not (isinstance(value, Read) and is_whole_read(value, axes)):
        value = stored(f"{name}.phases", axes, value)
    element = read(value.tensor, [*prefix, *solution.axes.values()])
    return Adjoint(tuple(solution.has_element), element).expr(), False


def _pinned(conditions: Sequence[Expr], axes: Container[Var]) -> dict[Var, Expr]:
    """The axes for which the conditions hold at one index only, as after a read of `A[0, j]`."""
    found: dict[Var, Expr] = {}
    for test in conditions:
        moving = [var for var in test.variables if isinstance(var, IterVar)]
        if test.op == "eq" and not test.reads_memory and len(moving) == 1 and moving[0] in axes:
            (axis,), form = moving, form_of(make.sub(*test.args))
            index = form_of(axis) - form * form.terms.get(axis, 0)
            if axis not in index.variables:
                found[axis] = index.expr()
    return found


def _at_one_index(name: str, axes: Sequence[IterVar], total: Expr, at: dict[Var, Expr]) -> Expr:
    """`total`, as a stage without the pinned axes, so that no other element runs its loops."""
    pinned = [axis for axis in axes if axis in at]
    exists = tuple(make.within(at[axis], 0, axis.bounds.extent) for axis in pinned)
    value = simplify(Adjoint(exists, walk.substitute(total, at)).expr(), Facts())
    element = stored(f"{name}.sum", [axis for axis in axes if axis not in at], value)
    return Adjoint(tuple(make.eq(axis, at[axis]) for axis in pinned), element).expr()


def _factors(value: Expr) -> list[Expr]:
    nodes = walk.postorder([value], lambda x: x.args if x.op in ("mul", "cast", "neg") else ())
    return [x for x in nodes if x.op not in ("mul", "cast", "neg")]


def _is_finite_constant(value: Expr) -> bool:
    return isinstance(value, Const) and math.isfinite(value.value)


def _has_tap(
    value: Expr, conditions: Sequence[Expr], solution: Solution, over: Sequence[IterVar]
) -> Expr:
    """Skips the taps that a phase of a stride lacks, but in 16 bits: tensor cores take no test."""
    if any(isinstance(x, Read) and dtypes.BITS[x.type] <= 16 for x in _factors(value)):
        return TRUE
    phases = {axis for axis, index in solution.axes.items() if index.op == "floormod"}
    tests = (x for x in conditions if x.variables & phases and x.variables <= {*phases, *over})
    return make.all_of(x for x in tests if not x.reads_memory)


def _repaired(name: str, axes: Sequence[IterVar], padded: Expr, exact: Expr) -> Read:
    """`padded`, except where it is NaN: a zero of the padding may have met an infinity there."""
    fast, definition = stored(f"{name}.sum", axes, padded), stored(name, axes, exact).tensor
    result = stored(name, axes, make.apply("select", functions.isnan(fast), exact, fast))
    sources = definition.op.input_tensors
    result.tensor.op.gradient_rule = GradientRule(
        (definition, *sources), lambda head: [head, *(None for _ in sources)]
    )
    return result


def _with_padding(
    value: Expr, conditions: list[Expr], axes: Sequence[IterVar], facts: Facts
) -> Expr | None:
    """Trades the conditions on a product of reads for zeros around its factors, if it can.

    The gradient of a convolution is then a convolution, with nothing to test in its inner loops.
    """
    reads = [x for x in _factors(value) if x.reads_memory]
    if not conditions or not all(isinstance(x, Read) for x in reads):
        return None
    relaxer, in_range = Relaxer({}, facts), facts
    for axis in axes:
        relaxer.relax(axis, *axis.bounds)
    padded: dict[int, Expr] = {}
    for factor in reads:
        assert isinstance(factor, Read)
        for index, extent in zip(factor.args, factor.tensor.shape, strict=True):
            in_range = assume(in_range, make.within(index, 0, extent))
    if any(simplify(test, in_range) is not TRUE for test in conditions):
        return None
    for factor in reads:
        assert isinstance(factor, Read)
        if (found := _padded(factor, relaxer, facts)) is None:
            return None
        padded[factor.serial] = found
    return walk.replace(value, padded)


def _padded(factor: Read, relaxer: Relaxer, facts: Facts) -> Expr | None:
    axes, indices, sources, tests = [], [], [], []
    for n, (index, extent) in enumerate(zip(factor.args, factor.tensor.shape, strict=True)):
        before, size = form_of(ZERO), form_of(extent)
        if simplify(make.within(index, 0, extent), facts) is not TRUE:
            bounds = relaxer.of(form_of(index))
            if index.reads_memory or bounds.low is None or bounds.high is None:
                return None
            before = maximum(-bounds.low, before, Facts())
            size = before + maximum(bounds.high + 1, size, Facts())
        axes.append(spatial_axis(f"i{n}", simplify(size.expr(), Facts())))
        indices.append((form_of(index) + before).expr())
        sources.append((form_of(axes[-1]) - before).expr())
        tests += [make.le(0, sources[-1])] * (before.value != 0)
        tests += [make.lt(sources[-1], extent)] * ((size - before - form_of(extent)).value != 0)
    if not tests:
        return factor
    inside = Adjoint(tuple(tests), read(factor.tensor, sources)).expr()
    return read(stored(f"{factor.tensor.name}.padded", axes, inside).tensor, indices)
