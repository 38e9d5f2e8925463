"""Products of matrices and tensors."""

from typing import Any

import numpy as np

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import working_dtype


@operator(Kind.CONTRACTION)
def matmul(a: te.Tensor, b: te.Tensor, declared: str | None = None) -> te.Tensor:
    """Of matrices in the last two dimensions. Those before broadcast.

    Either may have 16-bit floats, and the result is then float32. If the model `declared` both as
    such, a pass may round them to that dtype.
    """
    dtype = working_dtype(a.dtype)
    left, right = (tuple(map(int, x.shape)) for x in (a, b))
    pairs = zip(left[-3::-1], right[-3::-1], strict=False)
    fits = min(a.ndim, b.ndim) >= 2 and left[-1] == right[-2] and working_dtype(b.dtype) == dtype
    if not fits or any(m != n and 1 not in (m, n) for m, n in pairs):
        raise te.DefinitionError(f"matmul: {a.dtype} {left} does not fit {b.dtype} {right}.")
    k = te.reduce_axis((0, left[-1]), "k")

    def element(*at: Any) -> Any:
        def batch(shape: Shape) -> list[Any]:
            return [0 if n == 1 else i for i, n in zip(at[-len(shape) : -2], shape, strict=False)]

        x, y = a(*batch(left), at[-2], k), b(*batch(right), k, at[-1])
        return te.sum(x.astype(dtype) * y.astype(dtype), axis=k)

    shape = *np.broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1]
    result: te.Tensor = te.compute(shape, element, "matmul")
    return result


@operator(Kind.OPAQUE)
def einsum(*operands: te.Tensor, equation: str) -> te.Tensor:
    return topi.einsum(equation, *operands)
