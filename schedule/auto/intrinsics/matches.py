"""The ways in which an intrinsic computes a stage, and what each asks of the operands."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from te import dtypes
from te.arith.form import form_of
from te.external import TensorIntrin
from te.ir import stmt as ir
from te.ir.expr import TRUE, Expr, IterVar, Read, Var, integer, read
from te.ir.memories import Memory, is_closed
from te.schedule.auto.matching import axes_for, bind_operands, reads_of, term_of
from te.schedule.loop_caches import through_casts
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage
from te.tensor import ComputeOp, Operation, Tensor
from te.tir.buffer import Buffer


class Operand(NamedTuple):
    """An input or the output of an intrinsic."""

    pattern: Read
    actual: Read
    buffer: Buffer
    is_copied: bool


@dataclass
class Match:
    intrinsic: TensorIntrin
    axes: dict[
        IterVar, IterVar
    ]  # the stage's, by the intrinsic's, which may lack those of extent 1
    operands: list[Operand]  # the output last
    casts: list[Stage]  # between the operands and the stage

    def tiles(self, own: IterVar) -> int | None:
        """How many there are along an axis, if all are whole."""
        if isinstance(own.bounds.extent, Var):
            return 1
        extent, size = integer(self.axes[own].bounds.extent), integer(own.bounds.extent)
        return extent // size if extent and size and extent % size == 0 else None


def is_transfer(intrinsic: TensorIntrin) -> bool:
    op = intrinsic.op
    value = op.formula.values[0]
    moving = [x for x in op.axis if integer(x.bounds.extent) != 1]
    is_copy = isinstance(value, Read) and list(map(id, _indices(value))) == list(map(id, moving))
    return is_copy and any(isinstance(x.scope(), Memory) for x in intrinsic.buffers)


def _indices(pattern: Read) -> list[Expr]:
    """Those of its dimensions that have more than one element."""
    return [x for x, n in zip(pattern.args, pattern.tensor.shape, strict=True) if integer(n) != 1]


def find_matches(schedule: Schedule, stage: Stage, intrinsic: TensorIntrin) -> Iterator[Match]:
    op, pattern = stage.op, intrinsic.op
    if not isinstance(op, ComputeOp) or not _reduces_alike(op, pattern):
        return

    def operand(own: Read, expr: Expr) -> Expr | None:
        is_plain = isinstance(expr, Read) and not any(x.reads_memory for x in expr.args)
        return expr if is_plain and expr.type == own.type else None

    term = through_casts(schedule, term_of(op))
    buffers = dict(zip((*pattern.input_tensors, pattern.output(0)), intrinsic.buffers, strict=True))
    output = {read(pattern.output(0), pattern.axis): read(op.output(0), op.axis)}
    for operands in bind_operands(term_of(pattern), term, operand):
        casts = _between(schedule, op, {x.payload for x in operands.values()})
        if any(x.is_output for x in casts):
            continue
        options = axes_for(pattern, operands, [*op.axis, *op.reduce_axis])
        for own in pattern.axis:
            if not options[own] and integer(own.bounds.extent) == 1:
                del options[own]
        for chosen in itertools.product(*options.values()):
            axes = dict(zip(options, chosen, strict=True))
            if len(set(chosen)) == len(chosen):
                yield Match(intrinsic, axes, _operands(operands | output, buffers, axes), casts)


def _operands(
    reads: Mapping[Read, Expr], buffers: Mapping[Tensor, Buffer], axes: dict[IterVar, IterVar]
) -> list[Operand]:
    found: dict[object, Operand] = {}
    for pattern, actual in reads.items():
        assert isinstance(actual, Read)
        buffer = buffers[pattern.tensor]
        in_memory = isinstance(buffer.scope(), Memory)
        is_copied = in_memory or not _has_strides(pattern, actual, buffer, axes)
        # One copy serves both operands of `x * x`.
        key = (actual.serial, *(x.serial for x in pattern.args), buffer.scope(), is_copied)
        found.setdefault(key, Operand(pattern, actual, buffer, is_copied))
    return list(found.values())


def _between(schedule: Schedule, op: Operation, operands: set[Tensor]) -> list[Stage]:
    if not isinstance(op, ComputeOp):
        return []
    stages = [schedule[x.tensor] for x in reads_of(op) if x.tensor not in operands]
    return [y for x in stages for y in (x, *_between(schedule, x.op, operands))]


def _reduces_alike(op: ComputeOp, pattern: ComputeOp) -> bool:
    ours, theirs = op.formula.reduction, pattern.formula.reduction
    if op.num_outputs > 1 or pattern.num_outputs > 1 or term_of(op).type != term_of(pattern).type:
        return False
    if ours is None or theirs is None:
        return ours is theirs
    ranges = (x for pair in ours.ranges for x in pair)
    return (
        ours.combiner.builtin
        and theirs.combiner.builtin
        and ours.combiner.name == theirs.combiner.name
        and ours.where is TRUE
        and not pattern.formula.has_epilogue
        and not any(x.reads_memory or x.variables & {*op.axis, *ours.axes} for x in ranges)
    )


def _has_strides(pattern: Read, actual: Read, buffer: Buffer, axes: dict[IterVar, IterVar]) -> bool:
    """Whether a tile of the operand has those that `buffer` declares."""
    indices = list(map(form_of, actual.args))
    steps = ir.Buffer("", actual.type, actual.tensor.shape).offset(actual.args)
    for index, declared in zip(pattern.args, buffer.strides or buffer.storage.strides, strict=True):
        for own in index.variables & axes.keys():
            assert isinstance(own, IterVar)
            if integer(own.bounds.extent) == 1:
                continue
            if any(x.slope(axes[own]) is None for x in indices):
                return False
            wanted = (form_of(index) * form_of(declared)).slope(own)
            if not isinstance(declared, Var) and form_of(steps).slope(axes[own]) != wanted:
                return False
    return True


def cost_of(match: Match) -> tuple[int, int, int]:
    partial = sum(match.tiles(own) is None for own in match.axes)
    extents = (integer(x.bounds.extent) or 2**20 for x in match.axes.values())
    return sum(x.is_copied for x in match.operands), partial, -math.prod(extents)


def objection_to(match: Match, copies: Sequence[TensorIntrin]) -> str | None:
    intrinsic, output = match.intrinsic, match.operands[-1]
    for own, axis in match.axes.items():
        extent = integer(axis.bounds.extent)
        if extent is not None and extent < (integer(own.bounds.extent) or 1):
            return f"{axis.name} is shorter than its tiles"
    reduction = output.actual.tensor.op.formula.reduction
    if reduction is not None:
        theirs = intrinsic.op.formula.reduction
        assert theirs is not None
        is_whole = len(reduction.axes) == len(theirs.axes) and all(
            match.tiles(x) == 1 for x in theirs.axes
        )
        starts_alike = all(a is b for a, b in zip(reduction.initial, theirs.initial, strict=True))
        if not starts_alike and is_closed(output.buffer.scope()):
            return f"the reduction starts from {reduction.initial[0]}, which it cannot store"
        if not (is_whole and starts_alike) and intrinsic.update is None:
            return "the reduction is more than its own, so it needs (body, reset, update)"
    for operand in (x for x in match.operands if x.is_copied):
        name = operand.actual.tensor.name
        alike = (x.actual for x in match.operands if x.actual.variables <= operand.actual.variables)
        is_alone = sum(x.tensor is operand.actual.tensor for x in alike) == 1
        if not is_alone or not all(isinstance(x, IterVar) for x in _indices(operand.pattern)):
            return f"{name} needs a copy, but its tiles overlap"
        if not isinstance(scope := operand.buffer.scope(), Memory) or scope.accessible:
            continue
        if partial := [axis for own, axis in match.axes.items() if match.tiles(own) is None]:
            return f"its tiles do not divide {partial[0].name}, and {scope.name} has no plain loops"
        if transfer_for(match, operand, copies) is None:
            way = "from" if operand is output else "to"
            return f"no intrinsic copies tiles with the strides of {name} {way} {scope.name}"
    return None if fits(match, {}, 1) else "its tiles are larger than their memories"


def transfer_for(
    match: Match, operand: Operand, copies: Sequence[TensorIntrin]
) -> TensorIntrin | None:
    if not operand.actual.variables:  # its copy has no loop to replace
        return None
    is_output = operand is match.operands[-1]
    scopes = ["global", operand.buffer.scope()][:: -1 if is_output else 1]
    for copy in copies:
        tile, wanted = copy.op.output(0), operand.pattern.tensor
        if (
            [x.scope() for x in copy.buffers] == scopes
            and (tile.dtype, tile.ndim) == (wanted.dtype, wanted.ndim)
            and all(
                a is b or isinstance(a, Var) for a, b in zip(tile.shape, wanted.shape, strict=True)
            )
            and _has_strides(operand.pattern, operand.actual, copy.buffers[is_output], match.axes)
        ):
            return copy
    return None


def fits(match: Match, block: dict[IterVar, int], threads: int) -> bool:
    """Whether the memories hold blocks of so many tiles, for so many virtual threads."""
    needs: dict[Memory, int] = {}
    for operand in match.operands:
        if isinstance(scope := operand.buffer.scope(), Memory):
            axes = (x for x in match.axes if x in operand.pattern.variables)
            extents = (
                integer(x.bounds.extent) or integer(match.axes[x].bounds.extent) for x in axes
            )
            size = math.prod(x or scope.capacity + 1 for x in extents)
            size *= math.prod(n for x, n in block.items() if x in operand.pattern.variables)
            size *= dtypes.itemsize(operand.pattern.type)
            needs[scope] = needs.get(scope, 0) + threads * (size + -size % scope.alignment)
    return all(size <= scope.capacity for scope, size in needs.items())
