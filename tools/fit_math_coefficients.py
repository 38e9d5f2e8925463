"""Fits the approximations of `te.codegen.llvm.math`.

    python tools/fit_math_coefficients.py > codegen/llvm/math/coefficients.py
    python tools/fit_math_coefficients.py float64 > codegen/llvm/math/float64/coefficients.py

Each fit minimizes the worst relative error by Lawson's method: least squares, repeated with more
weight where the error was large. Coefficients are rounded to their type one at a time, and the
rest are fitted again to make up for it. After a change, check the real kernels, rounding errors and
all, with `python -m benchmarks.math_functions`.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import mpmath as mp  # type: ignore[import-untyped, unused-ignore]
import numpy as np
from numpy.typing import NDArray
from scipy import special  # type: ignore[import-untyped, unused-ignore]

Array = NDArray[np.float64]
Table = tuple[str, str, Sequence[float] | Array]  # a name, a comment and the numbers

POINTS = 2000
ITERATIONS = 400
LN2, LN10 = np.log(2), np.log(10)


def grid(low: float, high: float, points: int = POINTS) -> Array:
    """Chebyshev points, which crowd at the ends as the peaks of the error do. None is zero."""
    angles = (np.arange(points) + 0.5) * np.pi / points
    return np.asarray(low + (high - low) * (1 - np.cos(angles)) / 2)


def powers(x: Array, exponents: range) -> Array:
    return np.stack([x**exponent for exponent in exponents], axis=1)


def minimax(basis: Array, target: Array, tolerance: Callable[[Array], Array]) -> Array:
    """Float32 coefficients `c` that minimize the worst |basis @ c - target| / tolerance(c)."""
    coefficients = np.zeros(basis.shape[1])
    weights = np.ones(len(target))
    for rounded in range(len(coefficients)):
        remainder = target - basis[:, :rounded] @ coefficients[:rounded]
        for _ in range(ITERATIONS):
            scale = np.sqrt(weights) / tolerance(coefficients)
            rows = basis[:, rounded:] * scale[:, None]
            norms = np.linalg.norm(rows, axis=0)
            coefficients[rounded:] = np.linalg.lstsq(rows / norms, remainder * scale)[0] / norms
            weights *= np.abs(basis @ coefficients - target) / tolerance(coefficients)
            weights = weights / weights.sum() + 1e-12
        coefficients[rounded] = np.float32(coefficients[rounded])
    return coefficients


def polynomial(x: Array, exact: Array, leading: Array | float, exponents: range) -> Array:
    """The terms to add to `leading` to approach `exact`."""
    return minimax(powers(x, exponents), exact - leading, lambda _: np.abs(exact))


def exponential(logarithm_of_base: float, degree: int) -> Array:
    reach = 0.5001 * LN2 / logarithm_of_base
    x = grid(-reach, reach)
    return polynomial(x, np.exp(x * logarithm_of_base), 1, range(1, degree + 1))


def logarithm() -> Array:
    x = grid(np.sqrt(0.5) - 1, np.sqrt(2) - 1)
    return polynomial(x, np.log1p(x), x, range(2, 10))


def hyperbolic_tangent() -> Array:
    x = grid(0, 0.2501 * LN2)
    return polynomial(x, np.tanh(x), x, range(3, 6, 2))


def sine() -> Array:
    x = grid(0, np.pi / 2 + 0.03)  # a large argument's half turns are counted only roughly
    return polynomial(x, np.sin(x), x, range(3, 10, 2))


def inverse_tangent() -> Array:
    x = grid(0, 1)
    return polynomial(x, np.arctan(x), x, range(3, 18, 2))


def error_function() -> tuple[Array, Array]:
    """erf / erfc as (x + x**2 P(x)) / Q(x), which is linear in P and Q once multiplied out."""
    x = grid(0, 4)
    erf, erfc = special.erf(x), special.erfc(x)
    above, below = powers(x, range(2, 10)), powers(x, range(6))
    count = above.shape[1]
    # The last stretch is held tighter, so that the result reaches 1 and never passes it.
    allowed = np.minimum(erf, 0.7) * np.where(x > 3.85, 0.1, 1)

    def tolerance(c: Array) -> Array:
        return np.asarray(allowed * np.maximum(x + above @ c[:count] + below @ c[count:], 0.5))

    basis = np.hstack([above * erfc[:, None], -below * erf[:, None]])
    coefficients = minimax(basis, -x * erfc, tolerance)
    return coefficients[:count], coefficients[count:]


def float32_tables() -> list[Table]:
    above, below = error_function()
    return [
        ("EXP", "exp(r) = 1 + r P(r) for |r| <= ln(2) / 2", exponential(1, 5)),
        ("EXP2", "2**r = 1 + r P(r) for |r| <= 1 / 2", exponential(LN2, 6)),
        ("EXP10", "10**r = 1 + r P(r) for |r| <= log10(2) / 2", exponential(LN10, 6)),
        ("LOG", "log(1 + f) = f + f**2 P(f) for sqrt(1 / 2) <= 1 + f <= sqrt(2)", logarithm()),
        ("TANH", "tanh(r) = r + r**3 P(r**2) for |r| <= ln(2) / 4", hyperbolic_tangent()),
        ("SIN", "sin(r) = r + r**3 P(r**2) for |r| <= pi / 2 and a little beyond", sine()),
        ("ATAN", "atan(r) = r + r**3 P(r**2) for |r| <= 1", inverse_tangent()),
        ("ERF_ABOVE", "erf(x) / erfc(x) = (x + x**2 P(x)) / Q(x) for 0 <= x <= 4: P", above),
        ("ERF_BELOW", "and Q", below),
    ]


def precise_polynomial(
    exact: Callable[[Any], Any],
    leading: Callable[[Any], Any],
    exponents: range,
    ends: tuple[float, float],
    tolerance: Callable[[Any], Any] | None = None,
) -> list[float]:
    """The float64 terms to add to `leading` to approach `exact`, relatively by default.

    mpmath makes the basis orthonormal and takes the bulk of the target away, which leaves a small
    and well-conditioned problem for Lawson's method.
    """
    points = [mp.mpf(x) for x in grid(*ends, POINTS // 5)]
    scale = np.array([1 / abs((tolerance or exact)(x)) for x in points])
    target = np.array([exact(x) - leading(x) for x in points]) * scale
    # From the highest power down, so that the first columns span what is still to be fitted.
    columns = [np.array(points) ** exponent * scale for exponent in reversed(exponents)]
    units: list[Any] = []
    for column in columns:
        for unit in units:
            column = column - unit * unit.dot(column)
        units.append(column / mp.sqrt(column.dot(column)))
    coefficients, weights = [], np.ones(len(points))
    while units:
        basis = np.stack(units, axis=1)
        bulk = target.dot(basis)
        rows, rest = basis.astype(float), (target - basis.dot(bulk)).astype(float)
        for _ in range(ITERATIONS // 4):
            root = np.sqrt(weights)
            correction = np.linalg.lstsq(rows * root[:, None], rest * root)[0]
            weights *= np.abs(rows @ correction - rest)
            weights = weights / weights.sum() + 1e-12
        unit, column = units.pop(), columns.pop()
        coefficients.append(float((bulk[-1] + correction[-1]) / unit.dot(column)))
        target = target - column * coefficients[-1]
    return coefficients


def parts(number: Any, *bits: int) -> list[float]:
    """Floats of so many bits, and then a whole one, whose sum approaches `number`."""
    found = []
    for count in (*bits, 53):
        with mp.workprec(count):
            found.append(float(+number))
        number -= found[-1]
    return found


def float64_tables() -> list[Table]:
    mp.mp.prec, fit = 256, precise_polynomial
    half, eighth, s = 0.5001 * LN2, 0.2501 * np.pi, 0.1716

    def atanh(x: Any) -> Any:
        return 2 * mp.atanh(x)

    def log_erfc(t: Any) -> Any:
        return mp.log(mp.erfc(1 + t))

    def log_erfc_tolerance(t: Any) -> Any:
        return 1 / (mp.erfc(1 + t) + 1e-15)  # the far end must still be near enough to reach 1

    return [
        ("LN2", "Each of these is the sum of two floats: ln(2)", parts(mp.ln2, 53)),
        ("LN10", "ln(10)", parts(mp.ln10, 53)),
        ("LOG2_E", "1 / ln(2)", parts(1 / mp.ln2, 53)),
        ("LOG10_E", "1 / ln(10)", parts(1 / mp.ln10, 53)),
        ("TWO_THIRDS", "2 / 3", parts(mp.mpf(2) / 3, 53)),
        ("LN2_PARTS", "ln(2), with a first part whose multiples are exact", parts(mp.ln2, 41)),
        ("LOG10_2_PARTS", "log10(2), likewise", parts(mp.log10(2), 41)),
        ("HALF_PI_PARTS", "pi / 2, with three such parts", parts(mp.pi / 2, 33, 33, 33)),
        ("EXP", "exp(r) = 1 + r + r**2 P(r) for |r| <= ln(2) / 2",
         fit(mp.exp, lambda r: 1 + r, range(2, 12), (-half, half))),
        ("LOG", "2 atanh(s) = 2 s + s**3 P(s**2) for |s| <= 3 - sqrt(8)",
         fit(atanh, lambda x: 2 * x, range(3, 16, 2), (0, s))),
        ("PRECISE_LOG", "2 atanh(s) = 2 s + 2 s**3 / 3 + s**5 P(s**2) for the same s",
         fit(atanh, lambda x: 2 * x + 2 * x**3 / 3, range(5, 20, 2), (0, s))),
        ("SIN", "sin(r) = r + r**3 P(r**2) for |r| <= pi / 4",
         fit(mp.sin, lambda r: r, range(3, 14, 2), (0, eighth))),
        ("COS", "cos(r) = 1 - r**2 / 2 + r**4 P(r**2) for |r| <= pi / 4",
         fit(mp.cos, lambda r: 1 - r * r / 2, range(4, 15, 2), (0, eighth))),
        ("ERF", "erf(x) = x + x P(x**2) for |x| <= 1",
         fit(mp.erf, lambda x: x, range(1, 24, 2), (0, 1))),
        ("LOG_ERFC", "erfc(1 + t) = exp(P(t)) for 0 <= t <= 5",
         fit(log_erfc, lambda _: 0, range(18), (0, 5), log_erfc_tolerance)),
    ]  # fmt: skip


def main() -> None:
    is_float64 = sys.argv[1:] == ["float64"]
    tables = float64_tables() if is_float64 else float32_tables()
    print('"""Written by tools/fit_math_coefficients.py. The constant term of each comes first."""')
    for name, comment, coefficients in tables:
        print(f"\n# {comment}\n{name} = (")
        for coefficient in coefficients:
            print(f"    {coefficient}," if is_float64 else f"    {coefficient:.9g},")
        print(")")


if __name__ == "__main__":
    main()
