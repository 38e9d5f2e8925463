"""Values at the ends of int64 compare with axes and sizes as Python's integers do."""

import operator

import numpy as np
import pytest

import te

ENDS = -(2**63), 1 - 2**63, -1, 2, 2**63 - 2, 2**63 - 1
SCHEDULERS = [te.create_schedule, te.auto_schedule]


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("source", ["element", "scalar", "clipped"])
def test_a_limit_may_be_any_int64(source, scheduler):
    given = te.var("k", "int64") if source == "scalar" else te.placeholder((), "int64")
    limit = {"scalar": given} if source == "scalar" else {"element": given()}
    limit["clipped"] = te.min(*limit.values(), 3)
    comparisons = operator.lt, operator.le, operator.gt, operator.ge
    results = [
        te.compute((3, 19), lambda i, j, test=test: test(j - i - 1, limit[source]))
        for test in comparisons
    ]
    kernel = te.build(scheduler(results), [given, *results])
    distances = np.arange(19) - np.arange(3)[:, None] - 1
    for k in ENDS:
        found = kernel(k if source == "scalar" else np.array(k))
        k = min(k, 3) if source == "clipped" else k
        np.testing.assert_array_equal(found, [test(distances, k) for test in comparisons])


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_such_an_index_is_out_of_bounds(scheduler):
    A, Picks = te.placeholder((te.var("n"),)), te.placeholder((3,), "int64")
    Shorter = te.compute((A.shape[0] - 2,), lambda i: A[i] + 1)
    Picked = te.compute((3,), lambda i: Shorter[Picks[i]])
    kernel = te.build(scheduler(Picked), [A, Picks, Picked])
    for k in ENDS:
        with pytest.raises(te.BoundsError):
            kernel(np.ones(4, "float32"), np.array([0, k, 1]))
