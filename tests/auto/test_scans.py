"""Automatic schedules of scans, and of the reductions that become scans."""

import math
import re

import numpy as np
import pytest

import te
from tests.autotune.tuning import Pretence, pretend
from tests.schedule.checks import allocation, text
from tests.schedule.test_rolling_update import SCORES, agrees, attention, queries_keys_values
from tests.schedule.test_skew import check_stencil, stencil

TARGET = "llvm -num-cores=2"


def methods(s):
    return {step.method for step in s.trace.steps}


@pytest.mark.sweep(cases=1)
@pytest.mark.parametrize("score", SCORES)
def test_attention_needs_no_row_of_scores(score):
    _, Out = attention(37, 1000, 8, SCORES[score])
    s = te.auto_schedule(Out, TARGET)
    assert "rolling_update" in methods(s)
    assert not any("1000" in x for x in re.findall(r"allocate\((.*?)\]", text(s)))
    agrees(s, [queries_keys_values(37, 1000, 8)], ["llvm"])


def test_one_query_shares_its_keys_among_the_threads():
    s = te.auto_schedule(attention(1, 5001, 8)[1], TARGET)
    assert {"rolling_update", "rfactor", "parallel"} <= methods(s)
    agrees(s, [queries_keys_values(1, 5001, 8)], ["llvm"])


@pytest.mark.long
def test_a_tuning_record_holds_a_rolling_update(tmp_path):
    def cost(schedule):
        return (
            1e-3 * 0.9 ** len(schedule.trace.steps) if "rolling_update" in methods(schedule) else 1
        )

    def task():
        return attention(16, 200, 8, SCORES["causal"])[1]

    best = pretend(task(), Pretence(cost), trials=4, log=tmp_path / "log").schedules[0]
    assert "rolling_update" in methods(best)
    assert te.tune(task(), trials=0, log=tmp_path / "log").as_python() == best.as_python()


def test_a_stencil_that_exceeds_the_cache_is_tiled_in_time():
    size = 2 * te.Target(TARGET).cache_bytes[1] + 3
    s = te.auto_schedule(stencil(10, size)[0].outputs[0].output(0), TARGET)
    assert {"skew", "parallel"} <= methods(s)
    assert allocation(s, "Heat") == f"2, {size}"
    check_stencil(s, 10, size, targets=["llvm"])


def test_columns_are_tasks_outside_the_time_loop():
    X, State = (te.placeholder((300, 4099), name=name) for name in ("X", "State"))
    Init = te.compute((1, 4099), lambda _, i: X[0, i], "Init")
    Half = te.compute(X.shape, lambda t, i: State[t - 1, i] / 2, "Half")
    New = te.compute(X.shape, lambda t, i: te.max(Half[t, i], X[t, i]), "New")
    Peak = te.scan(Init, New, State, name="Peak")
    s = te.auto_schedule(te.compute((4099,), lambda i: Peak[299, i], "Last"), TARGET)
    assert 0 < text(s).index("in parallel(") < text(s).index("for Peak_idx")
    x = np.random.default_rng(0).random(X.shape, "float32")
    decayed = x * np.array([math.ldexp(1, n) for n in range(-299, 1)])[:, None]
    np.testing.assert_array_equal(te.build(s)(x), decayed.max(0))
