"""What inlining a stage costs, for both back ends: its value is recomputed at each read."""

from collections.abc import Sequence

from te.ir import walk
from te.ir.expr import Read
from te.schedule.auto.pipeline import Site, StageInfo, arithmetic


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

    def is_cheaper_than(self, storing_cost: float) -> bool:
        """`storing_cost` is that of storing one element and loading it again."""
        if self.loses_constant:
            return not self.cost and not self.reads
        return self.cost * (self.evaluations - self._size) <= storing_cost * self._size
