"""Random pipelines of scatters and of masked reductions."""

import numpy as np

import te
from tests.fuzz.programs import ARGMAX, SIZES, Program, Size, Symbolic, at


def random_mask(rng):
    """A condition on the index of an element and that of a term."""
    d, width = rng.randint(-3, 3), rng.randint(1, 6)
    return rng.choice([
        lambda o, i, k: k <= i + d,
        lambda o, i, k: k > i + d,
        lambda o, i, k: o.all(k <= i + d, i - k < width),
        lambda o, i, k: abs(i - k) < width,
        lambda o, i, k: abs(i - k) >= width,
        lambda o, i, k: o.any(k < d, o.all(k <= i, i - k < width)),
        lambda o, i, k: o.any(k < i + d, k > i + width),
        lambda o, i, k: k // width == i // width,
        lambda o, i, k: k // width <= i // 2,
        lambda o, i, k: 2 * k < 3 * i + d,
        lambda o, i, k: k == i + d,
        lambda o, i, k: k != i,
        lambda o, i, k: k < o.min(i, width),
        lambda o, i, k: k < o.max(i, width),
    ])  # fmt: skip


class Sparse(Program):
    most_stages = 3

    def kinds(self):
        own = [Sparse.scatter, Sparse.masked]
        return own if self.items[-1] in self.sources else super().kinds() + own * 15

    def extent(self):
        """A size that an input gives, or a constant."""
        size = self.rng.choice([x for item in self.inputs for x in item.shape] or [self.size()])
        return size if self.rng.random() < 0.5 else Size(n := self.rng.choice(SIZES), n)

    def masked(self, a, axis):
        rng, size = self.rng, a.shape[axis]
        kind, mask, rows = rng.choice(["sum", "sum", "max", "min"]), random_mask(rng), self.extent()
        identity = {"sum": 0, "max": -(2**31), "min": 2**31 - 1}[kind]
        hidden, is_flipped = rng.choice([identity] * 5 + [1]), rng.random() < 0.3
        scale, init = kind == "sum" and rng.random() < 0.4, rng.choice([None, None, 5])

        def body(o, i):
            def term(k):
                arms = [o.read(a, *at(i, axis, k)), o.number(hidden)]
                value = o.pick(mask(o, i[axis], k), *arms[:: -1 if is_flipped else 1])
                return value * o.number(k + 2) if scale else value

            return o.reduce(kind, [lambda: (0, o.size(size))], term, None, init)

        self.define(list(at(a.shape, axis, rows)), body)

    def scatter(self, a, axis):
        """Sends `a` along one axis to one or two new ones."""
        rng, size = self.rng, a.shape[axis]
        bins = [self.extent() for _ in range(rng.choice([1, 1, 2]) if len(a.shape) < 3 else 1)]
        if not all(x.value for x in bins):
            return
        is_each = rng.random() < 0.3  # whether each element has an index of its own
        ids = [self.source(a.shape if is_each else [size], of_positions=True) for _ in bins]
        kind, init = rng.choice(self.reductions), rng.choice([None, None, 5])
        skips, epilogue = rng.random() < 0.3, rng.random() < 0.3
        # A term that `where` leaves out may have a bad index.
        is_raw = skips and rng.random() < 0.5
        end = axis + len(bins)

        def body(o, i):
            def term(k):
                return o.read(a, *i[:axis], k, *i[end:])

            def places(k):
                own = (o.position(x, *((*i[:axis], k, *i[end:]) if is_each else [k])) for x in ids)
                return [x if is_raw else x % o.size(n) for x, n in zip(own, bins, strict=True)]

            def where(k):
                pairs = zip(places(k), bins, strict=True)
                inside = [c for x, n in pairs for c in (x >= 0, x < o.size(n))]
                return o.all(*inside) if is_raw else term(k) != 3 if skips else None

            result = _scatter(o, kind, o.size(size), term, where, init, i[axis:end], places)
            if kind == "argmax":
                return result[1] - result[0] if epilogue else result
            return result * 3 + sum(i) if epilogue else result

        self.define([*a.shape[:axis], *bins, *a.shape[axis + 1 :]], body)


def _scatter(o, kind, extent, term, where, init, element, places):
    if not isinstance(o, Symbolic):

        def lands(k):
            return where(k) is not False and np.array_equal(places(k), element)

        return o.reduce(kind, [lambda: (0, extent)], term, lands, init)
    k = te.reduce_axis((0, extent), "k0")
    options = {"axis": k, "where": where(k), "at": dict(zip(element, places(k), strict=True))}
    if kind == "argmax":
        return ARGMAX((term(k), k), **options)
    return getattr(te, kind)(term(k), init=init, **options)
