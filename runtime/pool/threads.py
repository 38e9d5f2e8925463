"""How many threads a parallel loop uses. The pool itself is in pool.ll."""

import ctypes
import operator

from te.errors import ArgumentError
from te.targets.cores import MOST_THREADS, default_count

# Native code reads this at the start of each call of a parallel kernel. 0 is undecided.
count = ctypes.c_int64(0)


def num_threads() -> int:
    """The number of threads that share a parallel loop, the calling thread included."""
    if not count.value:
        count.value = default_count()
    return count.value


def set_num_threads(n: int) -> None:
    """Sets the number of threads for the calls that start from now on, in any thread."""
    if not hasattr(n, "__index__") or not 1 <= n <= MOST_THREADS:
        raise ArgumentError(
            f"set_num_threads takes an integer from 1 to {MOST_THREADS}, not {n!r}."
        )
    count.value = operator.index(n)
