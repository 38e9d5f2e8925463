"""Solves a term's index equations: which points of its stage read a given element?

    A[2 * y + r] for y < 8, r < 3    ->    element 2 * q + p is read at r = p + 2 * t, y = q - t,
                                           for those t < 2 that keep r and y in range

Each step replaces unknowns in a way that keeps the solutions one to one. The unknowns that are left
become the axes of a sum. Ranges are not enforced on the way, and stay as conditions.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from te.arith import divmod as division
from te.arith.facts import exact_quotient
from te.arith.form import Form, atom_form, form_of
from te.autodiff.system import DIVISIONS, Equation, Linear, Solution, System, combination
from te.autodiff.terms import Term
from te.declare import spatial_axis
from te.dtypes import INDEX
from te.ir import make, walk
from te.ir.expr import IterVar, Var, read

_SYMBOLIC, _LOADED = 1000, 10**9  # what such extents count as, when one unknown must go


def solve(term: Term, prefix: Sequence[IterVar], element: Sequence[IterVar]) -> Solution | None:
    """None if some points could only be found by trying all."""
    if any(index.reads_memory for index in term.place.args):
        return None
    return _Solver(term, prefix, element).run()


def by_search(term: Term) -> Term:
    """The same term, in which an element tests every point for the indices that are not plain."""
    scope, indices, adjoint = dict(term.scope), list(term.place.args), term.adjoint
    for n, (index, extent) in enumerate(zip(indices, term.place.tensor.shape, strict=True)):
        if not isinstance(index, Var):
            indices[n] = axis = spatial_axis(f"i{n}", extent)
            scope[axis] = axis.bounds
            # The guards now bound the axis. As two inequalities, the test is left unsolved.
            guard = [walk.replace(test, {index.serial: axis}) for test in adjoint.guard]
            adjoint = adjoint._replace(guard=(*guard, make.le(axis, index), make.le(index, axis)))
    return Term(scope, read(term.place.tensor, indices), adjoint, term.stage)


class _Solver(System):
    names_left = 0

    def run(self) -> Solution | None:
        term, found = self.term, self.found
        for axis, (begin, extent) in term.scope.items():
            found.conditions += make.conjuncts(make.within(axis, begin, make.add(begin, extent)))
            begin, extent = (walk.substitute(x, found.values) for x in (begin, extent))
            if begin.reads_memory:
                found.values[axis] = self.unknown(axis.name, None)
            else:
                found.values[axis] = make.add(begin, self.unknown(axis.name, self.largest(extent)))
        found.conditions += term.adjoint.guard
        self.equations += [Equation(form, True) for form in self.index_equations()]
        for test in term.adjoint.guard:
            if test.op == "eq" and test.args[0].type == INDEX and not test.reads_memory:
                self.equations.append(Equation(self.form(make.sub(*test.args)), False))
        for var in [var for var, extent in found.free.items() if extent and extent.value == 1]:
            self.replace(var, Form())
        # Solving may bring new divisions in, and naming those too might never end.
        self.names_left = 1 + sum(len(self.divisions(each.form)) for each in self.equations)
        while self.equations:
            if not self.step():
                return None
        is_ragged = any(bound.reads_memory for pair in term.scope.values() for bound in pair)
        return None if is_ragged and found.free else found

    def index_equations(self) -> Iterator[Form]:
        """Dimensions that hold the digits of one number, as after a reshape, are one equation."""
        pairs = zip(self.term.place.args, self.element, strict=True)
        pending = [(self.form(index), axis) for index, axis in pairs]
        while pending:
            index, axis = pending.pop(0)
            best = flat = index, atom_form(axis)
            taken = 0
            for count, (inner, own) in enumerate(pending if self.divisions(index) else (), 1):
                size = form_of(own.bounds.extent)
                flat = self.form((flat[0] * size + inner).expr()), flat[1] * size + atom_form(own)
                if not self.divisions(flat[0]):
                    best, taken = flat, count
                    break
            del pending[:taken]
            yield best[0] - best[1]

    def step(self) -> bool:
        """Makes progress on the simplest equation."""
        free = self.found.free
        self.equations.sort(
            key=lambda x: (bool(self.divisions(x.form)), len(x.form.variables & free.keys()))
        )
        form, is_index = self.equations.pop(0)
        if form.variables.isdisjoint(free):
            self.found.conditions.append(make.eq(form.expr(), 0))
            return True
        if self.name_quotient(form, is_index):
            return True
        equation = self.linear(form)
        is_pure = equation.right.variables.isdisjoint(free)
        if is_pure and (self.divide(equation, is_index) or self.split(equation, is_index)):
            return True
        if self.eliminate(equation) or not is_index:
            return True
        if any(other.is_index for other in self.equations):
            return self.postpone(form)
        return False

    def postpone(self, form: Form) -> bool:
        """The other equations may settle the unknowns that this one has tangled."""
        while self.equations:
            if not self.step():
                return False
        form = self.form(form.expr())
        self.equations.append(Equation(form, True))
        return self.step()

    def name_quotient(self, form: Form, is_index: bool) -> bool:
        """Replaces `x // d` and `x % d` by new unknowns, with `x == quotient * d + remainder`."""
        for atom in self.divisions(form)[: min(self.names_left, 1)]:
            self.names_left -= 1
            numerator, divisor = map(form_of, atom.args)
            bounds = self.relaxer().of(division.floordiv(numerator, divisor, self.facts))
            is_bounded = all(self.found.free.get(x, 0) is not None for x in numerator.variables)
            if bounds.low is None or bounds.high is None or not is_bounded:
                return False
            extent = self.form((bounds.high - bounds.low + 1).expr())
            quotient = atom_form(self.unknown("quotient", extent)) + bounds.low
            remainder = self.unknown("remainder", divisor)
            self.found.conditions += make.conjuncts(make.within(remainder, 0, atom.args[1]))
            named = {
                make.apply(op, *atom.args).serial: value
                for op, value in zip(DIVISIONS, (quotient.expr(), remainder), strict=True)
            }
            self.equations = [
                Equation(form_of(walk.replace(each.form.expr(), named)), each.is_index)
                for each in [*self.equations, Equation(form, is_index)]
            ]
            self.equations.append(
                Equation(quotient * divisor + atom_form(remainder) - numerator, True)
            )
            return True
        return False

    def divide(self, equation: Linear, is_index: bool) -> bool:
        """By a factor of all the coefficients."""
        coefficients, right = equation
        for divisor in self.divisors(coefficients):
            if len(quotients := _multiples(coefficients, divisor)) == len(coefficients):
                if divisor.value and (axis := self.target_of(right)) is not None:
                    self.by_phases(axis, divisor.value, -right.constant * right.terms[axis])
                    right = self.form(right.expr())
                remainder = division.floormod(right, divisor, self.facts)
                self.found.conditions.append(make.eq(remainder.expr(), 0))
                whole = division.floordiv(right, divisor, self.facts)
                self.equations.append(Equation(combination(quotients) - whole, is_index))
                return True
        return False

    def divisors(self, coefficients: dict[Var, Form]) -> list[Form]:
        sizes = [x * self.sign(x) for x in coefficients.values()]
        numbers = sorted(math.gcd(x.constant, *x.terms.values()) for x in sizes)
        common = [Form(None, math.gcd(*numbers[n:])) for n in range(len(numbers))]
        return [x for x in (*sizes, *common) if x.value != 1]

    def split(self, equation: Linear, is_index: bool) -> bool:
        """Into the high digits and the low, if the low cannot carry."""
        coefficients, right = equation
        for divisor in self.divisors(coefficients):
            high = _multiples(coefficients, divisor)
            low = {var: x for var, x in coefficients.items() if var not in high}
            least, span = Form(), Form()
            for var, coefficient in low.items():
                if (extent := self.found.free[var]) is None:
                    break
                least += (extent - 1) * coefficient * (self.sign(coefficient) < 0)
                span += (extent - 1) * coefficient * self.sign(coefficient)
            else:
                if high and low and self.facts.nonnegative(divisor - 1 - span):
                    parts = [
                        combination(high) - division.floordiv(right - least, divisor, self.facts),
                        combination(low)
                        - least
                        - division.floormod(right - least, divisor, self.facts),
                    ]
                    self.equations += [Equation(part, is_index) for part in parts]
                    return True
        return False

    def eliminate(self, equation: Linear, chosen: Var | None = None) -> bool:
        """Solves for the unknown with the most values, so that the fewest are left to sum over."""
        coefficients, right = equation
        by_size = sorted(
            coefficients,
            key=lambda var: (var is not chosen, -self.size(var), self.size_of(coefficients[var])),
        )
        if not by_size:
            return False
        pivot, *others = by_size
        step = abs(coefficients[pivot].value or 0)
        if step > 1 and (merged := self.merged(equation, others)):
            return self.eliminate(merged, pivot)
        if step != 1 and (axis := self.target_of(right)) is not None and step:
            self.by_phases(axis, step, None)
            right = self.form(right.expr())
        rest = right - combination({var: coefficients[var] for var in others})
        for var in others if step > 1 else ():
            scale, extent = coefficients[var].value, self.found.free[var]
            if scale and scale % step and extent is not None:
                # Only every `period`th value of `var` leaves a multiple of the step.
                shared = math.gcd(scale, step)
                period, without = step // shared, rest + atom_form(var) * scale
                inverse = pow(scale // shared, -1, period)
                first = division.floordiv(without, shared, self.facts) * inverse
                turn = self.unknown(
                    var.name, division.floordiv(extent + period - 1, period, self.facts)
                )
                self.replace(
                    var, division.floormod(first, period, self.facts) + atom_form(turn) * period
                )
                self.found.conditions.append(make.eq(make.floormod(without.expr(), shared), 0))
                rest = self.form(rest.expr())
                break
        else:
            self.found.conditions.append(
                make.eq(make.floormod(rest.expr(), coefficients[pivot].expr()), 0)
            )
        self.replace(pivot, division.floordiv(rest, coefficients[pivot], self.facts))
        return True

    def merged(self, equation: Linear, unknowns: Sequence[Var]) -> Linear | None:
        """With one unknown for two that are its digits, so that a period thins both out."""
        coefficients = dict(equation.coefficients)
        for high, low in itertools.permutations(unknowns, 2):
            outer, inner = coefficients[high].value, coefficients[low].value
            count, base = self.found.free[high], self.found.free[low]
            if not (outer and inner and count and base and base.value):
                continue
            if abs(outer) == abs(inner) * base.value:
                both = self.unknown(high.name, count * base)
                digit = division.floormod(atom_form(both), base, self.facts)
                shift = (base - 1) * (outer * inner < 0)  # opposite signs count it down
                self.replace(high, division.floordiv(atom_form(both), base, self.facts))
                self.replace(low, shift - digit if outer * inner < 0 else digit)
                del coefficients[high], coefficients[low]
                coefficients[both] = Form(None, outer // base.value)
                return Linear(coefficients, equation.right - shift * inner)
        return None

    def size(self, var: Var) -> int:
        extent = self.found.free[var]
        return _LOADED if extent is None else self.size_of(extent)

    def size_of(self, form: Form) -> int:
        return _SYMBOLIC if form.value is None else abs(form.value)


def _multiples(coefficients: dict[Var, Form], divisor: Form) -> dict[Var, Form]:
    """The quotients of those that `divisor` divides."""
    found = {}
    for var, form in coefficients.items():
        if divisor.value:
            quotient: Form | None = division._multiples(form, divisor.value)[0]
        else:
            quotient = exact_quotient(form, divisor)
        if quotient is not None and (form - quotient * divisor).value == 0:
            found[var] = quotient
    return found
