"""Attention, recurrent layers and a stencil: python -m benchmarks.loop_state [part ...]

The contestants take turns in one process, on two threads. A ratio is the fastest peer's time over
te's. Inductor needs a C++ compiler.
"""

import itertools
import math
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

import te
import topi
from benchmarks import recurrences
from benchmarks.any_size import THREADS, in_turns, session, timer

Run = Callable[[], Any]
# Heads, length and depth.
SHAPES = [(12, 128, 64), (8, 512, 32), (4, 1000, 80), (8, 1024, 128), (2, 4096, 64), (1, 8192, 128)]
CAP, WINDOW = 30.0, 256


def race(label: str, ours: Run, peers: Mapping[str, Run]) -> float:
    """Each gives a list of arrays."""
    expected = [np.array(x) for x in ours()]
    for peer in peers.values():
        for own, other in zip(expected, peer(), strict=True):
            error = np.abs(own - np.asarray(other).reshape(own.shape)).max()
            assert error <= 1e-3 * np.abs(own).max(), (label, error)
    own, *others = in_turns(*map(timer, (ours, *peers.values())))
    best, name = min(zip(others, peers, strict=True))
    print(
        f"| {label} | {own * 1e3:.3g} | {name} | {best * 1e3:.3g} | {best / own:.2f} |", flush=True
    )
    return best / own


def built(outputs: Sequence[te.Tensor], given: Mapping[te.Tensor, torch.Tensor]) -> Run:
    kernel = te.auto_build(list(outputs), [*given, *outputs])
    arrays = [x.numpy() for x in given.values()]
    results = [torch.empty(*map(int, x.shape)).numpy() for x in outputs]
    return lambda: (kernel(*arrays, *results), results)[1]


def one_node(node: Any, given: Mapping[str, torch.Tensor], constants: Sequence[Any] = ()) -> Any:
    def value(name: str, shape: Any) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    inputs = [value(name, x.shape) for name, x in given.items()]
    graph = helper.make_graph([node], "peer", inputs, [value("Y", [None] * 4)], constants)
    opsets = [helper.make_opsetid("", 23)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()


def with_runtime(model: bytes, given: Mapping[str, torch.Tensor]) -> Run:
    runtime, feeds = session(model), {name: x.numpy() for name, x in given.items()}
    return lambda: runtime.run(None, feeds)


def operands(heads: int, queries: int, keys: int, depth: int) -> dict[te.Tensor, torch.Tensor]:
    shapes = [(1, heads, length, depth) for length in (queries, keys, keys)]
    return {te.placeholder(shape): torch.randn(shape) for shape in shapes}


def attention() -> None:
    """Inductor calls the same kernel as eager PyTorch."""

    def row(heads: int, queries: int, keys: int, depth: int, is_causal: bool) -> float:
        given = operands(heads, queries, keys, depth)
        query, key, value = given
        result = topi.nn.scaled_dot_product_attention(query, key, value, is_causal=is_causal)
        named = dict(zip("QKV", given.values(), strict=True))
        node = helper.make_node("Attention", list(named), ["Y"], is_causal=int(is_causal))
        q, k, v = given.values()
        peers = {
            "PyTorch": lambda: [scaled_dot_product_attention(q, k, v, is_causal=is_causal)],
            "ONNX Runtime": with_runtime(one_node(node, named), named),
        }
        label = f"attention {heads} x {queries} x {keys} x {depth}{', causal' * is_causal}"
        return race(label, built([result], given), peers)

    ratios = [row(h, n, n, d, x) for x, (h, n, d) in itertools.product((False, True), SHAPES)]
    ratios += [row(heads, 1, 32768, depth, False) for heads, depth in ((1, 64), (8, 128))]
    print(f"| attention, geometric mean | | | | {statistics.geometric_mean(ratios):.2f} |")


def own_attention() -> None:
    def is_seen(i: Any, j: Any) -> Any:
        return (j <= i) & (i - j < WINDOW)

    def capped(score: Any, *_: Any) -> Any:
        return CAP * torch.tanh(score / CAP)

    def plain(q: Any, k: Any, v: Any) -> Any:
        at = torch.arange(q.shape[2])
        scores = capped(q @ k.mT / math.sqrt(q.shape[3]))
        return scores.masked_fill(~is_seen(at[:, None], at), -math.inf).softmax(-1) @ v

    given = operands(8, 2048, 2048, 64)
    q, k, v = given.values()
    mask = create_block_mask(lambda b, h, i, j: is_seen(i, j), None, None, 2048, 2048, "cpu")
    fused, flexible = torch.compile(plain), torch.compile(flex_attention)
    peers = {
        "PyTorch": lambda: [plain(q, k, v)],
        "Inductor": lambda: [fused(q, k, v)],
        "Inductor, FlexAttention": lambda: [flexible(q, k, v, capped, mask)],
    }
    result = recurrences.windowed_attention(list(given), CAP, WINDOW)
    race(f"soft cap, window of {WINDOW}, 8 x 2048 x 64", built([result], given), peers)


def both_ways(
    label: str,
    result: te.Tensor,
    given: Mapping[te.Tensor, torch.Tensor],
    peers: Mapping[str, Callable[..., torch.Tensor]],
    more: Mapping[str, Run],
) -> None:
    head, seed = te.placeholder(result.shape), torch.randn(*map(int, result.shape))
    leaves = [x.clone().requires_grad_() for x in given.values()]

    def forward(peer: Callable[..., torch.Tensor]) -> Run:
        return torch.no_grad()(lambda: [peer(*given.values())])

    def backward(peer: Callable[..., torch.Tensor]) -> Run:
        return lambda: [(y := peer(*leaves)).detach(), *torch.autograd.grad(y, leaves, seed)]

    race(label, built([result], given), {**{x: forward(f) for x, f in peers.items()}, **more})
    ours = built([result, *te.gradient(result, list(given), head)], {**given, head: seed})
    race(f"{label}, with gradients", ours, {x: backward(f) for x, f in peers.items()})


def lstm() -> None:
    def peer(x: Any, outer: Any, inner: Any, bias: Any) -> Any:
        zeros, weights = torch.zeros(1, x.shape[1], inner.shape[1]), [outer, inner, bias, bias * 0]
        options = True, 1, 0.0, torch.is_grad_enabled(), False, False
        return torch.lstm(x, (zeros, zeros), weights, *options)[0]

    def row(steps: int, batch: int, width: int) -> None:
        shapes = (steps, batch, width), (4 * width, width), (4 * width, width), (4 * width,)
        given = {te.placeholder(shape): torch.randn(shape) / 20 for shape in shapes}
        x, *weights = given.values()
        # ONNX has the gates in another order, and a second bias.
        moved = [y.unflatten(0, (4, -1))[[0, 3, 1, 2]].flatten(0, 1)[None] for y in weights]
        moved[2] = torch.cat([moved[2], moved[2] * 0], 1)
        constants = [
            numpy_helper.from_array(y.numpy(), n) for y, n in zip(moved, "WRB", strict=True)
        ]
        node = helper.make_node("LSTM", list("XWRB"), ["Y"], hidden_size=width)
        more = {"ONNX Runtime": with_runtime(one_node(node, {"X": x}, constants), {"X": x})}
        label = f"LSTM, {steps} steps of {batch} x {width}"
        both_ways(label, recurrences.lstm(*given), given, {"PyTorch": peer}, more)

    for sizes in (100, 1, 256), (200, 8, 128), (100, 32, 256), (50, 64, 512):
        row(*sizes)


def selective_scan() -> None:
    def step(h: Any, x: Any, delta: Any, a: Any, b: Any, c: Any) -> Any:
        h = torch.exp(delta[..., None] * a) * h + (delta * x)[..., None] * b[:, None]
        return h, (h * c[:, None]).sum(-1)

    def looped(step: Any) -> Callable[..., torch.Tensor]:
        def run(x: Any, delta: Any, a: Any, b: Any, c: Any) -> torch.Tensor:
            h, results = torch.zeros(len(x), *a.shape), []
            for xt, dt, bt, ct in zip(*(y.unbind(1) for y in (x, delta, b, c)), strict=True):
                h, y = step(h, xt, dt, a, bt, ct)
                results.append(y)
            return torch.stack(results, 1)

        return run

    wide, narrow = (1, 1024, 768), (1, 1024, 16)
    arrays = (
        torch.randn(wide),
        torch.rand(wide) / 10,
        -torch.rand(768, 16),
        *torch.randn(2, *narrow),
    )
    given = {te.placeholder(tuple(x.shape)): x for x in arrays}
    peers = {"PyTorch": looped(step), "Inductor": looped(torch.compile(step))}
    label = "selective scan, 1024 steps of 768 x 16"
    both_ways(label, recurrences.selective_scan(*given), given, peers, {})


def heat() -> None:
    given = {te.placeholder((4096, 4096)): torch.rand(4096, 4096)}
    result = recurrences.heat(*given, steps=100)
    s, (states,) = te.create_schedule(result), result.op.input_tensors
    for stage in result, *states.op.init, *states.op.update:
        s[stage].parallel(stage.op.axis[-2])
        s[stage].vectorize(stage.op.axis[-1])
    kernel, (start,), end = te.build(s), given.values(), torch.empty(4096, 4096)
    peers = {"te, step by step": lambda: (kernel(start, end), [end])[1]}
    race("heat equation, 100 steps of 4096 x 4096", built([result], given), peers)


if __name__ == "__main__":
    te.runtime.set_num_threads(THREADS)
    torch.set_num_threads(THREADS)
    print("| Work | te, ms | Fastest peer | ms | ratio |\n|---|---|---|---|---|")
    for part in attention, own_attention, lstm, selective_scan, heat:
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
