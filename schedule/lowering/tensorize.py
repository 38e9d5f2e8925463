"""Matches the inner loops of a stage with a tensor intrinsic, and binds its buffers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from te.arith.form import Form, at_least_zero, form_of, margin
from te.arith.interval import Relaxer
from te.arith.simplify import simple_form, simplify
from te.external import TensorIntrin
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, IterVar, Load, Read, Var, integer, read
from te.ir.memories import Memory, is_closed
from te.ir.rebind import Move, free_variables, rebind
from te.schedule.lowering.graph import Node
from te.schedule.lowering.loops import Level
from te.schedule.relations import Split, mixes_kinds
from te.tensor import Formula, Tensor

COMMUTATIVE = ("add", "mul", "min", "max", "eq", "ne", "bit_and", "bit_or", "bit_xor")


@dataclass
class Tensorized:
    position: int  # the outermost loop that is replaced
    body: ir.Body
    reset: ir.Body | None
    update: ir.Body | None
    conditions: list[Expr]  # what the intrinsic needs, and only the call can tell
    tile: Relaxer
    checks: Sequence[Expr] = ()  # of the reads. Where one fails, the plain loops report it.

    def applies(self, guards: Sequence[Expr]) -> Expr:
        """Whether the intrinsic fits, and `guards` hold all over the tile."""
        return make.all_of([*self.conditions, self.everywhere(guards)])

    def everywhere(self, guards: Sequence[Expr]) -> Expr:
        parts = []
        for guard in guards:
            form = margin(guard)
            least = None if form is None else self.tile.of(form).low
            if guard.variables.isdisjoint(self.tile.ranges):
                parts.append(guard)
            else:
                parts.append(FALSE if least is None else at_least_zero(least))
        return make.all_of(parts)

    def is_all_or_nothing(self, guard: Expr) -> bool:
        """Whether `guard` provably never cuts through the tile."""
        if guard.variables.isdisjoint(self.tile.ranges):
            return not guard.reads_memory
        form = margin(guard)
        ends = None if form is None else self.tile.of(form)
        if ends is None or ends.low is None or ends.high is None:
            return False
        return self.tile.facts.adding([-ends.low - 1]).nonnegative(-ends.high - 1)


def match_intrinsic(node: Node, formula: Formula, outputs: Sequence[Load]) -> Tensorized | None:
    if node.stage.intrinsic is None:
        return None
    axis, intrinsic = node.stage.intrinsic
    position = node.stage.position_of(axis, outermost=True)
    call = node.stage.calls["tensorize"]
    if position is None or mixes_kinds(node.stage.relations):
        call.refuse_late(f"{axis.name} is no longer a loop of {node.name} that can be replaced.")
    for inner, children in node.attached.items():
        if inner >= position:
            call.refuse_late(
                f"{children[0].name} is attached inside {axis.name}. Attach it outside."
            )
    # Even where no tile is full, since the plain loops then accumulate as the intrinsic would.
    given, own = ([x.dtype for x in op.output_tensors] for op in (intrinsic.op, node.stage.op))
    if given != own:
        call.refuse_late(
            f"the intrinsic gives {', '.join(given)}, and {node.name} {', '.join(own)}."
        )
    return _Matcher(node, intrinsic, position).match(formula, outputs)


class _Matcher:
    def __init__(self, node: Node, intrinsic: TensorIntrin, position: int) -> None:
        self.node, self.intrinsic, self.position = node, intrinsic, position
        self.refuse = node.stage.calls["tensorize"].refuse_late
        self.levels = node.loops.levels[position:]
        self.variables = frozenset(level.var for level in self.levels)
        # No facts about the tile: it may be larger than what this stage has of it.
        self.facts = node.loops.element_facts[position]
        self.axes: dict[Var, Expr] = {}
        self.values: dict[Var, Expr] = {}
        self.conditions: list[Expr] = []
        self.checks: list[Expr] = []
        self.operands: list[tuple[Read, Load]] = []

    def nominal_extent(self, level: Level) -> Expr:
        """The extent that the schedule asked for, before a small tensor shrank it."""
        for relation in self.node.stage.relations:
            if isinstance(relation, Split) and relation.inner is level.leaf and relation.by_factor:
                return relation.amount
        return level.extent

    def match_axes(self, declared: Sequence[IterVar], reduces: bool) -> None:
        levels = [level for level in self.levels if level.leaf.reduces == reduces]
        self.axes |= {axis: axis.bounds.min for axis in declared}
        if len(levels) != len(declared):
            levels = [level for level in levels if self.nominal_extent(level) is not ONE]
            declared = [axis for axis in declared if axis.bounds.extent is not ONE]
        kind = "reduction" if reduces else "spatial"
        if len(levels) != len(declared):
            self.refuse(f"there are {len(levels)} {kind} loops, the intrinsic {len(declared)}.")
        for level, axis in zip(levels, declared, strict=True):
            wanted = axis.bounds.extent
            if isinstance(wanted, Var):
                self.values.setdefault(wanted, level.extent)
            wanted = walk.substitute(wanted, self.values)
            same = simplify(make.eq(wanted, level.extent), self.facts)
            if same is FALSE and wanted is not self.nominal_extent(level):
                self.refuse(
                    f"{level.leaf.name} has extent {level.extent}, but the intrinsic needs "
                    f"{wanted}. Split it by {wanted}: a partial tile keeps plain loops."
                )
            self.conditions.append(same)
            self.axes[axis] = make.add(axis.bounds.min, self.node.loops.offsets[level.leaf])
            self.facts = self.facts.bind(level.var, ZERO, level.extent)

    def match(self, formula: Formula, outputs: Sequence[Load]) -> Tensorized:
        intrinsic, op = self.intrinsic, self.intrinsic.op
        self.match_axes(op.axis, False)
        self.match_axes(op.reduce_axis, True)
        tile = Relaxer({}, self.facts)
        self.node.loops.relax(tile, self.position)
        if make.all_of(self.conditions) is FALSE:  # the whole stage is smaller than one tile
            return Tensorized(self.position, (), (), (), [FALSE], tile)

        ours, theirs = formula.reduction, op.formula.reduction
        in_pieces = any(level.leaf.reduces for level in self.node.loops.levels[: self.position])
        pairs = list(zip(op.formula.values, formula.values, strict=False))
        if ours is not None and theirs is not None and len(ours.sources) == len(theirs.sources):
            names = formula.results + tuple(Var("y", source.type) for source in ours.sources)
            self.axes |= dict(zip(op.formula.results, formula.results, strict=True))
            count = len(ours.sources)
            combined = (r.combiner.combine(names[:count], names[count:]) for r in (theirs, ours))
            pairs += [*zip(*combined, strict=True), *zip(theirs.sources, ours.sources, strict=True)]
            if not (in_pieces or all(map(self.same, theirs.initial, ours.initial))):
                self.refuse(
                    f"the stage starts from {ours.initial}, the intrinsic from {theirs.initial}."
                )
            pairs.append((theirs.where, TRUE))
        elif ours is not None or theirs is not None:
            self.refuse(f"{self.node.name} and the intrinsic do not have the same reduction.")
        extra = formula.has_epilogue and (in_pieces or not op.formula.has_epilogue)
        if len(outputs) != op.num_outputs or extra:
            self.refuse(
                "the outputs differ from the intrinsic's. Separate them with s.cache_write."
            )
        for pattern, expr in pairs:
            if not self.same(pattern, expr):
                self.refuse(
                    f"the intrinsic computes {pattern}, "
                    f"where the stage has {simplify(expr, self.facts)}."
                )
        self.operands += [
            (read(t, op.axis), x) for t, x in zip(op.output_tensors, outputs, strict=True)
        ]

        tensors = [*op.input_tensors, *op.output_tensors]
        moves = {
            view.storage: self.bind(t, n)
            for n, (t, view) in enumerate(zip(tensors, intrinsic.buffers, strict=True))
        }
        body, reset, update = (
            None if part is None else self.instantiate(part, moves)
            for part in (intrinsic.body, intrinsic.reset, intrinsic.update)
        )
        if in_pieces:
            if update is None:
                self.refuse(
                    "reduction loops remain outside, so the intrinsic needs (body, reset, update)."
                )
            assert ours is not None and theirs is not None
            # The intrinsic's reset is of use only if it stores what the stage starts from.
            same_start = all(a is b for a, b in zip(ours.initial, theirs.initial, strict=True))
            return Tensorized(
                self.position,
                (),
                reset if same_start else None,
                update,
                self.conditions,
                tile,
                self.checks,
            )
        if body is None and (reset is None or update is None):
            self.refuse("the intrinsic has no body.")
        whole = (reset or ()) + (update or ()) if body is None else body
        return Tensorized(self.position, whole, None, None, self.conditions, tile, self.checks)

    def instantiate(self, part: ir.Body, moves: dict[ir.Buffer, Move]) -> ir.Body:
        for var in free_variables(part) - self.values.keys():
            self.refuse(f"the intrinsic uses {var.name}, to which nothing gives a value.")
        for stmt in ir.statements(part):
            if isinstance(stmt, ir.CallPython) and any(v.payload in moves for v in stmt.values):
                self.refuse("call_packed takes whole buffers. For a tile, pass its access_ptr.")
        # Each use of the intrinsic has scratch memory of its own.
        scratch = (s.buffer for s in ir.statements(part) if isinstance(s, ir.Allocate))
        fresh: dict[ir.Buffer, Move] = {buffer: (replace(buffer), list) for buffer in scratch}
        return rebind(rebind(part, {}, fresh), self.values, moves)

    def same(self, pattern: Expr, expr: Expr) -> bool:
        while isinstance(pattern, Read) and expr.op == "select" and expr.args[2].op == "fail":
            self.checks += make.conjuncts(expr.args[0])
            expr = expr.args[1]
        if isinstance(pattern, Read):
            self.operands += [(pattern, expr)] if isinstance(expr, Load) else []
            return isinstance(expr, Load) and expr.type == pattern.type
        if isinstance(pattern, Var) or not pattern.reads_memory:
            unbound = pattern.variables - self.axes.keys() - self.values.keys()
            if isinstance(pattern, Var) and unbound and pattern is not expr:
                fixed = expr.variables.isdisjoint(self.variables) and expr.type == pattern.type
                self.values |= {pattern: expr} if fixed else {}
                return fixed
            given = walk.substitute(pattern, self.axes | self.values)
            if simplify(given, self.facts) is simplify(expr, self.facts):
                return True
        if (
            (pattern.op, pattern.type) != (expr.op, expr.type)
            or not pattern.args
            or pattern.payload != expr.payload
        ):
            return False
        for args in (expr.args, expr.args[::-1])[: 1 + (expr.op in COMMUTATIVE)]:
            operands, values = list(self.operands), dict(self.values)
            if all(map(self.same, pattern.args, args)) and self.aligned(
                self.operands[len(operands) :]
            ):
                return True
            self.operands, self.values = operands, values
        return False

    def aligned(self, operands: Sequence[tuple[Read, Load]]) -> bool:
        return all(self.layout(*pair) is not None for pair in operands)

    def layout(self, pattern: Read, actual: Load) -> tuple[Form, list[Form | None]] | None:
        """The offset and strides of a view in which `pattern` is the element `actual`."""
        rest = simple_form(actual.buffer.offset(actual.args), self.facts)
        indices = [
            simple_form(walk.substitute(x, self.axes | self.values), self.facts)
            for x in pattern.args
        ]
        strides: list[Form | None] = []
        for index in indices:
            alone = [
                v
                for v in self.variables
                if index.slope(v) == 1 and sum(v in i.variables for i in indices) == 1
            ]
            stride = None
            if alone:
                var = min(alone, key=lambda v: v.serial)
                at = [form_of(walk.substitute(rest.expr(), {var: x})) for x in (ZERO, ONE)]
                stride = at[1] - at[0]
                rest = rest - stride * index
            elif index.value != 0:
                stride = form_of(_stride_by_position(actual.buffer, len(indices) - len(strides)))
                rest = rest - stride * index
            strides.append(stride)
        moving = any(
            not form.variables.isdisjoint(self.variables) for form in (rest, *filter(None, strides))
        )
        return None if moving else (rest, strides)

    def bind(self, tensor: Tensor, number: int) -> Move:
        view = self.intrinsic.buffers[number]
        uses = [(pattern, actual) for pattern, actual in self.operands if pattern.tensor is tensor]
        layouts = [found for use in uses if (found := self.layout(*use)) is not None]
        buffer = uses[0][1].buffer
        # Every use must see the same view: one offset, and one stride for each dimension.
        columns = zip(*([offset, *strides] for offset, strides in layouts), strict=True)
        parts = [{form.expr().serial: form.expr() for form in column if form} for column in columns]
        one_buffer = all(actual.buffer is buffer for _, actual in uses)
        if len(layouts) < len(uses) and buffer.layout:
            self.refuse(f"{buffer.name} is swizzled, but the intrinsic needs plain strides.")
        if len(layouts) < len(uses) or not one_buffer or any(len(part) > 1 for part in parts):
            self.refuse(f"{buffer.name} is not indexed as the intrinsic indexes {tensor.name}.")
        scopes = view.scope(), buffer.scope
        if scopes[0] != scopes[1] and (isinstance(scopes[0], Memory) or is_closed(scopes[1])):
            self.refuse(f"{buffer.name} is in {scopes[1]}, but the intrinsic needs {scopes[0]}.")
        start, strides = layouts[0][0].expr(), [next(iter(x.values()), None) for x in parts[1:]]
        shape = [walk.substitute(extent, self.values) for extent in tensor.shape]
        steps = [None if integer(n) == 1 else s for s, n in zip(strides, shape, strict=True)]
        for what, needed, actual in view.match(shape, steps, self.values):
            self.conditions.append(simplify(make.eq(needed, actual), self.facts))
            if self.conditions[-1] is FALSE and what != "offset":
                self.refuse(
                    f"the operand {buffer.name} has {what} {actual}, but the intrinsic needs "
                    f"{needed}. Declare its buffer with variable strides, or use s.cache_read."
                )
        if buffer.scope in ir.FRAGMENTS:  # it has no offsets, so its tiles go by their corners
            first = {var: ZERO.as_expr() for var in self.variables}
            corner = [walk.substitute(index, first) for index in uses[0][1].args]
            return buffer, lambda indices: [*corner[:-1], make.add(corner[-1], indices[0])]
        return buffer, lambda indices: [make.add(start, indices[0])]


def _stride_by_position(buffer: ir.Buffer, from_the_end: int) -> Expr:
    return buffer.strides[-from_the_end] if from_the_end <= len(buffer.shape) else ZERO
