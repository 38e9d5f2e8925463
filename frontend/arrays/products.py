"""Sums of products."""

from typing import Any

import te
import topi
from te.frontend.arrays import elementwise as each
from te.frontend.arrays import reductions, shapes
from te.frontend.arrays.operands import result_type, tensor
from te.tensor import Tensor


def _common(*arrays: Any, dtype: Any = None) -> list[Tensor]:
    tensors = list(map(tensor, arrays))
    return [tensor(x, dtype or result_type(*tensors)) for x in tensors]


def einsum(subscripts: str, *operands: Any, dtype: Any = None, optimize: Any = None) -> Tensor:
    return topi.einsum(subscripts, *_common(*operands, dtype=dtype))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    a, b = _common(a, b)
    return topi.tensordot(a, b, axes)


def matmul(a: Any, b: Any, *, dtype: Any = None) -> Tensor:
    a, b = _common(a, b, dtype=dtype)
    problem = f"matmul cannot multiply shapes {shapes.shape(a)} and {shapes.shape(b)}"
    if not (a.ndim and b.ndim):
        raise te.DefinitionError(f"{problem}. Use * for a scalar.")
    try:
        if b.ndim <= 2 or a.ndim == 1:
            return dot(a, b)
        # An einsum would stretch a summed axis of size 1 too.
        fits = a.shape[-1] == b.shape[-2]
        return te.require(topi.einsum("...ik,...kj->...ij", a, b), fits, f"{problem}.")
    except te.DefinitionError:
        raise te.DefinitionError(f"{problem}.") from None


def dot(a: Any, b: Any) -> Tensor:
    a, b = _common(a, b)
    if not (a.ndim and b.ndim):
        return each.multiply(a, b)
    return topi.tensordot(a, b, ([-1], [max(b.ndim - 2, 0)]))


def inner(a: Any, b: Any) -> Tensor:
    a, b = _common(a, b)
    return topi.tensordot(a, b, ([-1], [-1])) if a.ndim and b.ndim else each.multiply(a, b)


def vdot(a: Any, b: Any) -> Tensor:
    return dot(shapes.ravel(a), shapes.ravel(b))


def vecdot(a: Any, b: Any, *, axis: int = -1) -> Tensor:
    a, b = (shapes.moveaxis(x, axis, -1) for x in (a, b))
    problem = f"vecdot needs vectors of one length, not {a.shape[-1]} and {b.shape[-1]}."
    return te.require(einsum("...k,...k->...", a, b), a.shape[-1] == b.shape[-1], problem)


def outer(a: Any, b: Any) -> Tensor:
    return each.multiply(shapes.expand_dims(shapes.ravel(a), 1), shapes.ravel(b))


def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return reductions.sum(shapes.diagonal(x, offset, axis1, axis2), -1, dtype)
