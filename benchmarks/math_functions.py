"""Accuracy and speed of the vectorized math functions.

    python -m benchmarks.math_functions [--exhaustive | --float64] [--target TARGET] [name ...]

Errors are in units in the last place (ULP) of the true value, for which the next wider type
stands in: float64, or a long double. They are taken over a dense sample, or over all 2**32 inputs
of float32, which takes about a minute a function.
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
_OF_FLOAT32 = {"asin": np.arcsin, "acos": np.arccos, "atan": np.arctan}


def _long_erf(x: Array) -> Array:
    """By a series of positive terms, since SciPy has none for long doubles."""
    x = np.clip(x, -7, 7)
    total, twice_square = np.ones_like(x), 2 * x * x
    for odd in range(301, 1, -2):
        total = 1 + total * twice_square / odd
    return np.asarray(x * total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1))))


# For float64, which has a vectorized power too.
LONG_REFERENCES: dict[str, Callable[..., Array]] = REFERENCES | {
    "exp10": partial(np.power, np.longdouble(10)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": _long_erf,
    "power": np.power,
}
REFERENCES |= _OF_FLOAT32
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > np.finfo(np.float64).nmant

BLOCK = 1 << 16
LANES = 16
REPEATS = 200


def ulp_errors(actual: Array, exact: Array) -> Array:
    """How far each result is from a wider float, in ULP of the result's type.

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


def sample_doubles(name: str, count: int) -> list[Array]:
    """The operands: of every magnitude, and dense where each function changes its method."""
    random = np.random.default_rng(0)
    every = random.integers(1 << 64, size=count, dtype=np.uint64).view(np.float64)
    small = random.normal(size=count) * 2 ** random.uniform(-60, 0, count)
    subnormal = np.ldexp(random.normal(size=count), random.integers(-1074, -1020, count))
    turns = np.rint(2 ** random.uniform(0, 21, count)) * (np.pi / 2)
    ranges = [random.uniform(-end, end, count) for end in (1.5, 7, 45, 330, 1100)]
    x = np.concatenate([every, small, 1 + small, subnormal, turns, *ranges])
    if name != "power":
        return [x]
    with np.errstate(all="ignore"):
        reach = random.choice([1, 30, 750], len(x)) * random.uniform(-1, 1, len(x))
        y = reach / np.log(np.abs(x))
    return [x, np.where(x < 0, np.rint(y), y)]


def worst_double_error(kernel: Callable[..., Array], name: str, count: int) -> tuple[float, float]:
    """The largest error in ULP, and a first operand that has it."""
    operands = sample_doubles(name, count)
    with np.errstate(all="ignore"):
        exact = LONG_REFERENCES[name](*(x.astype(np.longdouble) for x in operands))
    errors = ulp_errors(kernel(*operands), exact)
    return float(errors.max()), float(operands[0][errors.argmax()])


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


def build(name: str, dtype: str, target: str) -> Any:
    n = te.var("n")
    inputs = [te.placeholder((n,), dtype, x) for x in ("AB" if name == "power" else "A")]
    C = te.compute((n,), lambda i: getattr(te.tir, name)(*(x[i] for x in inputs)), name="C")
    s = te.create_schedule(C.op)
    _, lane = s[C].split(C.op.axis[0], LANES * 4 // np.dtype(dtype).itemsize)
    s[C].vectorize(lane)
    return te.build(s, [*inputs, C], target=target)


def nanoseconds_per_element(kernel: Callable[..., object], name: str, dtype: str) -> list[float]:
    """The best times of te, NumPy (or SciPy) and PyTorch, which take turns to share any noise."""
    import torch  # slow to import, and the tests use the rest of this module

    torch.set_num_threads(1)
    lows = [0, -5] if name == "power" else [0] if "log" in name else [-5]
    random = np.random.default_rng(0)
    scale = 0.2 if name in ("asin", "acos") else 1
    operands = [(random.uniform(low, 5, BLOCK) * scale).astype(dtype) for low in lows]
    y = np.empty(BLOCK, dtype)
    special_names = {"exp10": partial(torch.pow, 10), "power": torch.pow}
    in_torch: Any = special_names.get(name) or getattr(torch, name)
    runs: list[Callable[[], object]] = [
        partial(kernel, *operands, y),
        partial(REFERENCES.get(name, np.power), *operands, out=y),
        partial(in_torch, *map(torch.from_numpy, operands), out=torch.from_numpy(y)),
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
    parser.add_argument(
        "names", nargs="*", metavar="name", help=" ".join(REFERENCES | LONG_REFERENCES)
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--exhaustive", action="store_true", help="try every float32")
    which.add_argument("--float64", action="store_true", help="in place of float32")
    parser.add_argument("--target", default="llvm", help='such as "llvm -mcpu=x86-64"')
    options = parser.parse_args()
    dtype, known = ("float64", LONG_REFERENCES) if options.float64 else ("float32", REFERENCES)
    if options.float64 and not HAS_LONG_DOUBLE:
        parser.error("--float64 needs a long double that is wider than a double")
    if unknown := set(options.names) - set(known):
        parser.error(f"not a vectorized function: {', '.join(sorted(unknown))}")
    print(f"{'':8}{'worst ULP':>10}{'at':>17}{'te':>8}{'NumPy':>8}{'PyTorch':>8}")
    for name in options.names or known:
        kernel = build(name, dtype, options.target)
        if options.float64:
            error, where = worst_double_error(kernel, name, BLOCK)
        else:
            inputs = every_float() if options.exhaustive else sample_floats(64)
            error, where = worst_error(kernel, name, inputs)
        times = "".join(f"{each:8.2f}" for each in nanoseconds_per_element(kernel, name, dtype))
        print(f"{name:8}{error:10.2f}{where:17.9g}{times}", flush=True)


if __name__ == "__main__":
    main()
