"""Attention as a whole, and the parts of it that depend on a token's position.

Scores are (batch, *heads, query, key). Queries, keys and values are (batch, head, token, depth).
"""

from typing import Any

import numpy as np

import te
import topi
from te.graph.ir import Kind, operator
from te.graph.operators.common import Scalar, compute, shape_of

attention = operator(Kind.CONTRACTION)(topi.nn.scaled_dot_product_attention)


@operator(Kind.INJECTIVE)
def mask_future(scores: te.Tensor, starts: te.Tensor | None = None, window: int = 0) -> te.Tensor:
    """A query sees the keys up to its own, or the last `window` of those.

    `starts` has the position of the first query in each batch entry. Without it, the last query
    belongs to the last key. A hidden score is the lowest finite number.
    """
    queries, keys = shape_of(scores)[-2:]
    lowest = te.const(float(np.finfo(scores.dtype).min), scores.dtype)

    def element(*at: Scalar) -> Scalar:
        own = at[-2] + (keys - queries if starts is None else starts(at[0]))
        is_seen = te.all(at[-1] <= own, at[-1] > own - window) if window else at[-1] <= own
        return te.if_then_else(is_seen, scores(*at), lowest)

    return compute(shape_of(scores), element, "mask_future")


@operator(Kind.INJECTIVE)
def mask_padding(
    scores: te.Tensor, ends: te.Tensor, starts: te.Tensor | None = None, *, penalty: float
) -> te.Tensor:
    """Adds `penalty` for the keys that lie outside the range of their batch entry."""

    def element(*at: Scalar) -> Scalar:
        is_seen = at[-1] < ends(at[0])
        is_seen = is_seen if starts is None else te.all(is_seen, at[-1] >= starts(at[0]))
        return te.if_then_else(is_seen, scores(*at), scores(*at) + penalty)

    return compute(shape_of(scores), element, "mask_padding")


@operator(Kind.OPAQUE)
def append_to_cache(
    new: te.Tensor, starts: te.Tensor, past: te.Tensor | None = None, *, length: Any
) -> te.Tensor:
    """Each batch entry keeps `past` before its start, and has zeros after `new`.

    The result has `length` tokens, or as many as `past` if that is more.
    """
    batch, heads, count, depth = shape_of(new)
    zero = te.const(0, new.dtype)

    def element(b: Scalar, h: Scalar, t: Scalar, d: Scalar) -> Scalar:
        place = t - starts(b)
        # Without a past, a start after 0 reads before `new`, which is an error.
        added = te.if_then_else(place < count, new(b, h, place, d), zero)
        return added if past is None else te.if_then_else(place < 0, past(b, h, t, d), added)

    capacity = length if past is None else te.max(length, shape_of(past)[2])
    return compute((batch, heads, capacity, depth), element, "append_to_cache")


@operator(Kind.INJECTIVE)
def rotate_pairs(
    x: te.Tensor, cos: te.Tensor, sin: te.Tensor, positions: te.Tensor, is_interleaved: bool
) -> te.Tensor:
    """Rotary embedding. The tables are (position, pair), and what lies after the pairs is kept.

    `positions` is (batch, token), or (batch,) with the first of consecutive ones.
    """
    pairs = shape_of(cos)[1]

    def element(b: Scalar, h: Scalar, t: Scalar, d: Scalar) -> Scalar:
        place = positions(b, t) if positions.ndim == 2 else positions(b) + t
        pair, side = (d // 2 % pairs, d % 2) if is_interleaved else (d % pairs, d // pairs % 2)
        partner = 2 * pair + 1 - side if is_interleaved else pair + (1 - side) * pairs
        other = x(b, h, t, partner) * sin(place, pair).astype(x.dtype)
        turned = x(b, h, t, d) * cos(place, pair).astype(x.dtype)
        turned += te.if_then_else(side == 0, -other, other)
        return te.if_then_else(d < 2 * pairs, turned, x(b, h, t, d))

    return compute(shape_of(x), element, "rotate_pairs")


@operator(Kind.INJECTIVE)
def add_position_embedding(x: te.Tensor, table: te.Tensor) -> te.Tensor:
    """`x` is (batch, token, depth), and token `t` gets row `t` of the table."""

    def element(b: Scalar, t: Scalar, d: Scalar) -> Scalar:
        return x(b, t, d) + table(t, d).astype(x.dtype)

    return compute(shape_of(x), element, "add_position_embedding")


@operator(Kind.OPAQUE)
def first_new_position(ends: te.Tensor, count: Any, total: Any) -> te.Tensor:
    """Where the last `count` tokens of each batch entry start. A shorter entry is a padded prompt.

    An end that is not from 1 to `total` is an error.
    """

    def element(b: Scalar) -> Scalar:
        # Only a read is checked when a kernel runs.
        end = ends(te.if_then_else(te.all(ends(b) > 0, ends(b) <= total), b, -1))
        return te.max(end - count, 0).astype(ends.dtype)

    return compute(shape_of(ends), element, "first_new_position")
