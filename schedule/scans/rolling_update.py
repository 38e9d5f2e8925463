"""Makes one scan of a reduction and of those that depend on it.

    M[i] = max(S[i, j])                  for t, over blocks of j:
    L[i] = sum(exp(S[i, j] - M[i]))  ->      new[i] = max(m[i], max(S[i, block]))
                                             l[i] = l[i] * exp(m[i] - new[i])
                                                 + sum(exp(S[i, block] - new[i]))
                                             m[i] = new[i]

The scan is an ordinary one, so it folds its storage and covers the region at which it is attached.
The stages of the reductions stay, and finish its last step.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from te import reduction as reducers
from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.declare import placeholder, spatial_axis
from te.errors import ScheduleError
from te.hoisting import make_formula
from te.ir import make, walk
from te.ir.expr import FALSE, TRUE, ZERO, Expr, IterVar, Range, Read, Var, const, integer, read
from te.recurrence import scan
from te.schedule.calls import Call, axis_names
from te.schedule.ranges import hull
from te.schedule.relations import Unfolding, mixes_kinds
from te.schedule.scans import terms
from te.schedule.scans.members import Fusion, Member
from te.schedule.scans.rewiring import rewire
from te.schedule.stage import Stage
from te.tensor import ComputeOp, Operation, Tensor

if TYPE_CHECKING:
    from te.schedule.schedule import Schedule

# A sum that takes more steps than this is carried in float64, so that it does not drift. A state
# that is larger than the leader's gets more, and a number that is not known is taken to be fewer
# where blocks are long.
_FEW_STEPS, _FEW_STEPS_OF_TILES, _LONG_BLOCK = 128, 1024, 32


class Fold(list[Tensor]):
    """The stages that `rolling_update` added, producers first."""

    scan: Tensor
    weights: list[Tensor]  # the parts of the terms that depend on the first reduction
    _steps: dict[Operation, Tensor]

    def step(self, tensor: Tensor) -> Tensor:
        """The stage that reduces one block for `tensor`."""
        if (found := self._steps.get(getattr(tensor, "op", None))) is None:  # type: ignore[arg-type]
            names = ", ".join(op.name for op in self._steps)
            raise ScheduleError(f"step({tensor!r}): the fused reductions are {names}.")
        return found


def rolling_update(
    schedule: Schedule, later: Sequence[Stage], earlier: Stage, axis: IterVar, call: Call
) -> Fold:
    loops = [leaf for leaf in earlier._leaves if leaf.reduces]
    if not axis.reduces or mixes_kinds(earlier.relations):
        call.refuse(f"{axis.name} is not a loop over the terms of {earlier.name} alone.")
    if axis is not loops[0]:
        call.refuse(
            f"the reduction loops are {axis_names(loops)}, and only the outermost can carry the "
            f"sums. Fuse it with {axis.name}, or give each iteration a fold of its own by rfactor."
        )
    leader = earlier if earlier.factoring is None else schedule[earlier.source_op]
    fusion = Fusion(
        schedule.stage_by_op, leader.origin_op, [stage.origin_op for stage in later], call
    )
    for member in fusion.leader, *fusion.followers:
        stage = schedule[member.op]
        expected = earlier.factoring.rest if earlier.factoring and stage is leader else None
        if stage.op is not (expected or stage.definition) or stage.source_op is not member.op:
            call.refuse(f"{stage.name} has been rewritten. Apply rolling_update first.")
    return _Builder(fusion, earlier, loops, call).build(schedule)


class _Builder:
    """Expressions are in terms of the leader's axes, until a stage gets axes of its own."""

    def __init__(self, fusion: Fusion, earlier: Stage, loops: list[IterVar], call: Call) -> None:
        self.fusion, self.made = fusion, Fold()
        self.made.weights, self.made._steps = [], {}
        op, reduction, factoring = earlier.op, earlier.reduction, earlier.factoring
        assert isinstance(op, ComputeOp) and reduction is not None
        element, own = dict[Var, Expr](), op.axis
        self.parts: list[IterVar] = []
        if factoring is not None:
            factor = own.pop(factoring.position)
            element[factor] = spatial_axis(factor.name, factor.bounds.extent)
            self.parts = [element[factor]]  # type: ignore[list-item]
        element |= zip(own, fusion.leader.element.values(), strict=True)

        declared = dict(zip(reduction.axes, reduction.ranges, strict=True))
        scope = {x: x.bounds for x in op.axis} | declared
        ranges, inside = dict(declared), []
        for root, bounds in declared.items():
            if any(x.reads_memory or x.variables & scope.keys() for x in bounds):
                ranges[root] = hull(root, scope, Facts()) or call.refuse(
                    f"the range of {root.name} is loaded from a tensor. Use where= for that."
                )
                inside.append(make.within(root, bounds.min, make.add(*bounds)))
        unfolding = Unfolding(earlier.relations, {x: r.extent for x, r in ranges.items()}, Facts())
        self.count = simplify(make.maximum(unfolding.extents[loops[0]], 0), Facts())
        self.time = spatial_axis("step", simplify(make.add(self.count, 1), Facts()))
        self.block = [spatial_axis(x.name, unfolding.extents[x]) for x in loops[1:]]
        values = unfolding.values(
            dict(zip(loops, [make.sub(self.time, 1), *self.block], strict=True))
        )
        roots = element | {x: make.add(bounds.min, values[x]) for x, bounds in ranges.items()}
        guards = [guard.condition for guard in unfolding.guards(values)]
        # These hold anyway. Where that cannot be proved, they keep the reads free of checks.
        guards += [
            make.within(values[x], ZERO, bounds.extent)
            for x, bounds in ranges.items()
            if values[x].variables.isdisjoint(self.block)
        ]
        self.point: dict[Var, Expr] = {x: roots[x] for x in declared}
        if factoring is not None:
            inside.append(factoring.exists)
            self.point = {x: walk.substitute(y, roots) for x, y in factoring.point.items()}
        self.exists = make.all_of([*guards, *(walk.substitute(x, roots) for x in inside)])
        self.rows = [*self.parts, *fusion.rows]

    def placed(self, expr: Expr) -> Expr:
        """At one term of a block."""
        facts = Facts()
        for axis in *self.rows, *self.block:
            facts = facts.bind(axis, ZERO, axis.bounds.extent)
        facts = facts.bind(self.time, make.index(1), self.time.bounds.extent)
        return simplify(walk.substitute(expr, self.point), facts)

    def stage(self, name: str, axes: Sequence[IterVar], value: Expr) -> Read:
        """A new stage, and its element at `axes`."""
        own = [spatial_axis(axis.name, axis.bounds.extent) for axis in axes]
        value = walk.substitute(value, dict(zip(axes, own, strict=True)))
        self.made.append(ComputeOp(name, own, make_formula(name, own, [value])).output(0))
        return read(self.made[-1], axes)

    def of_block(self, member: Member, term: Expr) -> Expr:
        """The member's reduction over the terms of one step."""
        reduction = member.reduction
        where = self.placed(make.all_of([self.exists, reduction.where]))
        identity = reduction.combiner.identities
        if not self.block:
            return make.select(where, term, identity[0])
        axes = tuple(IterVar(x.name, x.bounds, IterVar.CommReduce) for x in self.block)
        own: dict[Var, Expr] = dict(zip(self.block, axes, strict=True))
        ranges = tuple(axis.bounds for axis in axes)
        made = reducers.Reduction(reduction.combiner, axes, ranges, (term,), where, identity)
        return made.map(lambda x: walk.substitute(x, own)).components()[0]

    def build(self, schedule: Schedule) -> Fold:
        fusion, lead = self.fusion, self.fusion.leader
        members, here = [*fusion.followers, lead], [self.time, *self.rows]
        states = {x: self.state(x) for x in members}
        old = {x: read(states[x], [make.sub(self.time, 1), *self.rows, *x.own]) for x in members}
        block = self.of_block(lead, self.placed(lead.term.core))
        (combined,) = lead.reduction.combiner.combine(
            [old[lead]], [make.cast(block, old[lead].type)]
        )
        new = self.stage(f"{lead.op.name}.step", here, combined)
        self.made._steps[lead.op] = new.tensor

        shared: dict[int, tuple[Expr, Read]] = {}
        updates = [self.update(x, old, new, shared) for x in fusion.followers]
        # Last, so that all which needs the old value comes before it is overwritten.
        updates.append(self.stage(f"{lead.op.name}.keep", here, new).tensor)
        first = spatial_axis("step", make.index(1))
        inits = [
            self.stage(f"{x.op.name}.start", [first, *self.rows, *x.own], self.start(x, states[x]))
            for x in members
        ]
        name = f"{lead.op.name}.fold"
        results = scan([x.tensor for x in inits], updates, list(states.values()), name=name)
        results = [results] if isinstance(results, Tensor) else results
        self.made.scan = results[0]
        self.made.append(results[0])
        last = {
            x: read(result, [self.count, *self.rows, *x.own])
            for x, result in zip(members, results, strict=True)
        }
        op = results[0].op
        active = walk.substitute(
            self.active(), dict(zip(here, [op.scan_axis, *op.axis], strict=False))
        )
        finished = self.finished(last)
        rewire([schedule[op] for op in finished], self.made, list(finished.values()))
        self.made[:] = [x for x in self.made if x.op in schedule.stage_by_op]
        schedule[op].active = active
        return self.made

    def state(self, member: Member) -> Tensor:
        dtype, steps = member.reduction.sources[0].type, integer(self.count)
        if dtype == "float32" and member.reduction.combiner.float_sums[0]:
            is_long = math.prod(integer(x.bounds.extent) or 1 for x in self.block) >= _LONG_BLOCK
            is_tile = bool(member.own) or (
                not self.fusion.followers and member.term.core.op == "mul"
            )
            limit = _FEW_STEPS_OF_TILES if is_tile else _FEW_STEPS
            is_few = is_tile and is_long if steps is None else steps <= limit
            dtype = dtype if is_few else "float64"
        shape = [axis.bounds.extent for axis in (self.time, *self.rows, *member.own)]
        return placeholder(shape, dtype, f"{member.op.name}.state")

    def start(self, member: Member, state: Tensor) -> Expr:
        reduction = member.reduction
        is_whole = member is self.fusion.leader and not self.parts
        return make.cast(
            (reduction.initial if is_whole else reduction.combiner.identities)[0], state.dtype
        )

    def update(
        self,
        member: Member,
        old: Mapping[Member, Read],
        new: Read,
        shared: dict[int, tuple[Expr, Read]],
    ) -> Tensor:
        """`shared` has the stages that an earlier member needed too, by their values."""
        from te.schedule.scans.repair import repaired

        fusion, here, own = self.fusion, [self.time, *self.rows], frozenset(member.own)
        extreme, total = make.cast(new, fusion.extreme.type), old[member].as_expr()
        where, term = member.reduction.where, member.term.core

        def stored(name: str, axes: Sequence[IterVar], value: Expr) -> Read:
            if value.serial not in shared:
                shared[value.serial] = value, self.stage(f"{fusion.name}.{name}", axes, value)
            return shared[value.serial][1]

        def at_step(expr: Expr) -> Expr:
            return self.placed(walk.substitute(expr, {fusion.extreme: extreme}))

        if member.repair is not None:
            factor = member.repair.at(old[fusion.leader], extreme)
            axes = [*here, *member.own] if factor.variables & own else here
            total = repaired(total, stored("repair", axes, factor))
        weights: dict[int, Expr] = {}
        parts = terms.row_parts(term, lambda x: x.variables.isdisjoint(own))
        for part in parts if self.block and where.variables.isdisjoint(own) else ():
            if fusion.extreme in part.variables:
                if part.op == "cast" and part.type == "float32":  # its reader widens it
                    part = part.args[0]
                value = make.select(make.all_of([self.exists, where]), part, const(0, part.type))
                weights[part.serial] = found = stored(
                    "weights", [*here, *self.block], at_step(value)
                )
                self.made.weights += [] if found.tensor in self.made.weights else [found.tensor]
        block = self.of_block(member, at_step(walk.replace(term, weights)))
        (value,) = member.reduction.combiner.combine([total], [make.cast(block, total.type)])
        step: Tensor = self.stage(f"{member.op.name}.step", [*here, *member.own], value).tensor
        self.made._steps[member.op] = step
        return step

    def active(self) -> Expr:
        """Holds wherever a term may change a state."""
        masks, conditions = terms.Masks(self.fusion.value_of), {}
        for member in self.fusion.leader, *self.fusion.followers:
            reduction, visible = member.reduction, member.condition
            identity = reduction.combiner.identities[0].payload
            if visible is TRUE and (identity == 0 or math.isinf(identity)):
                visible = masks.unless(member.term.core, identity)
            parts = make.conjuncts(
                self.placed(make.all_of([self.exists, reduction.where, visible]))
            )
            condition = make.all_of(
                sorted({x.serial: x for x in parts}.values(), key=lambda x: x.order)
            )
            conditions[condition.serial] = condition
        return make.any_of(conditions.values())

    def finished(self, last: Mapping[Member, Read]) -> dict[Operation, ComputeOp]:
        """The new definitions of the reductions."""
        from te.schedule.scans.repair import repaired

        fusion, lead = self.fusion, self.fusion.leader

        def over_parts(member: Member, value: Expr, initial: Expr) -> Expr:
            if not self.parts:
                return value
            axis = IterVar(self.parts[0].name, self.parts[0].bounds, IterVar.CommReduce)
            term = walk.substitute(make.cast(value, initial.type), {self.parts[0]: axis})
            combiner = member.reduction.combiner
            whole = reducers.Reduction(combiner, (axis,), (axis.bounds,), (term,), TRUE, (initial,))
            return whole.components()[0]

        extreme = over_parts(lead, last[lead], lead.reduction.initial[0])
        if self.parts:
            extreme = self.stage(f"{lead.op.name}.all", fusion.rows, extreme)
        extreme = make.cast(extreme, fusion.extreme.type)
        results = {lead: extreme}
        for member in fusion.followers:
            reduction, total = member.reduction, last[member].as_expr()
            identity, initial = reduction.combiner.identities[0], reduction.initial[0]
            if member.repair is not None and self.parts:
                total = repaired(total, member.repair.at(last[lead], extreme))
            total = make.cast(over_parts(member, total, identity), identity.type)
            has_terms = make.all_of(_nonempty(x, fusion) for x in reduction.ranges)
            if member.repair is not None and member.condition is TRUE:
                # Where all terms were skipped, they would have been NaN if these are not finite.
                for value in member.repair.references:
                    nothing = make.cast(make.apply("sub", value, value), total.type)
                    total = make.select(has_terms, make.apply("add", total, nothing), total)
            elif member.condition is not TRUE or reduction.where is not TRUE:
                has_terms = make.apply("ne", total, identity)
            if has_terms is FALSE:  # the result must still read the scan, or that would be gone
                has_terms = make.apply("ne", total, identity)
            total = member.term.applied(total, has_terms)
            if initial is not identity:
                (total,) = reduction.combiner.combine([initial], [total])
            results[member] = walk.substitute(total, {fusion.extreme: extreme})
        return {member.op: _redefined(member, result) for member, result in results.items()}


def _nonempty(bounds: Range, fusion: Fusion) -> Expr:
    return make.lt(0, bounds.extent) if bounds.extent.variables.isdisjoint(fusion.axes) else TRUE


def _redefined(member: Member, result: Expr) -> ComputeOp:
    axes: list[Any] = list(member.element)
    own = {x: axis for axis, x in member.element.items() if isinstance(x, Var)}
    values = member.formula.finish([walk.substitute(result, own)])
    op = member.op
    return ComputeOp(op.name, axes, make_formula(op.name, axes, values), op.tag, op.attrs)
