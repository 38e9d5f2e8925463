"""`tvm.contrib.cblas`: extern stages that call a BLAS, which is the one that NumPy links."""

from typing import Any

import numpy as np

import te
from te.runtime.nd import NDArray

_NAMES = ("tvm.contrib.cblas.matmul", "tvm.contrib.cblas.batch_matmul")


def _multiply(lhs: NDArray, rhs: NDArray, out: NDArray, transa: bool, transb: bool) -> None:
    a, b = np.asarray(lhs), np.asarray(rhs)
    np.matmul(a.mT if transa else a, b.mT if transb else b, out=np.asarray(out))


def register() -> None:
    for name in _NAMES:
        te.register_func(name, _multiply, override=True)


def matmul(
    lhs: te.Tensor, rhs: te.Tensor, transa: bool = False, transb: bool = False, **options: Any
) -> Any:
    """The product of two matrices, or of two batches of them."""
    batch = [te.max(a, b) for a, b in zip(lhs.shape[:-2], rhs.shape[:-2], strict=True)]
    shape = (*batch, lhs.shape[-1 if transa else -2], rhs.shape[-2 if transb else -1])

    def call(ins: list[Any], outs: list[Any]) -> Any:
        return te.tir.call_packed(_NAMES[bool(batch)], *ins, *outs, transa, transb)

    return te.extern(shape, [lhs, rhs], call, **{"name": "C", **options})
