"""Checks the offsets that a user has chosen for the intermediates of a composition."""

import operator
from collections.abc import Mapping
from typing import Any

from te import dtypes
from te.codegen.memory import Lifetime
from te.codegen.passes.plan_memory import ALIGNMENT
from te.errors import ArgumentError
from te.ir import make
from te.ir.expr import integer
from te.tensor import Tensor


def read_offsets(chosen: Any, lives: Mapping[Tensor, Lifetime]) -> dict[Tensor, int]:
    if not isinstance(chosen, Mapping | None):
        raise ArgumentError(f"offsets maps tensors to byte offsets, and is not {chosen!r}.")
    placed: dict[Tensor, range] = {}
    for tensor, given in (chosen or {}).items():
        if tensor not in lives:
            raise ArgumentError(
                f"offsets has {tensor!r}, which is no intermediate. Those are the tensors that a "
                "step writes and args does not list."
            )
        if (count := integer(make.product(tensor.shape))) is None:
            raise ArgumentError(
                f"{tensor.name} has the symbolic shape {tensor.shape}, so it may outgrow any "
                "place. Leave its offset out."
            )
        offset = operator.index(given) if hasattr(given, "__index__") else -1
        if offset < 0 or offset % ALIGNMENT:
            raise ArgumentError(
                f"The offset of {tensor.name} is {given!r}, expected 0 or a positive multiple "
                f"of {ALIGNMENT}."
            )
        if offset >= 1 << 60:
            raise ArgumentError(
                f"The offset of {tensor.name} is {offset} bytes, which is too many."
            )
        own = range(offset, offset + count * dtypes.itemsize(tensor.dtype))
        for other, taken in placed.items():
            shares = max(own.start, taken.start) < min(own.stop, taken.stop)
            if shares and lives[tensor].meets(lives[other]):
                raise ArgumentError(
                    f"{other.name} ({len(taken)} bytes at {taken.start}) and {tensor.name} "
                    f"({len(own)} bytes at {offset}) overlap, and both are alive in step "
                    f"{max(lives[tensor].first, lives[other].first)}. "
                    "Move one, or leave its offset out."
                )
        placed[tensor] = own
    return {tensor: place.start for tensor, place in placed.items()}
