"""Drops the tie-break of an arg-reduction whose terms come in the order of their indices.

A reducer that may be regrouped compares the indices of equal values. An accumulator that only
holds its start or the index of an earlier term is never above the next index, so that is settled.

    keep = (x <= best) if at <= k else (x < best)     ->     keep = x <= best
"""

from collections.abc import Sequence
from dataclasses import replace

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import Form, at_least_zero, form_of
from te.arith.simplify import simplify
from te.ir import make, walk
from te.ir.combiner import Combiner
from te.ir.expr import FALSE, TRUE, Const, Expr
from te.ir.stmt import LoopKind
from te.reduction import Reduction
from te.schedule.lowering.loops import Level


def without_tie_break(
    reduction: Reduction, levels: Sequence[Level], facts: Facts
) -> tuple[Combiner, Expr]:
    """A cheaper combiner for the terms in these loops, and the condition on which it is right."""
    combiner = reduction.combiner
    for kept, new, result, source, start in zip(
        combiner.accumulators,
        combiner.values,
        combiner.results,
        reduction.sources,
        reduction.initial,
        strict=True,
    ):
        is_picked = result.op == "select" and {*result.args[1:]} == {kept, new}
        if not (is_picked and dtypes.is_integer(source.type) and isinstance(start, Const)):
            continue
        if source.op != "cast" or source.args[0].type != dtypes.INDEX or source.reads_memory:
            continue
        settled = {make.lt(new, kept).serial: FALSE, make.le(kept, new).serial: TRUE}
        if not any(x.serial in settled for x in walk.postorder(combiner.results)):
            continue
        if ends := _ends_if_rising(form_of(simplify(source.args[0], facts)), levels):
            largest = min(dtypes.integer_range(source.type)[1], 1 << 62)  # or the cast wraps
            margins = ends[0] - int(start.value), -ends[1] + largest
            results = tuple(walk.replace(x, settled) for x in combiner.results)
            holds = simplify(make.all_of(map(at_least_zero, margins)), facts)
            return replace(combiner, results=results), holds
    return combiner, FALSE


def _ends_if_rising(index: Form, levels: Sequence[Level]) -> tuple[Form, Form] | None:
    """Bounds of `index` in the loops, if it never falls from one term of a result to the next."""
    rest, rise, width = index, Form(), Form()
    for level in reversed(levels):
        slope = index.slope(level.var)
        if slope is None or slope < 0 or level.lets:
            return None
        rest, reach = rest.without(level.var), (form_of(level.extent) - 1) * slope
        width += reach
        if level.leaf.reduces and level.extent is not make.index(1):
            is_in_turn = level.kind in (LoopKind.SERIAL, LoopKind.UNROLLED)
            if not is_in_turn or rise.value is None or slope < rise.value:
                return None
            rise += reach
    is_settled = width.variables.isdisjoint(level.var for level in levels)
    return (rest, rest + width) if is_settled and not width.expr().reads_memory else None
