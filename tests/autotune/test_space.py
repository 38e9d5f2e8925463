"""Every point of the space is a right schedule, which survives a pipe and a record."""

import json
import math
import random
import warnings

import numpy as np
import pytest

import te
import topi
from te.autotune import serialization, variation
from te.autotune.measuring import transport
from te.autotune.structure import family_key, structure_key
from te.schedule.auto import construct
from te.schedule.auto.decisions import Decisions
from tests.auto import gpu_operators as operators
from tests.auto.gpu_checks import small
from tests.auto.gpu_operators import placeholder
from tests.autotune.tuning import matmul
from tests.fuzz.automatic import run_automatic
from tests.support import guarded

OPERATORS = {
    "product": lambda: operators.product(placeholder(70, 100), placeholder(100, 52)),
    "convolution": lambda: operators.convolution(
        placeholder(1, 8, 13, 13), placeholder(24, 8, 3, 3), padding=1
    ),
    "softmax": lambda: operators.softmax(placeholder(20, 300)),
    "columns": lambda: operators.reduced(placeholder(300, 24), [0]),
    "total": lambda: operators.reduced(placeholder(150_000), [0]),
    "stencil": lambda: operators.smoothed(placeholder(70, 70), 2),
    "half": lambda: operators.rectified(
        operators.product(*(placeholder(64, 64, dtype="float16") for _ in "ab"), dtype="float32"),
        placeholder(64),
    ),
}


def at_random(output, target, rng):
    while True:
        decisions = Decisions({}, rng.choice)
        schedule = construct(te.create_schedule(output), te.Target(target), decisions)
        if decisions.estimate < math.inf:
            return schedule, decisions


def check_random_schedules(name, target, count):
    output, rng = OPERATORS[name](), random.Random(0)
    plain = te.build(te.create_schedule(output), target="llvm")
    arrays = [guarded(small(*map(int, x.shape), dtype=x.dtype)) for x in plain.args[:-1]]
    texts = set()
    for _ in range(4 * count):
        schedule, decisions = at_random(output, target, rng)
        if len(texts) == count or (text := str(te.lower(schedule))) in texts:
            continue
        texts.add(text)
        stored = json.loads(json.dumps(serialization.steps_of(schedule)))
        assert str(te.lower(serialization.replay([output.op], stored))) == text
        taken = {name: offer.taken for name, offer in decisions.offers.items()}
        again = construct(te.create_schedule(output), te.Target(target), Decisions(taken))
        assert serialization.steps_of(again) == stored
        (carried,) = transport.unpack(transport.pack(schedule))
        assert str(te.lower(carried)) == text
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", te.ScheduleWarning)
            found = te.build(carried, target=target)(*arrays)
        np.testing.assert_allclose(found, plain(*arrays), 1e-5, 1e-6, err_msg=str(taken))
    assert len(texts) > 1


@pytest.mark.parametrize("name", OPERATORS)
def test_random_decisions_are_right_on_a_cpu(name, sweep_size):
    check_random_schedules(name, "llvm -num-cores=2", sweep_size(2, 4))


@pytest.mark.parametrize("name", OPERATORS)
def test_random_decisions_are_right_on_a_gpu(name, cuda_target):
    check_random_schedules(name, cuda_target, 2)


def test_random_decisions_about_random_pipelines_are_right(sweep_size):
    for seed in range(sweep_size(6, 25)):
        run_automatic(random.Random(seed), at_random=True)


@pytest.mark.parametrize("target", ["llvm", "cuda"])
@pytest.mark.parametrize("name", OPERATORS)
def test_the_search_starts_from_the_automatic_schedule(name, target):
    output = OPERATORS[name]()
    start = construct(te.create_schedule(output), te.Target(target), Decisions({}))
    assert start.as_python() == te.auto_schedule(output, target).as_python()


@pytest.mark.parametrize("name", OPERATORS)
def test_what_a_task_remembers_changes_no_candidate(name):
    output, target, rng = OPERATORS[name](), te.Target("llvm -num-cores=4"), random.Random(0)
    task = te.autotune.Task(output)
    made = task._make(Decisions({}), target)
    for _ in range(8):
        changes = variation.mutate(made, rng)
        made = task._make(Decisions(changes), target)
        afresh = te.autotune.Task(output)._make(Decisions(changes), target)
        assert (made.id, made.decisions.offers) == (afresh.id, afresh.decisions.offers)
        assert made.decisions.estimate == afresh.decisions.estimate


def test_a_decision_takes_the_nearest_option():
    decisions = Decisions({"size": 100, "pair": (3, 3), "word": "gone"})
    assert decisions.choose("size", [8, 64, 256], 8) == 64
    assert decisions.choose("pair", [(1, 16), (4, 4)], (1, 16)) == (4, 4)
    assert decisions.choose("word", ["a", "b"], "b") == "b"


def test_long_and_unusual_pipelines_reach_a_worker():
    X = te.placeholder((te.var("n"), 6), name="X")
    Y = topi.cumsum(topi.sort(X), axis=0) + te.constant(np.arange(6, dtype="float32"))
    Y = te.compute(Y.shape, lambda i, j: Y[i, j], attrs={"hook": lambda: None})
    for _ in range(1200):
        Y = Y + 1
    schedule, outputs = transport.unpack(transport.pack(te.create_schedule(Y), [Y]))
    for stage in schedule.stages[-1200:-1]:
        stage.compute_inline()
    assert schedule.outputs == [outputs[0].op]
    x = small(5, 6)
    expected = np.sort(x).cumsum(0) + np.arange(6) + 1200
    np.testing.assert_array_equal(te.build(schedule)(x), expected)


def keys(output, sizes=None):
    return structure_key([output.op], sizes or {}), family_key([output.op])


def test_keys_are_of_the_structure_alone():
    assert keys(matmul()) == keys(matmul(names="XYZ"))
    weighted = [topi.matmul(placeholder(4, 4), te.constant(small(4, 4, seed=n))) for n in (0, 1)]
    assert keys(weighted[0]) == keys(weighted[1])
    key, family = keys(matmul(m=49))
    assert key != keys(matmul())[0]
    assert family == keys(matmul())[1]


def test_different_computations_have_different_keys():
    A, B, n = placeholder(4, 4), placeholder(4, 4), te.var("n")
    H, V = placeholder(4, 4, dtype="float16"), placeholder(n)
    outputs = [
        topi.matmul(A, B), topi.matmul(A, A), topi.matmul(A, B, False, True), topi.matmul(H, H),
        topi.matmul(A, te.constant(small(4, 4))), operators.min_plus(A, B), A + 1, A + 2, A * 2,
        topi.cumsum(A, 0), topi.cumsum(A, 1), topi.sort(A), topi.sort(A, is_ascend=False),
    ]  # fmt: skip
    found = [keys(output)[0] for output in outputs] + [keys(V + 1, {n: x})[0] for x in (1, 2)]
    assert len(set(found)) == len(found)


def test_replay_calls_only_primitives():
    with pytest.raises(ValueError, match="no primitive"):
        serialization.replay([matmul().op], [[None, "as_python", [], {}, None]])
