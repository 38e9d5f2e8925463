"""Automatic GPU schedules of elementwise stages, transposes, stencils and scans."""

import pytest

import te
from tests.auto import gpu_operators as operators
from tests.auto.gpu_checks import Cases, build, launches, small
from tests.auto.gpu_operators import permuted, placeholder


def test_elementwise_results(cuda_target):
    cases = Cases(cuda_target)
    for shape, symbolic, dtype in [
        ((259, 257), False, "float32"), ((1, 1), False, "int8"), ((0, 5), False, "float32"),
        ((7, 12), True, "float16"), ((5, 33), True, "float64"), ((3, 0), True, "int32"),
    ]:  # fmt: skip
        x, row = small(*shape, dtype=dtype), small(shape[1], dtype=dtype)
        X = cases.input(x, symbolic)
        cases.expect(X * 2 + X, x * 3)
        cases.expect(X - cases.input(row, X.shape[1:]), x - row)
    cases.check()


def test_an_elementwise_chain_is_one_kernel_with_wide_accesses():
    X = placeholder(te.var("n"), 1024)
    Y = te.compute(X.shape, lambda i, j: te.exp(X[i, j])) * X + placeholder(1024)
    kernel = build(Y)
    assert len(launches(kernel)) == 1
    assert kernel.get_source().count("reinterpret_cast<const float4*>") == 3


def test_transposes(cuda_target):
    cases = Cases(cuda_target)
    for shape, order, symbolic, dtype in [
        ((67, 45), (1, 0), False, "float32"), ((33, 70), (1, 0), True, "int8"),
        ((2, 3, 300), (0, 2, 1), False, "float16"), ((20, 3, 40), (2, 1, 0), False, "float64"),
        ((3, 2), (1, 0), False, "float32"), ((4, 9, 8), (1, 0, 2), True, "float32"),
    ]:  # fmt: skip
        x = small(*shape, dtype=dtype)
        cases.expect(permuted(cases.input(x, symbolic), order) + 1, x.transpose(order) + 1)
    x = small(40, 40)
    X = cases.input(x)
    cases.expect(te.compute(X.shape, lambda i, j: X[i, j] - X[j, i]), x - x.T)
    shared = permuted(X, (1, 0))  # inlined in two kernels
    cases.expect(shared * 2, x.T * 2)
    cases.expect(shared + 1, x.T + 1)
    cases.check()


@pytest.mark.parametrize("size", [1000, te.var("n")])
def test_a_transpose_goes_through_a_padded_tile(size):
    kernel = build(permuted(placeholder(size, size), (1, 0)) + placeholder(size, size))
    (launch,) = launches(kernel)
    assert [buffer.static_bytes for buffer in launch.function.shared] == [32 * 33 * 4]


def test_stencil_chains(cuda_target):
    cases = Cases(cuda_target)
    for shape, steps, symbolic in [((75, 101), 5, False), ((41, 50), 3, True), ((7, 7), 3, False)]:
        x = small(*shape)
        X = cases.input(x, symbolic)
        cases.expect(operators.smoothed(X, steps), operators.smoothed_of(x, steps))
    cases.check()


def test_a_stencil_chain_keeps_its_halos_in_shared_memory():
    (launch,) = launches(build(operators.smoothed(placeholder(2048, 2048), 5)))
    assert len(launch.function.shared) >= 2


def test_depthwise_convolutions(cuda_target):
    cases = Cases(cuda_target)
    for shape, window, copies, options in [
        ((1, 5, 40, 37), 3, 1, {"padding": 1}), ((2, 3, 19, 35), 5, 2, {"padding": 2}),
        ((1, 4, 15, 15), 3, 1, {"padding": 1, "stride": 2}), ((1, 2, 9, 9), 3, 1, {"dilation": 2}),
    ]:  # fmt: skip
        x, w = small(*shape), small(shape[1] * copies, 1, window, window)
        options["groups"] = shape[1]
        C = operators.convolution(cases.input(x), cases.input(w), **options)
        cases.expect(C + 1, operators.convolution_of(x, w, **options) + 1)
    kernel = cases.check()
    assert len(launches(kernel)) == 4 and launches(kernel)[0].function.shared


def scan_of(X, step):
    state = te.placeholder(X.shape, name="state")
    first = te.compute((1, *X.shape[1:]), lambda t, *i: X(0, *i))
    return te.scan(first, te.compute(X.shape, lambda t, *i: step(state, t, *i)), state)


def test_a_scan_down_columns_runs_all_its_steps_in_one_launch(cuda_target):
    cases, x = Cases(cuda_target), small(9, 300)
    X = cases.input(x, symbolic=True)
    cases.expect(scan_of(X, lambda state, t, i: state[t - 1, i] + X[t, i]) * 2, x.cumsum(0) * 2)
    assert " in range(" not in cases.check().get_source("host")


@pytest.mark.parametrize("batch", [1, 12])
def test_a_recurrent_product_is_scheduled_at_each_step(batch, cuda_target):
    cases, x, w = Cases(cuda_target), small(4, batch, 40), small(40, 40)
    X, W, k = cases.input(x), cases.input(w), te.reduce_axis((0, 40))
    states = [x[0]]
    for step in x[1:]:
        states.append(states[-1] @ w + step)
    S = scan_of(X, lambda state, t, b, i: te.sum(state[t - 1, b, k] * W[k, i], axis=k) + X[t, b, i])
    cases.expect(S, states)
    kernel = cases.check()
    assert " in range(" in kernel.get_source("host")
    assert launches(kernel)[-1].function.shared
