"""Reductions over axes, and running sums and products."""

from te.frontend.onnx.converters.shapes import Cut, slice_axes
from te.frontend.onnx.operation import Operation, converter
from te.frontend.onnx.precision import unrounded
from te.graph import operators as ops
from te.graph.ir import Operator, Shape, Value


def in_range(op: Operation, x: Value, axes: Shape) -> tuple[Value, Value]:
    """`x` times a power of two, so that its sums of squares over `axes` fit, and that factor."""
    factor = op.call(ops.range_factor, reduce(op, "Max", op.call(ops.absolute, x), axes))
    return op.call(ops.multiply, x, factor), factor


def reduce(op: Operation, kind: str, x: Value, axes: Shape) -> Value:
    """The operator Reduce<kind>, with the axes kept."""

    def over(reduction: Operator, terms: Value) -> Value:
        return op.call(reduction, terms, axes=axes) if axes else terms

    if plain := {
        "Sum": ops.reduce_sum,
        "Prod": ops.reduce_prod,
        "Max": ops.reduce_max,
        "Min": ops.reduce_min,
    }.get(kind):
        return over(plain, x)
    if kind == "Mean" and x.dtype != "float64":
        return over(ops.mean if x.is_float else ops.integer_mean, x)
    if kind == "L1":
        return over(ops.reduce_sum, op.call(ops.absolute, x))
    if kind == "SumSquare":
        return over(ops.reduce_sum, op.call(ops.multiply, x, x))
    floats = x if x.is_float else op.cast(x, "float64")
    if kind == "LogSumExp":
        shift = op.call(ops.finite_or_zero, over(ops.reduce_max, floats))
        terms = op.call(ops.exp, op.call(ops.subtract, floats, shift))
        found = op.call(ops.add, op.call(ops.log, over(ops.reduce_sum, terms)), shift)
        return op.cast(found, x.dtype)
    scaled, factor = in_range(op, floats, axes)
    if kind == "LogSum":
        logarithms = (op.call(ops.log, y) for y in (over(ops.reduce_sum, scaled), factor))
        found = op.call(ops.subtract, *logarithms)
    elif kind == "L2":
        root = op.call(ops.sqrt, reduce(op, "SumSquare", scaled, axes))
        found = op.call(ops.divide, root, factor)
    else:
        found = op.call(ops.divide, over(ops.mean, scaled), factor)
    return op.cast(found, x.dtype)


@converter("Log")
def _log(op: Operation) -> Value:
    """A log-softmax that is spelled out is as accurate as the operator."""
    summed = unrounded(op.input()).made_by(ops.reduce_sum)
    if summed and (terms := summed.inputs[0].made_by(ops.exp)):
        found = op.call(ops.log_sum_exp, terms.inputs[0], **summed.attributes)
        return op.cast(found, op.input().dtype)
    return op.call(ops.log, op.input())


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


@converter("ArgMax", "ArgMin")
def _locate(op: Operation) -> Value:
    x, is_last = op.input(), bool(op["select_last_index"])
    axis = op.axis(op["axis"], x.ndim)
    found = op.call(
        ops.argmax if op.type == "ArgMax" else ops.argmin, x, axis=axis, is_last=is_last
    )
    return _without(op, found, (axis,))


@converter("CumSum", "CumProd")
def _cumulative(op: Operation) -> Value:
    x = op.input()
    axis = op.axis(op.number(1), x.ndim)
    order = {axis: Cut(x.shape[axis] - 1, x.shape[axis], -1)} if op["reverse"] else {}
    running = ops.cumsum if op.type == "CumSum" else ops.cumprod
    found = op.call(running, slice_axes(op, x, order), axis=axis, exclusive=bool(op["exclusive"]))
    return slice_axes(op, found, order)
