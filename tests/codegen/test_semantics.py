"""Every operator and cast on edge values.

Constant folding, the interpreter, scalar code, vector code and CUDA must each give the reference
value.
"""

import itertools
import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import te
from tests.support import guarded

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
# The target and the lanes. tests/cpus runs these tests with other ones.
WAYS = {"interpreter": ["interpret"], "scalar": ["llvm"], "vector": ["llvm", 8], "CUDA": ["cuda"]}

pytestmark = pytest.mark.usefixtures("cuda_target")


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        special = [math.nan, math.inf, -math.inf, info.max, info.smallest_subnormal, 1 + info.eps]
        return np.array([0.0, -0.0, 1, -0.5, 2.5, -3.5, 0.1, *map(float, special)], dtype)
    info = np.iinfo(dtype)
    negative = [-1, -2, -7, info.min] if info.min else [info.max // 2 + 1, info.max - 1]
    return np.array([0, 1, 2, 7, info.bits - 1, info.bits, info.max, *negative], dtype)


def all_pairs(left, right):
    return np.repeat(left, len(right)), np.tile(right, len(left))


def folded(cases, arrays):
    columns = [[te.const(x.item(), array.dtype) for x in array] for array in arrays]
    for function in cases.values():
        constants = list(map(function, *columns))
        yield np.array([constant.value for constant in constants], constants[0].dtype)


def compiled(cases, arrays, target, lanes=None):
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    outputs = te.compute(
        arrays[0].shape, lambda i: [f(*(x[i] for x in inputs)) for f in cases.values()]
    )
    s = te.create_schedule(outputs[0].op)
    if lanes:
        assert len(arrays[0]) % lanes, "there must be a tail"
        s[outputs[0]].vectorize(s[outputs[0]].split(outputs[0].op.axis[0], lanes)[1])
    return te.build(s, [*inputs, *outputs], target)(*map(guarded, arrays))


def differences(actual, expected, zero_sign_matters):
    if expected.dtype.name not in FLOATS:
        return np.flatnonzero(actual != expected)
    a, b = actual.astype("float64"), expected.astype("float64")
    equal = (a == b) & ((np.signbit(a) == np.signbit(b)) | (not zero_sign_matters))
    return np.flatnonzero(~(equal | (np.isnan(a) & np.isnan(b))))


def check_every_way(table, *arrays, fold=True):
    """`table` maps a name to the operator on expressions and its reference on arrays."""
    if len(arrays[0]) % 8 == 0:
        arrays = [np.append(array, array[-1:]) for array in arrays]
    cases = {name: pair[0] for name, pair in table.items()}
    ways = {way: compiled(cases, arrays, *how) for way, how in WAYS.items()}
    if fold:
        ways["folding"] = list(folded(cases, arrays))
    wrong = []
    for position, (name, (_, reference)) in enumerate(table.items()):
        with np.errstate(all="ignore"):
            expected = reference(*arrays)
        for way, results in ways.items():
            actual = results[position]
            assert actual.dtype == expected.dtype, f"{name} by {way}"
            for n in differences(actual, expected, name not in ("min", "max"))[:2]:
                operands = [array[n].item() for array in arrays]
                wrong.append(f"{name}{operands} is {actual[n]} by {way}, not {expected[n]}")
    assert not wrong, "\n".join(wrong)


def exactly(function):
    """A reference that computes on Python's integers and then wraps."""

    def reference(*arrays):
        values = [function(*items) for items in zip(*(x.tolist() for x in arrays), strict=True)]
        return np.array([value % 2**64 for value in values], "uint64").astype(arrays[0].dtype)

    return reference


def alike(**functions):
    return {name: (function, function) for name, function in functions.items()}


def toward_zero(a, b):
    return math.trunc(Fraction(a, b)) if b else 0


DIVISIONS = {
    "floordiv": (operator.floordiv, operator.floordiv),
    "floormod": (operator.mod, operator.mod),
    "truncdiv": (te.truncdiv, exactly(toward_zero)),
    "truncmod": (te.truncmod, np.fmod),
    "ceildiv": (te.tir.ceildiv, exactly(lambda a, b: math.ceil(Fraction(a, b)) if b else 0)),
}
SHIFTS = alike(lshift=operator.lshift, rshift=operator.rshift)
BITWISE = alike(bit_and=operator.and_, bit_or=operator.or_, bit_xor=operator.xor)
ORDERED = {
    **alike(add=operator.add, mul=operator.mul, **COMPARISONS),
    "min": (te.min, np.minimum),
    "max": (te.max, np.maximum),
    "select": (lambda a, b: te.if_then_else(a < b, a, b), lambda a, b: np.where(a < b, a, b)),
}


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators_wrap_and_never_trap(dtype):
    bits = np.iinfo(dtype).bits
    ones = exactly(lambda a: (a % 2**bits).bit_count())
    zeros = exactly(lambda a: bits - (a % 2**bits).bit_length())
    table = {
        **ORDERED,
        **DIVISIONS,
        **SHIFTS,
        **BITWISE,
        **alike(sub=operator.sub, neg=lambda a, _: -a, invert=lambda a, _: ~a),
        "abs": (lambda a, _: te.abs(a), lambda a, _: np.abs(a)),
        "popcount": (lambda a, _: te.popcount(a), lambda a, _: ones(a)),
        "clz": (lambda a, _: te.tir.clz(a), lambda a, _: zeros(a)),
    }
    check_every_way(table, *all_pairs(edges(dtype), edges(dtype)))


def with_constant(pair, number, dtype, on_the_left):
    order = -1 if on_the_left else 1
    return (
        lambda x: pair[0](*[x, te.const(number, dtype)][::order]),
        lambda x: pair[1](*[x, np.full_like(x, number)][::order]),
    )


@pytest.mark.sweep(cases=3)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_division_and_shift_by_a_constant_match_those_by_data(dtype):
    info = np.iinfo(dtype)
    numbers = [0, 1, 3, 64, *([-1, -4, info.min] if info.min else [info.max // 2 + 1, info.max])]
    table = {
        f"{name} by {number}": with_constant(pair, number, dtype, False)
        for (name, pair), number in itertools.product((DIVISIONS | SHIFTS).items(), numbers)
    }
    check_every_way(table, edges(dtype))


def test_bool_operators_are_those_of_numpy():
    table = {
        **ORDERED,
        **BITWISE,
        **alike(invert=lambda a, _: ~a),
        "all": (te.all, np.logical_and),
        "any": (te.any, np.logical_or),
    }
    check_every_way(table, *(np.tile(x, 3) for x in all_pairs(edges("bool"), edges("bool"))))


def of_first(function, reference):
    return (lambda a, _: function(a), lambda a, _: reference(a))


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators_follow_ieee(dtype):
    names = ["floor", "ceil", "trunc", "sqrt", "abs", "isnan", "isinf", "isfinite"]
    table = {
        **ORDERED,
        **alike(sub=operator.sub, div=operator.truediv, neg=lambda a, _: -a),
        **{name: of_first(getattr(te, name), getattr(np, name)) for name in names},
        "round": of_first(te.round, np.rint),
        "nearbyint": of_first(te.nearbyint, np.rint),
        "fmod": (te.fmod, np.fmod),
        "copysign": (te.tir.copysign, np.copysign),
    }
    check_every_way(table, *all_pairs(edges(dtype), edges(dtype)))


@pytest.mark.sweep(cases=2)
@pytest.mark.parametrize("dtype", FLOATS)
def test_float_constants_allow_no_algebra(dtype):
    pairs = alike(add=operator.add, sub=operator.sub, mul=operator.mul, div=operator.truediv)
    pairs["lt"] = ORDERED["lt"]
    numbers = [0.0, -0.0, 1.0, -1.0, 3.0, math.inf, math.nan]
    table = {
        f"{name} {number} {left}": with_constant(pair, number, dtype, left)
        for (name, pair), number, left in itertools.product(pairs.items(), numbers, [False, True])
    }
    for name, number, left in itertools.product(["min", "max"], numbers[2:], [False, True]):
        table[f"{name} {number} {left}"] = with_constant(ORDERED[name], number, dtype, left)
    check_every_way(table, edges(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_nextafter_and_ldexp_are_exact(dtype):
    def neighbour(a, b):
        return np.where(a == b, b, np.nextafter(a, b))

    def scaling(n):
        return of_first(
            lambda x: te.tir.ldexp(x, n), lambda x: np.ldexp(x.astype("float64"), n).astype(dtype)
        )

    table = {f"ldexp {n}": scaling(n) for n in (0, 3, -1, -140, 140, 2000, -2000)}
    table["nextafter"] = (te.tir.nextafter, neighbour)
    check_every_way(table, *all_pairs(edges(dtype), edges(dtype)), fold=False)


def nearest_float(number, dtype):
    """Rounds once, ties to even, in exact arithmetic."""
    if number == 0 or not math.isfinite(number):
        return float(number)
    info, exact = ml_dtypes.finfo(dtype), abs(Fraction(number))
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    rounded = round(exact / step) * step
    return math.copysign(rounded if rounded <= float(info.max) else math.inf, number)


def truncated(number, dtype):
    """A float saturates at the ends of int32, or of int64 if int32 cannot hold the result."""
    through = np.iinfo("int64" if dtype in ("uint32", "int64", "uint64") else "int32")
    high = max(through.max, np.iinfo(dtype).max)
    return 0 if math.isnan(number) else int(max(through.min, min(number, high)))


def converted(array, dtype):
    if dtype in FLOATS:
        return np.array([nearest_float(x, dtype) for x in array.tolist()], dtype)
    if dtype == "bool" or array.dtype.name not in FLOATS:
        return array.astype(dtype)
    return np.array([truncated(x, dtype) % 2**64 for x in array.tolist()], "uint64").astype(dtype)


def hard_to_convert(dtype):
    """Ends of ranges, and values just off a tie, which two roundings in a row get wrong."""
    if dtype == "bool":
        return np.array([True, False] * 5)
    ties = [(1 << top) + (1 << top - digits) for top in (30, 62) for digits in (8, 11, 24)]
    whole = [255, 256, 257, 2049, 65519, 65520, 2**31 - 1, 2**31, 2**32, 2**63, 2**64 - 1]
    whole += [tie + off for tie in ties for off in (-1, 0, 1)]
    whole += [-number for number in whole]
    if dtype in INTEGERS:
        return np.array(
            [x for x in whole if np.iinfo(dtype).min <= x <= np.iinfo(dtype).max], dtype
        )
    near = [1 + 2.0**-digits + off for digits in (8, 11, 24) for off in (-(2.0**-40), 0, 2.0**-40)]
    with np.errstate(all="ignore"):
        return np.array([*map(float, whole), *near, 0.99, -0.99, 2.0**-25, 1e-40]).astype(dtype)


@pytest.mark.parametrize("source", DTYPES)
def test_casts_round_once_and_saturate(source):
    table = {
        dtype: (lambda x, dtype=dtype: x.astype(dtype), lambda x, dtype=dtype: converted(x, dtype))
        for dtype in DTYPES
    }
    check_every_way(table, np.concatenate([edges(source), hard_to_convert(source)]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_floats_round_after_every_operation(dtype):
    table = alike(absorbed=lambda a, b: (a + b) - b, product=lambda a, b: a * b + a)
    values = np.random.default_rng(0).normal(0, 30, (2, 61)).astype(dtype)
    check_every_way(table, *values)


@pytest.mark.parametrize(
    "target, lanes", [*itertools.product(["llvm", "interpret"], [None, 8]), ("cuda", None)]
)
def test_operators_on_axes_are_those_of_python_integers(target, lanes):
    def by_zero(function):
        return lambda a, b: function(a, b) if b else 0

    pairs = [(f, f) for f in (operator.add, operator.mul, operator.and_, operator.or_)]
    pairs += [(f, f) for f in (operator.xor, *COMPARISONS.values())]
    pairs += [(f, by_zero(f)) for f in (operator.floordiv, operator.mod)]
    pairs += [(te.truncdiv, toward_zero), (te.truncmod, by_zero(math.fmod))]
    pairs += [(te.tir.ceildiv, by_zero(lambda a, b: -(-a // b))), (te.min, min), (te.max, max)]
    pairs += [(f, f) for f in (lambda a, b: a << abs(b), lambda a, b: a >> abs(b))]
    pairs += [(f, f) for f in (lambda a, b: ~a + -b, lambda a, b: (a * 2**33 + b) // 2**33)]
    for number in (-4, -3, -1, 0, 1, 3, 4):
        for function, reference in pairs[11:16]:
            pairs.append(
                (
                    lambda a, b, f=function, n=number: f(2 * a + b, n),
                    lambda a, b, f=reference, n=number: f(2 * a + b, n),
                )
            )
    outputs = te.compute((7, 19), lambda i, j: [f(j - 9, i - 3) for f, _ in pairs])
    s = te.create_schedule(outputs[0].op)
    if lanes:
        s[outputs[0]].vectorize(s[outputs[0]].split(outputs[0].op.axis[1], lanes)[1])
    for position, actual in enumerate(te.build(s, target=target)()):
        expected = [[pairs[position][1](a, b) for a in range(-9, 10)] for b in range(-3, 4)]
        np.testing.assert_array_equal(actual, expected, str(outputs[0].op.body[position]))
