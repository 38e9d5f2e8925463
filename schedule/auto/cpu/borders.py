"""Strided windows over padded images, such as depthwise convolutions and pools.

They do so little for each pixel that a padded copy takes as long as they do. If one tile holds a
whole row, the padding's tests along the row are constants, and no copy is needed.
"""

from collections.abc import Sequence, Set

from te.ir.expr import Read, Var
from te.ir.stmt import WIDEST_VECTOR
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.pipeline import Access, Site, StageInfo, arithmetic

_WINDOW_SIZES = range(5, 10)
_MOST_READS = 2.5  # per pixel
_MOST_ARITHMETIC = 10  # four comparisons, their conjunction and a select


def folds_into_window(
    info: StageInfo, reads: Sequence[Read], sites: Sequence[Site], machine: Machine
) -> bool:
    """Whether the stage is padding, and its one reader such a window."""
    values = info.op.formula.values
    if len(sites) != 1 or len(reads) != 1 or values[0].args[1:2] != (reads[0],):
        return False
    site, host = sites[0], sites[0].host
    return (
        site.in_reduction
        and not (info.is_constant or info.in_scan or host.in_scan)
        and arithmetic(values) <= _MOST_ARITHMETIC
        and site.evaluations <= _MOST_READS * info.size
        and bool(host.axes and site.indices)
        and _holds_row(host, site.indices[-1].variables, machine)
    )


def has_border(info: StageInfo, read: Access, machine: Machine) -> bool:
    """Whether the stage is such a window, and `read` is through inlined padding."""
    is_padded = read.guarded and bool(read.indices)
    return is_padded and _holds_row(info, read.indices[-1].variables, machine)


def _holds_row(info: StageInfo, column: Set[Var], machine: Machine) -> bool:
    """Whether one tile of whole vectors can cover a row. `column` has the axes of a read's column.

    Masked loads of other types than float32 cost more than the copy.
    """
    axis = info.axes[-1]
    length, lanes = info.extents[axis], machine.lanes(info.itemsize)
    return (
        info.tensor.dtype == "float32"
        and axis in column
        and not column.isdisjoint(info.reduce_axes)
        and all(map(info.is_exact, (axis, *info.reduce_axes)))
        and info.iterations in _WINDOW_SIZES
        and length % lanes == 0
        and 2 * lanes <= length <= min(WIDEST_VECTOR, 8 * lanes)
    )
