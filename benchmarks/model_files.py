"""The models of `benchmarks.models` as ONNX files. They are fetched or exported once, and kept."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import platformdirs

FOLDER = platformdirs.user_cache_path("te-benchmarks")


class ModelFile(NamedTuple):
    path: Path
    inputs: dict[str, Any]


def _exported(name: str, make: Callable[[], Any]) -> ModelFile:
    path = FOLDER / f"{name}.onnx"
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), "float32")
    if not path.exists():
        import torch

        FOLDER.mkdir(parents=True, exist_ok=True)
        partial, names = path.with_suffix(".partial"), {"input_names": ["image"]}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(make().eval(), (torch.tensor(image),), partial, dynamo=False, **names)
        partial.replace(path)
    return ModelFile(path, {"image": image})


def resnet50() -> ModelFile:
    def make() -> Any:
        from transformers import ResNetForImageClassification

        return ResNetForImageClassification.from_pretrained("microsoft/resnet-50")

    return _exported("resnet-50", make)


def mobilenet() -> ModelFile:
    def make() -> Any:
        import torch
        from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

        torch.manual_seed(0)
        config = MobileNetV2Config(num_labels=1000, tf_padding=False)
        model = MobileNetV2ForImageClassification(config).train()
        # One batch sets the norms' statistics, or else the activations would fade to nothing.
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        with torch.no_grad():
            model(torch.randn(4, 3, 224, 224))
        return model

    return _exported("mobilenet-v2", make)


def minilm() -> ModelFile:
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    tokens = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    mask = (np.arange(128) < 120).astype("int64")[None]
    return ModelFile(
        path, {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens}
    )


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


MODELS = {"ResNet-50": resnet50, "MobileNetV2": mobilenet, "all-MiniLM-L6-v2": minilm}
