"""Carries a schedule, with its computation, to a worker process.

This is for pipes between processes of one release. Nothing that is stored goes through it.
"""

import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from te.schedule import Schedule
from te.tensor import Operation


def pack(schedule: Schedule, *others: Any, with_constants: bool = True) -> bytes:
    """`others` may refer to the schedule's tensors and variables. Constants may be left blank."""
    file = io.BytesIO()
    kind = _Pickler if with_constants else _BlankingPickler
    kind(file, pickle.HIGHEST_PROTOCOL).dump((schedule, *others))
    return file.getvalue()


def unpack(packed: bytes) -> tuple[Any, ...]:
    """The schedule and the others."""
    return tuple(pickle.loads(packed))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(
            value, Operation
        ):  # a build needs no attribute or rule, which may be a lambda
            *made, state = value.__reduce__()
            return *made, state | {"attrs": {}, "gradient_rule": None}
        return NotImplemented


class _BlankingPickler(_Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return _blank, (value.shape, value.dtype)
        return super().reducer_override(value)


def _blank(shape: Sequence[int], dtype: Any) -> Any:
    return np.broadcast_to(np.zeros((), dtype), shape)
