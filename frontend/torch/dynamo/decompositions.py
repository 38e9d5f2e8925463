"""How the operators that have no converter are written with those that have one."""

import functools
import math
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from te.frontend.torch.dynamo import converters  # noqa: F401
from te.frontend.torch.dynamo.operation import CONVERTERS

aten = torch.ops.aten
# Beyond the core set
_MORE = (
    aten._unsafe_index,
    aten.upsample_nearest2d,
    aten.upsample_bilinear2d,
    aten.hardtanh_backward,
)
# PyTorch's own kernel is better than its decomposition, or draws other random numbers.
_WHOLE = aten.bernoulli, aten.empty_like, aten._embedding_bag, aten.embedding_dense_backward


@functools.cache
def decompositions() -> dict[Any, Any]:
    table = {**core_aten_decompositions(), **get_decompositions(_MORE)}
    found = {
        op: rule
        for op, rule in table.items()
        if op not in CONVERTERS and getattr(op, "overloadpacket", None) not in _WHOLE
    }
    return found | {
        aten.native_dropout.default: _dropout,
        aten.empty_like.default: _empty_like,
        aten._native_multi_head_attention.default: _multi_head_attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
        aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_backward,
    }


def _empty_like(x: Any, *, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    """It does not wait for `x`, and so does not cut the graph."""
    if options.get("memory_format") not in (None, torch.preserve_format) or not x.is_contiguous():
        return NotImplemented
    return torch.empty(x.shape, dtype=dtype or x.dtype, device=device or x.device)


def _dropout(x: Any, p: float, train: bool | None) -> Any:
    """The mask is eager PyTorch's. It does not depend on `x`, so it is drawn before our part."""
    if train is False or p == 1:
        return NotImplemented
    mask = aten.bernoulli.p(torch.empty_like(x, dtype=torch.bool), 1 - p)
    return x * mask * (1 / (1 - p)), mask


def _attention_backward(
    head: Any,
    query: Any,
    key: Any,
    value: Any,
    result: Any,
    log_sums: Any,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    """It computes the weights again, so the forward pass keeps nothing of their size."""
    dtype, heads = query.dtype, key.shape[1]
    wide = torch.promote_types(dtype, torch.float32)
    head, query, key, value, result = (x.to(wide) for x in (head, query, key, value, result))
    if is_grouped := heads != query.shape[1]:
        key, value = (x.repeat_interleave(query.shape[1] // heads, 1) for x in (key, value))
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = query @ key.mT * scale
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        rows, columns = (torch.arange(n, device=query.device) for n in scores.shape[-2:])
        scores = torch.where(columns <= rows[:, None], scores, -math.inf)
    weights = aten._safe_softmax(scores, -1)
    slopes = weights * (head @ value.mT - (head * result).sum(-1, keepdim=True)) * scale
    shared = [slopes.mT @ query, weights.mT @ head]
    if is_grouped:
        shared = [x.unflatten(1, (heads, -1)).sum(2) for x in shared]
    # PyTorch's kernel keeps the heads of a token together, and views of its results rely on that.
    found = (x.to(dtype).transpose(1, 2).contiguous() for x in (slopes @ key, *shared))
    return tuple(x.transpose(1, 2) for x in found)


def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    last_weight: Any,
    last_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """What `nn.MultiheadAttention` calls for inference. Any element of the mask but 0 hides."""
    if need_weights or query.is_nested:
        return NotImplemented
    layers = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    operands = (aten.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2) for each in layers)
    if mask is not None:
        is_padding = mask_type == 1
        mask = (mask[:, None, None] if is_padding else mask) == 0
    found = aten.scaled_dot_product_attention(*operands, mask).transpose(1, 2).flatten(2)
    return aten.linear(found, last_weight, last_bias), None


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    """What `nn.TransformerEncoderLayer` calls for inference."""
    if x.is_nested:
        return NotImplemented
    projections, (uses_gelu, norm_is_first, epsilon) = rest[:4], rest[4:7]
    first_norm, second_norm, up, down = (rest[n : n + 2] for n in range(7, 15, 2))
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        arguments: list[Any] = [*projections, mask, False, False, mask_type]
        return _multi_head_attention(x, x, x, width, heads, *arguments)[0]

    def feed_forward(x: Any) -> Any:
        return aten.linear((aten.gelu if uses_gelu else aten.relu)(aten.linear(x, *up)), *down)

    for block, norm in (attend, first_norm), (feed_forward, second_norm):
        if norm_is_first:
            x = x + block(aten.layer_norm(x, (width,), *norm, epsilon))
        else:
            x = aten.layer_norm(x + block(x), (width,), *norm, epsilon)
    return x
