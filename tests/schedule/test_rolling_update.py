"""rolling_update fuses reductions that depend on a maximum into its loop."""

import math
import re

import numpy as np
import pytest

import te
from tests.schedule.checks import allocation, loops, text
from tests.support import guarded

INF, LOWEST = math.inf, float(np.finfo("float32").min)


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def awkward_rows(length, dtype="float32"):
    """Each special value in a whole row, and early, late and alone in one."""
    rows = [normal(length), normal(length) * 300, np.arange(length) * 40, -np.arange(length) * 40]
    for value in -INF, np.finfo(dtype).min, INF, math.nan, 0:
        for part in slice(None), slice(0, 9), slice(5, None), slice(6, 7):
            rows.append(normal(length, seed=len(rows)))
            rows[-1][part] = value
    return np.array(rows, dtype)


def softmax_parts(S):
    j = te.reduce_axis((0, S.shape[1]), "j")
    M = te.compute(S.shape[:1], lambda i: te.max(S[i, j], j), "M")
    E = te.compute(S.shape, lambda i, j: te.exp(S[i, j] - M[i]), "E")
    L = te.compute(S.shape[:1], lambda i: te.sum(E[i, j], j), "L")
    return M, L, te.compute(S.shape, lambda i, j: E[i, j] / L[i], "P")


def attention(n, m, d, score=None, dtype="float32"):
    Q, K, V = (te.placeholder((x, d), dtype, name) for x, name in zip((n, m, m), "QKV"))  # noqa: B905
    k, j = te.reduce_axis((0, d), "k"), te.reduce_axis((0, m), "j")
    S = Dots = te.compute((n, m), lambda i, j: te.sum(Q[i, k] * K[j, k], k), "S")
    if score is not None:
        S = te.compute((n, m), lambda i, j: score(Dots[i, j], i, j), "Scores")
    M, _, P = softmax_parts(S)
    return M, te.compute((n, d), lambda i, c: te.sum(P[i, j] * V[j, c], j), "Out")


def rolled(result, later, M, block=4, parts=None):
    s = te.create_schedule(result)
    loop = s[M].split(M.op.reduce_axis[0], block)[0]
    if parts:
        M = s.rfactor(M, s[M].split(loop, nparts=parts)[0])
        loop = s[M].op.reduce_axis[0]
    return s, s.rolling_update(later, M, loop)


def flash(n, m, d=4, score=None, block=4, rows=4):
    M, Out = attention(n, m, d, score)
    s, fold = rolled(Out, Out, M, block)
    s[fold.scan].compute_at(s[Out], s[Out].split(Out.op.axis[0], rows)[0])
    return s, fold


def agrees(s, cases, targets=("interpret", "llvm"), error=2e-5):
    """With the plain schedule, for each list of inputs."""
    plain = te.build(te.create_schedule(s.outputs))
    for target in targets:
        kernel = te.build(s, target=target)
        for inputs in cases:
            np.testing.assert_allclose(kernel(*map(guarded, inputs)), plain(*inputs), error, error)


def queries_keys_values(n, m, d=4, dtype="float32"):
    return [normal(x, d, dtype=dtype, seed=seed) for seed, x in enumerate((n, m, m))]


def causal(x, i, j):
    return te.if_then_else(j <= i, x, -INF)


SCORES = {
    "plain": None,
    "causal": causal,
    "first row hidden": lambda x, i, j: te.if_then_else(j < i, x, -INF),
    "window": lambda x, i, j: te.if_then_else(te.abs(i - j) < 3, x, -INF),
    "added mask": lambda x, i, j: x + te.if_then_else(j <= i, 0.0, -INF),
    "lowest float": lambda x, i, j: te.if_then_else(j < i, x, LOWEST),
    "bias": lambda x, i, j: x * 0.5 - te.abs(i - j).astype("float32") / 4,
    "soft cap": lambda x, i, j: causal(te.tanh(x / 2) * 2, i, j),
}


@pytest.mark.sweep(cases=2)
@pytest.mark.parametrize("score", SCORES)
def test_attention_of_any_size(score):
    s, _ = flash(te.var("n"), te.var("m"), score=SCORES[score])
    agrees(s, [queries_keys_values(*x) for x in [(9, 14), (11, 3), (1, 1), (2, 0), (0, 5)]])


def test_attention_against_numpy(cuda_target):
    q, k, v = queries_keys_values(9, 14)
    weights = np.exp(q @ k.T) * np.tri(9, 14)
    s, _ = flash(9, 14, score=causal)
    for target in "interpret", "llvm", cuda_target:
        if target == cuda_target:
            s[s.outputs[0]].bind(s[s.outputs[0]].leaf_iter_vars[0], te.thread_axis("blockIdx.x"))
        result = te.build(s, target=target)(q, k, v)
        np.testing.assert_allclose(result, weights @ v / weights.sum(1)[:, None], 1e-5, 1e-5)


@pytest.mark.parametrize("parts", [None, 3])
def test_no_keys_at_all(parts):
    M, Out = attention(3, 0, 4)
    s, fold = rolled(Out, Out, M, parts=parts)
    assert all(tensor.op in s.stage_map for tensor in fold)
    agrees(s, [queries_keys_values(3, 0)], ["interpret"])


def test_the_storage_does_not_depend_on_the_length():
    s, _ = flash(te.var("n"), te.var("m"), 8, causal, block=16)
    shapes = re.findall(r"allocate\(\w+\[(.*?)\]", text(s))
    assert allocation(s, "S") == "4, 16"
    assert all(math.prod(map(int, re.findall(r"\w+", x))) <= 64 for x in shapes)


@pytest.mark.parametrize("is_tensor", [False, True])
def test_hidden_blocks_are_skipped(is_tensor):
    def sees(i, j):
        return te.all(j <= i, i - j < 16)

    def window(x, i, j):
        return te.if_then_else(mask(i, j), x, -INF)

    mask = te.compute((256, 256), sees) if is_tensor else sees
    s, _ = flash(256, 256, score=window, block=16, rows=16)
    bounds = next(x for x in loops(s) if x.startswith("M_fold_idx")).partition(" in ")[2]
    assert [len(eval(bounds, {"i_outer": tile})) for tile in range(16)] == [1] + [2] * 15


def test_a_key_in_a_hidden_block_is_never_read():
    kernel = te.build(flash(6, 12, score=causal)[0])
    q, k, v = queries_keys_values(6, 12)
    clean = kernel(q, k, v)
    k[4:], v[4:] = math.nan, math.nan
    np.testing.assert_array_equal(kernel(q, k, v)[:4], clean[:4])


def log_sum_exp(X):
    M, L, _ = softmax_parts(X)
    return te.compute(M.shape, lambda i: te.log(L[i]) + M[i], "Result"), L, M


def softmax(X):
    M, L, P = softmax_parts(X)
    return P, L, M


def guarded_maximum(X):
    """As frameworks write it, so that a row of -inf gives -inf."""
    j = te.reduce_axis((0, X.shape[1]), "j")
    M = te.compute(X.shape[:1], lambda i: te.max(X[i, j], j), "M")
    Safe = te.compute(M.shape, lambda i: te.if_then_else(te.abs(M[i]) == INF, 0, M[i]), "Safe")
    L = te.compute(M.shape, lambda i: te.sum(te.exp(X[i, j] - Safe[i]), j), "L")
    return te.compute(M.shape, lambda i: te.log(L[i]) + Safe[i], "Result"), L, M


def cross_entropy(X):
    Total, L, M = log_sum_exp(X)
    return te.compute(M.shape, lambda i: Total[i] - X[i, i % X.shape[1]], "Loss"), L, M


def soft_minimum(X):
    j = te.reduce_axis((0, X.shape[1]), "j")
    M = te.compute(X.shape[:1], lambda i: te.min(X[i, j], j), "M")
    L = te.compute(M.shape, lambda i: te.sum(te.tir.exp2((M[i] - X[i, j]) / 4), j), "L")
    return L, L, M


def scaled_norm(X):
    j = te.reduce_axis((0, X.shape[1]), "j")
    M = te.compute(X.shape[:1], lambda i: te.max(te.abs(X[i, j]), j), "M")
    L = te.compute(M.shape, lambda i: te.sum((X[i, j] / M[i]) * (X[i, j] / M[i]), j), "L")
    return te.compute(M.shape, lambda i: M[i] * te.sqrt(L[i]), "Norm"), L, M


def where_and_init(X):
    j = te.reduce_axis((0, X.shape[1]), "j")
    M = te.compute(X.shape[:1], lambda i: te.max(X[i, j], j, where=j < i, init=-1), "M")
    L = te.compute(M.shape, lambda i: te.sum(te.exp(X[i, j] - M[i]), j, where=j < i, init=2), "L")
    return L, L, M


def own_ranges(X):
    def upto(i):
        return te.reduce_axis((0, te.min(i, X.shape[1])), "j")

    M = te.compute(X.shape[:1], lambda i: te.max(X[i, (j := upto(i))], j), "M")
    L = te.compute(M.shape, lambda i: te.sum(te.exp(X[i, (j := upto(i))] - M[i]), j), "L")
    return L, L, M


ROWS = [
    softmax, log_sum_exp, guarded_maximum, cross_entropy, soft_minimum, scaled_norm, where_and_init,
    own_ranges,
]  # fmt: skip


@pytest.mark.sweep
@pytest.mark.parametrize("declare", ROWS)
@pytest.mark.parametrize("parts", [None, 3])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_awkward_rows_give_what_the_definition_gives(declare, parts, dtype):
    X = te.placeholder((te.var("n"), te.var("m")), dtype, "X")
    s, _ = rolled(*declare(X), parts=parts)
    cases = [[awkward_rows(length, dtype)] for length in (14, 1)]
    agrees(s, cases, error=2e-5 if dtype == "float32" else 1e-2)


@pytest.mark.parametrize("parts", [None, 2])
def test_terms_of_the_lowest_float_do_not_overflow(parts):
    X, j = te.placeholder((2, 14), name="X"), te.reduce_axis((0, 14), "j")
    M, _, P = softmax_parts(X)
    Mean = te.compute((2,), lambda i: te.sum(P[i, j] * X[i, j], j), "Mean")
    x = normal(2, 14)
    x[0, :9] = x[1, 5:] = LOWEST
    agrees(rolled(Mean, Mean, M, parts=parts)[0], [[x]], ["interpret"])
    M = te.compute((2,), lambda i: te.max(te.abs(X[i, j]), j), "M")
    L = te.compute((2,), lambda i: te.sum(te.abs(X[i, j]) / M[i], j), "L")
    agrees(rolled(L, L, M, parts=parts)[0], [[x]], ["interpret"])


def test_softmax_on_a_gpu(cuda_target):
    P, L, M = softmax(te.placeholder((24, 14), name="X"))
    s, fold = rolled(P, L, M)
    s[P].bind(P.op.axis[0], te.thread_axis("threadIdx.x"))
    for stage in s.stages:
        if stage.name == "E":
            stage.compute_inline()
    for tensor in M, L, fold.scan:
        s[tensor].compute_at(s[P], P.op.axis[0])
    agrees(s, [[awkward_rows(14)]], [cuda_target])


def test_parts_of_the_keys_run_in_parallel():
    M, Out = attention(2, te.var("m"), 4)
    s, fold = rolled(Out, Out, M, parts=4)
    scan, part = s[fold.scan], fold.scan.op.axis[0]
    scan.reorder(part, fold.scan.op.scan_axis)
    scan.parallel(part)
    assert any("parallel(4)" in header for header in loops(s))
    agrees(s, [queries_keys_values(2, m) for m in (37, 3, 0)])


def test_a_long_sum_does_not_drift():
    Result, L, M = log_sum_exp(te.placeholder((1, 1 << 20), name="X"))
    x = np.full((1, 1 << 20), -0.1, "float32")
    x[0, 0] = 0
    result = te.build(rolled(Result, L, M, block=1)[0])(x)
    np.testing.assert_allclose(result, np.log(np.exp(x.astype("float64")).sum(1)), 1e-6)


@pytest.mark.parametrize("parts", [None, 2])
def test_as_python_rebuilds_the_schedule(parts):
    M, Out = attention(8, 20, 4, causal)
    s, fold = rolled(Out, Out, M, parts=parts)
    s[fold.scan].parallel(s[fold.scan].split(fold.scan.op.axis[-1], 4)[0])
    s[fold.step(Out)].vectorize(fold.step(Out).op.axis[-1])
    s[fold.weights[0]].unroll(fold.weights[0].op.axis[-1])
    exec(s.as_python(), scope := {"te": te, "Out": Out})
    assert text(scope["s"]) == text(s) and scope["s"].as_python() == s.as_python()


REFUSED = {
    "do not all change by one factor": lambda x, m, j: te.sum((x - m) * (x - m), j),
    "use it inside tanh": lambda x, m, j: te.sum(te.tanh(x - m), j),
    "might overflow": lambda x, m, j: te.sum(te.exp(2 * x - m), j),
    "not known to vanish": lambda x, m, j: te.sum(te.exp(m - x), j),
    "no sum of floats": lambda x, m, j: te.max(te.exp(x - m), j),
    "which terms L takes depends on M": lambda x, m, j: te.sum(x, j, where=x < m),
    "does not depend on M": lambda x, m, j: te.sum(x, j),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_sum_without_a_repair_is_refused(reason):
    X, j = te.placeholder((3, 8), name="X"), te.reduce_axis((0, 8), "j")
    M = te.compute((3,), lambda i: te.max(X[i, j], j), "M")
    L = te.compute((3,), lambda i: REFUSED[reason](X[i, j], M[i], j), "L")
    s = te.create_schedule([L, M])
    before = text(s)
    with pytest.raises(te.ScheduleError, match=reason):
        s.rolling_update(L, M, j)
    assert text(s) == before


def test_other_refusals():
    X = te.placeholder((8, 8), name="X")
    (M, L, P), j, half = softmax_parts(X), te.reduce_axis((0, 8), "j"), te.reduce_axis((0, 4), "h")
    Mean = te.compute((8,), lambda i: te.sum(X[i, j], j), "Mean")
    Spread = te.compute((8,), lambda i: te.sum(te.exp(X[i, j] - Mean[i]), j), "Spread")
    Short = te.compute((8,), lambda i: te.sum(te.exp(X[i, half] - M[i]), half), "Short")
    Across = te.compute((8,), lambda i: te.sum(te.exp(X[i, j] - M[j]), j), "Across")
    s = te.create_schedule([P, Spread, Short, Across])
    outer, inner = s[M].split(M.op.reduce_axis[0], 4)
    for arguments, reason in [
        ((Spread, Mean, j), "no maximum or minimum of floats"),
        ((Short, M, outer), "do not reduce over the same range"),
        ((Across, M, outer), "must use one element of M"),
        ((P, M, outer), "P must be one te.sum"),
        ((L, M, inner), "only the outermost"),
        ((L, M, M.op.axis[0]), "not a loop over the terms"),
        (([], M, inner), "only the outermost"),
    ]:
        with pytest.raises(te.ScheduleError, match=reason):
            s.rolling_update(*arguments)
    with pytest.raises(te.ScheduleError, match="the fused reductions are M, L"):
        s.rolling_update(L, M, outer).step(P)
    s = te.create_schedule(P)
    s.cache_write(L, "local")
    with pytest.raises(te.ScheduleError, match="Apply rolling_update first"):
        s.rolling_update(L, M, M.op.reduce_axis[0])
