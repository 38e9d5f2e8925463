"""Quantized models run in integers, and round and saturate as specified."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import te
from tests.onnx.networks import network, normal
from tests.onnx.quantized_networks import (
    Quantized,
    exact,
    integers,
    nodes,
    random_network,
    residual,
)
from tests.onnx.small_models import one_node, run, run_in_onnxruntime

IMAGES = {"x": 2 * normal(2, 3, 13, 11)}
PASSES = "narrow_moves", "integer_products", "match_signs", "fold_scales", "block_layouts"
LONG = pytest.mark.long


def with_weights(model, feeds, *positions):
    """These inputs become initializers."""
    names = [f"x{n}" for n in positions if f"x{n}" in feeds]
    kept = [x for x in model.graph.input if x.name not in names]
    model.graph.ClearField("input")
    model.graph.input.extend(kept)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(feeds[x], x) for x in names)
    return model, {name: x for name, x in feeds.items() if name not in names}


def test_a_qdq_network_is_integer_kernels_with_bytes_between_them():
    model = exact(residual(Quantized("int8")), IMAGES, shapes={"batch": 2})
    assert not nodes(model, "conv", "blocked_conv", "matmul", "relu", "flip_sign")[1:]
    products = nodes(model, "quantized_conv", "quantized_matmul")
    dtype = min("uint8", "int8", key=lambda x: te.Target("llvm").product_cost(x, "int8"))
    assert [[x.dtype for x in node.inputs[:2]] for node in products] == [[dtype, "int8"]] * 5
    groups = model._current().groups
    assert [x.outputs[0].dtype for x in groups] == [dtype] * (len(groups) - 1) + ["float32"]
    assert len(nodes(model, "transpose")) == 2  # of the input, and before it is flattened


@LONG
def test_a_qdq_network_on_cuda(cuda_target):
    model = exact(
        residual(Quantized("uint8", "uint8", True)), IMAGES, cuda_target, shapes={"batch": 2}
    )
    assert len(nodes(model, "quantized_conv")) == 4


@LONG
@pytest.mark.parametrize("disabled", [*PASSES, "fuse_operators", "pack_weights", "fold_constants"])
def test_no_pass_changes_a_quantized_result(disabled):
    exact(residual(Quantized("int8", "uint8", True)), IMAGES, disable=[disabled])


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=LONG) for n in range(1, 48))])
def test_random_qdq_networks(seed, cuda_target):
    activations = ["uint8", "int8"] if seed < 40 else ["uint4", "int4"]
    dtypes = activations[seed % len(activations)], ["int8", "uint8", "int4"][seed // 2 % 3]
    proto = random_network(Quantized(*dtypes, has_weight_zeros=seed % 5 < 2, seed=seed))
    sizes = proto.graph.input[0].type.tensor_type.shape.dim
    feeds = {"x": 2 * normal(*(x.dim_value for x in sizes))}
    if seed % 4 == 3:
        sizes[0].dim_param, sizes[2].dim_param, sizes[3].dim_param = "nhw"
    exact(proto, feeds, cuda_target if seed % 7 == 6 else "llvm")


@LONG
@pytest.mark.parametrize("rank", [1, 3])
def test_other_ranks(rank):
    net = Quantized(has_weight_zeros=True)
    proto = net.output(net.rounded(net.conv(net.input(1, 6, *[5] * rank), 10, 3, 2, 2, rank)))
    assert nodes(exact(proto, {"x": normal(1, 6, *[5] * rank)}), "quantized_conv")


@pytest.mark.parametrize(
    ("channels", "size", "extreme", "tile"),
    [
        (32, 14, True, 4),
        *(pytest.param(*x, marks=LONG) for x in [(32, 7, False, 2), (128, 13, True, 2)]),
    ],
)
def test_winograd_is_used_only_as_far_as_it_is_exact(channels, size, extreme, tile):
    x, w = integers("uint8", 2, channels, size, size + 1)[:1], integers("int8", 32, channels, 3, 3)
    if extreme:
        x[..., :6, :6], x[..., 3:, 7:], w[0], w[1] = 255, 255 * (np.arange(size - 6) % 2), -128, 127
    inputs = [x, w, np.array(0 if extreme else 200, "uint8")]
    proto, feeds = with_weights(*one_node("ConvInteger", 10, inputs, pads=[1, 1, 1, 0]), 1)
    model, target = exact(proto, feeds), te.Target("llvm")
    pays = target.product_cost("int16", "int16") <= target.product_cost("uint8", "int8")
    assert [x.attributes["tile"] for x in nodes(model, "quantized_winograd_conv")] == [tile] * pays


def test_a_quantized_layer_on_cuda(cuda_target):
    net = Quantized("uint8", "uint8", has_weight_zeros=True)
    exact(net.output(net.rounded(net.conv(net.input(2, 3, 13, 11), 5, 3, 2))), IMAGES, cuda_target)


def test_a_users_pass_does_not_cost_the_integer_kernels():
    net = Quantized()
    proto = net.output(net.gemm(net.input(3, 8), 4))
    assert nodes(exact(proto, {"x": normal(3, 8)}, passes=[lambda x: x]), "quantized_matmul")


def test_equal_layers_share_a_kernel_whatever_their_scales():
    net = Quantized()
    x = net.input(1, 8, 4, 4)
    for power in range(3):
        x = net.rounded(net.conv(x, 8, 1), 2.0 ** (power - 5))
    model = exact(net.output(net.conv(x, 8, 1)), {"x": normal(1, 8, 4, 4)})
    _, second, third, _ = (x for x in model._current().groups if "conv" in x.name)
    assert second.structure == third.structure


def test_a_product_of_two_activations_and_one_whose_sums_would_overflow():
    net = Quantized()
    x = net.input(2, 5, 8)
    scores = net.node("MatMul", x, net.rounded(net.node("Transpose", x, perm=[0, 2, 1])))
    assert nodes(exact(net.output(scores), {"x": normal(2, 5, 8)}), "quantized_matmul")

    text = """(uint8[1, 70000] x) => (float[] y) {
        a = DequantizeLinear(x, one) b = DequantizeLinear(w, one) y = MatMul(a, b) }"""
    proto = network(text, one=np.float32(1), w=np.full((70000, 1), -128, "int8"))
    (y,) = run(proto, {"x": np.full((1, 70000), 255, "uint8")})
    np.testing.assert_allclose(y, -128 * 255 * 70000, rtol=1e-6)


def test_extreme_bytes_do_not_saturate():
    x, w = np.full((5, 64), 255, "uint8"), np.tile(np.int8([127, -128]), (64, 8))
    model, feeds = with_weights(*one_node("MatMulInteger", 10, [x, w]), 1)
    np.testing.assert_array_equal(run(model, feeds)[0], x.astype("int32") @ w)


def test_zero_points_by_row_and_by_column_in_batches():
    a, b = integers("int8", 2, 3, 9), integers("uint8", 2, 9, 5)
    zeros = integers("int8", 2, 3, 1), integers("uint8", 5)
    (found,) = run(*one_node("MatMulInteger", 10, [a, b, *zeros]))
    np.testing.assert_array_equal(found, (a.astype("i") - zeros[0]) @ (b.astype("i") - zeros[1]))


def test_dynamic_quantization():
    text = """(float[n, m, 24] x) => (float[] y, uint8[] q) {
        q, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, zero, zeros)
        real = Cast <to = 1> (sums)
        both = Mul(scale, scales)
        y = Mul(real, both)
    }"""
    weights = {"w": integers("uint8", 24, 10), "zeros": integers("uint8", 10), "scales": (10,)}
    proto = network(text, **weights)
    model = te.frontend.onnx.compile(proto)
    for x in normal(2, 3, 24), -np.abs(normal(1, 1, 24)), np.abs(normal(3, 2, 24)):
        wanted = ReferenceEvaluator(proto).run(None, {"x": x})
        for found, expected in zip(model.run(x), wanted, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)
    assert not any(x.any() for x in model.run(np.zeros((2, 2, 24), "float32")))


@pytest.mark.parametrize("target", ["llvm", pytest.param("cuda -emulate", marks=LONG)])
def test_narrow_weights_and_tables_are_never_expanded(target):
    text = """(int64[3] ids) => (float[] y) {
        real = DequantizeLinear <axis = 1, block_size = 16> (table, scales, zeros)
        rows = Gather(real, ids)
        wide = Cast <to = 1> (halves)
        mixed = MatMul(rows, wide)
        by_column = DequantizeLinear(bytes, steps)
        again = MatMul(mixed, by_column)
        y = Gemm <transB = 1> (again, real)
    }"""
    proto = network(
        text, 21, table=integers("uint4", 50, 40), scales=(50, 3), zeros=integers("uint4", 50, 3),
        halves=normal(40, 24).astype("float16"), bytes=integers("int8", 24, 40), steps=(40,),
    )  # fmt: skip
    model, feeds = te.frontend.onnx.compile(proto, target), {"ids": np.array([7, -1, 0])}
    (wanted,) = ReferenceEvaluator(proto).run(None, feeds)
    np.testing.assert_allclose(model.run(feeds)[0], wanted, atol=1e-5 * np.abs(wanted).max())
    values = {x for node in model.graph.nodes for x in (*node.inputs, *node.outputs)}
    assert {x.dtype for x in values if x.size > 500} == {"uint4", "int8", "float16"}


def packed(fields, bits):
    count = 8 // bits
    fields = np.pad(fields, [(0, 0), (0, -fields.shape[1] % count)]).astype("uint8")
    return sum(fields[:, n::count] << n * bits for n in range(count))


@pytest.mark.parametrize(
    ("bits", "zeros", "level", "dtype", "target"),
    [
        (4, "packed", 0, "float32", "llvm"),
        (4, None, 4, "float32", "llvm"),
        *(
            pytest.param(*case, marks=LONG)
            for case in [
                (2, "packed", 0, "float32", "llvm"), (8, None, 1, "float16", "llvm"),
                (8, "packed", 4, "float32", "llvm"), (4, "floats", 0, "float32", "llvm"),
                (4, "floats", 4, "float16", "llvm"), (4, "ordered", 4, "float32", "llvm"),
                (4, "inputs", 0, "float32", "llvm"), (4, "inputs", 4, "float32", "llvm"),
                (4, "packed", 0, "float16", "cuda -emulate"),
                (4, None, 4, "float32", "cuda -emulate"),
            ]
        ),
    ],
)  # fmt: skip
def test_matmul_n_bits(bits, zeros, level, dtype, target):
    random, (width, depth, size) = np.random.default_rng(0), (20, 72, 32)
    fields, offsets = (random.integers(0, 2**bits, (width, n)) for n in (96, 3))
    a, scales, bias = (normal(*shape).astype(dtype) for shape in ((2, 5, 72), (20, 3), (20,)))
    blocks, given = np.arange(depth) // size, packed(offsets, bits)
    if zeros is None:
        offsets, given = np.full_like(offsets, 2 ** (bits - 1)), None
    elif zeros == "floats":
        offsets = given = (offsets + normal(width, 3)).astype(dtype)
    order = random.permutation(blocks).astype("int32") if zeros == "ordered" else None
    inputs = [a, packed(fields, bits).reshape(width, 3, -1), scales.ravel(), given, order, bias]
    sizes = {"K": depth, "N": width, "bits": bits, "block_size": size, "accuracy_level": level}
    proto, feeds = one_node("com.microsoft.MatMulNBits", 17, inputs, **sizes)
    proto, feeds = with_weights(proto, feeds, *range(1, 6) if zeros != "inputs" else ())
    model = te.frontend.onnx.compile(proto, target)
    blocks = blocks if order is None else order
    weight = (fields[:, :depth] - offsets[:, blocks].astype("d")) * scales[:, blocks]
    (found,), wanted = model.run(feeds), a @ weight.T + bias
    is_rounded = level == 4 and order is None
    assert found.dtype == dtype and bool(nodes(model, "block_dense")) == is_rounded
    tolerance = 1e-2 if is_rounded else 2e-3 if dtype == "float16" else 1e-5
    np.testing.assert_allclose(found, wanted, atol=tolerance * np.abs(wanted).max())


def _operands(*shape, scale=0.05, dtype="uint8"):
    return [integers(dtype, *shape), scale, np.array(117, dtype)[()]]


_RESULT, _IMAGE = [0.07, np.uint8(120)], _operands(2, 5, 6, 7)
_WEIGHTS = integers("uint8", 16, 12)
_SCALES, _ZEROS = np.abs(normal(12)) / 300, integers("uint8", 12)
_TABLES = [integers("uint8", *shape) for shape in ((9, 8), (5, 8), (2, 8), (8,), (8,))]
_IDS = np.int32([[0, 1, 1], [1, 0, 1]])
_POOL = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}
# uint8 weights, with which ONNX Runtime's products do not saturate.
_MICROSOFT = [
    ("QGemm", [*_operands(16, 3), _WEIGHTS.T.copy(), _SCALES, _ZEROS, _ZEROS.astype("i"), *_RESULT],
     {"transA": 1, "transB": 1, "alpha": 0.5}),
    ("QLinearAdd", [*_IMAGE, *_operands(5, 1, 7, scale=0.031), *_RESULT], {}),
    ("DynamicQuantizeMatMul", [normal(2, 3, 16), _WEIGHTS, _SCALES, _ZEROS, normal(12)], {}),
    ("QGemm", [*_operands(3, 16), *_operands(16, 12)], {}),
    ("QLinearMul", [*_IMAGE, *_operands(7), *_RESULT], {}),
    ("QLinearSigmoid", [*_operands(40, dtype="int8"), 1 / 256, np.int8(-128)], {}),
    ("QLinearLeakyRelu", [*_IMAGE, *_RESULT], {"alpha": 0.2}),
    ("QLinearSoftmax", [*_IMAGE, 1 / 256, np.uint8(0)], {"axis": 2, "opset": 11}),
    ("QLinearWhere", [normal(7) > 0, *_IMAGE, *_operands(6, 1, scale=0.1), *_RESULT], {}),
    ("QLinearConcat", [*_RESULT, *_IMAGE, *_operands(2, 3, 6, 7, scale=0.07)], {"axis": -3}),
    ("QLinearGlobalAveragePool", [*_IMAGE, *_RESULT], {"channels_last": 1}),
    ("QLinearAveragePool", [*_IMAGE, *_RESULT], _POOL),
    ("NhwcMaxPool", _IMAGE[:1], _POOL),
    ("QLinearConv", [*_IMAGE, *_operands(4, 7, 3, 2, scale=0.001), *_RESULT],
     _POOL | {"channels_last": 1}),
    ("QuantizeLinear", [normal(3, 12), _SCALES, _ZEROS.astype("uint16")], {"axis": 1}),
    ("DequantizeLinear", [integers("int16", 3, 12), 0.1], {}),
    ("MatMulIntegerToFloat",
     [integers("uint8", 3, 16), _WEIGHTS, 0.1, _SCALES, np.uint8(9), _ZEROS, normal(12)], {}),
    ("QAttention",
     [integers("uint8", 2, 3, 16), _WEIGHTS, normal(12), 0.01, _SCALES, np.int32([3, 2]),
      np.uint8(128), _ZEROS], {"num_heads": 2}),
    ("QEmbedLayerNormalization",
     [_IDS * 8, _IDS, *_TABLES, None, 0.1, 0.2, 0.3, 0.01, 0.02, *np.uint8([128, 120, 99, 3, 77])],
     {"outputs": 2}),
    ("GatherBlockQuantized",
     [integers("uint8", 9, 16), np.array([[8, -2], [0, 3]]), normal(9, 2), integers("uint8", 9, 1)],
     {"block_size": 16}),
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [pytest.param(*x, id=x[0], marks=[LONG] * (n > 2)) for n, x in enumerate(_MICROSOFT)],
)
def test_operators_of_onnx_runtime(name, inputs, attributes):
    model, feeds = one_node(f"com.microsoft.{name}", 17, inputs, **attributes)
    for found, wanted in zip(run(model, feeds), run_in_onnxruntime(model, feeds), strict=True):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype == "float32":
            np.testing.assert_allclose(found, wanted, atol=1e-5 * np.abs(wanted).max())
        else:  # it rounds the scales in another order
            steps = np.abs(found.astype("int32") - wanted)
            assert steps.max() <= 1 and steps.mean() < 0.1


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("DequantizeLinear", [_WEIGHTS, normal(16, 2)], {"block_size": 4}, "blocks of 4"),
        ("QuantizeLinear", [normal(2, 3), normal(4)], {}, "does not fit"),
        ("MatMulInteger", [_WEIGHTS.T, _WEIGHTS, None, _ZEROS[:5]], {}, "MatMulInteger"),
        ("com.microsoft.QLinearAdd", [_WEIGHTS, _SCALES, None, *_operands(12), *_RESULT], {},
         "no scalar"),
        ("com.microsoft.MatMulNBits", [normal(2, 32), _WEIGHTS, normal(12)],
         {"K": 32, "N": 11, "block_size": 32}, "does not fit K, N"),
        ("com.microsoft.MatMulNBits", [normal(2, 32), _WEIGHTS, normal(12)],
         {"K": 32, "N": 12, "block_size": 32, "bits": 3}, "bits=3"),
    ],
)  # fmt: skip
def test_operands_that_do_not_fit_are_refused(name, inputs, attributes, message):
    with pytest.raises(te.Error, match=message):
        run(*one_node(name, 21, inputs, **attributes))
