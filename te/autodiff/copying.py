"""Copies the stages that depend on some tensors, with other elements in place of theirs.

Given an axis `step`, a stage that is read at `step` plus an offset is copied for that window:

    B[t, j] = f(A[t - 1, j]), read at [step + 1, j]    ->    B[step, j] = f(A[step, j])

Copies keep their gradient rules, so they can be differentiated as the originals are.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.simplify import simplify
from te.autodiff.chain import Adjoint
from te.autodiff.terms import Term, axes_for, by_rule, fresh_axes, stored
from te.declare import placeholder
from te.ir import make, walk
from te.ir.expr import Expr, IterVar, Range, Read, Var, read
from te.recurrence import scan
from te.tensor import (
    ComputeOp,
    ExternOp,
    Formula,
    GradientRule,
    Operation,
    ScanOp,
    Tensor,
    topological,
)

Element: TypeAlias = Callable[[Sequence[Expr]], Expr]


class Window(NamedTuple):
    """At each step, `dimension` is at `sign * step + offset`."""

    dimension: int
    sign: int
    offset: Expr

    def at(self, step: Expr) -> Expr:
        return (form_of(step) * self.sign + form_of(self.offset)).expr()

    def step_of(self, index: Expr) -> Expr:
        return ((form_of(index) - form_of(self.offset)) * self.sign).expr()

    def placed(self, indices: Sequence[Expr], index: Expr) -> list[Expr]:
        return [index if n == self.dimension else x for n, x in enumerate(indices)]

    def behind(self, leading: int) -> "Window":
        return self._replace(dimension=self.dimension + leading)

    def is_same(self, other: "Window") -> bool:
        return self[:2] == other[:2] and self.offset is other.offset


# A stage, and the part of it that is copied. None is all of it.
Part: TypeAlias = tuple[Operation, Window | None]


def window_of(indices: Sequence[Expr], step: IterVar) -> Window | None:
    for dimension, form in enumerate(map(form_of, indices)):
        sign = form.terms.get(step, 0)
        offset = (form - form_of(step) * sign).expr()
        is_fixed = not any(isinstance(var, IterVar) for var in offset.variables)
        if abs(sign) == 1 and is_fixed and not offset.reads_memory:
            return Window(dimension, sign, offset)
    return None


def sources(op: Operation) -> list[Tensor]:
    """What `op` reads, and what its rule names."""
    return [*op.input_tensors, *(op.gradient_rule.inputs if op.gradient_rule else ())]


def upstream(tensors: Iterable[Tensor]) -> list[Operation]:
    """The operations behind `tensors`, producers first."""
    return topological([x.op for x in tensors], lambda op: [x.op for x in sources(op)])


def reads_in(exprs: Iterable[Expr]) -> list[Read]:
    return [expr for expr in walk.memory_nodes(exprs) if isinstance(expr, Read)]


class Copier:
    def __init__(
        self, elements: dict[Tensor, Element], facts: Facts, step: IterVar | None = None
    ) -> None:
        self.elements, self.facts, self.step = elements, facts, step
        self.changed: set[Operation] = set()
        self.copies: dict[Part, Operation] = {}
        self._views: dict[Tensor, Tensor] = {}
        self._formulas: dict[Part, Formula] = {}

    def enter(self, tensors: Iterable[Tensor]) -> None:
        """Finds the stages behind `tensors` that need copies."""
        for op in upstream(tensors):
            if any(x in self.elements or x.op in self.changed for x in sources(op)):
                self.changed.add(op)
                # A rule stands for the paths through its inputs, so those must stay tensors.
                for tensor in op.gradient_rule.inputs if op.gradient_rule else ():
                    self._as_stage(tensor)

    def tensor(self, tensor: Tensor, window: Window | None = None) -> Tensor:
        """The copy of a tensor that has been entered."""
        tensor = self._as_stage(tensor)
        if tensor.op in self.changed and (window is None or self.has_part((tensor.op, window))):
            return self._copy((tensor.op, window)).output(tensor.value_index)
        if window is None:
            return tensor
        assert self.step is not None
        axes = axes_for(tensor)
        element = self.expr(read(tensor, window.placed(axes, window.at(self.step))))
        axes[window.dimension] = self.step
        part: Tensor = stored(tensor.name, axes, element).tensor
        return part

    def expr(self, expr: Expr) -> Expr:
        return walk.rewrite(walk.rewrite(expr, self._inlined), self._moved)

    def term(self, term: Term) -> Term:
        scope = {axis: Range(*map(self.expr, bounds)) for axis, bounds in term.scope.items()}
        place = read(term.place.tensor, list(map(self.expr, term.place.args)))
        guard, value = term.adjoint
        return Term(
            scope, place, Adjoint(tuple(map(self.expr, guard)), self.expr(value)), term.stage
        )

    def parts_behind(self, parts: Iterable[Part], stops: Sequence[Tensor] = ()) -> list[Part]:
        """Those that the formulas lead to, producers first."""
        ends = {tensor.op for tensor in stops}
        return topological(parts, lambda part: [] if part[0] in ends else self._parts_read(part))

    def part_of(self, element: Read) -> Part:
        op = element.tensor.op
        window = None if self.step is None else window_of(element.args, self.step)
        return (op, window) if window and self.has_part((op, window)) else (op, None)

    def has_part(self, part: Part) -> bool:
        """Whether the stage can be copied for this window alone."""
        op = part[0]
        is_plain = op.gradient_rule is None
        return isinstance(op, ComputeOp) and (is_plain or self._rule_windows(part) is not None)

    def facts_at(self, part: Part) -> Facts:
        """What holds at the points of a copy."""
        facts = self.facts
        for axis in self.axes(part):
            facts = facts if axis is self.step else facts.bind(axis, *axis.bounds)
        return facts

    def axes(self, part: Part) -> list[IterVar]:
        op, window = part
        assert isinstance(op, ComputeOp)
        axes = op.axis
        if window is not None:
            assert self.step is not None
            axes[window.dimension] = self.step
        return axes

    def formula(self, part: Part) -> Formula:
        """That of the copy, over `axes(part)`, but still reading the originals."""
        if part not in self._formulas:
            op, window = part
            assert isinstance(op, ComputeOp)
            moved: dict[Var, Expr] = {}
            if window is not None:
                assert self.step is not None
                moved[op.axis[window.dimension]] = window.at(self.step)
            facts = self.facts_at(part)
            self._formulas[part] = op.formula.map(
                lambda x: simplify(walk.rewrite(walk.substitute(x, moved), self._inlined), facts)
            )
        return self._formulas[part]

    def _inlined(self, expr: Expr) -> Expr | walk.Again:
        if isinstance(expr, Read) and expr.tensor in self.elements:
            return self.elements[expr.tensor](expr.args)
        return expr

    def _moved(self, expr: Expr) -> Expr:
        if not (isinstance(expr, Read) and expr.tensor.op in self.changed):
            return expr
        _, window = part = self.part_of(expr)
        indices: Sequence[Expr] = expr.args
        if window is not None and self.step is not None:
            indices = window.placed(indices, self.step)
        return read(self._copy(part).output(expr.tensor.value_index), indices)

    def _as_stage(self, tensor: Tensor) -> Tensor:
        if tensor in self.elements and tensor not in self._views:
            axes = axes_for(tensor)
            view = stored(tensor.name, axes, self.elements[tensor](axes)).tensor
            self._views[tensor], self.elements[tensor] = view, partial(read, view)
            self.changed.add(view.op)
        return self._views.get(tensor, tensor)

    def _parts_read(self, part: Part) -> list[Part]:
        if not isinstance(part[0], ComputeOp):
            return [(x.op, None) for x in part[0].input_tensors if x.op in self.changed]
        reads = reads_in(self.formula(part).operands)
        return [self.part_of(x) for x in reads if x.tensor.op in self.changed]

    def _copy(self, wanted: Part) -> Operation:
        def missing(part: Part) -> list[Part]:
            return [] if part in self.copies else self._parts_read(part)

        for part in topological([wanted], missing):
            if part not in self.copies:
                made = self.copies[part] = self._operation(part)
                made.requirements = part[0].requirements
                if part[0].gradient_rule is not None:
                    made.gradient_rule = self._rule(part)
        return self.copies[wanted]

    def _operation(self, part: Part) -> Operation:
        op = part[0]
        if isinstance(op, ScanOp):
            init, update = (list(map(self.tensor, tensors)) for tensors in (op.init, op.update))
            results = scan(init, update, op.state_placeholder, name=op.name)
            return (results if isinstance(results, Tensor) else results[0]).op
        if isinstance(op, ExternOp):
            inputs = list(map(self.tensor, op.inputs))
            outputs = [(x.shape, x.dtype) for x in op.output_tensors]
            return ExternOp(op.name, op.tag, op.attrs, inputs, outputs, op.buffers, op.body)
        return self._compute(part, self.formula(part))

    def _compute(self, part: Part, formula: Formula) -> Operation:
        op, axes = part[0], self.axes(part)
        formula, own = formula.map(lambda x: walk.rewrite(x, self._moved)), fresh_axes(axes)
        renamed: dict[Var, Expr] = dict(zip(axes, own, strict=True))
        if (reduction := formula.reduction) is not None:
            folded = []
            for old, bounds in zip(reduction.axes, reduction.ranges, strict=True):
                bounds = Range(*(walk.substitute(x, renamed) for x in bounds))
                folded.append(IterVar(old.name, bounds, old.iter_type))
                renamed[old] = folded[-1]
            formula = replace(formula, reduction=replace(reduction, axes=tuple(folded)))
        formula = formula.map(lambda x: walk.substitute(x, renamed))
        return ComputeOp(op.name, own, formula, op.tag, op.attrs)

    def _rule_windows(self, part: Part) -> list[Window | None] | None:
        """One for each input of the rule. None if a step reads one of them at several."""
        op, own = part
        assert op.gradient_rule is not None
        inputs = list(map(self._as_stage, op.gradient_rule.inputs))
        if own is None:
            return [None] * len(inputs)
        reached, windows = self.parts_behind([part], inputs), []
        for tensor in inputs:
            is_alike = tensor.op in self.changed and make.same(tensor.shape, op.output(0).shape)
            found = [window for other, window in reached if other is tensor.op]
            if len(found) > 1:
                return None
            windows.append(found[0] if found else own if is_alike else None)
        return windows

    def _rule(self, part: Part) -> GradientRule:
        op, window = part
        rule, windows = op.gradient_rule, self._rule_windows(part)
        assert rule is not None and windows is not None

        def function(*heads: Tensor) -> Any:
            leading = heads[0].ndim - op.output(0).ndim
            given = [
                placeholder(head.shape[:leading] + own.shape, own.dtype, head.name)
                for head, own in zip(heads, op.output_tensors, strict=True)
            ]
            for stand_in, head in zip(given, heads, strict=True):
                behind = window and window.behind(leading)
                self.elements[stand_in] = partial(_spread, head, behind, stand_in.dtype)
            found = by_rule(op, given)
            self.enter(x for x in found if x is not None)
            return [
                None if x is None else self.tensor(x, own and own.behind(leading))
                for x, own in zip(found, windows, strict=True)
            ]

        return GradientRule(tuple(map(self.tensor, rule.inputs, windows)), function)


def _spread(head: Tensor, window: Window | None, dtype: str, indices: Sequence[Expr]) -> Expr:
    """The head of an original, given that of its copy."""
    if window is None:
        return make.cast(read(head, indices), dtype)
    step = window.step_of(indices[window.dimension])
    inside = make.within(step, 0, head.shape[window.dimension])
    return Adjoint((inside,), make.cast(read(head, window.placed(indices, step)), dtype)).expr()
