"""Random schedules and whole models, on other CPUs."""

import random

import pytest

import te
from tests.fuzz.automatic import run_automatic
from tests.fuzz.floats import FloatProgram
from tests.fuzz.folds import Folded
from tests.fuzz.programs import Program
from tests.fuzz.recurrences import Recurrence
from tests.fuzz.sparse import Sparse
from tests.fuzz.trial import run_trial
from tests.onnx import networks

pytestmark = pytest.mark.long

KINDS = [FloatProgram, Program, FloatProgram, Recurrence, FloatProgram, Folded, Sparse]


@pytest.mark.parametrize("seed", range(28))
def test_a_random_schedule(target, seed):
    rng = random.Random(seed)
    refusals = (run_trial(rng, [target], kind=KINDS[seed % len(KINDS)])[0] for _ in range(5))
    assert None in refusals  # it stops at the first that is accepted


@pytest.mark.parametrize("seed", range(28))
def test_an_automatic_schedule_of_a_random_pipeline(target, seed):
    with te.Target(target):
        run_automatic(random.Random(seed), at_random=seed % 2, kind=KINDS[seed % len(KINDS)])


@pytest.mark.parametrize("network", [networks.convolutional, networks.transformer])
def test_a_model(guest, network):
    calls = len(guest.called)
    networks.checked(*network(), guest.target)
    assert len(guest.called) == calls + 1
