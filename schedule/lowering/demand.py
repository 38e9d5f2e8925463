"""Which part of each tensor is needed, and whether each read stays inside its tensor.

This looks at the definition alone. An operation's box is the bounding box of what its consumers
read. Its own reads are checked over that box, and no schedule computes it outside the box.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from te.arith.facts import Facts
from te.arith.form import Form, form_of
from te.arith.interval import Interval, Relaxer
from te.arith.simplify import assume_all, margins, maximum, minimum, simple_form
from te.errors import DefinitionError
from te.ir import make, walk
from te.ir.expr import ONE, ZERO, Expr, Failure, IterVar, Range, Read, Var, escaped, integer
from te.recurrence import cell_of
from te.schedule.lowering.bounds import out_of_range, settle
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage
from te.tensor import (
    ComputeOp,
    ExternOp,
    Operation,
    Requirement,
    ScanOp,
    Tensor,
    producers_first,
    topological,
)

Box = list[Range]
# A bound that would be a deeper expression than this is widened to the tensor's edge.
_DEEPEST_BOUND = 8
_LOOSE = " {0} is computed over the box around its reads: guard this read, or inline {0}."


@dataclass
class Demand:
    boxes: dict[Operation, Box] = field(default_factory=dict)
    # The scan at whose steps an operation runs. Its box then depends on the scan's axis.
    cells: dict[Operation, ScanOp] = field(default_factory=dict)
    # By reader, operation read and output: the dimensions to check in the kernel, with limits.
    checks: dict[tuple[Operation, Operation, int], dict[int, tuple[Expr, Failure]]] = field(
        default_factory=dict
    )
    requirements: list[Requirement] = field(default_factory=list)
    loose: set[Operation] = field(default_factory=set)  # their boxes may hold unread elements
    inlined: set[Operation] = field(default_factory=set)
    redefined: dict[Operation, Operation] = field(default_factory=dict)  # by `rolling_update`

    def definition(self, op: Operation) -> Operation:
        return self.redefined.get(op, op)

    def box_of(self, stage: Stage) -> Box:
        """The box of the operation that `stage` computes or copies."""
        if isinstance(stage.source_op, ScanOp | ExternOp):  # whose outputs may differ in shape
            return whole(stage.source_op.output(stage._source_slot or 0).shape)
        return self.boxes[stage.source_op]


def whole(shape: Iterable[Expr]) -> Box:
    return [Range(ZERO, extent) for extent in shape]


def analyse_demand(schedule: Schedule, arguments: Sequence[Tensor], facts: Facts) -> Demand:
    demand = Demand()
    rewritten = {stage.source_op for stage in schedule._stages if stage._coordinates is not None}
    demand.inlined = {stage.origin_op for stage in schedule._stages if stage.is_inlined} - rewritten
    demand.redefined = {stage.origin_op: stage.definition for stage in schedule._stages}
    order = topological(
        schedule.outputs, lambda op: [x.op for x in demand.definition(op).input_tensors]
    )
    for op in dict.fromkeys([*producers_first(schedule.outputs), *order]):
        demand.requirements += op.requirements
    passed = [schedule[t].source_op for t in arguments if t.op in schedule.stage_by_op]
    wanted_whole = {*schedule.outputs, *passed}
    for op in order:
        if isinstance(op, ScanOp):
            _enter_cell(op, demand, wanted_whole)
    for op in reversed(order):
        if op in wanted_whole:
            demand.boxes[op] = whole(op.output(0).shape)
            demand.loose.discard(op)
        elif op not in demand.boxes:  # in a cell, none of it may exist yet
            sizes = op.output(0).shape
            demand.boxes[op] = whole(ZERO if op in demand.cells else size for size in sizes)
        for tensor in demand.definition(op).input_tensors:
            scan = demand.cells.get(tensor.op)
            if scan is not None and scan is not demand.cells.get(op) and scan is not op:
                raise DefinitionError(
                    f"{op.name} reads {tensor.name}, which exists only during a step of "
                    f"{scan.name}. Read the result of the scan instead."
                )
        if isinstance(op, ComputeOp):
            _analyse_compute(op, demand, facts)
            continue
        for tensor in op.input_tensors:
            box = whole(tensor.shape)
            if isinstance(op, ScanOp) and tensor not in op.init:
                box[0] = (
                    Range(op.scan_axis, ONE) if tensor.op in demand.cells else op.scan_axis.bounds
                )
            _include(demand, tensor, [Interval.counting(*bounds) for bounds in box], facts)
    return demand


def _enter_cell(scan: ScanOp, demand: Demand, wanted_whole: set[Operation]) -> None:
    cell = cell_of(scan)
    for op in [state.op for state in scan.state_placeholder] + cell:
        if op in demand.cells or (op in cell and not isinstance(op, ComputeOp)):
            raise DefinitionError(
                f"{op.name} depends on the state of {scan.name}, so it must be a compute that "
                "belongs to that scan alone."
            )
        if op in wanted_whole:
            raise DefinitionError(
                f"{op.name} exists only during a step of {scan.name}, so it cannot be an output "
                "or an argument. Make it a state of the scan."
            )
        demand.cells[op] = scan


def _analyse_compute(op: ComputeOp, demand: Demand, facts: Facts) -> None:
    defined = demand.definition(op)
    assert isinstance(defined, ComputeOp)
    scan, reduction = demand.cells.get(op), defined.formula.reduction
    time = {scan.scan_axis: scan.scan_axis.bounds} if scan else {}
    spatial = time | dict(zip(op.axis, demand.boxes[op], strict=True))
    parts: list[tuple[dict[IterVar, Range], list[tuple[Expr, walk.Path]]]]
    parts = [(spatial, [(value, ()) for value in defined.formula.values])]
    if reduction is not None:
        parts[0][1].extend((value, ()) for value in reduction.initial)
        scope = spatial
        for axis, bounds in zip(reduction.axes, reduction.ranges, strict=True):
            # A bound is loaded even if a reduction axis that it does not depend on is empty.
            needed = {*spatial, *bounds.min.variables, *bounds.extent.variables}
            for earlier in [item for item in scope if item.reduces][::-1]:
                if earlier in needed:
                    needed |= scope[earlier].min.variables | scope[earlier].extent.variables
            around = {item: scope[item] for item in scope if item in needed}
            parts.append((around, [(bound, ()) for bound in bounds]))
            scope = scope | {axis: bounds}
        where = tuple((part, True) for part in make.conjuncts(reduction.where))
        parts.append((scope, [(reduction.where, ()), *((x, where) for x in reduction.sources)]))
    for scope, roots in parts:
        reads = walk.accesses(root for root in roots if root[0].reads_memory)
        if reads and all(
            (integer(bounds.extent) or 0) > 0 or bounds.extent.op != "const"
            for bounds in scope.values()
        ):
            _analyse_reads(op, scope, reads, demand, facts)


def _analyse_reads(
    op: ComputeOp,
    scope: dict[IterVar, Range],
    reads: list[walk.Reached],
    demand: Demand,
    outer: Facts,
) -> None:
    facts, scan = outer, demand.cells.get(op)
    for axis, bounds in scope.items():
        facts = facts.bind(axis, bounds.min, make.add(*bounds))
    # At some steps the box may be empty, and those that follow from it must then be so too.
    time = None if scan is None else scan.scan_axis
    always = outer if time is None else outer.bind(time, time.bounds.min, make.add(*time.bounds))
    at_one_step, at_all_steps = Relaxer({}, always), Relaxer({}, facts)
    for axis, bounds in scope.items():
        at_all_steps.relax(axis, *bounds)
        if scan is not None and axis is not scan.scan_axis:
            at_one_step.relax(axis, *bounds)
    is_dependent = any(x.extent.variables & scope.keys() for x in scope.values())
    for way in reads:
        assert isinstance(way.expr, Read)
        tensor = way.expr.tensor
        limits = [_limit(demand, tensor, dimension) for dimension in range(tensor.ndim)]
        # Most reads are safe wherever they stand, and a long path is costly to assume.
        plain = all(
            _is_inside(simple_form(x, facts), n, facts)
            for x, n in zip(way.expr.args, limits, strict=True)
        )
        inside = facts if plain else assume_all(facts, way.path)
        relaxer = at_one_step if tensor.op in demand.cells else at_all_steps
        intervals = []
        for dimension, given in enumerate(way.expr.args):
            index, limit = simple_form(given, inside), limits[dimension]
            intervals.append(_interval(index, way.path, relaxer))
            if plain or _is_inside(index, limit, inside):
                continue
            is_time = limit is not tensor.shape[dimension]
            failure = out_of_range(op, tensor, dimension, scan if is_time else None)
            requirements = None
            if op in demand.loose and op not in demand.inlined:
                failure = failure._replace(
                    message=failure.message + _LOOSE.format(escaped(op.name))
                )
            # Inlined, a stage is computed where it is read and not over its box.
            if not (op in demand.loose and op in demand.inlined):
                requirements = settle(way, index, limit, failure, scope, outer)
            if requirements is None:
                demand.checks.setdefault((op, tensor.op, tensor.value_index), {})[dimension] = (
                    limit,
                    failure,
                )
            else:
                demand.requirements += requirements
        _include(demand, tensor, intervals, outer)
        if op in demand.loose or is_dependent or not _fills_its_box(way):
            demand.loose.add(tensor.op)


def _is_inside(index: Form, limit: Expr, facts: Facts) -> bool:
    return facts.nonnegative(index) and facts.nonnegative(form_of(limit) - 1 - index)


def _limit(demand: Demand, tensor: Tensor, dimension: int) -> Expr:
    """The end of a dimension. For the time of a state, that is the present step."""
    scan = demand.cells.get(tensor.op)
    is_time = dimension == 0 and scan is not None and tensor in scan.state_placeholder
    return scan.scan_axis if scan is not None and is_time else tensor.shape[dimension]


def _interval(index: Form, path: walk.Path, relaxer: Relaxer) -> Interval:
    """The values of `index`, narrowed by the inequalities on the way to it."""
    found, facts = relaxer.of(index), relaxer.facts
    low, high = found.low, found.high
    related = (step for step in path if not step[0].variables.isdisjoint(index.variables))
    for slack in (form for step in related for form in margins(facts, *step)):
        if slack.terms.keys() & index.terms.keys():
            low = _closer(low, relaxer.of(index - slack).low, maximum, facts)
            high = _closer(high, relaxer.of(index + slack).high, minimum, facts)
    return Interval(low, high)


def _closer(
    a: Form | None, b: Form | None, pick: Callable[[Form, Form, Facts], Form], facts: Facts
) -> Form | None:
    if a is None or b is None:
        return a or b
    both = pick(a, b, facts)
    return both if both.expr().height < _DEEPEST_BOUND else a


def _fills_its_box(way: walk.Reached) -> bool:
    """Whether a read reaches every corner of its bounding box."""
    forms = [form_of(index) for index in way.expr.args]
    atoms = [atom for form in forms for atom in form.terms]
    return not way.path and all(isinstance(x, Var) for x in atoms) and len({*atoms}) == len(atoms)


def _include(demand: Demand, tensor: Tensor, intervals: Sequence[Interval], facts: Facts) -> None:
    """Grows the box of `tensor` to hold `intervals`, as far as they lie inside it."""
    if isinstance(tensor.op, ScanOp | ExternOp):
        return
    if scan := demand.cells.get(tensor.op):
        facts = facts.bind(
            scan.scan_axis, scan.scan_axis.bounds.min, make.add(*scan.scan_axis.bounds)
        )
    known, box = demand.boxes.get(tensor.op), []
    if known is not None and any(bounds.extent is ZERO for bounds in known):
        known = None  # an empty box may lie anywhere, also outside the tensor
    for dimension, interval in enumerate(intervals):
        first, last = Form(), form_of(_limit(demand, tensor, dimension)) - 1
        low = maximum(interval.low or first, first, facts)
        high = minimum(interval.high or last, last, facts)
        if known is not None:
            if ((high - low).value or 0) < 0:
                return
            begin, extent = map(form_of, known[dimension])
            low, high = minimum(low, begin, facts), maximum(high, begin + extent - 1, facts)
        low = low if low.expr().height <= _DEEPEST_BOUND else first
        high = high if high.expr().height <= _DEEPEST_BOUND else last
        extent = high - low + 1
        box.append(Range(low.expr(), ZERO if (extent.value or 0) < 0 else extent.expr()))
    demand.boxes[tensor.op] = box
