"""The mean of each element and the updates that are scattered to it."""

import te
import topi
from te.graph.ir import Kind, operator
from te.graph.operators.common import Scalar, compute, shape_of


@operator(Kind.OPAQUE)
def scatter_mean(x: te.Tensor, indices: te.Tensor, updates: te.Tensor, axis: int) -> te.Tensor:
    """Integers round down. Each term is divided first, since the sum may not fit."""
    is_float = "float" in x.dtype
    dtype = "float64" if is_float else "uint64" if x.dtype == "uint64" else "int64"
    ones = [topi.full(shape_of(y), dtype, 1) for y in (x, updates)]
    counts = topi.scatter(ones[0], indices, ones[1], axis=axis, reduction="add")
    terms = (x, counts), (updates, topi.gather(counts, axis, indices))

    def summed(part: Scalar) -> te.Tensor:
        own, others = (part(topi.cast(y, dtype), count) for y, count in terms)
        return topi.scatter(own, indices, others, axis=axis, reduction="add")

    if is_float:
        return topi.cast(summed(topi.divide), x.dtype)
    wholes, rests = summed(topi.floor_divide), summed(topi.floor_mod)

    def element(*at: Scalar) -> Scalar:
        return (wholes(*at) + rests(*at) // counts(*at)).astype(x.dtype)

    return compute(shape_of(x), element, "scatter_mean")
