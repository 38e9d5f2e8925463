"""Sums of products of tensors whose axes carry labels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import te
from topi import _checks
from topi._checks import Scalar, Size
from topi._indices import compute


class Factor(NamedTuple):
    tensor: te.Tensor
    labels: Sequence[str | None]  # None for an axis of size 1 that is broadcast


def labels_of(factors: Sequence[Factor]) -> list[str]:
    """The distinct labels, in order of appearance."""
    return list(dict.fromkeys(x for factor in factors for x in factor.labels if x is not None))


def contract(
    factors: Sequence[Factor], kept: Sequence[str], sizes: Mapping[str, Size], dtype: str, name: str
) -> te.Tensor:
    """The product of the factors as `dtype`, summed over the labels that are not `kept`."""
    summed = {x: te.reduce_axis((0, sizes[x]), x) for x in labels_of(factors) if x not in kept}

    def element(*indices: Scalar) -> Scalar:
        position = dict(zip(kept, indices, strict=True)) | summed
        product, *rest = (
            tensor(*(0 if x is None else position[x] for x in labels)).astype(
                _checks.accumulator(dtype)
            )
            for tensor, labels in factors
        )
        for value in rest:
            product = product * value
        return (te.sum(product, list(summed.values())) if summed else product).astype(dtype)

    return compute([sizes[x] for x in kept], element, name)
