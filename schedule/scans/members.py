"""The reductions that `rolling_update` fuses, each in terms of the axes of the first one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from te import dtypes
from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.declare import spatial_axis
from te.ir import make, walk
from te.ir.expr import ONE, TRUE, ZERO, Const, Expr, IterVar, Read, Var
from te.reduction import Reduction
from te.schedule.calls import Call
from te.schedule.scans import terms
from te.schedule.stage import Stage
from te.tensor import ComputeOp, Formula, Operation, ScanOp, topological

if TYPE_CHECKING:
    from te.schedule.scans.repair import Repair


@dataclass(eq=False)
class Member:
    op: Operation  # the user's
    formula: Formula  # on its own axes
    element: dict[Var, Expr]  # its axes, in terms of the leader's and of `own`
    own: list[IterVar]  # stand for the axes that the leader lacks
    reduction: Reduction  # in those terms, with the leader's result as `Fusion.extreme`
    term: terms.Factored
    repair: Repair | None = None
    condition: Expr = TRUE  # under which a term uses the leader's result


class Fusion:
    """A reduction, the leader, and those that follow it through its loop."""

    def __init__(
        self,
        stages: Mapping[Operation, Stage],
        leader: Operation,
        wanted: Sequence[Operation],
        call: Call,
    ) -> None:
        self.stages, self.call, self.name = stages, call, leader.name
        self.dependent = {leader}
        order = topological([leader, *wanted], self._producers)
        for op in order:
            if not self.dependent.isdisjoint(self._producers(op)):
                self.dependent.add(op)
        for op in wanted:
            if op is leader or op not in self.dependent:
                call.refuse(f"{op.name} does not depend on {leader.name}.")
        self._require_outside_scans(order)
        first = self._reducing(leader)
        self.rows = [axis for axis in first.axis if axis.bounds.extent is not ONE]
        self.axes = dict.fromkeys(first.reduce_axis).keys()
        self.leader = self._member(leader, {x: x for x in self.rows})
        self.extreme = Var(f"{leader.name}.running", self.leader.reduction.sources[0].type)
        self.followers: list[Member] = []
        for op in order:
            if op in self.dependent and op is not leader and (op in wanted or not self.is_map(op)):
                self.followers.append(self._follower(op))

    def definition(self, op: Operation) -> Operation:
        return self.stages[op].definition

    def _producers(self, op: Operation) -> list[Operation]:
        return [tensor.op for tensor in self.definition(op).input_tensors]

    def is_map(self, op: Operation) -> bool:
        found = self.definition(op)
        return isinstance(found, ComputeOp) and found.formula.reduction is None

    def _require_outside_scans(self, needed: Collection[Operation]) -> None:
        for scan in (x.op for x in self.stages.values() if isinstance(x.op, ScanOp)):
            if scan not in needed and any(x.op in needed for x in scan.state_placeholder):
                self.call.refuse(f"this is inside the scan {scan.name}, and scans do not nest.")

    def _reducing(self, op: Operation) -> ComputeOp:
        found = self.definition(op)
        reduction = found.formula.reduction if isinstance(found, ComputeOp) else None
        if reduction is None or not reduction.combiner.builtin or op.num_outputs > 1:
            self.call.refuse(f"{op.name} must be one te.sum, te.max or te.min.")
        assert isinstance(found, ComputeOp)
        return found

    def value_of(self, element: Read) -> Expr | None:
        """With the result of a reduction as a variable."""
        found = self.definition(element.tensor.op)
        if not isinstance(found, ComputeOp):
            return None
        value = found.formula.values[element.tensor.value_index]
        return _at(value, dict(zip(found.axis, element.args, strict=True)))

    def expanded(self, expr: Expr, inlines: Callable[[Operation], bool]) -> Expr:
        def rule(node: Expr) -> Expr | walk.Again:
            if not isinstance(node, Read):
                return node
            if self.is_map(node.tensor.op) and inlines(node.tensor.op):
                value = self.value_of(node)
                assert value is not None
                return walk.Again(value)
            number = self._number(node)
            return _at(node, {}) if number is None else number

        return walk.rewrite(expr, rule, lambda x: not x.reads_memory)

    def _number(self, expr: Expr | None) -> Const | None:
        """What all elements are, if a tensor is filled with one number."""
        while isinstance(expr, Read) and self.is_map(expr.tensor.op):
            expr = self.value_of(expr)
        return expr if isinstance(expr, Const) else None

    def _member(self, op: Operation, rows: dict[IterVar, IterVar]) -> Member:
        found = self._reducing(op)
        formula, element, own = found.formula.widened(), dict[Var, Expr](), []
        for axis in found.axis:
            element[axis] = rows.get(axis, ZERO)
            if axis not in rows and axis.bounds.extent is not ONE:
                own.append(spatial_axis(axis.name, axis.bounds.extent))
                element[axis] = own[-1]
        assert formula.reduction is not None
        point = element | dict(zip(formula.reduction.axes, self.axes, strict=False))
        inlines = self.dependent.__contains__
        reduction = formula.reduction.map(lambda x: self.expanded(_at(x, point), inlines))
        return Member(op, formula, element, own, reduction, terms.Factored(reduction.sources[0]))

    def _rows_of(self, op: Operation) -> dict[IterVar, IterVar]:
        """Which of its axes stands for each of the leader's."""
        found, members = self._reducing(op), {x.op: x for x in (self.leader, *self.followers)}
        exprs = [self.expanded(x, self.dependent.__contains__) for x in found.formula.operands]
        reads = (x for x in walk.memory_nodes(exprs) if isinstance(x, Read))
        rows: dict[IterVar, IterVar] = {}
        for element in (x for x in reads if x.tensor.op in members):
            places = zip(members[element.tensor.op].element.values(), element.args, strict=True)
            for row, index in places:
                if not isinstance(row, IterVar) or row not in set(self.rows):
                    continue
                if not (
                    isinstance(index, IterVar)
                    and index in set(found.axis)
                    and index.bounds.extent is row.bounds.extent
                    and rows.setdefault(index, row) is row
                    and len(set(rows.values())) == len(rows)
                ):
                    self.call.refuse(
                        f"{op.name} reads {element}, but each of its elements must use one "
                        f"element of {self.name}, which its own axes pick."
                    )
        return rows

    def _follower(self, op: Operation) -> Member:
        member, lead = self._member(op, self._rows_of(op)), self.leader
        ranges = [[x for pair in each.reduction.ranges for x in pair] for each in (member, lead)]
        if not make.same(*ranges):
            self.call.refuse(f"{op.name} and {self.name} do not reduce over the same range.")
        value = _at(lead.formula.finish([self.extreme])[0], lead.element)
        names = {x.op: x for x in self.followers}

        def running(expr: Expr) -> Expr:
            return value if isinstance(expr, Read) and expr.tensor.op is lead.op else expr

        def followed(expr: Expr) -> list[str]:
            reads = (x for x in walk.memory_nodes([expr]) if isinstance(x, Read))
            return [x.tensor.name for x in reads if x.tensor.op in names]

        member.reduction = reduction = member.reduction.map(lambda x: walk.rewrite(x, running))
        if self.extreme in reduction.where.variables or followed(reduction.where):
            self.call.refuse(f"which terms {op.name} takes depends on {self.name}.")
        source, problem = reduction.sources[0], ""
        if not reduction.combiner.float_sums[0]:
            if self.extreme in source.variables or followed(source):
                self.call.refuse(f"{op.name} is no sum of floats, so no factor repairs it.")
            member.term = terms.Factored(source)
            return member
        # A factor made from the leader stays in the term if it can, as it may keep that in range.
        for moves_all in False, True:

            def can_wait(expr: Expr, moves_all: bool = moves_all) -> bool:
                is_moved = self.extreme in expr.variables and (moves_all or expr.type == "bool")
                return expr.variables.isdisjoint(self.axes) and bool(is_moved or followed(expr))

            member.term = terms.factored(source, can_wait)
            if others := followed(member.term.core):
                self.call.refuse(f"{others[0]} is not just a factor of the terms of {op.name}.")
            if not (reason := self._derive(member)):
                return member
            problem = problem or reason
        self.call.refuse(
            f"{op.name} cannot be repaired as {self.name} changes. Its terms {problem}."
        )

    def _derive(self, member: Member) -> str | None:
        """Sets the member's repair, or says why it has none."""
        if self.extreme not in member.term.core.variables:
            return None
        lead = self.leader.reduction
        sign = {"max": 1, "min": -1}.get(lead.combiner.name)
        if sign is None or not dtypes.is_float(self.extreme.type):
            return "use it other than as a factor, and it is no maximum or minimum of floats"
        from te.schedule.scans import repair  # sympy takes a while to import

        def plain(expr: Expr) -> Expr:
            return self.expanded(expr, lambda _: True)

        term = plain(member.term.core)
        ((_, reached),) = walk.reaching_conditions(term, lambda x: x is self.extreme)
        around = [x for x in make.conjuncts(reached) if self.extreme not in x.variables]
        member.condition = make.all_of([plain(member.reduction.where), *around])
        known = make.conjuncts(member.condition)
        own = terms.unmasked(plain(lead.sources[0]), known)
        try:
            member.repair = repair.derive(
                term,
                self.extreme,
                sign,
                list(own) if terms.follows(plain(lead.where), known) else [],
                self.axes,
            )
        except repair.NoRepair as reason:
            return str(reason)
        return None


def _at(expr: Expr, values: dict[Var, Expr]) -> Expr:
    """Equal indices become equal nodes."""
    return simplify(walk.substitute(expr, values), Facts())
