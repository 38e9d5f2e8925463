"""Decides which arrays of a call are used where they lie, and which are copied.

The result is always that of reading all inputs first, as in NumPy. An array on a GPU comes here
as a NumPy array at the same addresses, which is never read.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from te.runtime.arrays.memory import Array, address_of
from te.runtime.program import Layout, Variants
from te.runtime.signature import Parameter

# Exact overlap of strided arrays is NP-hard. Past this effort they are taken to overlap.
_OVERLAP_EFFORT: Any = 100_000


def overlaps(a: Array, b: Array) -> bool:
    try:
        return np.shares_memory(a, b, _OVERLAP_EFFORT)
    except np.exceptions.TooHardError:
        return True


def has_distinct_elements(array: Array) -> bool:
    """Whether each axis steps over all those with shorter strides, as in any slice."""
    span = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < span:
            return not array.size
        span += (size - 1) * stride
    return True


def arrange(
    parameters: Sequence[Parameter], arrays: Mapping[int, Array], variants: Variants | None
) -> tuple[Layout, set[int]]:
    """The layout to run with, and the positions that need a dense copy."""
    copied, strided = set[int](), set[int]()
    for position, array in arrays.items():
        if not array.size:
            continue
        alignment = parameters[position].alignment
        if not (array.flags.aligned and array.dtype.isnative):
            copied.add(position)
        elif not array.flags.c_contiguous or (alignment > 1 and address_of(array) % alignment):
            has_rows = array.ndim and (array.shape[-1] == 1 or array.strides[-1] == array.itemsize)
            is_taken = has_rows and variants is not None and variants.takes_strides(position)
            (strided if is_taken else copied).add(position)
    in_place: list[tuple[int, int]] = []
    inputs = [position for position in arrays if parameters[position].role == "input"]
    for result in sorted(arrays.keys() - copied - set(inputs)):
        shared = [x for x in inputs if x not in copied and overlaps(arrays[x], arrays[result])]
        safe = [
            source
            for source in shared
            if variants is not None
            and (source in strided) == (result in strided)
            and _is_corner(arrays[source], arrays[result])
            and variants.runs_in_place(source, result)
        ]
        unsafe = set(shared) - set(safe)
        # An output is copied twice, since the kernel may leave some of it as it was.
        if 2 * arrays[result].nbytes < sum(arrays[source].nbytes for source in unsafe):
            copied.add(result)
        else:
            copied |= unsafe
            in_place += [(source, result) for source in safe]
    return Layout(frozenset(strided - copied), frozenset(in_place)), copied


def _is_corner(part: Array, whole: Array) -> bool:
    """Whether each element of `part` is the one with the same indices in `whole`."""
    if (part.dtype, part.ndim, address_of(part)) != (whole.dtype, whole.ndim, address_of(whole)):
        return False
    axes = zip(part.shape, whole.shape, part.strides, whole.strides, strict=True)
    return all(n <= most and (n == 1 or x == y) for n, most, x, y in axes)
