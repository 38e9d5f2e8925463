"""The box of a tensor that a block of a stage reads."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from te.arith.form import Form
from te.ir.expr import Var
from te.schedule.auto.pipeline import Access, StageInfo, spread
from te.tensor import Tensor


class Footprint(NamedTuple):
    # For each dimension: one read's index and the range of the others' offsets, if constant.
    indices: list[tuple[Form, int] | None]
    shape: Sequence[int]

    def box(self, extents: Mapping[Var, int]) -> list[int]:
        """Its extents, while the stage's axes have these."""
        return [
            size if index is None else int(min(spread(index[0], extents) + index[1], size))
            for index, size in zip(self.indices, self.shape, strict=True)
        ]


def footprints(info: StageInfo) -> dict[Tensor, Footprint]:
    by_tensor: dict[Tensor, list[Access]] = {}
    for read in info.reads:
        by_tensor.setdefault(read.tensor, []).append(read)
    return {
        tensor: Footprint([_around(reads, n) for n in range(tensor.ndim)], reads[0].shape)
        for tensor, reads in by_tensor.items()
    }


def _around(reads: list[Access], dimension: int) -> tuple[Form, int] | None:
    first = reads[0].indices[dimension]
    shifts = [read.indices[dimension] - first for read in reads]
    if any(shift.terms for shift in shifts):
        return None
    return first, max(x.constant for x in shifts) - min(x.constant for x in shifts)
