"""Random pipelines under `te.auto_schedule`.

The pipelines are small, so the machine is made small too. Tasks, blocks of terms and fusion then
come about as they do for large tensors.
"""

import warnings
from unittest import mock

import numpy as np

import te
from te.schedule.auto import construct
from te.schedule.auto.cpu import costs, plans, rolling, scans, scatters
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.decisions import Decisions
from tests.fuzz.programs import Program
from tests.fuzz.trial import short_blocks, short_masks
from tests.support import guarded


def run_automatic(rng, show=False, at_random=False, kind=Program):
    """`at_random` takes any answer to each decision, as the tuner may."""
    program = kind(rng, automatic=True)
    machine = Machine(
        rng.choice([16, 16, 32, 64]), rng.choice([16, 32]), program.caches, rng.choice([1, 2, 5])
    )
    with (
        mock.patch.object(Machine, "of", lambda target: machine),
        mock.patch.multiple(costs, PARALLEL_COST=10, _STAGE_COST=2, _RUN_COST=1),
        mock.patch.object(plans, "_SHORTEST_PIECE", 2),
        mock.patch.multiple(rolling, _ACROSS_ROWS=4, _OF_PRODUCTS=4, _OF_LOADS=8, _FEWEST_STEPS=1),
        mock.patch.multiple(scans, _ROW_BYTES=16, _FEWEST_STEPS=2, CACHE_LINE=8),
        mock.patch.object(scatters, "_SHORTEST_PART", 1),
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
