"""The operands of a contraction, and their tiles in shared memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from te import dtypes
from te.ir import walk
from te.ir.expr import Expr, Read, Var, integer
from te.ir.expr import read as make_read
from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.contractions import as_access, direct_reads
from te.schedule.auto.gpu.footprints import Footprint, footprint, own_spans, tile_shape
from te.schedule.auto.gpu.maps import innermost_dimension
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.reducers import reduction_of
from te.schedule.auto.pipeline import StageInfo
from te.schedule.stage import Stage
from te.tensor import ComputeOp, Tensor

# Of a stage that is computed while its tile is fetched, and so once for each block that needs it.
_MOST_FETCH_COST = 32


@dataclass(frozen=True)
class Operand:
    tensor: Tensor
    view: Stage | None  # the inlined stage through which the reduction reads it
    covered: Footprint
    aligned: bool  # the result's tiles start at multiples of their extents

    @property
    def itemsize(self) -> int:
        return dtypes.itemsize(self.tensor.dtype)

    @property
    def axes(self) -> frozenset[Var]:
        return frozenset().union(*(span.axes for span in self.covered))

    def shape(self, tile: Mapping[Var, int]) -> list[int]:
        return tile_shape(self.tensor, self.covered, tile, self.aligned)

    def lanes(self, tile: Mapping[Var, int]) -> int:
        """How many elements one aligned access can fetch."""
        dimension = innermost_dimension(self.tensor) or 0
        span, size = self.covered[dimension], self.tensor.shape[dimension]
        if sum(tile.get(axis, 1) > 1 for axis in span.axes) > 1:  # windows start anywhere
            return 1
        steps = (c * tile.get(x, 1) if isinstance(x, Var) else c for x, c in span.low.terms.items())
        widest = device.WIDEST_BYTES // self.itemsize
        length = self.shape(tile)[dimension]
        return math.gcd(widest, length, integer(size) or 0, span.low.constant, *steps)

    def traffic(self, tile: Mapping[Var, int]) -> float:
        """The bytes that fetching a tile moves, which are whole sectors."""
        shape, run = self.shape(tile), 1
        for extent, size in zip(reversed(shape), reversed(self.tensor.shape), strict=True):
            run *= extent
            if extent != integer(size):
                break
        sectors = device.ceildiv(run * self.itemsize, device.SECTOR_BYTES)
        return math.prod(shape) / run * sectors * device.SECTOR_BYTES


def shared_operands(planner: Planner, info: StageInfo) -> list[Operand]:
    """The operands of which a tile of the result needs a box of fixed size.

    The others are left to the cache: a gather, or a tensor that is read in two ways, as in `A @ A`.
    """
    reads, spans = direct_reads(info), own_spans([*info.axes, *info.reduce_axes])
    first = walk.memory_nodes(reduction_of(info.stage).initial)
    read_before = {expr.tensor for expr in first if isinstance(expr, Read)}
    found = []
    for tensor in dict.fromkeys(read.tensor for read in reads if read.tensor not in read_before):
        uses = [read for read in reads if read.tensor is tensor]
        # Through a view, the tile is still fetched in memory order.
        _, shown, view = through_views(planner, uses[0])
        for each, reader in ([shown], view), (uses, None):
            covered = footprint([(as_access(read, info.stage), spans) for read in each])
            if covered and len(each) == len(uses):
                divides = any(atom.op == "floordiv" for x in covered for atom in x.low.terms)
                aligned = divides and planner.is_whole(info.stage)
                found.append(Operand(each[0].tensor, reader, covered, aligned))
                break
    return [operand for operand in found if not operand.axes.isdisjoint(info.reduce_axes)]


def through_views(planner: Planner, read: Read) -> tuple[list[str], Read, Stage | None]:
    """Follows a read through inlined stages that only move and convert elements.

    Returns the dtypes that are converted to, the last read, and the stage that has it.
    """
    casts: list[str] = []
    view = None
    while (stage := planner.schedule[read.tensor]).is_inlined and planner.is_used_once(stage):
        assert isinstance(stage.op, ComputeOp)
        value = stage.op.formula.values[read.tensor.value_index]
        shown = value.args[0] if value.op == "cast" else value
        if not isinstance(shown, Read) or any(index.reads_memory for index in shown.args):
            break
        casts += [value.type] * (shown is not value)
        indices: dict[Var, Expr] = dict(zip(stage.op.axis, read.args, strict=True))
        read, view = (
            make_read(shown.tensor, [walk.substitute(x, indices) for x in shown.args]),
            stage,
        )
    return casts, read, view


def inline_into_fetch(planner: Planner, info: StageInfo, tensor: Tensor) -> None:
    """Inlines a cheap operand, such as a padded one, now that a block reads each element once."""
    reads = [
        read for read in info.reads if planner.schedule[read.tensor] is planner.schedule[tensor]
    ]
    producer = planner.pipeline.producer(reads[0]) if reads else None
    if (
        producer is not None
        and not (producer.reduce_axes or producer.is_relaid)
        and len(producer.consumers) == 1
        and planner.can_join(producer, info)
        and producer.element_cost <= _MOST_FETCH_COST
        and all(read.in_reduction and read.tensor is tensor for read in reads)
        # A reduction would lose the reader that it can share a kernel with.
        and not any(x.reduce_axes and x.size < producer.size for x in planner.producers(producer))
    ):
        planner.inline(producer)
