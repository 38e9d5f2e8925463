"""What inlining a stage costs, for both back ends: its value is recomputed at each read."""

import math
from collections.abc import Sequence

from te import dtypes
from te.ir import walk
from te.ir.expr import Read
from te.schedule.auto.pipeline import Site, StageInfo, arithmetic
from te.tensor import ComputeOp, Tensor

_MOST_WIDENING = 16  # operations: enough for a zero point, a scale and the index of their block


class Recomputation:
    def __init__(self, info: StageInfo, sites: Sequence[Site], read_cost: float) -> None:
        """`read_cost` is that of each read but the first, which replaces the load of the result."""
        values = info.op.formula.values
        self.reads = [expr for expr in walk.memory_nodes(values) if isinstance(expr, Read)]
        self.cost = arithmetic(values) + read_cost * max(len(self.reads) - 1, 0)
        self.evaluations = sum(site.evaluations for site in sites)
        self._size = info.size * info.steps
        # Inlining would move its work from build time to each call.
        self.loses_constant = info.is_constant and not all(x.host.is_constant for x in sites)
        # Stored, it would undo what narrow weights save.
        self.expands_weights = self.loses_constant and _widens(info.tensor, _MOST_WIDENING)

    def is_cheaper_than(self, storing_cost: float) -> bool:
        """`storing_cost` is that of storing one element and loading it again."""
        if self.loses_constant:
            return self.expands_weights or (not self.cost and not self.reads)
        return self.cost * (self.evaluations - self._size) <= storing_cost * self._size


def _widens(tensor: Tensor, operations: float, bits: int = 0) -> bool:
    """Whether so many operations make it of as many narrower elements."""
    op, own = tensor.op, dtypes.BITS[tensor.dtype]
    if own < bits:
        return tensor.dtype != "bool"
    if not isinstance(op, ComputeOp) or op.formula.reduction is not None or tensor.ndim < 2:
        return False
    left, size = operations - max(arithmetic(op.formula.values), 1), _count(tensor)
    return left >= 0 and any(
        _count(x) == size and _widens(x, left, bits or own) for x in op.input_tensors
    )


def _count(tensor: Tensor) -> int:
    return math.prod(map(int, tensor.shape))
