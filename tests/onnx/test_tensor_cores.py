"""Models in 16 bits on CUDA: which kernels they become, and that they agree with the CPU."""

import numpy as np
import pytest

import te
from tests.onnx.networks import network
from tests.onnx.small_models import one_node, random, run


def half(*shape):
    return random(*shape, dtype="float16")


def compiled(proto, feeds):
    """The names of its groups, and the source of each CUDA function."""
    model = te.frontend.onnx.compile(proto, "cuda -emulate", progress=False)
    for found, wanted in zip(model.run(feeds), run(proto, feeds), strict=True):
        np.testing.assert_allclose(found, wanted, 6e-3, 6e-3, strict=True)
    functions = model._current().kernel.get_source().split("// Grid")[1:]
    return [x.name for x in model._current().groups], functions


def test_a_residual_block_has_a_kernel_for_each_convolution():
    text = """(float16[1, 16, n, n] x) => (float16[] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w, b)
        c = Relu(a)
        d = Conv <pads = [1, 1, 1, 1]> (c, w, b)
        e = BatchNormalization(d, b, b, b, v)
        f = Add(e, c)
        y = Relu(f)
    }"""
    proto = network(text, w=half(16, 16, 3, 3) / 16, b=half(16) / 2, v=abs(half(16)) + 1)
    groups, functions = compiled(proto, {"x": half(1, 16, 5, 5)})
    assert [name.split("_")[0] for name in groups] == ["conv", "conv"]
    assert sum("te_mma(" in x for x in functions) == 2


def test_single_rows_and_depthwise_convolutions_keep_their_digits():
    text = """(float16[1, 4, 3, 3] x) => (float16[] y) {
        a = Mul(x, large)
        b = Conv <group = 4> (a, w)
        c = Flatten(b)
        d = MatMul(c, v)
        y = Div(d, large)
    }"""
    proto = network(text, large=np.float16(6e4), w=half(4, 1, 2, 2), v=half(16, 16))
    compiled(proto, {"x": half(1, 4, 3, 3)})


SPELLED_OUT = """(float16[b, 2, n, 24] q, float16[b, 1, 1, n] mask) => (float16[] y) {
    t = Transpose <perm = [0, 1, 3, 2]> (q)
    s = MatMul(q, t)
    u = Div(s, root)
    w = Add(u, mask)
    p = Softmax(w)
    o = MatMul(p, q)
    y = Transpose <perm = [0, 2, 1, 3]> (o)
}"""
Q, KV, X = half(1, 4, 20, 16), half(1, 2, 33, 16), half(2, 20, 32)
ATTENTION = {
    "spelled out": lambda: (
        network(SPELLED_OUT, root=np.float16(5)),
        {"q": half(2, 2, 19, 24), "mask": half(2, 1, 1, 19)},
    ),
    "grouped": lambda: one_node("Attention", 23, [Q, KV, KV], is_causal=1, softcap=20.0),
    "joined heads": lambda: one_node("Attention", 23, [X, X, X], q_num_heads=2, kv_num_heads=2),
    "padded": lambda: one_node(
        "com.microsoft.MultiHeadAttention",
        18,
        [X, X, X, None, np.int32([20, 7])],
        num_heads=2,
        unidirectional=1,
    ),
}


@pytest.mark.sweep(cases=1)
@pytest.mark.parametrize("name", ATTENTION)
def test_attention_is_one_kernel(name):
    _, (function,) = compiled(*ATTENTION[name]())
    assert "te_mma(" in function


@pytest.mark.long
def test_attention_reads_its_cache_in_16_bits():
    inputs = [half(2, 20, 64), X, X, KV[[0, 0]], KV[[0, 0]], np.int32([24, 19]), [np.int32(25)]]
    name = "com.microsoft.GroupQueryAttention"
    groups, _ = compiled(*one_node(name, 18, inputs, 3, num_heads=4, kv_num_heads=2))
    assert [x for x in groups if "narrow" in x or "cast" in x or "matmul" in x] == groups[-1:]


def test_the_cpus_layouts_accept_convolutions_in_16_bits():
    text = """(float16[1, 32, 4, 4] x) => (float16[] y) {
        a = Conv(x, w)
        y = Conv <group = 32> (a, v)
    }"""
    w, v, x = half(32, 32, 1, 1) / 4, half(32, 1, 1, 1), half(1, 32, 4, 4)
    (found,) = run(network(text, w=w, v=v), {"x": x})
    wanted = np.einsum("fc,nchw,f->nfhw", w[..., 0, 0], x, v.ravel(), dtype="float64")
    np.testing.assert_allclose(found, wanted, 2e-3, 2e-3)
