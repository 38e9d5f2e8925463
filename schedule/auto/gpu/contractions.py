"""Recognizes reductions whose operands are each reused along an axis that the other moves with.

That is a matrix product, a convolution, a min-plus product, a table of distances and so on.
"""

from dataclasses import dataclass

from te.arith.facts import Facts
from te.arith.simplify import simple_form
from te.ir import walk
from te.ir.expr import IterVar, Read, Var, integer
from te.schedule.auto.gpu.maps import long_axes
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.reducers import is_rectangular, may_reorder, reduction_of
from te.schedule.auto.pipeline import Access, StageInfo, guess
from te.schedule.stage import Stage

# In a shorter reduction, writing the result takes longer than computing it.
_FEWEST_ITERATIONS = 4
_SMALLEST_GROUP = 4


@dataclass(frozen=True)
class Contraction:
    """The other spatial axes are a batch."""

    info: StageInfo
    rows: list[IterVar]
    columns: list[IterVar]  # the later axes of the result
    groups: dict[Var, int]  # axes along which an operand changes only after so many steps


def direct_reads(info: StageInfo) -> list[Read]:
    """The reads in the reduction's body as written. Some may be of inlined stages."""
    reduction = reduction_of(info.stage)
    nodes = walk.memory_nodes([*reduction.sources, reduction.where])
    return [expr for expr in nodes if isinstance(expr, Read)]


def as_access(read: Read, reader: Stage) -> Access:
    indices = tuple(simple_form(index, Facts()) for index in read.args)
    return Access(
        read.tensor,
        read.tensor.shape,
        list(map(guess, read.tensor.shape)),
        indices,
        reader,
        in_reduction=True,
        guarded=False,
    )


def group_size(read: Access, axis: Var) -> int | None:
    """For how many successive values of `axis` the read stays in place, if it has `axis // n`."""
    atoms = [atom for index in read.indices for atom in index.terms if axis in atom.variables]
    if len(atoms) == 1 and atoms[0].op == "floordiv" and atoms[0].args[0] is axis:
        return integer(atoms[0].args[1])
    return None


def find_contraction(info: StageInfo) -> Contraction | None:
    if (
        not info.reduce_axes
        or info.iterations < _FEWEST_ITERATIONS
        or not is_rectangular(info.stage)
    ):
        return None
    if len(info.reduce_axes) > 1 and not may_reorder(info.stage):
        return None
    axes = long_axes(info)
    reads = (as_access(read, info.stage) for read in direct_reads(info))
    moving = [read for read in reads if any(map(read.uses, info.reduce_axes))]
    moved = {
        frozenset(a for a in axes if x.uses(a) and (group_size(x, a) or 1) < _SMALLEST_GROUP): None
        for x in moving
    }
    for first in moved:
        for second in moved:
            rows = [axis for axis in axes if axis in first - second]
            columns = [axis for axis in axes if axis in second - first]
            last = next((axis for axis in reversed(axes) if axis in first ^ second), None)
            if rows and columns and last is columns[-1]:
                sizes = ((axis, group_size(read, axis)) for read in moving for axis in axes)
                groups: dict[Var, int] = {a: n for a, n in sizes if n and n >= _SMALLEST_GROUP}
                return Contraction(info, rows, columns, groups)
    return None


def contraction_under(planner: Planner, root: StageInfo) -> Contraction | None:
    """The contraction that `root` is, or of which it is the only reader, element by element."""
    if root.reduce_axes:
        return find_contraction(root)
    for info in planner.producers(root):
        if is_read_in_place(planner, info, root) and (found := find_contraction(info)):
            return found
    return None


def is_read_in_place(planner: Planner, info: StageInfo, root: StageInfo) -> bool:
    """Whether the stage has the shape of `root`, which alone reads it, and at its own indices."""
    if len(info.consumers) > 1 or info.consumers[0] is not root or not planner.can_join(info, root):
        return False
    return len(info.axes) == len(root.axes) and all(
        ours.bounds.extent is theirs.bounds.extent
        and (index.expr() is ours or integer(ours.bounds.extent) == 1)
        for read in planner.reads_of(info, root)
        for ours, theirs, index in zip(root.axes, info.axes, read.indices, strict=True)
    )
