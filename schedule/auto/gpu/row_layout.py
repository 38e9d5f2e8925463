"""How the threads of a block are mapped to the rows of a reduction, and to its iterations."""

import math
from dataclasses import dataclass

from te import dtypes
from te.arith.form import form_of
from te.ir.expr import IterVar, integer
from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.maps import innermost_dimension, long_axes
from te.schedule.auto.gpu.reducers import is_rectangular, may_regroup, may_reorder
from te.schedule.auto.pipeline import Access, StageInfo
from te.targets import gpus

# A thread takes about this many accesses of a long row before the row gets more threads.
_TURNS = 4
# Columns this short are not worth a barrier.
_SHORT_COLUMN = 32
_MOST_LANES = 8


@dataclass(frozen=True)
class Stream:
    """The order in memory of the largest operand of a reduction."""

    axis: IterVar | None  # neighbouring threads should differ in this
    lanes: int  # reduction iterations per vector access

    @property
    def is_along_rows(self) -> bool:
        return self.axis is not None and self.axis.reduces


@dataclass(frozen=True)
class RowLayout:
    along_rows: bool  # neighbouring threads share a row. Otherwise they have neighbouring rows.
    width: int  # threads for each row
    rows: int  # in a block

    @property
    def reduction_tag(self) -> str:
        return "threadIdx.x" if self.along_rows else "threadIdx.y"

    @property
    def row_tag(self) -> str:
        return "threadIdx.y" if self.along_rows and self.width > 1 else "threadIdx.x"


def stream_of(info: StageInfo) -> Stream:
    reads = info.operands
    reduce_axes = [axis for axis in info.reduce_axes if info.extents[axis] > 1]
    if not reads:
        return Stream(reduce_axes[-1] if reduce_axes else None, 1)
    main = max(reads, key=lambda read: math.prod(read.box(info.extents)))
    last = [index for index in main.indices if index.variables][-1:]
    # In a sliding window, both kinds of axis move the last index. The window is the shorter.
    axes = [
        a for a in (*long_axes(info), *reduce_axes) if any(a in index.variables for index in last)
    ]
    axis = max(axes, key=lambda a: (info.extents[a], a.reduces), default=None)
    is_plain = may_reorder(info.stage) and is_rectangular(info.stage)
    if axis is None or not (axis.reduces and is_plain):
        return Stream(axis, 1)
    return Stream(axis, min(_lanes(main, axis), device.power_at_most(info.iterations)))


def _lanes(read: Access, axis: IterVar) -> int:
    """How many successive values of `axis` are one aligned access."""
    if (dimension := innermost_dimension(read.tensor)) is None:
        return 1
    index, size = read.indices[dimension], read.tensor.shape[dimension]
    if (wrapped := index.expr()).op == "floormod" and wrapped.args[1] is size:  # fused axes
        index = form_of(wrapped.args[0])
    if index.slope(axis) != 1:
        return 1
    lanes = min(device.WIDEST_BYTES // dtypes.itemsize(read.tensor.dtype), _MOST_LANES)
    row = (integer(size) or 0) if dimension else 0  # a symbolic one is tested by the kernel
    return math.gcd(lanes, row, index.constant, *index.without(axis).terms.values())


def choose_layout(
    gpu: gpus.Properties, info: StageInfo, stream: Stream, columns: int = 1
) -> RowLayout:
    """`columns` is how many elements the kernel stores for each row."""
    rows, length = info.size, max(info.iterations, columns)
    if not may_regroup(info.stage):
        return RowLayout(False, 1, device.BLOCK_THREADS // 2)
    if stream.is_along_rows:
        runs = device.ceildiv(length, stream.lanes)
        most = device.BLOCK_THREADS if rows >= gpu.processors else gpus.MOST_THREADS
        width = max(device.power_at_most(runs / _TURNS), gpus.WARP_SIZE)
        width = min(width, most, device.power_at_least(runs))
        if not all(map(info.is_exact, info.reduce_axes)) and is_rectangular(info.stage):
            width = max(width, device.BLOCK_THREADS // 2)  # the rows may be far longer
        width = info.decide("row_threads", _powers(device.power_at_least(runs)), width)
        # Rows that span warps need barriers, so each gets a block of its own.
        height = 1 if width > gpus.WARP_SIZE else device.BLOCK_THREADS // 2 // width
        if width <= gpus.WARP_SIZE:
            height = info.decide("rows", _powers(min(rows, 512 // width)), min(height, rows))
        return RowLayout(True, width, min(height, rows))
    if length <= _SHORT_COLUMN or rows >= device.busy_threads(gpu):
        return RowLayout(False, 1, min(device.BLOCK_THREADS // 2, rows))
    # A full warp of rows coalesces best. Fewer make more blocks, and still read whole sectors.
    height = device.power_at_most(rows / gpu.processors)
    neighbours = rows if stream.axis is None else info.extents[stream.axis]
    height = min(max(height, device.SECTOR_BYTES // 4), gpus.WARP_SIZE, neighbours)
    wanted = max(device.busy_threads(gpu) / rows, device.BLOCK_THREADS / height)
    width = device.power_at_most(min(wanted, length / _TURNS, 2 * device.BLOCK_THREADS / height))
    widths = _powers(min(length, gpus.MOST_THREADS // height))
    return RowLayout(False, info.decide("column_threads", widths, width), height)


def _powers(most: int) -> list[int]:
    return [1 << n for n in range(min(most, gpus.MOST_THREADS).bit_length())]
