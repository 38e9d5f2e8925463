"""Typing rules, literals, truth values and the arithmetic that users can rely on."""

import math

import numpy as np
import pytest

import te
from tests.te.running import check, run, schedule_of, signed, vectorize


def element(dtype):
    return te.placeholder((1,), dtype)[0]


@pytest.mark.parametrize(
    "a, b, result",
    [
        ("float16", "float32", "float32"),
        ("float32", "float64", "float64"),
        ("float16", "bfloat16", "float32"),
        ("int64", "float16", "float16"),
        ("bool", "float32", "float32"),
        ("bool", "int8", "int8"),
        ("int8", "int32", "int32"),
        ("uint8", "uint64", "uint64"),
        ("uint8", "int16", "int16"),
        ("int8", "uint16", "uint16"),
        ("int32", "uint32", "uint32"),
    ],
)
def test_promotion(a, b, result):
    x, y = element(a), element(b)
    mixed = [x + y, y * x, te.max(x, y), te.if_then_else(x < y, x, y)]
    assert [expr.dtype for expr in mixed] == [result] * 4
    assert (x <= y).dtype == x.equal(y).dtype == "bool"


@pytest.mark.parametrize(
    "dtype, literal, result",
    [
        ("int8", 1, "int32"),
        ("uint32", 1, "uint32"),
        ("int32", 2**31, "int64"),
        ("int8", True, "int8"),
        ("int64", 2.0, "float32"),
        ("float16", 2.0, "float32"),
        ("float16", 2, "float16"),
        ("float16", np.float16(2), "float16"),
        ("float64", 2.0, "float64"),
    ],
)
def test_literals_have_types_of_their_own(dtype, literal, result):
    assert (element(dtype) * literal).dtype == (literal * element(dtype)).dtype == result


def test_constants_and_their_dtypes():
    values = [True, 1, 2**40, 1.5, np.int8(3), np.float64(0.1)]
    dtypes = ["bool", "int32", "int64", "float32", "int8", "float64"]
    assert [te.tir.const(x).dtype for x in values] == dtypes
    assert [te.tir.const(x).value for x in values] == values
    assert te.const(1).dtype == te.const(1.0).dtype == "int32"
    assert te.tir.IntImm("uint8", 255).value == 255
    assert te.tir.FloatImm("float16", 0.1).value == np.float16(0.1)
    assert te.tir.Cast("int8", te.const(200)).value == -56
    assert (te.var().dtype, te.var().name, te.size_var().name) == ("int32", "tindex", "size")
    assert (te.var("n", "int64") + 1).dtype == "int64"


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64", "float16", "float64"])
def test_extreme_values_are_finite(dtype):
    info = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    assert (te.min_value(dtype).value, te.max_value(dtype).value) == (info.min, info.max)


def test_division_functions_take_python_integers():
    functions = [te.floordiv, te.indexdiv, te.floormod, te.indexmod, te.truncdiv, te.truncmod]
    assert [int(f(-7, 2)) for f in [*functions, te.div, te.tir.ceildiv]] == [
        -4, -4, 1, 1, -3, -1, -3, -3,
    ]  # fmt: skip
    assert te.div(-7.0, 2).value == -3.5


def test_math_functions_keep_the_dtype():
    names = "exp log log2 log10 sqrt rsqrt sigmoid tanh erf sin cos tan sinh cosh asin acos atan"
    names += " asinh acosh atanh floor ceil trunc round nearbyint abs"
    x = element("float16")
    for name in names.split():
        assert getattr(te, name)(x).dtype == getattr(te.tir, name)(x).dtype == "float16"
    assert {f(x).dtype for f in (te.tir.exp2, te.tir.exp10, te.tir.log1p)} == {"float16"}
    assert {f(x, 2).dtype for f in (te.power, te.tir.atan2, te.tir.hypot)} == {"float16"}
    assert {f(x).dtype for f in (te.isnan, te.isinf, te.isfinite)} == {"bool"}
    assert {f(element("int8")).dtype for f in (te.floor, te.abs, te.popcount)} == {"int8"}


def test_equality_outside_a_body_is_identity():
    i, j = te.compute((2, 2), lambda i, j: 0).op.axis
    assert i == i and i != j and not (i == j)  # noqa: SIM201
    assert [i, j].index(j) == 1 and {i: "i", j: "j"}[j] == "j"
    assert i.same_as(i) and not i.same_as(j)
    assert te.var("n") != te.var("n") and i != "i" and i not in (None, 0)


def test_axes_are_dictionary_keys_inside_a_body(target):
    C = te.compute((2, 3), lambda i, j: {i: 10, j: 1}[i] * i + j)
    check(run(C, target), [[0, 1, 2], [10, 11, 12]])


def test_conditions(target):
    A = te.placeholder((13,))

    def body(i):
        x = A[i]
        return [
            te.all(x > -5, x < 5, i != 3),
            te.any(x == 0, i == 2, False),
            te.tir.And(x > 0, te.tir.Not(te.tir.Or(i < 2, i > 9))),
            (x > 0) & ~(i % 2).equal(0),
            te.tir.Select(x < 0, -x, x),
            te.if_then_else(True, x, A[i + 100]),
            te.min(x, 3, i),
        ]

    x, i = signed(13), np.arange(13)
    expected = [(abs(x) < 5) & (i != 3), (x == 0) | (i == 2), (x > 0) & (i >= 2) & (i <= 9)]
    expected += [(x > 0) & (i % 2 == 1), abs(x), x, np.minimum(np.minimum(x, 3), i)]
    check(run(te.compute((13,), body), target, x), expected)


def test_a_python_float_keeps_its_digits_beside_float64(target):
    A = te.placeholder((1,), "float64")
    k = te.reduce_axis((0, 1))

    def body(i):
        return [
            A[i] * math.pi,
            te.if_then_else(A[i] < 0, A[i], math.pi),
            te.max(A[i], math.pi),
            te.const(math.pi, "float64"),
            te.sum(A[k] - 1, k, init=math.pi),
        ]

    results = run([*te.compute((1,), body), A * math.pi], target, np.ones(1))
    check(results, [[math.pi]] * 6)


def test_constants_are_stored_bit_for_bit(target):
    values = [np.float64(1e-20), np.float16(np.inf), np.float32(-0.0), np.float64(5e-324)]
    results = run(te.compute((1,), lambda i: [te.tir.const(x) for x in values]), target)
    assert [x.tobytes() for x in results] == [x.tobytes() for x in values]


def test_round_ties_to_even(target):
    x, expected = np.float32([0.5, 1.5, 2.5, -0.5]), np.float32([0, 2, 2, -0.0])
    A = te.placeholder((4,))
    assert (
        run(te.compute((4,), lambda i: te.round(A[i])), target, x).tobytes() == expected.tobytes()
    )
    assert np.float32([te.round(v).value for v in x]).tobytes() == expected.tobytes()


@pytest.mark.parametrize("vector", [False, True])
def test_integer_division_floors_and_never_traps(target, vector):
    least = -(2**31)
    a, b = np.int32([-7, 7, -7, 2**31 - 1, 5, least]), np.int32([2, -2, -2, 5, 0, -1])
    expected = [[-4, -4, 3, 429496729, 0, least], [1, -1, -1, 2, 0, 0]]
    A, B = te.placeholder((6,), "int32"), te.placeholder((6,), "int32")
    Q, _ = te.compute((6,), lambda i: (A[i] // B[i], A[i] % B[i]))
    s = schedule_of(Q)
    if vector:
        vectorize(s[Q], Q.op.axis[0])
    check(run(s, target, a, b), expected)
    pairs = [(te.const(x), te.const(y)) for x, y in zip(a, b, strict=True)]
    assert [[(x // y).value for x, y in pairs], [(x % y).value for x, y in pairs]] == expected


def test_axes_are_exact_and_data_wraps(target):
    A = te.placeholder((5,), "int32")
    big = 2**30

    def body(i):
        wrapped = (i * big).astype("int32")
        exact = [i * big // big, (i * big).astype("int64"), i * big > 0, A[i * big // big]]
        return [*exact, i * big, wrapped // big, A[i] * big // big, A[i] + (2**31 - 2) > A[i]]

    i = np.arange(5, dtype="int32")
    exact = [i, i.astype("int64") * big, i > 0, i]
    wrapped = [i * big, i * big // big, i * big // big, i < 2]
    check(run(te.compute((5,), body), target, i), exact + wrapped)


def test_floats_get_no_integer_algebra(target):
    A = te.placeholder((3,))

    def body(i):
        x = A[i]
        return x - x, x == x, x * 0, te.tir.Not(x <= 0), x / x, te.if_then_else(x != x, 1, 0)

    nan = np.nan
    expected = [[nan, nan, 0], [1, 0, 1], [nan, nan, 0], [1, 1, 1], [nan, nan, 1], [0, 1, 0]]
    check(run(te.compute((3,), body), target, np.float32([np.inf, nan, 1])), expected)


def test_max_and_min_pass_on_nan_from_either_side(target):
    A = te.placeholder((2,))
    C = te.compute((2,), lambda i: (te.max(A[i], A[1 - i]), te.min(A[i], A[1 - i])))
    assert np.isnan(run(C, target, np.float32([np.nan, 1]))).all()


@pytest.mark.parametrize("narrow", ["float16", "bfloat16", "int8"])
def test_inlining_keeps_the_dtype_of_a_stage(target, narrow):
    A = te.placeholder((9,))
    B = A.astype(narrow)
    C = te.compute((9,), lambda i: B[i].astype("float32") * 2)
    s = schedule_of(C)
    s[B].compute_inline()
    a = signed(9) * np.float32(1.2345)
    check(run(s, target, a), a.astype(narrow).astype("float32") * 2)


def test_inlining_keeps_the_wrap_of_a_stored_index(target):
    B = te.compute((5,), lambda i: i * 2**30)
    C = te.compute((5,), lambda i: B[i] // 2**30)
    s = schedule_of(C)
    s[B].compute_inline()
    check(run(s, target), [0, 1, -2, -1, 0])


def test_tanh_and_softplus_of_large_values(target):
    A = te.placeholder((4,))

    def body(i):
        return te.tanh(A[i]), te.max(A[i], 0) + te.tir.log1p(te.exp(-te.abs(A[i])))

    tanh, softplus = run(te.compute((4,), body), target, np.float32([50, 100, -50, -200]))
    check(tanh, [1, 1, -1, -1])
    np.testing.assert_allclose(softplus, [50, 100, math.exp(-50), 0], rtol=1e-6)
