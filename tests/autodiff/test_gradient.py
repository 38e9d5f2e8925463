"""Index equations, costs, Jacobians, reducers, rules of one's own, and errors."""

import numpy as np
import pytest

import te
import topi
from tests.autodiff import random_reads
from tests.autodiff.checks import against_pytorch, evaluate, normal, work


def test_random_reads_are_transposed(sweep_size):
    for seed in range(sweep_size(25, 120)):
        random_reads.check(seed)


def placeholders(*shapes):
    return [te.placeholder(shape, "float64", f"X{n}") for n, shape in enumerate(shapes)]


IMAGE, FILTER = (2, 16, 60, 60), (16, 16, 3, 3)


@pytest.mark.parametrize(
    ("operator", "shapes"),
    [
        (lambda x, w: topi.nn.conv2d_nchw(x, w, 1, 1, 1), [IMAGE, FILTER]),
        (lambda x, w: topi.nn.conv2d_nchw(x, w, 2, 1, 1), [IMAGE, FILTER]),
        (lambda x, w: topi.nn.conv2d_nchw(x, w, 2, 2, 2), [IMAGE, FILTER]),
        (lambda x, w: topi.nn.conv2d_nchw(x, w, 3, 0, 2), [IMAGE, FILTER]),
        (lambda x, w: topi.nn.conv2d_nchw(x, w, 4, 0, 1), [IMAGE, (64, 16, 1, 1)]),
        (lambda x, w: topi.nn.group_conv2d_nchw(x, w, 1, 1, 1, 4), [IMAGE, (16, 4, 3, 3)]),
        (lambda x, w: topi.nn.conv2d_transpose_nchw(x, w, 2, 1, "float64", 1), [IMAGE, FILTER]),
        (lambda x: topi.reshape(x, (45, 40, 64)), [IMAGE]),
        (lambda x: topi.repeat(topi.tile(x, (2, 1)), 3, 1), [(50, 60)]),
        (lambda x: topi.nn.pool2d(x, 2, 2, 1, 0, "avg"), [IMAGE]),
        (lambda x: topi.nn.adaptive_pool(x, (25, 25), "avg"), [(1, 1, 60, 60)]),
        (lambda x: topi.nn.upsampling(x, 2, 2), [IMAGE]),
    ],
)
def test_a_gradient_is_a_loop_nest_of_the_forward_cost(operator, shapes):
    inputs = placeholders(*shapes)
    Y = operator(*inputs)
    cost = 25 * 25 * 4 * 4 if "adaptive" in Y.name else work([Y])  # its windows vary
    for gradient in te.gradient(Y, inputs, te.placeholder(Y.shape, "float64")):
        assert work([gradient]) <= 2.6 * cost
        assert not any(isinstance(x.op, te.ExternOp) for x in te.create_schedule(gradient).stages)


def test_symbolic_sizes():
    n, h, w = map(te.var, "nhw")
    X, W = placeholders((n, 2, h, w), (3, 2, 3, 3))
    Y = topi.nn.flatten(topi.nn.conv2d_nchw(X, W, 2, 1, 1))
    Head = te.placeholder(Y.shape, "float64")
    gradients = te.gradient(Y, [X, W], Head)
    assert not any(isinstance(x.op, te.ExternOp) for x in te.create_schedule(gradients).stages)
    backward = te.build(te.create_schedule(gradients), [X, W, Head, *gradients])
    forward = te.build(te.create_schedule(Y), [X, W, Y])
    for shape in (2, 2, 5, 6), (1, 2, 1, 1), (0, 2, 4, 4):
        x, weights, dx = normal(shape), normal((3, 2, 3, 3)), normal(shape, 1)
        head = normal(forward(x, weights).shape)
        found = backward(x, weights, head)
        assert np.vdot(found[0], dx) == pytest.approx(np.vdot(forward(dx, weights), head))
        assert np.vdot(found[1], weights) == pytest.approx(np.vdot(forward(x, weights), head))


def test_no_head_gives_the_jacobian_and_a_head_may_have_a_prefix():
    (X,) = placeholders((4,))
    Y, x = topi.nn.softmax(topi.cumsum(topi.sort(X))), normal((4,))
    (jacobian,) = evaluate(te.gradient(Y, X), [X], [x])
    forward = te.build(te.create_schedule(Y))
    columns = [(forward(x + step) - forward(x - step)) / 2e-6 for step in np.eye(4) * 1e-6]
    np.testing.assert_allclose(jacobian, np.transpose(columns), atol=1e-8)
    Head, head = te.placeholder((2, 3, 4), "float64"), normal((2, 3, 4))
    (found,) = evaluate(te.gradient(Y, [X], Head), [X, Head], [x, head])
    np.testing.assert_allclose(found, head @ jacobian, atol=1e-12)


def test_a_hessian_through_a_gather():
    (X,) = placeholders((3,))
    Picked = topi.take(X, te.constant(np.int32([2, 0, 2])))
    (Slope,) = te.gradient(topi.sum(Picked * Picked * Picked), X)
    (hessian,) = evaluate(te.gradient(Slope, X), [X], [np.float64([1, 2, 3])])
    np.testing.assert_array_equal(hessian, np.diag([6, 0, 36]))


def test_every_result_is_a_stage_of_its_own():
    A, B, Unused, Head = placeholders(*[(3,)] * 4)
    Middle = A + B
    results = te.gradient(Middle + 1, [A, B, Unused, Middle, A], Head)
    found = evaluate(results, [Head], [head := normal((3,))])
    np.testing.assert_array_equal(found, [head, head, 0 * head, head, head])


def test_a_softmax_is_differentiated_by_its_inner_stages_too():
    (X,), x = placeholders((1, 3)), normal((1, 3))
    Sums = topi.cumsum(X, 0)
    Y = topi.nn.softmax(Sums)
    Exp = Y.op.input_tensors[0]
    (found,) = evaluate(te.gradient(Y, Exp), [X], [x])
    exp = np.exp(x - x.max())[0]
    np.testing.assert_allclose(found[0, :, 0], (np.eye(3) - exp[:, None] / exp.sum()) / exp.sum())


def test_a_sparse_product():
    def product(values, x, offsets, columns):
        def row(i):
            k = te.reduce_axis((offsets[i], offsets[i + 1]))
            return te.sum(values[k] * x[columns[k]], axis=k)

        return te.compute((3,), row)

    def dense(values, x, offsets, columns):
        return (
            (values * x[columns])
            .new_zeros(3)
            .index_add(0, columns.new([0, 0, 2, 2, 2]), values * x[columns])
        )

    against_pytorch(product, dense, (5,), (4,), np.int64([0, 2, 2, 5]), np.int64([1, 3, 0, 1, 3]))


def test_an_index_out_of_range_is_an_error_in_the_gradient_too():
    X, Index = te.placeholder((4, 3), name="X"), te.placeholder((2,), "int32")
    Y, Head = topi.take(X, Index, 0, mode="fast"), te.placeholder((2, 3))
    with pytest.raises(te.BoundsError, match="is sent to i0 = 4, but that axis has size 4"):
        evaluate(te.gradient(Y, X, Head), [Index, Head], [np.int32([0, 4]), np.ones((2, 3), "f")])


def test_initial_values_conditions_and_tuples():
    def first_largest(a, b):
        return tuple(te.if_then_else(a[1] >= b[1], *pair) for pair in zip(a, b, strict=True))

    argmax = te.comm_reducer(first_largest, lambda i, v: (te.const(-1, i), te.min_value(v)))
    sums = te.comm_reducer(lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda *_: (0, 0))

    def ours(x, b):
        k = te.reduce_axis((0, 4))
        _, largest = te.compute((3,), lambda i: argmax((k, x[i, k]), axis=k))
        plain, squares = te.compute((3,), lambda i: sums((x[i, k], x[i, k] * x[i, k]), axis=k))
        return te.compute(
            (3,),
            lambda i: (
                te.max(x[i, k], axis=k, where=k != 1, init=b[i]) * largest[i]
                + te.tanh(te.sum(x[i, k], axis=k, init=b[i] * 2)) * plain[i] / squares[i]
            ),
        )

    def theirs(x, b):
        most = x.new_zeros(3, 4).copy_(x).index_copy(1, x.new([1]).long(), b[:, None]).amax(1)
        return most * x.max(1).values + (x.sum(1) + b * 2).tanh() * x.sum(1) / (x * x).sum(1)

    against_pytorch(
        ours, theirs, np.float64([[1, 3, 3, 0], [2, 0, 1, 2], [-1, 0, 1, 0]]), np.float64([3, 1, 4])
    )


def test_a_long_chain():
    (X,) = placeholders((2,))
    Y = X
    for _ in range(1200):
        Y = Y * 1.001
    (gradient,) = te.gradient(Y, X, X)
    (found,) = evaluate([gradient], [X], [np.ones(2)], automatic=True)
    np.testing.assert_allclose(found, 1.001**1200)


def doubled_outside(X):
    def body(ins, outs):
        builder = te.tir.ir_builder.create()
        with builder.for_range(0, 3) as i:
            builder.buffer_ptr(outs[0])[i] = ins[0][i] * 2
        return builder.get()

    return te.extern((3,), [X], body, "Doubled")


def test_a_rule_of_ones_own():
    X, Head = placeholders((3,), (3,))
    Y = doubled_outside(X)
    te.set_gradient(Y, X, lambda head: head * 2)
    Rounded = topi.round(Y)
    te.set_gradient(Rounded, [Y], lambda head: [head])  # a straight-through estimator
    np.testing.assert_array_equal(evaluate(te.gradient(Rounded, X), [], [])[0], 2 * np.eye(3))
    te.set_gradient(Y, X, lambda head: Head)
    with pytest.raises(te.Error, match=r"rule of Doubled must return a tensor of shape \(3, 3\)"):
        te.gradient(Y, X)


def test_a_rule_holds_whatever_else_is_asked_for():
    X, Head = placeholders((3,), (3,))
    Step = X * 0.25
    Scaled = X / 2
    Y = topi.round(Scaled) * Step + Scaled
    te.set_gradient(Y, X, lambda head: head * 7)
    Other = te.placeholder((3,), "float64")
    Z = topi.round(X) * Other
    te.set_gradient(Z, X, lambda head: head)
    found = te.gradient(Y + Z + Step, [X, Other, Step, Scaled], Head)
    x, ones = np.float64([1.2, 3.9, 6.1]), np.ones(3)
    np.testing.assert_array_equal(
        evaluate(found, [X, Other, Head], [x, x, ones]),
        [ones * (7 + 1 + 0.25), x.round(), (x / 2).round() + 1, ones],
    )


def test_an_input_that_a_rule_leaves_out_is_not_taken_for_zero():
    X, Other = placeholders((3,), (3,))
    Y = doubled_outside(X * Other)
    te.set_gradient(Y, X, lambda head: head * 2 * Other)
    te.gradient(Y, X)
    with pytest.raises(te.Error, match="Doubled cannot be differentiated"):
        te.gradient(Y, Other)


def test_terms_that_equal_the_identity_get_the_whole_head():
    x = np.float64([[-np.inf, -np.inf], [-np.inf, 1]])
    against_pytorch(lambda x: topi.max(x, 1), lambda x: x.amax(1), x)


(V,) = placeholders((3,))
K = te.reduce_axis((0, 3))
odd = te.comm_reducer(lambda a, b: te.log(te.exp(a) + te.exp(b)), te.min_value, "odd")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: te.gradient(doubled_outside(V) + 1, V), "Doubled cannot .* extern"),
        (lambda: te.gradient(te.compute((), lambda: odd(V[K], K), "Folded"), V), "Folded .* odd"),
        (lambda: te.gradient(
            te.compute((3,), lambda i: te.tir.call_pure_extern("float64", "cbrt", V[i]), "Root"),
            V), "Root cannot .* cbrt"),
        (lambda: te.gradient(topi.argmax(V), V), "int32, and only floats"),
        (lambda: te.gradient(V * 2, V, te.placeholder((4,), "float64")), r"must end in \(3,\)"),
        (lambda: te.gradient(V * 2, V, np.ones(3)), "head must be one tensor"),
        (lambda: te.gradient([V * 2], V), "output must be one tensor"),
        (lambda: te.gradient(V * 2, [te.var("n")]), "inputs must be"),
        (lambda: te.set_gradient(V, [], print), "all that one stage computes"),
        (lambda: te.set_gradient(V * 2, V, None), "must be a function"),
        (lambda: te.set_gradient(topi.topk(V), V, lambda head: head), "each output, which makes 2"),
        (lambda: te.set_gradient(V * 2, V * 3, print), "is not made from"),
    ],
)  # fmt: skip
def test_what_cannot_be_differentiated_is_named(call, words):
    with pytest.raises(te.Error, match=words):
        call()


def test_what_does_not_vary_needs_no_rule():
    (Other,) = placeholders((3,))
    Y = doubled_outside(Other) * V + doubled_outside(topi.floor(V))
    np.testing.assert_array_equal(
        evaluate(te.gradient(Y, V), [Other], [np.ones(3)])[0], 2 * np.eye(3)
    )
