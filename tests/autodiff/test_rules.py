"""Each function's derivative against sympy's, and what happens where there is none."""

import numpy as np
import pytest
import sympy

import te
from te.autodiff.rules import RULES
from te.ir import make, semantics
from tests.autodiff.checks import evaluate

x, y = sympy.symbols("x y", real=True)
SAME = "exp log sqrt erf sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()  # noqa: SIM905
FORMULAS = {name: getattr(sympy, name)(x) for name in SAME} | {
    "exp2": 2**x, "exp10": 10**x, "log2": sympy.log(x, 2), "log10": sympy.log(x, 10),
    "log1p": sympy.log(1 + x), "rsqrt": 1 / sympy.sqrt(x), "sigmoid": 1 / (1 + sympy.exp(-x)),
    "abs": abs(x), "neg": -x, "add": x + y, "sub": x - y, "mul": x * y, "div": x / y,
    "power": x**y, "atan2": sympy.atan2(x, y), "hypot": sympy.sqrt(x * x + y * y),
    "max": sympy.Max(x, y), "min": sympy.Min(x, y),
}  # fmt: skip
PIECEWISE = ["floor", "ceil", "trunc", "round", "fmod", "copysign", "nextafter", "ldexp"]
A = te.placeholder((te.var("n"),), "float64", "A")
B, Head = (te.placeholder(A.shape, "float64", name) for name in ("B", "Head"))


def partials(function, a, b):
    Y = te.compute(A.shape, lambda i: function(A[i], B[i]))
    a, b = np.float64(a), np.float64(b)
    return evaluate(te.gradient(Y, [A, B], Head), [A, B, Head], [a, b, np.ones_like(a)])


def test_every_function_has_a_rule_and_a_test():
    tested = {*FORMULAS, *PIECEWISE, "cast", "fma", "reinterpret"}
    assert {*semantics.MATH, "cast"} <= RULES.keys() <= tested


def test_bit_patterns_pass_no_gradient():
    def through_bits(a, b):
        return te.tir.reinterpret("float64", te.tir.reinterpret("int64", a)) * b

    by_a, by_b = partials(through_bits, [2, -3], [5, 7])
    assert (by_a.tolist(), by_b.tolist()) == ([0, 0], [2, -3])


def test_a_fused_multiply_add():
    by_a, by_b = partials(lambda a, b: te.fma(a, b, a), [2, -3], [5, 7])
    assert (by_a.tolist(), by_b.tolist()) == ([6, 8], [2, -3])


@pytest.mark.parametrize("name", FORMULAS)
def test_a_rule_is_what_sympy_derives(name):
    formula, b = FORMULAS[name], [0.7, -1.3, 2.1]
    is_positive = name in ("sqrt", "rsqrt", "power", "log", "log2", "log10")
    a = [1.1, 2, 30] if name == "acosh" else [0.2, 0.6 if is_positive else -0.6, 0.9]
    found = partials(lambda *args: make.apply(name, *args[: len(formula.free_symbols)]), a, b)
    for symbol, values in zip((x, y), found, strict=True):
        exact = [float(formula.diff(symbol).subs({x: p, y: q})) for p, q in zip(a, b, strict=True)]
        np.testing.assert_allclose(values, exact, 1e-12)


@pytest.mark.parametrize("name", PIECEWISE)
def test_a_piecewise_rule_is_what_differences_give(name):
    a, b, count = [3.3, -4.6, 0.2], [1.4, 2.2, -3.1], 1 if name in PIECEWISE[:4] else 2
    found = partials(lambda *args: make.apply(name, *args[:count]), a, b)
    for values, (p, q) in zip(found, [(1e-6, 0), (0, 1e-6)], strict=True):
        ends = [
            [
                semantics.MATH[name](*(u + s * p, v + s * q)[:count])
                for u, v in zip(a, b, strict=True)
            ]
            for s in (1, -1)
        ]
        np.testing.assert_allclose(values, np.subtract(*ends) / 2e-6, 1e-6, 1e-8)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b: te.abs(a), [0, 0]),
        (lambda a, b: te.max(a, 0), [0, 0]),
        (lambda a, b: te.max(a, b), [0.5, 0.5]),
        (lambda a, b: te.min(a, a), [1, 0]),
        (lambda a, b: te.power(a, b), [0, 0]),
        (lambda a, b: te.power(a, 2.0) + te.power(a, 1.0), [1, 0]),
        (lambda a, b: te.tir.hypot(a, b), [0, 0]),
        (lambda a, b: te.if_then_else(a > 0, te.log(a), b), [0, 1]),
        (lambda a, b: a.astype("int32").astype("float64") + b.astype("float16"), [0, 1]),
    ],
)
def test_the_corners_at_zero(function, expected):
    assert [each[0] for each in partials(function, [0], [0])] == expected
