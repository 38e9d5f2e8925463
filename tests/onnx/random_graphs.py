"""Random ONNX graphs of floats, with awkward values, and with what the passes look for."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
from onnx import helper

import te
from tests.onnx import intervals
from tests.onnx.intervals import Interval, approximate, monotonic

FLOATS = "float16", "bfloat16", "float32", "float64"
_SHAPES = (5,), (3, 9), (8, 4), (2, 3, 4), (2, 1, 17), (1, 2, 4, 5), (2, 8, 3, 3)
_BINARY = {
    "Add": lambda a, b: monotonic(np.add, a, b),
    "Sub": lambda a, b: monotonic(np.subtract, a, b),
    "Mul": lambda a, b: monotonic(np.multiply, a, b),
    "Div": intervals.divide,
    "Max": lambda a, b: monotonic(np.maximum, a, b, is_exact=np.False_),
    "Min": lambda a, b: monotonic(np.minimum, a, b, is_exact=np.False_),
}
_UNARY = {
    "Abs": intervals.absolute,
    "Exp": lambda x: approximate(np.exp, x),
    "Floor": lambda x: monotonic(np.floor, x),
    "Identity": lambda x: x,
    "Neg": lambda x: monotonic(np.negative, x),
    "Reciprocal": lambda x: intervals.divide(intervals.exactly(np.ones_like(x.low)), x),
    "Relu": lambda x: monotonic(lambda y: np.maximum(y, 0), x, is_exact=np.False_),
    "Sigmoid": lambda x: approximate(lambda y: 1 / (1 + np.exp(-y)), x),
    "Softplus": lambda x: approximate(lambda y: np.logaddexp(y, 0), x),
    "Sqrt": lambda x: monotonic(np.sqrt, x),
    "Tanh": lambda x: approximate(np.tanh, x),
}


class Tensor(NamedTuple):
    name: str
    bounds: Interval

    @property
    def shape(self):
        return self.bounds.low.shape


def _element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class RandomGraph:
    """`model`, its `feeds`, and the `expected` interval of each output."""

    def __init__(self, seed):
        self.seed, self.rng, self.dtype = seed, np.random.default_rng(seed), FLOATS[seed % 4]
        self.working = "float64" if self.dtype == "float64" else "float32"
        self.nodes, self.weights, self.feeds = [], [], {}
        with np.errstate(all="ignore"):
            self.tensors = [self.input(self.pick(_SHAPES))]
            for _ in range(self.rng.integers(2, 7)):
                step = self.pick(_STEPS)
                x = self.tensors[-1] if self.chance(0.8) else self.pick(self.tensors)
                self.tensors.append(step(self, x))
            outputs = [x for x in self.tensors[1:-1] if self.chance(0.3)] + self.tensors[-1:]
            self.expected = [self.rounded(x.bounds, self.dtype) for x in outputs]
        number = _element_type(self.dtype)
        inputs = [helper.make_tensor_value_info(x, number, y.shape) for x, y in self.feeds.items()]
        results = [helper.make_tensor_value_info(x.name, number, x.shape) for x in outputs]
        graph = helper.make_graph(self.nodes, f"seed{seed}", inputs, results, self.weights)
        self.model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])

    def check(self, target="llvm", disable=()):
        model = te.frontend.onnx.compile(self.model, target, disable=disable, progress=False)
        for n, (found, wanted) in enumerate(zip(model.run(self.feeds), self.expected, strict=True)):
            assert (found.dtype.name, found.shape) == (self.dtype, wanted.low.shape)
            with np.errstate(all="ignore"):
                is_wrong = ~wanted.admits(found)
            assert not is_wrong.any(), (
                f"Seed {self.seed} without {list(disable)}: output {n} has {found[is_wrong][:4]}, "
                f"not {wanted.low[is_wrong][:4]} to {wanted.high[is_wrong][:4]}.\n{model.graph}"
            )

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def chance(self, probability):
        return self.rng.random() < probability

    def numbers(self, shape, is_finite=False):
        """Of one size or of all sizes, or with ties, and with some of the dtype's extremes."""
        limits, normal = ml_dtypes.finfo(self.dtype), self.rng.standard_normal(shape)
        powers = self.rng.integers(limits.minexp - 2, limits.maxexp - 3, shape)
        scales = 1, 1, 1, 300, 2.0**powers, 2.0 ** powers.flat[0]
        found = self.pick([*(normal * x for x in scales), normal + 1000, normal.round()])
        odd = [0, limits.smallest_subnormal, limits.tiny, limits.max, 1]
        odd = np.float64(odd if is_finite else [*odd, np.inf, np.nan])
        odd = self.rng.choice(odd, shape) * self.rng.choice([-1, 1], shape)
        share = self.pick([0, 0, 0.03, 0.3])
        return np.where(self.rng.random(shape) < share, odd, found).astype(self.dtype)

    def input(self, shape):
        self.feeds[name := f"x{len(self.feeds)}"] = array = self.numbers(shape)
        return Tensor(name, intervals.exactly(array.astype(self.working)))

    def weight(self, array, dtype=None):
        array = np.asarray(array).astype(dtype or self.dtype)
        self.weights.append(onnx.numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return Tensor(self.weights[-1].name, intervals.exactly(array.astype(self.working)))

    def node(self, op_type, operands, bounds, **attributes):
        name = f"t{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(op_type, [x.name for x in operands], [name], **attributes)
        )
        return Tensor(name, bounds and bounds.moved(np.asarray))

    def rounded(self, bounds, dtype):
        # ml_dtypes goes through float32, and so would round twice.
        assert (self.working, dtype) != ("float64", "bfloat16")
        return monotonic(lambda x: x.astype(dtype).astype(self.working), bounds)

    def partner(self, x):
        """An operand that broadcasts to `x`."""
        shape = self.pick([x.shape, x.shape[-1:], (), (*x.shape[:-1], 1)])
        makers = [
            lambda: self.pick([y for y in (*self.tensors, x) if y.shape == x.shape]),
            lambda: self.input(shape),
            lambda: self.weight(self.numbers(shape)),
            lambda: self.unary(self.weight(self.numbers(shape))),
        ]
        return self.pick(makers)()

    def unary(self, x, op_type=None):
        op_type = op_type or self.pick(list(_UNARY))
        return self.node(op_type, [x], _UNARY[op_type](x.bounds))

    def binary(self, x, op_type=None, y=None):
        op_type = op_type or self.pick(list(_BINARY))
        operands = [x, y] if y else self.pick([pair := [x, self.partner(x)], pair[::-1]])
        return self.node(op_type, operands, _BINARY[op_type](*(z.bounds for z in operands)))

    def algebra(self, x):
        limits = ml_dtypes.finfo(self.dtype)
        op_type, numbers = self.pick([
            ("Add", [0.0, -0.0]), ("Sub", [0.0, -0.0]), ("Mul", [0, 1, -1]),
            ("Div", [1, 4, 41, limits.smallest_subnormal, 2.0 ** (limits.maxexp - 1)]),
        ])  # fmt: skip
        return self.binary(x, op_type, self.weight(self.pick(numbers)))

    def power(self, x, count=None):
        count = count or self.pick([1, 2, 3, 4, 5])
        base = x.bounds if count % 2 else intervals.absolute(x.bounds)
        exponent = self.weight(count, self.pick([self.dtype, "int64"]))
        return self.node("Pow", [x, exponent], approximate(lambda y: y**count, base))

    def twice(self, x):
        first, second = self.pick([("Exp", "Exp"), ("Neg", "Neg"), ("Neg", "Abs")])
        return self.binary(self.unary(x, first), None, self.unary(x, second))

    def where(self, x):
        a, b, c = (self.partner(x) for _ in range(3))
        is_less = self.node("Less", [x, a], None)
        return self.node(
            "Where", [is_less, b, c], intervals.choose(*(y.bounds for y in (x, a, b, c)))
        )

    def cast(self, x):
        others = {*FLOATS} - {self.dtype, "bfloat16" if self.working == "float64" else ""}
        dtype = self.pick(sorted(others))
        there = self.node("Cast", [x], self.rounded(x.bounds, dtype), to=_element_type(dtype))
        back = self.rounded(there.bounds, self.dtype)
        return self.node("Cast", [there], back, to=_element_type(self.dtype))

    def transpose(self, x):
        order = self.rng.permutation(len(x.shape)).tolist()
        return self.node("Transpose", [x], x.bounds.moved(lambda y: y.transpose(order)), perm=order)

    def reshape(self, x, shape=None):
        size = math.prod(x.shape)
        shape = shape or self.pick([(size,), x.shape[::-1], (size // x.shape[-1], x.shape[-1])])
        bounds = x.bounds.moved(lambda y: y.reshape(shape))
        return self.node("Reshape", [x, self.weight(shape, "int64")], bounds)

    def views(self, x):
        first, second = (self.pick([self.transpose, self.reshape]) for _ in range(2))
        x = first(x)
        return second(self.binary(x) if self.chance(0.7) else x)

    def concatenate(self, x):
        y, axis = self.input(x.shape), int(self.rng.integers(len(x.shape)))
        bounds = Interval(*(np.concatenate(z, axis) for z in zip(x.bounds, y.bounds, strict=True)))
        return self.node("Concat", [x, y], bounds, axis=axis)

    def mean(self, x, axis):
        return self.node("ReduceMean", [x], intervals.total(x.bounds, axis, True), axes=[axis])

    def reduce(self, x):
        axis, kind = int(self.rng.integers(len(x.shape))), self.rng.integers(4)
        if kind == 0:
            axes = self.weight([axis], "int64")
            return self.node("ReduceSum", [x, axes], intervals.total(x.bounds, axis))
        if kind == 1:
            return self.node("ReduceMax", [x], intervals.largest(x.bounds, axis), axes=[axis])
        if kind == 2:
            return self.node("Softmax", [x], intervals.softmax(x.bounds, axis), axis=axis)
        return self.mean(x, axis)

    def layer_norm(self, x):
        deviation = self.binary(x, "Sub", self.mean(x, -1))
        variance = self.binary(self.mean(self.power(deviation, 2), -1), "Add", self.weight(1e-3))
        return self.binary(deviation, "Div", self.unary(variance, "Sqrt"))

    def matmul(self, x):
        x = x if len(x.shape) > 1 else self.reshape(x, (1, *x.shape))
        shape = x.shape[-1], self.pick([1, 3, 8])
        y = self.input(shape) if self.chance(0.3) else self.weight(self.numbers(shape))
        x = self.node("MatMul", [x, y], intervals.bilinear(np.matmul, x.bounds, y.bounds))
        return self.batch_norm(x) if self.chance(0.3) else x

    def conv(self, x):
        x = x if len(x.shape) == 4 else self.reshape(x, (1,) * (4 - len(x.shape)) + x.shape)
        filters, window = self.pick([3, 8, 16]), [min(n, self.pick([1, 3])) for n in x.shape[2:]]
        if self.chance(0.1):  # large enough for Winograd's algorithm
            x, filters, window = self.input((1, 32, 16, 16)), 32, [3, 3]
        weight = self.weight(self.numbers((filters, x.shape[1], *window)))
        bias = self.weight(self.numbers((filters,)))
        sums = intervals.bilinear(intervals.convolve, x.bounds, weight.bounds)
        bounds = monotonic(np.add, sums, bias.bounds.moved(lambda y: y[:, None, None]))
        x = self.node("Conv", [x, weight, bias], approximate(np.positive, bounds))
        return self.batch_norm(x) if self.chance(0.6) else x

    def batch_norm(self, x):
        x = x if len(x.shape) > 1 else self.reshape(x, (1, *x.shape))
        *others, variance = (self.numbers(x.shape[1:2], is_finite=True) for _ in range(4))
        parameters = list(map(self.weight, [*others, abs(variance)]))
        bounds = intervals.batch_norm(x.bounds, [y.bounds.low for y in parameters], 2.0**-17)
        return self.node("BatchNormalization", [x, *parameters], bounds, epsilon=2.0**-17)


_STEPS = [
    getattr(RandomGraph, name)
    for name in (
        "unary", "unary", "binary", "binary", "algebra", "algebra", "power", "twice", "where",
        "cast", "views", "views", "concatenate", "reduce", "layer_norm", "matmul", "conv",
        "batch_norm",
    )
]  # fmt: skip
