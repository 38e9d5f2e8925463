"""A scan's cell for all steps at once, as ordinary stages whose time axes count the steps.

    Next[t, j] = tanh(sum(State[t - 1, k] * W[k, j]))
    ->  Next[step, j] = tanh(sum(Previous[step, k] * W[k, j]))

Each lag at which a state is read has a placeholder of its own, such as `Previous`, so that its
adjoint has no edges. One more stands for the whole state, if that is read in any other way.
"""

from collections.abc import Sequence
from functools import partial

from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.simplify import assume_all, proves, simplify
from te.autodiff.copying import Copier, Element, Part, Window
from te.declare import placeholder, spatial_axis
from te.dtypes import INDEX
from te.ir import make, walk
from te.ir.expr import TRUE, Const, Expr, IterVar, Read, Var, const, read
from te.tensor import Formula, Operation, ScanOp, Tensor


class Unroller(Copier):
    step: IterVar

    def __init__(self, op: ScanOp) -> None:
        first, count = (simplify(x, Facts()) for x in op.scan_axis.bounds)
        step = spatial_axis("step", count)
        self.size_facts = Facts().adding([form_of(first), form_of(count)])
        super().__init__({}, self.size_facts.bind(step, *step.bounds), step)
        self.op, self.present = op, Window(0, 1, first)
        self.states = {state.op: n for n, state in enumerate(op.state_placeholder)}
        # For each placeholder, the number of its state and the part that it stands for.
        self.stand_ins: dict[Tensor, tuple[int, Window | None]] = {}
        self.stored: dict[Tensor, Element] = {}  # where the scan's results hold a tensor's values
        self._updates = {(tensor.op, self.present) for tensor in op.update}
        self._domains: dict[Part, list[Expr]] = {}
        self.changed.update(self.states)
        self.enter(op.update)

    def has_part(self, part: Part) -> bool:
        op, window = part
        if op in self.states:
            return window is not None and window.dimension == 0 and window.sign == 1
        return super().has_part(part)

    def _inlined(self, expr: Expr) -> Expr | walk.Again:
        """Splits a read at a clamped or mirrored index into cases, which can each be solved."""
        if isinstance(expr, Read) and expr.tensor.op in self.changed:
            for index in walk.postorder(expr.args, lambda x: x.args if x.type == INDEX else ()):
                if cases := _cases(index):
                    test, *arms = cases
                    reads = (walk.replace(expr, {index.serial: arm}) for arm in arms)
                    return walk.Again(make.apply("select", test, *reads))
        return super()._inlined(expr)

    def _operation(self, part: Part) -> Operation:
        op, window = part
        if op not in self.states:
            return super()._operation(part)
        state = op.output(0)
        shape = state.shape if window is None else (self.step.bounds.extent, *state.shape[1:])
        stand_in = placeholder(shape, state.dtype, state.name)
        self.stand_ins[stand_in] = self.states[op], window
        self.stored[stand_in] = partial(shifted, self.op.output(self.states[op]), window)
        return stand_in.op

    def _compute(self, part: Part, formula: Formula) -> Operation:
        """The scan never computes an element that would read out of range. Here it is 0."""
        formula = formula.map(lambda x: walk.rewrite(x, partial(self._in_time, part)))
        if part in self._updates or not (tests := self._in_range(part, formula)):
            return super()._compute(part, formula)
        reduction = formula.reduction
        folded = frozenset(reduction.axes if reduction else ())
        self._domains[part] = [test for test in tests if test.variables.isdisjoint(folded)]
        inside = make.all_of(self._domains[part])
        values = tuple(make.apply("select", inside, x, const(0, x.type)) for x in formula.values)
        reduction = reduction and reduction.restricted(make.all_of(tests))
        return super()._compute(part, Formula(values, reduction, formula.results))

    def _in_time(self, part: Part, expr: Expr) -> Expr:
        """Uses that a state is read at an earlier step, so that the reverse scan reads no other."""
        if not (isinstance(expr, Read) and expr.tensor.op in self.states):
            return expr
        time, is_at_steps = expr.args[0], part[1] is not None
        if time.reads_memory and is_at_steps:
            is_earlier = make.lt(time, self.present.at(self.step))
            return make.apply("select", is_earlier, expr, const(0, expr.type))
        if not time.variables.isdisjoint(self.axes(part)):
            return expr
        # What is the same at every step is there at the first.
        facts, reduction = self.facts, self.formula(part).reduction
        folded = dict(zip(reduction.axes, reduction.ranges, strict=True)) if reduction else {}
        for axis, bounds in folded.items():
            facts = facts.bind(axis, *bounds)
        is_fixed = not is_at_steps and time.variables.isdisjoint(folded)
        if is_fixed or proves(make.lt(time, self.present.offset), facts):
            return read(self.op.init[self.states[expr.tensor.op]], expr.args)
        return expr

    def _in_range(self, part: Part, formula: Formula) -> list[Expr]:
        """What must hold, beyond what is proved, for its reads to be in range."""
        facts = self.facts_at(part)
        roots: list[tuple[Expr, walk.Path]] = [(value, ()) for value in formula.values]
        if (reduction := formula.reduction) is not None:
            reached = []
            for axis, bounds in zip(reduction.axes, reduction.ranges, strict=True):
                facts = facts.bind(axis, *bounds)
                if any(isinstance(var, IterVar) for var in bounds.extent.variables):
                    reached.append(make.lt(0, bounds.extent))
            path = tuple((test, True) for test in reached)
            where = tuple((test, True) for test in make.conjuncts(reduction.where))
            roots += [(x, ()) for x in reduction.initial] + [(reduction.where, path)]
            roots += [(x, path + where) for x in reduction.sources]
        tests: dict[int, Expr] = {}
        for element, path, is_complete in walk.accesses(roots):
            assert isinstance(element, Read)
            skipped = make.any_of(make.negate(x) if holds else x for x, holds in path)
            if not (is_complete and skipped.variables.isdisjoint(formula.results)):
                continue
            for test in self._bounds_of(element):
                if not proves(test, assume_all(facts, path)):
                    either = simplify(make.any_of([skipped, test]), self.facts)
                    tests[either.serial] = either
        return [test for test in tests.values() if test is not TRUE]

    def _bounds_of(self, element: Read) -> list[Expr]:
        tests = []
        for index, extent in zip(element.args, element.tensor.shape, strict=True):
            # The kernel checks a loaded index, and that two symbolic sizes agree.
            is_axis = isinstance(index, Var) and index is not self.step
            if not index.reads_memory and (isinstance(extent, Const) or not is_axis):
                tests += make.conjuncts(make.within(index, 0, extent))
        if element.tensor.op in self.changed and (part := self.part_of(element)) in self._domains:
            pairs = zip(self.axes(part), element.args, strict=True)
            indices: dict[Var, Expr] = {axis: x for axis, x in pairs if axis is not self.step}
            tests += [walk.substitute(test, indices) for test in self._domains[part]]
        return tests


def shifted(result: Tensor, window: Window | None, indices: Sequence[Expr]) -> Read:
    return read(result, indices if window is None else [window.at(indices[0]), *indices[1:]])


def _cases(index: Expr) -> tuple[Expr, Expr, Expr] | None:
    """A piecewise index as a condition, and its values where that holds and where it does not."""
    if index.type != INDEX or not any(isinstance(var, IterVar) for var in index.variables):
        return None
    if index.op == "select":
        test, first, second = index.args
        return None if first.reads_memory and second.reads_memory else (test, first, second)
    if index.reads_memory or index.op not in ("min", "max", "abs"):
        return None
    a, b = index.args if index.op != "abs" else (index.args[0], make.sub(0, index.args[0]))
    return make.le(a, b) if index.op == "min" else make.le(b, a), a, b
