"""Scaled dot-product attention."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import te
from topi import _checks as checks
from topi._operators import reductions
from topi._operators.elementwise import cast
from topi.nn._batches import batch_index, check_matrices, common_batch
from topi.nn._precision import scalar_as, sum_of_products, widened

_OPERATOR = "nn.scaled_dot_product_attention"
_HIGH = 2.0**15  # shares of at most 1, times this, use all the range of float16
_Operands = Mapping[str, te.Tensor]


def scaled_dot_product_attention(
    query: te.Tensor,
    key: te.Tensor,
    value: te.Tensor,
    mask: te.Tensor | None = None,
    is_causal: bool = False,
    scale: Any = None,
) -> te.Tensor:
    """`softmax(query @ transpose(key) * scale + mask) @ value`.

    The shapes are (..., L, E), (..., S, E) and (..., S, V), and the result is (..., L, V). The
    leading axes broadcast. `key` and `value` may have fewer heads (axis -3) than `query`, and
    then each serves a run of neighbouring query heads.

    `mask` broadcasts to (..., L, S). It is added if it is a float, and a bool lets a query see
    the keys where it is true. With `is_causal`, query `i` also sees no key after `i`. A query
    that sees no key gives zeros. `scale` defaults to `1 / sqrt(E)`.
    """
    operands = {"query": query, "key": key, "value": value}
    for name, operand in operands.items():
        check_matrices(_OPERATOR, name, operand)
        checks.floats(_OPERATOR, name, operand)
        if operand.dtype != query.dtype:
            raise checks.error(_OPERATOR, f"{name} is {operand.dtype}, but query is {query.dtype}")
    (queries, depth), keys = query.shape[-2:], key.shape[-2]
    operands["key"] = checks.shaped(_OPERATOR, "key", key, [*key.shape[:-1], depth])
    operands["value"] = checks.shaped(_OPERATOR, "value", value, [*value.shape[:-2], keys, None])
    served = {name: _heads_served(name, operand, query) for name, operand in operands.items()}
    batch = common_batch(
        _OPERATOR,
        {
            name: (*x.shape[:-3], query.shape[-3]) if served[name] > 1 else x.shape[:-2]
            for name, x in operands.items()
        },
    )
    if mask is not None:
        mask = _checked_mask(mask, (*batch, queries, keys))
    working = checks.accumulator(query.dtype)
    factor = _scale(scale, depth, working)

    # With no sum to take part in, the scale can wait for the exponent, which has a factor anyway.
    is_fixed = scale is None and checks.fixed(depth) is not None
    is_late = working != query.dtype and is_fixed and (mask is None or mask.dtype == "bool")

    def read(given: _Operands, name: str, outer: Sequence[Any], row: Any, column: Any) -> Any:
        leading = batch_index(operands[name].shape[:-2], outer)
        if served[name] > 1:
            leading[-1] = leading[-1] // served[name]
        return given[name](*leading, row, column)

    def stage(name: str, axes: dict[str, Any], body: Any, tag: str = "") -> te.Tensor:
        """The tensor of `body(batch_indices, *axes)`."""
        result: te.Tensor = te.compute(
            (*batch, *axes.values()),
            lambda *indices: body(indices[: len(batch)], *indices[len(batch) :]),
            name,
            tag=tag,
            varargs_names=[*(f"b{n}" for n in range(len(batch))), *axes],
        )
        return result

    def hidden_unless(visible: Any) -> Any:
        """Adding -0 changes no float, so it costs nothing in the blocks that are all visible."""
        return te.if_then_else(visible, te.const(-0.0, working), te.const(-math.inf, working))

    def dot(given: _Operands, b: Any, i: Any, j: Any) -> Any:
        d = te.reduce_axis((0, depth), "d")
        return sum_of_products(
            read(given, "query", b, i, d), read(given, "key", b, j, d), d, working
        )

    def score(b: Any, i: Any, j: Any, dots: Any = None) -> Any:
        total = dot(operands, b, i, j) if dots is None else dots(*b, i, j)
        total = total if is_late else total * factor
        # Masks are added: a choice around the sum would become a condition on each of its terms.
        if mask is not None:
            entry = mask(*batch_index(mask.shape, (*b, i, j)))
            total += hidden_unless(entry) if mask.dtype == "bool" else entry.astype(working)
        return total + hidden_unless(j <= i) if is_causal else total

    # In a row that is all -inf, a finite maximum makes each exponential 0, and a positive sum
    # makes the result 0. Any other row has a sum of about 1 or more.
    def row_maximum(b: Any, i: Any) -> Any:
        j = te.reduce_axis((0, keys), "j")
        return te.max(te.max(scores(*b, i, j), axis=j), te.min_value(working))

    def shifted(b: Any, i: Any, j: Any) -> Any:
        difference = scores(*b, i, j) - largest(*b, i)
        return difference * factor if is_late else difference

    # Tensor cores need 16-bit operands for the second product too.
    def weight(b: Any, i: Any, j: Any) -> Any:
        return te.exp(shifted(b, i, j)).astype(query.dtype)

    def row_sum(b: Any, i: Any) -> Any:
        j = te.reduce_axis((0, keys), "j")
        return te.max(te.sum(widened(exp(*b, i, j)), axis=j), te.const(0.5, working))

    def weighted(weights: te.Tensor, given: _Operands, b: Any, i: Any, d: Any) -> Any:
        j = te.reduce_axis((0, keys), "j")
        return sum_of_products(weights(*b, i, j), read(given, "value", b, j, d), j, working)

    def output(b: Any, i: Any, d: Any) -> Any:
        return (weighted(exp, operands, b, i, d) / totals(*b, i)).astype(query.dtype)

    wide, narrow = {"i": queries, "j": keys}, {"i": queries, "d": value.shape[-1]}
    scores = stage("T_attention_scores", wide, score)
    largest = stage("T_attention_max", {"i": queries}, row_maximum)
    te.set_gradient(largest, scores, lambda _: None)  # the result is the same for any shift
    exp = stage("T_attention_exp", wide, weight)
    totals = stage("T_attention_sum", {"i": queries}, row_sum)
    if working == query.dtype:
        return stage("T_attention", narrow, output, tag="attention")

    # The gradient is written out, so that each of its products has 16-bit operands too. What
    # follows is computed only for that.
    widest = {name: cast(x, working) for name, x in operands.items()}
    dots, held = (stage("T_attention_dots", wide, partial(dot, x)) for x in (widest, operands))
    te.set_gradient(held, [operands["query"], operands["key"]], lambda _: [None, None])
    biased = stage("T_attention_biased", wide, partial(score, dots=held))  # for a mask or a scale
    exact = stage("T_attention_exact", wide, lambda b, i, j: te.exp(shifted(b, i, j)))
    weights = _rounded(exact, query.dtype)
    inverse = stage("T_attention_inverse", {"i": queries}, lambda b, i: _HIGH / totals(*b, i))
    shares = stage("T_attention_shares", wide, lambda b, i, j: weights(*b, i, j) * inverse(*b, i))
    rounded = _rounded(shares, query.dtype)
    mean = stage("T_attention_mean", narrow, partial(weighted, rounded, widest))
    result = stage("T_attention", narrow, output, tag="attention")

    def rule(head: te.Tensor) -> list[te.Tensor | None]:
        wide_head = cast(head, working)
        to_shares, to_value = te.gradient(mean, [rounded, widest["value"]], wide_head)
        centre = reductions.sum(wide_head * cast(result, working), -1, keepdims=True)
        to_scores = shares * (to_shares - centre)
        boost = _boost(head, value)
        to_dots = _rounded(to_scores * boost, query.dtype)
        to_operands = te.gradient(dots, [widest["query"], widest["key"]], to_dots)
        scaled = [*(x * (factor / _HIGH) / boost for x in to_operands), to_value * (1 / _HIGH)]
        return [*(cast(x, query.dtype) for x in scaled), to_scores * (1 / _HIGH), None]

    te.set_gradient(result, [*operands.values(), biased, scores], rule)
    return result


def _rounded(tensor: te.Tensor, dtype: str) -> te.Tensor:
    """Still in float32, as its own gradient is."""
    result = cast(cast(tensor, dtype), tensor.dtype)
    te.set_gradient(result, tensor, lambda head: head)
    return result


def _boost(head: te.Tensor, value: te.Tensor) -> Any:
    """A power of two that brings the differences of `head @ value.T` below 1, and not far."""
    if head.dtype == "bfloat16":  # which has the range of float32
        return 1.0

    def largest(tensor: te.Tensor) -> Any:
        axes = [te.reduce_axis((0, size)) for size in tensor.shape]
        size = te.abs(tensor(*axes).astype("float32"))
        finite = te.if_then_else(te.isfinite(size), size, 0.0)
        return te.compute((), lambda: te.max(finite, axis=axes), "T_attention_largest")()

    bound = 2.0 * te.max(value.shape[-1], 1) * largest(head) * largest(value)
    exponent = -te.ceil(te.log2(te.max(bound, 2.0**-48)))
    boost = te.compute(
        (), lambda: te.tir.ldexp(te.const(1, "float32"), exponent), "T_attention_boost"
    )
    te.set_gradient(boost, [head, value], lambda _: [None, None])
    return boost()


def _heads_served(name: str, operand: te.Tensor, query: te.Tensor) -> int:
    """How many query heads share a head of `operand`, or 1 where broadcasting decides."""
    if min(operand.ndim, query.ndim) < 3:
        return 1
    heads, query_heads = checks.fixed(operand.shape[-3]), checks.fixed(query.shape[-3])
    if not heads or not query_heads or 1 in (heads, query_heads):
        return 1
    if query_heads % heads:
        raise checks.error(
            _OPERATOR, f"the {heads} heads of {name} must divide the {query_heads} of query"
        )
    return query_heads // heads


def _checked_mask(mask: te.Tensor, shape: Sequence[Any]) -> te.Tensor:
    checks.tensor(_OPERATOR, "mask", mask)
    if mask.dtype != "bool" and not checks.is_float(mask.dtype):
        raise checks.error(_OPERATOR, f"mask must hold bools or floats, not {mask.dtype}")
    if mask.ndim > len(shape):
        problem = f"mask of shape {mask.shape} does not broadcast to {tuple(shape)}"
        raise checks.error(_OPERATOR, problem)
    pairs = zip(mask.shape, shape[len(shape) - mask.ndim :], strict=True)
    wanted = [1 if checks.fixed(own) == 1 else size for own, size in pairs]
    return checks.shaped(_OPERATOR, "mask", mask, wanted)


def _scale(scale: Any, depth: Any, dtype: str) -> Any:
    if scale is not None:
        return scalar_as(_OPERATOR, "scale", scale, dtype)
    size = checks.fixed(depth)
    if size is None:
        return te.rsqrt(te.max(depth, 1).astype(dtype))
    return te.const(1 / math.sqrt(max(size, 1)), dtype)
