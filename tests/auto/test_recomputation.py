"""Large products that several reductions read are computed again, and not stored."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest

import te
import topi
from te.schedule.auto import construct
from te.schedule.auto.cpu.machine import Machine
from te.schedule.auto.decisions import Decisions

AVX2 = "llvm -mcpu=core-avx2 -mtriple=x86_64-linux-gnu -num-cores=4"


@pytest.fixture
def tiny_cache(monkeypatch):
    """So that small sizes count as large."""
    usual = Machine.of
    small = staticmethod(lambda x: replace(usual(x), caches=(*usual(x).caches[:2], 1024)))
    monkeypatch.setattr(Machine, "of", small)


def operands(length, depth=64, dtype="float32", heads=2, shared=1, keys=None):
    Q = te.placeholder((1, heads, length, depth), dtype, name="Q")
    shape = 1, heads // shared, length if keys is None else keys, depth
    return [Q, te.placeholder(shape, dtype, name="K"), te.placeholder(shape, dtype, name="V")]


def scores_of(Q, K):
    d = te.reduce_axis((0, Q.shape[3]), "d")
    shape = *Q.shape[:3], K.shape[2]
    return te.compute(shape, lambda b, h, i, j: te.sum(Q[b, h, i, d] * K[b, h, j, d], axis=d), "S")


def written(Q, K, V, change):
    """Attention as a user writes it, with `change(score, i, j)`."""
    S, j = scores_of(Q, K), te.reduce_axis((0, K.shape[2]), "j")
    C = te.compute(S.shape, lambda b, h, i, j: change(S[b, h, i, j], i, j), "C")
    M = te.compute(S.shape[:3], lambda b, h, i: te.max(C[b, h, i, j], axis=j), "M")
    E = te.compute(S.shape, lambda b, h, i, j: te.exp(C[b, h, i, j] - M[b, h, i]), "E")
    L = te.compute(S.shape[:3], lambda b, h, i: te.sum(E[b, h, i, j], axis=j), "L")
    P = te.compute(S.shape, lambda b, h, i, j: E[b, h, i, j] / L[b, h, i], "P")
    return te.compute(Q.shape, lambda b, h, i, d: te.sum(P[b, h, i, j] * V[b, h, j, d], axis=j))


def full(n, **options):
    inputs = operands(n, **options)
    return inputs, topi.nn.scaled_dot_product_attention(*inputs)


def causal(n, **options):
    inputs = operands(n, **options)
    return inputs, topi.nn.scaled_dot_product_attention(*inputs, is_causal=True)


def half(n, **options):
    return causal(n, dtype="float16", **options)


def grouped(n, **options):
    return causal(n, heads=4, shared=2, **options)


def masked(n, **options):
    inputs = [*operands(n, keys=n + 9, **options), te.placeholder((n, n + 9), "bool", name="Mask")]
    return inputs, topi.nn.scaled_dot_product_attention(*inputs)


def capped_window(n, **options):
    Bias = te.compute((n, n), lambda i, j: te.log(te.abs(i - j).astype("float32") + 1), "Bias")

    def change(x, i, j):
        visible = te.all(j <= i, i - j < 40)
        return te.if_then_else(visible, te.tanh(x / 5) * 5 - Bias[i, j], -math.inf)

    inputs = operands(n, **options)
    return inputs, written(*inputs, change)


def learned(n, **options):
    """A temperature, and a bias for each distance."""
    Scale, Table = te.placeholder((), name="Scale"), te.placeholder((2 * n,), name="Table")
    inputs = operands(n, **options)
    return [*inputs, Scale, Table], written(*inputs, lambda x, i, j: x * Scale() + Table[i - j + n])


def best_match(n, **options):
    """Its gradient looks for the score that equals the maximum, so copies must round alike."""
    Q, K, _ = operands(n, **options)
    S, j = scores_of(Q, K), te.reduce_axis((0, n), "j")
    return [Q, K], te.compute(S.shape[:3], lambda b, h, i: te.max(S[b, h, i, j], axis=j))


CASES = [full, causal, half, grouped, masked, capped_window, learned, best_match]


def training(inputs, output):
    """The arguments of a forward and backward pass."""
    Head = te.placeholder(output.shape, output.dtype, name="Head")
    gradients = te.gradient(output, [x for x in inputs if x.dtype != "bool"], Head)
    return [*inputs, Head], [output, *gradients]


def scratch(s, **sizes):
    """The elements of all the buffers."""
    shapes = re.findall(r"= allocate\(\w+\[(\w.*?)\]", str(te.lower(s)))
    return sum(math.prod(eval(f"[{shape}]", sizes)) for shape in shapes)


def is_recomputed(outputs):
    return "recompute" in te.auto_schedule(outputs, AVX2).as_python()


@pytest.mark.parametrize(
    "case",
    [x if x is capped_window else pytest.param(x, marks=pytest.mark.long) for x in CASES],
)
def test_scratch_is_linear_in_a_symbolic_length(case):
    s = te.auto_schedule(training(*case(te.var("n")))[1], AVX2)
    assert scratch(s, n=1 << 18) <= 4 * scratch(s, n=1 << 16)


@pytest.mark.parametrize(
    ("case", "wanted"), [(causal, 1), (full, 3), (capped_window, 2), (best_match, 1)]
)
def test_scratch_is_small_for_one_gradient_at_a_fixed_length(case, wanted):
    outputs = training(*case(16384, heads=1))[1]
    s = te.auto_schedule(outputs[wanted], AVX2)
    assert scratch(s) < 16384**2 // 16


@pytest.mark.parametrize(
    ("case", "length"),
    [(causal, 128), *(pytest.param(x, 150, marks=pytest.mark.long) for x in CASES)],
)
def test_gradients_are_those_of_the_plain_schedule(case, length, tiny_cache):
    inputs, outputs = training(*case(length, depth=8))
    s = te.auto_schedule(outputs, "llvm -num-cores=2")
    assert "recompute" in s.as_python()
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=[int(n) for n in x.shape]) for x in inputs]
    arrays = [
        np.asarray(a > 0 if x.dtype == "bool" else a, x.dtype)
        for a, x in zip(arrays, inputs, strict=True)
    ]
    found = te.build(s, inputs + outputs)(*arrays)
    expected = te.build(te.create_schedule(outputs), inputs + outputs)(*arrays)
    for x, y in zip(found, expected, strict=True):
        tolerance = 2e-3 if case is half else 2e-5
        np.testing.assert_allclose(x, y, atol=tolerance * np.abs(y).max(), equal_nan=False)


def test_hidden_blocks_are_skipped():
    text = str(te.lower(te.auto_schedule(training(*causal(4096))[1], AVX2)))
    steps = re.findall(r"for \w+_fold_idx in range\((.*)\):", text)
    assert len(steps) == 4 and not any(x.isdigit() for x in steps)


def test_what_fits_the_cache_or_is_deep_is_stored():
    assert not is_recomputed(training(*causal(256))[1])
    assert not is_recomputed(training(*causal(16384, depth=512))[1])
    for rows, depth, width in (te.var("n"), 16, 512), map(te.var, "nkm"):
        X, W = te.placeholder((rows, depth)), te.placeholder((width, depth))
        U = te.placeholder((10, width))
        output = topi.nn.dense(topi.nn.relu(topi.nn.dense(X, W)), U)
        assert not is_recomputed(training([X, W, U], output)[1])


def test_the_tuner_may_store_them():
    outputs, decisions = training(*best_match(8192))[1], Decisions({})
    construct(te.create_schedule(outputs), te.Target(AVX2), decisions)
    (name,) = (x for x in decisions.offers if x.endswith(".recompute"))
    s = construct(te.create_schedule(outputs), te.Target(AVX2), Decisions({name: False}))
    assert decisions.offers[name].usual and "recompute" not in s.as_python()
