"""The attention family, as two products with a softmax between them.

Queries, keys and values are (batch, head, token, depth), and scores (batch, head, query, key).
"""

import itertools
import math
from collections.abc import Callable, Sequence

from te.frontend.onnx.converters.microsoft.operands import join_heads, require_shape, split_heads
from te.frontend.onnx.converters.microsoft.rotary import rotate
from te.frontend.onnx.converters.shapes import concatenate, select, slice_axes, stack
from te.frontend.onnx.errors import Unsupported
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.operators.common import spliced

Columns = Callable[[Value], Value]


def _split(op: Operation, x: Value, widths: Sequence[int]) -> list[Value]:
    """Along the last axis."""
    op.require(x.ndim and x.shape[-1] == sum(widths), f"{x.type} has no parts of {list(widths)}")
    bounds = itertools.pairwise(itertools.accumulate(widths, initial=0))
    return [slice_axes(op, x, {x.ndim - 1: range(*ends)}) for ends in bounds]


def _biased(op: Operation, parts: Sequence[Value], bias: Value | None) -> Sequence[Value]:
    if bias is None:
        return parts
    op.require(bias.ndim == 1, "the bias is no vector")
    terms = _split(op, bias, [x.shape[-1] for x in parts])
    return [op.call(ops.add, x, term) for x, term in zip(parts, terms, strict=True)]


def _attend(
    op: Operation,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    mask: Callable[[Value], Value],
) -> Value:
    """Consecutive heads of the query share a head of the keys, if those have fewer."""
    batch, heads, queries, depth = query.shape
    _, groups, keys, _ = key.shape
    require_shape(op, key, (batch, groups, keys, depth))
    require_shape(op, value, (batch, groups, keys, value.shape[-1]))
    op.require(heads % groups == 0, f"{groups} heads of keys do not divide {heads}")

    def grouped(x: Value) -> Value:
        if groups == heads:
            return x
        outer = min(x.shape[1], groups)
        return op.reshape(x, spliced(x.shape, 1, outer, x.shape[1] // outer))

    scores = op.widen(op.matmul(grouped(query), grouped(op.transpose(key, (0, 1, 3, 2)))))
    scores = op.call(ops.multiply, scores, op["scale"] or 1 / math.sqrt(depth))
    if (cap := op.get("softcap", 0)) > 0:
        scores = op.call(ops.multiply, op.call(ops.tanh, op.call(ops.divide, scores, cap)), cap)
    if bias is not None:
        require_shape(op, bias, (batch, heads, queries, keys), broadcasts=True)
        scores = op.call(ops.add, scores, grouped(bias))
    weights = op.call(ops.softmax, mask(scores), axis=scores.ndim - 1)
    found = op.matmul(op.cast(weights, value.dtype), grouped(value))
    return join_heads(op, found)


def _mask_padding(op: Operation, scores: Value, mask: Value) -> Value:
    """A mask has a flag for each key, or where the keys of each entry end, and perhaps start."""
    batch, _, queries, keys = scores.shape
    penalty = op["mask_filter_value"]
    if mask.ndim not in (1, 2, 3) or (mask.ndim == 1 and mask.size == 3 * batch + 2):
        raise Unsupported(f"{op.type} with a mask of {mask.type}")
    if mask.ndim == 1:
        if mask.size == 2 * batch:
            bounds = [select(op, op.reshape(mask, (2, batch)), 0, n) for n in (0, 1)]
        else:
            require_shape(op, mask, (batch,))
            bounds = [mask]
        return op.call(ops.mask_padding, scores, *bounds, penalty=penalty)
    flags = op.reshape(mask, (mask.shape[0], *[1] * (4 - mask.ndim), *mask.shape[1:]))
    require_shape(op, flags, (batch, 1, queries, keys), broadcasts=True)
    terms = (op.constant(x, scores.dtype) for x in (0, penalty))
    return op.call(ops.add, scores, op.call(ops.where, op.call(ops.greater, flags, 0), *terms))


def _masking(op: Operation, padding: Value | None) -> Callable[[Value], Value]:
    op.has_no_effect("mask_filter_value")  # unless there is padding

    def mask(scores: Value) -> Value:
        scores = scores if padding is None else _mask_padding(op, scores, padding)
        return op.call(ops.mask_future, scores) if op["unidirectional"] else scores

    return mask


def _require_cache(op: Operation, past: Value, new: Value) -> None:
    op.require(past.ndim == 4, f"the past {past.type} does not have 4 axes")
    require_shape(op, past, spliced(new.shape, 2, past.shape[2]))


def _after(op: Operation, past: Value, new: Value) -> Value:
    _require_cache(op, past, new)
    return concatenate(op, [past, new], 2)


@converter("com.microsoft.Attention", do_rotary=(0,), past_present_share_buffer=(0,))
def _attention(op: Operation) -> list[Value | None]:
    def project(columns: Columns) -> Value:
        return op.matmul(op.input(0), columns(op.input(1)))

    return packed_attention(op, project, op.optional(3), op.optional(4), op.optional(5))


def packed_attention(
    op: Operation,
    project: Callable[[Columns], Value],
    padding: Value | None,
    past: Value | None,
    bias: Value | None,
) -> list[Value | None]:
    """With one matrix for queries, keys and values. `project` gets what picks one's columns."""
    weights = op.input(1)
    op.has_no_effect("do_rotary", "rotary_embedding_dim", "past_present_share_buffer")
    op.require(weights.ndim == 2, "the weights are no matrix")
    widths = op["qkv_hidden_sizes"] or [weights.shape[1] // 3] * 3
    op.require(len(widths) == 3, "qkv_hidden_sizes does not have 3 entries")

    def columns(n: int) -> Columns:
        return lambda x: x if x.size == 1 else _split(op, x, widths)[n]

    parts = _biased(op, [project(columns(n)) for n in range(3)], op.optional(2))
    query, *cache = (split_heads(op, part, op["num_heads"]) for part in parts)
    if past is not None:
        op.require(past.ndim == 5 and past.shape[0] == 2, f"{past.type} is not keys and values")
        cache = [_after(op, select(op, past, 0, n), new) for n, new in enumerate(cache)]
    found = _attend(op, query, cache[0], cache[1], bias, _masking(op, padding))
    return [found, stack(op, cache, 0) if op.wants(1) else None]


def _unpacked(op: Operation, x: Value, count: int) -> list[Value]:
    """The parts of (batch, token, head, part, depth), each as (batch, token, head * depth)."""
    fits = x.ndim == 5 and x.shape[2] == op["num_heads"] and x.shape[3] == count
    op.require(fits, f"{x.type} does not pack {count} operands")
    shape = (*x.shape[:2], x.shape[2] * x.shape[4])
    return [op.reshape(select(op, x, 3, n), shape) for n in range(count)]


@converter("com.microsoft.MultiHeadAttention")
def _multi_head_attention(op: Operation) -> list[Value]:
    query, key, bias, heads = op.input(0), op.optional(1), op.optional(3), op["num_heads"]
    if key is not None and key.ndim == 4:  # from a cache, so they have their bias and their heads
        value = op.input(2)
        op.require(value.ndim == 4 and key.shape[1] == heads, "the key and the value do not fit")
        if bias is not None:
            widths = [query.shape[-1], query.shape[-1], heads * value.shape[3]]
            (query,) = _biased(op, [query], _split(op, bias, widths)[0])
        query = split_heads(op, query, heads)
    else:
        if key is None:
            parts = _unpacked(op, query, 3)
        else:
            parts = [query, *(_unpacked(op, key, 2) if key.ndim == 5 else [key, op.input(2)])]
        query, key, value = (split_heads(op, x, heads) for x in _biased(op, parts, bias))
    if op["unidirectional"]:
        op.require(query.shape[2] == key.shape[2], "a causal mask needs a key for each query")
    if op.optional(6) or op.optional(7):
        key, value = _after(op, op.input(6), key), _after(op, op.input(7), value)
    return [
        _attend(op, query, key, value, op.optional(5), _masking(op, op.optional(4))),
        key,
        value,
    ]


_PLAIN_GROUPS = {
    "smooth_softmax": (-1, 0),
    "qk_output": (0,),
    "sliding_window_cache": (0,),
    "k_quant_type": ("NONE",),
    "v_quant_type": ("NONE",),
}


@converter("com.microsoft.GroupQueryAttention", causal=(0, 1), **_PLAIN_GROUPS)
def _group_query_attention(op: Operation) -> list[Value]:
    """Each batch entry has its own length, so the new tokens go to different places of a cache."""
    op.has_no_effect(*_PLAIN_GROUPS, "rotary_interleaved")
    counts, window = [op["num_heads"], *[op["kv_num_heads"]] * 2], op["local_window_size"]
    op.require(window == -1 or (window > 0 and op["causal"]), f"local_window_size is {window}")
    if op.optional(1) or op.optional(2):
        parts = [op.input(n) for n in range(3)]
    else:
        parts = _split(op, op.input(), [op.input().shape[-1] // sum(counts) * n for n in counts])
    query, key, value = (split_heads(op, x, n) for x, n in zip(parts, counts, strict=True))
    batch, _, tokens, _ = query.shape
    require_shape(op, key, spliced(query.shape, 1, counts[1]))
    require_shape(op, value, key.shape)
    op.require(op.input(5).size == batch, "seqlens_k needs a length for each batch entry")
    ends = op.call(ops.add, op.reshape(op.input(5), (batch,)), 1)
    starts = op.call(ops.first_new_position, ends, count=tokens, total=op.size(6))
    if op["do_rotary"]:
        tables, is_interleaved = (op.input(7), op.input(8)), bool(op["rotary_interleaved"])
        query, key = (rotate(op, x, *tables, starts, is_interleaved) for x in (query, key))
    else:
        op.has_no_effect(7, 8)

    def present(new: Value, position: int) -> Value:
        past = [op.input(position)] if op.optional(3) or op.optional(4) else []
        for x in past:
            _require_cache(op, x, new)
        return op.call(ops.append_to_cache, new, starts, *past, length=op.size(6))

    def mask(scores: Value) -> Value:
        if op["causal"]:
            return op.call(ops.mask_future, scores, starts, window=max(window, 0))
        return op.call(ops.mask_padding, scores, ends, penalty=-math.inf)

    key, value = present(key, 3), present(value, 4)
    return [_attend(op, query, key, value, op.optional(10), mask), key, value]
