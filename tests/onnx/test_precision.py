"""16-bit models, the ends of each dtype's range, and integers that no float holds."""

import ml_dtypes
import numpy as np
import pytest

import te
from te.frontend.onnx.importer import import_graph
from te.graph.compiler import PASSES
from tests.onnx.networks import network
from tests.onnx.small_models import one_node, random, run

HALVES = "float16", "bfloat16"


def assert_rounded_once(found, exact):
    eps = float(ml_dtypes.finfo(found.dtype).eps)
    np.testing.assert_allclose(found.astype("float64"), exact, 0.51 * eps, 1e-6 * abs(exact).max())


def check_spelled_out_layer_norm(dtype, target="llvm", disable=()):
    """`d` is an output too, and a reshape stands in the way, so that no kernel holds it all."""
    text = f"""({dtype}[2, 8] x) => ({dtype}[] y, {dtype}[] d) {{
        m = ReduceMean <axes = [-1]> (x)
        d = Sub(x, m)
        p = Pow(d, two)
        q = Reshape(p, shape)
        v = ReduceMean <axes = [-1]> (q)
        w = Flatten <axis = 2> (v)
        s = Sqrt(w)
        y = Div(d, s)
    }}"""
    proto = network(text, two=np.array(2, dtype), shape=np.int64([1, 2, 8]))
    x = (random(2, 8) * 3000 + 9000).astype(dtype)
    y, d = te.frontend.onnx.compile(proto, target, disable=disable).run(x)
    exact = x.astype("float64") - x.astype("float64").mean(1, keepdims=True)
    assert y.dtype == d.dtype == dtype
    assert_rounded_once(d, exact)
    assert_rounded_once(y, exact / exact.std(1, keepdims=True))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("disable", [(), PASSES])
def test_a_spelled_out_layer_norm_is_rounded_once(dtype, disable):
    check_spelled_out_layer_norm(dtype, disable=disable)


def test_a_spelled_out_layer_norm_on_a_gpu(cuda_target):
    check_spelled_out_layer_norm("float16", cuda_target)


@pytest.mark.parametrize("rows", [1, 8])
def test_a_gemm_is_rounded_after_alpha_and_the_bias(rows):
    a, b = (np.float16(random(*shape) + 20) for shape in ((rows, 256), (256, 4)))
    c = np.full(4, -60000, "float16")
    (y,) = run(*one_node("Gemm", 13, [a, b, c], alpha=0.7, beta=1.1))
    exact = np.float32(0.7) * (a.astype("float64") @ b) + np.float32(1.1) * c.astype("float64")
    np.testing.assert_allclose(y, exact, 6e-4)


def test_tensor_cores_get_the_operands_of_a_16_bit_model(cuda_target):
    x, w = np.float16(random(16, 16) + 70), np.float16(random(16, 32) + 70)
    text = "(float16[16, 16] x) => (float16[] y) { a = Relu(x) b = MatMul(a, w) y = Sqrt(b) }"
    model = te.frontend.onnx.compile(network(text, w=w), cuda_target)
    (product,) = (node for node in model.graph.nodes if node.operator.name == "matmul")
    assert [each.dtype for each in product.inputs] == ["float16", "float16"]
    assert_rounded_once(model.run(x)[0], np.sqrt(x.astype("float64") @ w))


def test_a_cast_rounds():
    text = "(float[3] x) => (float[] y) { a = Cast <to = 10> (x) b = Neg(a) y = Cast <to = 1> (b) }"
    assert run(network(text), np.float32([2049, 1e5, 1e-9]))[0].tolist() == [-2048, -np.inf, 0]


def test_a_table_stays_in_16_bits():
    text = "(int64[2] i) => (float16[] y) { rows = Gather(table, i) y = Exp(rows) }"
    model = te.frontend.onnx.compile(network(text, table=random(9, 4, dtype="float16")))
    assert model.graph.nodes[0].inputs[0].dtype == "float16"


@pytest.mark.parametrize(
    ("dtype", "size", "tolerance"), [("float16", 300, 1e-3), ("float64", 1, 1e-13)]
)
def test_the_body_of_attention_neither_overflows_nor_narrows(dtype, size, tolerance):
    q = (random(1, 1, 4, 3, dtype="float64") * size).astype(dtype)
    (y,) = run(*one_node("Attention", 23, [q, q, q]))
    q = q[0, 0].astype("float64")
    terms = np.exp((scores := q @ q.T / np.sqrt(3)) - scores.max(1, keepdims=True))
    np.testing.assert_allclose(y[0, 0], terms / terms.sum(1, keepdims=True) @ q, tolerance)


@pytest.mark.parametrize("dtype", ["float16", "float", "double"])
def test_means_and_norms_hold_at_both_ends_of_the_range(dtype):
    text = f"""({dtype}[3, 1, 4] x) => ({", ".join(f"{dtype}[] {y}" for y in "abcdefgh")}) {{
        a = ReduceMean <axes = [2]> (x)
        b = ReduceL2 <axes = [2]> (x)
        c = ReduceLogSum <axes = [2]> (x)
        d = LpNormalization(x)
        e = LpPool <p = 3, kernel_shape = [2]> (x)
        f = GlobalLpPool(x)
        g = Mean(x, x, x, x, x)
        h = MeanVarianceNormalization <axes = [2]> (x)
    }}"""
    limits = np.finfo({"float": "float32"}.get(dtype, dtype))
    row = np.float64([[[1, 2, 3, 4]]]) / 8
    sizes = np.float64([limits.tiny * 16, 1, 2.0 ** (limits.maxexp - 1) * 1.75]).reshape(3, 1, 1)
    length = np.sqrt((row**2).sum())
    expected = [
        sizes * row.mean(),
        sizes * length,
        np.log(sizes) + np.log(row.sum()),
        row.repeat(3, 0) / length,
        sizes * np.cbrt(row[..., 1:] ** 3 + row[..., :-1] ** 3),
        sizes * length,
        sizes * row,
        sizes * (row - row.mean()) / (sizes * row.std() + float(np.float32(1e-9))),
    ]
    outputs = run(network(text), (sizes * row).astype(limits.dtype))
    for found, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(found, wanted, 4 * limits.eps)


def test_a_large_mean_does_not_cancel():
    text = """(float[4, 2, 8] x) => (float[] y, float[] z) {
        y = MeanVarianceNormalization <axes = [0, 2]> (x)
        z = BatchNormalization <epsilon = 0.0> (x, scale, shift, mean, variance)
    }"""
    vectors = {"scale": 0.7, "shift": 0, "mean": 1e4, "variance": 1}
    proto = network(text, **{name: np.full(2, x, "float32") for name, x in vectors.items()})
    y, z = run(proto, x := random(4, 2, 8) + np.float32(1e4))
    x, over = x.astype("float64"), {"axis": (0, 2), "keepdims": True}
    np.testing.assert_allclose(y, (x - x.mean(**over)) / x.std(**over), atol=1e-3)
    np.testing.assert_allclose(z, (x - 1e4) * 0.7, 1e-6)


@pytest.mark.parametrize(("size", "x"), [(1e30, 1e-30), (1e-30, 1e30)])
def test_a_scale_is_not_folded_into_weights_that_cannot_hold_it(size, x):
    text = """(float[1, 1, 2] x) => (float[] y) {
        a = Conv(x, w)
        y = BatchNormalization <epsilon = 0.0> (a, scale, zero, zero, one)
    }"""
    given = {"w": [[[size]]], "scale": [size], "zero": [0], "one": [1]}
    proto = network(text, **{name: np.float32(y) for name, y in given.items()})
    np.testing.assert_allclose(run(proto, np.float32([[[x, 0]]]))[0], [[[size, 0]]], 1e-6)


def test_adding_zero_changes_a_negative_zero():
    text = "(float[1] x) => (float[] y) { a = Add(x, zero) b = Reciprocal(a) y = Tanh(b) }"
    assert run(network(text, zero=np.float32(0)), np.float32([-0.0]))[0] == 1


def test_long_sums_of_weights_are_folded_without_drift():
    text = "(float[1] x) => (float[] y, float[] z) { y = ReduceMean(w) z = ReduceSum(w) }"
    proto = network(text, w=np.full(3_000_000, 0.1, "float32"))
    np.testing.assert_allclose(run(proto, np.float32([0])), [[0.1], [300_000]], 1e-6)


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_a_power_keeps_the_digits_of_its_exponent(dtype):
    odd = np.array([2**24 + 1, -(2**40) - 1, 2**40], dtype)
    assert run(*one_node("Pow", 15, [np.float32([-1]), odd]))[0].tolist() == [-1, -1, 1]


def test_powers_of_integers_are_exact():
    base, count = np.int64([[3], [-2], [-1], [0]]), np.int64([0, 39, 64, 100, 2**62 + 5])
    np.testing.assert_array_equal(run(*one_node("Pow", 15, [base, count]))[0], base**count)
    base, count = np.int64([3, -7, 4, 2]), np.float32([39, 21, 0.5, -1])
    assert run(*one_node("Pow", 15, [base, count]))[0].tolist() == [3**39, -(7**21), 2, 0]


def test_large_integers_pass_through_no_float():
    x = np.int64([[2**62 + 1, 2**62 + 4], [-(2**62) - 1, -(2**62) - 4], [-3, 2], [1, 4]])
    (mean,) = run(*one_node("ReduceMean", 13, [x], axes=[1], keepdims=0))
    assert mean.tolist() == [2**62 + 2, -(2**62) - 2, 0, 2]
    (shrunk,) = run(*one_node("Shrink", 9, [x], bias=2.5, lambd=1.0))
    assert shrunk.tolist() == [[2**62 - 2, 2**62 + 1], [2 - 2**62, -(2**62) - 1], [0, 0], [0, 1]]
    (hot,) = run(*one_node("OneHot", 11, [np.uint64([2**64 - 1, 1]), 2, [0, 1]]))
    assert hot.tolist() == [[0, 0], [0, 1]]


def test_a_size_beyond_float32_is_scaled_exactly():
    model, _ = one_node("Resize", 13, [np.zeros((1, 1, 1), "int8"), None, [1.0, 1.0, 2.0]])
    (y,) = import_graph(model, {"x0": (1, 2**24 + 1, 2**24 + 1)}, {}).outputs.values()
    assert y.shape == (1, 2**24 + 1, 2**25 + 2)


def test_a_far_coordinate_is_held_at_the_border():
    image = np.float64([[[[1 + 2**-40, 2]]]])
    grid = np.float32([[[[-np.inf, 0], [3e38, 0], [0.1, 0]]]])
    (y,) = run(*one_node("GridSample", 20, [image, grid], padding_mode="border", align_corners=1))
    part = (grid[0, 0, 2, 0].item() + 1) / 2
    np.testing.assert_allclose(y.ravel(), np.interp([0, 1, part], [0, 1], image.ravel()), 1e-15)


def test_a_window_has_the_digits_of_its_dtype():
    (y,) = run(*one_node("BlackmanWindow", 17, [9], periodic=0, output_datatype=11))
    np.testing.assert_allclose(y, np.blackman(9), atol=1e-15)
