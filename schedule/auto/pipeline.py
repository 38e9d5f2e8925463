"""A schedule's stages as the automatic schedulers see them: extents, accesses and arithmetic.

Nothing here looks at a name or a tag. Symbolic sizes are guessed, which costs speed at worst.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import Form, form_of
from te.arith.simplify import simplify
from te.ir import make, semantics, walk
from te.ir.expr import Const, Expr, IterVar, Read, Var, integer
from te.recurrence import cell_of
from te.reduction import Reduction
from te.schedule.auto.decisions import Decider, Decisions
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage
from te.tensor import ComputeOp, ConstantOp, ScanOp, Tensor

# What a symbolic size is taken to be, and the least that an expression of one is.
_GUESS, _LEAST_GUESS = 768, 16
_BATCH_REACH = 4  # through so many stages of lower rank

# In units of one vector addition. Other float functions call libm for each lane.
_COSTS = {
    "div": 6, "sqrt": 8, "rsqrt": 12, "exp": 12, "exp2": 11, "exp10": 13, "log": 18, "log2": 18,
    "log10": 18, "log1p": 22, "sigmoid": 16, "tanh": 14, "erf": 16, "sin": 16, "cos": 16,
    "floordiv": 6, "floormod": 6, "truncdiv": 6, "truncmod": 6, "min": 2, "max": 2, "call": 200,
    **dict.fromkeys(["floor", "ceil", "trunc", "round", "abs", "copysign"], 1),
}  # fmt: skip
_LIBM_COST, _DOUBLE_POWER_COST = 200, 130
_DOUBLE_TERMS = 2.5  # how many times as many terms the polynomials of float64 have
# Each reshape that does not cancel nests its indices one division deeper. Beyond this depth, a
# copy is cheaper than the index arithmetic, both to run and to compile.
_DEEPEST_INDEX = 6
_Item = TypeVar("_Item")


def guess(size: Expr, otherwise: int = _GUESS, known: Mapping[Var, int] | None = None) -> int:
    """The value of a size, or a typical one."""
    if isinstance(size, Const):
        return max(int(size.value), 1)
    if size.reads_memory:
        return otherwise
    values = {var: (known or {}).get(var, otherwise) for var in size.variables}
    (value,) = walk.evaluate([size], values)
    return max(int(value), min(max(values.values()), _LEAST_GUESS)) if value > 0 else otherwise


def guessed_shape(tensor: Tensor, known: Mapping[Var, int]) -> list[int]:
    """A batch is taken to have one entry, since what suits one suits any number."""
    first = 1 if tensor.ndim and _has_batch(tensor) else _GUESS
    return [guess(size, _GUESS if n else first, known) for n, size in enumerate(tensor.shape)]


def _has_batch(tensor: Tensor) -> bool:
    """That is the first of four or more axes, and stays one in what is computed from them."""
    found, size = {tensor}, tensor.shape[0]
    for _ in range(_BATCH_REACH if size.variables else 0):
        read = (x for each in found for x in each.op.input_tensors)
        found = found.union([x for x in read if x.ndim and x.shape[0] is size])
    return any(x.ndim >= 4 for x in found)


def arithmetic(roots: Iterable[Expr]) -> float:
    """The cost of evaluating these, besides their reads. Plain index arithmetic is free."""
    return sum(map(own_cost, walk.postorder(roots)), 0.0)


def own_cost(expr: Expr) -> float:
    linear = expr.type == dtypes.INDEX and expr.op in ("add", "sub", "mul", "neg", "cast")
    if not expr.args or linear or isinstance(expr, Read):
        return 0
    is_double = expr.type == "float64" and expr.op in semantics.INEXACT_MATH
    if is_double and expr.op in _COSTS:
        return _COSTS[expr.op] * _DOUBLE_TERMS
    if is_double and expr.op == "power":
        return _DOUBLE_POWER_COST
    return _COSTS.get(expr.op, _LIBM_COST if expr.op in semantics.MATH else 1)


def spread(index: Form, extents: Mapping[Var, int], known: dict[int, float] | None = None) -> float:
    """How many values `index` covers while the axes have these extents. Others stay fixed."""
    total, known = 1.0, {} if known is None else known
    for atom, coefficient in index.terms.items():
        if atom.serial not in known:  # a reshape uses one index in a quotient and a remainder
            known[atom.serial] = _atom_spread(atom, extents, known)
        total += abs(coefficient) * (known[atom.serial] - 1)
    return total


def _atom_spread(atom: Expr, extents: Mapping[Var, int], known: dict[int, float]) -> float:
    if isinstance(atom, Var):
        return extents.get(atom, 1)
    if not atom.reads_memory and all(extents.get(var, 1) == 1 for var in atom.variables):
        return 1
    if atom.op in ("floordiv", "floormod") and atom.args[1].variables.isdisjoint(extents):
        if atom.op == "floormod":
            return guess(atom.args[1])
        numerator, divisor = form_of(atom.args[0]), guess(atom.args[1])
        inner = spread(numerator, extents, known)
        # A block starts at a multiple of the divisor at best, and an offset moves it off that.
        return (
            inner
            if math.isinf(inner)
            else math.ceil((inner + numerator.constant % divisor) / divisor)
        )
    if atom.op in ("min", "max"):
        return max(spread(form_of(arg), extents, known) for arg in atom.args)
    return math.inf


def _nested_divisions(indices: Iterable[Expr]) -> int:
    depths: dict[int, int] = {}
    for expr in walk.postorder(indices):
        inner = max((depths[arg.serial] for arg in expr.args), default=0)
        depths[expr.serial] = inner + (expr.op in ("floordiv", "floormod"))
    return max(depths.values(), default=0)


@dataclass(frozen=True, eq=False)
class Access:
    """A read, in terms of the axes of the stage that it ends up in."""

    tensor: Tensor
    sizes: Sequence[Expr]  # of the tensor. These and the indices are in the order of its storage.
    shape: Sequence[int]  # the same, as guessed
    indices: tuple[Form, ...]
    reader: Stage  # the stage whose body has the read, which may be inlined
    in_reduction: bool
    guarded: bool  # by a condition

    def uses(self, axis: Var) -> bool:
        return any(axis in index.variables for index in self.indices)

    def dimension_of(self, axis: Var) -> tuple[int, int] | None:
        """The one dimension that moves with `axis`, and by how much, if that is a constant."""
        moved = [n for n, index in enumerate(self.indices) if axis in index.variables]
        slope = self.indices[moved[0]].slope(axis) if len(moved) == 1 else None
        return (moved[0], slope) if slope else None

    def box(self, extents: Mapping[Var, int]) -> list[int]:
        """The extents of what it reads while the axes have these."""
        pairs = zip(self.indices, self.shape, strict=True)
        return [int(min(spread(index, extents), size)) for index, size in pairs]


@dataclass(eq=False)
class StageInfo:
    """A compute stage that is not inlined, analysed together with all that is inlined into it."""

    stage: Stage
    decide: Decider
    axes: list[IterVar]
    reduce_axes: list[IterVar]
    extents: dict[Var, int]  # of both kinds of axis
    reads: list[Access] = field(default_factory=list)
    iteration_cost: float = 0.0  # per reduction iteration
    element_cost: float = 0.0  # per element, outside the reduction
    chosen_by: set[Var] = field(default_factory=set)  # axes that conditions compare to constants
    consumers: list[StageInfo] = field(default_factory=list)
    # It must stay whole and at the root: an output, or what a scan or an extern stage takes.
    pinned: bool = False
    scan: Stage | None = None  # at whose steps it runs. Its extents are then those of one step.
    steps: int = 1
    timed: set[Var] = field(default_factory=set)  # its axes that move from step to step
    is_constant: bool = False  # it is computed once, at build
    # The axes of a reduction that rarely runs, which planning ignores.
    fallback_axes: list[IterVar] = field(default_factory=list)

    @property
    def op(self) -> ComputeOp:
        assert isinstance(self.stage.op, ComputeOp)
        return self.stage.op

    @property
    def in_scan(self) -> bool:
        return self.scan is not None

    @property
    def is_relaid(self) -> bool:
        """Whether it has a layout of its own, which inlining would undo."""
        return self.stage.layout is not None or bool(self.stage._alignments)

    @property
    def tensor(self) -> Tensor:
        return self.stage.origin_op.output(0)

    @property
    def size(self) -> int:
        return math.prod(self.extents[axis] for axis in self.axes)

    @property
    def iterations(self) -> int:
        return math.prod(self.extents[axis] for axis in self.reduce_axes)

    @property
    def operands(self) -> list[Access]:
        return [read for read in self.reads if read.in_reduction]

    @cached_property
    def itemsize(self) -> int:
        """Of an element, or of an accumulator."""
        reduction = self.op.formula.reduction
        values = reduction.combiner.widened.values if reduction else self.op.formula.values
        return max(dtypes.itemsize(value.type) for value in values)

    @property
    def scattered(self) -> set[Var]:
        reduction = self.op.formula.reduction
        return {*reduction.scattered} & {*self.axes} if reduction and self.reduce_axes else set()

    @property
    def range_axes(self) -> frozenset[Var]:
        """The axes that the reduction's ranges depend on."""
        reduction = self.op.formula.reduction
        bounds = [x for pair in reduction.ranges for x in pair] if reduction else []
        return frozenset().union(*(bound.variables for bound in bounds)) & frozenset(self.extents)

    def is_exact(self, axis: IterVar) -> bool:
        """Whether the extent of `axis` is known, and not guessed."""
        reduction = self.op.formula.reduction
        ranges = dict(zip(reduction.axes, reduction.ranges, strict=True)) if reduction else {}
        return integer((ranges.get(axis) or axis.bounds).extent) is not None


class Site(NamedTuple):
    """A place where an element of a stage is needed."""

    host: StageInfo
    indices: tuple[Expr, ...]
    in_reduction: bool
    guarded: bool
    reader: Stage
    in_fallback: bool = False

    @property
    def evaluations(self) -> int:
        if self.in_fallback:
            return 0
        host = self.host
        bins = math.prod(host.extents[axis] for axis in host.scattered)
        return host.steps * (
            host.size // bins * host.iterations if self.in_reduction else host.size
        )


class Pipeline:
    def __init__(
        self,
        schedule: Schedule,
        decisions: Decisions,
        inlines: Callable[[StageInfo, Sequence[Site]], bool] | None = None,
    ) -> None:
        """Stages that `inlines` accepts, given where they are needed, are inlined on the way."""
        self.schedule, self.decisions = schedule, decisions
        self.stages: list[StageInfo] = []  # producers first
        self._by_stage: dict[Stage, StageInfo] = {}
        self._sites: dict[Tensor, dict[tuple[object, ...], Site]] = {}
        self._facts = Facts()
        self._shapes: dict[Tensor, list[int]] = {}
        stages = schedule._stages
        is_free = {x: isinstance(x.op, ComputeOp) and x not in decisions.settled for x in stages}
        others = [stage.op for stage in stages if not is_free[stage]]
        self.pinned = {schedule[tensor] for op in others for tensor in op.input_tensors}
        self.scans = [stage for stage in stages if isinstance(stage.op, ScanOp)]
        self._cells = {
            x: stage
            for stage in self.scans
            if isinstance(op := stage.op, ScanOp)
            for x in (*cell_of(op), *(t.op for t in (*op.update, *op.state_placeholder)))
        }
        # In a scan, time comes before the batch.
        given = (x.op.output(0) for x in stages if self.scans and not x.op.input_tensors)
        given = (x for x in given if x.op not in self._cells and x.ndim >= 4)
        self._batches = {x.shape[0]: 1 for x in given if isinstance(x.shape[0], Var)}
        for scan in self.scans:
            for var in scan.op.output(0).shape[0].variables:
                self._batches.pop(var, None)
        self._constants = constant_stages(schedule)
        for stage in reversed(stages):
            sites = self.sites_of(stage)
            if is_free[stage]:
                info = self._analyse(stage, stage in self.pinned, sites)
                is_settled = stage.is_inlined or info.pinned or info.fallback_axes
                divisions = _nested_divisions(x for site in sites for x in site.indices)
                if (
                    inlines
                    and not is_settled
                    and divisions <= _DEEPEST_INDEX
                    and inlines(info, sites)
                ):
                    stage.compute_inline()
                if stage.is_inlined:
                    for site in {_key(site): site for site in sites}.values():
                        self._enter(info, site)
                    continue
                self._enter(info, Site(info, _element(stage), False, False, stage))
                info.consumers = list(dict.fromkeys(site.host for site in sites))
                self.stages.append(info)
                self._by_stage[stage] = info
            self._record_reads(stage)
        self.stages.reverse()

    def producer(self, read: Access) -> StageInfo | None:
        return self._by_stage.get(self.schedule[read.tensor])

    def sites_of(self, stage: Stage) -> list[Site]:
        return [x for t in stage.origin_op.output_tensors for x in self._sites.get(t, {}).values()]

    def varies_by_step(self, info: StageInfo, read: Access) -> bool:
        """Whether each step of a scan reads other values."""
        is_made = self.schedule[read.tensor].source_op in self._cells
        return info.in_scan and (is_made or any(map(read.uses, info.timed)))

    def shape_of(self, tensor: Tensor) -> list[int]:
        """In the order of its storage."""
        if tensor not in self._shapes:
            known = self._batches | dict(self.decisions.sizes)
            self._shapes[tensor] = _stored(self.schedule[tensor], guessed_shape(tensor, known))
        return self._shapes[tensor]

    def is_constant(self, tensor: Tensor) -> bool:
        return self.schedule[tensor] in self._constants

    def _analyse(self, stage: Stage, pinned: bool, sites: Sequence[Site]) -> StageInfo:
        assert isinstance(stage.op, ComputeOp)
        axes, reduction = stage.storage_axes, stage.reduction
        extents: dict[Var, int] = dict(zip(axes, self.shape_of(stage.op.output(0)), strict=True))
        if reduction is not None:
            extents |= {
                a: guess(r.extent, known=self.decisions.sizes)
                for a, r in zip(reduction.axes, reduction.ranges, strict=True)
            }
            extents |= _ragged_extents(reduction, extents)
        info = StageInfo(stage, self.decisions.about(stage), axes, stage.op.reduce_axis, extents)
        if reduction is not None and _is_fallback(reduction):
            info.reduce_axes, info.fallback_axes = [], info.reduce_axes
        info.pinned = pinned or stage.is_output
        info.is_constant = stage in self._constants and not info.pinned
        info.scan = self._cells.get(stage.source_op)
        if stage.attachment and stage.attachment[0] in self.scans:
            info.scan = stage.attachment[0]
        elif stage.origin_op is not stage.source_op and info.scan is None:  # a cache follows it
            home = self._by_stage.get(self.schedule[stage.source_op])
            info.scan = home.scan if home else None
        if info.scan is not None:
            self._limit_to_step(info, sites)
        return info

    def _limit_to_step(self, info: StageInfo, sites: Sequence[Site]) -> None:
        assert info.scan is not None
        scan = info.scan.op
        assert isinstance(scan, ScanOp)
        info.steps = guess(scan.scan_axis.bounds.extent, known=self.decisions.sizes)
        if any(tensor.op is info.stage.origin_op for tensor in scan.update):
            block = 1, *self.decisions.rows.get(info.scan, ())
            info.extents.update(zip(info.axes, block, strict=False))
            info.timed = {info.axes[0]}
            return
        for n, axis in enumerate(info.axes):
            places = [(x.host, _stored(info.stage, x.indices)[n]) for x in sites]
            if any(index.variables & host.timed for host, index in places):
                info.timed.add(axis)
            if places and (axis in info.timed or info.scan in self.decisions.rows):
                widest = max(spread(form_of(index), host.extents) for host, index in places)
                info.extents[axis] = int(min(widest, info.extents[axis]))

    def _enter(self, info: StageInfo, site: Site) -> None:
        """Adds the formula of the stage, evaluated at `site`, to the host of that."""
        formula, host = info.op.formula, site.host
        values: dict[Var, Expr] = dict(zip(info.op.axis, site.indices, strict=True))
        parts = [(formula.values, site.in_reduction)]
        if (reduction := formula.reduction) is not None:
            bounds = (bound for pair in reduction.ranges for bound in pair)
            parts = [((*formula.values, *reduction.initial, *bounds), False)]
            parts.append(((*reduction.sources, reduction.where), True))
            host.iteration_cost += arithmetic(reduction.combiner.results)
        for roots, in_reduction in parts:
            in_fallback = site.in_fallback or (in_reduction and bool(host.fallback_axes))
            in_reduction = in_reduction and not in_fallback
            if in_reduction:
                host.iteration_cost += arithmetic(roots)
            elif not in_fallback:
                host.element_cost += arithmetic(roots)
            for axis in () if in_fallback else choosing_axes(roots):
                host.chosen_by |= values.get(axis, axis).variables
            for read, path, _ in walk.accesses((root, ()) for root in roots):
                assert isinstance(read, Read)
                indices = tuple(
                    simplify(walk.substitute(x, values), self._facts) for x in read.args
                )
                guarded = site.guarded or bool(path)
                found = Site(host, indices, in_reduction, guarded, info.stage, in_fallback)
                self._sites.setdefault(read.tensor, {}).setdefault(_key(found), found)

    def _record_reads(self, stage: Stage) -> None:
        for tensor in stage.origin_op.output_tensors:
            for site in self._sites.get(tensor, {}).values():
                if site.in_fallback:
                    continue
                forms = tuple(map(form_of, _stored(stage, site.indices)))
                sizes, shape = _stored(stage, tensor.shape), self.shape_of(tensor)
                if (own := self._by_stage.get(stage)) is not None and own.in_scan:
                    shape = [own.extents[axis] for axis in own.axes]
                site.host.reads.append(
                    Access(
                        tensor,
                        sizes,
                        shape,
                        forms,
                        site.reader,
                        site.in_reduction,
                        site.guarded,
                    )
                )


def _ragged_extents(reduction: Reduction, extents: Mapping[Var, int]) -> dict[Var, int]:
    """Segments whose ends are loaded mostly share out one array, so their mean length is known."""
    reads = [x for x in walk.memory_nodes(reduction.sources) if isinstance(x, Read)]
    sizes = {i: n for x in reads for i, n in zip(x.args, x.tensor.shape, strict=True)}
    return {
        axis: max(whole // math.prod(extents.get(x, 1) for x in begin.variables), 1)
        for axis, (begin, _) in zip(reduction.axes, reduction.ranges, strict=True)
        if begin.reads_memory and axis in sizes and (whole := integer(sizes[axis]))
    }


def _stored(stage: Stage, items: Sequence[_Item]) -> list[_Item]:
    """One item for each dimension, in the order of the stage's layout, which only permutes them."""
    if stage.layout is None:
        return list(items)
    places: dict[Expr, _Item] = dict(zip(stage.layout.logical, items, strict=True))
    return [places[index] for index in stage.layout.forward]


def _element(stage: Stage) -> tuple[Expr, ...]:
    return tuple(stage.storage_axes) if stage.layout is None else stage.layout.inverse


def _key(site: Site) -> tuple[object, ...]:
    return site.host, site.in_reduction, site.in_fallback, *(index.serial for index in site.indices)


def _is_fallback(reduction: Reduction) -> bool:
    """Whether it runs only where a value is not finite, as in `x if isfinite(x) else sum(...)`."""
    tests = make.conjuncts(reduction.where)
    return bool(tests) and make.is_rare(tests[0]) and tests[0].variables.isdisjoint(reduction.axes)


def choosing_axes(roots: Iterable[Expr]) -> set[Var]:
    """The axes that are tested for one value, which picks a formula. Unrolling folds the test."""
    tests = (x for x in walk.postorder(roots) if x.op == "eq" and isinstance(x.args[1], Const))
    return {test.args[0] for test in tests if isinstance(test.args[0], IterVar)}


def constant_stages(schedule: Schedule) -> set[Stage]:
    found: set[Stage] = set()
    for stage in schedule._stages:
        op = stage.op
        inputs = [schedule[tensor] for tensor in op.input_tensors]
        if isinstance(op, ComputeOp) and inputs and found.issuperset(inputs):
            exprs = (*op.formula.operands, *op.output(0).shape)
            free = (var for expr in exprs for var in expr.variables - {*op.formula.results})
            if all(isinstance(var, IterVar) for var in free):
                found.add(stage)
        elif isinstance(op, ConstantOp):
            found.add(stage)
    return found
