"""Softmax and the norms. A norm's scale and bias are elementwise operators after it."""

import math

import numpy as np

from te.frontend.onnx.converters.constants import counting
from te.frontend.onnx.converters.reductions import in_range, reduce
from te.frontend.onnx.operation import Operation, converter
from te.frontend.onnx.tensors import dtype_of
from te.graph import operators as ops
from te.graph.ir import Shape, Value
from te.graph.operators.common import spliced


@converter("Softmax", "LogSoftmax", "Hardmax")
def _softmax(op: Operation) -> Value:
    return softmax(op, op.input(), op.version)


def softmax(op: Operation, x: Value, opset: int) -> Value:
    rows, axis = x, op.axis(op["axis"], x.ndim)
    if opset < 13:  # the axes from there on are one
        rows = op.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    if op.type == "Hardmax":
        winner = op.call(ops.argmax, rows, axis=axis, is_last=False)
        places = op.along(counting(op, rows.shape[axis]), axis, rows)
        found = op.cast(op.call(ops.equal, winner, places), x.dtype)
    else:
        found = op.call(
            ops.log_softmax if op.type == "LogSoftmax" else ops.softmax, rows, axis=axis
        )
    return op.reshape(found, x.shape)


def _moments(op: Operation, x: Value, axes: Shape) -> tuple[Value, Value]:
    centre = op.call(ops.mean, x, axes=axes)
    deviation = op.call(ops.subtract, x, centre)
    return centre, op.call(ops.mean, op.call(ops.multiply, deviation, deviation), axes=axes)


def _stashed(op: Operation, x: Value) -> Value:
    """`x` in the dtype of its statistics, which are never less exact than float32."""
    return op.cast(x, "float64") if op["stash_type"] and _stash(op) == "float64" else op.widen(x)


def _stash(op: Operation) -> str:
    return dtype_of(op["stash_type"])


def _rescaled(op: Operation, x: Value, scale: Value, bias: Value | None) -> Value:
    found = op.call(ops.multiply, *op.widen_alike(x, scale))
    found = op.call(ops.add, *op.widen_alike(found, bias)) if bias else found
    op.require_same(found.shape, x.shape, "the scale or the bias is larger than the input")
    return op.cast(found, scale.dtype)


def normalize(
    op: Operation,
    x: Value,
    axis: int,
    scale: Value,
    bias: Value | None,
    is_centred: bool,
    stash: str,
) -> list[Value | None]:
    """Over the axes from `axis` on. Also the mean, if `is_centred`, and the inverse deviation."""
    axes, epsilon = tuple(range(axis, x.ndim)), op["epsilon"]
    normal = op.call(ops.layer_norm if is_centred else ops.rms_norm, x, axes=axes, epsilon=epsilon)
    found = _rescaled(op, normal, scale, bias)
    if not (op.wants(1) or op.wants(2)):
        return [found, None, None]
    if is_centred:
        centre, variance = _moments(op, x, axes)
    else:
        centre, variance = None, op.call(ops.mean, op.call(ops.multiply, x, x), axes=axes)
    factor = op.call(ops.rsqrt, op.call(ops.add, variance, epsilon))
    return [found, centre and op.cast(centre, stash), op.cast(factor, stash)]


@converter("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _layer_norm(op: Operation) -> list[Value | None]:
    x, is_centred = _stashed(op, op.input()), op.type == "LayerNormalization"
    axis, stash = op.axis(op["axis"], x.ndim), _stash(op) if op["stash_type"] else "float32"
    found, centre, factor = normalize(op, x, axis, op.input(1), op.optional(2), is_centred, stash)
    return [found, centre, factor] if is_centred else [found, factor]


@converter("InstanceNormalization", "GroupNormalization")
def _group_norm(op: Operation) -> Value:
    x, *parameters = op.inputs()
    op.require(x.ndim >= 2, "its input has no channels")
    groups = op.get("num_groups", x.shape[1])
    normal = op.call(ops.group_norm, _stashed(op, x), groups=groups, epsilon=op["epsilon"])
    if op.type == "GroupNormalization" and op.version < 21:  # the parameters are by group
        normal = op.reshape(normal, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    scale, bias = (op.along(vector, 1, normal) for vector in parameters)
    return op.reshape(_rescaled(op, normal, scale, bias), x.shape)


@converter("BatchNormalization")
def _batch_norm(op: Operation) -> list[Value]:
    declared, momentum = [x.dtype for x in op.inputs()], op["momentum"]
    x, scale, bias, *statistics = op.widen_alike(*op.inputs())
    data = op.reshape(x, (x.size, 1)) if x.ndim == 1 else x
    if not op.get("spatial", 1) and scale.ndim > 1:  # each pixel has its own parameters
        data = op.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
        scale, bias, *statistics = (op.reshape(y, (y.size,)) for y in (scale, bias, *statistics))
    moved = []
    if op["training_mode"]:
        found = _moments(op, data, spliced(range(data.ndim), 1))
        old, statistics = statistics, [op.reshape(y, scale.shape) for y in found]
        for before, now in zip(old, statistics, strict=True):
            kept, new = (
                op.call(ops.multiply, before, momentum),
                op.call(ops.multiply, now, 1 - momentum),
            )
            moved.append(op.cast(op.call(ops.add, kept, new), declared[3]))
    normal = op.call(ops.batch_norm, data, scale, bias, *statistics, epsilon=op["epsilon"])
    return [op.cast(op.reshape(normal, x.shape), declared[0]), *moved]


@converter("MeanVarianceNormalization")
def _standardize(op: Operation) -> Value:
    """Before opset 29, ONNX's body takes the variance in one pass, which cancels."""
    x = op.input()
    axes = tuple(sorted(op.axes(op["axes"] or range(x.ndim), x.ndim)))
    scaled, factor = in_range(op, x, axes)
    centre, variance = _moments(op, scaled, axes)
    epsilon = op.call(ops.multiply, factor, op.get("epsilon", float(np.float32(1e-9))))
    spread = op.call(ops.add, op.call(ops.sqrt, variance), epsilon)
    return op.call(ops.divide, op.call(ops.subtract, scaled, centre), spread)


@converter("LpNormalization", p=(1, 2))
def _lp_norm(op: Operation) -> Value:
    x = op.input()
    axes = (op.axis(op["axis"], x.ndim),)
    x, _ = in_range(op, x, axes)
    if op["p"] == 1:
        norm = reduce(op, "L1", x, axes)
    else:
        norm = op.call(ops.sqrt, reduce(op, "SumSquare", x, axes))
    return op.call(ops.divide_unless_zero, x, norm)


@converter("LRN")
def _local_response_norm(op: Operation) -> Value:
    op.require(op.input().ndim >= 2 and op["size"] > 0, "it needs channels, and a positive size")
    attributes = {name: op[name] for name in ("size", "alpha", "beta", "bias")}
    return op.call(ops.lrn, op.input(), **attributes)
