"""Well-known networks with seeded weights, in the nodes that PyTorch's exporter gives them.

The exporter folds a batch norm into the convolution before it, so only DenseNet has any left.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Value(NamedTuple):
    name: str
    channels: int


class Network:
    """A graph that is being written. Weights are scaled so that activations stay near 1."""

    def __init__(self) -> None:
        self.proto = onnx.ModelProto(ir_version=9, opset_import=[helper.make_opsetid("", 17)])
        self._graph, self._random = self.proto.graph, np.random.default_rng(0)
        self._graph.name = "network"

    def input(self, *shape: int) -> Value:
        self._graph.input.append(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape))
        return Value("x", shape[1])

    def output(self, x: Value) -> onnx.ModelProto:
        self._graph.output.append(
            helper.make_tensor_value_info(x.name, onnx.TensorProto.FLOAT, None)
        )
        return self.proto

    def node(self, kind: str, *inputs: Any, channels: int = 0, **attributes: Any) -> Value:
        """Inputs that are no `Value` become constants."""
        names = [x.name if isinstance(x, Value) else self._constant(x) for x in inputs]
        name = f"{kind}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, names, [name], name, **attributes))
        return Value(name, channels or next(x.channels for x in inputs if isinstance(x, Value)))

    def _constant(self, given: Any) -> str:
        array = np.asarray(given, "float32" if isinstance(given, float) else None)
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def random(self, *shape: int, mean: float = 0, deviation: float = 0.1) -> Any:
        array, span = self._random.random(shape, "float32"), deviation * math.sqrt(12)
        array *= span
        array += mean - span / 2
        return array

    def conv(
        self, x: Value, filters: int, size: int, stride: int = 1, groups: int = 1,
        gain: float = 2, bias: bool = True, rank: int = 2, pad: int | None = None,
    ) -> Value:  # fmt: skip
        """It multiplies the mean square by `gain`, of which a ReLU takes half."""
        shape = filters, x.channels // groups, *[size] * rank
        weight = self.random(*shape, deviation=math.sqrt(gain / math.prod(shape[1:])))
        return self.node(
            "Conv", x, weight, *[self.random(filters)] * bias, channels=filters, group=groups,
            kernel_shape=shape[2:], strides=[stride] * rank,
            pads=[size // 2 if pad is None else pad] * 2 * rank,
        )  # fmt: skip

    def relu(self, x: Value) -> Value:
        return self.node("Relu", x)

    def relu6(self, x: Value) -> Value:
        return self.node("Clip", x, 0.0, 6.0)

    def gelu(self, x: Value) -> Value:
        gate = self.node("Add", self.node("Erf", self.node("Div", x, math.sqrt(2))), 1.0)
        return self.node("Mul", self.node("Mul", x, gate), 0.5)

    def batch_norm(self, x: Value) -> Value:
        statistics = (self.random(x.channels, mean=mean) for mean in (1, 0, 0, 1))
        return self.node("BatchNormalization", x, *statistics)

    def layer_norm(self, x: Value) -> Value:
        return self.node(
            "LayerNormalization", x, *(self.random(x.channels, mean=n) for n in (1, 0))
        )

    def pool(self, kind: str, x: Value, size: int, stride: int, pad: int = 0) -> Value:
        return self.node(kind, x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[pad] * 4)

    def concat(self, parts: Sequence[Value]) -> Value:
        return self.node("Concat", *parts, axis=1, channels=sum(x.channels for x in parts))

    def gemm(self, x: Value, features: int) -> Value:
        weight = self.random(features, x.channels, deviation=math.sqrt(2 / x.channels))
        return self.node("Gemm", x, weight, self.random(features), channels=features, transB=1)

    def linear(self, x: Value, features: int) -> Value:
        weight = self.random(x.channels, features, deviation=x.channels**-0.5)
        product = self.node("MatMul", x, weight, channels=features)
        return self.node("Add", self.random(features), product)

    def classified(self, x: Value) -> onnx.ModelProto:
        return self.output(self.gemm(self.node("Flatten", self.node("GlobalAveragePool", x)), 1000))


def resnet(depths: Sequence[int], has_bottlenecks: bool) -> onnx.ModelProto:
    net = Network()
    x = net.pool("MaxPool", net.relu(net.conv(net.input(1, 3, 224, 224), 64, 7, 2)), 3, 2, 1)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            width, stride = 64 << stage, 2 if stage and not block else 1
            if has_bottlenecks:
                y = net.relu(net.conv(net.relu(net.conv(x, width, 1)), width, 3, stride))
                y = net.conv(y, 4 * width, 1, gain=0.2 / depth)
            else:
                y = net.conv(net.relu(net.conv(x, width, 3, stride)), width, 3, gain=0.2 / depth)
            if y.channels != x.channels:
                x = net.conv(x, y.channels, 1, stride)
            x = net.relu(net.node("Add", y, x))
    return net.classified(x)


def densenet(depths: Sequence[int], growth: int = 32) -> onnx.ModelProto:
    net = Network()
    x = net.relu(net.conv(net.input(1, 3, 224, 224), 2 * growth, 7, 2))
    x = net.pool("MaxPool", x, 3, 2, 1)
    for stage, depth in enumerate(depths):
        if stage:
            x = net.pool("AveragePool", net.conv(x, x.channels // 2, 1, bias=False), 2, 2)
        features = [x]
        for _ in range(depth):
            y = net.relu(net.conv(net.relu(net.batch_norm(net.concat(features))), 4 * growth, 1))
            features.append(net.conv(y, growth, 3, bias=False))
        x = net.relu(net.batch_norm(net.concat(features)))
    return net.classified(x)


def vgg(depths: Sequence[int]) -> onnx.ModelProto:
    net = Network()
    x = net.input(1, 3, 224, 224)
    for width, depth in zip((64, 128, 256, 512, 512), depths, strict=True):
        for _ in range(depth):
            x = net.relu(net.conv(x, width, 3))
        x = net.pool("MaxPool", x, 2, 2)
    x = net.node("Flatten", net.pool("AveragePool", x, 1, 1), channels=512 * 7 * 7)
    return net.output(net.gemm(net.relu(net.gemm(net.relu(net.gemm(x, 4096)), 4096)), 1000))


def mobilenet(scale: float) -> onnx.ModelProto:
    net = Network()
    x = net.relu(net.conv(net.input(1, 3, 224, 224), int(32 * scale), 3, 2))
    for stage, depth in enumerate((1, 2, 2, 6, 2)):
        for block in range(depth):
            x = net.relu(net.conv(x, x.channels, 3, 2 if stage and not block else 1, x.channels))
            x = net.relu(net.conv(x, int((64 << stage) * scale), 1))
    return net.classified(x)


def _inverted_residuals(
    stem: int, stages: Sequence[Sequence[int]], activation: Callable[[Network, Value], Value]
) -> onnx.ModelProto:
    """A stage is its expansion, channels, blocks, stride and size of window."""
    net = Network()
    x = activation(net, net.conv(net.input(1, 3, 224, 224), stem, 3, 2))
    for expansion, channels, depth, stride, size in stages:
        for block in range(depth):
            y = x if expansion == 1 else activation(net, net.conv(x, x.channels * expansion, 1))
            y = activation(net, net.conv(y, y.channels, size, 1 if block else stride, y.channels))
            y = net.conv(y, channels, 1, gain=0.2 if block else 1)
            x = net.node("Add", x, y) if block else y
    return net.classified(activation(net, net.conv(x, 1280, 1)))


def mobilenet_v2() -> onnx.ModelProto:
    stages = zip(
        (1, 6, 6, 6, 6, 6, 6), (16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1),
        (1, 2, 2, 2, 1, 2, 1), [3] * 7, strict=True,
    )  # fmt: skip
    return _inverted_residuals(32, list(stages), Network.relu6)


def mnasnet(scale: float) -> onnx.ModelProto:
    stem, *channels = (int(n * scale + 4) // 8 * 8 for n in (32, 16, 24, 40, 80, 96, 192, 320))
    stages = zip(
        (1, 3, 3, 6, 6, 6, 6), channels, (1, 3, 3, 3, 2, 4, 1), (1, 2, 2, 2, 1, 2, 1),
        (3, 3, 5, 5, 3, 5, 3), strict=True,
    )  # fmt: skip
    return _inverted_residuals(stem, list(stages), Network.relu)


def _encoder(net: Network, x: Value, layers: int) -> Value:
    """Of (1, tokens, features), with heads of 64."""
    width = x.channels

    def heads(x: Value, *order: int) -> Value:
        split = net.node("Reshape", net.linear(x, width), [1, -1, width // 64, 64])
        return net.node("Transpose", split, perm=order)

    for _ in range(layers):
        y = net.layer_norm(x)
        queries = net.node("Mul", heads(y, 0, 2, 1, 3), 64**-0.25)
        keys = net.node("Mul", heads(y, 0, 2, 3, 1), 64**-0.25)
        weights = net.node("Softmax", net.node("MatMul", queries, keys), axis=-1)
        y = net.node("MatMul", weights, heads(y, 0, 2, 1, 3))
        y = net.node("Reshape", net.node("Transpose", y, perm=[0, 2, 1, 3]), [1, -1, width])
        x = net.node("Add", net.linear(y, width), x)
        y = net.gelu(net.linear(net.layer_norm(x), 4 * width))
        x = net.node("Add", net.linear(y, width), x)
    return net.layer_norm(x)


def vit_small() -> onnx.ModelProto:
    net = Network()
    x = net.conv(net.input(1, 3, 224, 224), 384, 16, 16, gain=1, pad=0)
    x = net.node("Transpose", net.node("Reshape", x, [1, 384, -1]), perm=[0, 2, 1])
    x = net.node("Concat", net.random(1, 1, 384), x, axis=1)
    x = _encoder(net, net.node("Add", x, net.random(1, 197, 384)), 12)
    return net.output(net.gemm(net.node("Gather", x, 0, axis=1), 1000))


def whisper_tiny_encoder() -> onnx.ModelProto:
    net = Network()
    x = net.gelu(net.conv(net.input(1, 80, 3000), 384, 3, rank=1))
    x = net.node("Transpose", net.gelu(net.conv(x, 384, 3, 2, rank=1)), perm=[0, 2, 1])
    return net.output(_encoder(net, net.node("Add", x, net.random(1500, 384)), 4))
