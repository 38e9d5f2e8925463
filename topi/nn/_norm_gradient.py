"""The gradient of a norm, in two passes over memory.

With z = (x - mean) * rstd and g = head * gamma, and means taken over a row:

    dx = (g - mean(g) - z * mean(g * z)) * rstd      dgamma = sum(head * z)      dbeta = sum(head)

One pass makes dx row by row. The other sums both parameters' terms over a few rows at a time.
Each has its own copy of the statistics: shared ones would each take a pass of their own.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import te
from topi import _checks as checks
from topi._indices import compute
from topi.nn._precision import widened
from topi.nn._rows import Rows

# A partial sum has enough terms to be cheap to store. Beyond that, the rows that it reads should
# have about so many elements, to stay in cache.
_FEWEST_TERMS, _MOST_TERMS, _ELEMENTS = 8, 64, 1 << 14

_sum_both = te.comm_reducer(
    lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda *types: [te.const(0, x) for x in types], "sum"
)


@dataclass(frozen=True)
class Norm:
    name: str
    data: te.Tensor
    rows: Rows
    # Declares the mean, which an RMS norm does not have, and the reciprocal deviation.
    statistics: Callable[[], tuple[te.Tensor | None, te.Tensor]]
    parameter_axes: Sequence[int]
    gamma: te.Tensor | None
    beta: te.Tensor | None

    def set_gradient(self, result: te.Tensor) -> None:
        def rule(head: te.Tensor) -> list[te.Tensor]:
            return [self._of_data(head), *self._of_parameters(head)]

        inputs = [x for x in (self.data, self.gamma, self.beta) if x is not None]
        te.set_gradient(result, inputs, rule)

    def _normalized(self, mean: te.Tensor | None, rstd: te.Tensor, indices: Sequence[Any]) -> Any:
        indices = indices[len(indices) - self.data.ndim :]
        value, row = widened(self.data(*indices)), self.rows.row_of(indices)
        return (value if mean is None else value - mean(*row)) * rstd(*row)

    def _of_data(self, head: te.Tensor) -> te.Tensor:
        lead, (mean, rstd) = head.ndim - self.data.ndim, self.statistics()
        rows = self.rows.after(head.shape[:lead])

        def scaled(indices: Sequence[Any]) -> Any:
            value, own = widened(head(*indices)), (indices[lead + n] for n in self.parameter_axes)
            return value if self.gamma is None else value * self.gamma(*own).astype(value.dtype)

        def means(_: Any, indices: Sequence[Any], axes: Any) -> Any:
            g = scaled(indices)
            product = g * self._normalized(mean, rstd, indices)
            sums = [te.sum(product, axes)] if mean is None else _sum_both((product, g), axes)
            return [total / rows.length for total in sums]

        slope, *shift = _listed(rows.statistic(f"{self.name}.grad.means", means))

        def element(*indices: Any) -> Any:
            row, z = rows.row_of(indices), self._normalized(mean, rstd, indices)
            centred = scaled(indices) - shift[0](*row) if shift else scaled(indices)
            return ((centred - z * slope(*row)) * rstd(*row[lead:])).astype(self.data.dtype)

        return compute(head.shape, element, f"{self.data.name}.grad")

    def _of_parameters(self, head: te.Tensor) -> list[te.Tensor]:
        parameters = [x for x in (self.gamma, self.beta) if x is not None]
        if not parameters:
            return []
        lead, (mean, rstd) = head.ndim - self.data.ndim, self.statistics()
        blocks = {lead + axis: size for axis, size in self._blocks().items()}
        shape, reduced = list[Any](head.shape), {}
        for axis, size in sorted(blocks.items()):
            shape[axis] = 1 if size is None else te.tir.ceildiv(shape[axis], size)
            reduced[axis] = te.reduce_axis((0, size or head.shape[axis]), f"k{axis}")

        def partial_sums(*at: Any) -> Any:
            indices, inside = list(at), []
            for axis, k in reduced.items():
                indices[axis] = k if blocks[axis] is None else at[axis] * blocks[axis] + k
                inside += [] if blocks[axis] is None else [indices[axis] < head.shape[axis]]
            value = widened(head(*indices))
            terms = [] if self.gamma is None else [value * self._normalized(mean, rstd, indices)]
            terms += [] if self.beta is None else [value]
            reducer, summed = (_sum_both, terms) if terms[1:] else (te.sum, terms[0])
            return reducer(summed, list(reduced.values()), where=te.all(True, *inside))

        parts = _listed(te.compute(shape, partial_sums, f"{self.name}.grad.parts"))
        others = [lead + n for n in range(self.data.ndim) if n not in self.parameter_axes]

        def total(part: te.Tensor, parameter: te.Tensor) -> te.Tensor:
            return Rows(shape, others).statistic(
                f"{parameter.name}.grad",
                lambda _, i, k: te.sum(part(*i), k).astype(parameter.dtype),
            )

        return list(map(total, parts, parameters))

    def _blocks(self) -> dict[int, int | None]:
        """The axes that a partial sum runs over: in blocks of some size, or whole if None."""
        sizes = [checks.fixed(size) for size in self.data.shape]
        others = [n for n in range(len(sizes)) if n not in self.parameter_axes]
        # Axes of a row, or between its elements in memory, are best not cut.
        blocks: dict[int, int | None] = {n: None for n in others if n >= min(self.rows.axes)}
        length = checks.fixed(self.rows.length)
        fitting = 1 << (_ELEMENTS // length).bit_length() >> 1 if length else 2 * _FEWEST_TERMS
        # Rows so long that even the fewest would not fit gain nothing from being few.
        terms = min(max(fitting, _FEWEST_TERMS), _MOST_TERMS) if fitting > 1 else _MOST_TERMS
        for axis in reversed([n for n in others if n not in blocks]):
            wanted = terms // math.prod(sizes[n] or terms for n in blocks)
            if wanted <= 1:
                break
            if (size := sizes[axis]) is None or size > wanted:
                return blocks | {axis: wanted}
            blocks[axis] = None
        return blocks


def _listed(tensors: Any) -> list[te.Tensor]:
    return list(tensors) if isinstance(tensors, list | tuple) else [tensors]
