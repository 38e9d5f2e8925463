"""Reductions over axes, and running sums and products."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import te
import topi
from te.frontend.graph import operators
from te.frontend.graph.ir import Kind, Operator, Shape, Value, operator
from te.frontend.onnx.converters import arithmetic
from te.frontend.onnx.converters.elements import (
    Scalar,
    compute,
    formula,
    shape_of,
    spliced,
)
from te.frontend.onnx.converters.shapes import cut
from te.frontend.onnx.operation import Operation, converter
from te.frontend.onnx.precision import unrounded


def _reduction(function: Callable[..., te.Tensor], on_arrays: Any) -> Operator:
    """It keeps the axes, as `mean` does."""

    def define(x: te.Tensor, axes: Shape) -> te.Tensor:
        return function(x, axes, keepdims=True)

    def evaluate(x: Any, axes: Shape) -> Any:
        is_exact = x.dtype.kind in "iu" and x.size
        return on_arrays.reduce(x, axes, x.dtype, keepdims=True) if is_exact else None

    return Operator(function.__name__, Kind.REDUCTION, define, evaluate)


total, product = _reduction(topi.sum, np.add), _reduction(topi.prod, np.multiply)
largest, smallest = _reduction(topi.max, np.maximum), _reduction(topi.min, np.minimum)


@formula
def finite_or_zero(x: Scalar) -> Scalar:
    return te.if_then_else(te.isfinite(x), x, 0)


@formula
def range_factor(largest: Scalar) -> Scalar:
    """In float32, 1 from 2^-50 to 2^40. Beyond those it is 2^90 and 2^-90."""
    unit = 2.0 ** (80 if largest.dtype == "float64" else 10)
    high, low, step, one = (te.const(x, largest.dtype) for x in (unit**4, unit**-5, unit**9, 1))
    return te.if_then_else(largest > high, one / step, te.if_then_else(largest < low, step, one))


def in_range(op: Operation, x: Value, axes: Shape) -> tuple[Value, Value]:
    """`x` times a power of two, so that its sums of squares over `axes` fit, and that factor."""
    factor = op.call(range_factor, reduce(op, "Max", op.call(arithmetic.absolute, x), axes))
    return op.call(operators.multiply, x, factor), factor


@operator(Kind.REDUCTION)
def integer_mean(x: te.Tensor, axes: Shape) -> te.Tensor:
    """Toward zero. Quotients and remainders are summed apart, since the whole sum may not fit."""
    dtype = "uint64" if x.dtype == "uint64" else "int64"
    wide, count = topi.cast(x, dtype), te.const(math.prod(shape_of(x)[n] for n in axes), dtype)
    wholes, rests = (
        topi.sum(part(wide, count), axes, keepdims=True)
        for part in (topi.floor_divide, topi.floor_mod)
    )

    def element(*at: Scalar) -> Scalar:
        below = wholes(*at) + rests(*at) // count
        return (below + te.all(below < 0, rests(*at) % count != 0).astype(dtype)).astype(x.dtype)

    return compute(shape_of(wholes), element, "integer_mean")


def reduce(op: Operation, kind: str, x: Value, axes: Shape) -> Value:
    """The operator Reduce<kind>, with the axes kept."""

    def over(reduction: Operator, terms: Value) -> Value:
        return op.call(reduction, terms, axes=axes) if axes else terms

    if plain := {"Sum": total, "Prod": product, "Max": largest, "Min": smallest}.get(kind):
        return over(plain, x)
    if kind == "Mean" and x.dtype != "float64":
        return over(operators.mean if x.is_float else integer_mean, x)
    if kind == "L1":
        return over(total, op.call(arithmetic.absolute, x))
    if kind == "SumSquare":
        return over(total, op.call(operators.multiply, x, x))
    floats = x if x.is_float else op.cast(x, "float64")
    if kind == "LogSumExp":
        shift = op.call(finite_or_zero, over(largest, floats))
        terms = op.call(arithmetic.exp, op.call(operators.subtract, floats, shift))
        found = op.call(operators.add, op.call(arithmetic.log, over(total, terms)), shift)
        return op.cast(found, x.dtype)
    scaled, factor = in_range(op, floats, axes)
    if kind == "LogSum":
        logarithms = (op.call(arithmetic.log, y) for y in (over(total, scaled), factor))
        found = op.call(operators.subtract, *logarithms)
    elif kind == "L2":
        root = op.call(arithmetic.sqrt, reduce(op, "SumSquare", scaled, axes))
        found = op.call(operators.divide, root, factor)
    else:
        found = op.call(operators.divide, over(operators.mean, scaled), factor)
    return op.cast(found, x.dtype)


def log_of_exponentials(x: te.Tensor, axes: Shape) -> te.Tensor:
    """`log(sum(exp(x)))`. Terms of 1 are counted apart, so that small ones beside them count."""

    def summed(term: Callable[[Scalar], Scalar], name: str) -> te.Tensor:
        terms = compute(shape_of(x), lambda *at: term(x(*at)), name)
        return topi.sum(terms, axes, keepdims=True)

    ones = summed(lambda value: (value == 0).astype(value.dtype), "ones")
    others = summed(lambda value: te.if_then_else(value == 0, 0, te.exp(value)), "others")

    def element(*at: Scalar) -> Scalar:
        near_one = te.tir.log1p(others(*at) + (ones(*at) - 1))
        return te.if_then_else(ones(*at) > 0, near_one, te.log(others(*at)))

    return compute(shape_of(ones), element, "log_of_exponentials")


_log_of_exponentials = operator(Kind.REDUCTION)(log_of_exponentials)


@converter("Log")
def _log(op: Operation) -> Value:
    """A log-softmax that is spelled out is as accurate as the operator."""
    summed = unrounded(op.input()).made_by(total)
    if summed and (terms := summed.inputs[0].made_by(arithmetic.exp)):
        found = op.call(_log_of_exponentials, terms.inputs[0], **summed.attributes)
        return op.cast(found, op.input().dtype)
    return op.call(arithmetic.log, op.input())


def _without(op: Operation, x: Value, axes: Shape) -> Value:
    kept = [size for n, size in enumerate(x.shape) if n not in axes]
    return x if op["keepdims"] else op.reshape(x, kept)


_KINDS = "L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"


@converter(*(f"Reduce{kind}" for kind in _KINDS))
def _reduce(op: Operation) -> Value:
    x = op.input()
    default = () if op["noop_with_empty_axes"] else range(x.ndim)
    axes = tuple(sorted({op.axis(n, x.ndim) for n in op.numbers(1, "axes") or default}))
    return _without(op, reduce(op, op.type.removeprefix("Reduce"), x, axes), axes)


@operator(Kind.REDUCTION)
def locate(x: te.Tensor, axis: int, is_largest: bool, is_last: bool) -> te.Tensor:
    return topi.cast((topi.argmax if is_largest else topi.argmin)(x, axis, True, is_last), "int64")


@converter("ArgMax", "ArgMin")
def _locate(op: Operation) -> Value:
    x, is_last = op.input(), bool(op["select_last_index"])
    axis = op.axis(op["axis"], x.ndim)
    found = op.call(locate, x, axis=axis, is_largest=op.type == "ArgMax", is_last=is_last)
    return _without(op, found, (axis,))


@operator(Kind.OPAQUE)
def cumulative_sum(x: te.Tensor, axis: int, is_exclusive: bool) -> te.Tensor:
    return topi.cumsum(x, axis, exclusive=is_exclusive)


@operator(Kind.OPAQUE)
def cumulative_product(x: te.Tensor, axis: int, is_exclusive: bool) -> te.Tensor:
    shape, dtype = shape_of(x), x.dtype
    state = te.placeholder((shape[axis] + 1, *spliced(shape, axis)), dtype, "products")

    def step(n: Scalar, *at: Scalar) -> Scalar:
        return state(n - 1, *at) * x(*at[:axis], n - 1, *at[axis:])

    first = compute((1, *spliced(shape, axis)), lambda *_: te.const(1, dtype), "first")
    products = te.scan(first, compute(shape_of(state), step, "step"), state)

    def element(*at: Scalar) -> Scalar:
        return products(at[axis] + (0 if is_exclusive else 1), *spliced(at, axis))

    return compute(shape, element, "cumulative_product")


@converter("CumSum", "CumProd")
def _cumulative(op: Operation) -> Value:
    x = op.input()
    axis = op.axis(op.number(1), x.ndim)
    order = {axis: range(x.shape[axis])[::-1]} if op["reverse"] else {}
    running = cumulative_sum if op.type == "CumSum" else cumulative_product
    found = op.call(running, cut(op, x, order), axis=axis, is_exclusive=bool(op["exclusive"]))
    return cut(op, found, order)
