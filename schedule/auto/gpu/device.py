"""What holds for every GPU, and estimates for the one that a schedule is made for."""

from te.targets import gpus
from te.targets.gpus import Properties

BLOCK_THREADS = 256
WIDEST_BYTES = 16  # of one access
SECTOR_BYTES = 32  # the least that a read of global memory moves
# This many warps on a multiprocessor hide the latency of memory.
_STREAMING_WARPS = 16
_BUSY_WARPS = 8  # likewise, if they have tiles in registers
# A multiprocessor holds few blocks, so it cannot be filled with blocks of one or two warps.
_SMALL_BLOCK_COST = 0.4
# Reading a word of global memory takes as long as this many instructions of a thread.
MEMORY_COST = 24
# Every GPU has this much, and several such blocks fit a multiprocessor.
SHARED_BYTES = gpus.MOST_STATIC_SHARED_BYTES


def busy_threads(gpu: Properties) -> int:
    """How many threads it takes to hide the latency of memory on the whole GPU."""
    return gpu.processors * _STREAMING_WARPS * gpus.WARP_SIZE


def time_of_grid(gpu: Properties, blocks: int, warps: int, cost: float) -> float:
    """The estimated time of a grid whose blocks each have this many warps and this cost."""
    # The last wave leaves half the multiprocessors idle, on average over the sizes.
    turns = max(blocks / gpu.processors + 0.5, 1)
    busy = min(max(blocks / gpu.processors, 1) * warps / _BUSY_WARPS, 1)
    return turns * cost / busy * (1 + _SMALL_BLOCK_COST / warps)


def ceildiv(a: int, b: int) -> int:
    return -(-a // b)


def power_at_least(number: float) -> int:
    """The smallest power of two that is at least `number`."""
    return 1 << max(int(-(-number // 1)) - 1, 0).bit_length()


def power_at_most(number: float) -> int:
    """The largest power of two that is at most `number`, or 1."""
    return 1 << (max(int(number), 1).bit_length() - 1)
