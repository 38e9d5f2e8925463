"""Gives each consumer of a large product a copy of it, for both back ends.

    S = Q @ K.T                       S  = Q @ K.T;  rows[i] = sum(f(S[i, j]))
    rows[i] = sum(f(S[i, j]))    ->   S2 = Q @ K.T;  columns[j] = sum(f(S2[i, j]))
    columns[j] = sum(f(S[i, j]))

No loop encloses both sums, so `S` would be stored whole. A copy can be computed block by block
inside its one consumer. This trades arithmetic for memory, as in the gradient of attention.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from te import dtypes
from te.arith.form import form_of
from te.ir import walk
from te.ir.expr import ONE, Expr, IterVar, Read, Var, integer
from te.recurrence import cell_of
from te.schedule.auto.decisions import Decisions
from te.schedule.auto.pipeline import guessed_shape, spread
from te.schedule.auto.rolling import can_lead, can_roll, fused_with, reads_of
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage
from te.tensor import ComputeOp, ScanOp, topological

_FAR_LARGER = 8  # than its operands and its consumers
# With its symbolic lengths at the first, a product that is the second times larger outgrows them.
_LONG, _UNBOUNDED = 1 << 30, 1 << 16
_DEEPEST = 256  # a longer sum costs too much to do again
_BLOCK = 64  # a typical extent of what a consumer takes at a time


class Consumer(NamedTuple):
    """A reduction, and the wide stages that only it needs."""

    stage: Stage
    sources: list[Stage]  # producers first


class _Wide(NamedTuple):
    """A connected set of stages of about one size. Each list has producers first."""

    members: list[Stage]  # products, and what is computed from them element by element
    consumers: list[Stage]  # far smaller reductions
    side_inputs: list[Stage]  # large maps that need no product, such as a mask


def recompute_wide_stages(
    schedule: Schedule,
    cache_bytes: int,
    decisions: Decisions,
    apart: Callable[[Consumer], bool] | None = None,
) -> list[Consumer]:
    """Returns the consumers that are alone. The others are closed chains, for `find_chains`.

    With `apart`, all are alone, and a product is left as it is unless that accepts each of them.
    """
    alone = []
    for wide in list(_Finder(schedule, cache_bytes, decisions.sizes).sets()):
        groups = [[x] for x in wide.consumers] if apart else _grouped(schedule, wide)
        if apart and not all(apart(Consumer(x, _needed(wide, x))) for x in wide.consumers):
            continue
        if len(groups) == 1 or not decisions.about(wide.members[0]).whether("recompute", True):
            continue
        for stage in wide.side_inputs:
            stage.compute_inline()
        for group in reversed(groups):  # the first is left with the originals
            sources = _own_sources(schedule, wide.members, group)
            decisions.in_order.update(x for x in sources if x.reduction)
            if len(group) == 1:
                alone.append(Consumer(group[0], sources))
    return alone


def _producers(stage: Stage) -> list[Stage]:
    return [stage._schedule[tensor] for tensor in stage.op.input_tensors]


def _own_sources(
    schedule: Schedule, members: Sequence[Stage], group: Sequence[Stage]
) -> list[Stage]:
    """Copies the members that `group` shares with others."""
    own = list(group)
    for member in reversed(members):
        readers = [x for x in own if member in _producers(x)]
        if readers and any(member in _producers(x) for x in schedule._stages if x not in own):
            named = [x.origin_op for x in readers]
            member = schedule[schedule.recompute(member.origin_op.output(0), named)]
        own += [member] if readers else []
    return own[len(group) :][::-1]


def _needed(wide: _Wide, consumer: Stage) -> list[Stage]:
    return topological([consumer], lambda x: [y for y in _producers(x) if y in wide.members])[:-1]


def _grouped(schedule: Schedule, wide: _Wide) -> list[list[Stage]]:
    """Consumers share a copy if they roll in the loop of a maximum and need no other product."""

    def products(consumer: Stage) -> set[Stage]:
        return {x for x in _needed(wide, consumer) if x.reduction}

    groups: list[list[Stage]] = []
    for consumer in wide.consumers:
        for group in groups:
            if can_lead(group[0]) and products(consumer) <= products(group[0]):
                fused = fused_with(schedule, group[0], [consumer])
                if fused is not None and {*fused} <= {*group, consumer}:
                    group.append(consumer)
                    break
        else:
            groups.append([consumer])
    return groups


class _Finder:
    def __init__(self, schedule: Schedule, cache_bytes: int, sizes: Mapping[Var, int]) -> None:
        self.schedule, self.cache_bytes, self.sizes = schedule, cache_bytes, sizes
        scans = (x.op for x in schedule._stages if isinstance(x.op, ScanOp))
        parts = (x for op in scans for x in (*cell_of(op), *(y.op for y in op.input_tensors)))
        self.in_scans = {schedule[op] for op in parts}
        self.readers: dict[Stage, list[Stage]] = defaultdict(list)
        self.from_reductions: set[Stage] = set()  # reductions, and maps of them
        for stage in schedule._stages:
            producers = dict.fromkeys(_producers(stage))
            for producer in producers:
                self.readers[producer].append(stage)
            is_map = isinstance(stage.op, ComputeOp)
            if stage.reduction or (is_map and not self.from_reductions.isdisjoint(producers)):
                self.from_reductions.add(stage)

    def sets(self) -> Iterator[_Wide]:
        taken: set[Stage] = set()
        for stage in self.schedule.stages:
            if stage in taken or not _is_cheap_product(stage):
                continue
            lengths = {x: _LONG for y in _unshared_axes(stage) for x in y.bounds.extent.variables}
            wide = self.around(stage, {**lengths, **self.sizes}, _UNBOUNDED) if lengths else None
            wide = wide or self.around(stage, self.sizes, _FAR_LARGER)
            if wide and taken.isdisjoint([*wide.members, *wide.consumers]):
                taken.update(wide.members, wide.consumers)
                yield wide

    def around(self, product: Stage, known: Mapping[Var, int], ratio: int) -> _Wide | None:
        """The set of `product`, if at these sizes it exceeds the cache and its neighbours."""

        def size(stage: Stage) -> int:
            return math.prod(guessed_shape(stage.op.output(0), known))

        def largest_operand(stage: Stage) -> int:
            return max(math.prod(guessed_shape(x.tensor, known)) for x in _operands(stage))

        def neighbours(stage: Stage) -> list[Stage]:
            inputs = (x for x in _producers(stage) if x in self.from_reductions)
            return [x for x in (*self.readers[stage], *inputs) if size(x) > narrow]

        narrow, operand = size(product) // ratio, largest_operand(product)
        if operand > narrow:
            return None
        found, queue = {product}, [product]
        for stage in queue:
            if stage.is_output or not self.is_plain(stage):
                return None
            if stage.reduction and not (
                _is_cheap_product(stage) and largest_operand(stage) <= narrow
            ):
                return None
            queue += dict.fromkeys(x for x in neighbours(stage) if x not in found)
            found.update(queue)
        members: list[Stage] = []
        consumers: list[Stage] = []
        for stage in self.schedule._stages:
            reads_member = any(x in members for x in _producers(stage))
            if reads_member and not self.reads_blocks(stage, members, stage in found):
                return None
            if stage in found and (reads_member or stage.reduction):
                members.append(stage)
            elif reads_member:
                consumers.append(stage)
        shared = (x for x in members if len(self.readers[x]) > 1)
        if sum(size(x) * dtypes.itemsize(x.op.output(0).dtype) for x in shared) <= self.cache_bytes:
            return None

        def large_maps(stage: Stage) -> list[Stage]:
            maps = (x for x in _producers(stage) if x not in members and self.can_inline(x))
            return [x for x in maps if size(x) > operand]

        side_inputs = topological([y for x in members for y in large_maps(x)], large_maps)
        return _Wide(members, consumers, side_inputs)

    def is_plain(self, stage: Stage) -> bool:
        op = stage.op
        return isinstance(op, ComputeOp) and op.num_outputs == 1 and stage not in self.in_scans

    def can_inline(self, stage: Stage) -> bool:
        is_free = all(isinstance(x.op, ComputeOp) for x in self.readers[stage])
        return self.is_plain(stage) and is_free and not (stage.reduction or stage.is_output)

    def reads_blocks(self, reader: Stage, members: Sequence[Stage], is_member: bool) -> bool:
        """Whether a block of its elements, or of a consumer's terms, needs just a block of each."""
        if not self.is_plain(reader):
            return False
        if not is_member:
            assert isinstance(reader.op, ComputeOp)
            if reader.reduction is None or not can_roll(reader):
                return False
            around = _reads([*reader.op.formula.values, *reader.reduction.initial])
            if any(self.schedule[x.tensor] in members for x in around):
                return False
        return all(_is_local(x) for x in reads_of(reader) if self.schedule[x.tensor] in members)


def _reads(exprs: Sequence[Expr]) -> list[Read]:
    return [x for x in walk.memory_nodes(exprs) if isinstance(x, Read)]


def _operands(stage: Stage) -> list[Read]:
    return _reads(stage.reduction.sources) if stage.reduction else []


def _unshared_axes(product: Stage) -> list[IterVar]:
    """Its rows and columns, which some operand does not depend on."""
    operands = _operands(product)
    axes = (x for x in product.storage_axes if any(x not in y.variables for y in operands))
    return [x for x in axes if x.bounds.extent is not ONE]


def _is_cheap_product(stage: Stage) -> bool:
    reduction = stage.reduction
    if reduction is None or not can_roll(stage) or len(reduction.axes) > 1 or not _operands(stage):
        return False
    lengths = _unshared_axes(stage)
    if (depth := integer(reduction.ranges[0].extent)) is not None:
        return depth <= _DEEPEST
    # A layer of weights may be of any depth. Pairs from a batch, or of one length, are shallow.
    axes = [x for x in stage.storage_axes if x.bounds.extent is not ONE]
    return len(axes) > len({x.bounds.extent.serial for x in lengths})


def _is_local(element: Read) -> bool:
    """Whether a block of its reader needs no more than about a block of the tensor."""
    block: dict[Var, int] = {x: _BLOCK for x in element.variables if isinstance(x, IterVar)}
    atoms = (atom for index in element.args for atom in form_of(index).terms)
    return all(spread(form_of(atom), block) <= 2 * _BLOCK for atom in atoms)
