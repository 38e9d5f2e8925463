"""te.explain: what a schedule does on a target, and what to try next."""

import warnings

import te
from te.errors import user_frame
from te.frontend.notebook.explain import cpu_advice, gpu_advice, occupancy, traffic, vectors, work
from te.frontend.notebook.explain.report import Explanation, Section
from te.frontend.notebook.explain.subject import Subject
from te.frontend.notebook.explain.suggestions import Vocabulary
from te.frontend.notebook.units import listing

# Trying a step lowers the whole schedule again, which for more stages takes too long.
_MOST_ADVISED_STAGES = 200


def explain(schedule: te.Schedule, target: str | te.Target | None = None) -> Explanation:
    """Describes the work, the buffers and the code of a schedule, and suggests a next step.

    Nothing is run, and the schedule does not change. `target` defaults as in `te.build`.
    """
    chosen = te.Target((te.Target.current() or "llvm") if target is None else target)
    if not chosen.backend.is_compiled:
        raise te.DefinitionError('The interpreter makes no code to explain. Use "llvm" or "cuda".')
    subject, caller = Subject(schedule, chosen), user_frame()[0]
    words = Vocabulary(schedule, {**caller.f_globals, **caller.f_locals})
    factors = work.recomputation_factors(subject)
    sections = [work.totals(subject), work.buffers(subject), work.recomputation(factors)]
    advises = len(schedule.stages) <= _MOST_ADVISED_STAGES
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", te.ScheduleWarning)  # of steps that were only tried
        if chosen.backend.is_gpu:
            kernels = traffic.kernels_of(subject)
            counts = traffic.traffic_of(subject, kernels)
            sections.append(traffic.memory_accesses(counts, gpu_advice.remedies(subject, counts)))
            sections.append(occupancy.launches(subject, kernels))
            step = gpu_advice.advise(subject, words, counts) if advises else None
        else:
            loops = vectors.vector_loops(subject)
            sections.append(vectors.loops(subject, loops))
            step = cpu_advice.advise(subject, words, loops, factors) if advises else None
    otherwise = "No single step stands out. te.compare can time this beside te.auto_schedule's."
    otherwise = otherwise if advises else "With this many stages, start from te.auto_schedule."
    lines = [step.reason if step else otherwise]
    if step and not words.is_held:
        lines.append(f"First assign the schedule to {words.name}.")
    sections.append(Section("Next", lines))
    title = f"The schedule of {listing([op.name for op in schedule.outputs])}, for {chosen}"
    return Explanation(title, sections, step.source if step else None)
