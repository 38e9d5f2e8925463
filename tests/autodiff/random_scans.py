"""Random recurrences, whose gradients are compared with differences of the scan itself.

`python -m tests.autodiff.random_scans FIRST COUNT` tries more seeds.
"""

import random
import sys

import numpy as np

import te
import topi
from tests.autodiff.checks import normal


class Recurrence:
    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.first, is_symbolic = rng.choice([0, 1, 1, 1, 2, 3]), rng.random() < 0.3
        self.length = self.first + rng.choice([0, 1, 2, 3, 4, 4])
        self.steps = te.var("steps") if is_symbolic else self.length
        self.inputs, self.arrays = [], []
        widths = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
        self.states = [te.placeholder((self.steps, n), "float64", "State") for n in widths]
        self.stages = [self.input(self.steps, 2)]
        updates = []
        for width in widths:
            for _ in range(rng.randint(0, 2)):
                self.stage(rng.randint(1, 3))
            updates.append(self.stage(width))
        results = te.scan([self.input(self.first, n) for n in widths], updates, self.states)
        results = results if isinstance(results, list) else [results]
        chosen = rng.sample(results, rng.randint(1, len(results)))
        self.loss = sum(topi.sum(topi.sin(x)) for x in chosen)

    def input(self, *shape):
        self.inputs.append(te.placeholder(shape, "float64", f"X{len(self.inputs)}"))
        sizes = [self.length if n is self.steps else n for n in shape]
        self.arrays.append(normal(sizes, len(self.inputs)))
        return self.inputs[-1]

    def row(self, t):
        """A width, and the elements of some earlier state or stage by their index."""
        rng = self.random
        if rng.random() < 0.45:
            stage = rng.choice(self.stages[-3:])
            return int(stage.shape[1]), lambda j: stage[t, j]
        state, lag = rng.choice(self.states), rng.choice([1, 1, 1, 2, 3])
        width, kind = int(state.shape[1]), rng.random()
        if kind < 0.1 and self.first:
            time = rng.choice([te.max(t - lag, 0), (t - 1) // 2, 0])
            return width, lambda j: state[time, j]
        if lag <= self.first:
            return width, lambda j: state[t - lag, j]
        return width, lambda j: te.if_then_else(t >= lag, state[t - lag, j], 0.5)

    def term(self, t, j, width):
        rng = self.random
        size, at = self.row(t)
        kind, shift, k = rng.randrange(8), rng.randint(-1, 1), te.reduce_axis((0, size), "k")
        if kind == 0:
            return te.sum(at(k) * self.input(size, width)[k, j], k)
        if kind == 1:
            return te.max(at(k) * self.input(size, width)[k, j], k)
        if kind == 2:
            return at(te.max(te.min(j + shift, size - 1), 0))
        if kind == 3:
            return te.if_then_else(te.all(j + shift >= 0, j + shift < size), at(j + shift), 0.25)
        if kind == 4:
            return te.if_then_else((t % 2).equal(0), at(j % size), self.input(width)[j])
        if kind == 5 and rng.random() < 0.5:
            state, r = rng.choice(self.states), te.reduce_axis((0, t), "r")
            return te.sum(state[r, j % state.shape[1]] * self.input(self.steps)[t - r], r)
        return at(j if size >= width else (j + shift) % size)

    def stage(self, width):
        def element(t, j):
            a, b = self.term(t, j, width), self.term(t, j, width)
            return self.random.choice([te.tanh(a + b), te.sin(a) * b, a - b, te.sigmoid(a) + b])

        self.stages.append(te.compute((self.steps, width), element, f"Stage{len(self.stages)}"))
        return self.stages[-1]


def check(seed, order=1, target="interpret", automatic=False):
    """The slope along a random direction. At order 2, that of the slope along another."""
    made = Recurrence(seed)
    inputs, arrays, loss = made.inputs, made.arrays, made.loss
    one = te.compute((), lambda: te.const(1, "float64"))
    if order == 2:
        loss = sum(topi.sum(topi.sin(x)) for x in te.gradient(loss, inputs, one))
    found = te.gradient(loss, inputs, one)
    schedule = te.auto_schedule(found, target) if automatic else te.create_schedule(found)
    gradients = te.build(schedule, [*inputs, *found], target)(*arrays)
    forward = te.build(te.create_schedule(loss.op), [*inputs, loss], "interpret")
    directions = [normal(x.shape, 100 + n) for n, x in enumerate(arrays)]
    ahead, behind = (
        forward(*(x + step * d for x, d in zip(arrays, directions, strict=True)))
        for step in (1e-7, -1e-7)
    )
    slope = sum((g * d).sum() for g, d in zip(gradients, directions, strict=True))
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-7, 1e-4, 1e-6, err_msg=f"seed {seed}")


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            check(seed, order=2 if seed % 4 == 3 else 1)
        except Exception as error:
            if count == 1:
                raise
            print(f"seed {seed}: {' '.join(repr(error).split())[:200]}", flush=True)
