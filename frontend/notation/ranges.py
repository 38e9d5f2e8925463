"""Infers the range of each index: the largest from 0 up that keeps every read inside its tensor.

A round solves each subscript that has one index without a range, for all values of the others:

    O[x] += I[2*x + r] * W[r]        round 1: r < R        round 2: x < (N - R) // 2 + 1
"""

import ast
import functools
from dataclasses import dataclass

from te.arith import divmod as division
from te.arith.facts import Facts
from te.arith.form import Form, atom_form, form_of
from te.arith.interval import Relaxer
from te.arith.simplify import maximum, minimum, simple_form, simplify
from te.errors import DefinitionError
from te.frontend.notation.expressions import Scope
from te.frontend.notation.syntax import Statement
from te.frontend.notation.uses import Use, Uses
from te.ir import make, walk
from te.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, Failure, Var, escaped
from te.tensor import Requirement


@dataclass(frozen=True)
class Span:
    """The half-open range of an index."""

    begin: Form
    end: Form


@dataclass(frozen=True)
class _Claim:
    """A dimension that an index runs along. Shifted reads of it may leave the index less."""

    node: ast.expr
    where: str
    size: Expr
    end: Expr


class Ranges:
    """The ranges of a statement, given what is known of the shape that it writes."""

    def __init__(self, statement: Statement, scope: Scope, shape: tuple[Expr | None, ...]) -> None:
        self._statement, self._text = statement, scope.text
        self._uses = uses = Uses(statement, scope)
        self.variables = {name: Var(name) for name in uses.indices}
        self._scope = scope.adding(self.variables)
        sizes = [use.size for use in uses.all] + [size for size in shape if size is not None]
        self._facts = Facts().adding(map(form_of, sizes))
        self._relaxer = Relaxer({}, self._facts)
        self.spans: dict[str, Span] = {}
        self.requirements: list[Requirement] = []
        self.axes: dict[str, int] = {}  # the indices that stand alone on the left, and where
        for axis, node in enumerate(statement.subscripts):
            if isinstance(node, ast.Name):
                self.axes.setdefault(node.id, axis)
        self.reduced = [name for name in uses.indices if name not in self.axes]
        if statement.operator == "=" and self.reduced:
            name = self.reduced[0]
            raise self._text.error(
                uses.indices[name],
                f"{name} is no axis of {statement.name}, so an element may get many values. Reduce "
                f"them with +=, *=, max= or min=. If {name} is a size, pass it as {name}=...",
            )

        for name, axis in self.axes.items():
            if (size := shape[axis]) is not None:
                self._take_size(name, axis, size)
        while self._state_ranges() or self._solve_round():
            pass
        self.shape = tuple(self._size(n) if x is None else x for n, x in enumerate(shape))

    def ambiguity(self) -> DefinitionError | None:
        """The error for a range or a size that is still unknown."""
        statement = self._statement
        unknown = [name for name in self.variables if name not in self.spans]
        if unknown:
            # An index that is only on the right is the likely one to state, such as a window's.
            name = min(unknown, key=lambda x: (x in statement.ranges, x in self.axes))
            fix = f"State it, as in: where {name} in 0:3."
            if name not in self.axes:
                fix += f" If {name} is a size, pass it as {name}=..."
            message = f"The range of {name} is ambiguous, since {self._reason(name)}. {fix}"
            return self._text.error(self._uses.indices[name], message)
        for node, size in zip(statement.subscripts, self.shape, strict=True):
            if size is None:
                return self._text.error(
                    node,
                    f"The size of this dimension of {statement.name} is ambiguous. Pass the shape "
                    f"as {statement.name}=(...), or define a starting value first.",
                )
        return None

    def _reason(self, name: str) -> str:
        uses = [use for use in self._uses.all if name in use.indices]
        free = [use for use in uses if not use.is_guarded]
        if name in self._statement.ranges:
            return "the stated ranges depend on each other"
        if others := {x for use in free for x in use.indices} - {name, *self.spans}:
            return f"it shares its subscript with {' and '.join(sorted(others))}"
        return "a condition guards its reads" if uses and not free else "no read bounds it"

    def _set(self, name: str, span: Span) -> None:
        self.spans[name] = span
        self._relaxer.relax(self.variables[name], span.begin.expr(), (span.end - span.begin).expr())

    def _form(self, node: ast.expr) -> Form:
        return simple_form(self._scope.index(node), self._facts)

    def _take_size(self, name: str, axis: int, size: Expr) -> None:
        node = self._statement.subscripts[axis]
        claims = [_Claim(node, f"axis {axis} of {self._statement.name}", size, size)]
        if stated := self._statement.ranges.get(name):
            end = self._stated_span(name).end.expr()
            claims.append(_Claim(stated.end, "its stated range", end, end))
        else:
            claims += self._claims(self._solutions(name))
        self._agree(name, claims)
        self._set(name, Span(Form(), form_of(size)))

    def _stated_span(self, name: str) -> Span:
        stated = self._statement.ranges[name]
        span = Span(self._form(stated.begin), self._form(stated.end))
        if name in self.axes:
            fix = f"Select elements with a condition, as in: where {name} >= 1."
            if span.begin.value != 0:
                raise self._text.error(stated.begin, f"An index on the left starts at 0. {fix}")
            if self._uses.indices_in(stated.end) or self._uses.reads_memory(stated.end):
                message = f"The range of an index on the left depends on sizes only. {fix}"
                raise self._text.error(stated.end, message)
        return span

    def _state_ranges(self) -> bool:
        ready = [
            name
            for name, stated in self._statement.ranges.items()
            if name not in self.spans
            and self._uses.indices_in(stated.begin, stated.end) <= self.spans.keys()
        ]
        for name in ready:
            self._set(name, self._stated_span(name))
        return bool(ready)

    def _solve_round(self) -> bool:
        unknown = [x for x in self.variables if x not in self.spans | self._statement.ranges]
        solved = {name: found for name in unknown if (found := self._solutions(name))}
        for name, solutions in solved.items():
            self._set(name, self._intersect(name, solutions))
        return bool(solved)

    def _solutions(self, name: str) -> list[tuple[Use, Span]]:
        """What each subscript allows of `name`, if the other indices in it have ranges."""
        uses = [use for use in self._uses.all if name in use.indices]
        # A guarded read may be out of range, as in a padding. One that only masks is not.
        if not all(use.is_guarded and use.is_plain for use in uses):
            uses = [use for use in uses if not use.is_guarded]
        ready = [use for use in uses if use.indices - self.spans.keys() == {name}]
        spans = (
            self._solve(use, self.variables[name], self._form(use.node), Form(), form_of(use.size))
            for use in ready
        )
        return [(use, span) for use, span in zip(ready, spans, strict=True) if span]

    def _solve(self, use: Use, var: Var, form: Form, begin: Form, end: Form) -> Span | None:
        """The values of `var` for which `begin <= form < end`, by undoing steps and quotients."""
        rest = Form({a: c for a, c in form.terms.items() if var not in a.variables}, form.constant)
        others, own = self._relaxer.of(rest), form - rest
        if others.low is None or others.high is None or not own.terms:
            return None
        begin, end = begin - others.low, end - others.high
        if all(coefficient < 0 for coefficient in own.terms.values()):
            own, begin, end = -own, -end + 1, -begin + 1

        atom, *more = own.terms
        is_quotient = atom.op == "floordiv" and not more
        if is_quotient:
            step = Form(None, own.terms[atom])
        else:
            step = form_of(walk.substitute(own.expr(), {var: ONE}))
            if (own - step * atom_form(var)).value != 0:
                return None
        scale = form_of(atom.args[1]) if is_quotient else step
        if not scale.variables.isdisjoint(self.variables.values()):
            return None
        self._require(
            use.node,
            make.le(ONE, step.expr()),
            f"The step of {var.name} in {use.tensor} must be positive, but is {{0}}.",
            step.expr(),
        )
        begin, end = (division.floordiv(x - 1, step, self._facts) + 1 for x in (begin, end))
        if not is_quotient:
            return Span(begin, end)
        if self._facts.nonnegative(-scale):
            return None
        return self._solve(use, var, form_of(atom.args[0]), begin * scale, end * scale)

    def _least(self, forms: list[Form]) -> Form:
        return functools.reduce(lambda a, b: minimum(a, b, self._facts), forms)

    def _claims(self, solutions: list[tuple[Use, Span]]) -> list[_Claim]:
        claims = {}
        for use, _ in solutions:
            if use.is_plain:
                key = use.tensor, use.axis
                end = self._least([s.end for x, s in solutions if (x.tensor, x.axis) == key])
                where = f"axis {use.axis} of {use.tensor}"
                claims[key] = _Claim(use.node, where, use.size, end.expr())
        return list(claims.values())

    def _agree(self, name: str, claims: list[_Claim]) -> None:
        for position, b in enumerate(claims):
            for a in claims[:position]:
                tests = (make.eq(x, y) for x in (a.size, a.end) for y in (b.size, b.end))
                self._require(
                    b.node,
                    make.any_of({test.serial: test for test in tests}.values()),
                    f"{name} has size {{0}} in {a.where}, but {{1}} in {b.where}. "
                    f"Make them equal, or state a part, as in: where {name} in 0:2.",
                    a.size,
                    b.size,
                )

    def _require(self, node: ast.expr, condition: Expr, message: str, *values: Expr) -> None:
        """Raises if the condition is false already, and otherwise leaves it for the call."""
        condition = simplify(condition, Facts())
        if condition is FALSE:
            raise self._text.error(node, message.format(*values))
        if condition is not TRUE:
            failure = Failure("argument", escaped(f"In {self._statement.name}: ") + message)
            self.requirements.append(Requirement(condition, failure, values))

    def _intersect(self, name: str, solutions: list[tuple[Use, Span]]) -> Span:
        claims = self._claims(solutions)
        self._agree(name, claims)
        # Sizes that must be equal count once, and a fixed one makes the better kernel.
        whole = sorted((x.size for x in claims if x.size is x.end), key=lambda x: bool(x.variables))
        ends = [form_of(x) for x in whole[:1]] + [x.end for use, x in solutions if not use.is_plain]
        end = self._least(ends + [form_of(x.end) for x in claims if x.size is not x.end])
        if name not in self.axes:
            begins = (span.begin for _, span in solutions)
            return Span(
                functools.reduce(lambda a, b: maximum(a, b, self._facts), begins, Form()), end
            )
        for use, span in solutions:
            if self._facts.nonnegative(span.begin - 1):
                raise self._text.error(
                    use.node,
                    f"This is outside {use.tensor} at {name} = 0, where the result starts. "
                    f"Write {name} + {span.begin} for {name} on the right, or guard the read with "
                    "x if condition else y.",
                )
            if self._facts.nonnegative(-span.end - 1):
                raise self._text.error(
                    use.node,
                    f"Axis {use.axis} of {use.tensor}, of size {use.size}, is too short for this "
                    f"subscript at any {name}. Pad it, or check the order of the indices.",
                )
        return Span(Form(), end)

    def _size(self, axis: int) -> Expr | None:
        """A size of the result. For a scatter, it is the least that takes every term."""
        node = self._statement.subscripts[axis]
        if self._uses.reads_memory(node) or not self._uses.indices_in(node) <= self.spans.keys():
            return None
        last = self._relaxer.of(self._form(node)).high
        if last is None:
            return None
        return ZERO if self._facts.nonnegative(-last - 1) else (last + 1).expr()
