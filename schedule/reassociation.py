"""Decides whether a schedule may regroup or reorder the terms of a user's reducer.

| The reducer | How it is known to allow that |
|---|---|
| Applies `+`, `*`, `max` or the like to each component | By its form |
| Only compares and picks, as an argmax does | By trying every ordering of three terms |
| Does arithmetic between such choices | By samples, at which only equal formulas agree |

Any other keeps the order of its terms. The trials hold ties, zeros, infinities, the reducer's own
constants and its identity.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from te import dtypes
from te.ir import make, semantics, walk
from te.ir.combiner import Combiner
from te.ir.expr import Const, Expr
from te.tensor import ComputeOp

if TYPE_CHECKING:
    from te.schedule.stage import Stage

_NEUTRAL = {
    "add": 0,
    "mul": 1,
    "bit_or": 0,
    "bit_xor": 0,
    "bit_and": -1,
    "or": 0,
    "and": 1,
    "ne": 0,
}


class _Verdict(NamedTuple):
    # Why the terms may not be regrouped, and why not reordered. None if they may.
    objections: tuple[str | None, str | None]
    # Whether each is proved for all terms, with NaN among them.
    proofs: tuple[bool, bool]


def objection(stage: Stage, regroups: bool, reorders: bool) -> str | None:
    """Why a user's schedule may not fold the stage's terms in groups or in another order."""
    wanted = zip((regroups, reorders), _verdict(stage).objections, strict=True)
    return next((reason for is_wanted, reason in wanted if is_wanted and reason), None)


def is_proved(stage: Stage, reorders: bool) -> bool:
    """Whether no input can show that the terms were regrouped, and perhaps reordered.

    A schedule that nobody asked for must meet this. The rounding of floats is apart.
    """
    may_regroup, may_reorder = _verdict(stage).proofs
    return may_regroup and (may_reorder or not reorders)


def absorbs_identity(combiner: Combiner) -> bool:
    """Whether two empty parts make an empty part. For a running mean they make 0 / 0."""
    if combiner.builtin:
        return True
    twice = combiner.combine(combiner.identities, combiner.identities)
    if any(expr.variables or expr.reads_memory for expr in twice):
        return all(a is b for a, b in zip(twice, combiner.identities, strict=True))
    return walk.evaluate(twice, {}) == walk.evaluate(combiner.identities, {})


def for_parts(combiner: Combiner) -> Combiner:
    """The combiner of two partial results, which skips a second one that had no terms."""
    if absorbs_identity(combiner):
        return combiner
    pairs = zip(combiner.values, combiner.identities, strict=True)
    has_terms = make.any_of(make.apply("ne", *pair) for pair in pairs)
    choices = zip(combiner.results, combiner.accumulators, strict=True)
    return replace(combiner, results=tuple(make.select(has_terms, *pair) for pair in choices))


def _verdict(stage: Stage) -> _Verdict:
    """For the reduction as it was declared: the partial results of `rfactor` are no free terms."""
    assert isinstance(stage.source_op, ComputeOp)
    reduction = stage.source_op.formula.reduction
    assert reduction is not None
    combiner = reduction.combiner
    has_init = any(a is not b for a, b in zip(reduction.initial, combiner.identities, strict=True))
    if combiner.builtin or all(_is_monoid(combiner, has_init)):
        return _Verdict((None, None), (True, True))
    fixed = tuple(x.value if isinstance(x, Const) else None for x in reduction.sources)
    return _by_trial(combiner, fixed, has_init)


def _is_monoid(combiner: Combiner, has_init: bool) -> Iterator[bool]:
    """For each component, whether it is a commutative operator that starts at its identity."""
    operators = combiner.slot_operators or [""] * len(combiner.results)
    for op, start in zip(operators, combiner.identities, strict=True):
        if op in ("min", "max"):  # a start may count any number of times
            yield not has_init
        else:
            yield op in _NEUTRAL and start.payload == semantics.convert(_NEUTRAL[op], start.type)


@functools.lru_cache(maxsize=64)
def _by_trial(combiner: Combiner, fixed: tuple[Any, ...], has_init: bool) -> _Verdict:
    from te.schedule.reducer_trials import Trials, can_evaluate, is_classification

    nodes = walk.postorder(combiner.results + combiner.identities)
    if unknown := [x for x in nodes if not can_evaluate(x)]:
        reason = f"the reducer {combiner.name} uses {unknown[0]}, so it is not known to allow that"
        return _Verdict((reason, reason), (False, False))
    origins = _origins(combiner)
    tests = [x for x in nodes if x.op in (*make.COMPARISONS, "min", "max")]
    only_picks = all(origins[x.serial] is not None for x in nodes)
    # Then the order of each component's values decides all, and there are few such orders.
    is_finite = only_picks and all(len(_compared(x, origins)) <= 1 for x in tests)
    # Comparisons that never ask for NaN give it no place in their order, so it means nothing.
    excuses_nan = only_picks and not any(map(is_classification, tests))
    trials = Trials(combiner, for_parts(combiner), fixed, has_init, is_finite, excuses_nan)
    doubt = None
    if opaque := [x for x in tests if not _is_covered(x, origins)]:
        doubt = f"the reducer {combiner.name} has {opaque[0]}, so it is not known to allow that"
    regrouped, reordered = trials.regrouped(), trials.reordered()
    return _Verdict(
        (regrouped.example or doubt, reordered.example or doubt),
        (trials.is_complete and regrouped.holds, trials.is_complete and reordered.holds),
    )


def _origins(combiner: Combiner) -> dict[int, frozenset[int] | None]:
    """For each node, the components whose values it may be, up to the sign. None if computed."""
    origins: dict[int, frozenset[int] | None] = {}
    for operands in combiner.accumulators, combiner.values:
        origins |= {var.serial: frozenset([slot]) for slot, var in enumerate(operands)}
    for expr in walk.postorder(combiner.results + combiner.identities):
        parts = [origins[x.serial] for x in expr.args[expr.op == "select" :]]
        if expr.op in (*make.COMPARISONS, "and", "or", "not", "const"):
            origins[expr.serial] = frozenset()
        elif expr.op in ("select", "min", "max", "abs", "neg") and None not in parts:
            origins[expr.serial] = frozenset().union(*filter(None, parts))
        else:
            origins.setdefault(expr.serial, None)
    # A result that takes the value of another component mixes the two in the next step.
    if any((origins[x.serial] or frozenset()) - {slot} for slot, x in enumerate(combiner.results)):
        everything = frozenset(range(len(combiner.results)))
        return {serial: found and everything for serial, found in origins.items()}
    return origins


def _compared(test: Expr, origins: dict[int, frozenset[int] | None]) -> frozenset[int]:
    return frozenset().union(*(origins[x.serial] or () for x in test.args))


def _is_covered(test: Expr, origins: dict[int, frozenset[int] | None]) -> bool:
    """Whether the samples reach both sides of a test. Those of a computed value might not."""
    if all(origins[x.serial] is not None for x in test.args):
        return True
    limit = next((x.value for x in test.args if isinstance(x, Const)), None)
    is_singularity = limit == 0 or (dtypes.is_float(test.args[0].type) and limit == math.inf)
    return is_singularity and test.op in make.COMPARISONS
