"""Builds and runs definitions, on data that shows mistakes."""

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np

import te
from tests.support import guarded


def signed(*shape, dtype="float32", seed=0):
    """Small whole numbers of both signs, on which float arithmetic is exact."""
    return np.random.default_rng([seed, *shape]).integers(-9, 10, shape).astype(dtype)


def schedule_of(outputs):
    listed = outputs if isinstance(outputs, tuple | list) else [outputs]
    return te.create_schedule(list(dict.fromkeys(tensor.op for tensor in listed)))


def run(what, target, *inputs):
    """The outputs of a schedule or of tensors. Each input array ends at a protected page."""
    schedule = what if isinstance(what, te.Schedule) else schedule_of(what)
    kernel = te.build(schedule, target=target)
    return kernel(*(guarded(x) if isinstance(x, np.ndarray) else x for x in inputs))


def check(actual, expected):
    """Equal in shape and in value. NaN equals NaN."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_array_equal(actual, expected)


def vectorize(stage, axis, lanes=4):
    outer, inner = stage.split(axis, lanes)
    stage.vectorize(inner)
    return outer
