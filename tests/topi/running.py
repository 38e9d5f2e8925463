"""Runs operators under their default schedules, several in one build."""

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np
import pytest

import te
from tests.support import guarded

# The interpreter checks every access, and is quick on small shapes.
TARGETS = [
    "interpret",
    *(pytest.param(x, marks=pytest.mark.long) for x in ("llvm", "cuda -emulate")),
]


def signed(*shape, dtype="float32", seed=0):
    """Small whole numbers of both signs, on which float arithmetic is exact."""
    return np.random.default_rng([seed, *shape]).integers(-9, 10, shape).astype(dtype)


def normal(*shape, dtype="float32", seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def run(outputs, target, values):
    """The array of a tensor, or a list of them. `values` maps placeholders and scalars."""
    if isinstance(outputs, te.Tensor):
        return run([outputs], target, values)[0]
    kernel = te.build(te.auto_schedule(list(outputs), target), target=target)
    given = [values[arg] for arg in kernel.args if arg in values]
    results = kernel(*(guarded(x) if isinstance(x, np.ndarray) else x for x in given))
    results = results if isinstance(results, tuple) else (results,)
    arrays = dict(zip(kernel.args[len(given) :], results, strict=True))
    return [arrays[tensor] for tensor in outputs]


class Batch:
    """Outputs with their expected values. One build serves them all, since builds are slow."""

    def __init__(self, target):
        self.target, self.values, self.cases = target, {}, []

    def input(self, array, shape=None):
        """A placeholder that is fed `array`. Give `shape` to make it symbolic."""
        array = np.asarray(array)
        tensor = te.placeholder(array.shape if shape is None else shape, array.dtype.name)
        self.values[tensor] = array
        return tensor

    def expect(self, tensor, expected, tolerance=0):
        """With no tolerance, dtypes must agree too. Otherwise it is relative and absolute."""
        self.cases.append((tensor, np.asarray(expected), tolerance))

    def expect_gradients(self, output, inputs, function, step=1e-6):
        """Those of `output` by `inputs`, against differences of `function` of their arrays."""
        arrays = [self.values[x].astype("float64") for x in inputs]
        head = normal(*function(*arrays).shape, dtype=output.dtype, seed=9)
        found = te.gradient(output, inputs, self.input(head, output.shape))
        for gradient, array in zip(found, arrays, strict=True):
            slopes = np.empty(array.shape)
            for at in np.ndindex(array.shape):
                middle, ends = array[at], []
                for array[at] in middle + step, middle - step:
                    ends.append((function(*arrays) * head).sum())
                array[at], slopes[at] = middle, (ends[0] - ends[1]) / (2 * step)
            self.expect(gradient, slopes, 1e-4)

    def check(self):
        cases, self.cases = self.cases, []
        assert cases
        results = run([tensor for tensor, _, _ in cases], self.target, self.values)
        for number, (actual, case) in enumerate(zip(results, cases, strict=True)):
            tensor, expected, tolerance = case
            label = f"case {number}: {tensor}"
            assert actual.shape == expected.shape, label
            assert tolerance or actual.dtype == expected.dtype, label
            if actual.dtype == "bfloat16" or tolerance:
                actual, expected = actual.astype("float64"), expected.astype("float64")
            if tolerance:
                np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=label)
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=label)
