"""The adjoint of a scan: a scan through time backwards, and ordinary stages after it.

    H[t] = tanh(H[t - 1] @ W + X[t])    ->    D[r] = G[r - 1] * (1 - H[T - r] ** 2)
                                              G[r] = head[T - 1 - r] + D[r] @ W.T
                                              W.grad = sum over r of H[T - 1 - r].T @ D[r]

The cell is unrolled, and differentiated as any graph is, with placeholders for the adjoints of the
updates. What leads from those to the adjoints of the states is the cell of the reverse scan. All
else runs outside it for all steps at once: the forward values before, and the inputs' terms after.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from te import dtypes
from te.arith.form import form_of
from te.arith.simplify import simplify
from te.autodiff.chain import Adjoint, widened
from te.autodiff.copying import Copier, Element, Window, reads_in, sources, window_of
from te.autodiff.stages import looks_for_a_term
from te.autodiff.terms import Term, axes_for, is_whole_read, stored
from te.autodiff.unrolling import Unroller, shifted
from te.declare import placeholder, spatial_axis
from te.errors import DefinitionError
from te.ir import make
from te.ir.expr import ONE, ZERO, Expr, IterVar, Read, const, read
from te.recurrence import scan
from te.tensor import ComputeOp, Operation, ScanOp, Tensor, topological

if TYPE_CHECKING:
    from te.autodiff.graph import Backward


class ScanAdjoint:
    """Reverse step `r` holds the adjoints at time `T - 1 - r`, and undoes the step after that."""

    def __init__(self, op: ScanOp, outer: Backward) -> None:
        self.op, self.outer, self.prefix = op, outer, outer.prefix
        self.cell = Unroller(op)
        self.facts, self.step = self.cell.size_facts, self.cell.step
        self.first, self.count = self.cell.present.offset, self.step.bounds.extent
        self.last = (form_of(self.first) + form_of(self.count) - 1).expr()
        # With no init, undoing the first step takes one more, whose adjoints nothing reads.
        length = simplify(make.add(self.count, make.maximum(self.first, 1)), self.facts)
        self.reverse_step = spatial_axis("step", length)
        self.undone = Window(len(self.prefix), -1, self.count)  # of an adjoint of the cell

    def run(self, wanted: Set[Tensor], held: Set[Tensor], varying: Set[Tensor]) -> None:
        """Adds to the parts of the adjoints of the inits, and of what the cell reads."""
        op, outer = self.op, self.outer
        for tensor in wanted:
            if tensor.op in self.cell.changed:
                raise DefinitionError(
                    f"gradient: {tensor.name} exists only during a step of {op.name}. Add a "
                    "placeholder of zeros to it, and ask for the gradient of that."
                )
        places = [self.at_each_step(tensor) for tensor in op.update]
        if not (active := self.active_states(places, varying)):
            return
        seeds = {n: self.seed(n) for n in active}
        inner = self.through_cell(places, seeds, wanted, held)
        updates = {n: self.update(n, inner) for n in active}
        terms = [term for term in self.outer_terms(inner) if term.place.tensor in varying]
        extras = [(x, part) for x in inner.extras if x in wanted for part in inner.extras[x]]

        values = Copier(self.known_values(places), self.facts)
        values.enter([*updates.values(), *_read_by(terms), *(part for _, part in extras)])
        updates = {n: values.tensor(update) for n, update in updates.items()}
        terms = list(map(values.term, terms))
        extras = [(x, values.tensor(part)) for x, part in extras]

        needed = [*_read_by(terms), *(part for _, part in extras)]
        results, elements = self.reverse_scan(seeds, updates, needed)
        after = Copier(elements, self.facts)
        after.enter(needed)
        terms = list(map(after.term, terms))
        terms += [self.init_term(n, results[n]) for n in active if op.init[n] in varying]
        for term in terms:
            outer.parts.setdefault(term.place.tensor, []).append(term)
        for tensor, part in extras:
            outer.extras.setdefault(tensor, []).append(after.tensor(part))

    def at_each_step(self, update: Tensor) -> Term:
        """The read of an update that a step stores, as a term with no adjoint yet."""
        axes = axes_for(update)[1:]
        place = self.cell.expr(read(update, [self.cell.present.at(self.step), *axes]))
        assert isinstance(place, Read)
        scope = {axis: axis.bounds for axis in (self.step, *axes)}
        return Term(scope, place, Adjoint((), ZERO), self.op.name)

    def active_states(self, places: Sequence[Term], varying: Set[Tensor]) -> list[int]:
        """Those that lie on a path of floats from what varies to a head."""
        op, stand_ins = self.op, self.cell.stand_ins

        def carriers(tensor: Tensor) -> list[Tensor]:
            if tensor in stand_ins:
                return [op.output(stand_ins[tensor][0])]
            found = [places[tensor.value_index].place.tensor] if tensor.op is op else []
            found = found or (sources(tensor.op) if tensor.op in copies else [])
            return [x for x in found if dtypes.is_float(x.dtype)]

        def varies(result: Tensor) -> bool:
            behind = topological([result], carriers)
            return any((op.init[x.value_index] if x.op is op else x) in varying for x in behind)

        copies = set(self.cell.copies.values())
        reached = topological([x for x in op.output_tensors if x in self.outer.parts], carriers)
        return sorted(x.value_index for x in reached if x.op is op and varies(x))

    def seed(self, n: int) -> Tensor:
        """Stands for the adjoint of state `n` at each step."""
        state = self.op.state_placeholder[n]
        shape = *(axis.bounds.extent for axis in self.prefix), self.count, *state.shape[1:]
        return placeholder(shape, dtypes.promote(state.dtype, "float32"), f"{state.name}.grad")

    def through_cell(
        self,
        places: Sequence[Term],
        seeds: dict[int, Tensor],
        wanted: Set[Tensor],
        held: Set[Tensor],
    ) -> Backward:
        inner = self.outer.nested()
        inner.cell = {op: at and at.dimension for (_, at), op in self.cell.copies.items()}
        for n, seed in seeds.items() if self.count is not ZERO else ():
            term, axes = places[n], [*self.prefix, *places[n].scope]
            part = replace(term, adjoint=Adjoint((), read(seed, axes)))
            inner.parts.setdefault(term.place.tensor, []).append(part)
        earlier = {x for x, (n, _) in self.cell.stand_ins.items() if n in seeds}
        roots = [tensor.op for tensor in inner.parts]
        inner.sweep(roots, {*wanted, *earlier}, held, only=inner.cell)
        return inner

    def head(self, n: int, time: Expr, indices: Sequence[Expr]) -> Adjoint:
        result = self.op.output(n)
        dtype = dtypes.promote(result.dtype, "float32")
        if result not in self.outer.parts:
            return Adjoint((), const(0, dtype))
        # A head is often a cheap product of small tensors, and as large as all the states.
        element = self.outer.element(result, [*self.prefix, time, *indices], may_reduce=False)
        return Adjoint((make.le(0, time),), make.cast(element, dtype))

    def update(self, n: int, inner: Backward) -> Tensor:
        """The adjoint of state `n` by reverse steps: its head, and what later steps give it."""
        axes = axes_for(self.op.update[n])[1:]
        time = simplify(make.sub(self.last, self.reverse_step), self.facts)
        parts = [self.head(n, time, axes)] if self.op.output(n) in self.outer.parts else []
        for tensor, (state, window) in list(self.cell.stand_ins.items()):
            if state == n and (tensor in inner.parts or tensor in inner.extras):
                index = time if window is None else window.step_of(time)
                element = inner.element(tensor, [*self.prefix, index, *axes], may_reduce=True)
                parts.append(Adjoint((make.within(index, 0, tensor.shape[0]),), widened(element)))
        first, *others = [x.expr() for x in parts or [self.head(n, time, axes)]]
        name = f"{self.op.update[n].name}.reversed"
        update: Tensor = stored(
            name, [self.reverse_step, *self.prefix, *axes], sum(others, first)
        ).tensor
        return update

    def outer_terms(self, inner: Backward) -> Iterator[Term]:
        """What the cell adds to the adjoints of the tensors outside it.

        A sum for an input of each step is taken over the steps, and then put in its place. So it
        has no condition for the steps of the init.
        """
        windows: dict[tuple[Tensor, Window], Tensor] = {}
        for tensor, parts in list(inner.parts.items()):
            for part in parts if tensor.op not in inner.cell else ():
                if isinstance(part, Tensor):
                    yield self.added(tensor, part, None)
                    continue
                found = _summed_at_steps(part, self.count)
                if found is None:
                    yield part
                    continue
                step, window = found
                if (tensor, window) not in windows:
                    shape = window.placed(tensor.shape, self.count)
                    dtype = dtypes.promote(tensor.dtype, "float32")
                    windows[tensor, window] = placeholder(shape, dtype, tensor.name)
                place = read(windows[tensor, window], window.placed(part.place.args, step))
                inner.parts.setdefault(place.tensor, []).append(replace(part, place=place))
        for (tensor, window), steps in windows.items():
            yield self.added(tensor, inner.adjoint(steps), window)

    def added(self, tensor: Tensor, part: Tensor, window: Window | None) -> Term:
        axes = axes_for(part)[len(self.prefix) :]
        indices = window.placed(axes, window.at(axes[window.dimension])) if window else axes
        adjoint = Adjoint((), widened(read(part, [*self.prefix, *axes])))
        return Term({x: x.bounds for x in axes}, read(tensor, indices), adjoint, self.op.name)

    def known_values(self, places: Sequence[Term]) -> dict[Tensor, Element]:
        """The scan has stored its states, and with them the values of its updates."""
        op, copies = self.op, self.cell.copies
        ruled = _under_rules(copies.values())
        for n, tensor in enumerate(term.place.tensor for term in places):
            is_copy = (op.update[n].op, self.cell.present) in copies
            if is_copy and tensor not in ruled and not looks_for_a_term(tensor.op):
                self.cell.stored[tensor] = partial(shifted, op.output(n), self.cell.present)
        return self.cell.stored

    def reverse_scan(
        self, seeds: dict[int, Tensor], updates: dict[int, Tensor], needed: Sequence[Tensor]
    ) -> tuple[dict[int, Tensor], dict[Tensor, Element]]:
        """The adjoints of the states, and the elements of what the scan keeps for `needed`."""
        step = self.reverse_step
        states = {seeds[n]: _state_for(update, seeds[n].name) for n, update in updates.items()}
        earlier = self.undone._replace(offset=(form_of(self.count) - 1).expr())
        windows = dict.fromkeys(states, earlier)
        inits = [self.reverse_init(n, update) for n, update in updates.items()]
        steps = list(updates.values())

        def copier() -> Copier:
            facts = self.facts.bind(step, ONE, step.bounds.extent)
            made = Copier(
                {x: partial(self.kept, x, states[x], windows[x]) for x in states}, facts, step
            )
            made.enter(steps)
            return made

        for tensor, window in self.worth_keeping(copier(), steps, needed):
            axes = [x for n, x in enumerate(axes_for(tensor)) if n != window.dimension]
            indices = [*axes[: window.dimension], window.at(step), *axes[window.dimension :]]
            value = Adjoint((make.le(step, self.count),), read(tensor, indices)).expr()
            steps.append(stored(tensor.name, [step, *axes], value).tensor)
            zero = const(0, tensor.dtype)
            inits.append(
                stored(f"{tensor.name}.init", [spatial_axis("step", ONE), *axes], zero).tensor
            )
            states[tensor], windows[tensor] = _state_for(steps[-1], f"{tensor.name}.state"), window
        cell = copier()
        steps = [_unless_copy(cell.tensor(x, Window(0, 1, ZERO))) for x in steps]
        made = scan(inits, steps, list(states.values()), name=f"{self.op.name}.grad")
        results = [made] if isinstance(made, Tensor) else made
        results[0].op.requirements += self.op.requirements
        elements: dict[Tensor, Element] = {
            x: partial(_by_reverse_steps, result, windows[x])
            for x, result in zip(states, results, strict=True)
        }
        return dict(zip(updates, results, strict=False)), elements

    def kept(self, tensor: Tensor, state: Tensor, window: Window, indices: Sequence[Expr]) -> Expr:
        """An element of `tensor` in the reverse cell: from its state, if a past step made it."""
        earlier = _by_reverse_steps(state, window, indices)
        lag = (form_of(self.reverse_step) - form_of(earlier.args[0])).value
        is_stage = isinstance(tensor.op, ComputeOp)
        return read(tensor, indices) if is_stage and (lag or 0) <= 0 else earlier

    def worth_keeping(
        self, cell: Copier, updates: Sequence[Tensor], needed: Sequence[Tensor]
    ) -> Iterator[tuple[Tensor, Window]]:
        """Stages of the reverse cell that become states, since a later stage needs them again.

        Those are the reductions, what follows from them, and their operands, which a step has to
        store anyway. Any other stage is cheaper to compute again than to store.
        """
        parts = cell.parts_behind([(x.op, Window(0, 1, ZERO)) for x in updates])
        ops = list(dict.fromkeys(op for op, _ in parts))
        costly: set[Operation] = set()
        for op in ops:
            if _reduces(op) or any(x.op in costly for x in op.input_tensors):
                costly.add(op)
        operands = {x.tensor.op for op in ops for x in _folded_reads(op)}
        ruled, worthy = _under_rules(ops), {}
        for op, window in parts:
            if window and window.is_same(self.undone._replace(dimension=window.dimension)):
                for tensor in op.output_tensors if op in costly or op in operands else ():
                    if tensor.shape[window.dimension] is self.count and tensor not in ruled:
                        worthy[tensor] = window
        again = _behind(needed, worthy)
        for tensor, window in worthy.items():
            is_repeated = _reduces(tensor.op) and sum(op is tensor.op for op, _ in parts) > 1
            if tensor in again or is_repeated:
                yield tensor, window

    def reverse_init(self, n: int, update: Tensor) -> Tensor:
        axes = axes_for(update)[1 + len(self.prefix) :]
        value = simplify(self.head(n, self.last, axes).expr(), self.facts)
        own = [spatial_axis("step", ONE), *self.prefix, *axes]
        init: Tensor = stored(f"{self.op.state_placeholder[n].name}.grad.init", own, value).tensor
        return init

    def init_term(self, n: int, result: Tensor) -> Term:
        init = self.op.init[n]
        time, *axes = own = axes_for(init)
        value = read(result, [make.sub(self.last, time), *self.prefix, *axes])
        return Term({x: x.bounds for x in own}, read(init, own), Adjoint((), value), self.op.name)


def _by_reverse_steps(state: Tensor, window: Window, indices: Sequence[Expr]) -> Read:
    others = [x for n, x in enumerate(indices) if n != window.dimension]
    return read(state, [window.step_of(indices[window.dimension]), *others])


def _state_for(update: Tensor, name: str) -> Tensor:
    return placeholder(update.shape, update.dtype, name)


def _unless_copy(tensor: Tensor) -> Tensor:
    """The stage that `tensor` copies, if it does no more."""
    assert isinstance(tensor.op, ComputeOp)
    value = tensor.op.formula.values[0]
    is_copy = isinstance(value, Read) and is_whole_read(value, tensor.op.axis)
    return value.tensor if isinstance(value, Read) and is_copy else tensor


def _reduces(op: Operation) -> bool:
    return isinstance(op, ComputeOp) and op.formula.reduction is not None


def _folded_reads(op: Operation) -> list[Read]:
    reduction = op.formula.reduction if isinstance(op, ComputeOp) else None
    return reads_in(reduction.sources if reduction else ())


def _read_by(terms: Iterable[Term]) -> list[Tensor]:
    exprs: list[Expr] = []
    for term in terms:
        exprs += [*term.place.args, *term.adjoint.guard, term.adjoint.value]
        exprs += [bound for pair in term.scope.values() for bound in pair]
    return list(dict.fromkeys(x.tensor for x in reads_in(exprs)))


def _under_rules(ops: Iterable[Operation]) -> set[Tensor]:
    """What lies between a stage and its rule's inputs. Replaced, it would open a second path."""
    found: set[Tensor] = set()
    for op in ops:
        if op.gradient_rule is not None:
            found.update(_behind(sources(op), op.gradient_rule.inputs))
    return found


def _behind(tensors: Iterable[Tensor], ends: Container[Tensor]) -> set[Tensor]:
    return set(topological(tensors, lambda x: () if x in ends else sources(x.op)))


def _summed_at_steps(term: Term, count: Expr) -> tuple[IterVar, Window] | None:
    """The step and the window, if the term is a sum for each step and skips some elements."""
    indexed = frozenset(var for index in term.place.args for var in index.variables)
    is_plain = all(len(x.variables & term.scope.keys()) <= 1 for x in term.place.args)
    if is_plain and indexed.issuperset(term.scope):
        return None
    for axis, bounds in term.scope.items():
        if (
            bounds.extent is count
            and not axis.reduces
            and (window := window_of(term.place.args, axis))
        ):
            is_whole = window.offset is ZERO and term.place.tensor.shape[window.dimension] is count
            return None if is_whole else (axis, window)
    return None
