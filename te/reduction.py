"""Reductions: sum, max, min and reducers of the user's own."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from te import dtypes, operators
from te.arith.form import form_of
from te.errors import DefinitionError
from te.ir import arrays, make
from te.ir.combiner import Combiner
from te.ir.expr import TRUE, Const, Expr, Failure, IterVar, Range, Var, const, escaped, fail, node
from te.ir.operand import is_tracing, is_whole, tracing


@dataclass(frozen=True, eq=False)
class Reduction:
    """A fold of `sources` over `axes`, at the points where `where` holds."""

    combiner: Combiner
    axes: tuple[IterVar, ...]
    # The axes' ranges. They are kept here since a rewrite changes them but keeps the axes.
    ranges: tuple[Range, ...]
    sources: tuple[Expr, ...]
    where: Expr
    initial: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        bounds = [bound for pair in self.ranges for bound in pair]
        return (*self.sources, self.where, *self.initial, *bounds)

    def map(self, change: Callable[[Expr], Expr]) -> Reduction:
        return _from_operands(self.combiner, self.axes, [change(x) for x in self.operands])

    @property
    def scattered(self) -> list[Var]:
        """The axes of the result along which each term picks its element. See `lands_at`."""
        tests = (x for x in make.conjuncts(self.where) if x.op == "eq" and x.args[1].op == "select")
        return [
            x.args[0]
            for x in tests
            if isinstance(x.args[0], Var) and x.args[1].args[2].op == "fail"
        ]

    def restricted(self, condition: Expr) -> Reduction:
        return replace(self, where=make.all_of([condition, self.where]))

    def components(self) -> tuple[Expr, ...]:
        """The results, as expressions."""
        return tuple(
            node(Reduce, "reduce", source.type, self.operands, _Slot(self.combiner, self.axes, n))
            for n, source in enumerate(self.sources)
        )


def lands_at(axis: IterVar, index: Expr, who: str) -> Expr:
    """The condition that a term goes to this element. An index outside the axis is an error."""
    message = (
        f"{escaped(who)} is sent to {escaped(axis.name)} = {{0}}, but that axis has size {{1}}."
    )
    values = index, axis.bounds.extent
    # In int64 the test stays, even where it always holds, and so marks the reduction as a scatter.
    wide, size = (make.cast(x, "int64") for x in values)
    is_inside = make.all_of([make.le(const(0, "int64"), wide), make.lt(wide, size)])
    return make.eq(
        axis, make.select(is_inside, index, fail(dtypes.INDEX, Failure("bounds", message), values))
    )


def _from_operands(combiner: Combiner, axes: tuple[IterVar, ...], x: Sequence[Expr]) -> Reduction:
    count = len(combiner.results)
    bounds = x[2 * count + 1 :]
    ranges = tuple(map(Range, bounds[::2], bounds[1::2]))
    initial = tuple(x[count + 1 : 2 * count + 1])
    return Reduction(combiner, axes, ranges, tuple(x[:count]), x[count], initial)


@dataclass(frozen=True)
class _Slot:
    combiner: Combiner
    axes: tuple[IterVar, ...]
    position: int

    @property
    def key(self) -> tuple[int, ...]:
        """Stands for it without keeping its axes alive, whose bounds may read tensors."""
        return id(self.combiner), self.position, *(axis.serial for axis in self.axes)

    def show(self, operands: list[str]) -> str:
        count = len(self.combiner.results)
        source = operands[0] if count == 1 else f"({', '.join(operands[:count])})"
        where = "" if operands[count] == "True" else f", where={operands[count]}"
        axes = ", ".join(axis.name for axis in self.axes)
        text = f"{self.combiner.name}({source}, axis=[{axes}]{where})"
        return text if count == 1 else f"{text}[{self.position}]"


class Reduce(Expr):
    """One result of a reduction, as it stands in a body before `compute` takes it apart."""

    __slots__ = ()

    def _fill(self, op: str, type_: str, dtype: str, args: tuple[Expr, ...], payload: Any) -> None:
        super()._fill(op, type_, dtype, args, payload)
        self.variables = self.variables - frozenset(payload.axes)

    @property
    def reduction(self) -> Reduction:
        return _from_operands(self.payload.combiner, self.payload.axes, self.args)


def reduce_axis(dom: Sequence[Any], name: str = "rv", thread_tag: str = "") -> IterVar:
    """An axis to reduce over, with `dom` as its half-open range `(begin, end)`.

    The bounds may depend on sizes, on the indices of the output and on loaded values.
    """
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise DefinitionError(f"reduce_axis {name} needs a range (begin, end), got {dom!r}.")
    bounds = [int(x) if isinstance(x, float) and math.isfinite(x) else x for x in dom]
    begin, end = (operators.as_index(x, f"A bound of {name}") for x in bounds)
    extent = dom[1] if isinstance(dom, Range) else (form_of(end) - form_of(begin)).expr()
    if isinstance(extent, Const) and extent.value < 0:
        extent = const(0)
    return IterVar(str(name), Range(begin, extent), IterVar.CommReduce, thread_tag)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _is_reduce_axis(value: object) -> bool:
    return isinstance(value, IterVar) and value.reduces and value.dom is not None


class Reducer:
    """A reduction, called as `reducer(expr, axis, where=None, init=None, at=None)`.

    `axis` is a reduce axis or a list of them. Points where `where` is false are skipped, and
    `init` is the starting value. `at` makes it a scatter: it maps axes of the result to the index
    that each term goes to. With values in place of the axis, the call is elementwise.
    """

    def __init__(
        self,
        combine: Callable[[Any, Any], Any],
        identity: Callable[..., Any],
        name: str,
        builtin: bool = False,
    ) -> None:
        self._combine, self._identity, self._builtin = combine, identity, builtin
        self.__name__ = name
        self._combiners: dict[tuple[object, ...], Combiner] = {}

    def __repr__(self) -> str:
        return f"<reducer {self.__name__}>"

    def __call__(self, expr: Any, *others: Any, **keywords: Any) -> Any:
        axis_first = bool(others) and (
            _is_reduce_axis(others[0]) or isinstance(others[0], tuple | list)
        )
        has_axis = axis_first and (is_tracing() or any(map(_is_reduce_axis, _as_tuple(others[0]))))
        has_axis = has_axis or any(map(_is_reduce_axis, _as_tuple(keywords.get("axis"))))
        operands = (expr, *others)
        if self._builtin and not (has_axis or is_tracing()) and any(map(is_whole, operands)):
            is_map = others and not (axis_first or keywords or self.__name__ == "sum")
            if not is_map:
                return getattr(arrays.library(), self.__name__)(expr, *others, **keywords)
            return reduce(getattr(arrays.library(), f"{self.__name__}imum"), operands)
        if others and not axis_first and not keywords:
            return reduce(self._combine, others, expr)
        if not others and "axis" not in keywords:
            raise DefinitionError(f"{self.__name__} needs an axis made by te.reduce_axis.")
        if unknown := keywords.keys() - {"axis", "where", "init", "at"}:
            raise DefinitionError(
                f"{self.__name__} takes axis, where, init and at, not {', '.join(sorted(unknown))}."
            )
        return self._reduce(expr, *others, **keywords)

    def _reduce(
        self, expr: Any, axis: Any, where: Any = None, init: Any = None, at: Any = None
    ) -> Any:
        name, axes, several = self.__name__, _as_tuple(axis), isinstance(expr, tuple | list)
        for item in axes:
            if not _is_reduce_axis(item):
                raise DefinitionError(f"{name} needs axes made by te.reduce_axis, got {item!r}.")
        for position, item in enumerate(axes):
            later = frozenset(axes[position:])
            if item in frozenset(axes[:position]):
                raise DefinitionError(f"{name} lists the axis {item.name} twice.")
            if any(bound.variables & later for bound in item.dom):
                raise DefinitionError(f"{name} must list {item.name} after the axes in its range.")
        sources = tuple(map(operators.as_value, _as_tuple(expr)))
        combiner = self._combiner([source.type for source in sources], several)
        initial = combiner.identities if init is None else self._typed(init, sources, "init")
        for item in axes:
            if any(item in value.variables for value in initial):
                raise DefinitionError(f"init= of {name} uses {item.name}, which it comes before.")
        where = TRUE if where is None else operators.as_condition(where, f"where= of {name}")
        where = make.all_of([where, *self._landings({} if at is None else at)])
        if axes:
            ranges = tuple(item.dom for item in axes)
            results = Reduction(combiner, axes, ranges, sources, where, initial).components()
        else:
            pairs = zip(combiner.combine(initial, sources), initial, strict=True)
            results = tuple(make.select(where, new, old) for new, old in pairs)
        return results if several else results[0]

    def _landings(self, at: Any) -> list[Expr]:
        name = self.__name__
        if not isinstance(at, Mapping) or not all(
            isinstance(x, IterVar) and x.dom is not None and not x.reduces for x in at
        ):
            raise DefinitionError(
                f"at= of {name} must map axes of the result to indices, as in {{i: ids[k]}}; "
                f"got {at!r}."
            )
        indices = {
            axis: operators.as_index(x, f"An index in at= of {name}") for axis, x in at.items()
        }
        if used := [axis for axis in indices for x in indices.values() if axis in x.variables]:
            raise DefinitionError(f"An index in at= of {name} uses {used[0].name}, which it picks.")
        return [lands_at(axis, x, f"A term of a {name}") for axis, x in indices.items()]

    def _typed(self, given: Any, like: Sequence[Expr], what: str) -> tuple[Expr, ...]:
        values = _as_tuple(given)
        if len(values) != len(like):
            raise DefinitionError(
                f"{self.__name__} reduces {len(like)} values, but its {what} has {len(values)}."
            )
        return tuple(operators.cast(v, x.type) for v, x in zip(values, like, strict=True))

    def _combiner(self, types: list[str], several: bool) -> Combiner:
        key = (several, *types)
        if key not in self._combiners:
            if self._builtin and several:
                raise DefinitionError(f"{self.__name__} reduces one value. See te.comm_reducer.")
            left, right = (tuple(Var(name, type_) for type_ in types) for name in "xy")
            with tracing():
                combined = self._combine(*((left, right) if several else (left[0], right[0])))
            results = self._typed(combined, left, "fcombine")
            what = f"fidentity of {self.__name__}"
            operators.check_callable(self._identity, what, ["dtype"] * len(types))
            identities = self._typed(self._identity(*types), left, "fidentity")
            for expr in results + identities:
                if expr.reads_memory or any(isinstance(v, IterVar) for v in expr.variables):
                    raise DefinitionError(
                        f"The reducer {self.__name__} uses a tensor or an axis in {expr}. "
                        "Pass that value as one more component of the tuple."
                    )
            combiner = Combiner(self.__name__, left, right, results, identities, self._builtin)
            self._combiners[key] = combiner
        return self._combiners[key]


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Reducer:
    """A reduction of the user's own, called like `te.sum`.

    `fcombine(accumulator, value)` gives the new accumulator and `fidentity(dtype)` the first.
    To reduce a tuple, `fcombine` takes and returns tuples, and `fidentity` gets each dtype.
    """
    operators.check_callable(fcombine, f"fcombine of {name}", ["accumulator", "value"])
    return Reducer(fcombine, fidentity, str(name))


def _extreme(dtype: str, end: int) -> Expr:
    ends = (-math.inf, math.inf) if dtypes.is_float(dtype) else dtypes.integer_range(dtype)
    return const(ends[end], dtype)


def _builtin(name: str, op: str, identity: Callable[[str], Expr]) -> Reducer:
    return Reducer(lambda a, b: operators.apply(op, a, b), identity, name, builtin=True)


sum = _builtin("sum", "add", lambda dtype: const(0, dtype))
max = _builtin("max", "max", lambda dtype: _extreme(dtype, 0))
min = _builtin("min", "min", lambda dtype: _extreme(dtype, 1))
