"""Brings the operands of a product to shared memory in aligned runs of 16 bytes.

One that has no such runs, as an image with its channels first, is laid out anew by a kernel before.
"""

import math
from collections.abc import Sequence

from te import dtypes
from te.ir.expr import IterVar, Read, integer
from te.ir.expr import read as element
from te.ir.layouts import swizzle_bytes
from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.contractions import as_access
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.tensor_cores.products import Product
from te.schedule.auto.pipeline import Access, StageInfo
from te.schedule.loop_caches import through_casts
from te.schedule.stage import Stage
from te.tensor import ComputeOp, Operation, topological

# With so many uses of each element, a pass over an operand costs less than loading it piecemeal.
_ENOUGH_USES = 128


def stored_access(info: StageInfo, read: Read) -> Access:
    """What `read` comes to through inlined stages: the largest tensor that moves with it alone."""
    own = as_access(read, info.stage)
    others = [axis for axis in info.extents if not own.uses(axis)]
    found = [x for x in info.operands if not any(map(x.uses, others))]
    return max(found, key=lambda x: sum(map(x.uses, info.extents)), default=own)


def contiguous_axes(info: StageInfo, access: Access) -> list[IterVar]:
    """Those that move the access along its last dimension. With just one, it has aligned runs."""
    last = max((n for n, size in enumerate(access.sizes) if integer(size) != 1), default=0)
    axes = (x for x in (*info.axes, *info.reduce_axes) if info.extents[x] > 1)
    return [x for x in axes if access.indices and x in access.indices[last].variables]


def runs_along_terms(info: StageInfo, read: Read, own: Sequence[IterVar]) -> bool:
    return own[-1] not in {*contiguous_axes(info, stored_access(info, read))}


def _run_length(info: StageInfo, access: Access, axes: Sequence[IterVar]) -> int | None:
    """How many elements follow each other along these fused axes. None if sizes decide."""
    length = 1
    dimensions = [
        pair for pair in zip(access.indices, access.sizes, strict=True) if integer(pair[1]) != 1
    ]
    for axis, (index, size) in zip(reversed(axes), reversed(dimensions), strict=False):
        others = (
            x for x in (*info.axes, *info.reduce_axes) if x is not axis and info.extents[x] > 1
        )
        slopes = (index.slope(x) for x in others if x in index.variables)
        if index.slope(axis) != 1 or any(x is None or x < info.extents[axis] for x in slopes):
            break
        if integer(size) is None:
            return None
        length *= int(size)
        if int(size) != info.extents[axis]:
            break
    return length


def relay_operands(planner: Planner, product: Product) -> bool:
    """Returns whether it has added a stage."""
    info, schedule, changed = product.info, planner.schedule, False
    chunk, last = device.WIDEST_BYTES // product.factors.itemsize, product.terms[-1]
    tensors = [read.tensor for read, _ in product.sides]
    for n, (read, own) in enumerate(product.sides):
        access, direct = stored_access(info, read), as_access(read, info.stage)
        # ldmatrix transposes 16 bits only.
        ways = [product.terms, own] if product.factors.itemsize == 2 else [product.terms]
        lengths = [_run_length(info, access, axes) for axes in ways]
        if any(x is None or x % chunk == 0 for x in lengths) or (n and tensors[0] is tensors[1]):
            continue
        axis = own[-1] if len(own) == len(product.terms) == 1 and lengths[1:] > [1] else last
        place = direct.dimension_of(axis)
        is_whole = len(product.terms) == 1 or info.extents[last] % chunk == 0
        if place is None or place[1] != 1 or not is_whole:
            continue
        if sum(x in direct.indices[place[0]].variables for x in (*own, *product.terms)) > 1:
            continue
        size = math.prod(direct.shape)
        pays = (
            planner.pipeline.is_constant(read.tensor)
            or info.size * info.iterations >= _ENOUGH_USES * size
        )
        if not info.decide.whether(f"relay_{n}", pays):
            continue
        copy = schedule[schedule.cache_read(read.tensor, "global", _readers(planner, info, read))]
        if (moved := place[0]) != read.tensor.ndim - 1:
            copy.transform_layout(lambda *x, n=moved: [*x[:n], *x[n + 1 :], x[n]])
        if read.tensor.ndim > 1 and (integer(read.tensor.shape[moved]) or 1) % chunk:
            copy.storage_align(copy.storage_axes[-2], chunk, 0)
        changed = True
    return changed


def _casts(planner: Planner, stage: Stage) -> list[Stage]:
    """The stages on the way from the narrow operands to `stage`."""

    def widening(reader: Stage) -> list[Stage]:
        reads = (
            element(x, x.op.axis) for x in reader.op.input_tensors if isinstance(x.op, ComputeOp)
        )
        return [
            planner.schedule[x.tensor] for x in reads if through_casts(planner.schedule, x) is not x
        ]

    return topological(widening(stage), widening)


def _readers(planner: Planner, info: StageInfo, read: Read) -> list[Operation]:
    stages = info.stage, *_casts(planner, info.stage)
    return [x.origin_op for x in stages if read.tensor in x.op.input_tensors]


def fetch(sums: Stage, read: Read, loops: Sequence[IterVar]) -> Stage:
    """A shared copy with a dimension for each of `loops`."""
    schedule = sums._schedule
    copy: Stage = schedule[
        schedule.cache_read(read.tensor, "shared", [sums.origin_op], list(loops))
    ]
    return copy


def avoid_conflicts(tile: Stage, columns: int) -> None:
    """`columns` is the extent of its last dimension. Rows of 16 bytes need nothing."""
    if swizzle_bytes(columns * dtypes.itemsize(tile.op.output(0).dtype)):
        tile.swizzle()
