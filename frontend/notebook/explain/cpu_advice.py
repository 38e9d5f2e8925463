"""The next step for a schedule on a CPU. Each is tried on a copy, and kept if it has its effect."""

import contextlib
import itertools
from collections.abc import Iterator

import te
from te.frontend.notebook.explain.cpu_suggestions import StageLoops
from te.frontend.notebook.explain.sites import weight
from te.frontend.notebook.explain.subject import Subject
from te.frontend.notebook.explain.suggestions import Suggestion, Vocabulary
from te.frontend.notebook.explain.vectors import VectorLoop, vector_loops
from te.frontend.notebook.explain.work import arithmetic_of
from te.frontend.notebook.units import rounded
from te.ir import semantics, walk

_MOST_TRIALS = 4
_WORTH_THREADS = 1 << 18  # iterations
_WORTH_STORING = 16  # operations that are repeated for each element
_COST_OF_A_FUNCTION = 10

# A step, and if it is for the sake of vector code, the most gathers that it may leave.
_Candidate = tuple[Suggestion, int | None]


def advise(
    subject: Subject,
    words: Vocabulary,
    vectors: dict[te.Stage, VectorLoop],
    factors: dict[te.Stage, float],
) -> Suggestion | None:
    for step, most_gathers in itertools.islice(
        _candidates(subject, words, vectors, factors), _MOST_TRIALS
    ):
        with contextlib.suppress(te.Error):
            after = vector_loops(Subject(words.tried(step), subject.target))
            if most_gathers is None or (
                len(after) >= len(vectors) + (most_gathers >= _gathers(vectors))
                and _gathers(after) <= most_gathers
            ):
                return step
    return None


def _gathers(vectors: dict[te.Stage, VectorLoop]) -> int:
    return sum(vector.gathers for vector in vectors.values())


def _candidates(
    subject: Subject,
    words: Vocabulary,
    vectors: dict[te.Stage, VectorLoop],
    factors: dict[te.Stage, float],
) -> Iterator[_Candidate]:
    for stage, factor in factors.items():
        if factor >= 2 and (stage.reduction or (factor - 1) * _cost(stage) >= _WORTH_STORING):
            reason = f"Compute {stage.name} once, and not {rounded(factor)} times."
            yield Suggestion(reason, f"{words.stage(stage)}.compute_root()"), None
    weights = {stage: weight(site, subject.sizes) for stage, site in subject.busiest.items()}
    costs = {stage: count * (1 + _cost(stage)) for stage, count in weights.items()}
    heaviest = max(costs.values(), default=0)
    busy = {
        stage: StageLoops(subject, words, stage)
        for stage in sorted(costs, key=lambda stage: -costs[stage])[:8]
        if isinstance(stage.op, te.ComputeOp) and costs[stage] * 32 >= heaviest
    }
    gathers = _gathers(vectors)
    for nest in busy.values():
        yield from ((step, None) for step in nest.inlining(factors))
    for stage, nest in busy.items():
        if stage not in vectors:
            yield from ((step, gathers) for step in nest.vectorizing())
        elif vectors[stage].gathers:
            yield from ((step, gathers - 1) for step in nest.packing())
    for stage, nest in busy.items():
        if weights[stage] >= _WORTH_THREADS and subject.target.num_cores > 1:
            yield from ((step, None) for step in nest.parallelizing())
    for stage, nest in busy.items():
        if stage in vectors and not vectors[stage].gathers:
            yield from ((step, None) for step in nest.packing())


def _cost(stage: te.Stage) -> int:
    if not isinstance(stage.op, te.ComputeOp):
        return 0
    nodes = walk.postorder(stage.op.formula.operands)
    functions = sum(x.op in semantics.INEXACT_MATH for x in nodes)
    return arithmetic_of(stage) + _COST_OF_A_FUNCTION * functions
