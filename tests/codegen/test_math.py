"""The math functions of the LLVM back end, against NumPy and SciPy."""

import platform
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytest

import te
from benchmarks.math_functions import (
    HAS_LONG_DOUBLE,
    LONG_REFERENCES,
    Array,
    sample_floats,
    ulp_errors,
    worst_double_error,
    worst_error,
)
from benchmarks.math_functions import REFERENCES as VECTORIZED

BASELINE = "llvm -mcpu=x86-64"  # no FMA, and no instruction that rounds
TARGETS = ["llvm", BASELINE] if platform.machine() == "x86_64" else ["llvm"]
DTYPES = ["float32", "float64"]

UNARY: dict[str, Callable[..., Array]] = {
    **VECTORIZED,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),  # expit flushes to 0
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tan": np.tan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "abs": np.abs,
}
BINARY: dict[str, Callable[..., Array]] = {
    "power": np.power,
    "atan2": np.arctan2,
    "hypot": np.hypot,
    "fmod": np.fmod,
    "copysign": np.copysign,
    "nextafter": np.nextafter,
    "ldexp": lambda x, n: np.ldexp(x, np.clip(n, -9999, 9999).astype(np.int32)),
}
FUNCTIONS = UNARY | BINARY
EXACT = {"sqrt", "floor", "ceil", "trunc", "round", "abs", "fmod", "copysign", "nextafter", "ldexp"}


def build(body: Callable[..., Any], operands: int, dtype: str, lanes: int, target: str) -> Any:
    n = te.var("n")
    inputs = [te.placeholder((n,), dtype=dtype, name=name) for name in "AB"[:operands]]
    C = te.compute((n,), lambda i: body(*(tensor[i] for tensor in inputs)), name="C")
    s = te.create_schedule(C.op)
    if lanes > 1:
        _, lane = s[C].split(C.op.axis[0], lanes)
        s[C].vectorize(lane)
    return te.build(s, [*inputs, C], target=target)


@cache
def kernel(name: str, dtype: str = "float32", lanes: int = 16, target: str = "llvm") -> Any:
    return build(getattr(te.tir, name), 2 if name in BINARY else 1, dtype, lanes, target)


def awkward_values(dtype: str) -> Array:
    info = np.finfo(np.dtype(dtype))
    limits = [info.smallest_subnormal, info.smallest_normal, info.eps, info.max, np.inf, np.nan]
    ordinary = [0, 1e-40, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, np.pi, 10, 50, 88.5, 100, 720, 1e6, 1e20]
    values = np.array([*limits, *ordinary], dtype)
    return np.concatenate([values, -values])


def operands_for(name: str, dtype: str) -> list[Array]:
    """Awkward values, every pair of them for two operands, and then random ones."""
    random = np.random.default_rng(0)
    awkward = awkward_values(dtype)
    columns = np.meshgrid(awkward, awkward) if name in BINARY else (awkward,)
    operands = []
    for column in columns:
        usual = random.normal(size=2000) * 10 ** random.uniform(-2, 2, 2000)
        operands.append(np.concatenate([column.ravel(), usual.astype(dtype)]))
    if name == "ldexp":
        operands[1] = np.rint(np.nan_to_num(operands[1]))
    return operands


def assert_identical(actual: Array, expected: Array) -> None:
    """Equal down to the sign of zero. Any NaN is as good as another."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(
        np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])
    )


def library_calls(built: Any, suffix: str = "f") -> set[str]:
    """The math symbols with this suffix, and the compiler helpers, that the machine code names."""
    names = "|".join([*FUNCTIONS, "pow", "fma", "rint", "roundeven"])
    pattern = rf"(?<![\w.])_?((?:{names}){suffix}|__\w+[sd]f\w*)\b"
    return set(re.findall(pattern, built.get_source("asm")))


@pytest.mark.sweep(cases=2 * len(FUNCTIONS))
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_matches_numpy_and_scalar_code(name: str, dtype: str, target: str) -> None:
    operands = operands_for(name, dtype)
    actual = kernel(name, dtype, 16, target)(*operands)
    assert_identical(kernel(name, dtype, 1, target)(*operands), actual)
    with np.errstate(all="ignore"):
        if name in EXACT:
            assert_identical(actual, FUNCTIONS[name](*operands))
            return
        exact = FUNCTIONS[name](*(operand.astype(np.float64) for operand in operands))
    errors = ulp_errors(actual, exact)
    assert errors.max() <= 4, [operand[errors.argmax()] for operand in operands]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", VECTORIZED)
def test_float32_stays_within_four_ulp(name: str, target: str) -> None:
    error, where = worst_error(kernel(name, "float32", 16, target), name, sample_floats(4))
    assert error <= 4, where


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", VECTORIZED)
def test_float32_calls_libm_only_for_huge_angles(name: str, target: str) -> None:
    expected = {name + "f"} if name in ("sin", "cos") else set()
    assert library_calls(kernel(name, "float32", 16, target)) == expected


@pytest.mark.skipif(not HAS_LONG_DOUBLE, reason="the reference needs more digits than a double")
@pytest.mark.sweep(cases=len(LONG_REFERENCES))
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", LONG_REFERENCES)
def test_float64_is_vector_code_within_about_one_ulp(name: str, target: str) -> None:
    built = kernel(name, "float64", 16, target)
    error, where = worst_double_error(built, name, 2000)
    assert error <= (1.6 if name in ("erf", "power") else 1), where
    called = re.findall(
        r"\b(exp2?|log\w{0,2}|erf|tanh|pow|sin|cos)\b",
        built.get_source("asm").replace("te.math.", "te_"),
    )
    assert set(called) == {name} & {"sin", "cos"}


@pytest.mark.parametrize(
    ("name", "operands", "expected"),
    [
        ("exp", [[0, -np.inf, -746, -745, 710]], [1, 0, 0, 5e-324, np.inf]),
        ("exp2", [np.arange(-1074, 1024)], np.ldexp(1.0, np.arange(-1074, 1024))),
        ("exp10", [np.arange(23)], [10**n for n in range(23)]),
        ("log2", [np.ldexp(1.0, np.arange(-1074, 1024))], np.arange(-1074, 1024)),
        ("log10", [[float(f"1e{n}") for n in range(-307, 309)]], np.arange(-307, 309)),
        ("sigmoid", [[-np.inf, -745, 0, 40, np.inf]], [0, 5e-324, 0.5, 1, 1]),
        ("tanh", [[-np.inf, -0.0, 5e-324, 19.1]], [-1, -0.0, 5e-324, 1]),
        ("erf", [[-np.inf, -0.0, 5.95, 50]], [-1, -0.0, 1, 1]),
        ("cos", [[0, np.pi, 45.553093477052]], [1, -1, -6.189806365883577e-19]),
        ("power", [range(-999, 1000), [5] * 1999], [n**5 for n in range(-999, 1000)]),
        ("power", [np.arange(999) ** 2, [0.5] * 999], np.arange(999)),
        ("power", [[2, 0.1, -1, 1], [-1074, 1, np.inf, np.nan]], [5e-324, 0.1, 1, 1]),
    ],
)
def test_float64_landmarks_are_exact(name: str, operands: Any, expected: Any) -> None:
    actual = kernel(name, "float64", 16, "llvm")(*(np.array(x, np.float64) for x in operands))
    assert_identical(actual, np.array(expected, np.float64))


@pytest.mark.sweep
@pytest.mark.parametrize("lanes", [3, 7, 8, 64])
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "cos", "atan", "power", "ldexp"])
def test_lane_count_does_not_change_the_result(name: str, lanes: int) -> None:
    operands = operands_for(name, "float32")
    assert_identical(kernel(name, lanes=lanes)(*operands), kernel(name, lanes=1)(*operands))


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_a_huge_angle_leaves_its_neighbours_alone(name: str) -> None:
    x = np.linspace(-100, 100, 4096, dtype=np.float32)
    mixed = x.copy()
    mixed[::2] = 1e30
    assert_identical(kernel(name)(mixed)[1::2], kernel(name)(x)[1::2])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exp", [0, -np.inf, -200, 89], [1, 0, 0, np.inf]),
        ("exp2", np.arange(-149, 128), 2.0 ** np.arange(-149, 128)),
        ("exp10", np.arange(11), 10.0 ** np.arange(11)),
        ("log2", 2.0 ** np.arange(-149, 128), np.arange(-149, 128)),
        ("log10", 10.0 ** np.arange(-37, 39), np.arange(-37, 39)),
        ("sigmoid", [-np.inf, -200, 0, 20, np.inf], [0, 0, 0.5, 1, 1]),
        ("tanh", [-np.inf, -50, 10, 50], [-1, -1, 1, 1]),
        ("erf", [-np.inf, -4, 4, 50], [-1, -1, 1, 1]),
        ("sin", [-np.pi / 2, np.pi / 2], [-1, 1]),
        ("cos", [0, np.pi], [1, -1]),
    ],
)
def test_landmarks_are_exact(name: str, x: Any, expected: Any, target: str) -> None:
    actual = kernel(name, "float32", 16, target)(np.array(x, np.float32))
    assert_identical(actual, np.array(expected, np.float32))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("name", "low", "high"), [("sin", 1.5, 1.6), ("cos", 3, 3.2), ("erf", 3, 4), ("tanh", 6, 10)]
)
def test_never_exceeds_one(name: str, low: float, high: float, target: str) -> None:
    first, last = np.array([low, high], np.float32).view(np.int32)
    x = np.arange(first, last + 1, dtype=np.int32).view(np.float32)
    assert np.abs(kernel(name, "float32", 16, target)(x)).max() == 1


@pytest.mark.parametrize("exponent", [2.0, 3.0])
def test_constant_square_or_cube_is_a_product(exponent: float) -> None:
    built = build(lambda x: te.tir.power(x, exponent), 1, "float32", 16, "llvm")
    x, _ = operands_for("power", "float32")
    assert not library_calls(built)
    assert_identical(built(x), kernel("power")(x, np.full_like(x, exponent)))


def test_many_uses_on_many_lanes() -> None:
    def iterate(x: Any) -> Any:
        for _ in range(50):
            x = te.tir.exp(-x)
        return x

    actual = build(iterate, 1, "float32", 64, "llvm")(np.linspace(0, 5, 200, dtype=np.float32))
    np.testing.assert_allclose(actual, 0.56714329, rtol=1e-6)  # the x that equals exp(-x)


def test_the_error_measure_notices_mistakes() -> None:
    actual = np.array([1 + 2**-22, 0, 2**-149, 0, np.inf, np.inf, np.nan, 1], np.float32)
    exact = np.array([1, 2**-147, 0, -0.0, 1e39, 1e38, np.nan, np.nan])
    assert ulp_errors(actual, exact).tolist() == [2, 4, 1, np.inf, 0, np.inf, 0, np.inf]
