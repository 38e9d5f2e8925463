"""How many cores this process may use."""

import math
import os
from collections.abc import Iterator

from te.errors import Error

MOST_THREADS = 1024  # the length of @slots in the runtime's pool.ll


def default_count() -> int:
    """`TE_NUM_THREADS`, or else what the affinity and the cgroup quota allow."""
    if text := os.environ.get("TE_NUM_THREADS", "").strip():
        if not text.isdecimal() or not 1 <= int(text) <= MOST_THREADS:
            raise Error(
                f"TE_NUM_THREADS is {text!r}, expected an integer from 1 to {MOST_THREADS}."
            )
        return int(text)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_THREADS, *cgroup_quotas())


def cgroup_quotas(
    membership: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup"
) -> Iterator[int]:
    """The CPU quotas, in cores rounded up, of this process's cgroup and of its ancestors."""
    for line in _read(membership).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:
            root, files = mount, ["cpu.max"]
        elif "cpu" in controllers.split(","):  # cgroup version 1
            root, files = f"{mount}/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        steps = [step for step in path.split("/") if step]
        for depth in range(len(steps) + 1):
            folder = os.path.join(root, *steps[:depth])
            words = " ".join(_read(os.path.join(folder, name)) for name in files).split()
            # No limit is written as "max" or -1.
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                yield math.ceil(int(words[0]) / int(words[1]))


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""
