"""Images stay in blocks of channels, and the parts of a concatenation are written in place."""

import numpy as np
import pytest

import te
from benchmarks.networks import Network, Value
from tests.onnx.networks import check, checked, network, normal

X = {"x": normal(1, 16, 4, 4)}
MOVES = {"transpose", "concatenate", "slice", "take", "gather_channels", "identity", "conv"}


def of_image(body, batch=1, **weights):
    """The result is the mean of `z` for each channel, which is the same in both layouts."""
    text = f"(float[{batch}, 16, 4, 4] x) => (float[] y) {{ {body} y = GlobalAveragePool(z) }}"
    return network(text, **weights)


def kernels(model):
    return [[node.operator.name for node in x.nodes] for x in model._current().groups]


def moves(model):
    return [name for kernel in kernels(model) for name in kernel if name in MOVES]


def dense_block(batch=1):
    body = """a = Conv(x, w1) b = Conv <pads = [1, 1, 1, 1]> (a, w2) c = Concat <axis = 1> (a, b)
        d = BatchNormalization(c, scale, shift, mean, variance) e = Relu(d) f = Conv(e, w3)
        g = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (f)
        h = Concat <axis = 1> (a, b, f, g) z = Conv(h, w4)"""
    vectors = dict.fromkeys(["scale", "shift", "mean", "variance"], (32,))
    shapes = {
        "w1": (16, 16, 1, 1),
        "w2": (16, 16, 3, 3),
        "w3": (16, 32, 1, 1),
        "w4": (16, 64, 1, 1),
    }
    return of_image(body, batch, **shapes, **vectors)


def test_a_dense_block_copies_nothing():
    model = checked(dense_block(), X)
    assert not moves(model)
    assert kernels(model)[2] == ["subtract", "multiply", "add", "relu", "blocked_conv"]
    assert moves(checked(dense_block(), X, disable=["concatenate_in_place"])) == ["concatenate"] * 2


@pytest.mark.parametrize("batch", [1, pytest.param("batch", marks=pytest.mark.long)])
def test_the_layers_of_a_deep_dense_block_share_a_kernel(batch):
    net = Network()
    features = [net.conv(net.input(batch, 16, 4, 4), 32, 1)]
    for _ in range(10):
        x = net.relu(net.batch_norm(net.concat(features)))
        features.append(net.conv(x, 16, 1, bias=False))
    model = checked(net.output(net.concat(features)), X)
    layers = [x for x in model._current().groups if x.with_open_channels]
    assert len(layers) >= 9 and len({x.structure for x in layers}) == 1


def test_a_batch_is_joined_in_blocks():
    model = checked(dense_block("batch"), {"x": normal(2, 16, 4, 4)})
    assert moves(model) == ["concatenate"] * 2


def test_the_halves_of_a_split_are_read_where_they_are():
    body = """a = Conv(x, w1) b, c = Split <axis = 1> (a) d = Conv(c, w2) e = Add(c, d)
        f = Concat <axis = 1> (b, c, e) z = Conv(f, w3)"""
    model = checked(of_image(body, w1=(96, 16, 1, 1), w2=(48, 48, 1, 1), w3=(16, 144, 1, 1)), X)
    assert len(kernels(model)) == 3 and not moves(model)


def test_a_shuffle_moves_nothing_and_groups_keep_their_blocks():
    body = """a = Conv <group = 2> (x, w1) b = Conv <group = 24, pads = [1, 1, 1, 1]> (a, w2)
        c = Reshape(b, split) d = Transpose <perm = [0, 2, 1, 3, 4]> (c) e = Reshape(d, joined)
        f = Conv <group = 96> (e, w3) z = Conv(f, w4)"""
    shapes = {"split": np.int64([1, 3, 32, 4, 4]), "joined": np.int64([1, 96, 4, 4])}
    weights = {"w1": (96, 8, 1, 1), "w2": (96, 4, 3, 3), "w3": (96, 1, 2, 2), "w4": (16, 96, 1, 1)}
    assert not moves(checked(of_image(body, **shapes, **weights), X))


def test_excitation_resizing_padding_and_instance_norms_keep_the_blocks():
    body = """a = Conv(x, w1) b = GlobalAveragePool(a) c = Conv(b, w2) d = Conv(c, w3)
        e = Sigmoid(d) f = Mul(a, e) g = Conv(f, w1) h = Resize <mode = "linear"> (g, , scales)
        i = InstanceNormalization(h, scale, shift) j = Pad <mode = "reflect"> (i, pads)
        z = Conv(j, w4)"""
    weights = {"w1": (16, 16, 1, 1), "w2": (3, 16, 1, 1), "w3": (16, 3, 1, 1), "w4": (16, 16, 3, 3)}
    sizes = {"scales": np.float32([1, 1, 2, 1.5]), "pads": np.int64([0, 0, 1, 0, 0, 0, 2, 1])}
    model = checked(of_image(body, scale=(16,), shift=(16,), **weights, **sizes), X)
    assert not moves(model)
    assert ["multiply", "blocked_conv"] in kernels(model)


def test_an_epilogue_is_in_the_stage_of_its_convolution():
    text = """(float[1, 16, 4, 4] x) => (float[] y) { a = Conv(x, w) b = Conv(a, w, bias)
        c = Sigmoid(b) d = Mul(b, c) e = Add(d, a) f = Conv(e, w) y = GlobalAveragePool(f) }"""
    group = checked(network(text, w=(16, 16, 1, 1), bias=(16,)), X)._current().groups[1]
    (result,) = group.define()[1]
    assert len(group.nodes) == 5 and result.op.reduce_axis
    assert not any(getattr(x.op, "reduce_axis", ()) for x in result.op.input_tensors)
    with pytest.raises(te.DefinitionError, match="inline takes"):
        te.tir.inline(1, [te.placeholder((1,))])


def test_idle_lanes_spread_no_nan():
    """Those of `a` are infinite, and those of the slice hold a NaN that it leaves out."""
    body = """a = Conv(x, w1) b = Reciprocal(a) c = Add(b, poison)
        d = Slice(c, one, end, one) z = Conv(d, w2)"""
    poison = np.float32([np.nan, *[0] * 44]).reshape(45, 1, 1)
    sizes = {"one": np.int64([1]), "end": np.int64([45])}
    weights = {"w1": np.abs(normal(45, 16, 1, 1)), "w2": (32, 44, 1, 1)}
    proto, feeds = of_image(body, poison=poison, **sizes, **weights), {"x": np.abs(X["x"])}
    model = checked(proto, feeds)
    assert not moves(model) and np.isfinite(model.run(feeds)[0]).all()


def test_a_result_may_hold_the_parts_but_is_no_part():
    text = """(float[1, 16] x) => (float[] y, float[] z, float[] c) {
        a = MatMul(x, w) b = MatMul(a, w) y = Concat <axis = 1> (a, b)
        c = MatMul(b, w) z = Concat <axis = 1> (c, b) }"""
    proto, x = network(text, w=(16, 16)), normal(1, 16)
    model = checked(proto, {"x": x})
    assert moves(model) == ["concatenate"]
    outputs = [np.empty((1, 2 * n), "float32")[:, ::2] for n in (32, 32, 16)]
    model.kernel(x, *outputs)
    np.testing.assert_equal(outputs, model.run(x))


def test_a_step_may_read_and_write_parts_that_are_apart():
    x, rows = te.placeholder((4,), name="x"), te.placeholder((8,), name="rows")
    doubled = te.compute((4,), lambda i: x[i] * 2)
    kernel = te.auto_build(doubled, [x, doubled])

    def composed(start):
        first, second = (te.steps.Part(rows, (4,), n) for n in (0, start))
        return te.compose([(kernel, [x, first]), (kernel, [first, second])], [x, rows])

    assert composed(4)(np.ones(4, "float32")).tolist() == [2] * 4 + [4] * 4
    with pytest.raises(te.ArgumentError, match="overlap"):
        composed(3)


def random_network(seed):
    """Nodes that keep images at 4 x 5, on awkward numbers of channels."""
    random, net = np.random.default_rng(seed), Network()

    def pick(items):
        return items[random.integers(len(items))]

    def divisor(x):
        return pick([n for n in range(1, x.channels + 1) if x.channels % n == 0])

    def grouped(x):
        size = x.channels // (groups := divisor(x))
        return net.conv(x, groups * pick([size, size, 2, 15]), pick([1, 3]), 1, groups)

    def shuffled(x):
        split = net.node("Reshape", x, [0, divisor(x), -1, 4, 5])
        return net.node(
            "Reshape", net.node("Transpose", split, perm=[0, 2, 1, 3, 4]), [0, -1, 4, 5]
        )

    def sliced(x):
        start, step = pick([0, 1, 8, 16]) % x.channels, pick([1, 1, 2, -1])
        end = -99 if step < 0 else start + pick([8, 16, 30, 99])
        count = len(range(x.channels)[start:end:step])
        return net.node("Slice", x, [start], [end], [1], [step], channels=count)

    def cropped(x):
        twice = net.node("Concat", x, net.relu(x), axis=3)
        return net.node("Slice", twice, [2], [7], [3])

    def through_channels_last(x):
        last = net.node("Softmax", net.node("Transpose", x, perm=[0, 2, 3, 1]))
        return net.conv(
            net.node("Transpose", last, perm=[0, 3, 1, 2]), x.channels, 3, 1, x.channels
        )

    steps = [
        lambda x: net.relu(net.conv(x, pick([3, 16, 24, 30, 32, 45]), pick([1, 3]))),
        lambda x: net.conv(x, x.channels, 3, 1, x.channels),
        lambda x: net.concat([x, *(pick(values) for _ in range(pick([1, 2])))]),
        lambda x: net.concat([x, net.conv(x, pick([16, 20]), 1)]),
        lambda x: net.node("Add", x, pick([y for y in values if y.channels == x.channels])),
        lambda x: net.node("Mul", x, net.conv(net.node("GlobalAveragePool", x), x.channels, 1)),
        lambda x: net.node("Sub", x, net.conv(x, 1, 1)),
        lambda x: net.node("Gather", x, random.integers(-1, x.channels, 16), axis=1, channels=16),
        lambda x: net.pool(pick(["MaxPool", "AveragePool"]), x, 3, 1, 1),
        net.batch_norm, grouped, shuffled, sliced, sliced, cropped, through_channels_last,
    ]  # fmt: skip
    batch = pick([1, 1, 2, "batch"])
    values: list[Value] = [net.input(batch, 16, 4, 5)]
    values.append(net.conv(values[0], pick([16, 32, 45, 48]), 3))
    for _ in range(6):
        values.append(pick(steps)(values[-1]))
    net.output(pick(values[1:-1]))
    return net.output(values[-1]), {"x": normal(1 if batch == 1 else 2, 16, 4, 5)}


@pytest.mark.long
@pytest.mark.parametrize("seed", range(60))
def test_random_networks(seed):
    proto, feeds = random_network(seed)
    check(te.frontend.onnx.compile(proto, progress=False), proto, feeds)
