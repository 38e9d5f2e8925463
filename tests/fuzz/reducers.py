"""Custom reducers for the random pipelines, each written once for te and for plain Python."""

import functools
import math
from typing import NamedTuple

import te


class Custom(NamedTuple):
    name: str
    combine: object  # of the operations, the accumulators and a term
    identity: object  # of the lowest value of the dtype
    # The components of a term: "x" is the element, "k" its index, and a number stands for itself.
    term: tuple
    # A NaN makes its result depend on the grouping, which only an automatic schedule must mind.
    minds_nan: bool = False


def _picked(o, keep, a, b):
    return tuple(o.pick(keep, x, y) for x, y in zip(a, b, strict=True))


def _classic_argmax(o, a, b):
    return _picked(o, a[0] >= b[0], a, b)


def _first_largest(o, a, b):
    return _picked(o, o.any(a[0] > b[0], o.all(a[0] == b[0], a[1] < b[1])), a, b)


def _first_nan_or_largest(o, a, b):
    return _picked(o, o.any(a[0] >= b[0], a[0] != a[0]), a, b)


def _two_largest(o, a, b):
    return o.max(a[0], b[0]), o.max(o.min(a[0], b[0]), o.max(a[1], b[1]))


def _range(o, a, b):
    return o.max(a[0], b[0]), o.min(a[1], b[1])


def _compose(o, a, b):
    return a[0] * b[0], a[1] * b[0] + b[1]


CUSTOM = [
    Custom("classic_argmax", _classic_argmax, lambda low: (low, -1), ("x", "k"), True),
    Custom("first_largest", _first_largest, lambda low: (low, 2**31 - 1), ("x", "k"), True),
    Custom("nan_argmax", _first_nan_or_largest, lambda low: (low, -1), ("x", "k")),
    Custom("two_largest", _two_largest, lambda low: (low, low), ("x", -math.inf)),
    Custom("range", _range, lambda low: (low, 9), ("x", "x")),
    Custom("last_positive", lambda o, a, b: _picked(o, b[0] > 0, b, a), lambda low: (0,), ("x",)),
    Custom("horner", lambda o, a, b: (a[0] * 3 + b[0],), lambda low: (0,), ("x",)),
    Custom("saturating", lambda o, a, b: (o.min(a[0] + b[0], 11),), lambda low: (0,), ("x",)),
    Custom("affine", _compose, lambda low: (1, 0), ("x", 1)),
]  # fmt: skip


def lowest(dtype):
    return -math.inf if "float" in dtype else -(2**31)


@functools.cache
def declared(custom, operations):
    """One reducer for each, since te tries a reducer out once."""
    return te.comm_reducer(
        functools.partial(custom.combine, operations),
        lambda dtype, *_: custom.identity(lowest(dtype)),
        custom.name,
    )
