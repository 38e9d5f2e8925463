"""Attention, its variants and its gradients under the automatic GPU schedule."""

import random

import numpy as np
import pytest

import te
import topi
from te.runtime.gpu import nvcc
from te.schedule.auto import construct
from te.schedule.auto.decisions import Decisions
from tests.auto.gpu_checks import build, launches, rebuilt
from tests.cuda.test_nvcc import compile_strictly
from tests.support import guarded

torch = pytest.importorskip("torch")
attention = topi.nn.scaled_dot_product_attention
m, n, k = map(te.var, "mnk")


def tensors(*shapes, dtype="float16"):
    return [te.placeholder(shape, dtype, name) for shape, name in zip(shapes, "QKVH", strict=False)]


def normal(*shapes, dtype="float16"):
    rng = np.random.default_rng(0)
    return [guarded(rng.standard_normal(shape).astype(dtype)) for shape in shapes]


def doubles(*arrays):
    return [torch.tensor(x.astype("float64"), requires_grad=True) for x in arrays]


def attended(scores, values, visible=None):
    """A row that sees nothing gives zeros."""
    hidden = scores if visible is None else scores.masked_fill(~visible, -np.inf)
    return hidden.softmax(-1).nan_to_num() @ values


def causal(q, key, v):
    scores = q @ key.mT / q.shape[-1] ** 0.5
    return attended(scores, v, torch.ones(scores.shape[-2:], dtype=bool).tril())


def assert_close(found, wanted, tolerance=4e-3):
    wanted = wanted.detach().numpy()
    np.testing.assert_allclose(found.astype("float64"), wanted, tolerance, tolerance, strict=True)


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    "options, dtype, depth",
    [
        ("", "float16", 8),
        ("-arch=sm_90a", "float16", 64),
        long("-arch=sm_75", "float16", 72),
        long("-arch=sm_75", "bfloat16", 40),
        long("", "bfloat16", 256),
        long("", "float32", 7),
        long("-tf32", "float32", 40),
    ],
)
def test_causal_attention_is_one_launch_at_any_length(options, dtype, depth):
    inputs = tensors((m, depth), (n, depth), (n, depth), dtype=dtype)
    output = attention(*inputs, is_causal=True)
    kernel = build(output, f"cuda -emulate {options}", [*inputs, output])
    assert len(launches(kernel)) == 1
    for rows, keys in (0, 3), (3, 0), (1, 1), (15, 17), (16, 16), (67, 70):
        arrays = normal((rows, depth), (keys, depth), (keys, depth), dtype=dtype)
        assert_close(kernel(*arrays), causal(*doubles(*arrays)), 2e-2 if "b" in dtype else 4e-3)
    # A block that is skipped is not multiplied by its zero weights.
    q, key, v = normal((16, depth), (300, depth), (300, depth), dtype=dtype)
    wanted = causal(*doubles(q, key, v))
    v[256:] = np.nan
    assert_close(kernel(q, key, v), wanted, 2e-2)


def test_grouped_heads_in_transposed_views_with_a_mask_and_large_scores():
    shapes = (2, 21, 4, 24), (2, 35, 2, 24), (2, 35, 2, 5)
    inputs, mask = tensors(*shapes), te.placeholder((2, 1, 21, 35), "bool")
    views = (topi.transpose(x, (0, 2, 1, 3)) for x in inputs)
    output = topi.transpose(attention(*views, mask, scale=-40.0), (0, 2, 1, 3))
    kernel = build(output, "cuda -emulate", [*inputs, mask, output])
    assert len(launches(kernel)) == 1
    arrays, visible = normal(*shapes), normal((2, 1, 21, 35))[0] > 0
    visible[0, 0, 3] = False
    q, *shared = (x.transpose(1, 2) for x in doubles(*arrays))
    key, v = (x.repeat_interleave(2, 1) for x in shared)
    wanted = attended(q @ key.mT * -40, v, torch.tensor(visible)).transpose(1, 2)
    assert_close(kernel(*arrays, visible), wanted)


def variant():
    """A soft cap, a table of biases, ALiBi and a window. Some rows are dropped."""
    Q, K, V = tensors((40, 16), (40, 16), (40, 16))
    table, dropped = te.placeholder((9,)), te.placeholder((40, 1), "bool")
    dots = topi.nn.dense(Q, K, out_dtype="float32")

    def score(i, j):
        biased = 3 * te.tanh(dots[i, j] / 3) + table[te.min(te.abs(i - j), 8)] - 0.1 * (i - j)
        return te.if_then_else(te.abs(i - j) < 12, biased, -np.inf)

    shares = topi.nn.softmax(te.compute((40, 40), score))
    weights = topi.where(dropped, topi.full((1,), "float32", 0), shares)
    output = topi.matmul(topi.cast(weights, "float16"), V)

    arrays = [*normal((40, 16), (40, 16), (40, 16)), *normal(9, dtype="float32")]
    q, key, v, biases = doubles(*arrays)
    gaps, flags = torch.arange(40)[:, None] - torch.arange(40), np.arange(40)[:, None] % 7 == 0
    scores = 3 * (q @ key.T / 3).tanh() + biases[gaps.abs().clamp(max=8)] - 0.1 * gaps
    wanted = attended(scores, v, gaps.abs() < 12) * torch.tensor(~flags)
    return [Q, K, V, table, dropped, output], [*arrays, flags], wanted


def test_a_users_variant_is_one_launch_also_from_its_printed_schedule():
    args, arrays, wanted = variant()
    schedule = rebuilt(te.auto_schedule(args[-1], "cuda -emulate"), args[-1:])
    kernel = te.build(schedule, args, target="cuda -emulate")
    assert len(launches(kernel)) == 1 and "te_mma(" in kernel.get_source().split("// Grid")[1]
    assert_close(kernel(*arrays), wanted)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(8))
def test_any_decisions_give_the_same_attention(seed):
    target = te.Target("cuda -emulate" + " -arch=sm_90a" * (seed % 2))
    inputs = tensors((2, m, 64), (2, n, 64), (2, n, 40))
    schedule = te.create_schedule(output := attention(*inputs, is_causal=True))
    construct(schedule, target, Decisions({}, random.Random(seed).choice))
    arrays = normal((2, 70, 64), (2, 133, 64), (2, 133, 40))
    kernel = te.build(schedule, [*inputs, output], target=target)
    assert_close(kernel(*arrays), causal(*doubles(*arrays)))


def gradients(queries, keys, depth=16):
    """The arguments of their kernel, for these leading axes."""
    inputs = tensors((*queries, m, depth), (*keys, n, depth), (*keys, n, depth))
    output = attention(*inputs, is_causal=True)
    head = te.placeholder(output.shape, "float16")
    return [*inputs, head], list(te.gradient(output, inputs, head))


@pytest.mark.long
def test_the_gradient_of_grouped_heads_stores_no_scores():
    _, outputs = gradients((4,), (2,))
    assert "m, n]" not in str(te.lower(te.auto_schedule(outputs, "cuda -arch=sm_80")))


@pytest.mark.long
@pytest.mark.parametrize("options", ["", "-arch=sm_90a"])
@pytest.mark.parametrize("queries, keys", [((4,), (2,)), ((3,), (1,)), ((2, 1), (3,)), ((), (k,))])
def test_gradients_sum_over_the_heads_that_share_an_operand(queries, keys, options):
    inputs, outputs = gradients(queries, keys)
    kernel = build(outputs, f"cuda -emulate {options}", [*inputs, *outputs])
    keys = [2 if x is k else x for x in keys]
    arrays = normal((*queries, 19, 16), (*keys, 21, 16), (*keys, 21, 16))
    q, *shared = leaves = doubles(*arrays)
    result = causal(q, *(x.repeat_interleave(2 if queries == (4,) else 1, 0) for x in shared))
    (head,) = normal(result.shape)
    result.backward(*doubles(head))
    for found, leaf in zip(kernel(*arrays, head), leaves, strict=True):
        assert_close(found, leaf.grad, 1e-2)


@pytest.mark.skipif(nvcc.find() is None, reason="nvcc is not installed")
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("depth, length", [(64, m), long(128, 4096), long(128, m), long(72, 1001)])
def test_attention_has_no_spills_and_no_message_from_ptxas(depth, length, arch, tmp_path):
    output = attention(*tensors(*[(4, 16, length, depth)] * 3), is_causal=True)
    kernel = build(output, f"cuda -arch={arch}")
    assert [(x.spill_bytes, x.stack_bytes) for x in kernel.resources] == [(0, 0)]
    compile_strictly(kernel, tmp_path, arch)
