"""What each pass does, and that none changes a result."""

from pathlib import Path

import numpy as np
import pytest

import te
from benchmarks.models import peak_live_bytes
from te.graph import compiler
from tests.onnx.networks import checked, convolutional, network, normal, transformer

X = {"x": normal(2, 3, 4)}


def operators(model):
    return [node.operator.name for node in model.graph.nodes]


def kernels(model):
    return [group.name for group in model._current().groups]


def of_x(body, outputs="float y", **weights):
    outputs = ", ".join(f"{x.split()[0]}[] {x.split()[1]}" for x in outputs.split(", "))
    return network(f"(float[2, 3, 4] x) => ({outputs}) {{ {body} }}", **weights)


@pytest.mark.parametrize(
    ("name", "proto", "left"),
    [
        ("dead_code", of_x("unused = Exp(x) y = Abs(x)"), ["abs"]),
        ("fold_constants", of_x("a = Exp(w) b = Mul(a, w) y = Add(x, b)", w=(4,)), ["add"]),
        ("common_subexpressions", of_x("a = Exp(x) b = Exp(x) y = Add(a, b)"), ["exp", "add"]),
        ("simplify_algebra",
         of_x("a = Add(zero, x) b = Identity(a) c = Pow(b, two) y = Div(c, two)",
              zero=-np.zeros(4, "f"), two=np.float32(2)), ["multiply", "multiply"]),
        ("cancel_views",
         of_x("""a = Transpose <perm = [2, 0, 1]> (x) b = Add(a, w) c = Reshape(b, flat)
                 d = Mul(c, v) e = Reshape(d, back) y = Transpose <perm = [1, 2, 0]> (e)""",
              w=(2, 1), v=np.float32(3), flat=np.int64([4, 6]), back=np.int64([4, 2, 3])), None),
        ("fold_batch_norm",
         of_x("a = Conv(x, w, b) y = BatchNormalization(a, scale, shift, mean, variance)",
              w=(5, 3, 2), b=(5,), scale=(5,), shift=(5,), mean=(5,), variance=(5,)),
         ["conv", "add"]),
    ],
)  # fmt: skip
def test_a_pass_removes_nodes_and_can_be_switched_off(name, proto, left):
    found = operators(checked(proto, X))
    assert found == (left or ["add", "multiply"])
    assert operators(checked(proto, X, disable=[name])) != found


def test_each_pass_is_a_file_and_the_manual_has_it():
    folder, manual = Path(compiler.__file__).with_name("passes"), Path(__file__).parents[2] / "docs"
    # te.compose plans the memory.
    assert {path.stem for path in folder.glob("[a-z]*.py")} == set(compiler.PASSES) - {
        "plan_memory"
    }
    assert all(f"| `{name}` |" in (manual / "onnx.md").read_text() for name in compiler.PASSES)


def test_a_shared_convolution_keeps_its_weights_when_a_norm_is_folded():
    vectors = dict.fromkeys(["b", "scale", "shift", "mean", "variance"], (5,))
    body = (
        "z = Conv(x, w, b) a = Identity(z) y = BatchNormalization(a, scale, shift, mean, variance)"
    )
    model = checked(of_x(body, "float y, float z", w=(5, 3, 2), **vectors), X)
    assert operators(model).count("conv") == 1


def test_algebra_keeps_broadcasts_and_nan():
    proto = of_x(
        "a = Mul(x, zero) y = Add(a, wide)", zero=np.float32(0), wide=np.zeros((2, 1, 1, 1), "f")
    )
    (y,) = te.frontend.onnx.compile(proto).run(np.full((2, 3, 4), np.inf, "float32"))
    assert y.shape == (2, 2, 3, 4)
    assert np.isnan(y).all()


def test_a_quotient_that_is_whole_stays_whole():
    proto = of_x("a = Div(x, divisor) y = Floor(a)", divisor=np.float32(41))
    (y,) = te.frontend.onnx.compile(proto).run(np.full((2, 3, 4), 41, "float32"))
    assert (y == 1).all()


@pytest.mark.parametrize("rows", [1, 8])
def test_the_weights_of_half_products_stay_in_16_bits(rows):
    x, w = (normal(*shape).astype("float16") for shape in ((rows, 40), (40, 24)))
    proto = network(f"(float16[{rows}, 40] x) => (float16[] y) {{ y = MatMul(x, w) }}", w=w)
    model = te.frontend.onnx.compile(proto)
    (product,) = (node for node in model.graph.nodes if node.operator.name == "matmul")
    assert [x.dtype for x in product.inputs] == ["float16", "float16"]
    (y,) = model.run(x)
    assert y.dtype == "float16"
    np.testing.assert_allclose(y, x.astype("float64") @ w, rtol=1e-3, atol=1e-4)


def test_blocks_are_kept_between_layers_and_epilogues_are_fused():
    model = checked(*convolutional())
    assert "transpose" not in operators(model)
    assert kernels(model)[:3] == ["blocked_conv_add_relu", "winograd_conv_add", "pool"]
    assert len(kernels(model)) == 6


@pytest.mark.sweep(cases=2)
@pytest.mark.parametrize("name", ["block_layouts", "winograd", "fuse_operators", "pack_weights"])
def test_a_network_is_right_without_a_pass(name):
    usual, model = checked(*convolutional()), checked(*convolutional(), disable=[name])
    if name == "pack_weights":
        assert any(x.array is not None for x in model._current().groups[0].inputs)
    else:
        assert kernels(model) != kernels(usual)


@pytest.mark.long
def test_with_no_pass_at_all():
    checked(*convolutional(8, 6), disable=compiler.PASSES)
    checked(*transformer(), disable=compiler.PASSES)


def test_odd_channels_are_padded_to_blocks():
    text = """(float[1, 45, 14, 14] x) => (float[] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w1)
        b = Add(a, x)
        c = MaxPool <kernel_shape = [2, 2]> (b)
        y = Conv <strides = [2, 2]> (c, w2)
    }"""
    proto = network(text, w1=(45, 45, 3, 3), w2=(30, 45, 2, 3))
    names = operators(checked(proto, {"x": normal(1, 45, 14, 14)}))
    assert {"winograd_conv", "blocked_conv"} <= set(names) and "conv" not in names


@pytest.mark.sweep(cases=2)
@pytest.mark.parametrize("groups", [1, 2, 32])
@pytest.mark.parametrize(("stride", "pads"), [(1, [6, 6, 6, 6]), (2, [15, 0, 7, 9])])
def test_rows_of_padding_are_skipped(groups, stride, pads):
    options = f"dilations = [6, 3], strides = [{stride}, 1], pads = {pads}, group = {groups}"
    text = f"""(float[2, 32, 9, 7] x) => (float[] y) {{
        a = Conv (x, mixing)
        y = Conv <{options}> (a, w)
    }}"""
    proto = network(text, mixing=(32, 32, 1, 1), w=(32, 32 // groups, 3, 3))
    model = checked(proto, {"x": normal(2, 32, 9, 7)})
    node = [x for x in model.graph.nodes if x.operator.name.endswith("_conv")][-1]
    inputs = [te.placeholder(x.shape) for x in node.inputs]
    assert node.operator.define(*inputs, **node.attributes).op.formula.reduction.where.variables


def test_a_filter_with_an_outlier_is_not_left_to_winograd():
    text = "(float[1, 32, 16, 16] x) => (float[] y) { y = Conv <pads = [1, 1, 1, 1]> (x, w) }"
    weights = normal(32, 32, 3, 3)
    weights[3, 4, 0, 0] = 1e6
    x = normal(1, 32, 16, 16)
    x[0, 4] = 0
    assert "blocked_conv" in operators(checked(network(text, w=weights), {"x": x}))


def test_blocked_values_reach_plain_readers():
    text = """(float[2, 8, 5, 5] x, float[5] row) => (float[] y, float[] z, float[] b) {
        a = Conv(x, w1)
        b = Add(a, row)
        c = Conv(x, w2)
        d = Concat <axis = 1> (b, c)
        y = Conv <group = 2> (d, w3)
        z = ReduceMean <axes = [1]> (c)
    }"""
    proto = network(text, w1=(16, 8, 1, 1), w2=(24, 8, 1, 1), w3=(16, 20, 2, 2))
    checked(proto, {"x": normal(2, 8, 5, 5), "row": normal(5)})


def test_attention_and_norms_are_fused():
    names = kernels(checked(*transformer()))
    assert "transpose_matmul_divide_softmax" in names
    assert names[-1].startswith("matmul_erf_add")


def test_memory_is_reused():
    proto, feeds = convolutional()
    shapes = {name: x.shape for name, x in feeds.items()}
    usual, wasteful = (checked(proto, feeds, shapes=shapes, disable=x) for x in ((), "plan_memory"))
    assert peak_live_bytes(usual) == usual.kernel.arena_bytes < wasteful.kernel.arena_bytes
