"""Long sums neither drift nor stall, under any schedule. Equal terms are the worst case."""

import numpy as np
import pytest

import te
import topi
from tests.te.running import check, run, schedule_of

TENTH = np.float32(0.1)


def assert_close(found, terms, each=TENTH):
    np.testing.assert_allclose(found, terms * float(each), rtol=1e-5)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    "shape, axes",
    [((3_000_000,), 0), ((700, 1100, 3), (0, 1)), ((60_000, 70), 0), ((3, 2, 500_000), (0, 2))],
)
def test_an_automatic_sum_along_any_axes(shape, axes, symbolic):
    X = te.placeholder([te.var() for _ in shape] if symbolic else shape)
    found = te.auto_build(topi.sum(X, axes))(x := np.full(shape, TENTH))
    assert_close(found, x.size // found.size)


@pytest.mark.long
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("value", [0.1, 255, 1 / 3])
@pytest.mark.parametrize(
    "shape, axes",
    [((10**8,), 0), ((10**8, 2), 0), ((2, 10**8), 1), ((10**4, 10**4), None),
     ((5 * 10**7, 2, 2), (0, 2))],
)  # fmt: skip
def test_a_hundred_million_terms(shape, axes, value, symbolic):
    X = te.placeholder([te.var() for _ in shape] if symbolic else shape)
    found = te.auto_build(topi.sum(X, axes))(np.full(shape, value, "float32"))
    assert_close(found, 10**8, np.float32(value))


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("rows, columns", [(1, 1), (1, 40), (6, 16)])
def test_a_long_product(rows, columns, symbolic):
    a, b = np.full((300_000, rows), TENTH), np.ones((300_000, columns), "float32")
    depth = te.var() if symbolic else len(a)
    A, B = te.placeholder((depth, rows)), te.placeholder((depth, columns))
    assert_close(te.auto_build(topi.matmul(A, B, transp_a=True))(a, b), len(a))


@pytest.fixture(params=["llvm", "cuda"])
def compiled(request):
    return request.getfixturevalue("cuda_target") if request.param == "cuda" else request.param


def test_the_plain_schedule_and_infinities_and_short_sums(compiled):
    X = te.placeholder((3, te.var()))
    kernel = te.build(schedule_of(topi.sum(X, 1)), target=compiled)
    x = np.full((3, 100_000), TENTH)
    x[1, 500], x[2, [5, 90_000]] = np.inf, [np.inf, -np.inf]
    found = kernel(x)
    assert_close(found[0], x.shape[1])
    check(found[1:], [np.inf, np.nan])
    check(kernel(x[:, :0]), [0, 0, 0])


def test_sums_that_stay_in_memory_and_those_of_a_custom_reducer():
    X, k = te.placeholder((50_000, te.var())), te.reduce_axis((0, 50_000))
    both = te.comm_reducer(lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda *_: (0, 0))
    Sum, Doubled = te.compute(X.shape[1:], lambda j: both((X[k, j], X[k, j] * 2), k))
    s = schedule_of(Sum)
    s[Sum].reorder(k, Sum.op.axis[0])
    found = te.build(s, [X, Sum, Doubled])(np.full((50_000, 5), TENTH))
    assert_close(np.array(found) / [[1], [2]], 50_000)


def test_an_automatic_sum_on_a_gpu(cuda_target):
    for shape, axis in ((te.var(), 40), 0), ((300, te.var()), 1):
        x = np.full([n if isinstance(n, int) else 4000 for n in shape], TENTH)
        assert_close(te.auto_build(topi.sum(te.placeholder(shape), axis), cuda_target)(x), 4000)


def test_a_sum_that_is_computed_at_build():
    total = topi.sum(te.constant(np.full(1_000_000, TENTH)))
    assert_close(te.build(schedule_of(total + te.placeholder(())))(np.zeros((), "f")), 1_000_000)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_parts_of_a_16_bit_sum_are_not_rounded(dtype, target):
    X, k = te.placeholder((600,), dtype), te.reduce_axis((0, 600))
    Sum = te.compute((), lambda: te.sum(X[k], k))
    s = schedule_of(Sum)
    s.rfactor(Sum, s[Sum].split(k, 300)[0])
    x = np.array([49152] * 3 + [1] * 297 + [-49152] * 3 + [0] * 296 + [-41], dtype)
    assert run(s, target, x) == 256


def test_the_blocks_of_a_long_product_are_compensated_too():
    X = te.placeholder((10**6, 16))
    x = np.full((10**6, 16), 0.37, "float32")
    k = te.reduce_axis((0, 10**6))
    gram = te.auto_build(te.compute((16, 16), lambda i, j: te.sum(X[k, i] * X[k, j], axis=k)))(x)
    np.testing.assert_allclose(gram, 10**6 * float(x[0, 0]) ** 2, rtol=1e-5)


def test_lanes_that_skip_a_block_keep_their_totals():
    X = te.placeholder((n := te.var("n"),))

    def triangle(i):
        a = te.reduce_axis((0, te.min(i, 3)), "a")
        b = te.reduce_axis((0, (i - a) * (n // 4)), "b")
        return te.sum(X[b], [a, b])

    Y = te.compute((5,), triangle)
    s = te.create_schedule(Y.op)
    s[Y].vectorize(Y.op.axis[0])
    s[Y].tile(Y.op.axis[0], Y.op.reduce_axis[0], 16, 1)
    found = te.build(s, [X, Y])(np.ones(400_000, "float32"))
    assert found.tolist() == [0, 1e5, 3e5, 6e5, 9e5]
