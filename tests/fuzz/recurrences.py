"""Random stencils in time, and schedules that tile, skew and attach their scans."""

import numpy as np

import te
from tests.fuzz.programs import Item, Program, Size, Symbolic, at
from tests.fuzz.schedules import LOOPS, MARKS, PLACES, REWRITES, Scheduler

TILES = [1, 2, 2, 3, 3, 4, 5, 8]


class ScanScheduler(Scheduler):
    def steps(self):
        rng = self.rng
        scans = [stage for stage in self.s.stages if isinstance(stage.op, te.ScanOp)]
        for stage in scans:
            if rng.random() < 0.7:
                self.attempt(rng.choice(ORDERS), stage)
            for _ in range(rng.choice([0, 0, 1, 2, 4])):
                self.attempt(rng.choice([*LOOPS, *MARKS[:5], ScanScheduler.skew]), stage)
        for stage in scans[::-1]:
            if rng.random() < 0.15 and not self.feeds_extern(stage):
                self.attempt(Scheduler.align, stage)
            if rng.random() < 0.6:
                for consumer in self.consumers(stage)[-1:]:
                    self.attempt(rng.choice(LOOPS), consumer)
                self.attempt(Scheduler.attach, stage)
        phases = [REWRITES, LOOPS, PLACES, MARKS]
        return [rng.choice(x) for x in phases for _ in range(rng.choice([0, 0, 1, 2, 3]))]

    def skew(self, stage):
        if len(stage.leaf_iter_vars) > 1:
            stage.skew(*self.rng.sample(stage.leaf_iter_vars, 2), self.rng.randint(1, 3))

    def columns(self, stage):
        """A part of each step, inside the time loop or outside it."""
        if (leaf := self.leaf(stage, (0,))) is not None:
            outer, _ = stage.split(leaf, self.rng.choice(TILES))
            if self.rng.random() < 0.3:
                outer, _ = stage.split(outer, **{self.rng.choice(["factor", "nparts"]): 2})
            if self.rng.random() < 0.5:
                self.rng.choice([stage.parallel] * 3 + [stage.vectorize])(outer)
            if self.rng.random() < 0.7:
                stage.reorder(outer, *(x for x in stage.leaf_iter_vars if x is not outer))

    def tile_time(self, stage):
        rng = self.rng
        time, *space = stage.leaf_iter_vars
        front, step = stage.split(time, rng.choice(TILES))
        if rng.random() < 0.9:
            space = [stage.skew(x, step, rng.choice([1, 2, 2, 3, 4])) for x in space]
        tiles = [stage.split(x, rng.choice(TILES))[0] for x in space if rng.random() < 0.85]
        stage.reorder(front, *tiles, *(x for x in stage.leaf_iter_vars[1:] if x not in set(tiles)))
        if tiles and rng.random() < 0.6:
            stage.reorder(stage.skew(tiles[0], front, rng.choice([1, 2, 3, 5, 9, 17])), front)
            stage.parallel(front)

    def skew_first(self, stage):
        """As Pluto does: all of time is skewed, and then tiled."""
        rng = self.rng
        time, *space = stage.leaf_iter_vars
        axes = [time, *(stage.skew(x, time, rng.randint(1, 3)) for x in space)]
        outer, inner = zip(*(stage.split(x, rng.choice(TILES)) for x in axes), strict=True)
        stage.reorder(*outer, *inner)
        if space and rng.random() < 0.6:
            stage.reorder(stage.skew(outer[1], outer[0], rng.randint(1, 2)), outer[0])
            stage.parallel(outer[0])


ORDERS = [ScanScheduler.columns, ScanScheduler.tile_time, ScanScheduler.skew_first]


class Recurrence(Program):
    scheduler, most_stages = ScanScheduler, 2

    @property
    def caches(self):
        return self.rng.choice([(16, 32, 64), (32, 128, 256), (256, 1024, 4096)])

    def kinds(self):
        return super().kinds() if self.items[-1] not in self.sources else [Recurrence.in_time]

    def tap(self, shape, moves):
        """A function that reads an item of a step near an element, in one of several manners."""
        rng = self.rng
        shifts = [rng.choice([-2, -1, -1, 0, 1, 1, 2]) * move for move in moves]
        far = [] if self.is_stencil else ["wrap", "mirror", "first"]
        manner = rng.choice([*["guard", "clamp"] * 5, "window", *far])

        def read(o, item, t, i):
            sizes = [o.size(size) for size in shape]
            places = list(zip(i, shifts, sizes, strict=True))
            if manner == "guard":
                inside = [c for x, d, n in places if d for c in (x + d >= 0, x + d < n)]
                near = [x + d for x, d, _ in places]
                return o.choose([*inside, t >= 0], lambda: o.read(item, t, *near), lambda: 1)
            if manner == "window" and any(shifts):
                axis = next(n for n, d in enumerate(shifts) if d)
                return o.reduce(
                    "sum",
                    [lambda: (-1, 2)],
                    lambda k: o.read(item, t, *at(i, axis, i[axis] + k)) * (k + 2),
                    lambda k: o.all(i[axis] + k >= 0, i[axis] + k < sizes[axis]),
                )
            index = {
                "wrap": lambda x, d, n: (x + d) % n,
                "mirror": lambda x, d, n: n - 1 - x,
                "first": lambda x, d, n: 0,
            }.get(manner, lambda x, d, n: o.min(o.max(x + d, 0), n - 1))
            return o.read(item, t, *(index(x, d, n) if d else x for x, d, n in places))

        return read

    def in_time(self, a, axis):
        """Each state and each stage of the cell has some of the axes of `a`, in some order."""
        rng, name, rank = self.rng, f"T{len(self.items)}", len(a.shape)
        if not 0 < a.array.size <= 60:
            return self.reduction(a, axis)
        self.is_stencil = rng.random() < 0.4  # of the kind that can be tiled in time
        given, count = rng.choice([1, 1, 1, 2, 3]), rng.choice([1, 1, 1, 2, 3])
        length = given + rng.choice([0, 1, 2, 3, 5, 6, 7, 9, 11])
        steps = Size(length, te.var("steps") if self.symbolic else length)
        force, moves = (
            self.source([steps]),
            [rng.random() < 0.5 + self.is_stencil / 3 for _ in a.shape],
        )
        axes_of, bodies, cell = {}, {}, []

        def some_axes(share):
            is_odd = rng.random() < share and not self.is_stencil
            return rng.sample(range(rank), rng.randint(0, rank)) if is_odd else [*range(rank)]

        def blank(axes, declare):
            shape = [steps, *(a.shape[n] for n in axes)]
            array = np.zeros([x.value for x in shape], "int32")
            axes_of[item := Item(declare([x.declared for x in shape]), shape, array)] = axes
            return item

        def source(o, axes, i):
            return o.read(a, *(i[axes.index(n)] if n in axes else 0 for n in range(rank)))

        def term(item, axes):
            """Sums over the axes that the reader lacks, and sometimes over one that it has."""
            own, ago = axes_of[item], rng.randint(1, given) if item in states else 0
            is_near = rng.random() < 0.7
            share = 0 if self.is_stencil else 0.15
            summed = [n for n in own if n not in axes or (moves[n] and rng.random() < share)]
            read = self.tap(item.shape[1:], [is_near and moves[n] and not summed for n in own])
            weight = rng.choice([1, 2, 3, -5])

            def value(o, t, i):
                def element(*ks):
                    place = dict(zip([*axes, *summed], [*i, *ks], strict=True))
                    return read(o, item, t - ago, [place[n] for n in own]) * weight

                ranges = [lambda *_, n=n: (0, o.size(a.shape[n])) for n in summed]
                return o.reduce("sum", ranges, element) if summed else element()

            return value

        def stage(label, must_read, axes):
            others = rng.choices(states + cell, k=rng.randint(0, 2))
            first, *rest = (term(item, axes) for item in [must_read, *others])
            is_bare = not rest and rng.random() < 0.3

            def body(o, t, i):
                if is_bare:
                    return o.number(first(o, t, i))
                total = sum(each(o, t, i) for each in (first, *rest))
                return o.number(total + o.read(force, t) + source(o, axes, i))

            def declare(shape):
                return te.compute(shape, lambda t, *i: body(Symbolic(), t, i), f"{name}_{label}")

            cell.append(blank(axes, declare))
            bodies[cell[-1]] = body
            return cell[-1]

        def start(o, n, t, i):
            return o.number(source(o, axes_of[states[n]], i) * (t + 1) - n)

        def init(n):
            shape = [given, *states[n].tensor.shape[1:]]
            return te.compute(shape, lambda t, *i: start(Symbolic(), n, t, i), f"{name}_init{n}")

        states = [
            blank(some_axes(0.2 * n), lambda x, n=n: te.placeholder(x, "int32", f"{name}_s{n}"))
            for n in range(count)
        ]
        updates = []
        for n, state in enumerate(states):
            last = state
            for m in range(rng.choice([0, 0, 1, 2])):
                last = stage(f"c{n}{m}", last, some_axes(0.3))
            updates.append(stage(f"u{n}", last, axes_of[state]))
        parts = ([x.tensor for x in each] for each in (updates, states))
        results = te.scan([*map(init, range(count))], *parts, name=name)
        for t in range(length):
            for item in cell if t >= given else ():
                for i in np.ndindex(item.array.shape[1:]):
                    item.array[t, *i] = bodies[item](self.concrete, t, i)
            for n, (state, update) in enumerate(zip(states, updates, strict=True)):
                for i in np.ndindex(state.array.shape[1:]):
                    is_given = t < given
                    value = start(self.concrete, n, t, i) if is_given else update.array[t, *i]
                    state.array[t, *i] = value
        pairs = zip(results if count > 1 else [results], states, strict=True)
        made = [Item(x, state.shape, state.array) for x, state in pairs]
        self.items += made
        for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 2])):
            read = rng.sample(made, rng.randint(1, count))
            alike = [x for x in read if [*map(id, x.shape)] == [*map(id, read[0].shape)]]
            is_end = self.is_stencil or rng.random() < 0.5
            (self.some_steps if is_end else self.each_step)(alike)
        return None

    def each_step(self, results):
        """A consumer that follows the steps, with a stride and a window."""
        rng, (steps, *shape) = self.rng, results[0].shape
        stride, reach = rng.choice([1, 1, 1, 2, 3]), rng.choice([0, 0, 1, 3])
        reads = [(x, rng.randint(0, reach)) for x in results + results[:1]]

        def body(o, i):
            return sum(o.read(x, i[0] * stride + later, *i[1:]) for x, later in reads)

        self.define([steps.map(lambda n: (n - reach + stride - 1) // stride), *shape], body)

    def some_steps(self, results):
        """A consumer of the last steps, or of an earlier one."""
        rng, (steps, *shape) = self.rng, results[0].shape
        reads = [
            (x, min(rng.choice([1, 1, 1, 1, 2, 4]), steps.value), self.tap(shape, moves))
            for x in results + rng.choices(results, k=rng.choice([0, 0, 1]))
            for moves in [[rng.random() < 0.2 for _ in shape]]
        ]
        self.define(
            shape, lambda o, i: sum(read(o, x, o.size(steps) - ago, i) for x, ago, read in reads)
        )
