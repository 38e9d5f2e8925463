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
