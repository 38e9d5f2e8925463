"""Builds automatic GPU schedules, and checks what must hold for each of them."""

import random
import warnings
from types import SimpleNamespace
from unittest import mock

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np

import te
from te.ir import stmt as ir
from te.ir.expr import integer
from te.targets.gpus import MOST_STATIC_SHARED_BYTES
from tests.fuzz import programs
from tests.support import guarded, host_statements


def small(*shape, dtype="float32", seed=0):
    """Whole numbers, on which float arithmetic is exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def launches(kernel):
    def numbers(extents):
        return tuple(x if integer(x) is None else int(x) for x in extents)

    return [
        SimpleNamespace(
            function=kernel.program.device.functions[stmt.number],
            grid=numbers(stmt.extents[:3]),
            block=numbers(stmt.extents[3:]),
            dynamic_shared_bytes=int(stmt.shared_bytes),
        )
        for stmt in ir.statements(host_statements(kernel))
        if isinstance(stmt, ir.Launch)
    ]


def shared_bytes(launch):
    static = (buffer.static_bytes or 0 for buffer in launch.function.shared)
    return sum(static) + launch.dynamic_shared_bytes


def build(outputs, target="cuda", args=None):
    """The kernel, which must come with no warning and fit any GPU at any size."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", te.ScheduleWarning)
        kernel = te.build(te.auto_schedule(outputs, target), args, target=target)
    for launch in launches(kernel):
        assert launch.grid[1:] == (1, 1)
        assert "-arch" in target or shared_bytes(launch) <= MOST_STATIC_SHARED_BYTES
    return kernel


def rebuilt(schedule, outputs):
    """The schedule that `as_python` describes."""
    scope = {"te": te} | {tensor.op.name: tensor for tensor in outputs}
    exec(schedule.as_python(), scope)
    return scope["s"]


class Cases:
    """Outputs with their expected values. One build serves them all, since builds are slow."""

    def __init__(self, target):
        self.target, self.arrays, self.expected = target, {}, {}

    def input(self, array, symbolic=False):
        """A placeholder that is fed `array`. Equal symbolic sizes need not be declared so."""
        shape = [te.var("n") for _ in array.shape] if symbolic is True else symbolic or array.shape
        tensor = te.placeholder(shape, array.dtype.name, "X")
        self.arrays[tensor] = array
        return tensor

    def expect(self, tensor, array, tolerance=0):
        self.expected[tensor] = array, tolerance

    def check(self):
        kernel = build(list(self.expected), self.target, [*self.arrays, *self.expected])
        results = kernel(*map(guarded, self.arrays.values()))
        results = results if isinstance(results, tuple) else (results,)
        for number, (result, case) in enumerate(zip(results, self.expected.values(), strict=True)):
            actual, expected = result.astype("float64"), np.asarray(case[0], "float64")
            assert actual.shape == expected.shape
            np.testing.assert_allclose(actual, expected, case[1], case[1], err_msg=f"case {number}")
        return kernel


def run_random_pipelines(seeds, target, large=False):
    """`large` pipelines are too slow for plain Python, so the CPU back end gives the answer."""
    made = [(_large_program if large else programs.Program)(random.Random(x)) for x in seeds]
    inputs = [item for program in made for item in program.inputs]
    outputs = [item for program in made for item in program.outputs]
    args = [item.tensor for item in inputs + outputs]
    tensors, arrays = args[len(inputs) :], [guarded(item.array) for item in inputs]
    if large:
        reference = te.build(te.create_schedule(tensors), args, target="llvm")
        reference(*arrays, *(item.array for item in outputs))
    results = [guarded(np.full_like(item.array, 99)) for item in outputs]
    build(tensors, target, args)(*arrays, *results)
    found = dict(zip(outputs, results, strict=True))
    for seed, program in zip(seeds, made, strict=True):
        for item in program.outputs:
            np.testing.assert_array_equal(found[item], item.array, f"seed {seed}")


class _LargeProgram(programs.Program):
    def size(self):
        size = super().size()
        room = 200_000 // max([1, *(item.array.size for item in self.items[-1:])])
        value = self.rng.choice([3, 8, 31, 32, 48, 64, 100, 128, 130, 257, 1024, 4099, 70_000])
        self.drawn = getattr(self, "drawn", 1) if not self.items else 1
        value = value if value * self.drawn <= max(room, 130) else size.value
        self.drawn *= max(value, 1)
        return programs.Size(value, value if isinstance(size.declared, int) else size.declared)

    def define(self, shape, body, dtype="int32"):
        if np.prod([size.value for size in shape], dtype=float) <= 400_000:
            with mock.patch("numpy.ndindex", lambda *extents: ()):
                super().define(shape, body, dtype)


def _large_program(rng):
    with mock.patch.object(programs, "MOST_ELEMENTS", 400_000):
        return _LargeProgram(rng)
