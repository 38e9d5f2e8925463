"""Computations to tune, and a pool that makes times up, for the tests of everything but workers."""

import math
import random
from concurrent.futures import Future

import numpy as np

import te
from te.autotune import rounds
from te.autotune.measuring import transport
from te.autotune.measuring.jobs import Outcome
from te.autotune.measuring.pools import Pool
from te.autotune.records import Log
from te.autotune.search import Search


def matmul(m=48, n=64, k=40, names="ABC"):
    A, B = te.placeholder((m, k), name=names[0]), te.placeholder((k, n), name=names[1])
    r = te.reduce_axis((0, k), "r")
    return te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name=names[2])


def check_matmul(schedule, m=48, n=64, k=40):
    a, b = (np.random.randint(-4, 5, shape).astype("float32") for shape in [(m, k), (k, n)])
    np.testing.assert_array_equal(te.build(schedule)(a, b), a @ b)


def marked(**values):
    """A schedule that carries a template's knobs, for a `Pretence` to read."""
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: A[i] + 1, name="B")
    s = te.create_schedule(B.op)
    for name, value in values.items():
        s[B].pragma(B.op.axis[0], name, value)
    return s


def marks(schedule):
    return dict(step.arguments[1:] for step in schedule.trace.steps if step.method == "pragma")


class Pretence(Pool):
    """Times are `cost(schedule)`, with noise. It raises KeyboardInterrupt after `limit` jobs."""

    size = 1

    def __init__(self, cost=lambda schedule: 1e-3, noise=0.0, seed=0, limit=math.inf):
        self.cost, self.noise, self.limit = cost, noise, limit
        self.jobs, self.rng = [], random.Random(seed)

    def submit(self, job):
        if len(self.jobs) >= self.limit:
            raise KeyboardInterrupt
        self.jobs.append(job)
        costs = [self.cost(transport.unpack(x)[0]) for x in (job.reference, *job.candidates)]
        times = [
            tuple(cost * self.rng.lognormvariate(0, self.noise) for _ in range(job.turns))
            for cost in costs
        ]
        future = Future()
        future.set_result(Outcome("ok", times=tuple(times)))
        return future

    def close(self):
        pass


def pretend(tasks, pool, **options):
    tuner = te.autotune.Tuner(tasks, **{"progress": False, "seed": 0} | options)
    tuner._pool = lambda targets: pool
    return tuner.run()


def searched(task, pool, trials, kind=Search, seed=0):
    search = kind(task, te.Target("llvm"), Log(None), seed)
    rounds.spend([search], pool, trials, math.inf, 20, lambda *_: None)
    return search
