"""Accuracy and speed of the vectorized float32 math functions.

    python -m benchmarks.math_functions [--exhaustive] [--target TARGET] [name ...]

Errors are in units in the last place (ULP) of the true value, for which float64 stands in. They
are taken over a dense sample, or over all 2**32 inputs, which takes about a minute a function.
Times are nanoseconds an element, on one thread, with the data in the cache.
"""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special  # type: ignore[import-untyped, unused-ignore]

import te

Array = NDArray[Any]

REFERENCES: dict[str, Callable[..., Array]] = {
    "exp": np.exp,
    "exp2": np.exp2,
    "exp10": special.exp10,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "erf": special.erf,
    "sin": np.sin,
    "cos": np.cos,
}

BLOCK = 1 << 16
LANES = 16
REPEATS = 200


def ulp_errors(actual: Array, exact: Array) -> Array:
    """How far each result is from a float64, in ULP of the result's type.

    A wrong infinity, NaN or sign of zero is infinitely far.
    """
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        exponent = np.frexp(np.maximum(np.abs(exact), float(info.smallest_normal)))[1]
        errors = np.abs(actual - exact) / np.ldexp(1.0, exponent - 1 - info.nmant)
        rounded = exact.astype(actual.dtype)
    errors[np.isnan(errors) | ((exact == 0) & (np.signbit(actual) != np.signbit(exact)))] = np.inf
    errors[(np.isinf(actual) & (actual == rounded)) | (np.isnan(actual) & np.isnan(exact))] = 0
    return np.asarray(errors)


def every_float() -> Iterator[Array]:
    offsets = np.arange(BLOCK, dtype=np.uint32)
    for start in range(0, 1 << 32, BLOCK):
        yield (offsets + np.uint32(start)).view(np.float32)


def sample_floats(blocks: int) -> Iterator[Array]:
    """Inputs of every magnitude, of the usual ones, and near the zeros of sine and cosine."""
    random = np.random.default_rng(0)
    for block in range(blocks):
        yield random.integers(1 << 32, size=BLOCK, dtype=np.uint32).view(np.float32)
        yield random.uniform(-5, 5, BLOCK).astype(np.float32)
        yield random.uniform(-160, 160, BLOCK).astype(np.float32)
        yield ((block * BLOCK + np.arange(BLOCK)) * (np.pi / 2)).astype(np.float32)


def worst_error(
    kernel: Callable[[Array], Array], name: str, inputs: Iterable[Array]
) -> tuple[float, float]:
    """The largest error in ULP, never reported below 0.5, and an input that has it."""
    worst = (0.5, 0.0)
    for x in inputs:
        actual = kernel(x)
        with np.errstate(all="ignore"):
            exact = REFERENCES[name](x.astype(np.float64))
            # Most results are correctly rounded, and skipping them halves the time.
            differs = actual.view(np.uint32) != exact.astype(np.float32).view(np.uint32)
        suspects = np.flatnonzero(differs & ~(np.isnan(actual) & np.isnan(exact)))
        if suspects.size:
            errors = ulp_errors(actual[suspects], exact[suspects])
            worst = max(worst, (float(errors.max()), float(x[suspects[errors.argmax()]])))
    return worst


def build(name: str, target: str) -> Any:
    A = te.placeholder((BLOCK,), name="A")
    B = te.compute((BLOCK,), lambda i: getattr(te.tir, name)(A[i]), name="B")
    s = te.create_schedule(B.op)
    _, lane = s[B].split(B.op.axis[0], LANES)
    s[B].vectorize(lane)
    return te.build(s, [A, B], target=target)


def nanoseconds_per_element(kernel: Callable[[Array, Array], object], name: str) -> list[float]:
    """The best times of te, NumPy (or SciPy) and PyTorch, which take turns to share any noise."""
    import torch  # slow to import, and the tests use the rest of this module

    torch.set_num_threads(1)
    x = np.random.default_rng(0).uniform(0 if "log" in name else -5, 5, BLOCK).astype(np.float32)
    y = np.empty_like(x)
    in_torch = partial(torch.pow, 10) if name == "exp10" else getattr(torch, name)
    runs: list[Callable[[], object]] = [
        partial(kernel, x, y),
        partial(REFERENCES[name], x, out=y),
        partial(in_torch, torch.from_numpy(x), out=torch.from_numpy(y)),
    ]
    best = [np.inf] * len(runs)
    for _ in range(REPEATS):
        for position, run in enumerate(runs):
            start = time.perf_counter_ns()
            run()
            best[position] = min(best[position], (time.perf_counter_ns() - start) / BLOCK)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="name", help=" ".join(REFERENCES))
    parser.add_argument("--exhaustive", action="store_true", help="try every float32")
    parser.add_argument("--target", default="llvm", help='such as "llvm -mcpu=x86-64"')
    options = parser.parse_args()
    if unknown := set(options.names) - set(REFERENCES):
        parser.error(f"not a vectorized function: {', '.join(sorted(unknown))}")
    print(f"{'':8}{'worst ULP':>10}{'at':>17}{'te':>8}{'NumPy':>8}{'PyTorch':>8}")
    for name in options.names or REFERENCES:
        kernel = build(name, options.target)
        inputs = every_float() if options.exhaustive else sample_floats(64)
        error, where = worst_error(kernel, name, inputs)
        times = "".join(f"{each:8.2f}" for each in nanoseconds_per_element(kernel, name))
        print(f"{name:8}{error:10.2f}{where:17.9g}{times}", flush=True)


if __name__ == "__main__":
    main()
