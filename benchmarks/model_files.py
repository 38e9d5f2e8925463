"""The models of `benchmarks.models` as ONNX files. They are written or fetched once, and kept."""

import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import onnx
import platformdirs

from benchmarks import networks

FOLDER = platformdirs.user_cache_path("te-benchmarks")
# One rounding that differs spreads through all later layers, and the peers saturate on AVX2.
_OF_QUANTIZED = 0.15


class ModelFile(NamedTuple):
    path: Path
    inputs: dict[str, Any]
    tolerance: float = 1e-3  # of the difference from a peer's outputs


def written(name: str, make: Callable[..., onnx.ModelProto], *arguments: Any) -> ModelFile:
    """A network of `benchmarks.networks`, and an input for it."""
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        proto, partial = make(*arguments), path.with_suffix(".partial")
        partial.write_bytes(proto.SerializeToString())
        shape = [size.dim_value for size in proto.graph.input[0].type.tensor_type.shape.dim]
        np.savez(f"{path}.npz", x=np.random.default_rng(0).standard_normal(shape, "float32"))
        partial.replace(path)
    return ModelFile(path, dict(np.load(f"{path}.npz")))


def quantized(name: str) -> ModelFile:
    """By ONNX Runtime's tool, in the QDQ form: uint8 activations, and int8 weights by channel."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return next(samples, None)

    floats, path = MODELS[name](), FOLDER / f"{name}-int8.onnx"
    if not path.exists():
        samples, partial = iter([floats.inputs]), path.with_suffix(".partial")
        options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(floats.path, partial, Samples(), **options)
        partial.replace(path)
    return ModelFile(path, floats.inputs, _OF_QUANTIZED)


def minilm(file: str = "model.onnx", tolerance: float = 1e-3) -> ModelFile:
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))
    tokens = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    mask = (np.arange(128) < 120).astype("int64")[None]
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens}
    return ModelFile(path, inputs, tolerance)


def distilgpt2() -> Path:
    """From tokens, a mask, positions and each layer's past keys and values, to logits and those."""
    path = FOLDER / "distilgpt2.onnx"
    if path.exists():
        return path
    import torch
    from transformers import DynamicCache, GPT2LMHeadModel

    class Decoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = GPT2LMHeadModel.from_pretrained(
                "distilbert/distilgpt2", attn_implementation="eager"
            )

        def forward(self, tokens: Any, mask: Any, positions: Any, *past: Any) -> Any:
            cache = DynamicCache()
            for layer in range(6):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            # The library makes its causal mask with vmap, which cannot be traced.
            keys = torch.arange(mask.shape[1])
            is_seen = (keys <= keys[past[0].shape[2] :, None]) & (mask[:, None, None] != 0)
            bias = torch.where(is_seen, 0.0, torch.finfo(torch.float32).min)
            with mock.patch(f"{type(self.model).__module__}.create_causal_mask", lambda **_: bias):
                found = self.model(tokens, cache, position_ids=positions)
            return found.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    kept = [f"{layer}.{part}" for layer in range(6) for part in ("key", "value")]
    axes = {name: {0: "batch", 1: "length"} for name in ("input_ids", "position_ids")}
    axes |= {"attention_mask": {0: "batch", 1: "total"}}
    axes |= {f"past.{name}": {0: "batch", 2: "past"} for name in kept}
    tokens, past = torch.ones(2, 3, dtype=torch.int64), torch.zeros(12, 2, 12, 4, 64)
    FOLDER.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Decoder().eval(),
            (tokens, torch.ones(2, 7, dtype=torch.int64), tokens + 1, *past),
            partial := path.with_suffix(".partial"),
            input_names=["input_ids", "attention_mask", "position_ids"]
            + [f"past.{name}" for name in kept],
            output_names=["logits", *(f"present.{name}" for name in kept)],
            dynamic_axes=axes,
            dynamo=False,
        )
    return partial.replace(path)


_NETWORKS: dict[str, Any] = {
    "ResNet-18": (networks.resnet, (2, 2, 2, 2), False),
    "ResNet-34": (networks.resnet, (3, 4, 6, 3), False),
    "ResNet-50": (networks.resnet, (3, 4, 6, 3), True),
    "ResNet-101": (networks.resnet, (3, 4, 23, 3), True),
    "ResNet-152": (networks.resnet, (3, 8, 36, 3), True),
    "DenseNet-121": (networks.densenet, (6, 12, 24, 16)),
    "DenseNet-161": (networks.densenet, (6, 12, 36, 24), 48),
    "DenseNet-169": (networks.densenet, (6, 12, 32, 32)),
    "DenseNet-201": (networks.densenet, (6, 12, 48, 32)),
    "VGG-11": (networks.vgg, (1, 1, 2, 2, 2)),
    "VGG-13": (networks.vgg, (2, 2, 2, 2, 2)),
    "VGG-16": (networks.vgg, (2, 2, 3, 3, 3)),
    "VGG-19": (networks.vgg, (2, 2, 4, 4, 4)),
    "MobileNet-0.25": (networks.mobilenet, 0.25),
    "MobileNet-0.5": (networks.mobilenet, 0.5),
    "MobileNet-1.0": (networks.mobilenet, 1.0),
    "MobileNetV2": (networks.mobilenet_v2,),
    "MNASNet-0.5": (networks.mnasnet, 0.5),
    "MNASNet-1.0": (networks.mnasnet, 1.0),
    "ViT-S": (networks.vit_small,),
    "Whisper-tiny-encoder": (networks.whisper_tiny_encoder,),
}
MODELS: dict[str, Callable[[], ModelFile]] = {
    **{name: functools.partial(written, name, *recipe) for name, recipe in _NETWORKS.items()},
    "all-MiniLM-L6-v2": minilm,
    "ResNet-50-int8": functools.partial(quantized, "ResNet-50"),
    "all-MiniLM-L6-v2-int8": functools.partial(minilm, "model_quantized.onnx", _OF_QUANTIZED),
}
