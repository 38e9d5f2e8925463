"""Gradients of recurrences, beside those of the same loops in PyTorch."""

import numpy as np
import pytest
import torch

import te
import topi
from te.recurrence import cell_of
from te.tensor import producers_first
from tests.autodiff import random_scans
from tests.autodiff.checks import against_pytorch, evaluate, normal
from tests.autodiff.recurrences import (
    CASES,
    SELECTIVE_SHAPES,
    looped,
    no_init,
    rnn,
    selective,
    state,
    torch_rnn,
    torch_two_lags,
    two_lags,
)


@pytest.mark.parametrize("name", CASES)
def test_first_order(name):
    against_pytorch(*CASES[name], target="interpret")


def some_of(cases, *quick):
    return [x if x in quick else pytest.param(x, marks=pytest.mark.long) for x in cases]


@pytest.mark.parametrize("name", some_of(CASES, "rnn", "two lags", "all earlier steps", "rules"))
def test_second_order(name):
    against_pytorch(*CASES[name], order=2, target="interpret")


@pytest.mark.parametrize("name", some_of(CASES, "lstm"))
def test_on_the_cpu(name):
    against_pytorch(*CASES[name], automatic=True)


@pytest.mark.parametrize("name", some_of(CASES, "selective"))
def test_in_cuda(name, cuda_target):
    against_pytorch(*CASES[name], automatic=True, target=cuda_target)


def test_random_recurrences(sweep_size):
    for seed in range(sweep_size(4, 24)):
        random_scans.check(seed, order=2 if seed % 4 == 3 else 1)


def declared(shapes, dtype="float64"):
    return [te.placeholder(shape, dtype, f"X{n}") for n, shape in enumerate(shapes)]


@pytest.mark.parametrize("name", some_of(CASES, "lstm", "two lags", "rules"))
def test_whole_jacobians(name):
    ours, theirs, *given = CASES[name]
    arrays = [x if isinstance(x, np.ndarray) else normal(x, n) for n, x in enumerate(given)]
    inputs = [te.placeholder(x.shape, x.dtype.name) for x in arrays]
    first, *others = map(torch.tensor, arrays)
    expected = torch.autograd.functional.jacobian(lambda x: theirs(x, *others), first)
    (found,) = evaluate(te.gradient(ours(*inputs), inputs[0]), inputs, arrays, "interpret")
    np.testing.assert_allclose(found, expected, 1e-9, 1e-9)


@pytest.mark.parametrize(
    ("ours", "theirs", "row"), [(rnn, torch_rnn, (2, 3)), (two_lags, torch_two_lags, (3,))]
)
def test_symbolic_lengths_and_a_head_with_a_prefix(ours, theirs, row):
    steps, first = te.var("steps"), te.var("first")
    inputs = declared([(steps, *row), (3, 3), (first, *row)])
    Head = te.placeholder((te.var("heads"), steps, *row), "float64")
    found = te.gradient(ours(*inputs), inputs, Head)
    kernel = te.build(te.create_schedule(found), [*inputs, Head, *found], "interpret")
    for length, given in (5, 2), (3, 3), (4, 3):
        arrays = normal((length, *row)), normal((3, 3)), normal((given, *row), 1)
        heads, tensors = (
            normal((2, length, *row)),
            [torch.tensor(x).requires_grad_() for x in arrays],
        )
        expected = torch.autograd.grad(
            theirs(*tensors), tensors, torch.tensor(heads), is_grads_batched=True, allow_unused=True
        )
        for result, reference in zip(kernel(*arrays, heads), expected, strict=True):
            np.testing.assert_allclose(result, 0 if reference is None else reference, 1e-9, 1e-9)


def test_a_scan_of_no_steps():
    inputs = declared([(te.var("steps"), 3), (3, 3)])
    Head = te.placeholder(inputs[0].shape, "float64")
    found, empty = te.gradient(no_init(*inputs), inputs, Head), np.zeros((0, 3))
    dx, dw = evaluate(found, [*inputs, Head], [empty, normal((3, 3)), empty], "interpret")
    assert dx.shape == (0, 3) and (dw == 0).all()


def test_halves_accumulate_in_float32():
    """In float16, a sum of ones would stop at 2048."""
    Init, S = te.placeholder((1,), "float16"), state((3000,), dtype="float16")
    Kept = te.compute(S.shape, lambda t: te.abs(S[t - 1]))
    Run = te.scan(Init, te.compute(S.shape, lambda t: te.abs(Kept[t])), S)
    found = te.gradient(Run, Init, te.compute(S.shape, lambda t: te.const(1, "float16")))
    (result,) = evaluate(found, [Init], [np.float16([1])])
    assert result.dtype == "float16" and result[0] == 3000


def backward_of(model, shapes):
    """The reverse scan, its cell, and the other new stages."""
    inputs = declared(shapes)
    output = model(*inputs)
    old = set(producers_first([output.op]))
    found = te.gradient(output, inputs, te.placeholder(output.shape, "float64"))
    new = [op for op in producers_first(x.op for x in found) if op not in old]
    (scan,) = (op for op in new if isinstance(op, te.ScanOp))
    cell = cell_of(scan)
    return scan, cell, [op for op in new if isinstance(op, te.ComputeOp) and op not in cell]


def products(ops):
    return sum(bool(op.reduce_axis) for op in ops)


@pytest.mark.parametrize(
    ("name", "inside", "outside"),
    [("rnn", 1, 1), ("lstm", 1, 4), ("gru", 2, 6), ("two lags", 1, 2)],
)
def test_each_product_is_computed_once_and_only_those_of_the_adjoint_in_the_loop(
    name, inside, outside
):
    _, cell, others = backward_of(CASES[name][0], CASES[name][2:])
    assert (products(cell), products(others)) == (inside, outside)


def test_the_reverse_of_a_selective_scan_is_one_stage_that_reads_its_own_column():
    scan, (update,), others = backward_of(selective, SELECTIVE_SHAPES)
    assert f"{scan.state_placeholder[0].name}[step - 1, b, d, n]" in str(update.body[0])
    assert not [op for op in others if len(op.axis) == 4 and int(op.axis[0].dom.extent) > 1]


def test_a_maximum_is_not_compared_with_terms_that_were_computed_elsewhere():
    """The scan's own sums may be rounded otherwise, and then no term would equal the maximum."""

    def best(W, Init):
        S, k, r = state((4, 3)), te.reduce_axis((0, 3), "k"), te.reduce_axis((0, 3), "r")
        Scores = te.compute(S.shape, lambda t, j: te.sum(S[t - 1, k] * W[k, j], k), "Scores")
        return te.scan(Init, te.compute(S.shape, lambda t, j: te.max(Scores[t, r] * W[r, j], r)), S)

    _, _, others = backward_of(best, [(3, 3), (1, 3)])
    assert any(op.reduce_axis and op.formula.reduction.combiner.name == "max" for op in others)


def test_a_state_that_no_head_depends_on_needs_no_rule():
    X, A, B = te.placeholder((4,), "float64"), state((4,)), state((4,))
    Init = te.compute((1,), lambda _: X[0])
    Root = te.compute((4,), lambda t: te.tir.call_pure_extern("float64", "cbrt", A[t - 1]), "Root")
    total, roots = te.scan(
        [Init, Init], [te.compute((4,), lambda t: A[t - 1] + X[t]), Root], [A, B]
    )
    (found,) = evaluate(te.gradient(total, X), [X], [normal((4,))], "interpret")
    assert (found == np.tri(4)).all()
    with pytest.raises(te.DefinitionError, match=r"Root cannot .* cbrt"):
        te.gradient(roots, X)


def test_an_update_that_does_not_read_the_state():
    def ours(X, Init):
        return te.scan(Init, topi.sin(X), state(X.shape))

    against_pytorch(
        ours, lambda x, init: torch.cat([init, x[2:].sin()]), (4,), (2,), target="interpret"
    )


def test_a_rule_for_the_whole_scan():
    X, W, Init = declared(CASES["rnn"][2:])
    Hidden = rnn(X, W, Init)
    te.set_gradient(Hidden, X, lambda head: head * 2)
    Head, arrays = te.placeholder(X.shape, "float64"), [normal(x) for x in CASES["rnn"][2:]]
    found = te.gradient(Hidden, [X, W], Head)
    dx, dw = evaluate(found, [X, W, Init, Head], [*arrays, arrays[0]], "interpret")
    x, w, init = (torch.tensor(x).requires_grad_() for x in arrays)
    assert (dx == 2 * arrays[0]).all()
    np.testing.assert_allclose(dw, torch.autograd.grad(torch_rnn(x, w, init), w, x)[0])


def test_refusals():
    X, Ends, S = te.placeholder((4, 3), "float64"), te.placeholder((4,), "int32"), state((4, 3))
    Init = te.compute((1, 3), lambda _, j: X[0, j])

    def ragged(t, j):
        k = te.reduce_axis((0, Ends[t]))
        return te.sum(S[t - 1, k], k)

    Next = te.compute(S.shape, ragged, "Next")
    Run = te.scan(Init, Next, S, name="Run")
    with pytest.raises(te.DefinitionError, match="Next exists only during a step of Run"):
        te.gradient(Run, Next)
    (dX,) = te.gradient(Run, X, te.compute(S.shape, lambda t, j: te.const(1, "float64")))
    found = te.build(te.create_schedule(dX), [Ends, dX], "interpret")(np.int32([0, 2, 1, 3]))
    assert found[0].tolist() == [16, 16, 1] and not found[1:].any()

    def ragged_in_time(t, j):
        k = te.reduce_axis((0, Ends[t]))
        return te.sum(S[k, j], k)

    with pytest.raises(te.DefinitionError, match=r"Next cannot .* range that is loaded"):
        te.gradient(te.scan(Init, te.compute(S.shape, ragged_in_time, "Next"), S), X)


def test_a_rule_in_the_cell_for_a_weight_and_paths_past_it():
    def ours(X, W, Init):
        S, r, Scale = state(X.shape), te.reduce_axis((0, 4)), topi.exp(X)
        Z = te.compute(X.shape, lambda t, j: te.sin(S[t - 1, j]) * Scale[t, j] * W[j])

        def rule(head):
            return te.compute(
                (3,), lambda j: te.sum(head[r, j] * te.sin(S[r - 1, j]) * Scale[r, j], r)
            )

        te.set_gradient(Z, W, rule)
        return te.scan(Init, Z, S)

    def theirs(x, w, init):
        return looped(init, 4, lambda t, s: s[-1].sin() * x[t].exp() * w)

    against_pytorch(ours, theirs, (4, 3), (3,), (1, 3), order=2, target="interpret")


def test_a_rule_in_the_cell_for_a_state_that_is_read_at_two_lags():
    def ours(X, Init):
        S = state((5,))
        Z = te.compute((5,), lambda t: S[t - 1] + S[t - 2])

        def rule(head):
            return te.compute(
                (5,), lambda t: sum(te.if_then_else(t + n < 5, head[t + n], 0.0) for n in (1, 2))
            )

        te.set_gradient(Z, S, rule)
        return te.scan(Init, topi.sin(Z * X), S)

    def theirs(x, init):
        return looped(init, 5, lambda t, s: torch.sin((s[-1] + s[-2]) * x[t]))

    against_pytorch(ours, theirs, (5,), (2,), order=2, target="interpret")


def test_a_stage_with_time_last_that_is_read_at_earlier_steps_and_an_embedding():
    def ours(Table, Ids, W, Init):
        S, k = state((5, 3)), te.reduce_axis((0, 3))
        Z = te.compute((3, 5), lambda j, t: te.sum(S[t, k] * W[k, j], k))
        Next = te.compute(
            S.shape, lambda t, j: te.sin(Z[j, t - 1] * Z[j, t - 2] + Table[Ids[t], j])
        )
        return te.scan(Init, Next, S)

    def theirs(table, ids, w, init):
        return looped(init, 5, lambda t, s: torch.sin((s[-1] @ w) * (s[-2] @ w) + table[ids[t]]))

    ids = np.int32([0, 1, 1, 0, 1])
    against_pytorch(ours, theirs, (2, 3), ids, (3, 3), (2, 3), order=2, target="interpret")
