"""Folds many short sequences of terms at once, in order and otherwise, and compares the results."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from te import dtypes
from te.ir import semantics, walk
from te.ir.combiner import Combiner
from te.ir.expr import Const, Expr, Var

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal,
    "and": np.logical_and, "or": np.logical_or, "not": np.logical_not, "select": np.where,
    "min": np.minimum, "max": np.maximum, "abs": np.abs, "neg": np.negative,
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide,
    "fma": lambda a, b, c: a * b + c,
    **{name: semantics.MATH[name] for name in ("exp", "exp2", "log", "log2", "log1p", "sqrt")},
    "hypot": np.hypot,
}  # fmt: skip
_MOST_ORDERINGS, _SAMPLES = 1 << 20, 1 << 14
# Steps away from a constant. No float among them is a sum or a multiple of the others.
_FLOAT_STEPS, _INTEGER_STEPS = (0.6180339, 1.4142135, 2.7182818), (1, 3, 7)

# For each component, its value in every trial.
_Column = Sequence[Any]


class Outcome(NamedTuple):
    holds: bool  # in every trial
    example: str | None  # of a trial that fails for another reason than an excused NaN


def can_evaluate(expr: Expr) -> bool:
    if expr.op == "cast":  # any other has steps that samples may miss
        return dtypes.is_float(expr.type) or expr.args[0].type in ("bool", dtypes.INDEX)
    return expr.op in _FUNCTIONS or expr.op in ("const", "var")


def is_classification(expr: Expr) -> bool:
    """Whether this is `x != x`, or the test in `isnan`, `isinf` or `isfinite`."""
    if expr.op not in ("lt", "le", "eq", "ne"):
        return False
    a, b = expr.args
    return a is b or (a.op == "abs" and isinstance(b, Const) and b.value == math.inf)


def _storage(dtype: str) -> Any:
    return np.float64 if dtypes.is_float(dtype) else dtypes.to_numpy(dtype)


def _domain(dtype: str, nodes: Sequence[Expr]) -> Any:
    """The reducer's constants, and three values in each interval that those leave."""
    if dtype == "bool":
        return np.array([False, True])
    is_float = dtypes.is_float(dtype)
    low, high = (-math.inf, math.inf) if is_float else dtypes.integer_range(dtype)
    marks = {x.value for x in nodes if isinstance(x, Const) and x.type == dtype}
    marks = {x for x in marks if x == x} | ({low, high} if is_float else set())
    # `isnan` and its like are tests of an absolute value, but not of its size.
    classifying = {x.args[0].serial for x in nodes if is_classification(x)}
    own = [x for x in nodes if x.type == dtype and x.args and x.serial not in classifying]
    is_signed = any(x.op in ("abs", "neg") for x in own)
    if any(x.op not in ("select", "min", "max") for x in own):
        marks |= {0, *(-x for x in marks if is_signed), *([low] if is_signed else [])}
    values = set(marks)
    largest = dtypes.largest_float(dtype) if is_float else high
    for below, above in itertools.pairwise(sorted({low - 1, *marks, high + 1})):
        # They are moderate where they can be, so that arithmetic on them does not overflow.
        start, sign = (below, 1) if below >= 0 else (above, -1) if above <= 0 else (0, 1)
        steps = _FLOAT_STEPS if is_float else _INTEGER_STEPS
        scale = min(max(abs(start), 1), (above - start if sign > 0 else start - below) / 3)
        if is_float and abs(start) < largest:
            values |= {start + sign * step * scale for step in steps}
        elif not is_float:
            near = [start + sign * step for step in (*steps, 2, -1, -2)]
            values |= set([x for x in near if below < x < above][:3])
    values |= {-x for x in values if is_signed}
    inside = sorted(x for x in values if low <= x <= high)
    return np.array(inside + [math.nan] * is_float, _storage(dtype))


class Trials:
    def __init__(
        self,
        combiner: Combiner,
        merger: Combiner,
        fixed: Sequence[Any],
        has_init: bool,
        is_finite: bool,
        excuses_nan: bool,
    ) -> None:
        """`merger` joins partial results. `fixed` has the components that are constant, or None.

        With `is_finite`, every ordering of three terms is tried, if there are not too many.
        """
        self.combiner, self.merger, self.has_init = combiner, merger, has_init
        self.excuses_nan = excuses_nan
        nodes = walk.postorder(combiner.results + combiner.identities)
        domains = [
            _domain(var.type, nodes) if value is None else np.array([value], _storage(var.type))
            for var, value in zip(combiner.values, fixed, strict=True)
        ]
        # An index tells equal values apart. Without one, a choice between 0 and -0 would show.
        self.has_signs = is_finite and all(dtypes.is_float(x.type) for x in combiner.values)
        if self.has_signs:
            domains = [np.append(x, [0.0, -0.0]) if len(x) > 1 else x for x in domains]
        sizes = [len(domain) for domain in domains]
        self.is_complete = is_finite and math.prod(sizes) ** 3 <= _MOST_ORDERINGS
        random = np.random.default_rng(0)
        picks: Any
        if self.is_complete:
            picks = np.indices(sizes * 3, np.int8).reshape(3, len(sizes), -1)
        else:
            picks = random.integers(0, np.array(sizes)[:, None], (5, len(sizes), _SAMPLES))
        self.terms: list[_Column] = [
            [d[n] for d, n in zip(domains, term, strict=True)] for term in picks
        ]
        free = (x for x in nodes if isinstance(x, Var))
        self.scalars = {
            x.serial: random.choice(_domain(x.type, nodes)[:-1], picks.shape[2]) for x in free
        }
        self.identity = self._evaluate(combiner.identities, {})

    def _evaluate(self, roots: Sequence[Expr], given: dict[int, Any]) -> _Column:
        found = self.scalars | given
        with np.errstate(all="ignore"):
            for expr in walk.postorder(roots):
                args = [found[x.serial] for x in expr.args]
                if expr.op in ("const", "cast"):
                    value = args[0] if args else expr.payload
                    found[expr.serial] = np.asarray(value).astype(_storage(expr.type))
                elif args:
                    found[expr.serial] = _FUNCTIONS[expr.op](*args)
        return [found[root.serial] for root in roots]

    def _fold(self, start: _Column, terms: Sequence[_Column], merges: bool = False) -> _Column:
        combiner = self.merger if merges else self.combiner
        operands = [var.serial for var in combiner.accumulators + combiner.values]
        for term in terms:
            given = dict(zip(operands, [*start, *term], strict=True))
            start = self._evaluate(combiner.results, given)
        return start

    def _starts(self, count: int) -> list[tuple[_Column, list[_Column]]]:
        """Each way to begin a fold before the last `count` terms, with the terms that it took."""
        first = self.terms[: len(self.terms) - count]
        starts = [(self.identity, []), (self._fold(self.identity, first), first)]
        return starts + [(first[0], first[:1])] * self.has_init

    def regrouped(self) -> Outcome:
        """By induction, a part may then be of any length."""
        outcomes = []
        for count in reversed(range(min(len(self.terms), 4))):
            rest = self.terms[len(self.terms) - count :]
            part = self._fold(self.identity, rest)
            how = "in two parts" if count else "with an empty part"
            for start, taken in self._starts(count):
                merged = self._fold(start, [part], merges=True)
                outcomes.append(
                    self._compare([*taken, *rest], self._fold(start, rest), merged, how)
                )
        return _together(outcomes)

    def reordered(self) -> Outcome:
        """Any order is reached by swapping neighbours."""
        pair, outcomes = self.terms[-2:], []
        for start, taken in self._starts(2):
            results = self._fold(start, pair), self._fold(start, pair[::-1])
            outcomes.append(self._compare([*taken, *pair], *results, "in another order"))
        return _together(outcomes)

    def _compare(self, terms: list[_Column], wanted: _Column, found: _Column, how: str) -> Outcome:
        differs = np.zeros(len(self.terms[0][0]), bool)
        for a, b in zip(wanted, found, strict=True):
            is_rounded = a.dtype.kind == "f" and not self.is_complete
            same = np.isclose(a, b, 1e-9, 1e-9) if is_rounded else a == b
            differs |= ~(same | ((a != a) & (b != b)))
        if not differs.any():
            pairs = zip(wanted, found, strict=True) if self.has_signs else ()
            flips = ((a == 0) & (np.signbit(a) != np.signbit(b)) for a, b in pairs)
            return Outcome(not any(map(np.any, flips)), None)
        # The example is one with the fewest extreme values.
        sizes = [np.abs(x.astype(np.float64)) for term in terms for x in term]
        extremes = sum((np.minimum(size, 1e3) for size in sizes), np.zeros(len(differs)))
        rows = np.flatnonzero(differs & ~(np.isnan(extremes) & self.excuses_nan))
        if not len(rows):
            return Outcome(False, None)
        row = rows[np.argmin(np.nan_to_num(extremes[rows], nan=math.inf))]

        def shown(column: _Column) -> str:
            items = [f"{np.broadcast_to(x, differs.shape)[row]:.6g}" for x in column]
            return items[0] if len(items) == 1 else f"({', '.join(items)})"

        return Outcome(
            False,
            f"the reducer {self.combiner.name} gives {shown(wanted)} for "
            f"[{', '.join(map(shown, terms))}], but {shown(found)} when they are folded {how}",
        )


def _together(outcomes: Sequence[Outcome]) -> Outcome:
    examples = (each.example for each in outcomes if each.example)
    return Outcome(all(each.holds for each in outcomes), next(examples, None))
