"""Reduction ranges that depend on other axes, as in a triangular or a ragged sum.

Such a range is used as it is when its loops lie inside those of the axes that it depends on.
In any other order the loops run over a hull, and a guard keeps the real range. The hull of a
loaded range is found by the kernel.
"""

from collections.abc import Iterable, Mapping, Sequence

from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.interval import Relaxer
from te.ir.expr import IterVar, Range
from te.schedule.relations import Relation, descendants


def loops_follow(
    relations: Sequence[Relation],
    leaves: Sequence[IterVar],
    axis: IterVar,
    needed: Iterable[IterVar],
) -> bool:
    """Whether every loop made from `axis` lies inside every loop made from `needed`."""
    own, others = descendants(relations, [axis]), descendants(relations, needed)
    first = min(n for n, leaf in enumerate(leaves) if leaf in own)
    return all(n < first for n, leaf in enumerate(leaves) if leaf in others)


def hull(axis: IterVar, scope: Mapping[IterVar, Range], facts: Facts) -> Range | None:
    """A range that holds `axis` for all values of the axes before it in `scope`."""
    relaxer = Relaxer({}, facts)
    for item, bounds in scope.items():
        relaxer.relax(item, *bounds)
    interval = relaxer.of(form_of(axis))
    if interval.low is None or interval.high is None:
        return None
    return Range(interval.low.expr(), (interval.high - interval.low + 1).expr())
