"""`te.frontend.onnx.quantize`, and the option `--quantize`."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import te
from te.frontend import cli
from te.frontend.onnx import compile, quantize
from tests.onnx.networks import convolutional, network, normal
from tests.onnx.quantized_networks import nodes

SAMPLES = list(normal(6, 4, 16))


def two_layers(opset=17):
    """The second's input has one channel a thousand times the others, which it hardly uses."""
    first, second = normal(16, 12), normal(8, 12)
    first[:, 0] *= 1000
    second[:, 0] /= 1000
    text = """(float[batch, 16] x) => (float[batch, 8] y) {
        h = MatMul(x, first)
        turned = Transpose(second)
        y = Gemm(h, turned, bias)
    }"""
    return network(text, opset, first=first, second=second, bias=(8,))


def error(found, wanted):
    return np.linalg.norm(np.subtract(found, wanted)) / np.linalg.norm(wanted)


def test_the_report_finds_the_layer_that_suffers_and_a_tolerance_spares_it():
    proto = two_layers()
    before, whole = proto.SerializeToString(), quantize(proto, iter(SAMPLES))
    assert proto.SerializeToString() == before
    assert [(x.name, x.is_quantized) for x in whole.layers] == [("h", True), ("y", True)]
    assert whole.layers[0].error < 0.02 < 0.5 < whole.layers[1].error

    part = quantize(proto, SAMPLES, tolerance=0.05)
    assert part.proto == quantize(proto, SAMPLES, exclude=["y"]).proto
    assert "kept in float32" in str(part) and "1 of 2 layers" in str(part)
    onnx.checker.check_model(part.proto, full_check=True)
    assert "first" not in {x.name for x in part.proto.graph.initializer}
    found, wanted = (
        [ReferenceEvaluator(model).run(None, {"x": x})[0] for x in SAMPLES]
        for model in (onnx.version_converter.convert_version(part.proto, 21), proto)
    )
    # Only scales by channel keep the small columns of the first weights.
    assert part.errors["y"] == pytest.approx(error(found, wanted), rel=1e-3)
    assert part.errors["y"] < 0.02
    assert len(nodes(compile(part.proto), "quantized_matmul")) == 1


@pytest.mark.long
def test_a_convolutional_network_becomes_integer_kernels():
    (proto, _), images = convolutional(), list(normal(4, 2, 3, 14, 14))
    found = quantize(proto, images, weight_bits=7)
    model, unseen = compile(found.proto, shapes={"batch": 1}), normal(1, 3, 14, 14)
    assert error(model.run(unseen), compile(proto).run(unseen)) < 0.05
    products = [
        x for x in model.graph.nodes if "conv" in x.operator.name or "matmul" in x.operator.name
    ]
    assert [x.operator.name[:9] for x in products] == ["quantized"] * 5
    assert {np.abs(x.inputs[1].array).max() for x in products} == {63}


@pytest.mark.long
def test_clipping_lowers_the_error_of_long_tails():
    proto = network(
        "(float[n, 16] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=np.eye(16, 8, dtype="f")
    )
    samples = [np.random.default_rng(0).laplace(size=(100000, 16)).astype("float32")]
    errors = [quantize(proto, samples, calibration=x).errors["y"] for x in ("mse", "range")]
    assert errors[0] < 0.9 * errors[1]


@pytest.mark.long
def test_tables_old_opsets_sizes_that_vary_and_values_without_a_range():
    text = """(int64[n] ids, float[n, 8] x) => (float[n, 4] y, float[n, 4] z) {
        rows = Gather(table, ids) y = MatMul(rows, w) z = MatMul(x, w)
    }"""
    weights = normal(8, 4) * np.float32([1, 0, 1, 1])
    proto = network(text, 11, table=(30, 8), w=weights)
    samples = [[np.arange(n), np.zeros((n, 8), "float32")] for n in (3, 30)]
    samples[0][1][0, 0] = np.inf
    found = quantize(proto, samples)
    assert [x.operator for x in found.layers] == ["Gather", "MatMul", "MatMul"]
    assert 0 < found.errors["y"] < 0.02 and found.errors["z"] == 0
    assert [x.data_type for x in found.proto.graph.initializer if len(x.dims) == 2] == [3, 3]
    with pytest.raises(te.Error, match="no Conv, Gemm, MatMul or Gather with float32 weights"):
        quantize(found.proto, samples)


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "at least one sample"),
        ({"x": SAMPLES[0]}, {}, "a list of inputs"),
        ([SAMPLES[0], normal(4, 15)], {}, "Sample 1 does not fit"),
        (SAMPLES, {"exclude": ["z"]}, "no layer"),
        (SAMPLES, {"calibration": "kl"}, "calibration must be"),
        (SAMPLES, {"weight_bits": 9}, "weight_bits must be"),
        (SAMPLES, {"shapes": {"batch": 4}}, "shapes from the samples"),
        (SAMPLES, {"tolerance": -1}, "tolerance must be"),
    ],
)
def test_bad_arguments(samples, options, message):
    with pytest.raises(te.ArgumentError, match=message):
        quantize(two_layers(), samples, **options)


def test_from_a_shell(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(two_layers(), "net.onnx")
    np.save("many.npy", SAMPLES[1:])
    np.savez("one.npz", x=SAMPLES[0])
    option = ["--quantize", "one.npz", "--quantize", "many.npy"]
    assert cli.main(["compile", "net.onnx", *option, "-o", "int8.onnx"]) == 0
    assert "2 of 2 layers are quantized" in capsys.readouterr().err
    assert onnx.load("int8.onnx") == quantize(two_layers(), SAMPLES).proto
    assert cli.main(["compile", "net.onnx", *option, "--shape", "batch=4", "--graph"]) == 0
    assert "quantized_matmul(" in capsys.readouterr().out
    assert cli.main(["run", "net.so", "-i", "one.npz", *option]) == 1
    assert cli.main(["compile", "net.onnx", "-o", "int8.onnx"]) == 1
