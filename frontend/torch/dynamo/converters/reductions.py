"""Reductions and cumulative sums."""

import functools
from typing import Any

from te.frontend.torch.dynamo.operation import Operation, axes_of, converter
from te.graph import operators as ops
from te.graph.ir import Operator, Value


def _reduced(operator: Operator, op: Operation, x: Value, dims: Any = None, *_: Any) -> Value:
    x, axes = op.widen(op.cast(x, op.dtype)), axes_of(x, dims)
    return op.call(operator, x, axes=axes) if axes else x


converter("sum.dim_IntList")(functools.partial(_reduced, ops.reduce_sum))
converter("prod.dim_int")(functools.partial(_reduced, ops.reduce_prod))
converter("amax max")(functools.partial(_reduced, ops.reduce_max))
converter("amin min")(functools.partial(_reduced, ops.reduce_min))


@converter("any any.dim any.dims")
def _any(op: Operation, x: Value, dims: Any = None, *_: Any) -> Value:
    x = op.cast(x, "bool")
    return x if dims == [] else _reduced(ops.reduce_max, op, x, dims)


@converter("prod")
def _product(op: Operation, x: Value, dtype: Any) -> Value:
    return _reduced(ops.reduce_prod, op, x)


@converter("mean")
def _mean_of_all(op: Operation, x: Value, dtype: Any) -> Value:
    return _mean(op, x, None)


@converter("mean.dim")
def _mean(op: Operation, x: Value, dims: Any, *_: Any) -> Value:
    return op.mean(op.widen(x), axes_of(x, dims))


@converter("var_mean.correction")
def _moments(op: Operation, x: Value, dims: Any, correction: Any, keepdim: bool) -> list[Value]:
    mean, variance = op.moments(
        op.widen(x), axes_of(x, dims), 1 if correction is None else correction
    )
    return [variance, mean]


@converter("var.correction")
def _variance(op: Operation, *arguments: Any) -> Value:
    return _moments(op, *arguments)[0]


def _position(operator: Operator, op: Operation, x: Value, dim: int | None, *_: Any) -> Value:
    if dim is None or x.ndim == 0:
        x, dim = op.reshape(x, (x.size,)), 0
    return op.call(operator, x, axis=dim % x.ndim, is_last=False)


converter("argmax")(functools.partial(_position, ops.argmax))
converter("argmin")(functools.partial(_position, ops.argmin))


@converter("max.dim")
def _max(op: Operation, x: Value, dim: int, keepdim: bool) -> list[Value]:
    return [_reduced(ops.reduce_max, op, x, dim), _position(ops.argmax, op, op.widen(x), dim)]


@converter("min.dim")
def _min(op: Operation, x: Value, dim: int, keepdim: bool) -> list[Value]:
    return [_reduced(ops.reduce_min, op, x, dim), _position(ops.argmin, op, op.widen(x), dim)]


@converter("cumsum")
def _cumsum(op: Operation, x: Value, dim: int, dtype: Any) -> Value:
    x = op.widen(op.cast(x, op.dtype))
    return op.call(ops.cumsum, x, axis=dim % x.ndim) if x.ndim else x
