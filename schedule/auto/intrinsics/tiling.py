"""Tiles a stage to fit an intrinsic and its memories, and tensorizes it.

for each block of the result:                  in turns with a second, if memory holds both
    for each block of the reduction:
        copy the operands that the intrinsic cannot take as they lie
        for each tile of the block: the intrinsic
    copy the block out
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from te.external import TensorIntrin
from te.ir import walk
from te.ir.expr import IterVar, integer
from te.ir.memories import Memory
from te.schedule.auto.cpu.loops import arrange
from te.schedule.auto.gpu.threads import spread_over_grid
from te.schedule.auto.intrinsics.matches import Match, Operand, fits, transfer_for
from te.schedule.auto.matching import term_of
from te.schedule.loop_caches import through_casts
from te.schedule.relations import descendants
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage
from te.tensor import ComputeOp, Tensor
from te.threads import thread_axis


class _Pieces(NamedTuple):
    blocks: IterVar
    tiles: IterVar
    elements: IterVar


class Tiler:
    def __init__(self, schedule: Schedule, match: Match, copies: Sequence[TensorIntrin]) -> None:
        self.schedule, self.match, self.copies = schedule, match, copies
        self.spatial = [x for x in match.axes if not x.reduces]
        self.summed = match.intrinsic.op.reduce_axis
        self.output = match.operands[-1]
        self.has_memories = any(isinstance(x.buffer.scope(), Memory) for x in match.operands)
        self.block = dict.fromkeys(match.axes, 1)
        self.threads = 2 if self.has_memories and self._suits(self.block, 2) else 1
        while self.has_memories and self._grow():
            pass

    def _suits(self, block: dict[IterVar, int], threads: int) -> bool:
        size = math.prod(integer(x) or 1 for x in self.output.actual.tensor.shape)
        own = math.prod(block[x] * (integer(x.bounds.extent) or 1) for x in self.spatial)
        divides = all((self.match.tiles(x) or 1) % n == 0 for x, n in block.items())
        return divides and size % (own * threads) == 0 and fits(self.match, block, threads)

    def _grow(self) -> bool:
        """A block that is nearly square copies least. Its depth only saves calls."""
        for own in sorted(self.block, key=lambda x: (x.reduces, self.block[x])):
            for count in range(self.block[own] + 1, (self.match.tiles(own) or 0) + 1):
                if self._suits(self.block | {own: count}, self.threads):
                    self.block[own] = count
                    return True
        return False

    def _split(self, stage: Stage, own: IterVar, axis: IterVar) -> _Pieces:
        size = integer(own.bounds.extent)
        rest, elements = stage.split(axis, size) if size else stage.split(axis, nparts=1)
        return _Pieces(*stage.split(rest, self.block[own]), elements)

    def _tile(self, stage: Stage, positions: Sequence[int]) -> None:
        axes = [_compute_of(stage).axis[n] for n in positions]
        pieces = [self._split(stage, *x) for x in zip(self.spatial, axes, strict=True)]
        arrange(stage, [x[n] for n in range(3) for x in pieces])

    def run(self, root: Stage, is_gpu: bool) -> Stage:
        """Returns the stage that is left at the root."""
        schedule, match, count = self.schedule, self.match, len(self.spatial)
        op = _compute_of(root)
        positions = [
            next(n for n, x in enumerate(op.axis) if x is match.axes[y]) for y in self.spatial
        ]
        for cast in match.casts:
            cast.compute_inline()
        if op.formula.has_epilogue:
            root = schedule[schedule.cache_write(op.output(0), "global")]
        self._tile(stage := root, positions)
        if self.output.is_copied:
            scope = self.output.buffer.scope()
            stage = schedule[schedule.cache_write(root.origin_op.output(0), scope)]
            self._tile(root, positions)
            self._tensorize_copy(root, self.output)
        inner = stage.leaf_iter_vars
        inner = [x for x in inner if not x.reduces][len(op.axis) :]
        tiles, elements = inner[:count], inner[count:]
        steps = [x for x in op.reduce_axis if x not in {*match.axes.values()}]
        if match.intrinsic.update is None:  # it takes the whole reduction, with no loop around
            elements += [match.axes[x] for x in self.summed]
        else:
            terms = [self._split(stage, x, match.axes[x]) for x in self.summed]
            steps += [x.blocks for x in terms]
            tiles += [x.tiles for x in terms]
            elements += [x.elements for x in terms]
        arrange(stage, [*steps, *tiles, *elements])
        last = dict(zip((*self.spatial, *self.summed), elements, strict=True))
        copies = [(x, self._copy(stage, x, last)) for x in match.operands[:-1] if x.is_copied]
        stage.tensorize(elements[0], match.intrinsic)
        task = self._tasks(root, root.leaf_iter_vars[: len(op.axis)], is_gpu)
        if stage is not root:
            stage.compute_at(root, task)
        for operand, copy in copies:
            if self.has_memories or is_gpu:
                copy.compute_at(*((stage, steps[-1]) if steps else (root, task)))
                self._tensorize_copy(copy, operand)
            else:
                copy.parallel(copy.fuse(*_compute_of(copy).axis[: -self._rank(operand)]))
        return root

    def _copy(self, stage: Stage, operand: Operand, last: dict[IterVar, IterVar]) -> Stage:
        """In tiles, each of which is dense."""
        tensor: Tensor = operand.actual.tensor
        own = [last[x] for x in operand.pattern.args if isinstance(x, IterVar) and x in last]
        reads = walk.memory_nodes([through_casts(self.schedule, term_of(_compute_of(stage)))])
        moving = (
            descendants(stage.relations, [y for y in x.variables if isinstance(y, IterVar)])
            for x in reads
            if x.payload is tensor
        )
        used = next(x for x in moving if x & {*last.values()} == {*own})
        loops = [x for x in stage.leaf_iter_vars if x in used and x not in {*own}] + own
        reader = stage.origin_op.output(0)
        return self.schedule[
            self.schedule.cache_read(tensor, operand.buffer.scope(), [reader], loops)
        ]

    def _rank(self, operand: Operand) -> int:
        """The loops over one tile, which are the last of its copy."""
        return len(operand.pattern.variables & self.match.axes.keys())

    def _tensorize_copy(self, stage: Stage, operand: Operand) -> None:
        if (transfer := transfer_for(self.match, operand, self.copies)) is not None:
            loops, rank = stage.leaf_iter_vars, self._rank(operand)
            stage.tensorize(loops[-rank] if rank else stage.split(loops[-1], 1)[1], transfer)

    def _tasks(self, root: Stage, loops: Sequence[IterVar], is_gpu: bool) -> IterVar:
        task = root.fuse(*loops)
        if is_gpu:
            return spread_over_grid(root, task)
        if self.threads > 1:
            task = root.split(task, self.threads)[1]
            root.bind(task, thread_axis("vthread"))
        elif not self.has_memories:
            root.parallel(task)
        return task


def _compute_of(stage: Stage) -> ComputeOp:
    assert isinstance(stage.op, ComputeOp)
    return stage.op
