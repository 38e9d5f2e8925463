"""One random schedule of one random pipeline, run three ways."""

import warnings

import numpy as np

import te
from tests.fuzz.programs import Program
from tests.fuzz.schedules import Scheduler
from tests.support import guarded

# Why a random schedule may be refused. Any other refusal fails the trial. Classic TE refuses
# these too, gets them wrong, or cannot express them.
REASONS = {
    "from outside the loop": "a consumer is outside the attach loop",
    "is no longer a loop of": "the loop was discarded by a later rewrite",
    "is inlined, so it has no loops": "attached to an inlined stage",
    "outside its reduction loop": "an epilogue or a bound reads a stage attached in the reduction",
    "must stay inside all the loops of": "a ragged loop was moved outside its row",
    "is loaded from a tensor": "rfactor of a ragged extent",
    "was fused with a reduction loop": "a rewrite after a mixed fuse",
    "run at once, so none can reuse": "a rolling buffer at a parallel or vector loop",
    "depends on the state of": "a scan's cell was rolled or moved out of its step",
    "needs compute_at, to have a window": "a rolling buffer that is not attached",
    "whose extent": "unrolling a symbolic extent",
    "already split, fused or aligned": "a layout after other changes to the axes",
    "nothing to prefetch": "a prefetch of what the loop no longer reads",
    "copies of its body": "the limit on unrolling",
}


def reason(message):
    for part, label in REASONS.items():
        if part in message:
            return label
    raise AssertionError(f"An unexpected refusal: {message}")


def run_trial(rng, targets=("interpret", "llvm"), show=False):
    """Returns why the schedule was refused (or None), and why single calls were."""
    program = Program(rng)
    outputs = [item.tensor for item in program.outputs]
    scheduler = Scheduler(rng, outputs)
    calls = [reason(message) for message in scheduler.refusals]
    items = program.inputs + program.outputs
    if show:
        for stage in scheduler.s.stages:
            print(stage.name, stage.origin_op.output(0).shape, getattr(stage.origin_op, "body", ""))
        print([item.array.shape for item in items], scheduler.s.as_python(), sep="\n")
    try:
        function = te.lower(scheduler.s, [item.tensor for item in items])
    except te.ScheduleError as error:
        return reason(str(error)), calls
    if show:
        print(function)
    at_start = rng.random() < 0.3
    for target in targets:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", te.ScheduleWarning)
            kernel = te.build(function, target=target)
        inputs = [guarded(item.array, at_start) for item in program.inputs]
        results = [guarded(np.full_like(item.array, 99), at_start) for item in program.outputs]
        kernel(*inputs, *results)
        for item, result in zip(program.outputs, results, strict=True):
            np.testing.assert_array_equal(result, item.array, f"{item.tensor.name} on {target}")
    return None, calls
