"""All that the cost model knows of a CPU. Costs are in cycles of one core.

The vectors, the caches and the threads are read from the target. The rest is fixed for each family,
so that no schedule depends on a noisy measurement. `python -m benchmarks.calibration` measures it.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from te.targets.hardware import Processor
from te.targets.target import Target

WIDEST_STRIDE = 4  # up to which the back end loads a run and shuffles it, and does not gather


class LineCycles(NamedTuple):
    """What a loop loses for each cache line, if it takes lines that are far apart."""

    near: float  # they fit the first cache
    conflicting: float  # they would, but compete for a few of its sets
    far: float  # they come from memory, where no prefetcher foresees them


@dataclass(frozen=True, kw_only=True)
class Machine:
    vector_bytes: int
    registers: int
    caches: tuple[int, int, int] = (32 << 10, 512 << 10, 8 << 20)
    threads: int = 1
    processor: Processor | None = None  # for its dot-product instructions
    # From the makers' manuals.
    address_registers: int
    line_bytes: int = 64
    page_bytes: int = 4096
    loop_operations: int = 160  # of a loop that is no burden to the front end
    prefetch_streams: int = 16
    # Measured. A port takes one vector, or one scalar, in a cycle.
    arithmetic_ports: float
    load_ports: float
    store_ports: float
    shuffle_ports: float
    scalar_ports: float
    latency: float  # of a multiply-add
    gather_cycles: float  # for each lane
    branch_miss: float
    bandwidths: tuple[float, float, float, float]  # bytes a cycle, of each cache and of memory
    line_cycles: LineCycles
    wake_cycles: float  # to start the threads and wait for them
    handover_cycles: float  # the same, from one step of a scan to the next

    @staticmethod
    def of(target: Target) -> "Machine":
        family = AVX512 if target.vector_bytes == 64 else AVX2 if target.processor.is_x86 else NEON
        return replace(
            family,
            vector_bytes=target.vector_bytes,
            registers=target.vector_registers,
            caches=target.cache_bytes,
            threads=target.num_cores,
            processor=target.processor,
        )

    def lanes(self, itemsize: int) -> int:
        """Narrower types are mostly widened to 32 bits for their arithmetic."""
        return self.vector_bytes // max(itemsize, 4)

    @property
    def accumulators(self) -> int:
        """The most that a tile has. With more, LLVM spills them for the operands."""
        return self.registers * 3 // 4

    @property
    def drain(self) -> float:
        """From the first load of a short loop to its last store."""
        return 3 * self.latency

    @property
    def stage_cycles(self) -> float:
        """To enter a loop nest, each level of which ends in a branch that is missed."""
        return 4 * (self.branch_miss + self.latency)

    @property
    def task_cycles(self) -> float:
        """Of a task that is well worth another thread."""
        return 3 * self.wake_cycles

    def step(self, operations: float, loads: float, waits: bool = True) -> float:
        """One iteration of a loop that updates accumulators."""
        ports = operations / self.arithmetic_ports, loads / self.load_ports
        return overlapped(*ports, self.latency * waits)

    def loads(self, stride: float, lanes: int) -> float:
        """How many plain loads take as long as that of one vector with this stride."""
        if stride <= 1:
            return 1
        if stride <= WIDEST_STRIDE:
            return stride * (1 + self.load_ports / self.shuffle_ports)
        return lanes * self.gather_cycles * self.load_ports

    def copy(self, itemsize: int, transposes: bool) -> float:
        """Of one element, into the first cache."""
        lanes = self.lanes(itemsize)
        shuffles = math.log2(lanes) / self.shuffle_ports * transposes
        moves = 1 / self.load_ports + 1 / self.store_ports + shuffles
        return moves / lanes + itemsize / self.bandwidths[1]

    def conflicts(self, stride_bytes: float) -> bool:
        """Whether lines this far apart fall into a few sets. A way of the first cache is a page."""
        return bool(stride_bytes) and stride_bytes % (self.page_bytes // 4) == 0

    def byte_cost(self, working_set: float) -> float:
        """The cycles to move one byte of a working set of this size."""
        return _byte_cost(self.caches, self.bandwidths, working_set)


def overlapped(*cycles: float) -> float:
    """The time of units that work at once. If all are near their limits, they stall."""
    return math.sqrt(math.hypot(*[x * x for x in cycles]))


@functools.lru_cache(maxsize=4096)
def _byte_cost(caches: tuple[int, ...], bandwidths: tuple[float, ...], working_set: float) -> float:
    cost = 1 / bandwidths[0]
    for size, near, far in zip(caches, bandwidths, bandwidths[1:], strict=False):
        # A cache starts to miss when it is half full.
        missing = min(max(math.log2(max(working_set, 1) / size) + 1, 0) / 1.5, 1)
        cost += missing * (1 / far - 1 / near)
    return cost


# Measured on an AMD Zen 3, and rounded.
AVX2 = Machine(
    vector_bytes=32, registers=16, address_registers=16,
    arithmetic_ports=2, load_ports=2, store_ports=1, shuffle_ports=1.25, scalar_ports=4,
    latency=4, gather_cycles=1.25, branch_miss=20,
    bandwidths=(64, 32, 20, 7), line_cycles=LineCycles(0.25, 3.5, 20),
    wake_cycles=10_000, handover_cycles=2_500,
)  # fmt: skip
# These two are not measured. They have the published figures of Intel's Ice Lake server cores and
# of Arm's Neoverse V1, and otherwise those above.
AVX512 = replace(
    AVX2, vector_bytes=64, registers=32, shuffle_ports=1, gather_cycles=1,
    bandwidths=(128, 48, 8, 4), line_cycles=LineCycles(0.25, 3.5, 25),
)  # fmt: skip
NEON = replace(
    AVX2, vector_bytes=16, registers=32, address_registers=31,
    arithmetic_ports=4, load_ports=3, store_ports=2, shuffle_ports=4, branch_miss=11,
    bandwidths=(48, 32, 12, 8),
)  # fmt: skip
