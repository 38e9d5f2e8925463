"""The primitives that add a stage: cache_read, recompute, cache_write and rfactor.

Formulas keep referring to a stage's first tensors, so a rewrite touches only the stages named.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from te import dtypes
from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.arith.value_ranges import within
from te.declare import spatial_axis
from te.ir import make, walk
from te.ir.expr import TRUE, ZERO, Expr, IterVar, Range, Read, Var, read
from te.recurrence import cell_of
from te.reduction import Reduction
from te.schedule import reassociation
from te.schedule.calls import Call, as_int
from te.schedule.ranges import hull, loops_follow
from te.schedule.relations import Unfolding, descendants, mixes_kinds
from te.schedule.spans import span_of_tensor
from te.schedule.stage import Factoring, Stage
from te.tensor import ComputeOp, Formula, Operation, ScanOp, Tensor

if TYPE_CHECKING:
    from te.schedule.schedule import Schedule


def _revised(
    schedule: Schedule, stage: Stage, axes: Sequence[IterVar], formula: Formula
) -> ComputeOp:
    op = ComputeOp(stage.op.name, axes, formula, stage.op.tag, stage.op.attrs)
    schedule.stage_by_op[op] = stage
    return op


def _inherit(new: Stage, old: Stage, element: Mapping[Var, Expr]) -> None:
    """Notes which element of the user's operation `new` works on, given that of `old`."""
    assert isinstance(old.op, ComputeOp)
    new.source_op, new._source_slot = old.source_op, old._source_slot
    new._is_padded = old._is_padded
    coordinates = old.op.axis if old._coordinates is None else old._coordinates
    placed = set[Var]().union(*(expr.variables for expr in (*coordinates, *old._guards)))
    ranges = (make.within(x, 0, x.bounds.extent) for x in old.op.axis if x not in placed)
    new._guards = tuple(walk.substitute(expr, element) for expr in (*old._guards, *ranges))
    new._coordinates = tuple(walk.substitute(expr, element) for expr in coordinates)


def _redirect(schedule: Schedule, reader: Stage, copies: Mapping[Tensor, Tensor]) -> None:
    def rule(expr: Expr) -> Expr:
        if isinstance(expr, Read) and expr.tensor in copies:
            return make.cast(read(copies[expr.tensor], expr.args), expr.type)
        return expr

    assert isinstance(reader.op, ComputeOp)
    formula = reader.op.formula.map(lambda expr: walk.rewrite(expr, rule))
    reader.op = _revised(schedule, reader, reader.op.axis, formula)


def _require_readers(tensors: Sequence[Tensor], readers: Sequence[Stage], call: Call) -> None:
    if not readers:
        call.refuse("list at least one reader.")
    for op in [reader._require_compute(call) for reader in readers]:
        if op.read_tensors.keys().isdisjoint(tensors):
            reads = ", ".join(item.name for item in op.input_tensors) or "nothing"
            call.refuse(f"{op.name} does not read {tensors[0].name}. It reads {reads}.")


def cache_read(
    schedule: Schedule, tensor: Tensor, scope: str, readers: Sequence[Stage], call: Call, dtype: str
) -> Tensor:
    _require_readers([tensor], readers, call)
    are_integers = dtypes.is_integer(dtype) and dtypes.is_integer(tensor.dtype)
    widens = dtypes.is_float(tensor.dtype) and dtype in ("float32", "float64")
    widens = widens and dtypes.BITS[dtype] > dtypes.BITS[tensor.dtype]
    holds = widens or (are_integers and within(span_of_tensor(tensor), dtype))
    if dtype != tensor.dtype and not holds:
        call.refuse(f"{dtype} may not hold every value of {tensor.name}, which is {tensor.dtype}.")
    axes = [spatial_axis(f"ax{n}", extent) for n, extent in enumerate(tensor.shape)]
    copy = ComputeOp(
        f"{tensor.name}.{scope}", axes, Formula((make.cast(read(tensor, axes), dtype),))
    )
    source = schedule[tensor]
    stage = schedule._add(copy, schedule._stages.index(source) + 1, scope)
    stage.source_op = source.source_op
    stage._source_slot = tensor.value_index if source._source_slot is None else source._source_slot
    if isinstance(source.op, ComputeOp) and source._coordinates is not None:
        _inherit(stage, source, dict(zip(source.op.axis, axes, strict=True)))
    for reader in readers:
        _redirect(schedule, reader, {tensor: copy.output(0)})
    return copy.output(0)


def recompute(schedule: Schedule, stage: Stage, readers: Sequence[Stage], call: Call) -> Operation:
    """This changes the readers' definitions, so all that follows sees two ordinary stages."""
    tensors, op = stage.origin_op.output_tensors, stage.definition
    if not isinstance(op, ComputeOp):
        call.refuse(f"{stage.name} is not a compute, so it has no formula. Use cache_read.")
    _require_readers(tensors, readers, call)
    for each in stage, *readers:
        if each.op is not each.definition or each.source_op is not each.origin_op:
            call.refuse(f"{each.name} comes from another rewrite. Apply recompute first.")
    for scan in (x.op for x in schedule._stages if isinstance(x.op, ScanOp)):
        if stage.origin_op in cell_of(scan):
            call.refuse(f"{stage.name} depends on the state of {scan.name}. Use cache_read.")
    others = (x for x in schedule._stages if x not in readers)
    if not stage.is_output and all({*x.op.input_tensors}.isdisjoint(tensors) for x in others):
        call.refuse(f"nothing else reads {stage.name}, so these readers have it to themselves.")

    axes = [spatial_axis(old.name, old.bounds.extent) for old in op.axis]
    element: dict[Var, Expr] = dict(zip(op.axis, axes, strict=True))
    formula = op.formula.map(lambda expr: walk.substitute(expr, element))
    copy = ComputeOp(f"{op.name}.again", axes, formula, op.tag, op.attrs)
    schedule._add(copy, schedule._stages.index(stage) + 1, "global").is_repeat = True
    for reader in readers:
        _redirect(schedule, reader, dict(zip(tensors, copy.output_tensors, strict=True)))
        reader.definition = reader.op
    return copy


def _require_separable(stage: Stage, call: Call) -> ComputeOp:
    if mixes_kinds(stage.relations):
        call.refuse(f"a spatial loop of {stage.name} was fused with a reduction loop. Fuse later.")
    return stage._require_compute(call)


def _unfold(stage: Stage, extents: Mapping[IterVar, Expr]) -> Unfolding:
    declared = {axis: axis.bounds.extent for axis in stage._roots}
    return Unfolding(stage.relations, declared | dict(extents), Facts())


def cache_write(schedule: Schedule, stage: Stage, scope: str, call: Call) -> Operation:
    op = _require_separable(stage, call)
    layout, storage = stage.layout, stage.storage_axes
    unfolding = _unfold(stage, {})
    leaves = [leaf for leaf in stage._leaves if not leaf.reduces]
    axes = [spatial_axis(f"{leaf.name}.c", unfolding.extents[leaf]) for leaf in leaves]

    values = unfolding.values(dict(zip(leaves, axes, strict=True)))
    element: dict[Var, Expr] = {axis: values[axis] for axis in storage}
    if layout is not None:
        pairs = zip(op.axis, layout.inverse, strict=True)
        element = {axis: walk.substitute(expr, element) for axis, expr in pairs}
    formula = op.formula
    moved = Formula.reducing(formula.reduction) if formula.reduction else formula
    cache = ComputeOp(f"{op.name}.{scope}", axes, moved.map(lambda x: walk.substitute(x, element)))
    new = schedule._add(cache, schedule._stages.index(stage), scope)
    _inherit(new, stage, element)

    position = op.axis if layout is None else layout.physical(op.axis)
    places = unfolding.leaves_at(dict(zip(storage, position, strict=True)))
    reads = tuple(
        read(tensor, [places[leaf] for leaf in leaves]) for tensor in cache.output_tensors
    )
    copy = Formula(formula.finish(reads) if formula.reduction else reads)
    stage._restart(_revised(schedule, stage, op.axis, copy))
    for other in schedule._stages:  # what was attached at a reduction axis follows it
        if other.attachment and other.attachment[0] is stage and other.attachment[1].reduces:
            other.attachment = new, other.attachment[1]
    return cache


def rfactor(
    schedule: Schedule, stage: Stage, axis: IterVar, factor_axis: Any, call: Call
) -> Operation:
    op = _require_separable(stage, call)
    whole = op.formula.widened()  # partial sums must not be rounded to 16 bits
    reduction = whole.reduction
    if reduction is None or not axis.reduces:
        call.refuse(f"{axis.name} is not a reduction axis, so there is nothing to factor.")
    rank = len(op.axis)
    position = as_int(factor_axis, "factor_axis", -rank - 1, call)
    if position > rank:
        call.refuse(f"factor_axis must be at most {rank}, got {position}.")
    position %= rank + 1
    leaves = [leaf for leaf in stage._leaves if leaf.reduces]
    if reason := reassociation.objection(stage, True, leaves[0] is not axis):
        call.refuse(f"this changes how the terms are grouped, and {reason}.")

    extent, loops, terms, located = _factored(stage, reduction, axis, call)
    factor = spatial_axis(axis.name, extent)
    inner = [spatial_axis(old.name, old.bounds.extent) for old in op.axis]
    element: dict[Var, Expr] = dict(zip(op.axis, inner, strict=True))
    terms = terms.map(lambda expr: walk.substitute(expr, {**element, loops: factor}))
    exists, *point = (walk.substitute(expr, {**element, loops: factor}) for expr in located)
    if terms.axes:
        partial = Formula.reducing(terms)
    else:
        combined = zip(
            terms.combiner.combine(terms.initial, terms.sources), terms.initial, strict=True
        )
        partial = Formula(tuple(make.select(terms.where, new, old) for new, old in combined))
    factored = ComputeOp(f"{op.name}.rf", [*inner[:position], factor, *inner[position:]], partial)
    _inherit(schedule._add(factored, schedule._stages.index(stage), "global"), stage, element)

    outer = [spatial_axis(old.name, old.bounds.extent) for old in op.axis]
    element = dict(zip(op.axis, outer, strict=True))
    across = IterVar(f"{axis.name}.v", Range(ZERO, extent), IterVar.CommReduce)
    reads = tuple(
        read(t, [*outer[:position], across, *outer[position:]]) for t in factored.output_tensors
    )
    combiner, has_terms = reduction.combiner, TRUE.as_expr()
    if not reassociation.absorbs_identity(combiner):
        pairs = zip(reads, combiner.identities, strict=True)
        has_terms = make.any_of(make.apply("ne", *pair) for pair in pairs)
    final = Reduction(combiner, (across,), (across.bounds,), reads, has_terms, reduction.initial)
    formula = Formula(whole.values, final, whole.results)
    if stage._coordinates is not None:
        _inherit(stage, stage, element)
    stage._restart(
        _revised(schedule, stage, outer, formula.map(lambda x: walk.substitute(x, element)))
    )
    if op is stage.definition:
        roots: dict[Var, Expr] = dict(zip(reduction.axes, point, strict=True))
        schedule[factored].factoring = Factoring(position, roots, exists, stage.op)
    return factored


def _factored(
    stage: Stage, reduction: Reduction, axis: IterVar, call: Call
) -> tuple[Expr, Var, Reduction, list[Expr]]:
    """The extent of `axis`, a variable for it, and the reduction over the other loops.

    Last come the condition for a term to exist, and the old reduction axes at that term.
    """
    assert isinstance(stage.op, ComputeOp)
    declared = dict(zip(reduction.axes, reduction.ranges, strict=True))
    scope = {item: item.bounds for item in stage.op.axis} | declared
    # Untouched axes come first, as in the classic API, unless the order of the terms matters.
    rest = [leaf for leaf in stage._leaves if leaf.reduces and leaf is not axis]
    if reduction.combiner.builtin and not any(
        x.variables & declared.keys() for r in declared.values() for x in r
    ):
        rest.sort(key=lambda leaf: leaf not in declared)
    ranges, conditions = dict(declared), []
    for root, bounds in declared.items():
        sizes_factor = axis in descendants(stage.relations, [root]) and any(
            isinstance(var, IterVar) or bounds.extent.reads_memory
            for var in _unfold(stage, {root: bounds.extent}).extents[axis].variables
        )
        needed = [item for item in declared if any(item in x.variables for x in bounds)]
        if sizes_factor or not loops_follow(stage.relations, [axis, *rest], root, needed):
            ranges[root] = hull(root, scope, Facts()) or call.refuse(
                f"the range of {root.name} is loaded from a tensor, so the new stage would have "
                f"no shape. Split {root.name} by a constant and factor the piece of that size."
            )
            conditions.append(make.within(root, bounds.min, make.add(*bounds)))

    unfolding = _unfold(stage, {root: bounds.extent for root, bounds in ranges.items()})
    if unfolding.extents[axis].reads_memory:
        call.refuse(
            f"the extent of {axis.name} is loaded from a tensor. Factor a piece of fixed size."
        )
    loops = Var(axis.name)
    # Stand-ins keep the axes that survive apart from their own values during substitution.
    counters = {leaf: Var(leaf.name) for leaf in rest}
    values = unfolding.values({axis: loops, **counters})
    roots: dict[Var, Expr] = {root: make.add(ranges[root].min, values[root]) for root in declared}

    def resolve(expr: Expr) -> Expr:
        while expr.variables & roots.keys():
            expr = walk.substitute(expr, roots)
        return expr

    guards = [guard.condition for guard in unfolding.guards(values) if guard.reduces]
    where = make.all_of([*guards, *conditions, reduction.where])
    axes, new_ranges, names = [], [], dict[Var, Expr]()
    for leaf in rest:
        kept = leaf in declared and ranges[leaf] is declared[leaf]
        bounds = Range(ranges[leaf].min if kept else ZERO, unfolding.extents[leaf])
        new_ranges.append(Range(*(walk.substitute(resolve(x), names) for x in bounds)))
        axes.append(leaf if kept else IterVar(leaf.name, new_ranges[-1], IterVar.CommReduce))
        names[counters[leaf]] = make.sub(axes[-1], new_ranges[-1].min)

    def finish(expr: Expr) -> Expr:
        return simplify(walk.substitute(resolve(expr), names), Facts())

    sources, identities = tuple(map(finish, reduction.sources)), reduction.combiner.identities
    terms = Reduction(
        reduction.combiner, tuple(axes), tuple(new_ranges), sources, finish(where), identities
    )
    located = [finish(x) for x in (make.all_of([*guards, *conditions]), *declared)]
    return simplify(make.maximum(unfolding.extents[axis], 0), Facts()), loops, terms, located
