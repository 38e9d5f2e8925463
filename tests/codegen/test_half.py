"""Conversions to and from float16 and bfloat16 in the LLVM back end."""

import platform
import re
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from numpy.typing import NDArray

import te

Array = NDArray[Any]

IS_X86 = platform.machine() == "x86_64"
TARGETS = ["llvm", "llvm -mcpu=x86-64"] if IS_X86 else ["llvm"]  # the second lacks F16C
HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
SIGN = 0x8000


@cache
def converter(source: str, result: str, lanes: int, target: str) -> Any:
    n = te.var("n")
    A = te.placeholder((n,), dtype=source, name="A")
    B = te.compute((n,), lambda i: A[i].astype(result), name="B")
    s = te.create_schedule(B.op)
    if lanes > 1:
        _, lane = s[B].split(B.op.axis[0], lanes)
        s[B].vectorize(lane)
    return te.build(s, [A, B], target=target)


def convert(x: Array, result: str, lanes: int, target: str) -> Array:
    y = np.empty(x.shape, HALVES.get(result, result))
    converter(x.dtype.name, result, lanes, target)(x, y)
    return y


def rounding_cases(half: str, wide: str) -> tuple[Array, Array]:
    """Every value, every tie and both neighbours of each tie, with the bits that they round to.

    They are derived here because ml_dtypes rounds a float64 twice on its way to bfloat16.
    """
    infinity = int(np.array(np.inf, HALVES[half]).view(np.uint16))
    below = np.arange(infinity, dtype=np.uint16)
    values = below.view(HALVES[half]).astype(np.float64)
    gaps = np.diff(values)
    ties = (values + np.append(gaps, gaps[-1]) / 2).astype(wide)
    limits = np.finfo(np.dtype(wide))
    extremes = np.array([limits.smallest_subnormal, limits.max, np.inf], wide)
    cases = [
        (values.astype(wide), below),
        (np.nextafter(ties, -ties), below),
        (ties, below + below % 2),
        (np.nextafter(ties, limits.max), below + 1),
        (extremes, np.array([0, infinity, infinity], np.uint16)),
    ]
    x, bits = (np.concatenate(column) for column in zip(*cases, strict=True))
    return np.concatenate([x, -x]), np.concatenate([bits, bits | SIGN])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("lanes", [1, 3, 16])
@pytest.mark.parametrize("wide", ["float32", "float64"])
@pytest.mark.parametrize("half", HALVES)
class TestConversion:
    def test_widens_every_value(self, half: str, wide: str, lanes: int, target: str) -> None:
        x = np.arange(1 << 16, dtype=np.uint16).view(HALVES[half])
        with np.errstate(invalid="ignore"):
            expected = x.astype(wide)
        actual = convert(x, wide, lanes, target)
        np.testing.assert_array_equal(actual, expected)
        np.testing.assert_array_equal(np.signbit(actual[[0, SIGN]]), [False, True])

    def test_rounds_once_to_even(self, half: str, wide: str, lanes: int, target: str) -> None:
        x, bits = rounding_cases(half, wide)
        np.testing.assert_array_equal(convert(x, half, lanes, target).view(np.uint16), bits)

    def test_nan_stays_nan(self, half: str, wide: str, lanes: int, target: str) -> None:
        # Dropping the smallest payload leaves infinity, and rounding the largest carries out.
        unsigned = f"u{np.dtype(wide).itemsize}"
        smallest = np.array([np.inf, -np.inf], wide).view(unsigned) + 1
        largest = np.array([np.iinfo(unsigned).max, np.iinfo(unsigned).max >> 1], unsigned)
        x = np.tile(np.concatenate([smallest, largest]), 8).view(wide)
        assert np.isnan(convert(x, half, lanes, target).astype(np.float32)).all()

    def test_needs_no_compiler_helper(self, half: str, wide: str, lanes: int, target: str) -> None:
        for source, result in [(half, wide), (wide, half)]:
            assembly = converter(source, result, lanes, target).get_source("asm")
            assert not re.findall(r"__(?:trunc|extend|gnu_)\w+", assembly)


@pytest.mark.skipif(not IS_X86, reason="reads x86 assembly")
def test_float16_uses_the_hardware_where_there_is_some() -> None:
    target = "llvm -mcpu=haswell"
    assert "vcvtps2ph" in converter("float32", "float16", 16, target).get_source("asm")
    assert "vcvtph2ps" in converter("float16", "float32", 16, target).get_source("asm")
