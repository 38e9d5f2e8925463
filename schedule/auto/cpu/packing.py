"""Copies of a reduction's operands, in the order in which its inner loops read them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from te.schedule.auto.cpu.loops import Block, fuse
from te.schedule.auto.cpu.machine import WIDEST_STRIDE, Machine
from te.schedule.auto.cpu.strides import stride
from te.schedule.auto.cpu.terms import NIBBLES_OF_A_WORD
from te.schedule.auto.pipeline import Access, Pipeline, StageInfo


@dataclass(frozen=True)
class Packing:
    order: tuple[int, ...]  # of the dimensions
    # If not 0, the last of them is cut into panels this wide, each of which holds all of the
    # `depth` dimensions before it.
    width: int = 0
    depth: int = 0
    streams: int = 1  # consecutive rows of a panel lie in so many separate regions, by turns
    group: int = 1  # so many consecutive rows of a panel are interleaved, lane by lane
    dtype: str | None = None

    @property
    def digits(self) -> int:
        """The axes after that of the lanes."""
        return (self.group > 1) + (self.group == NIBBLES_OF_A_WORD)

    def layout(self, *indices: Any) -> list[Any]:
        ordered = [indices[n] for n in self.order]
        if not self.width:
            return ordered
        *rest, last = ordered
        if self.streams > 1:
            rest = [rest[-1] % self.streams, *rest[:-1], rest[-1] // self.streams]
        cut, digits = len(rest) - self.depth, []
        if self.group > 1:
            k, rest[-1] = rest[-1], rest[-1] // self.group
            # Of nibbles, the first four are the low halves of the word's bytes.
            digits = [k % 4, k // 4 % 2] if self.digits == 2 else [k % self.group]
        return [*rest[:cut], last // self.width, *rest[cut:], last % self.width, *digits]


def packing_cycles(
    info: StageInfo, read: Access, packing: Packing, pipeline: Pipeline, machine: Machine
) -> float:
    if pipeline.is_constant(read.tensor):
        return 0
    transposes = packing.order[-1] != read.tensor.ndim - 1
    cost = machine.copy(info.itemsize, transposes)
    if is_absorbed(read, pipeline):
        producer = pipeline.producer(read)
        assert producer is not None
        is_padding = any(x.guarded for x in producer.reads)
        lane = producer.axes[packing.order[-1]]
        is_strided = any(abs(stride(x, lane, {})) > WIDEST_STRIDE for x in producer.reads)
        gathers = is_padding and packing.width and is_strided
        cost += machine.gather_cycles if gathers else -machine.copy(info.itemsize, False)
    return math.prod(read.box(info.extents) if info.in_scan else read.shape) * cost / info.steps


def is_absorbed(read: Access, pipeline: Pipeline) -> bool:
    """Whether the operand is a stage that can be computed straight into its packed copy."""
    producer = pipeline.producer(read)
    if producer is None or producer.pinned or producer.op.reduce_axis or producer.chosen_by:
        return False
    (consumer, *others) = producer.consumers
    own = [x for x in consumer.reads if x.tensor.op is read.tensor.op]
    return not others and len(own) == 1


@dataclass(frozen=True)
class Panels:
    """The inner loops of a copy into panels."""

    packing: Packing
    transposes: bool
    lanes: int
    cost: float  # of one vector
    is_exact: bool  # whether the extents of its depth are constants

    def cycles(self, extents: Sequence[int]) -> float:
        return math.prod(extents) / self.lanes * self.cost

    def apply(self, block: Block) -> None:
        stage, loops = block.stage, block.take(range(len(block.loops)))
        if self.packing.digits:
            return block.unroll(*loops[-self.packing.digits :])
        cut = len(loops) - self.packing.depth - 2
        panel, *depth, lane = loops[cut:]
        if self.transposes:
            rows = fuse(stage, depth) if self.is_exact else depth[-1] if depth else None
            tiles, row = block.split(rows, min(self.lanes, 8))
            block.arrange(panel, *depth[: 0 if self.is_exact else -1], tiles, row, lane)
            block.unroll(row)
        elif depth:
            # A few rows at a time, so that the reads are sequential.
            rows, row = block.split(depth[-1], 8)
            block.arrange(*depth[:-1], rows, panel, row, lane)
        return block.vectorize(lane)

    def apply_alone(self, block: Block, parallel: bool) -> None:
        """For a copy at the root, whose tasks are its outer loops."""
        self.apply(block)
        inner = self.packing.depth + 1 + self.packing.digits
        outer = block.stage.leaf_iter_vars[: len(block.loops) - inner]
        if parallel and (task := fuse(block.stage, outer)) is not None:
            block.stage.parallel(task)


def plan_panels(info: StageInfo, packing: Packing, machine: Machine) -> Panels:
    last, lanes = info.axes[packing.order[-1]], machine.lanes(info.itemsize)
    transposes = any(abs(stride(read, last, {})) > WIDEST_STRIDE for read in info.reads)
    cost = lanes * machine.copy(info.itemsize, transposes)
    cost += info.element_cost / machine.arithmetic_ports
    depth = (info.axes[n] for n in packing.order[-1 - packing.depth : -1])
    return Panels(packing, transposes, lanes, cost, all(map(info.is_exact, depth)))
