"""Small models of `transformers` with random weights, and inputs for them."""

from collections.abc import Callable
from typing import Any

import torch
import transformers as hf

_VOCABULARY, _BATCH, _TOKENS = 4096, 4, 128
_TEXT = {"vocab_size": _VOCABULARY, "num_hidden_layers": 4, "num_attention_heads": 4}
_WIDTHS = {"hidden_size": 256, "intermediate_size": 1024}


def _images(size: int) -> dict[str, Any]:
    return {"pixel_values": torch.randn(_BATCH, 3, size, size), "labels": torch.arange(_BATCH)}


def _tokens(**options: Any) -> dict[str, Any]:
    tokens = torch.randint(_VOCABULARY, (_BATCH, _TOKENS))
    return {"input_ids": tokens, "labels": tokens.clone(), **options}


def _calibrated(model: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """With the statistics of its inputs, without which random layers shrink them to denormals."""
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([inputs["pixel_values"]], model)
    return model, inputs


def _resnet() -> tuple[Any, dict[str, Any]]:
    config = hf.ResNetConfig(
        depths=[1] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=10
    )
    return _calibrated(hf.ResNetForImageClassification(config), _images(128))


def _mobilenet() -> tuple[Any, dict[str, Any]]:
    config = hf.MobileNetV1Config(depth_multiplier=0.5, num_labels=10)
    return _calibrated(hf.MobileNetV1ForImageClassification(config), _images(128))


def _bert() -> tuple[Any, dict[str, Any]]:
    return hf.BertForMaskedLM(hf.BertConfig(**_TEXT, **_WIDTHS)), _tokens()


def _vit() -> tuple[Any, dict[str, Any]]:
    config = hf.ViTConfig(
        num_hidden_layers=4, num_attention_heads=4, image_size=160, num_labels=10, **_WIDTHS
    )
    return hf.ViTForImageClassification(config), _images(160)


def _gpt2() -> tuple[Any, dict[str, Any]]:
    config = hf.GPT2Config(**_TEXT, hidden_size=256, bos_token_id=0, eos_token_id=0)
    return hf.GPT2LMHeadModel(config), _tokens(use_cache=False)


def _llama() -> tuple[Any, dict[str, Any]]:
    config = hf.LlamaConfig(**_TEXT, **_WIDTHS, num_key_value_heads=2)
    return hf.LlamaForCausalLM(config), _tokens(use_cache=False)


MODELS: dict[str, Callable[[], tuple[Any, dict[str, Any]]]] = {
    make.__name__[1:]: make for make in (_resnet, _mobilenet, _bert, _vit, _gpt2, _llama)
}
