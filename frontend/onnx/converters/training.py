"""One step of an optimizer. After the rate and the step come the tensors, in groups by role."""

from collections.abc import Callable, Sequence

from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value

_DOMAIN = "ai.onnx.preview.training"


def _sum(op: Operation, *terms: tuple[Value | float, Value]) -> Value:
    """Of two products."""
    return op.call(ops.add, *(op.call(ops.multiply, x, factor) for factor, x in terms))


def _schedule(op: Operation) -> tuple[Value, Value]:
    """The learning rate and the number of the step."""
    rate, step = (op.cast(op.reshape(op.input(n), ()), "float64") for n in (0, 1))
    return rate, step


def _each(op: Operation, states: int, update: Callable[..., Sequence[Value]]) -> list[Value]:
    """`update` takes a tensor, its regularized gradient and its states, and gives the new ones."""
    tensors = op.inputs(2)
    count, rest = divmod(len(tensors), states + 2)
    op.require(count and not rest, f"its tensors do not come in {states + 2} equal groups")
    results = []
    for n in range(count):
        x, gradient, *old = tensors[n::count]
        op.require(all(y.dtype == x.dtype for y in (gradient, *old)), "its dtypes differ")
        results.append(update(x, _sum(op, (op["norm_coefficient"], x), (1, gradient)), *old))
    return [x for role in zip(*results, strict=True) for x in role]


def _descend(op: Operation, x: Value, rate: Value, direction: Value) -> Value:
    return op.call(ops.subtract, x, op.call(ops.multiply, direction, op.cast(rate, x.dtype)))


def _normalized(op: Operation, gradient: Value, squares: Value) -> Value:
    spread = op.call(ops.add, op.call(ops.sqrt, squares), op["epsilon"])
    return op.call(ops.divide, gradient, spread)


@converter(f"{_DOMAIN}.Momentum", mode=("standard", "nesterov"))
def _momentum(op: Operation) -> list[Value]:
    (rate, step), alpha = _schedule(op), op["alpha"]
    betas = (op.constant(x, "float64") for x in (op["beta"], 1))
    beta = op.call(ops.where, op.call(ops.greater, step, 0), *betas)

    def update(x: Value, gradient: Value, velocity: Value) -> list[Value]:
        velocity = _sum(op, (alpha, velocity), (op.cast(beta, x.dtype), gradient))
        ahead = _sum(op, (1, gradient), (alpha, velocity))
        return [_descend(op, x, rate, ahead if op["mode"] == "nesterov" else velocity), velocity]

    return _each(op, 1, update)


@converter(f"{_DOMAIN}.Adagrad")
def _adagrad(op: Operation) -> list[Value]:
    rate, step = _schedule(op)
    rate = op.call(ops.divide, rate, op.call(ops.affine, step, slope=op["decay_factor"], offset=1))

    def update(x: Value, gradient: Value, squares: Value) -> list[Value]:
        squares = _sum(op, (1, squares), (gradient, gradient))
        return [_descend(op, x, rate, _normalized(op, gradient, squares)), squares]

    return _each(op, 1, update)


@converter(f"{_DOMAIN}.Adam")
def _adam(op: Operation) -> list[Value]:
    (rate, step), alpha, beta = _schedule(op), op["alpha"], op["beta"]
    first, second = (op.call(ops.subtract, 1, op.call(ops.power, x, step)) for x in (alpha, beta))
    unbiased = op.call(ops.multiply, rate, op.call(ops.divide, op.call(ops.sqrt, second), first))
    rate = op.call(ops.where, op.call(ops.greater, step, 0), unbiased, rate)

    def update(x: Value, gradient: Value, mean: Value, squares: Value) -> list[Value]:
        mean = _sum(op, (alpha, mean), (1 - alpha, gradient))
        squares = _sum(op, (beta, squares), (1 - beta, op.call(ops.multiply, gradient, gradient)))
        moved = _descend(op, x, rate, _normalized(op, mean, squares))
        return [op.call(ops.multiply, moved, 1 - op["norm_coefficient_post"]), mean, squares]

    return _each(op, 2, update)
