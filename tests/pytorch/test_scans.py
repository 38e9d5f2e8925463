"""Operators with a scan or a scatter in them."""

import pytest
import torch

import te
from te.frontend.torch import operator
from te.frontend.torch.computation import Computation
from te.frontend.torch.rewriting import reached
from tests.autodiff import recurrences
from tests.autodiff.recurrences import CASES, LSTM_SHAPES
from tests.pytorch.definitions import assert_same_with_gradients, variable


def declared(shapes):
    return [te.placeholder(shape, "float64", f"X{n}") for n, shape in enumerate(shapes)]


def test_a_recurrent_layer_of_any_length():
    inputs = declared([(te.var("steps"), 2, 3), (3, 3), (1, 2, 3)])
    layer = operator(recurrences.rnn(*inputs), inputs)
    for steps in 2, 4:
        arguments = variable(steps, 2, 3), variable(3, 3), variable(1, 2, 3)
        assert_same_with_gradients(layer, recurrences.torch_rnn, *arguments)
    assert torch.autograd.gradgradcheck(
        layer, arguments, fast_mode=True, check_undefined_grad=False
    )


@pytest.mark.long
@pytest.mark.parametrize("name", ["lstm", "selective", "two lags", "clamped", "rules"])
def test_first_and_second_derivatives(name):
    ours, theirs, *shapes = CASES[name]
    inputs, arguments = declared(shapes), [variable(*shape) for shape in shapes]
    op = operator(ours(*inputs), inputs)
    assert_same_with_gradients(op, theirs, *arguments)
    if name != "rules":  # whose gradient is not that of its values
        options = {"fast_mode": True, "check_undefined_grad": False}
        assert torch.autograd.gradcheck(op, arguments, **options)
        assert torch.autograd.gradgradcheck(op, arguments, **options)


@pytest.mark.long
def test_a_head_on_either_state():
    inputs, arguments = declared(LSTM_SHAPES), [variable(*shape) for shape in LSTM_SHAPES]
    op = operator(recurrences.lstm(*inputs), inputs)
    for n in range(2):
        assert_same_with_gradients(
            lambda *x, n=n: op(*x)[n], lambda *x, n=n: recurrences.torch_lstm(*x)[n], *arguments
        )


def test_states_among_the_outputs_spare_the_backward_pass_the_forward_scan():
    inputs = declared(LSTM_SHAPES)
    backward = Computation(inputs, recurrences.lstm(*inputs)).whole_derivative()
    needed = set(reached(backward.outputs, backward.operands)) - set(backward.operands)
    assert {x.op.name for x in needed if isinstance(x.op, te.ScanOp)} == {"Lstm.grad"}


def test_a_scatter_of_any_length():
    n = te.var("n")
    X, Ids = te.placeholder((n, 3), "float64", "X"), te.placeholder((n,), "int64", "Ids")
    k = te.reduce_axis((0, n), "k")
    Y = te.compute((4, 3), lambda i, j: te.sum(X[k, j] * X[k, j], k, at={i: Ids[k]}), "Y")
    op, ids = operator(Y, [X, Ids]), torch.tensor([3, 0, 3, 1, 3])

    def theirs(x):
        return x.new_zeros(4, 3).index_add(0, ids, x * x)

    x = variable(5, 3)
    assert_same_with_gradients(lambda x: op(x, ids), theirs, x)
    assert torch.autograd.gradgradcheck(
        lambda x: op(x, ids), [x], fast_mode=True, check_undefined_grad=False
    )
    with pytest.raises(te.Error, match="i = 4, but that axis has size 4"):
        op(x, ids + 1)
