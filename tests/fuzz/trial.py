"""One random schedule of one random pipeline, run three ways."""

import contextlib
import warnings
from unittest import mock

import numpy as np

import te
from te.codegen.passes import compensate_sums
from te.schedule import masks
from tests.fuzz.programs import Program
from tests.support import guarded

# Why a random schedule may be refused. Any other refusal fails the trial. Classic TE refuses
# these too, gets them wrong, or cannot express them.
REASONS = {
    "from outside the loop": "a consumer is outside the attach loop",
    "is no longer a loop of": "the loop was discarded by a later rewrite",
    "is inlined, so it has no loops": "attached to an inlined stage",
    "outside its reduction loop": "an epilogue or a bound reads a stage attached in the reduction",
    "must stay inside all the loops of": "a ragged loop was fused with a spatial loop",
    "is loaded from a tensor": "rfactor of a ragged extent",
    "was fused with a reduction loop": "a rewrite after a mixed fuse",
    "is fused with a reduction loop": "a binding after a mixed fuse",
    "run at once, so none can reuse": "a rolling buffer at a parallel or vector loop",
    "depends on the state of": "a scan's cell was rolled or moved out of its step",
    "needs compute_at, to have a window": "a rolling buffer that is not attached",
    "whose extent": "unrolling a symbolic extent",
    "already split, fused or aligned": "a layout after other changes to the axes",
    "is an argument of the kernel": "an argument was inlined or given a layout",
    "is read by the extern stage": "the input of an extern stage was inlined or given a layout",
    ".tensorize(": "later primitives broke the match with an intrinsic",
    "The map takes": "a layout map of the wrong rank",
    "copies of its body": "the limit on unrolling",
    "differs between them": "joint work inside a loop whose extent depends on the thread",
    "is not known at the launch": "a bound loop whose extent depends on the element",
    "has no thread binding": "every binding of a stage was refused",
    "when they are folded": "a reducer whose result depends on the grouping or the order",
    "is not known to allow": "a reducer that is not known to allow regrouping",
    "in the time of": "a scan's loops would break a dependence",
    "Skew it first": "a skew of a marked loop",
    "is not a compute, but of kind scan": "an empty fuse of a scan",
    "shared bytes, limit": "the limit on shared memory",
}


def reason(message):
    for part, label in REASONS.items():
        if part in message:
            return label
    raise AssertionError(f"An unexpected refusal: {message}")


def short_blocks(rng):
    """Mostly makes the sums of a small pipeline count as long."""
    if rng.random() < 0.25:
        return contextlib.nullcontext()
    return mock.patch.multiple(compensate_sums, BLOCK=rng.choice([1, 2, 4]), LONG_PRODUCT=4)


def short_masks():
    """Makes conditions of the masks of short axes too."""
    return mock.patch.object(masks, "_SHORTEST", 2)


def run_trial(rng, targets=("interpret", "llvm"), show=False, kind=Program):
    """Returns why the schedule was refused (or None), and why single calls were."""
    program = kind(rng)
    with warnings.catch_warnings(), short_blocks(rng), short_masks():
        warnings.simplefilter("ignore", te.ScheduleWarning)
        return _run_trial(rng, program, targets, show)


def _run_trial(rng, program, targets, show):
    outputs = [item.tensor for item in program.outputs]
    on_gpu = any(target.startswith("cuda") for target in targets)
    scheduler = (program.gpu_scheduler if on_gpu else program.scheduler)(rng, outputs)
    calls = [reason(message) for message in scheduler.refusals]
    # Sometimes an intermediate is passed too, and must then be written in full.
    extra = rng.choice(program.items)
    passed = extra not in program.sources + program.outputs and rng.random() < 0.15
    passed = passed and not on_gpu  # it would leave its kernel, and have no block loop
    passed = passed and extra.tensor.op in scheduler.s.stage_map
    checked = program.outputs + [extra] * passed
    items, factor = program.inputs + checked, rng.choice([1, 2, 3, 5, 50])
    if show:
        for stage in scheduler.s.stages:
            print(stage.name, stage.origin_op.output(0).shape, getattr(stage.origin_op, "body", ""))
        print([item.array.shape for item in items], scheduler.s.as_python(), sep="\n")
    try:
        function = te.lower(scheduler.s, [*(item.tensor for item in items), scheduler.factor])
    except te.ScheduleError as error:
        return reason(str(error)), calls
    if show:
        print(function)
    at_start = rng.random() < 0.3
    for target in targets:
        try:
            kernel = te.build(function, target=target)
        except te.ScheduleError as error:
            return reason(str(error)), calls
        if show and target.startswith("cuda"):
            print(kernel.get_source())
        inputs = [guarded(item.array, at_start) for item in program.inputs]
        results = [guarded(np.full_like(item.array, 99), at_start) for item in checked]
        try:
            kernel(*inputs, *results, factor)
        except te.ScheduleError as error:  # a launch of symbolic size is too large
            return reason(str(error)), calls
        for item, result in zip(checked, results, strict=True):
            item.check(result, f"{item.tensor.name} on {target}")
    return None, calls
