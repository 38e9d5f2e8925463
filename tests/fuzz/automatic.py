"""Random pipelines under `te.auto_schedule`.

The pipelines are small, so the machine is made small too. Tasks, blocks of terms and fusion then
come about as they do for large tensors.
"""

import warnings
from dataclasses import replace
from unittest import mock

import numpy as np

import te
from te.schedule.auto import construct
from te.schedule.auto.cpu import rolling, scans
from te.schedule.auto.cpu.machine import AVX2, LineCycles, Machine
from te.schedule.auto.decisions import Decisions
from tests.fuzz.programs import Program
from tests.fuzz.trial import short_blocks, short_masks
from tests.support import guarded


def run_automatic(rng, show=False, at_random=False, kind=Program):
    """`at_random` takes any answer to each decision, as the tuner may."""
    program = kind(rng, automatic=True)
    machine = replace(
        AVX2,
        vector_bytes=rng.choice([16, 16, 32, 64]),
        registers=rng.choice([16, 32]),
        caches=program.caches,
        threads=rng.choice([1, 2, 5]),
        # So that tiny tensors are worth threads, tiles and padding.
        line_bytes=8,
        page_bytes=64,
        branch_miss=0,
        line_cycles=LineCycles(0.5, 2, 1),
        wake_cycles=2,
        handover_cycles=2,
    )
    with (
        mock.patch.object(Machine, "of", lambda target: machine),
        mock.patch.multiple(rolling, _ACROSS_ROWS=4, _OF_PRODUCTS=4, _OF_LOADS=8, _FEWEST_STEPS=1),
        mock.patch.object(scans, "_FEWEST_STEPS", 2),
        warnings.catch_warnings(),
        short_blocks(rng),
        short_masks(),
    ):
        warnings.simplefilter("ignore" if at_random else "error", te.ScheduleWarning)
        s = te.create_schedule([item.tensor for item in program.outputs])
        construct(s, te.Target("llvm"), Decisions({}, rng.choice) if at_random else Decisions())
        if show:
            for stage in s.stages:
                print(stage.name, stage.op.output(0).shape, getattr(stage.op, "body", ""))
            print(s.as_python())
        function = te.lower(s, [item.tensor for item in program.inputs + program.outputs])
        kernel = te.build(function)
    results = [guarded(np.full_like(item.array, 99)) for item in program.outputs]
    kernel(*(guarded(item.array) for item in program.inputs), *results)
    for item, result in zip(program.outputs, results, strict=True):
        item.check(result, item.tensor.name)
    return s
