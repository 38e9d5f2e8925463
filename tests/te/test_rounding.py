"""One value has one rounding, and no digit or sign is lost in silence."""

from fractions import Fraction

import numpy as np
import pytest

import te
import topi
from tests.te.running import check, run, schedule_of


def same_bits(found, wanted):
    assert found.dtype == wanted.dtype and found.tobytes() == wanted.tobytes(), (found, wanted)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_only_fma_fuses_a_multiply_with_an_add(dtype, target):
    a, b = np.random.default_rng(0).standard_normal((2, 19)).astype(dtype)
    A, B, C = (te.placeholder(a.shape, dtype) for _ in range(3))
    Product = A * B
    Apart, _ = te.compute(a.shape, lambda i: (Product[i] + C[i], te.fma(A[i], B[i], C[i])))
    s = schedule_of(Apart)
    s[Product].compute_inline()
    apart, fused = run(s, target, a, b, -(a * b))
    errors = [
        Fraction(float(x)) * Fraction(float(y)) - Fraction(float(x * y))
        for x, y in zip(a, b, strict=True)
    ]
    assert not apart.any() and fused.all()
    same_bits(fused, np.array(list(map(float, errors)), dtype))


def test_fma_rounds_once_when_it_is_folded():
    tie_and_a_little = te.fma(*np.float32([1 + 2**-12, 1 + 2**-12, 2**-100]))
    assert tie_and_a_little.value == 1 + 2**-11 + 2**-23
    assert te.fma(*np.float32([3e38, 2, -3e38])).value == np.float32(3e38)


def test_softmax_of_huge_products_is_one_hot_under_the_automatic_schedule():
    x = np.random.default_rng(0).standard_normal((8, 40), "float32")
    check(
        te.auto_build(topi.nn.softmax(te.placeholder(x.shape) * 3.3e9))(x), np.eye(40)[x.argmax(1)]
    )


def test_minus_zero_is_below_zero_in_either_order(target):
    A, k = te.placeholder((4, 2)), te.reduce_axis((0, 2))
    pairs = np.float32([[0.0, -0.0], [-0.0, 0.0], [-0.0, -0.0], [0.0, 0.0]])
    ends = te.compute(
        (4,),
        lambda i: (
            te.max(A[i, k], k),
            te.min(A[i, 0], A[i, 1]),
            te.max(A[i, 0], 0),
            te.min(0, A[i, 0]),
        ),
    )
    signs = np.signbit(run(ends, target, pairs)).astype(int)
    assert signs.tolist() == [[0, 0, 1, 0], [1, 1, 1, 0], [0, 0, 0, 0], [0, 1, 1, 0]]


def test_python_floats_keep_their_digits_until_they_meet_a_float(target):
    D, F, i_ = te.placeholder((4,), "float64"), te.placeholder((4,)), np.arange(4)

    def body(i):
        weak = te.if_then_else(i > 0, 0.1, 0.3), i * 0.1, -te.sqrt(2.0), te.max(x := i / 3.0, 0.7)
        assert {each.dtype for each in weak} == {"float32"}
        typed = D[i] * (F[i] * 0.1), D[i] * x.astype("float32"), F[i] * x
        return *(D[i] * each for each in weak), te.fmod(x, y=0.3).astype("float64"), *typed

    ones, thirds = np.ones(4, "float32"), i_.astype("float32") / 3
    wanted = [np.where(i_, 0.1, 0.3), i_ * 0.1, np.full(4, -(2**0.5)), np.maximum(i_ / 3, 0.7)]
    wanted += [np.fmod(i_ / 3, 0.3), (ones * 0.1).astype(float), thirds.astype(float), thirds]
    for found, expected in zip(
        run(te.compute((4,), body), target, np.ones(4), ones), wanted, strict=True
    ):
        same_bits(found, expected)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "uint64"])
def test_a_slash_between_integers_is_refused(dtype):
    A = te.placeholder((3,), dtype)
    for divide in lambda: A[0] / 255, lambda: 1 / A[0], lambda: A / 255, lambda: A / A:
        with pytest.raises(te.DefinitionError, match="divides integers"):
            divide()


@pytest.mark.parametrize("bits", [8, 32, 64])
def test_signed_and_unsigned_integers_compare_by_value(bits, target):
    s, u = np.array([-1, -128, 5, 5], f"int{bits}"), np.array([2**bits - 1, 0, 5, 4], f"uint{bits}")
    S, U = te.placeholder((4,), s.dtype), te.placeholder((4,), u.dtype)

    def comparisons(a, b):
        return a < b, b <= a, a == b, b != a, b > -1

    check(run(te.compute((4,), lambda i: comparisons(S[i], U[i])), target, s, u), comparisons(s, u))


def test_a_negative_number_does_not_wrap_into_an_unsigned_choice():
    u = te.placeholder((1,), "uint32")[0]
    for choose in lambda: te.max(u, -1), lambda: u // -2, lambda: te.if_then_else(u > 0, u, -1):
        with pytest.raises(te.DefinitionError, match=r"-\d does not fit in uint32"):
            choose()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_an_integer_exponent_keeps_its_parity(dtype, target):
    n = np.int64([2049, 2**24 + 1, 2**24 + 2, -(2**53) - 1, 2**63 - 1, 3])
    X, N = te.placeholder((6,), dtype), te.placeholder((6,), "int64")
    Y = te.compute((6,), lambda i: (te.power(X[i], N[i]), te.power(X[0], 2**60 + 1)))
    found = run(Y, target, np.array([-1] * 5 + [-2], dtype), n)
    check(found, [[-1, -1, 1, -1, -1, -8], [-1] * 6])


def test_an_index_compares_with_the_limits_of_int64(target):
    n = te.var("n")
    A = te.placeholder((n,), "int8")
    inside = te.compute((n,), lambda i: te.all(i - n >= -(2**63), n - i <= 2**63 - 1, A[i] == 0))
    assert run(inside, target, np.zeros(5, "int8")).all()


def test_signed_data_keeps_its_sign_beside_unsigned_and_its_digits_beside_floats():
    a, b, x = np.int32([-6, 2**24 + 1]), np.uint32([3, 2**32 - 1]), np.float32([-6, 2**24])
    A, B, X = (te.placeholder((2,), each.dtype.name) for each in (a, b, x))
    results = te.compute((2,), lambda i: (te.max(A[i], B[i]), A[i] // B[i], A[i] > X[i]))
    found = te.build(te.create_schedule(results[0].op), [A, B, X, *results])(a, b, x)
    assert [each.tolist() for each in found] == [[3, 2**32 - 1], [-2, 0], [False, True]]
