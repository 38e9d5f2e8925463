"""Products of matrices and tensors."""

from typing import Any

import te
import topi
from te.graph.ir import Kind, Shape, operator
from te.graph.operators.common import shape_of, working_dtype
from te.graph.sizes import broadcast_shapes, is_symbolic, may_hold


@operator(Kind.CONTRACTION)
def matmul(a: te.Tensor, b: te.Tensor, declared: str | None = None) -> te.Tensor:
    """Of matrices in the last two dimensions. Those before broadcast.

    Either may have 16-bit floats, and the result is then float32. If the model `declared` both as
    such, a pass may round them to that dtype.
    """
    dtype = working_dtype(a.dtype)
    left, right = shape_of(a), shape_of(b)
    pairs = [x for x in zip(left[-3::-1], right[-3::-1], strict=False) if 1 not in x]
    fits = min(a.ndim, b.ndim) >= 2 and working_dtype(b.dtype) == dtype
    agree = fits and te.all(*(m == n for m, n in [*pairs, (left[-1], right[-2])]))
    problem = f"matmul: {a.dtype} {left} does not fit {b.dtype} {right}."
    if not may_hold(agree):
        raise te.DefinitionError(problem)
    k = te.reduce_axis((0, left[-1] if is_symbolic(right[-2]) else right[-2]), "k")

    def element(*at: Any) -> Any:
        def batch(shape: Shape) -> list[Any]:
            return [0 if n == 1 else i for i, n in zip(at[-len(shape) : -2], shape, strict=False)]

        x, y = a(*batch(left), at[-2], k), b(*batch(right), k, at[-1])
        return te.sum(x.astype(dtype) * y.astype(dtype), axis=k)

    shape = *broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1]
    return te.require(te.compute(shape, element, "matmul"), te.tir.simplify(agree), problem)


@operator(Kind.OPAQUE)
def einsum(*operands: te.Tensor, equation: str) -> te.Tensor:
    return topi.einsum(equation, *operands)
