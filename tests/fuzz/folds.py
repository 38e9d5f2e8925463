"""Random reductions that depend on a maximum, and schedules that start with `rolling_update`.

The reference is the plain schedule, which the other random tests hold to plain Python.
"""

import math

import numpy as np

import te
from tests.fuzz.gpu_schedules import GpuScheduler
from tests.fuzz.programs import Item, Symbolic
from tests.fuzz.recurrences import TILES, ScanScheduler
from tests.fuzz.schedules import LOOPS, MARKS, PLACES, REWRITES, Scheduler
from tests.fuzz.sparse import random_mask


class Close(Item):
    def check(self, result, label):
        error = 2e-2 if result.dtype == "float16" else 1e-4
        found, wanted = result.astype("float64"), self.array.astype("float64")
        np.testing.assert_allclose(found, wanted, error, error, err_msg=label)


class FoldScheduler(ScanScheduler):
    def begin(self):
        rng, s = self.rng, self.s
        leader = next(x.op.output(0) for x in s.stages if x.name == "M")
        later = [x.op.output(0) for x in s.stages if x.name in ("L", "O")]
        later = later[-1:] if rng.random() < 0.5 else later
        (loop,) = leader.op.reduce_axis
        if rng.random() < 0.9:
            keyword = rng.choice(["factor"] * 5 + ["nparts"])
            loop = s[leader].split(loop, **{keyword: rng.choice(TILES)})[0]
        if rng.random() < 0.3:
            parts = s[leader].split(loop, nparts=rng.choice([1, 2, 3]))[0]
            leader = s.rfactor(leader, parts, rng.choice([0, -1]))
            loop = s[leader].op.reduce_axis[0]
        self.scan = s[s.rolling_update(later, leader, loop).scan]
        self.parents |= {x: x.attachment for x in s.stages if x.attachment}
        self.inlined |= {x for x in s.stages if x.is_inlined}

    def steps(self):
        rng, scan = self.rng, self.scan
        for _ in range(rng.choice([0, 0, 1, 2])):
            self.attempt(rng.choice([ScanScheduler.columns, *LOOPS]), scan)
        if rng.random() < 0.6:
            self.attempt(rng.choice(LOOPS), self.consumers(scan)[-1])
            self.attempt(Scheduler.attach, scan)
        phases = [REWRITES, LOOPS, PLACES, MARKS]
        return [rng.choice(x) for x in phases for _ in range(rng.choice([0, 0, 1, 2, 3]))]


class GpuFoldScheduler(GpuScheduler):
    begin = FoldScheduler.begin


class Folded:
    """`M` is the first reduction, and `L` and `O` follow it."""

    scheduler, gpu_scheduler, caches = FoldScheduler, GpuFoldScheduler, (16, 32, 64)

    def __init__(self, rng, automatic=False):
        self.rng, self.inputs = rng, []
        self.dtype = rng.choice(["float32"] * 4 + ["float16", "float64"])
        self.extents = {
            "n": rng.choice([1, 2, 3, 5, 8, 9]),
            "m": rng.choice([0, 1, 2, 5, 7, 8, 11, 12, 13, 16, 19]),
            "d": rng.choice([1, 3, 4]),
        }
        is_symbolic = rng.random() < 0.3
        self.sizes = {
            x: te.var(x) if is_symbolic and rng.random() < 0.7 else n
            for x, n in self.extents.items()
        }
        outputs = self.declare()
        kernel = te.build(te.create_schedule(outputs), [x.tensor for x in self.inputs] + outputs)
        self.outputs = [Close(x, [], np.empty(self.shape_of(x), x.dtype)) for x in outputs]
        kernel(*(x.array for x in self.inputs + self.outputs))
        self.sources, self.items = self.inputs, self.inputs + self.outputs

    def shape_of(self, tensor):
        return [
            self.extents.get(str(x)) if str(x) in self.extents else int(x) for x in tensor.shape
        ]

    def source(self, name, axes, specials=()):
        tensor = te.placeholder([self.sizes[x] for x in axes], self.dtype, name)
        generator = np.random.default_rng(self.rng.randrange(1000))
        array = generator.integers(-12, 13, self.shape_of(tensor)) / 8
        for row in array if specials else ():
            if self.rng.random() < 0.5:
                share = self.rng.choice([0.1, 0.5, 0.9, 1])
                row[generator.random(row.shape) < share] = self.rng.choice(specials)
        self.inputs.append(Item(tensor, [], array.astype(self.dtype)))
        return tensor

    def scores(self, hidden, specials):
        rng, (n, m, d) = self.rng, self.sizes.values()
        if rng.random() < 0.5:
            Q, K, k = self.source("Q", "nd"), self.source("K", "md"), te.reduce_axis((0, d), "k")
            S = te.compute((n, m), lambda i, j: te.sum(Q[i, k] * K[j, k], k), "S")
        else:
            S = self.source("X", "nm", specials)

        def then(name, function):
            return te.compute((n, m), lambda i, j: function(S[i, j], i, j), name)

        if rng.random() < 0.2 and hidden:
            S = then("Capped", lambda x, i, j: te.tanh(x / 2) * 2)
        if rng.random() < 0.2:
            B = self.source("B", "nm", specials)
            S = then("Biased", lambda x, i, j: x + B[i, j])
        if rng.random() < 0.6:
            mask, o, fill = (
                random_mask(rng),
                Symbolic(),
                te.const(rng.choice(hidden or [0]), S.dtype),
            )
            S = then("Masked", lambda x, i, j: te.if_then_else(mask(o, i, j), x, fill))
        return S

    def declare(self):
        rng, (n, m, d) = self.rng, self.sizes.values()
        j, sign = te.reduce_axis((0, m), "j"), rng.choice([1, 1, 1, -1])
        mask = random_mask(rng) if rng.random() < 0.2 else None
        start, offset = rng.choice([None] * 4 + [0.5]), rng.choice([None] * 4 + [2])

        def over(reducer, term, i, init=None):
            return reducer(term, j, where=mask and mask(Symbolic(), i, j), init=init)

        if rng.random() < 0.15:
            S = self.scores([], [0, 0, 0, math.nan, math.inf])
            M = te.compute((n,), lambda i: over(te.max, te.abs(S[i, j]), i, start), "M")
            L = te.compute((n,), lambda i: over(te.sum, (x := S[i, j] / M[i]) * x, i, offset), "L")
            return [te.compute((n,), lambda i: M[i] * te.sqrt(L[i]), "Norm")]
        far, lowest = -sign * math.inf, sign * float(np.finfo(self.dtype).min)
        S = self.scores([far, far, lowest], [far, far, far, lowest, 50, math.nan, -far])
        M = te.compute((n,), lambda i: over(te.max if sign > 0 else te.min, S[i, j], i, start), "M")
        Safe = M
        if rng.random() < 0.25:
            Safe = te.compute((n,), lambda i: te.if_then_else(M[i] == far, 0, M[i]), "Safe")
        exp, rate = rng.choice([(te.exp, 1), (te.exp, 1), (te.exp, 0.5), (te.tir.exp2, 1)])
        E = te.compute((n, m), lambda i, j: exp((S[i, j] - Safe[i]) * (sign * rate)), "E")
        L = te.compute((n,), lambda i: over(te.sum, E[i, j], i, offset), "L")
        P = te.compute((n, m), lambda i, j: E[i, j] / L[i], "P")
        form = rng.choice(["softmax", "log", "early", "early", "late", "late"])
        if form == "softmax":
            return [P]
        if form == "log":
            return [te.compute((n,), lambda i: te.log(L[i]) + Safe[i], "Log")]
        if mask and (start or Safe is not M):  # a sum of 0 is taken to have had no terms
            form = "late"
        V, W = self.source("V", "md"), P if form == "early" else E
        Out = te.compute((n, d), lambda i, c: over(te.sum, W[i, j] * V[j, c], i), "O")
        if form == "late":
            Sum = Out
            Out = te.compute((n, d), lambda i, c: Sum[i, c] / L[i], "Out")
        return [Out, *rng.choice([[], [], [], [L], [M]])]
