"""Networks in the QDQ form. Scales are powers of two, so ONNX's reference in floats is exact."""

import ml_dtypes  # noqa: F401 (it names the 4-bit dtypes)
import numpy as np
from onnx.reference import ReferenceEvaluator

import te
from benchmarks.networks import Network, Value


def limits(dtype):
    return int(te.min_value(dtype)), int(te.max_value(dtype))


def integers(dtype, *shape):
    low, high = limits(dtype)
    return np.random.default_rng(shape).integers(low, high + 1, shape).astype(dtype)


class Quantized(Network):
    def __init__(self, activations="uint8", weights="int8", has_weight_zeros=False, seed=0):
        super().__init__()
        self.proto.ir_version, self.proto.opset_import[0].version = 10, 21
        self.activations, self.weights, self.has_weight_zeros = (
            activations,
            weights,
            has_weight_zeros,
        )
        self._random = np.random.default_rng(seed)

    def rounded(self, x, scale=2.0**-4, zero=None):
        low, high = limits(self.activations)
        zero = self._random.integers(100, 156) * (high - low) // 255 if zero is None else zero
        parameters = scale, np.array(zero + low, self.activations)
        return self.node(
            "DequantizeLinear", self.node("QuantizeLinear", x, *parameters), *parameters
        )

    def weight(self, shape, axis):
        """With scales by channel, which keep activations near 1."""
        (low, high), count = limits(self.weights), shape[axis]
        array = self._random.integers(low, high + 1, shape).astype(self.weights)
        power = np.round(np.log2((high - low) / 4 * np.sqrt(array.size / count)))
        scales = 2.0 ** -(power + self._random.integers(0, 2, count))
        zeros = (low + high + 1) // 2 + self._random.integers(-3, 4, count) * self.has_weight_zeros
        operands = array, scales.astype("float32"), zeros.astype(self.weights)
        return self.node("DequantizeLinear", *operands, channels=count, axis=axis)

    def bias(self, count):
        array = self._random.integers(-500, 500, count).astype("int32")
        return self.node("DequantizeLinear", array, 2.0**-10, channels=count)

    def conv(self, x, filters, size, stride=1, groups=1, rank=2, **attributes):
        weight = self.weight((filters, x.channels // groups, *[size] * rank), 0)
        attributes = {"pads": [size // 2] * 2 * rank, "strides": [stride] * rank} | attributes
        operands = x, weight, self.bias(filters)
        return self.node("Conv", *operands, channels=filters, group=groups, **attributes)

    def gemm(self, x, features):
        weight = self.weight((features, x.channels), 0)
        return self.node("Gemm", x, weight, self.bias(features), channels=features, transB=1)

    def input(self, *shape):
        return self.rounded(super().input(*shape))


def residual(net):
    x = net.rounded(net.relu(net.conv(net.input("batch", 3, 13, 11), 16, 3, 2)), zero=0)
    x = net.rounded(net.pool("MaxPool", x, 3, 1, 1), zero=0)
    y = net.rounded(net.conv(net.rounded(net.relu6(net.conv(x, 16, 3, groups=16))), 24, 1))
    x = net.rounded(net.relu(net.node("Add", y, net.rounded(net.conv(x, 24, 1)))), zero=3)
    return net.output(net.rounded(net.gemm(Value(net.node("Flatten", x).name, 24 * 7 * 6), 10)))


def random_network(net):
    random = net._random

    def pick(*items):
        return items[random.integers(len(items))]

    def conv(x):
        groups = pick(1, 1, 1, x.channels, 2 - x.channels % 2)
        filters = groups * (pick(1, 2) if groups == x.channels > 1 else pick(3, 8, 20, 32))
        size, dilation = pick(1, 3, 3), pick(1, 1, 2)
        pads = [int(size // 2 * dilation + pick(0, 0, 1)) for _ in range(4)]
        return net.conv(
            x, filters, size, pick(1, 1, 2), groups, pads=pads, dilations=[dilation] * 2
        )

    def shuffled(x):
        order = random.permutation(x.channels)[: max(x.channels - 2, 1)]
        return net.node("Gather", x, order, axis=1, channels=len(order))

    steps = [
        conv,
        lambda x: net.relu(conv(x)),
        lambda x: net.pool("MaxPool", net.relu6(conv(x)), 3, 2, 1),
        lambda x: net.relu(net.node("Add", net.conv(x, x.channels, 3), x)),
        lambda x: net.concat([net.conv(x, 5, 1), x, net.rounded(net.conv(x, 8, 3))]),
        lambda x: net.node("Mul", x, net.rounded(net.node("GlobalMaxPool", x))),
        lambda x: conv(net.node("Pad", x, np.array([0, 0, 1, 2, 0, 0, 0, 1]))),
        lambda x: conv(shuffled(x)),
        lambda x: net.conv(net.node("Abs", x), x.channels, 3, 2, pick(1, x.channels)),  # in floats
    ]
    x = net.input(pick(1, 2), pick(1, 3, 4, 32), pick(5, 12, 17), pick(6, 16))
    for _ in range(3):
        x = net.rounded(pick(*steps)(x), pick(2.0**-4, 2.0**-3), pick(0, None))
    return net.output(x)


def exact(proto, feeds, target="llvm", **options):
    """The compiled model, once it has given the results of ONNX's reference."""
    model = te.frontend.onnx.compile(proto, target, progress=False, **options)
    wanted = ReferenceEvaluator(proto).run(None, feeds)
    for found, expected in zip(model.run(feeds), wanted, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    return model


def nodes(model, *names):
    return [x for x in model.graph.nodes if x.operator.name in names]
