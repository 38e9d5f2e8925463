"""What holds for the automatic GPU schedule of any pipeline."""

import numpy as np
import pytest

import te
from tests.auto import gpu_operators as operators
from tests.auto.gpu_checks import build, launches, rebuilt, run_random_pipelines
from tests.auto.gpu_operators import placeholder, product, rectified


@pytest.mark.sweep(cases=1)
@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_pipelines_are_right(first, cuda_target):
    run_random_pipelines(range(first, first + 20), cuda_target)


def test_large_random_pipelines_are_right(cuda_target):
    run_random_pipelines(range(8), cuda_target, large=True)


def half(*shape):
    return placeholder(*shape, dtype="float16")


@pytest.mark.parametrize(
    "output",
    [
        operators.softmax(placeholder(te.var("n"), 1000)),
        operators.reduced(placeholder(1 << 20), [0]),
        operators.permuted(placeholder(100, 200), (1, 0)),
        operators.smoothed(placeholder(500, 500), 4),
        operators.convolution(placeholder(1, 64, 28, 28), placeholder(64, 64, 3, 3), padding=1),
        rectified(product(placeholder(512, 512), placeholder(512, 512)), placeholder(512)),
        rectified(product(half(512, 64), half(512, 64), False, True, "float32"), placeholder(512)),
    ],
)
def test_as_python_rebuilds_the_schedule(output):
    schedule = te.auto_schedule(output, "cuda")
    assert str(te.lower(rebuilt(schedule, [output]))) == str(te.lower(schedule))


def test_a_long_chain_takes_a_few_primitives_for_each_stage():
    X = placeholder(64, 64)
    for _ in range(100):
        X = operators.softmax(X * 2)
    schedule = te.auto_schedule(X, "cuda")
    assert len(schedule.as_python().splitlines()) < 20 * len(schedule.stages)


def test_what_follows_from_constants_is_not_launched():
    weights = te.constant(np.ones((64, 64), "float32"))
    C = product(placeholder(64, 64), operators.softmax(product(weights, weights)))
    assert len(launches(build(C))) == 1
