"""Random pipelines of floats, with infinities, NaN, subnormals, ties and wide ranges.

Every operation is rounded on its own, by NumPy, and a kernel must give those very bits. A sum is
exact if all its terms are small integers. Any other ends its pipeline, and is checked to within

    (terms + 2) * epsilon * sum(abs(term))  +  an ulp of the result

where epsilon is that of float64 for float64, and of float32 for the other dtypes.
"""

import math
import operator
from fractions import Fraction
from typing import NamedTuple

import ml_dtypes
import numpy as np

import te
from tests.fuzz.programs import KINDS, Concrete, Program, Symbolic, at, wrap

DTYPES = ["float32", "float32", "float32", "float64", "float16", "bfloat16"]


class Unknowable(Exception):
    """A stage goes on from a sum that was rounded."""


def _arithmetic(function):
    def forward(a, b):
        if isinstance(b, Rounded):
            raise Unknowable
        return Real(function(a.value, a.like(b)))

    return forward, lambda a, b: Real(function(a.like(b), a.value))


def _comparison(function):
    return lambda a, b: bool(function(a.value, a.like(b)))


class Real:
    """A NumPy scalar that turns a Python number that it meets into its own dtype."""

    def __init__(self, value):
        self.value = value

    def like(self, other):
        return other.value if isinstance(other, Real) else type(self.value)(other)

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __lt__, __le__, __gt__ = map(_comparison, (operator.lt, operator.le, operator.gt))
    __ge__, __eq__, __ne__ = map(_comparison, (operator.ge, operator.eq, operator.ne))

    def __neg__(self):
        return Real(-self.value)


class Rounded:
    def __init__(self, value, slack):
        self.value, self.slack = value, slack

    def refuse(self, other):
        raise Unknowable

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = refuse


def _extreme(pick):
    """IEEE 754's: a NaN wins, and -0 is below 0."""

    def function(a, b):
        real = a if isinstance(a, Real) else b
        if not isinstance(real, Real):
            return pick(a, b)
        pair = real.like(a), real.like(b)
        nans = [x for x in pair if x != x]
        return Real(nans[0] if nans else pick(pair, key=lambda x: (x, math.copysign(1, x))))

    return staticmethod(function)


def _nearest(exact, kind):
    """The float nearest to a fraction, with ties to even."""
    info = np.finfo(kind)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    size = abs(round(exact / step) * step)
    return kind(
        (math.inf if size > Fraction(float(info.max)) else float(size)) * (-1 if exact < 0 else 1)
    )


class ConcreteFloats(Concrete):
    def __init__(self, dtype, whole):
        """With `whole`, all values are integers, so no product is rounded to one."""
        self.dtype, self.kind, self.whole = dtype, np.dtype(dtype).type, whole
        self.wide = np.float64 if dtype == "float64" else np.float32

    def number(self, value):
        return value if isinstance(value, Real) else Real(self.kind(value))

    def read(self, item, *indices):
        return self.number(self.element(item, indices))

    def stored(self, value, dtype):
        if isinstance(value, Rounded):
            return value.value, value.slack
        return (self.number(value).value if "float" in dtype else wrap(value, dtype)), 0

    min, max = _extreme(min), _extreme(max)

    def function(self, name, x):
        return self.number(getattr(np, name)(self.wide(x.value)))

    def fma(self, *operands):
        a, b, c = (float(x.value) for x in operands)
        if math.isfinite(a) and math.isfinite(b) and a and b:
            exact = Fraction(a) * Fraction(b) + Fraction(c) if math.isfinite(c) else None
            return self.number(c if exact is None else _nearest(exact, self.wide))
        return self.number(a * b + c)

    def reduce(self, kind, ranges, term, where=None, init=None):
        terms = [self.number(term(*point)) for point in self.points(ranges, where)]
        start = {"sum": 0, "max": -math.inf, "min": math.inf}[kind] if init is None else init
        if kind != "sum":
            result = self.number(start)
            for each in terms:
                result = getattr(self, kind)(result, each)
            return result
        return self.sum([float(start), *(float(each.value) for each in terms)])

    def sum(self, terms):
        info, wide = ml_dtypes.finfo(self.kind), np.finfo(self.wide)
        size = sum(map(abs, terms))
        if any(x != x for x in terms):
            return self.number(math.nan)
        if size < 2**24 and all(x.is_integer() and abs(x) < 2**12 for x in terms) and self.whole:
            return self.number(sum(terms))
        # Then a partial sum may overflow, or an infinite product be finite since it is fused.
        if size > float(wide.max) / 2:
            return Rounded(self.kind(0), math.inf)
        total = math.fsum(terms)
        slack = (len(terms) + 2) * (float(wide.eps) * size + float(wide.smallest_subnormal))
        slack += float(info.eps) * abs(total) + float(info.smallest_subnormal)
        return Rounded(
            self.kind(total), math.inf if abs(total) + slack > float(info.max) else slack
        )


class Node(NamedTuple):
    """Of a random formula."""

    name: str
    operands: tuple = ()


_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_ARITY = {"sqrt": 1, "abs": 1, "floor": 1, "neg": 1, "fma": 3, "if": 3}
_NAMES = [*"+++---***/", "min", "max", *_ARITY]
_CONSTANTS = 0.1, 3.3e9, -1.5, 0.0, -0.0, 1.0, 2.0, 1e-30, 0.3333


def _evaluate(o, node, leaves):
    if not node.operands:
        return leaves[node.name] if node.name in leaves else o.number(float(np.float32(node.name)))
    x = [_evaluate(o, operand, leaves) for operand in node.operands]
    if node.name in _OPERATORS:
        return _OPERATORS[node.name](*x)
    if node.name in ("neg", "if"):
        return -x[0] if node.name == "neg" else o.pick(x[0] < x[1], x[2], x[0])
    if isinstance(o, Symbolic):
        return getattr(te, node.name)(*x)
    return getattr(o, node.name)(*x) if len(x) > 1 else o.function(node.name, *x)


class FloatProgram(Program):
    reductions, symbolic_share = ("sum", "sum", "max", "min"), 0.2

    def __init__(self, rng, automatic=False):
        self.dtype = rng.choice(DTYPES)
        self.style = rng.choice(["whole", "whole", "normal", "normal", "wide", "edges", "edges"])
        self.concrete = ConcreteFloats(self.dtype, self.style == "whole")
        with np.errstate(all="ignore"):
            super().__init__(rng, automatic)

    def kinds(self):
        kinds = [kind for kind in KINDS if kind is not Program.extern]
        if self.style == "whole":  # whose sums stay exact
            return kinds
        return kinds + [FloatProgram.formula] * 14 + [FloatProgram.shifted] * 3

    def values(self, generator, shape):
        if self.style == "whole":
            return generator.integers(-9, 10, shape).astype(self.dtype)
        info, values = ml_dtypes.finfo(self.dtype), generator.standard_normal(shape)
        if self.style == "wide":
            values = values * 2.0 ** generator.integers(
                info.minexp - info.nmant, info.maxexp, shape
            )
        if self.style == "edges":
            edges = 0, 0, 1, 1, 1 + info.eps, 0.5, math.inf, math.nan, info.max, info.tiny
            sizes = generator.choice(np.float64([*edges, info.smallest_subnormal]), shape)
            is_edge = generator.random(shape) < generator.choice([0.05, 0.3, 1])
            values = np.where(is_edge, np.copysign(sizes, values), values)
        return np.asarray(values).astype(self.dtype)

    def storage(self):
        narrower = {"float64": ["float32", "float16"], "float32": ["float16", "bfloat16"]}
        return self.rng.choice([self.dtype, self.dtype, *narrower.get(self.dtype, [])])

    def define(self, shape, body, dtype=None):
        try:
            super().define(shape, body, dtype)
        except Unknowable:
            return

    def tree(self, depth):
        rng = self.rng
        if not depth or rng.random() < 0.15:
            return Node(rng.choice(["a", "a", "b", "b", rng.choice(_CONSTANTS)]))
        name = rng.choice(_NAMES)
        return Node(name, tuple(self.tree(depth - 1) for _ in range(_ARITY.get(name, 2))))

    def formula(self, a, axis):
        b, tree = self.source([a.shape[axis]]), self.tree(self.rng.choice([1, 1, 2, 3]))

        def body(o, i):
            return _evaluate(o, tree, {"a": o.read(a, *i), "b": o.read(b, i[axis])})

        self.define(a.shape, body, self.storage())

    def shifted(self, a, axis):
        """`x * c - max(x * c)`, in which the largest must come out as 0."""
        factor = float(np.float32(self.rng.choice(_CONSTANTS[:3])))
        self.define(a.shape, lambda o, i: o.read(a, *i) * o.number(factor))
        scaled = self.items[-1]

        def body(o, i):
            ranges = [lambda: (0, o.size(a.shape[axis]))]
            largest = o.reduce("max", ranges, lambda k: o.read(scaled, *at(i, axis, k)))
            return o.read(scaled, *i) - largest

        if scaled.shape is a.shape:
            self.define(a.shape, body)
