"""The loops of one stage over its region: their extents, the indices they give, their guards."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.interval import Relaxer
from te.arith.simplify import proves, simple_form, simplify
from te.dtypes import INDEX
from te.errors import ScheduleError
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ONE, ZERO, Expr, IterVar, Load, Range, Var, integer, load
from te.schedule.binding import bound_loops
from te.schedule.lowering.graph import Node
from te.schedule.ranges import hull, loops_follow
from te.schedule.relations import Fuse, Guard, Split, Unfolding, descendants, mixes_kinds
from te.tensor import ScanOp

# The pragma is a hint, and scripts give it values that only a GPU compiler takes lightly.
_MOST_AUTOMATIC_COPIES = 512


class Survey(NamedTuple):
    """Finds the hull of a loaded range, over the rows whose loops lie inside its own."""

    bounds: Range
    low: Load
    high: Load


@dataclass
class Level:
    """One loop."""

    leaf: IterVar
    var: Var
    kind: ir.LoopKind
    pragmas: dict[str, Any]
    extent: Expr = ZERO
    surveys: list[Survey] = field(default_factory=list)  # before the lets
    lets: list[ir.Let] = field(default_factory=list)  # just before the loop
    unroll_steps: int = 0


class Loops:
    def __init__(self, node: Node, facts: Facts, outer: Mapping[Var, Expr]) -> None:
        """`facts` hold where the stage is computed, and `outer` gives the steps of scans there."""
        stage = node.stage
        self.node = node
        self.outer = outer
        self.levels = [
            Level(
                leaf,
                Var(leaf.name),
                stage.loop_kinds.get(leaf, ir.LoopKind.SERIAL),
                stage.pragmas.get(leaf, {}),
            )
            for leaf in stage._leaves
        ]
        self.ranges = {
            a: Range(d.base, d.size)
            for a, d in zip(node.axes, node.region.dimensions, strict=False)
        }
        self._conditions: list[Expr] = []
        if isinstance(node.op, ScanOp):
            self.ranges[node.op.scan_axis] = node.op.scan_axis.bounds
        elif node.formula is not None and node.formula.reduction is not None:
            reduction = node.formula.reduction
            for axis, bounds in zip(reduction.axes, reduction.ranges, strict=True):
                self.ranges[axis] = self._reduction_range(axis, bounds, facts)

        extents = {axis: bounds.extent for axis, bounds in self.ranges.items()}
        kept = stage._leaves if node.keeps_splits else bound_loops(stage)
        self.unfolding = Unfolding(stage.relations, extents, facts, kept)
        self.offsets = self.unfolding.values(self._counters())
        self.indices = self._indices(self.offsets)
        # What is known outside each loop, and then inside the last. Being inside a loop implies
        # that its extent is positive, which must not be assumed where the loop is absent.
        self.facts = [facts]
        self.element_facts = [facts]  # also hold before and after the reduction
        self.plain_facts = facts  # hold anywhere in the stage
        for level in self.levels:
            level.lets = [ir.Let(let.var, self.at(let.value)) for let in level.lets]
            level.extent = simplify(self.at(self.unfolding.extents[level.leaf]), self.plain_facts)
            # It may stand in a register tile, which no thread can share.
            if level.extent is ONE and level.kind not in ir.BOUND:
                level.kind = ir.LoopKind.SERIAL
            self.facts.append(self.facts[-1].bind(level.var, ZERO, level.extent))
            self.element_facts.append(
                _enter(self.element_facts[-1], level.leaf, level.var, level.extent)
            )
            self.plain_facts = self.plain_facts.counting(level.var, level.extent)
        self._check_unpredicated()
        self._unroll_small_loops()

    def _reduction_range(self, axis: IterVar, bounds: Range, facts: Facts) -> Range:
        stage = self.node.stage
        bounds = Range(*(walk.substitute(bound, self.outer) for bound in bounds))
        needed = [root for root in self.ranges if any(root in bound.variables for bound in bounds)]
        loaded = any(bound.reads_memory for bound in bounds)
        loops = descendants(stage.relations, [axis])
        first = next(level for level in self.levels if level.leaf in loops)
        if not loops_follow(stage.relations, stage._leaves, axis, needed):
            self._conditions.append(make.within(axis, bounds.min, make.add(*bounds)))
            lets = {let.var for level in self.levels for let in level.lets}
            wider = None if loaded else hull(axis, self.ranges | {axis: bounds}, facts)
            if wider is not None and not any(bound.variables & lets for bound in wider):
                return wider
            if any(root.reduces for root in needed) or mixes_kinds(stage.relations):
                names = ", ".join(root.name for root in needed)
                raise ScheduleError(
                    f"In {stage.name}, the range of {axis.name} is loaded at an index that depends "
                    f"on {names}, so its loops must stay inside all the loops of {names}."
                )
            ends = (load(ir.Buffer(f"{axis.name}.{x}", "int64", ()), []) for x in ("low", "high"))
            first.surveys.append(survey := Survey(bounds, *ends))
            low, high = make.cast(survey.low, INDEX), make.cast(survey.high, INDEX)
            bounds = Range(low, make.sub(high, low))
        # Named, a loaded bound is as good as a loop variable to the stages attached inside.
        named = [
            Var(f"{axis.name}.{word}") if bound.reads_memory else bound
            for word, bound in zip(("begin", "extent"), bounds, strict=True)
        ]
        first.lets += [
            ir.Let(v, x)
            for v, x in zip(named, bounds, strict=True)
            if isinstance(v, Var) and v is not x
        ]
        return Range(*named)

    def _counters(self) -> dict[IterVar, Expr]:
        extents = self.unfolding.extents
        return {x.leaf: ZERO if extents[x.leaf] is ONE else x.var for x in self.levels}

    def _indices(self, offsets: Mapping[IterVar, Expr]) -> dict[Var, Expr]:
        """The value of each root axis, in terms of loop variables."""
        indices: dict[Var, Expr] = {a: make.add(r.min, offsets[a]) for a, r in self.ranges.items()}
        for axis in indices:
            # A range may depend on other axes, whose loops lie further out.
            while indices[axis].variables & indices.keys():
                indices[axis] = walk.substitute(indices[axis], indices)
        return {**self.outer, **indices}

    def at(self, expr: Expr) -> Expr:
        """`expr` with the axes of the stage in terms of its loop variables."""
        return walk.substitute(expr, self.indices)

    @property
    def guards(self) -> list[Guard]:
        guards = self.unfolding.guards(self.offsets)
        if self.node.is_unguarded:  # but for the steps that do not exist at all
            tile = {x.var for x in self.levels if x.kind is ir.LoopKind.SPREAD}
            steps = (self.at(x.condition) for x in guards if x.reduces)
            return [Guard(x, True) for x in steps if tile.isdisjoint(x.variables)]
        guards += [Guard(condition, False) for condition in self.node.region.conditions]
        guards += [Guard(condition, True) for condition in self._conditions]
        if any(level.lets for level in self.levels):
            # A bound was checked for the elements that exist, so without any it is not loaded.
            guards += [Guard(make.lt(0, bounds.extent), False) for bounds in self.node.box]
        return [Guard(self.at(guard.condition), guard.reduces) for guard in guards]

    @property
    def steps(self) -> Mapping[Var, Expr]:
        """The steps of the scans that enclose what is attached here."""
        return self.indices if isinstance(self.node.op, ScanOp) else self.outer

    def with_elements(self, facts: Facts, and_terms: bool = False) -> Facts:
        """What holds for the elements that exist, or for the terms of their reductions.

        What fused loops are divided by is positive. A tile stays within the part of an axis that
        it was split from, such as a group of channels.
        """
        parts = [x for x in self.node.stage.relations if isinstance(x, Fuse | Split)]
        parts = [x for x in parts if and_terms or not x.inner.reduces]
        extents = {x.inner: form_of(self.at(self.unfolding.extents[x.inner])) for x in parts}
        known = [extents[x.inner] - 1 for x in parts if isinstance(x, Fuse)]
        if self.node.keeps_splits:
            tiled = (x.inner for x in parts if isinstance(x, Split))
            known += (extents[x] - 1 - simple_form(self.at(self.offsets[x]), facts) for x in tiled)
        return facts.adding(x for x in known if x.terms)

    def relax(self, relaxer: Relaxer, begin: int, end: int | None = None) -> None:
        """Lets the loops from position `begin` range."""
        for level in self.levels[begin:end]:
            for let in level.lets:
                relaxer.relax(let.var, let.value, make.index(1))
            relaxer.relax(level.var, ZERO, level.extent)

    def relax_bound(self, relaxer: Relaxer, end: int, kinds: frozenset[ir.LoopKind]) -> None:
        """Lets the loops before position `end` range, if they are bound to one of `kinds`."""
        for level in self.levels[:end]:
            if level.kind in kinds:
                relaxer.relax(level.var, ZERO, level.extent)

    def relaxed_indices(self, relaxer: Relaxer, begin: int) -> dict[Var, Expr]:
        """The indices while the loops from position `begin` range.

        An axis that lies wholly in those loops ranges as one variable, which leaves out the
        overhang of its splits and needs no division.
        """
        in_reduction = any(level.leaf.reduces for level in self.levels[:begin])
        relaxer.facts = self.with_elements(relaxer.facts, in_reduction and self.node.is_tile)
        self.relax(relaxer, begin)
        given = self._counters()
        tight = dict(zip(self.node.axes, self.node.region.dimensions, strict=False))
        for axis in sorted(
            self.unfolding.covered(x.leaf for x in self.levels[begin:]), key=lambda a: a.serial
        ):
            narrowed = relaxer.tight and axis in tight
            if axis in given and not narrowed:
                continue
            given[axis] = var = Var(axis.name)
            first, extent = make.index(0), self.at(self.unfolding.extents[axis])
            relaxer.facts = _enter(relaxer.facts, axis, var, extent)
            if narrowed:
                low, high = tight[axis].low, tight[axis].high
                first = (low - form_of(tight[axis].base)).expr()
                extent = (high - low + 1).expr()
            relaxer.relax(var, first, extent)
        return self._indices(self.unfolding.values(given))

    def _check_unpredicated(self) -> None:
        stage, extents = self.node.stage, self.unfolding.extents
        for relation in stage.relations:
            if isinstance(relation, Split) and relation in stage.calls:
                covered = make.mul(extents[relation.outer], extents[relation.inner])
                if not proves(self.at(make.le(covered, extents[relation.parent])), self.facts[-1]):
                    stage.calls[relation].refuse_late(
                        f"disable_predication needs proof that {relation.amount} divides the "
                        f"extent {self.at(extents[relation.parent])}. Leave it out: full tiles "
                        "have no guards anyway."
                    )

    def _unroll_small_loops(self) -> None:
        parent = self.node.parent
        steps = parent.loops.levels[self.node.position].unroll_steps if parent else 0
        for level in self.levels:
            level.unroll_steps = steps = level.pragmas.get("auto_unroll_max_step", steps)
        copies = 1
        for position, level in reversed(list(enumerate(self.levels))):
            extent = integer(level.extent)
            if level.kind is not ir.LoopKind.VECTORIZED:
                if (
                    extent is None
                    or position in self.node.attached
                    or level.kind in (ir.LoopKind.PARALLEL, *ir.BOUND)
                ):
                    break
                copies *= extent
                if copies <= min(level.unroll_steps, _MOST_AUTOMATIC_COPIES) and self.node.formula:
                    level.kind = ir.LoopKind.UNROLLED


def _enter(facts: Facts, axis: IterVar, var: Var, extent: Expr) -> Facts:
    return facts.counting(var, extent) if axis.reduces else facts.bind(var, ZERO, extent)
