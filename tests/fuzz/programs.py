"""Random pipelines, each declared in te and also evaluated in plain Python.

A body is written once, against a small set of operations. `Symbolic` makes te expressions of it,
and `Concrete` computes it element by element with Python integers, without any of te.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

import te
from tests.fuzz import reducers
from tests.fuzz.gpu_schedules import GpuScheduler
from tests.fuzz.schedules import Scheduler

SIZES = [1, 2, 3, 4, 5, 5, 6, 7, 7, 8, 11, 13, 16, 17]
MOST_ELEMENTS = 400


def wrap(value, dtype):
    info = np.iinfo(dtype)
    return (value - info.min) % (1 << info.bits) + info.min


@dataclass(frozen=True)
class Size:
    value: int
    declared: object  # an int, or an expression of te.var

    def map(self, function):
        return Size(function(self.value), function(self.declared))

    def combine(self, other, function):
        return Size(function(self.value, other.value), function(self.declared, other.declared))


@dataclass(eq=False)
class Item:
    tensor: te.Tensor
    shape: list
    array: np.ndarray
    slack: np.ndarray = None  # how far a float sum may be from `array`

    def check(self, result, label):
        if self.array.dtype.kind in "iu":
            np.testing.assert_array_equal(result, self.array, label)
            return
        found, wanted = result.astype("float64"), self.array.astype("float64")
        if self.slack is not None:
            with np.errstate(invalid="ignore"):
                found = np.where(
                    np.isinf(self.slack) | (abs(found - wanted) <= self.slack), wanted, found
                )
        np.testing.assert_array_equal(found, wanted, label)
        signs = (np.signbit(x) & ~np.isnan(x) for x in (found, wanted))
        np.testing.assert_array_equal(*signs, f"the signs of {label}")


@dataclass(frozen=True)
class Symbolic:
    dtype: str = "int32"

    def size(self, size):
        return size.declared

    def read(self, item, *indices):
        return item.tensor(*indices).astype(self.dtype)

    def position(self, item, *indices):
        return item.tensor(*indices).astype("int32")

    def number(self, value):
        return te.tir.Cast(self.dtype, value)

    def choose(self, conditions, then, otherwise):
        return te.if_then_else(te.all(*conditions), then(), otherwise())

    min, max, all, any, pick = map(staticmethod, (te.min, te.max, te.all, te.any, te.if_then_else))

    def fold(self, custom, extent, element):
        k = te.reduce_axis((0, extent), "k0")
        term = _term(self, custom, element(k), k)
        return reducers.declared(custom, Symbolic())(term, axis=k)

    def reduce(self, kind, ranges, term, where=None, init=None):
        axes = []
        for bounds in ranges:
            axes.append(te.reduce_axis(bounds(*axes), f"k{len(axes)}"))
        where = where(*axes) if where else None
        if kind == "argmax":
            return ARGMAX((term(*axes), axes[0]), axis=axes, where=where)
        return getattr(te, kind)(term(*axes), axis=axes, where=where, init=init)


def _term(o, custom, x, k):
    parts = {"x": x, "k": k, -math.inf: o.number(reducers.lowest(o.dtype))}
    return tuple(parts[part] if part in parts else o.number(part) for part in custom.term)


def _first_largest(best, other):
    keep = te.any(best[0] > other[0], te.all(best[0] == other[0], best[1] < other[1]))
    return te.if_then_else(keep, best[0], other[0]), te.if_then_else(keep, best[1], other[1])


ARGMAX = te.comm_reducer(_first_largest, lambda v, i: (te.min_value(v), te.max_value(i)), "argmax")


class Concrete:
    dtype = "int32"

    def size(self, size):
        return size.value

    def element(self, item, indices):
        assert all(0 <= i < n for i, n in zip(indices, item.array.shape, strict=True))
        return item.array[indices]

    def position(self, item, *indices):
        return int(self.element(item, indices))

    read = position

    def choose(self, conditions, then, otherwise):
        return then() if all(conditions) else otherwise()

    def number(self, value):
        return wrap(value, "int32")

    def stored(self, value, dtype):
        """The value as an element of `dtype`, and how far from it a kernel's may be."""
        return wrap(value, dtype), 0

    min, max = staticmethod(min), staticmethod(max)
    all, any = staticmethod(lambda *parts: all(parts)), staticmethod(lambda *parts: any(parts))
    pick = staticmethod(lambda condition, a, b: a if condition else b)

    def fold(self, custom, extent, element):
        def typed(state):
            return [
                x if part == "k" else self.number(x)
                for x, part in zip(state, custom.term, strict=True)
            ]

        state = typed(custom.identity(reducers.lowest(self.dtype)))
        for k in range(extent):
            state = typed(custom.combine(self, state, _term(self, custom, element(k), k)))
        return tuple(state)

    def points(self, ranges, where):
        points = [()]
        for bounds in ranges:
            points = [(*point, k) for point in points for k in range(*bounds(*point))]
        return [point for point in points if where is None or where(*point)]

    def reduce(self, kind, ranges, term, where=None, init=None):
        points = self.points(ranges, where)
        terms = [self.number(term(*point)) for point in points]
        if kind == "argmax":
            pairs = [(value, -point[0]) for value, point in zip(terms, points, strict=True)]
            value, index = max([(-(2**31), 1 - 2**31), *pairs])
            return value, -index
        start = {"sum": 0, "max": -(2**31), "min": 2**31 - 1}[kind] if init is None else init
        return self.number({"sum": sum, "max": max, "min": min}[kind]([start, *terms]))


def at(indices, axis, index):
    return (*indices[:axis], index, *indices[axis + 1 :])


def without(items, axis):
    return [*items[:axis], *items[axis + 1 :]]


class Program:
    """Of integers. With `automatic`, it is for a schedule that must also be right for any NaN."""

    dtype, concrete, symbolic_share = "int32", Concrete(), 0.35
    reductions = "sum", "sum", "sum", "max", "min", "argmax"
    scheduler, gpu_scheduler, most_stages = Scheduler, GpuScheduler, 5
    caches = 256, 1024, 4096  # of the machine that an automatic schedule is for

    def __init__(self, rng, automatic=False):
        self.rng, self.automatic = rng, automatic
        self.symbolic = rng.random() < self.symbolic_share
        self.items, self.inputs, self.sources = [], [], []
        self.source([self.size() for _ in range(rng.choice([1, 2, 2, 2, 3]))])
        wanted = rng.randint(1, self.most_stages)
        # Nothing exact can follow from a sum that was rounded.
        while len(self.items) - len(self.sources) < wanted and self.items[-1].slack is None:
            latest = [item for item in self.items if item not in self.sources] or self.items
            item = latest[-1] if rng.random() < 0.75 else rng.choice(self.items)
            kinds = self.kinds() if item.shape else [Program.elementwise, Program.outer_product]
            rng.choice(kinds)(self, item, rng.randrange(len(item.shape) or 1))
        computed = [item for item in self.items if item not in self.sources]
        self.outputs = list({computed[-1]: None, rng.choice(computed + computed[-1:] * 12): None})

    def size(self):
        value = 0 if self.rng.random() < 0.02 else self.rng.choice(SIZES)
        symbolic = self.symbolic and self.rng.random() < 0.7
        return Size(value, te.var(f"n{self.rng.randrange(100)}") if symbolic else value)

    def kinds(self):
        return KINDS

    def values(self, generator, shape):
        return generator.integers(-9, 10, shape, dtype="int32")

    def storage(self):
        return self.rng.choice(["int32", "int32", "int32", "int8", "uint16"])

    def source(self, shape, of_positions=False):
        generator = np.random.default_rng(self.rng.randrange(1000))
        values = Program.values if of_positions else type(self).values
        array = values(self, generator, [size.value for size in shape])
        fixed = all(isinstance(size.declared, int) for size in shape)
        if fixed and self.rng.random() < 0.15:
            self.items.append(Item(te.constant(array, name=f"W{len(self.items)}"), shape, array))
            self.sources.append(self.items[-1])
            return self.items[-1]
        tensor = te.placeholder(
            [size.declared for size in shape], array.dtype, f"I{len(self.items)}"
        )
        self.inputs.append(Item(tensor, shape, array))
        self.items.append(self.inputs[-1])
        self.sources.append(self.inputs[-1])
        return self.items[-1]

    def define(self, shape, body, dtype=None):
        extents = [size.value for size in shape]
        if min(extents, default=0) < 0 or np.prod(extents) > MOST_ELEMENTS * 3:
            return

        def declare(*indices):
            result = body(Symbolic(self.dtype), indices)
            return result if isinstance(result, tuple) else te.tir.Cast(dtype or self.dtype, result)

        tensors = te.compute([size.declared for size in shape], declare, f"T{len(self.items)}")
        results = {indices: body(self.concrete, indices) for indices in np.ndindex(*extents)}
        for slot, tensor in enumerate(tensors if isinstance(tensors, tuple) else [tensors]):
            array, slack = np.zeros(extents, tensor.dtype), np.zeros(extents)
            for indices, result in results.items():
                value = result[slot] if isinstance(result, tuple) else result
                array[indices], slack[indices] = self.concrete.stored(value, tensor.dtype)
            self.items.append(Item(tensor, shape, array, slack if slack.any() else None))

    def elementwise(self, a, axis):
        self.define(a.shape, lambda o, i: o.read(a, *i) * 37 + sum(i[-1:]) - 3, self.storage())

    def two_outputs(self, a, axis):
        def body(o, i):
            before = o.choose(
                [i[axis] >= 1], lambda: o.read(a, *at(i, axis, i[axis] - 1)), lambda: 0
            )
            return before, o.read(a, *i) * 2 - i[axis]

        self.define(a.shape, body)

    def join(self, a, axis):
        """A second consumer of an earlier stage, or a broadcast operand."""
        alike = [
            b for b in self.items if b is not a and list(map(id, b.shape)) == list(map(id, a.shape))
        ]
        if alike:
            b = self.rng.choice(alike)
            self.define(a.shape, lambda o, i: o.read(a, *i) - 2 * o.read(b, *i))
        else:
            b = self.source([a.shape[axis]])
            self.define(a.shape, lambda o, i: o.max(o.read(a, *i), o.read(b, i[axis])))

    def outer_product(self, a, axis):
        b = self.source([self.size()])
        if len(a.shape) < 3:
            self.define([*a.shape, *b.shape], lambda o, i: o.read(a, *i[:-1]) * o.read(b, i[-1]))

    def stencil(self, a, axis):
        reach = [self.rng.choice([0, 1, 2, 2, 4]) for _ in a.shape]
        taps = [[self.rng.randint(0, r) for r in reach] for _ in range(self.rng.randint(1, 3))]
        shape = [size.map(lambda n, r=r: n - r) for size, r in zip(a.shape, reach, strict=True)]

        def body(o, i):
            points = ([x + d for x, d in zip(i, tap, strict=True)] for tap in taps)
            return sum(o.read(a, *point) * weight for weight, point in enumerate(points, 1))

        self.define(shape, body)

    def pad(self, a, axis):
        before, after, size = self.rng.randint(0, 3), self.rng.randint(0, 2), a.shape[axis]

        def body(o, i):
            inside = [i[axis] >= before, i[axis] < o.size(size) + before]
            return o.choose(inside, lambda: o.read(a, *at(i, axis, i[axis] - before)), lambda: -1)

        self.define(list(at(a.shape, axis, size.map(lambda n: n + before + after))), body)

    def concatenate(self, a, axis):
        size, b = a.shape[axis], self.source(list(at(a.shape, axis, self.size())))

        def body(o, i):
            rest = at(i, axis, i[axis] - o.size(size))
            return o.choose(
                [i[axis] < o.size(size)], lambda: o.read(a, *i), lambda: o.read(b, *rest)
            )

        self.define(list(at(a.shape, axis, size.combine(b.shape[axis], lambda x, y: x + y))), body)

    def reindex(self, a, axis):
        step = self.rng.randint(2, 3)
        extent, index = self.rng.choice([
            (lambda n: (n + step - 1) // step, lambda o, i, n: i * step),
            (lambda n: n * step, lambda o, i, n: i // step),
            (lambda n: n, lambda o, i, n: n - 1 - i),
            (lambda n: n, lambda o, i, n: (i + step) % n),
            (lambda n: n, lambda o, i, n: o.min(o.max(i - step + 1, 0) + 1, n - 1)),
        ])  # fmt: skip
        size, also = a.shape[axis], self.rng.random() < 0.3

        def body(o, i):
            value = o.read(a, *at(i, axis, index(o, i[axis], o.size(size))))
            return value + o.read(a, *at(i, axis, 0)) if also else value

        self.define(list(at(a.shape, axis, size.map(extent))), body)

    def transpose(self, a, axis):
        self.define(a.shape[::-1], lambda o, i: o.read(a, *i[::-1]))

    def flatten(self, a, axis):
        if len(a.shape) > 1:
            width = a.shape[-1]
            shape = [*a.shape[:-2], a.shape[-2].combine(width, lambda x, y: x * y)]
            self.define(
                shape,
                lambda o, i: o.read(a, *i[:-1], i[-1] // o.size(width), i[-1] % o.size(width)),
            )

    def gather(self, a, axis):
        size, b = a.shape[axis], self.source([a.shape[axis]], of_positions=True)
        self.define(
            a.shape, lambda o, i: o.read(a, *at(i, axis, o.position(b, i[axis]) % o.size(size)))
        )

    def reduction(self, a, axis):
        kind = self.rng.choice(self.reductions)
        skip = self.rng.randrange(7)
        init, epilogue = self.rng.choice([None, None, 5]), self.rng.random() < 0.3

        def body(o, i):
            def term(k):
                return o.read(a, *i[:axis], k, *i[axis:])

            wheres = [lambda k: k % 3 != 1, lambda k: k >= 2, lambda k: term(k) > -3]
            where = wheres[skip] if skip < len(wheres) else None
            result = o.reduce(kind, [lambda: (0, o.size(a.shape[axis]))], term, where, init)
            if kind == "argmax":
                return result[1] - result[0] if epilogue else result
            return result * 3 + sum(i) if epilogue else result

        self.define(without(a.shape, axis), body)

    def custom(self, a, axis):
        custom = self.rng.choice(reducers.CUSTOM)

        def body(o, i):
            def element(k):
                x = o.read(a, *i[:axis], k, *i[axis:])
                return o.pick(x != x, o.number(0), x) if custom.minds_nan > self.automatic else x

            results = o.fold(custom, o.size(a.shape[axis]), element)
            return results if len(results) > 1 else results[0]

        self.define(without(a.shape, axis), body)

    def window(self, a, axis):
        reach = [self.rng.choice([1, 2, 3]) for _ in a.shape[-2:]]
        lead = len(a.shape) - len(reach)
        shape = a.shape[:lead] + [
            s.map(lambda n, r=r: n - r + 1) for s, r in zip(a.shape[lead:], reach, strict=True)
        ]

        def body(o, i):
            def term(*ks):
                moved = [x + k + 1 for x, k in zip(i[lead:], ks, strict=True)]
                return o.read(a, *i[:lead], *moved) * (ks[-1] + 2)

            return o.reduce("sum", [lambda *_, r=r: (-1, r - 1) for r in reach], term)

        self.define(shape, body)

    def product(self, a, axis):
        depth = a.shape[-1]
        b, bias = self.source([depth, self.size()]), self.rng.random() < 0.3

        def body(o, i):
            def term(k):
                return o.read(a, *i[:-1], k) * o.read(b, k, i[-1])

            total = o.reduce("sum", [lambda: (0, o.size(depth))], term)
            return total + i[-1] if bias else total

        if len(a.shape) < 3:
            self.define([*a.shape[:-1], b.shape[1]], body)

    def triangle(self, a, axis):
        size, shape = a.shape[axis], self.rng.randrange(5)
        epilogue = self.rng.random() < 0.3

        def body(o, i):
            ranges = [
                [lambda: (0, i[axis] + 1)],
                [lambda: (i[axis], o.size(size))],
                [lambda: (i[axis] + 2, o.size(size))],
                [lambda: (3, o.size(size) - 2)],
                [lambda: (0, o.min(i[axis], 3)), lambda k: (k, i[axis])],
            ][shape]
            total = o.reduce("sum", ranges, lambda *ks: o.read(a, *at(i, axis, ks[-1])))
            near = o.max(o.min(i[axis], o.size(size) - 3), 0)
            return total + o.read(a, *at(i, axis, near)) if epilogue else total

        self.define(a.shape, body)

    def ragged(self, a, axis):
        size, b = a.shape[axis], self.source([a.shape[axis]], of_positions=True)
        if self.rng.random() < 0.5:
            lengths = b
            self.define([size], lambda o, i: o.position(lengths, *i) + 1, "int32")
            b = self.items[-1]

        def body(o, i):
            length = o.choose([i[axis] != 1], lambda: o.position(b, i[axis]), lambda: 2)
            ranges = [lambda: (o.max(length, 0) // 4, o.min(length, o.size(size)))]
            return o.reduce("sum", ranges, lambda k: o.read(a, *at(i, axis, k)))

        self.define(a.shape, body)

    def normalize(self, a, axis):
        """Two reductions and an element in one body."""

        def body(o, i):
            ranges = [lambda: (0, o.size(a.shape[axis]))]
            total = o.reduce("sum", ranges, lambda k: o.read(a, *at(i, axis, k)))
            return o.read(a, *i) * total - o.reduce(
                "max", ranges, lambda k: o.read(a, *at(i, axis, k))
            )

        self.define(a.shape, body)

    def extern(self, a, axis):
        def negate(ins, outs):
            builder = te.tir.ir_builder.create()
            with builder.for_range(0, math.prod(ins[0].shape)) as i:
                builder.buffer_ptr(outs[0])[i] = -ins[0][i].astype("int32")
            return builder.get()

        tensor = te.extern(a.tensor.shape, [a.tensor], negate, f"T{len(self.items)}", "int32")
        self.items.append(Item(tensor, a.shape, -a.array.astype("int32")))

    def scan(self, a, axis):
        """With several states, each later one also reads the last step of the one before it."""
        if a.shape[0].value == 0:
            return
        shape, name, count = a.tensor.shape, f"T{len(self.items)}", self.rng.choice([1, 1, 2, 3])
        symbolic, concrete = Symbolic(self.dtype), self.concrete

        def start(o, n, i):
            return o.read(a, 0, *i) - n

        def step(o, n, doubled, other, i):
            return doubled + o.read(a, *i) if n == 0 else o.max(doubled, other) - o.read(a, *i)

        def declare(n):
            init = te.compute((1, *shape[1:]), lambda t, *i: start(symbolic, n, i), f"{name}_init")
            cell = te.compute(shape, lambda t, *i: states[n](t - 1, *i) * 2, f"{name}_cell")

            def update(t, *i):
                return step(symbolic, n, cell(t, *i), states[n - 1](t - 1, *i), (t, *i))

            return init, te.compute(shape, update, f"{name}_update")

        states = [te.placeholder(shape, self.dtype, f"{name}_state") for _ in range(count)]
        scan = te.scan(*zip(*map(declare, range(count)), strict=True), states, name=name)
        made = [
            Item(tensor, a.shape, np.zeros(a.array.shape, self.dtype))
            for tensor in (scan if count > 1 else [scan])
        ]
        for (t, *i), n in itertools.product(np.ndindex(a.array.shape), range(count)):
            if t:
                own, other = (concrete.read(made[m], t - 1, *i) for m in (n, n - 1))
                value = step(concrete, n, concrete.number(own * 2), other, (t, *i))
            else:
                value = start(concrete, n, i)
            made[n].array[t, *i] = concrete.stored(value, self.dtype)[0]
        self.items += made


KINDS = [
    *[Program.stencil, Program.reduction, Program.reindex, Program.join, Program.product] * 3,
    *[Program.elementwise, Program.pad, Program.window] * 2,
    *[
        Program.two_outputs,
        Program.two_outputs,
        Program.outer_product,
        Program.concatenate,
        Program.transpose,
    ],
    *[Program.flatten, Program.gather, Program.triangle, Program.ragged, Program.normalize],
    *[Program.scan, Program.extern, Program.custom, Program.custom],
]
