"""What ONNX's node tests leave out: old opsets, rare attributes, and indices out of range."""

import re
from pathlib import Path

import numpy as np
import pytest

import te
from te.frontend.onnx.converters import CONVERTERS
from tests.onnx.small_models import assert_agrees_with_onnxruntime, one_node, parse, random, run

X, IMAGE = random(2, 3, 4), random(1, 2, 5, 6)
BYTES = np.arange(60, dtype="uint8").reshape(IMAGE.shape) * 4
STEPS, LENGTHS = random(4, 2, 3), np.int32([4, 2])


def case(op_type, opset, *inputs, **attributes):
    return pytest.param(op_type, opset, inputs, attributes, id=f"{op_type}-{opset}")


def cell(op_type, gates, *more, **attributes):
    weights = random(2, gates * 5, 3), random(2, gates * 5, 5), random(2, gates * 10)
    attributes |= {"hidden_size": 5, "direction": "bidirectional"}
    return case(op_type, 9, STEPS, *weights, LENGTHS, random(2, 2, 5), *more, **attributes)


REGIONS = np.float32([[0, 1, 0, 9, 7], [0, -5, 3, 3, 30], [0, 20, 20, 22, 22], [0, 5, 5, 1, 1]])
CASES = [
    case("Det", 11, np.stack([random(5, 5), np.eye(5)[::-1], np.ones((5, 5))]).astype("float32")),
    case("Det", 11, random(1, 1)),
    case("MaxRoiPool", 7, IMAGE, REGIONS, pooled_shape=[2, 3], spatial_scale=0.5),
    case("MelWeightMatrix", 17, 20, 128, 16000, 125.0, 8000.0),
    case("BatchNormalization", 7, X, *np.abs(random(4, 3, 4)), spatial=0),
    case("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    case("ImageScaler", 7, IMAGE, scale=0.5, bias=[1.0, -2.0]),
    case("DynamicSlice", 8, X, [1], [-1], [2]),
    case("ScaledTanh", 8, X, alpha=2.0, beta=0.5),
    case("ParametricSoftplus", 8, X, alpha=2.0, beta=0.5),
    case("Affine", 8, X, alpha=2.0, beta=0.5),
    case("ThresholdedRelu", 8, X, alpha=0.5),
    case("Softmax", 11, X),
    case("LogSoftmax", 9, X, axis=0),
    case("Hardmax", 11, X),
    case("Clip", 9, X, min=-0.5),
    case("Clip", 12, np.int64([-5, 2**60]), None, 2**60 - 1),
    case("Slice", 9, X, starts=[1, -3], ends=[1000, -1], axes=[1, 2]),
    case("Slice", 13, X, [-9, 9], [-9, -(2**63)], [1, 2], [-1, -3]),
    case("Pad", 9, X, pads=[0, 1, -1, 0, 0, 2], value=3.0),
    case("Pad", 11, X, [0, 2, -1, 0, 0, 2], mode="reflect"),
    case("Split", 11, X, split=[1, 3], axis=-1, outputs=2),
    case("Squeeze", 11, IMAGE, axes=[-4]),
    case("Unsqueeze", 9, X, axes=[4, 0]),
    case("ReduceSum", 11, X, axes=[0, -1], keepdims=0),
    case("ReduceMean", 13, np.int32([[-7, 2], [3, 4]]), axes=[1]),
    case("TopK", 9, X, k=2, axis=1, outputs=2),
    case("Scatter", 9, X, np.int64([[[1, -1]]]), random(1, 1, 2), axis=1),
    case("Upsample", 9, IMAGE, [1, 1, 2.0, 1.5], mode="linear"),
    case("Resize", 10, IMAGE, [1, 1, 0.6, 1.7]),
    case(
        "Resize",
        11,
        IMAGE,
        [],
        [1, 1, 2.0, 3],
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    ),
    case("Resize", 13, random(1, 1, 10, 3), None, [1, 1, 0.7, 2], mode="linear"),
    case("Pow", 15, np.int64([3, -1, 2, 7]), np.int64([30, 101, -1, 0])),
    case("Gemm", 9, random(3, 2), random(4, 3), random(2, 1), transA=1, transB=1, beta=0.5),
    case("Conv", 9, X, random(6, 1, 2), random(6), group=3, strides=[3], auto_pad="SAME_LOWER"),
    case(
        "ConvTranspose", 11, IMAGE, random(2, 2, 3, 2), group=2, strides=[2, 3], pads=[3, 0, 1, 1]
    ),
    case("ConvTranspose", 11, IMAGE, random(2, 3, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"),
    case("MaxPool", 10, IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, outputs=2),
    case("LpPool", 18, IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, p=3),
    case("GroupNormalization", 21, random(2, 4, 3), random(4), random(4), num_groups=2),
    case("RoiAlign", 10, IMAGE, np.float32([[0.5, 1, 5, 3.5]]), np.int64([0]), output_width=2),
    case("ConvInteger", 10, BYTES, BYTES[..., :2, :2], np.uint8(9), np.uint8(3), pads=[1, 1, 0, 0]),
    cell("RNN", 1, activations=["Relu", "Tanh"], outputs=2),
    cell("GRU", 3, linear_before_reset=1, outputs=2),
    cell("LSTM", 4, random(2, 2, 5), random(2, 15), clip=1.5, outputs=3),
    cell(
        "GRU",
        3,
        activations=["sigmoid", "Softplus", "Tanh", "ThresholdedRelu"],
        activation_alpha=[0.3],
    ),
    cell("GRU", 3, activations=["HardSigmoid", "LeakyRelu", "Sigmoid", "Elu"]),
    cell(
        "LSTM",
        4,
        activations=["HardSigmoid", "Tanh", "ScaledTanh", "Sigmoid", "Elu", "Affine"],
        activation_alpha=[0.25, 1.5, 0.8, 0.6],
        activation_beta=[0.4, 0.7, 0.1],
    ),
    case("ConvTranspose", 11, X, random(3, 2, 3), strides=[2], dilations=[3], output_padding=[1]),
    case("ConvTranspose", 11, X, random(3, 2, 1), strides=[3], output_shape=[12]),
]


@pytest.mark.parametrize(("op_type", "opset", "inputs", "attributes"), CASES)
def test_an_operator_agrees_with_onnxruntime(op_type, opset, inputs, attributes):
    assert_agrees_with_onnxruntime(*one_node(op_type, opset, inputs, **attributes))


@pytest.mark.parametrize(
    ("mode", "stride", "first"), [("SAME_UPPER", 3, 1), ("SAME_UPPER", 4, 2), ("SAME_LOWER", 4, 1)]
)
def test_same_padding_is_shared_out_also_where_it_is_negative(mode, stride, first):
    """The zeros between the pixels are no products, so an infinite weight leaves them."""
    x, weight = np.float32([[[1, -2]]]), np.float32([[[np.inf]]])
    (y,) = run(*one_node("ConvTranspose", 11, [x, weight], strides=[stride], auto_pad=mode))
    expected = np.zeros(2 * stride)
    expected[first::stride] = np.inf, -np.inf
    assert y.ravel().tolist() == expected.tolist()


def test_a_nan_stays_inside_the_window_of_a_resize():
    x = np.float32([[[0, 0, 0, 0, 0, np.nan, 0, 0, 0, 0]]])
    (y,) = run(*one_node("Resize", 18, [x, None, None, [1, 1, 4]], mode="linear", antialias=1))
    assert np.isnan(y).ravel().tolist() == [False, True, True, False]


def test_group_normalization_of_opset_18_has_parameters_by_group():
    x, scale, bias = random(2, 4, 3), np.float32([2, 3]), np.float32([0, 1])
    old = run(*one_node("GroupNormalization", 18, [x, scale, bias], num_groups=2))
    new = run(
        *one_node("GroupNormalization", 21, [x, scale.repeat(2), bias.repeat(2)], num_groups=2)
    )
    np.testing.assert_allclose(old[0], new[0], atol=1e-6)


@pytest.mark.parametrize(
    "node",
    [
        "Gather(t, i)",
        "GatherElements(t, i)",
        "GatherND(t, column)",
        "ScatterElements(t, i, one)",
        "ScatterND(t, column, one)",
    ],
)
def test_an_index_out_of_range_is_an_error_also_after_fusion(node):
    model = parse(f"""(float[3] x, int64[1] i) => (float[?] y)
        <float[1] one = {{1}}, int64[1] axes = {{1}}> {{
            t = Neg(x)
            column = Unsqueeze(i, axes)
            found = {node}
            y = Relu(found)
        }}""")
    compiled = te.frontend.onnx.compile(model)
    assert compiled.run([np.float32([-1, 2, 3]), np.int64([-3])])[0][0] == 1
    for index in (3, -4, 2**32, -(2**63)):
        with pytest.raises(te.BoundsError):
            compiled.run([np.float32([1, 2, 3]), np.int64([index])])


def test_a_constant_index_out_of_range_is_found_at_import():
    with pytest.raises(te.Error, match=r"Gather.*index 2 is out of range for an axis of size 2"):
        run(*one_node("Gather", 13, [X, [0, 2]]))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("Add", [X, X.astype("float64")], {}, "its input B is not float32"),
        ("Add", [X, IMAGE], {}, "cannot be broadcast"),
        ("Softplus", [LENGTHS], {}, "its input X cannot be int32"),
        ("Reshape", [X, [5, -1]], {}, r"float32\[2, 3, 4\] cannot take the shape \[5, -1\]"),
        ("Softmax", [X], {"axis": 3}, "axis 3 is out of range for rank 3"),
        ("Conv", [IMAGE, random(1, 2, 1, 1)], {"strides": [1]}, r"strides is \[1\]"),
        ("Conv", [IMAGE, None], {}, "its input 1 is missing"),
    ],
)
def test_an_invalid_node_is_named_with_its_operands(op_type, inputs, attributes, message):
    with pytest.raises(te.Error, match=rf"Node 'y0', {op_type}\(.*{message}") as raised:
        run(*one_node(op_type, 18, inputs, **attributes))
    assert raised.type is te.DefinitionError


@pytest.mark.parametrize(("length", "up", "down"), [(20, 3, 5), (11, 1, 3), (11, 6, 5)])
def test_a_scale_that_float32_rounds_up_picks_the_right_elements(length, up, down):
    x = np.arange(length, dtype="float32").reshape(1, 1, -1)
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    (found,) = run(*one_node("Resize", 13, [x, None, [1.0, 1.0, up / down]], **options))
    assert found.ravel().tolist() == [i * down // up for i in range(length * up // down)]


@pytest.mark.parametrize("scale", [2.0, 1.7])
def test_resized_integers_are_rounded_and_saturate(scale):
    edge = np.uint8([[[0, 0, 0, 255, 255, 255, 255]]])
    found, exact = (
        run(*one_node("Resize", 13, [x, None, [1.0, 1.0, scale]], mode="cubic"))[0]
        for x in (edge, edge.astype("float64"))
    )
    np.testing.assert_array_equal(found, exact.round().clip(0, 255).astype("uint8"), strict=True)


def test_a_cubic_resize_of_an_opset_that_has_no_coefficient():
    scales = [1.0, 1.0, 0.7, 1.3]
    old = one_node("Resize", 10, [IMAGE, scales], mode="cubic")
    options = {"mode": "cubic", "coordinate_transformation_mode": "asymmetric"}
    new = one_node("Resize", 13, [IMAGE, None, scales], **options)
    np.testing.assert_array_equal(run(*old), run(*new))


def test_a_scattered_mean_rounds_down_and_does_not_overflow():
    x, updates = np.int64([2**63 - 1, -(2**63), 5]), np.int64([2**63 - 2, -(2**63) + 1, -(2**63)])
    model = one_node("ScatterElements", 18, [x, np.int64([0, -2, 1]), updates], reduction="mean")
    assert run(*model)[0].tolist() == [2**63 - 2, -(2**63), 5]


def test_the_manual_lists_exactly_the_converters():
    page = (Path(__file__).parents[2] / "docs/onnx-operators.md").read_text()
    section = page.split("\n## Operators\n")[1].split("\n## ")[0]
    listed = re.findall(r"`([\w.]+)`", " ".join(re.findall(r"^\|([^|]*)\|", section, re.M)))
    assert sorted(listed) == sorted(CONVERTERS)
    assert f"These {len(CONVERTERS)} operators" in section
