"""Fits the float32 approximations of `te.codegen.llvm.math`.

    python tools/fit_math_coefficients.py > codegen/llvm/math/coefficients.py

Each fit minimizes the worst relative error by Lawson's method: least squares, repeated with more
weight where the error was large. Coefficients are rounded to float32 one at a time, and the rest
are fitted again to make up for it. After a change, check the real kernels, rounding errors and
all, with `python -m benchmarks.math_functions --exhaustive`.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import special  # type: ignore[import-untyped, unused-ignore]

Array = NDArray[np.float64]

POINTS = 2000
ITERATIONS = 400
LN2, LN10 = np.log(2), np.log(10)


def grid(low: float, high: float) -> Array:
    """Chebyshev points, which crowd at the ends as the peaks of the error do. None is zero."""
    angles = (np.arange(POINTS) + 0.5) * np.pi / POINTS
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


def main() -> None:
    above, below = error_function()
    tables = [
        ("EXP", "exp(r) = 1 + r P(r) for |r| <= ln(2) / 2", exponential(1, 5)),
        ("EXP2", "2**r = 1 + r P(r) for |r| <= 1 / 2", exponential(LN2, 6)),
        ("EXP10", "10**r = 1 + r P(r) for |r| <= log10(2) / 2", exponential(LN10, 6)),
        ("LOG", "log(1 + f) = f + f**2 P(f) for sqrt(1 / 2) <= 1 + f <= sqrt(2)", logarithm()),
        ("TANH", "tanh(r) = r + r**3 P(r**2) for |r| <= ln(2) / 4", hyperbolic_tangent()),
        ("SIN", "sin(r) = r + r**3 P(r**2) for |r| <= pi / 2 and a little beyond", sine()),
        ("ERF_ABOVE", "erf(x) / erfc(x) = (x + x**2 P(x)) / Q(x) for 0 <= x <= 4: P", above),
        ("ERF_BELOW", "and Q", below),
    ]
    print('"""Written by tools/fit_math_coefficients.py. The constant term of each comes first."""')
    for name, comment, coefficients in tables:
        print(f"\n# {comment}\n{name} = (")
        for coefficient in coefficients:
            print(f"    {coefficient:.9g},")
        print(")")


if __name__ == "__main__":
    main()
