"""The limits of NVIDIA GPUs, and the check of a launch against them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from te.errors import ScheduleError

WARP_SIZE = 32
MOST_THREADS = 1024
WIDEST_ACCESS_BYTES = 16
MOST_STATIC_SHARED_BYTES = 48 << 10
_MOST_PARAMETER_BYTES = 32764
# The emulator's, and the one that code is compiled for when there is no GPU to ask.
DEFAULT_ARCH = 80

GRID_TAGS = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
BLOCK_TAGS = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
LARGEST_EXTENTS = dict(
    zip(GRID_TAGS + BLOCK_TAGS, (2**31 - 1, 65535, 65535, 1024, 1024, 64), strict=True)
)


FIRST_ASYNCHRONOUS = 80  # the first capability that copies to shared memory without registers


class Properties(NamedTuple):
    name: str
    capability: int  # such as 80
    shared_bytes: int  # the most that one block can opt in to
    processors: int


# By compute capability: a common model, a block's most shared memory in KiB, and multiprocessors.
_MODELS = {
    50: ("M60", 48, 16), 60: ("P100", 48, 56), 70: ("V100", 96, 80), 75: ("T4", 64, 40),
    80: ("A100", 163, 108), 86: ("RTX 3090", 99, 82), 87: ("Jetson AGX Orin", 163, 16),
    89: ("RTX 4090", 99, 128), 90: ("H100", 227, 132), 100: ("B200", 227, 148),
    120: ("RTX 5090", 99, 170),
}  # fmt: skip
_MODELS[88] = _MODELS[86]


def typical(capability: int) -> Properties:
    """A common GPU of this compute capability, to stand for one that is not at hand."""
    name, kib, processors = _MODELS[max((x for x in _MODELS if x <= capability), default=50)]
    return Properties(name, capability, kib << 10, processors)


def most_shared_bytes(arch: int | None) -> int:
    """The limit for one block at this compute capability, or on the roomiest GPU."""
    return max(typical(each).shared_bytes for each in (_MODELS if arch is None else [arch]))


def capability_of(arch: str) -> int:
    """90 for "sm_90a"."""
    return int(arch[3:].rstrip("af"))


def runs_on(arch: str, capability: int) -> bool:
    """Machine code runs on later minor versions of its own major one, unless it ends in "a"."""
    wanted = capability_of(arch)
    is_later_minor = wanted // 10 == capability // 10 and wanted < capability
    return wanted == capability or (is_later_minor and not arch.endswith("a"))


def check_extents(stage: str, grid: Sequence[int], block: Sequence[int]) -> None:
    """Refuses a grid or a block that no GPU can launch."""
    threads = math.prod(block)
    if threads > MOST_THREADS:
        shape = ", ".join(
            f"{tag} is {n}" for tag, n in zip(BLOCK_TAGS, block, strict=True) if n > 1
        )
        raise ScheduleError(
            f"A block of {stage} has {threads} threads, limit {MOST_THREADS} ({shape}). "
            "Split the loop, and bind its outer part to a block axis or leave it a plain loop."
        )
    for (tag, limit), extent in zip(LARGEST_EXTENTS.items(), (*grid, *block), strict=True):
        if extent > limit:
            roomiest = tag[:-1] + "x"
            advice = "" if tag == roomiest else f"Bind that loop to {roomiest}, or split it. "
            raise ScheduleError(
                f"In {stage}, {tag} is {extent}, limit {limit}. "
                + (advice.strip() or "Split that loop, and leave one part a plain loop.")
            )


def check_shared(stage: str, total: int, buffers: Sequence[tuple[str, int]], limit: int) -> None:
    """Refuses a block that needs more shared memory than `limit` bytes."""
    if total > limit:
        listed = ", ".join(f"{name} has {size}" for name, size in buffers)
        raise ScheduleError(
            f"A block of {stage} needs {total} shared bytes, limit {limit} ({listed}). "
            "Use smaller tiles, or attach the shared stages at a loop further in."
        )


def check_parameters(stage: str, sizes: Sequence[int]) -> None:
    """Refuses a kernel whose parameters, of these sizes in bytes, no launch can carry."""
    if sum(sizes) > _MOST_PARAMETER_BYTES:
        raise ScheduleError(
            f"The kernel of {stage} has {len(sizes)} parameters of {sum(sizes)} bytes, limit "
            f"{_MOST_PARAMETER_BYTES}. Compute it in several stages that each read fewer tensors."
        )
