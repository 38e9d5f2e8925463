"""Files as PyTorch's two exporters write them, also after ONNX Runtime's optimizer."""

import numpy as np
import onnx
import onnxruntime
import pytest

import te
from tests.onnx.small_models import run
from tests.onnx.test_any_size import compare, compiles, floats  # noqa: F401

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional
pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore")]


class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU6())
        self.branch = nn.Sequential(nn.MaxPool2d(2), nn.PReLU(4), nn.ConvTranspose2d(4, 4, 2, 2))
        self.head = nn.Sequential(nn.Linear(4, 6), nn.LeakyReLU(), nn.Dropout(), nn.Softmax(1))

    def forward(self, image):
        x = self.stem(image)
        x = functional.avg_pool2d(functional.pad(x + self.branch(x), (1, 0, 0, 1)), 3)
        return self.head(functional.adaptive_avg_pool2d(x[:, :, 1:], 1).flatten(1))

    def example(self):
        return (torch.randn(2, 3, 8, 8),)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(10, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)

    def forward(self, ids):
        return self.layer(self.words(ids), src_key_padding_mask=ids == 0)

    def example(self):
        return (torch.tensor([[3, 1, 4, 1, 5], [9, 2, 6, 0, 0]]),)


class Decoder(nn.Module):
    """A step of a Llama-like layer."""

    def __init__(self):
        super().__init__()
        self.project, self.gate = nn.Linear(16, 32), nn.Linear(16, 16)

    def forward(self, x, past):
        normal = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.gate.bias
        heads = self.project(normal).unflatten(-1, (4, 8)).transpose(1, 2)
        places = torch.arange(x.shape[1]) + past.shape[2]
        angles = torch.outer(places.float(), 0.5 ** torch.arange(4.0)).repeat(1, 2)
        low, high = heads.chunk(2, -1)
        query, new = (heads * angles.cos() + torch.cat([-high, low], -1) * angles.sin()).chunk(2, 1)
        cache = torch.cat([past, new], 2)
        key, value = (part.repeat_interleave(2, 1) for part in cache.split(1, 1))
        is_seen = torch.arange(cache.shape[2]) <= places[:, None]
        found = functional.scaled_dot_product_attention(query, key, value, is_seen)
        return x + functional.silu(self.gate(found.transpose(1, 2).flatten(2)))

    def example(self):
        return torch.randn(2, 3, 16), torch.randn(2, 2, 4, 8)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(3, 4, bidirectional=True), nn.GRU(8, 4)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0].log_softmax(2)

    def example(self):
        return (torch.randn(5, 2, 3),)


def assert_same_after_export(kind, path, rewrite=None, **options):
    torch.manual_seed(0)
    module = kind().eval()
    inputs = module.example()
    names = [f"x{n}" for n in range(len(inputs))]
    torch.onnx.export(module, inputs, path, input_names=names, **options)
    (found,) = run(
        rewrite(path) if rewrite else path,
        {name: x.numpy() for name, x in zip(names, inputs, strict=True)},
    )
    np.testing.assert_allclose(found, module(*inputs).detach(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "opset"),
    [(Vision, 7), (Vision, 8), (Recurrent, 7), (Encoder, 14), (Decoder, 17)],
)
def test_the_torchscript_exporter(kind, opset, tmp_path):
    assert_same_after_export(kind, tmp_path / "model.onnx", dynamo=False, opset_version=opset)


@pytest.mark.parametrize(
    ("kind", "opset"), [(Vision, 18), (Recurrent, 18), (Encoder, 20), (Decoder, 18), (Decoder, 23)]
)
def test_the_dynamo_exporter(kind, opset, tmp_path):
    pytest.importorskip("onnxscript")
    assert_same_after_export(kind, tmp_path / "model.onnx", dynamo=True, opset_version=opset)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    ("kind", "axes", "calls"),
    [
        (Vision, [{0: "b", 2: "h", 3: "w"}], [[floats(1, 3, 8, 8)], [floats(3, 3, 20, 14)]]),
        (
            Decoder,
            [{0: "b", 1: "s"}, {0: "b", 2: "p"}],
            [(floats(b, s, 16), floats(b, 2, p, 8)) for b, s, p in [(1, 5, 0), (2, 1, 9)]],
        ),
    ],
)
def test_an_export_with_open_sizes(kind, axes, calls, dynamo, tmp_path, compiles):  # noqa: F811
    if dynamo:
        pytest.importorskip("onnxscript")
    module, names, path = kind().eval(), [f"x{n}" for n in range(len(axes))], tmp_path / "m.onnx"
    by_name = dict(zip(names, axes, strict=True))
    sizes = {"dynamic_shapes": axes} if dynamo else {"dynamic_axes": by_name}
    torch.onnx.export(module, module.example(), path, input_names=names, dynamo=dynamo, **sizes)
    compare(onnx.load(path), te.frontend.onnx.compile(path), calls)
    assert len(compiles) == 1


class Lists(nn.Module):
    def forward(self, x):
        states = [x[0]]
        for n in range(x.shape[0]):
            states.append(torch.tanh(states[-1] + states[n // 2] * x[n]))
        parts = list(torch.split(torch.stack(states), 3))
        for n in range(len(parts)):
            parts[n] = parts[n] - parts[n].mean(0)
        return torch.cat(parts)


def test_scripted_loops_over_lists(tmp_path, compiles):  # noqa: F811
    path, sizes = tmp_path / "m.onnx", {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
    torch.onnx.export(torch.jit.script(Lists()), (torch.ones(4, 2),), path, dynamo=False, **sizes)
    compare(onnx.load(path), te.frontend.onnx.compile(path), [[floats(n, 2)] for n in (1, 7, 50)])
    assert len(compiles) == 1


@pytest.mark.parametrize("kind", [Vision, Encoder, Decoder])
def test_a_file_that_onnxruntime_optimized(kind, tmp_path):
    def optimized(path):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
        onnxruntime.InferenceSession(path, options)
        model = onnx.load(options.optimized_model_filepath)
        assert "com.microsoft" in {node.domain for node in model.graph.node}
        return model

    assert_same_after_export(
        kind, tmp_path / "model.onnx", optimized, dynamo=False, opset_version=14
    )
