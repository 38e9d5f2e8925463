"""How accesses move through memory as a stage's axes advance."""

import math
from collections.abc import Mapping, Sequence

from te.arith.form import form_of
from te.ir import walk
from te.ir.expr import IterVar, integer
from te.schedule.auto.pipeline import Access, StageInfo
from te.tensor import Tensor

# For the tensors whose dimensions are stored in another order than declared: that order.
Orders = Mapping[Tensor, Sequence[int]]


def order_of(tensor: Tensor, orders: Orders) -> Sequence[int]:
    return orders.get(tensor) or range(tensor.ndim)


def stride(read: Access, axis: IterVar, orders: Orders) -> float:
    """The step in elements. It is infinite if it is not a constant."""
    shape, total, step = read.shape, 0.0, 1
    for dimension in reversed(order_of(read.tensor, orders)):
        slope = read.indices[dimension].slope(axis)
        if slope is None:
            return math.inf
        total += slope * step
        step *= shape[dimension]
    return total


def are_contiguous(reads: Sequence[Access], outer: IterVar, inner: IterVar, orders: Orders) -> bool:
    """Whether every read sees the two axes as one long one, or sees neither."""
    length = integer(inner.bounds.extent)
    if length is None:  # the division that undoes a symbolic fusion does not always cancel
        return False
    for read in reads:
        if not read.uses(outer) and not read.uses(inner):
            continue
        steps = stride(read, outer, orders), stride(read, inner, orders)
        found = read.dimension_of(inner)
        if found is None or read.guarded or math.isinf(steps[0]):
            return False
        if integer(read.sizes[found[0]]) != length or steps[0] != steps[1] * length:
            return False
    return True


def trailing_run(
    info: StageInfo, axes: Sequence[IterVar], reads: Sequence[Access], orders: Orders
) -> list[IterVar]:
    """The longest suffix of `axes` that is contiguous in all these reads."""
    run = list(axes[-1:])
    for axis in reversed(axes[:-1]):
        if axis in info.chosen_by or not are_contiguous(reads, axis, run[0], orders):
            break
        run.insert(0, axis)
    return run


def flat_count(info: StageInfo) -> int:
    """How many of the last axes each read either ignores or has as its own last dimensions.

    Unlike `trailing_run`, this compares no strides, so it holds for symbolic sizes.
    """

    def is_flat(read: Access, count: int) -> bool:
        axes = info.axes[-count:]
        if not any(map(read.uses, axes)):
            return True
        if read.tensor.ndim < count or any(x.variables & {*axes} for x in read.indices[:-count]):
            return False
        own = map(form_of, [*axes, *info.tensor.shape[-count:]])
        theirs = [*read.indices[-count:], *map(form_of, read.tensor.shape[-count:])]
        return not read.guarded and all(
            (a - b).value == 0 for a, b in zip(own, theirs, strict=True)
        )

    counts = range(len(info.axes), 0, -1)
    return next((n for n in counts if all(is_flat(read, n) for read in info.reads)), 0)


def long_axes(info: StageInfo, axes: Sequence[IterVar]) -> list[IterVar]:
    return [axis for axis in axes if info.extents[axis] > 1]


def period(read: Access, axis: IterVar) -> int:
    """The `n` of a read that moves with `axis // n` along its last dimension. Otherwise 0."""
    if not read.indices or any(axis in index.variables for index in read.indices[:-1]):
        return 0
    users = [x for x in walk.postorder([read.indices[-1].expr()]) if any(y is axis for y in x.args)]
    return integer(users[0].args[1]) or 0 if [x.op for x in users] == ["floordiv"] else 0
