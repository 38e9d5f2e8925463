"""How a stage's loops derive from its axes, and the one walk that turns them into indices."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.ir import make
from te.ir.expr import ONE, ZERO, Const, Expr, IterVar


@dataclass(frozen=True, eq=False)
class Split:
    parent: IterVar
    outer: IterVar
    inner: IterVar
    amount: Expr
    by_factor: bool  # whether `amount` is the inner extent, or else the outer


@dataclass(frozen=True, eq=False)
class Fuse:
    outer: IterVar
    inner: IterVar
    fused: IterVar


@dataclass(frozen=True, eq=False)
class Skew:
    """`skewed` is `axis + factor * along`. It replaces `axis`, and `along` stays."""

    axis: IterVar
    along: IterVar
    factor: int
    skewed: IterVar


@dataclass(frozen=True, eq=False)
class Singleton:
    """A loop of one iteration that derives from no axis."""

    axis: IterVar


Relation: TypeAlias = Split | Fuse | Skew | Singleton


def inputs_and_outputs(relation: Relation) -> tuple[tuple[IterVar, ...], tuple[IterVar, ...]]:
    if isinstance(relation, Split):
        return (relation.parent,), (relation.outer, relation.inner)
    if isinstance(relation, Fuse):
        return (relation.outer, relation.inner), (relation.fused,)
    if isinstance(relation, Skew):
        return (relation.axis,), (relation.skewed,)
    return (), (relation.axis,)


def descendants(relations: Iterable[Relation], axes: Iterable[IterVar]) -> set[IterVar]:
    """`axes` and all that were made from them."""
    found = set(axes)
    for inputs, outputs in map(inputs_and_outputs, relations):
        if not found.isdisjoint(inputs):
            found.update(outputs)
    return found


def mixes_kinds(relations: Iterable[Relation]) -> bool:
    """Whether a spatial axis was fused with a reduction axis."""
    return any(isinstance(r, Fuse) and r.outer.reduces != r.inner.reduces for r in relations)


class Guard(NamedTuple):
    condition: Expr
    reduces: bool  # it limits the terms of a reduction, not the elements computed


class Unfolding:
    """The extents, indices and guards that follow from relations and the extents of the roots.

    Loops, initial stores, region inference and rewrites all use this, so they cannot disagree.
    Every axis counts from zero. A split by more than there is shrinks to fit, unless it sets
    the extent of one of the `bound` loops.
    """

    def __init__(
        self,
        relations: Sequence[Relation],
        roots: Mapping[IterVar, Expr],
        facts: Facts,
        bound: Iterable[IterVar] = (),
    ) -> None:
        self.relations = relations
        kept = set(bound)
        for inputs, outputs in map(inputs_and_outputs, reversed(relations)):
            kept.update(() if kept.isdisjoint(outputs) else inputs)
        self.extents = extents = dict(roots)
        for relation in relations:
            if isinstance(relation, Split):
                whole, amount = extents[relation.parent], make.maximum(relation.amount, 1)
                piece = relation.inner if relation.by_factor else relation.outer
                if isinstance(whole, Const) and isinstance(amount, Const) and piece not in kept:
                    amount = make.maximum(make.minimum(amount, whole), 1)
                parts = [simplify(x, facts) for x in (make.ceildiv(whole, amount), amount)]
                outer, inner = parts if relation.by_factor else parts[::-1]
                extents[relation.outer], extents[relation.inner] = outer, inner
            elif isinstance(relation, Fuse):
                product = make.mul(extents[relation.outer], extents[relation.inner])
                extents[relation.fused] = simplify(product, facts)
            elif isinstance(relation, Skew):
                shift = make.mul(make.sub(extents[relation.along], 1), relation.factor)
                extents[relation.skewed] = simplify(make.add(extents[relation.axis], shift), facts)
            else:
                extents[relation.axis] = ONE

    def values(self, given: Mapping[IterVar, Expr]) -> dict[IterVar, Expr]:
        """The value of every axis, from those of the leaves. Other axes may be given too."""
        values = dict(given)
        for relation in reversed(self.relations):
            if isinstance(relation, Split) and relation.outer in values:
                start = make.mul(values[relation.outer], self.extents[relation.inner])
                values.setdefault(relation.parent, make.add(start, values[relation.inner]))
            elif isinstance(relation, Fuse) and relation.fused in values:
                fused, width = values[relation.fused], self.extents[relation.inner]
                values.setdefault(relation.outer, make.floordiv(fused, width))
                values.setdefault(relation.inner, make.floormod(fused, width))
            elif isinstance(relation, Skew):
                shift = make.mul(values[relation.along], relation.factor)
                values[relation.axis] = make.sub(values[relation.skewed], shift)
        return values

    def guards(self, values: Mapping[IterVar, Expr]) -> list[Guard]:
        """The conditions under which the leaves visit each point of the roots exactly once.

        Every split has one. It is the simplifier that drops those that always hold.
        """
        guards = []
        for relation in reversed(self.relations):
            if isinstance(relation, Split) and relation.parent in values:
                inside = make.lt(values[relation.parent], self.extents[relation.parent])
                guards.append(Guard(inside, relation.parent.reduces))
            elif isinstance(relation, Fuse) and relation.fused in values:
                # Two symbolic extents can both be negative, and their product positive.
                positive = make.lt(0, self.extents[relation.inner])
                guards.append(Guard(positive, relation.fused.reduces))
            elif isinstance(relation, Skew):
                inside = make.within(values[relation.axis], 0, self.extents[relation.axis])
                guards.append(Guard(inside, False))
        return guards

    def leaves_at(self, roots: Mapping[IterVar, Expr]) -> dict[IterVar, Expr]:
        """The inverse of `values`: where the leaves are when they visit this point."""
        values = dict(roots)
        for relation in self.relations:
            if isinstance(relation, Split) and relation.parent in values:
                parent, width = values[relation.parent], self.extents[relation.inner]
                values[relation.outer] = make.floordiv(parent, width)
                values[relation.inner] = make.floormod(parent, width)
            elif isinstance(relation, Fuse) and relation.outer in values:
                start = make.mul(values[relation.outer], self.extents[relation.inner])
                values[relation.fused] = make.add(start, values[relation.inner])
            elif isinstance(relation, Singleton):
                values[relation.axis] = ZERO
        return values

    def covered(self, leaves: Iterable[IterVar]) -> set[IterVar]:
        """The axes whose every loop is among `leaves`."""
        found = set(leaves)
        for inputs, outputs in map(inputs_and_outputs, reversed(self.relations)):
            if found.issuperset(outputs):
                found.update(inputs)
        return found
