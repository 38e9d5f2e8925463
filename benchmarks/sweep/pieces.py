"""The kinds of piece. Each draws its sizes, and adds a few ONNX nodes to a graph."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

# A piece takes from about 30 microseconds to 10 milliseconds.
_PRODUCTS, _ELEMENTS = (3e6, 5e8), (6e4, 4e6)


class Piece(NamedTuple):
    label: str
    model: bytes
    inputs: dict[str, Any]


class _Redraw(Exception):
    """The sizes make too little or too much work."""


class Graph:
    def __init__(self, draws: random.Random) -> None:
        self.draws, self.values = draws, np.random.default_rng(draws.getrandbits(32))
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: dict[str, Any] = {}
        self.sizes: list[str] = []

    def pick(self, *options: Any) -> Any:
        return self.draws.choice(options)

    def size(self, least: int, most: int, step: int = 1) -> int:
        """Even on a logarithmic scale."""
        drawn = math.exp(self.draws.uniform(math.log(least), math.log(most)))
        return max(round(drawn / step), 1) * step

    def channels(self, least: int, most: int) -> int:
        return self.size(least, most, self.pick(2, 8, 8, 16, 32))

    def require(self, amount: float, limits: tuple[float, float], **sizes: Any) -> None:
        if not limits[0] <= amount <= limits[1]:
            raise _Redraw
        self.sizes += [f"{name} {str(x).replace(' ', '')}" for name, x in sizes.items()]

    def input(self, *shape: int, below: int = 0) -> str:
        name, values = f"input{len(self.inputs)}", self.values
        drawn = (
            values.integers(0, below, shape) if below else values.standard_normal(shape, "float32")
        )
        self.inputs[name] = drawn
        return name

    def constant(self, value: Any, dtype: str = "int64") -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, *shape: int, terms: int = 1) -> str:
        drawn = self.values.standard_normal(shape, "float32") / math.sqrt(terms)
        return self.constant(drawn, "float32")

    def add(self, operator: str, *inputs: str, results: int = 1, **attributes: Any) -> str:
        names = [f"value{len(self.nodes)}.{n}" for n in range(results)]
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[0]

    def activation(self, x: str) -> str:
        kind = self.pick("Relu", "Relu", "LeakyRelu", "HardSwish", "Silu", "Gelu", None)
        self.sizes += [kind] if kind else []
        if kind == "Silu":
            return self.add("Mul", x, self.add("Sigmoid", x))
        return self.add(kind, x) if kind else x

    def dense(self, x: str, terms: int, columns: int) -> str:
        product = self.add("MatMul", x, self.weight(terms, columns, terms=terms))
        return self.add("Add", product, self.weight(columns))

    def layer_norm(self, x: str, width: int) -> str:
        return self.add("LayerNormalization", x, self.weight(width), self.weight(width))

    def image(self, rank: int = 2) -> tuple[int, ...]:
        """A batch, channels and lengths."""
        most = {1: 16000, 2: 160, 3: 40}[rank]
        lengths = [self.size(7 if rank > 1 else 50, most) for _ in range(rank)]
        lengths = lengths if self.pick(True, False) else lengths[:1] * rank
        return self.pick(1, 1, 1, 2, 4), self.channels(16, 768), *lengths

    def tokens(self) -> tuple[int, int, int]:
        return self.pick(1, 1, 2, 8), self.size(1, 1024), self.size(96, 2048, 32)


def _convolution(rank: int, form: str) -> Callable[[Graph], Any]:
    def draw(g: Graph) -> Any:
        batch, channels, *lengths = g.image(rank)
        filters, groups, stride, dilation = g.channels(16, 768), 1, 1, 1
        window = g.pick(3, 3, 5, 7, 9) if rank == 1 else g.pick(3, 3, 3, 5) if rank == 2 else 3
        if form == "pointwise":
            window = 1
        elif form == "first":
            channels, filters, window, stride = g.pick(1, 3), g.channels(16, 96), g.pick(3, 7), 2
            lengths = [n * 3 for n in lengths]
        elif form == "strided":
            stride = g.pick(2, 2, 3, 5) if rank == 1 else 2
        elif form == "dilated":
            dilation = g.pick(2, 3, 4)
        elif form == "grouped":
            groups = g.pick(2, 4, 8, 32)
            channels, filters = groups * g.size(4, 48, 2), groups * g.size(4, 48, 2)
        elif form == "depthwise":
            groups = filters = channels
            stride, window = (
                g.pick(1, 1, 2),
                g.pick(3, 3, 5, 7) if rank == 2 else g.pick(3, 4, 15, 31),
            )
        elif form == "transposed":
            stride = g.pick(2, 4, 8) if rank == 1 else 2
            window = stride * g.pick(1, 2)
        terms = channels // groups * window**rank
        pixels = math.prod(lengths) / (1 if form == "transposed" else stride**rank)
        limits = (5e5, 1e8) if form == "depthwise" else _PRODUCTS
        shape = batch, channels, *lengths
        g.require(batch * filters * pixels * terms, limits, of=shape, to=filters, window=window)
        g.require(max(math.prod(shape), batch * filters * pixels), (0, _ELEMENTS[1]))
        steps = {"stride": stride, "dilation": dilation, "groups": groups}
        g.sizes += [f"{name} {n}" for name, n in steps.items() if n > 1]
        pad, operator, order = window // 2 * dilation, "Conv", (filters, channels // groups)
        if form == "transposed":
            pad, operator, order = (window - stride) // 2, "ConvTranspose", (channels, filters)
        weight = g.weight(*order, *[window] * rank, terms=terms)
        attributes = {"strides": [stride] * rank, "dilations": [dilation] * rank, "group": groups}
        x = g.add(
            operator,
            g.input(*shape),
            weight,
            g.weight(filters),
            pads=[pad] * 2 * rank,
            **attributes,
        )
        return g.activation(x)

    return draw


def _dense(g: Graph) -> Any:
    shape, columns = g.tokens(), g.size(64, 4096, g.pick(1, 32, 32))
    g.require(math.prod(shape) * columns, (1e6, _PRODUCTS[1]), of=shape, to=columns)
    return g.activation(g.dense(g.input(*shape), shape[-1], columns))


def _feed_forward(g: Graph) -> Any:
    shape = g.tokens()
    width = shape[-1]
    g.require(math.prod(shape) * width * 8, _PRODUCTS, of=shape)
    x = g.input(*shape)
    hidden = g.activation(g.dense(x, width, 4 * width))
    return g.layer_norm(g.add("Add", g.dense(hidden, 4 * width, width), x), width)


def _product(g: Graph) -> Any:
    batch, (rows, columns, terms) = g.size(1, 64), (g.size(8, 1500) for _ in range(3))
    g.require(batch * rows * columns * terms, _PRODUCTS, of=(batch, rows, columns, terms))
    if g.pick(True, False):
        return g.add("MatMul", g.input(batch, rows, terms), g.input(batch, terms, columns))
    g.sizes.append("transposed")
    second = g.add("Transpose", g.input(batch, columns, terms), perm=(0, 2, 1))
    return g.add("MatMul", g.input(batch, rows, terms), second)


def _attention(g: Graph) -> Any:
    batch, heads, depth = g.pick(1, 1, 4), g.size(2, 16), g.pick(32, 40, 64, 64, 80, 128)
    keys = g.size(16, 1500)
    queries = g.pick(keys, keys, 1, g.size(16, 1024))
    g.require(
        2 * batch * heads * queries * keys * depth,
        (5e5, _PRODUCTS[1]),
        of=(batch, heads, queries, keys, depth),
    )
    query, key, value = (g.input(batch, n, heads, depth) for n in (queries, keys, keys))
    query, value = (g.add("Transpose", x, perm=(0, 2, 1, 3)) for x in (query, value))
    scores = g.add("MatMul", query, g.add("Transpose", key, perm=(0, 2, 3, 1)))
    scores = g.add("Mul", scores, g.constant(depth**-0.5, "float32"))
    weights = g.add("Softmax", g.add("Add", scores, g.input(batch, 1, 1, keys)), axis=-1)
    return g.add("Transpose", g.add("MatMul", weights, value), perm=(0, 2, 1, 3))


def _tokens_in(g: Graph) -> tuple[str, tuple[int, ...]]:
    g.require(math.prod(shape := g.tokens()), _ELEMENTS, of=shape)
    return g.input(*shape), shape


def _image_in(g: Graph) -> tuple[str, tuple[int, ...]]:
    g.require(math.prod(shape := g.image()), _ELEMENTS, of=shape)
    return g.input(*shape), shape


def _token_norm(g: Graph) -> Any:
    x, shape = _tokens_in(g)
    x = g.add("Add", x, g.input(*shape)) if g.pick(True, False) else x
    if g.pick(True, False):
        return g.layer_norm(x, shape[-1])
    g.sizes.append("RMS")
    mean = g.add("ReduceMean", g.add("Mul", x, x), g.constant([-1]))
    root = g.add("Sqrt", g.add("Add", mean, g.constant(1e-6, "float32")))
    return g.add("Mul", g.add("Div", x, root), g.weight(shape[-1]))


def _image_norm(g: Graph) -> Any:
    x, shape = _image_in(g)
    channels, kind = shape[1], g.pick("instance", "group", "channel")
    g.sizes.append(kind)
    if kind == "channel":  # as in ConvNeXt
        x = g.layer_norm(g.add("Transpose", x, perm=(0, 2, 3, 1)), channels)
        return g.add("Transpose", x, perm=(0, 3, 1, 2))
    count = channels if kind == "instance" else math.gcd(channels, 32)
    x = g.add("Reshape", x, g.constant([shape[0], count, -1])) if kind == "group" else x
    x = g.add("InstanceNormalization", x, g.weight(count), g.weight(count))
    if kind == "group":
        x = g.add("Mul", g.add("Reshape", x, g.constant(shape)), g.weight(channels, 1, 1))
    return g.activation(x)


def _any_shape(g: Graph) -> tuple[int, ...]:
    shape = tuple(g.size(2, g.pick(30, 2000, 200_000)) for _ in range(g.pick(2, 2, 3, 4)))
    g.require(math.prod(shape), _ELEMENTS, of=shape)
    return shape


def _softmax(g: Graph) -> Any:
    shape = _any_shape(g)
    axis, operator = g.pick(-1, -1, 1), g.pick("Softmax", "Softmax", "LogSoftmax")
    g.sizes.append(f"{operator} {axis}")
    return g.add(operator, g.input(*shape), axis=axis)


def _reduction(g: Graph) -> Any:
    shape = _any_shape(g)
    axes = sorted(g.draws.sample(range(len(shape)), g.pick(1, 1, len(shape) - 1)))
    operator = g.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ArgMax")
    if operator == "ArgMax":
        g.sizes.append(f"ArgMax {axes[0]}")
        return g.add("Cast", g.add(operator, g.input(*shape), axis=axes[0]), to=TensorProto.FLOAT)
    g.sizes.append(f"{operator} {axes}")
    return g.add(operator, g.input(*shape), g.constant(axes), keepdims=0)


def _transpose(g: Graph) -> Any:
    shape = _any_shape(g)
    order = g.draws.sample(range(len(shape)), len(shape))
    g.require(order != sorted(order), (1, 1), order=order)
    return g.add("Transpose", g.input(*shape), perm=order)


def _pool(g: Graph) -> Any:
    x, _ = _image_in(g)
    operator = g.pick("MaxPool", "MaxPool", "AveragePool", "GlobalAveragePool")
    window, stride, pad = g.pick((2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (5, 1, 2))
    if operator == "GlobalAveragePool":
        g.sizes.append(operator)
        return g.add(operator, x)
    g.sizes.append(f"{operator} {window} stride {stride} pad {pad}")
    return g.add(operator, x, kernel_shape=[window] * 2, strides=[stride] * 2, pads=[pad] * 4)


def _squeeze_and_excite(g: Graph) -> Any:
    x, (_, channels, *_) = _image_in(g)
    few = channels // 4
    gate = g.add("Conv", g.add("GlobalAveragePool", x), g.weight(few, channels, 1, 1))
    gate = g.add("Conv", g.add("Relu", gate), g.weight(channels, few, 1, 1, terms=few))
    return g.add("Mul", x, g.add("Sigmoid", gate))


def _resize(g: Graph) -> Any:
    shape, scale, mode = g.image(), g.pick(2, 2, 4, 0.5), g.pick("nearest", "linear")
    g.require(math.prod(shape) * max(scale**2, 1), _ELEMENTS, of=shape, by=scale, mode=mode)
    scales = g.constant([1, 1, scale, scale], "float32")
    plain = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g.add(
        "Resize", g.input(*shape), "", scales, mode=mode, **(plain if mode == "nearest" else {})
    )


def _concatenation(g: Graph) -> Any:
    shape = list(g.pick(g.image, g.tokens)())
    axis = g.pick(1, 1, len(shape) - 1)
    parts = [g.size(max(shape[axis] // 8, 1), shape[axis]) for _ in range(g.pick(2, 2, 3, 6))]
    shapes: Sequence[list[int]] = [[*shape[:axis], n, *shape[axis + 1 :]] for n in parts]
    g.require(sum(map(math.prod, shapes)), _ELEMENTS, of=shapes[0], parts=parts, axis=axis)
    return g.activation(g.add("Concat", *(g.input(*x) for x in shapes), axis=axis))


def _embedding(g: Graph) -> Any:
    (batch, length, width), rows = g.tokens(), g.size(1000, 50_000)
    g.require(rows * width, (0, 2e7))
    g.require(batch * length * width, (2e4, _ELEMENTS[1]), of=(batch, length, width), rows=rows)
    x = g.add("Gather", g.weight(rows, width), g.input(batch, length, below=rows))
    return g.layer_norm(g.add("Add", x, g.weight(length, width)) if g.pick(0, 1) else x, width)


def _gather(g: Graph) -> Any:
    shape = _any_shape(g)
    axis = g.draws.randrange(len(shape))
    count = g.size(max(shape[axis] // 4, 1), shape[axis])
    g.sizes.append(f"{count} along {axis}")
    return g.add("Gather", g.input(*shape), g.input(count, below=shape[axis]), axis=axis)


def _rotary(g: Graph) -> Any:
    shape = 1, g.size(2, 32), g.size(8, 1024), g.pick(64, 80, 128)
    g.require(math.prod(shape), _ELEMENTS, of=shape)
    x, half, last = g.input(*shape), shape[-1] // 2, g.constant([3])
    low, high = (
        g.add("Slice", x, g.constant([n]), g.constant([n + half]), last) for n in (0, half)
    )
    turned = g.add("Concat", g.add("Neg", high), low, axis=3)
    return g.add("Add", *(g.add("Mul", y, g.weight(*shape[2:])) for y in (x, turned)))


_FORMS = {
    1: ("plain", "strided", "dilated", "depthwise", "transposed"),
    2: ("plain", "pointwise", "first", "strided", "dilated", "grouped", "depthwise", "transposed"),
    3: ("plain", "strided"),
}
KINDS: dict[str, Callable[[Graph], Any]] = {
    **{f"conv{n}d {form}": _convolution(n, form) for n, forms in _FORMS.items() for form in forms},
    "dense": _dense, "feed-forward": _feed_forward, "product": _product, "attention": _attention,
    "token norm": _token_norm, "image norm": _image_norm, "softmax": _softmax,
    "reduction": _reduction, "transpose": _transpose, "pool": _pool,
    "squeeze and excite": _squeeze_and_excite, "resize": _resize, "concatenation": _concatenation,
    "embedding": _embedding, "gather": _gather, "rotary": _rotary,
}  # fmt: skip


def draw(kind: str, seed: int) -> Piece:
    draws = random.Random(f"{kind} {seed}")
    while True:
        g = Graph(draws)
        try:
            result = KINDS[kind](g)
        except _Redraw:
            continue
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in g.inputs.items()
        ]
        output = helper.make_tensor_value_info(result, TensorProto.FLOAT, None)
        graph = helper.make_graph(g.nodes, "piece", inputs, [output], g.constants)
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
        return Piece(f"{kind} ({seed}): {', '.join(g.sizes)}", model.SerializeToString(), g.inputs)
