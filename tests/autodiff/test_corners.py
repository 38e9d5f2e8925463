"""Gradients at zeros, subnormals, ties, infinities and large factors, against PyTorch's."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import te
import topi
from tests.autodiff.checks import evaluate, normal
from tests.autodiff.test_operators import CASES
from topi import nn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DTYPES = [
    "float32",
    *(pytest.param(x, marks=pytest.mark.long) for x in ("float16", "bfloat16", "float64")),
]


def mapped(function):
    return lambda *xs: te.compute(xs[0].shape, lambda i: function(*(x[i] for x in xs)))


def same_names(names):
    return {x: (mapped(getattr(te.tir, x)), getattr(torch, x)) for x in names.split()}


UNARY = same_names(
    "exp exp2 log log2 log10 log1p sqrt rsqrt erf sigmoid sin cos tan sinh cosh tanh asin acos "
    "atan asinh acosh atanh abs floor"
) | {
    "exp10": (mapped(te.tir.exp10), lambda x: 10**x),
    "sign": (topi.sign, torch.sign),
    "relu": (nn.relu, F.relu),
    "clip": (lambda x: topi.clip(x, -1, 1), F.hardtanh),
    "leaky_relu": (lambda x: nn.leaky_relu(x, 0.25), lambda x: F.leaky_relu(x, 0.25)),
    "gelu": (nn.gelu, F.gelu),
    "gelu by tanh": (lambda x: nn.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh")),
    "silu": (nn.silu, F.silu),
}
BINARY = same_names("atan2 hypot copysign nextafter fmod") | {
    "multiply": (topi.multiply, torch.mul),
    "divide": (topi.divide, torch.div),
    "power": (topi.power, torch.pow),
    "floor_mod": (topi.floor_mod, torch.remainder),
    "maximum": (topi.maximum, torch.maximum),
    "minimum": (topi.minimum, torch.minimum),
}
OF_ROWS = {
    "sum": (lambda x: topi.sum(x, 1), lambda x: x.sum(1)),
    "max": (lambda x: topi.max(x, 1), lambda x: x.amax(1)),
    "min": (lambda x: topi.min(x, 1), lambda x: x.amin(1)),
    # One row at a time, since a zero anywhere changes PyTorch's formula for all.
    "prod": (lambda x: topi.prod(x, 1), lambda x: torch.stack([row.prod() for row in x])),
}


def corners(dtype):
    info = ml_dtypes.finfo(dtype)
    tiny, huge = float(info.tiny), float(info.max)
    sizes = [0, float(info.smallest_subnormal), tiny**0.5 / 4, 0.5, 1, 3, 20, huge**0.5 * 4, huge]
    return [*sizes, np.inf, *(-x for x in sizes), -np.inf], [1, 0, huge**0.5 * 2]


def by_pytorch(function, arrays, head, dtype):
    def tensor(x):
        if x.dtype.kind == "i":
            return torch.tensor(x)
        return torch.tensor(x.astype("float64")).to(getattr(torch, dtype)).requires_grad_()

    inputs = list(map(tensor, arrays))
    leaves = [x for x in inputs if x.requires_grad]
    output = function(*inputs)
    found = torch.autograd.grad(output, leaves, tensor(head), materialize_grads=True)
    return [x.detach().double().numpy() for x in found]


def differences(found, function, arrays, head, compares_values):
    """Where PyTorch is finite and we are not, or where it is right and we are not.

    Its float64 result tells apart the finite values that only its own rounding gives.
    """
    info = ml_dtypes.finfo(head.dtype)
    references = (by_pytorch(function, arrays, head, x) for x in (head.dtype.name, "float64"))
    for ours, theirs, exact in zip(found, *references, strict=True):
        counts = np.isfinite(theirs) & (abs(exact) <= float(info.max))
        wrong = ~np.isfinite(ours.astype("float64"))
        if compares_values:
            slack = max(16 * float(info.eps), 1e-5) * abs(exact)
            slack += (
                float(info.tiny) ** 0.5
                * np.maximum(abs(head.astype("float64")), 1).reshape(-1, *[1] * (exact.ndim - 1))
                * float(info.eps)
            )
            is_right = (abs(theirs - exact) <= slack) & ((theirs != 0) | (head.dtype != "float64"))
            wrong |= is_right & ~(abs(ours.astype("float64") - exact) <= slack)
        yield np.argwhere(counts & wrong)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("table", "count"), [(UNARY, 1), (BINARY, 2), (OF_ROWS, 3)], ids="123")
def test_every_rule(table, count, dtype):
    values, heads = corners(dtype)
    points = itertools.product(values, repeat=count)
    if table is OF_ROWS:
        points = itertools.combinations_with_replacement([*values[:10], -1, -np.inf], count)
    grid = np.array([(*point, head) for point in points for head in heads]).astype(dtype)
    *arrays, head = (column.copy() for column in grid.T)
    arrays = [np.stack(arrays, 1)] if table is OF_ROWS else arrays
    *inputs, Head = (te.placeholder(x.shape, dtype) for x in (*arrays, head))
    outputs = [x for ours, _ in table.values() for x in te.gradient(ours(*inputs), inputs, Head)]
    found = iter(evaluate(outputs, [*inputs, Head], [*arrays, head]))
    for name, (_, theirs) in table.items():
        own = list(itertools.islice(found, len(inputs)))
        for places in differences(own, theirs, arrays, head, True):
            assert not len(places), f"{name} at {grid[places[:5, 0]]}"


def corner_inputs(arrays, head):
    """Operands and heads that are all at one corner, or of which one element is."""
    info = ml_dtypes.finfo(head.dtype)
    large = float(info.max) ** 0.4

    def each(change):
        return [
            x if x.dtype.kind == "i" else change(x.astype("float64")).astype(x.dtype)
            for x in arrays
        ]

    yield "zeros", each(np.zeros_like), head
    yield "ties", each(np.ones_like), head
    yield "subnormals", each(lambda x: x * 4 * float(info.smallest_subnormal)), head
    yield "large operands", each(lambda x: x * large), head
    yield "a large head", arrays, (head.astype("float64") * large).astype(head.dtype)
    for n, value in itertools.product(range(len(arrays) + 1), (np.inf, -np.inf)):
        *copies, own = every = [x.copy() for x in (*arrays, head)]
        if every[n].dtype.kind != "i":
            every[n].flat[every[n].size // 2] = value
            yield f"{value} in array {n}", copies, own


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", CASES)
def test_every_operator(name, dtype):
    ours, theirs, *given = CASES[name]
    arrays = [x if isinstance(x, np.ndarray) else normal(x, n) for n, x in enumerate(given)]
    arrays = [x.astype(dtype) if x.dtype.kind == "f" else x for x in arrays]
    inputs = [te.placeholder(x.shape, x.dtype.name) for x in arrays]
    output = topi.cast(ours(*inputs), dtype)
    Head = te.placeholder(output.shape, dtype)
    outputs = te.gradient(output, [x for x in inputs if x.dtype == dtype], Head)
    kernel = te.build(te.create_schedule(outputs), [*inputs, Head, *outputs])
    failures = []
    for label, own, head in corner_inputs(
        arrays, normal(tuple(map(int, Head.shape))).astype(dtype)
    ):
        found = kernel(*own, head)
        found = found if isinstance(found, tuple) else [found]
        places = differences(found, theirs or ours, own, head, False)
        failures += [(label, n, len(x)) for n, x in enumerate(places) if len(x)]
    assert not failures


def test_half_attention_with_a_hidden_row_and_large_adjoints():
    shape, seen = (1, 2, 6, 8), np.tril(np.ones((6, 6), bool), -1)
    # The products of head and values are beyond float16, but the gradients are not.
    scales = 0.01, 0.01, 300, 300
    *arrays, head = ((normal(shape, n) * x).astype("float16") for n, x in enumerate(scales))
    *inputs, Head = (te.placeholder(shape, "float16") for _ in scales)
    output = nn.scaled_dot_product_attention(*inputs, te.constant(seen))
    found = evaluate(te.gradient(output, inputs, Head), [*inputs, Head], [*arrays, head])
    expected = by_pytorch(
        lambda *x: F.scaled_dot_product_attention(*x, torch.tensor(seen)), arrays, head, "float64"
    )
    for ours, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, exact, 2e-3, 1e-3 * abs(exact).max())
    assert not found[0][:, :, 0].any()


def test_a_norm_of_large_values():
    x, head = normal((4, 5)).astype("float32") * 1e16, normal((4, 5), 1).astype("float32")
    X, Head = te.placeholder(x.shape), te.placeholder(x.shape)
    outputs = te.gradient(nn.layer_norm(X, None, None, -1), X, Head)
    (expected,) = by_pytorch(lambda x: F.layer_norm(x, (5,)), [x], head, "float64")
    np.testing.assert_allclose(evaluate(outputs, [X, Head], [x, head])[0], expected, 0, 1e-21)


@pytest.mark.parametrize("count", [2**24 + 2**22, pytest.param(10**8, marks=pytest.mark.long)])
def test_long_sums_of_gathers_and_of_ties(count):
    X, Row = te.placeholder((2,)), te.placeholder((1,), "int32")
    Head, k = te.placeholder(()), te.reduce_axis((0, count))
    Gathered = te.compute((), lambda: te.sum(X[Row[0]], k))
    Largest = te.compute((), lambda: te.max(X[Row[0]], k))
    outputs = [x for y in (Gathered, Largest) for x in te.gradient(y, X, Head)]
    arrays = np.float32([1, 2]), np.int32([1]), np.array(0.1, "float32")
    found = evaluate(outputs, [X, Row, Head], arrays)
    np.testing.assert_allclose(found, [[0, 0.1 * count], [0, 0.1]], 1e-6)
