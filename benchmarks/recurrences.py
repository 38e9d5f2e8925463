"""The definitions that `loop_state.py` times, as a user would write them."""

import math
from collections.abc import Sequence
from typing import Any

import te
import topi


def windowed_attention(operands: Sequence[te.Tensor], cap: float, window: int) -> Any:
    query, key, value = operands
    *batch, length, depth = query.shape
    d, k = te.reduce_axis((0, depth)), te.reduce_axis((0, length))
    square = *batch, length, length
    scores = te.compute(square, lambda b, h, i, j: te.sum(query[b, h, i, d] * key[b, h, j, d], d))

    def masked(b: Any, h: Any, i: Any, j: Any) -> Any:
        capped = cap * te.tanh(scores[b, h, i, j] * (1 / (cap * math.sqrt(int(depth)))))
        return te.if_then_else(te.all(j <= i, i - j < window), capped, -math.inf)

    weights = topi.nn.softmax(te.compute(square, masked))
    return te.compute(
        query.shape, lambda b, h, i, c: te.sum(weights[b, h, i, k] * value[b, h, k, c], k)
    )


def lstm(x: te.Tensor, outer: te.Tensor, inner: te.Tensor, bias: te.Tensor) -> Any:
    (steps, batch, depth), width = x.shape, inner.shape[1]
    shape = steps + 1, batch, width
    hidden, memory = te.placeholder(shape), te.placeholder(shape)
    d, k = te.reduce_axis((0, depth)), te.reduce_axis((0, width))
    given = te.compute(
        (steps, batch, 4 * width), lambda t, b, g: te.sum(x[t, b, d] * outer[g, d], d) + bias[g]
    )
    gates = te.compute(
        (steps + 1, batch, 4 * width),
        lambda t, b, g: te.sum(hidden[t - 1, b, k] * inner[g, k], k) + given[t - 1, b, g],
    )

    def remembered(t: Any, b: Any, j: Any) -> Any:
        taken, kept, new = (gates[t, b, n * width + j] for n in range(3))
        return te.sigmoid(kept) * memory[t - 1, b, j] + te.sigmoid(taken) * te.tanh(new)

    next_memory = te.compute(shape, remembered)
    next_hidden = te.compute(
        shape,
        lambda t, b, j: te.sigmoid(gates[t, b, 3 * width + j]) * te.tanh(next_memory[t, b, j]),
    )
    zeros = [te.compute((1, batch, width), lambda *_: 0.0) for _ in range(2)]
    states, _ = te.scan(zeros, [next_hidden, next_memory], [hidden, memory])
    return te.compute((steps, batch, width), lambda t, b, j: states[t + 1, b, j])


def selective_scan(x: te.Tensor, delta: te.Tensor, a: te.Tensor, b: te.Tensor, c: te.Tensor) -> Any:
    batch, steps, _ = x.shape
    state, k = te.placeholder((steps + 1, batch, *a.shape)), te.reduce_axis((0, a.shape[1]))

    def step(t: Any, e: Any, d: Any, n: Any) -> Any:
        rate = delta[e, t - 1, d]
        added = rate * x[e, t - 1, d] * b[e, t - 1, n]
        return te.exp(rate * a[d, n]) * state[t - 1, e, d, n] + added

    zeros = te.compute((1, batch, *a.shape), lambda *_: 0.0)
    states = te.scan(zeros, te.compute(state.shape, step), state)
    return te.compute(x.shape, lambda e, t, d: te.sum(states[t + 1, e, d, k] * c[e, t, k], k))


def heat(start: te.Tensor, steps: int) -> Any:
    rows, columns = start.shape
    state = te.placeholder((steps + 1, rows, columns))

    def step(t: Any, i: Any, j: Any) -> Any:
        own = state[t - 1, i, j]
        around = sum(state[t - 1, i + y, j + x] for y, x in ((-1, 0), (1, 0), (0, -1), (0, 1)))
        is_inside = te.all(i > 0, i < rows - 1, j > 0, j < columns - 1)
        return te.if_then_else(is_inside, own + 0.2 * (around - 4 * own), own)

    first = te.compute((1, rows, columns), lambda _, i, j: start[i, j])
    states = te.scan(first, te.compute(state.shape, step), state)
    return te.compute(start.shape, lambda i, j: states[steps, i, j])
