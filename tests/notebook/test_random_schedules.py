"""Any schedule can be drawn and explained, and a suggested step keeps its results."""

import random

import numpy as np
import pytest

import te
from te.runtime.gpu import nvcc
from tests.fuzz.gpu_schedules import GpuScheduler
from tests.fuzz.programs import Program
from tests.fuzz.schedules import Scheduler

pytestmark = pytest.mark.filterwarnings("ignore::te.ScheduleWarning", "error:te cannot draw")


def check(seed, target):
    rng = random.Random(seed)
    program = Program(rng)
    outputs = [item.tensor for item in program.outputs]
    scheduler = (GpuScheduler if target == "cuda" else Scheduler)(rng, outputs)
    assert "<svg" in scheduler.s._repr_html_()
    for stage in scheduler.s.stages:
        latex = stage.op.output(0)._repr_latex_()
        assert latex.count("{") == latex.count("}") > 0
    scope = {"te": te, "s": scheduler.s, "target": target}
    try:
        exec("explanation = te.explain(s, target)", scope)
    except te.ScheduleError:
        with pytest.raises(te.ScheduleError):
            te.build(te.lower(scheduler.s), target=target)
        return
    if suggestion := scope["explanation"].suggestion:
        exec(suggestion, scope)
        arguments = [item.tensor for item in program.inputs + program.outputs]
        kernel = te.build(scope["s"], [*arguments, scheduler.factor], "interpret")
        results = [np.full_like(item.array, 99) for item in program.outputs]
        kernel(*(item.array for item in program.inputs), *results, 2)
        for item, result in zip(program.outputs, results, strict=True):
            np.testing.assert_array_equal(result, item.array)


@pytest.mark.sweep(cases=8)
@pytest.mark.parametrize("target", ["llvm", "cuda"])
@pytest.mark.parametrize("seed", range(12))
def test_a_random_schedule(seed, target, monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: None)  # which would take a second for each
    check(seed, target)
