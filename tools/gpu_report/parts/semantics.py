"""The table of numerical semantics in docs/language.md, at the edges of each dtype."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import te
from tests.cuda import kernels
from tools.gpu_report.findings import Check

# A formula in te, and the same on arrays.
Rules = Mapping[str, tuple[Callable[..., Any], Callable[..., Any]]]
FLOATS = "float16", "bfloat16", "float32", "float64"


def compare(rules: Rules, *inputs: Any, ulps: int = 0) -> str:
    """Runs all the rules in one kernel, and names each that differs."""
    tensors = [te.placeholder(x.shape, x.dtype.name) for x in inputs]
    outputs = te.compute(
        inputs[0].shape, lambda i: [ours(*(x[i] for x in tensors)) for ours, _ in rules.values()]
    )
    kernel = te.build(te.create_schedule(outputs[0].op), [*tensors, *outputs], target="cuda")
    complaints = []
    for (name, (_, reference)), found in zip(rules.items(), kernel(*inputs), strict=True):
        with np.errstate(all="ignore"):
            expected = np.asarray(reference(*inputs)).astype(found.dtype)
            wrong = np.flatnonzero(~_agree(found, expected, ulps))
        if wrong.size:
            at = wrong[0]
            operands = ", ".join(repr(x[at].item()) for x in inputs)
            complaints.append(
                f"{name} of {operands} is {found[at].item()!r}, expected {expected[at].item()!r} "
                f"({wrong.size} of {found.size} differ)"
            )
    assert not complaints, "\n".join(complaints)
    return f"{len(rules)} formulas, {len(rules) * inputs[0].size} values"


def _agree(found: Any, expected: Any, ulps: int) -> Any:
    """Bit for bit, or within `ulps`. Any NaN is as good as another."""
    bits = f"u{found.itemsize}"
    same = found.view(bits) == expected.view(bits)
    if found.dtype.name not in FLOATS:
        return same
    x, y, about = found.astype("float64"), expected.astype("float64"), ml_dtypes.finfo(found.dtype)
    step = np.maximum(abs(y) * float(about.eps), float(about.smallest_subnormal))
    return same | (np.isnan(x) & np.isnan(y)) | (np.isfinite(y) & (abs(x - y) < ulps * step))


def _pairs(values: Sequence[Any], dtype: str) -> Any:
    return np.array(list(itertools.product(values, values)), dtype).T.copy()


def _both(formula: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return formula, formula


def _exactly(formula: Callable[..., int], dtype: str) -> Callable[..., Any]:
    """A formula on Python's numbers, whose result wraps into an integer dtype."""

    def reference(*arrays: Any) -> Any:
        results = itertools.starmap(formula, zip(*(x.tolist() for x in arrays), strict=True))
        return np.array([x % 2**64 for x in results], "uint64").astype(dtype)

    return reference


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def integers(dtype: str) -> str:
    about = np.iinfo(dtype)
    width = about.bits
    edges = [about.min, about.max, -width, -7, -1, 0, 1, 2, 7, 100, width - 1, width, width + 1]
    formulas = {
        "+": _both(lambda a, b: a + b),
        "-": _both(lambda a, b: a - b),
        "*": _both(lambda a, b: a * b),
        "//": (lambda a, b: a // b, lambda a, b: a // b if b else 0),
        "%": (lambda a, b: a % b, lambda a, b: a % b if b else 0),
        "truncdiv": (te.truncdiv, _truncated),
        "truncmod": (te.truncmod, lambda a, b: a - b * _truncated(a, b) if b else 0),
        "abs": (lambda a, _: te.abs(a), lambda a, _: abs(a)),
        "<<": (lambda a, b: a << b, lambda a, b: a << b if 0 <= b < width else 0),
        ">>": (lambda a, b: a >> b, lambda a, b: a >> (b if 0 <= b < width else width)),
        # An optimizer that assumes no overflow makes this `b > 0`.
        "a + b > a": (
            lambda a, b: a + b > a,
            lambda a, b: (a + b - about.min) % 2**width + about.min > a,
        ),
    }
    rules = {name: (ours, _exactly(exact, dtype)) for name, (ours, exact) in formulas.items()}
    return compare(rules, *_pairs([x for x in edges if x >= about.min], dtype))


def floats(dtype: str) -> str:
    about = ml_dtypes.finfo(dtype)
    sizes = [0.0, 0.5, 1.0, 1.5, 2.5, math.inf, about.max, about.tiny, about.smallest_subnormal]
    edges = _pairs([math.nan, *(sign * float(x) for x in sizes for sign in (1, -1))], dtype)
    ordinary = np.random.default_rng(0).normal(0, 4, (2, 2000)).astype(dtype)
    rules = {
        "+": _both(lambda a, b: a + b),
        "-": _both(lambda a, b: a - b),
        "*": _both(lambda a, b: a * b),
        "/": _both(lambda a, b: a / b),
        "a - a": _both(lambda a, _: a - a),
        "a * 0": _both(lambda a, _: a * 0),
        "(a + b) - b": _both(lambda a, b: (a + b) - b),
        "<": _both(lambda a, b: a < b),
        "!=": _both(lambda a, b: a != b),
        "sqrt": (lambda a, _: te.sqrt(a), lambda a, _: np.sqrt(a)),
        "round": (lambda a, _: te.round(a), lambda a, _: np.rint(a)),
        "floor": (lambda a, _: te.floor(a), lambda a, _: np.floor(a)),
        # Adding zero hides the sign of a zero, which is unspecified.
        "max": (lambda a, b: te.max(a, b) + 0, lambda a, b: np.maximum(a, b) + 0),
        "min": (lambda a, b: te.min(a, b) + 0, lambda a, b: np.minimum(a, b) + 0),
    }
    return compare(rules, *np.concatenate([edges, ordinary], axis=1))


def rounded_apart(dtype: str) -> str:
    """In a kernel of its own, since a product that has other uses may not get fused."""
    a, b, c, d = np.random.default_rng(0).normal(0, 4, (4, 2000)).astype(dtype)
    rules = {
        "a * b + a": _both(lambda a, b, c, d: a * b + a),
        "c - c * d": _both(lambda a, b, c, d: c - c * d),
    }
    return compare(rules, a, b, c, d)


def _saturated(value: float, dtype: str) -> int:
    about = np.iinfo("int32" if np.dtype(dtype).itemsize < 4 or dtype == "int32" else "int64")
    most = 2**64 - 1 if dtype == "uint64" else about.max
    return 0 if math.isnan(value) else int(max(about.min, min(most, value)))


def _cast(dtype: str) -> Callable[..., Any]:
    return lambda x: x.astype(dtype)


def casts_of_floats(dtype: str) -> str:
    sizes = [0.0, 0.9, 1.5, 200.7, 4e4, 65520.0, 2.0**31, 3e9, 5e9, 2.0**63, 1e19, 1e30, math.inf]
    sizes += [1e-7, 1e-40, *(1 + k * 2.0**-bits for k in (1, 3) for bits in (8, 11, 24))]
    with np.errstate(over="ignore"):
        values = np.array([math.nan, *sizes, *(-x for x in sizes)]).astype(dtype)
    rules = {f"cast to {to}": _both(_cast(to)) for to in (*FLOATS, "bool")}
    for to in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)):
        rules[f"cast to {to}"] = _cast(to), _exactly(partial(_saturated, dtype=to), to)
    return compare(rules, values)


def rounded_once() -> str:
    """Each operand is just above a tie, and would fall on it by way of a wider float."""

    def rule(operand: int, dtype: str, result: float) -> tuple[Callable[..., Any], ...]:
        return lambda *x: x[operand].astype(dtype), lambda *_: [result]

    operands = [
        np.float64([1 + 2**-11 + 2**-40]),
        np.float64([1 + 2**-8 + 2**-40]),
        np.int32([2**30 + 2**22 + 1]),
        np.int64([2**62 + 2**54 + 1]),
        np.int64([2**62 + 2**38 + 1]),
    ]
    rules: Any = {
        "float64 to float16": rule(0, "float16", 1 + 2**-10),
        "float64 to bfloat16": rule(1, "bfloat16", 1 + 2**-7),
        "int32 to bfloat16": rule(2, "bfloat16", 2.0**30 + 2**23),
        "int64 to bfloat16": rule(3, "bfloat16", 2.0**62 + 2**55),
        "int64 to float32": rule(4, "float32", 2.0**62 + 2**39),
    }
    return compare(rules, *operands)


def functions(dtype: str) -> str:
    """Only their last places may differ. CUDA's stated bounds for these are at most 4 ulps."""
    references = {name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "tan", "tanh")}
    references["erf"] = np.vectorize(math.erf)
    references["rsqrt"] = lambda x: 1 / np.sqrt(x)
    references["sigmoid"] = lambda x: 1 / (1 + np.exp(-x))
    rules = {
        name: (getattr(te, name), lambda x, f=f: f(x.astype("float64")))
        for name, f in references.items()
    }
    values = [math.nan, math.inf, -math.inf, 0, *np.random.default_rng(0).uniform(-9, 9, 1000)]
    return compare(rules, np.array(values).astype(dtype), ulps=2 if "16" in dtype else 8)


def wide_indices() -> None:
    n = te.var("n")
    Y = te.compute((n,), lambda i: (i * n * n // 7).astype("int64"))
    found = np.empty(5000, "int64")
    te.build(te.create_schedule(Y.op), [Y], target="cuda")(found)
    np.testing.assert_array_equal(found, np.arange(5000) * 5000**2 // 7)


def read_out_of_range() -> None:
    case = kernels.gather()
    kernel, (table, indices) = case.check(), case.inputs
    with np.testing.assert_raises_regex(te.BoundsError, r"A\[77\]"):
        kernel(table, np.where(np.arange(70) == 41, 77, indices).astype("int32"))
    case.check(kernel)


CHECKS: dict[str, Check] = {
    **{f"{x} arithmetic": partial(integers, x) for x in ("int8", "int32", "uint32", "int64")},
    **{f"{x} arithmetic": partial(floats, x) for x in FLOATS},
    **{f"{x} products and sums round apart": partial(rounded_apart, x) for x in FLOATS[:2]},
    **{f"casts of {x}": partial(casts_of_floats, x) for x in FLOATS},
    "casts round once": rounded_once,
    **{f"{x} functions": partial(functions, x) for x in FLOATS},
    "indices beyond 32 bits": wide_indices,
    "a read out of range": read_out_of_range,
}
