"""Storage layouts: an index map, its inverse and the shape that it fills."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from te import operators
from te.arith import divmod as division
from te.arith.facts import Facts
from te.arith.form import Form, atom_form, form_of
from te.arith.interval import Relaxer
from te.arith.simplify import simplify
from te.declare import index_names, spatial_axis
from te.errors import DefinitionError, ScheduleError
from te.ir import make, walk
from te.ir.expr import ONE, ZERO, Expr, IterVar, Var, integer
from te.ir.operand import tracing


@dataclass(frozen=True, eq=False)
class Layout:
    logical: tuple[IterVar, ...]  # the parameters of the map
    forward: tuple[Expr, ...]  # where an element is stored, in terms of `logical`
    axes: tuple[IterVar, ...]  # the new axes
    inverse: tuple[Expr, ...]  # which element that is, in terms of `axes`

    def physical(self, indices: Sequence[Expr]) -> list[Expr]:
        values: dict[Var, Expr] = dict(zip(self.logical, indices, strict=True))
        return [walk.substitute(expr, values) for expr in self.forward]

    def then(self, second: Layout) -> Layout:
        values: dict[Var, Expr] = dict(zip(self.axes, second.inverse, strict=True))
        inverse = tuple(walk.substitute(expr, values) for expr in self.inverse)
        return Layout(self.logical, tuple(second.physical(self.forward)), second.axes, inverse)


def make_layout(function: Callable[..., Any], shape: Sequence[Expr], call: str) -> Layout:
    try:
        logical = tuple(map(spatial_axis, index_names(function, len(shape), "The map"), shape))
        with tracing():
            result = function(*logical)
        listed = result if isinstance(result, tuple | list) else [result]
        mapped = [operators.as_index(item, "An index of the map") for item in listed]
    except DefinitionError as error:
        raise ScheduleError(f"{call}: {error}") from None
    # The map is simplified without the extents, so a tensor smaller than a tile keeps its axes.
    signs = Facts().adding(atom_form(axis) for axis in logical)
    facts, relaxer = signs, Relaxer({}, signs)
    for axis in logical:
        facts = facts.bind(axis, ZERO, ONE if axis.bounds.extent is ZERO else axis.bounds.extent)
        relaxer.relax(axis, *axis.bounds)
    forward = tuple(simplify(expr, signs) for expr in mapped)
    axes = []
    for position, expr in enumerate(forward):
        high = relaxer.of(form_of(expr)).high
        foreign = any(isinstance(v, IterVar) for v in expr.variables - frozenset(logical))
        if expr.reads_memory or foreign or high is None or not facts.nonnegative(form_of(expr)):
            raise ScheduleError(
                f"{call}: {expr} must depend on the indices alone, and not be negative."
            )
        name = expr.name if isinstance(expr, Var) else f"ax{position}"
        axes.append(spatial_axis(name, simplify(make.maximum((high + 1).expr(), 0), facts)))
    known = _invert(list(zip(map(form_of, forward), axes, strict=True)), logical, facts, signs)
    for axis in logical:
        if axis not in known:
            raise ScheduleError(
                f"{call}: {axis.name} cannot be recovered from {forward}, so "
                "two elements might share a place. Use maps that split, fuse, shift and permute "
                "indices, such as lambda i, j: (j // 16, i, j % 16)."
            )
    return Layout(logical, forward, tuple(axes), tuple(known[axis] for axis in logical))


def _invert(
    equations: list[tuple[Form, Expr]], logical: Sequence[IterVar], facts: Facts, signs: Facts
) -> dict[Expr, Expr]:
    """Solves `form == value` for the atoms of the forms, and then for what those are made of."""
    known: dict[Expr, Expr] = {}
    unknowns = frozenset(logical)
    expanded: set[Expr] = set()
    progress = True
    while progress:
        before = len(known) + len(expanded)
        for form, value in equations:
            known |= _digits(form, value, known, unknowns, facts)
        # A remainder and its quotient together give the number that was divided.
        for atom in [a for a in known if a.op == "floormod" and a not in expanded]:
            divided, divisor = map(form_of, atom.args)
            quotients = (division.floordiv(divided, divisor, f) for f in (signs, facts))
            values = (_value(quotient, known, equations, unknowns) for quotient in quotients)
            found = next((value for value in values if value is not None), None)
            if found is not None and facts.nonnegative(divisor - 1):
                equations.append((divided, make.add(make.mul(found, atom.args[1]), known[atom])))
                expanded.add(atom)
        progress = len(known) + len(expanded) > before
    for axis in logical:
        if axis not in known and integer(axis.bounds.extent) in (0, 1):
            known[axis] = ZERO
    return known


def _value(
    form: Form,
    known: dict[Expr, Expr],
    equations: list[tuple[Form, Expr]],
    unknowns: frozenset[Var],
) -> Expr | None:
    for other, value in equations:
        if (shift := (form - other).value) is not None:
            return make.add(value, shift)
    value = walk.replace(form.expr(), {atom.serial: x for atom, x in known.items()})
    return value if value.variables.isdisjoint(unknowns) else None


def _digits(
    form: Form, value: Expr, known: dict[Expr, Expr], unknowns: frozenset[Var], facts: Facts
) -> dict[Expr, Expr]:
    """Reads the unknown atoms of `form` off `value`, if they are like the digits of a number."""
    rest, digits = make.sub(value, form.constant), []
    for atom, coefficient in form.terms.items():
        found = _value(atom_form(atom), known, [], unknowns)
        if found is None:
            digits.append((abs(coefficient), coefficient > 0, atom))
        else:
            rest = make.sub(rest, make.mul(found, coefficient))
    digits.sort(key=lambda digit: digit[0])
    if len(digits) == 1:
        weight, positive, atom = digits[0]
        return {atom: make.floordiv(rest, weight if positive else -weight)}
    reach, origins = 0.0, []
    for weight, positive, atom in digits:
        low, high = facts.limits(atom_form(atom))
        origin = low if positive else high
        if weight <= reach or math.isinf(origin):
            return {}
        reach += weight * (high - low)
        origins.append(int(origin))
        rest = make.sub(rest, int(origin) * (weight if positive else -weight))
    solved = {}
    for (weight, positive, atom), start in zip(digits[::-1], origins[::-1], strict=True):
        digit = make.floordiv(rest, weight)
        solved[atom] = make.add(digit, start) if positive else make.sub(start, digit)
        rest = make.floormod(rest, weight)
    return solved
