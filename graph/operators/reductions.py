"""Reductions, which keep their axes with a size of 1, and cumulative sums and products."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import te
import topi
from te.graph.ir import Kind, Operator, Shape, operator
from te.graph.operators.common import Scalar, compute, shape_of


def _reduction(function: Callable[..., te.Tensor], on_arrays: Any) -> Operator:
    """It keeps the axes, as `mean` does."""

    def define(x: te.Tensor, axes: Shape) -> te.Tensor:
        return function(x, axes, keepdims=True)

    def evaluate(x: Any, axes: Shape) -> Any:
        is_exact = x.dtype.kind in "iu" and x.size
        return on_arrays.reduce(x, axes, x.dtype, keepdims=True) if is_exact else None

    return Operator(function.__name__, Kind.REDUCTION, define, evaluate)


cumsum = operator(Kind.OPAQUE)(topi.cumsum)
cumprod = operator(Kind.OPAQUE)(topi.cumprod)
reduce_sum, reduce_prod = _reduction(topi.sum, np.add), _reduction(topi.prod, np.multiply)
reduce_max, reduce_min = _reduction(topi.max, np.maximum), _reduction(topi.min, np.minimum)


@operator(Kind.REDUCTION)
def mean(x: te.Tensor, axes: Shape) -> te.Tensor:
    """Of floats, over some axes that are not negative. They stay, with a size of 1.

    It sums in float64, since a sum of float32 can overflow where the mean does not.
    """
    total = topi.sum(topi.cast(x, "float64"), axes, keepdims=True)
    quotient: te.Tensor = topi.divide(total, math.prod(shape_of(x)[n] for n in axes))
    return topi.cast(quotient, x.dtype)


@operator(Kind.REDUCTION)
def integer_mean(x: te.Tensor, axes: Shape) -> te.Tensor:
    """Toward zero. Quotients and remainders are summed apart, since the whole sum may not fit."""
    dtype = "uint64" if x.dtype == "uint64" else "int64"
    wide, count = topi.cast(x, dtype), te.tir.Cast(dtype, math.prod(shape_of(x)[n] for n in axes))
    wholes, rests = (
        topi.sum(part(wide, count), axes, keepdims=True)
        for part in (topi.floor_divide, topi.floor_mod)
    )

    def element(*at: Scalar) -> Scalar:
        below = wholes(*at) + rests(*at) // count
        return (below + te.all(below < 0, rests(*at) % count != 0).astype(dtype)).astype(x.dtype)

    return compute(shape_of(wholes), element, "integer_mean")


@operator(Kind.REDUCTION)
def log_sum_exp(x: te.Tensor, axes: Shape) -> te.Tensor:
    """With no shift by the maximum. Terms of 1 are counted apart, so small ones are not lost."""

    def summed(term: Callable[[Scalar], Scalar], name: str) -> te.Tensor:
        terms = compute(shape_of(x), lambda *at: term(x(*at)), name)
        return topi.sum(terms, axes, keepdims=True)

    ones = summed(lambda value: (value == 0).astype(value.dtype), "ones")
    others = summed(lambda value: te.if_then_else(value == 0, 0, te.exp(value)), "others")

    def element(*at: Scalar) -> Scalar:
        near_one = te.tir.log1p(others(*at) + (ones(*at) - 1))
        return te.if_then_else(ones(*at) > 0, near_one, te.log(others(*at)))

    return compute(shape_of(ones), element, "log_sum_exp")


@operator(Kind.REDUCTION)
def argmax(x: te.Tensor, axis: int, is_last: bool) -> te.Tensor:
    return topi.cast(topi.argmax(x, axis, True, is_last), "int64")


@operator(Kind.REDUCTION)
def argmin(x: te.Tensor, axis: int, is_last: bool) -> te.Tensor:
    return topi.cast(topi.argmin(x, axis, True, is_last), "int64")
