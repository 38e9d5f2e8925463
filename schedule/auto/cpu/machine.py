"""What the cost model knows of a CPU. Costs are in cycles of one core."""

import functools
import math
from dataclasses import dataclass

from te.targets.target import Target

CACHE_LINE = 64
# Bytes a cycle that a core gets from each cache, and from memory.
_BANDWIDTHS = (128, 32, 12, 6)


@dataclass(frozen=True)
class Machine:
    vector_bytes: int
    registers: int
    caches: tuple[int, int, int]
    threads: int

    @staticmethod
    def of(target: Target) -> "Machine":
        return Machine(
            target.vector_bytes, target.vector_registers, target.cache_bytes, target.num_cores
        )

    def lanes(self, itemsize: int) -> int:
        """Narrower types are mostly widened to 32 bits for their arithmetic."""
        return self.vector_bytes // max(itemsize, 4)

    def byte_cost(self, working_set: float) -> float:
        """The cycles to move one byte of a working set of this size."""
        return _byte_cost(self.caches, working_set)


@functools.lru_cache(maxsize=4096)
def _byte_cost(caches: tuple[int, int, int], working_set: float) -> float:
    cost = 1 / _BANDWIDTHS[0]
    for size, near, far in zip(caches, _BANDWIDTHS, _BANDWIDTHS[1:], strict=False):
        # A cache starts to miss when it is half full.
        missing = min(max(math.log2(max(working_set, 1) / size) + 1, 0) / 1.5, 1)
        cost += missing * (1 / far - 1 / near)
    return cost
