"""cp.async, ldmatrix and mma.sync."""

import ml_dtypes
import numpy as np
import pytest

import te
from tests.emulator.launching import aligned, compiled, raises, zeros

# In the order of `types` in the kernel `products`.
OPERANDS = [
    ("float16", "float16"),
    ("int8", "int8"),
    ("uint8", "int8"),
    ("int8", "uint8"),
    ("uint8", "uint8"),
    (ml_dtypes.bfloat16, ml_dtypes.bfloat16),
    ("float32", "float32"),
]


def run_pipeline(depth, omitted=0, checked=True):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(-9, 9, (32, 64)), rng.integers(-9, 9, (depth, 16)), zeros((32, 16))
    operands = (aligned(matrix.astype("float16")) for matrix in (a, b))
    compiled("ampere", checked).pipelined(1, 64, *operands, c, depth, omitted, dynamic=3 * 1536)
    return c, a[:, :depth] @ b


def multiply(types, a, b, c):
    """`c + a @ b.T` by one instruction."""

    def deal(matrix):  # from [half of the rows][g][half of the row][t] to lanes
        parts = matrix.reshape(len(matrix) // 8, 8, 2, 4, -1)
        return aligned(parts.transpose(1, 3, 2, 0, 4).copy())

    sums = aligned(c.reshape(2, 8, 4, 2).transpose(1, 2, 0, 3).copy())
    compiled("ampere").products(1, 32, deal(a), deal(b), sums, types)
    return sums.transpose(2, 0, 1, 3).reshape(16, 8)


@pytest.mark.parametrize("depth", [3, 16, 53, 64])
def test_a_pipelined_product_with_a_partial_tile(checked, depth):
    np.testing.assert_array_equal(*run_pipeline(depth, checked=checked))


@pytest.mark.parametrize(
    ("omitted", "message"),
    [
        (1, "(by cp.async) still writes it. A commit, a wait or the barrier after it is missing"),
        (2, "(by cp.async) still writes it"),
        (3, "(by cp.async) "),
        (4, "(by cp.async) still writes it"),
        (5, "(by cp.async) still writes it"),
        (6, "which is misaligned: the address must be a multiple of 16 bytes"),
        (7, "waits at te_mma on line"),
    ],
)
def test_a_mistake_in_the_pipeline(omitted, message):
    with raises(te.DeviceError, message):
        run_pipeline(64, omitted)


def test_copies_stay_within_their_arrays():
    a, b, c = zeros((32, 64), "float16"), zeros((16, 16), "float16"), zeros((32, 16))
    with raises(te.BoundsError, "reads B[256:260], but B has 256 elements"):
        compiled("ampere").pipelined(1, 64, a, b, c, 17, 0, dynamic=3 * 1536)
    with raises(te.BoundsError, "(by cp.async) writes dynamic shared bytes[3072:3088]"):
        compiled("ampere").pipelined(1, 64, a, b, c, 16, 0, dynamic=2 * 1536)
    with raises(te.DeviceError, "calls te_copy_async at A[0], which is misaligned"):
        compiled("ampere").pipelined(1, 64, aligned(a, 8), b, c, 16, 0, dynamic=3 * 1536)


@pytest.mark.parametrize("types", range(len(OPERANDS)))
def test_each_type_of_product(types):
    rng = np.random.default_rng(0)
    a, b = (
        rng.integers(-128, 128, (rows, 32 // np.dtype(dtype).itemsize)).astype(dtype)
        for rows, dtype in zip((16, 8), OPERANDS[types], strict=True)
    )
    c = rng.integers(-99, 99, (16, 8)).astype("int32" if a.itemsize == 1 else "float32")
    expected = c + a.astype("float64") @ b.astype("float64").T
    np.testing.assert_array_equal(multiply(types, a, b, c), expected)


def test_special_halves_and_the_rounding_to_tf32():
    halves = [np.inf, -np.inf, np.nan, 6e-8, -3e-5, 6.2e-5, 65504, 0] * 2
    ulp = 2.0**-10
    floats = [1 + ulp / 2, -1 - ulp / 2, 1 + ulp / 2.01, np.inf, np.nan, 2 - ulp / 2, 3, 0] * 2
    rounded = [1 + ulp, -1 - ulp, 1, np.inf, np.nan, 2, 3, 0] * 2
    for types, values, expected in (0, halves, np.float16(halves)), (6, floats, rounded):
        a = np.zeros((16, 16 if types == 0 else 8), OPERANDS[types][0])
        a[:, 1] = values
        c = multiply(types, a, np.ones_like(a[:8]), np.zeros((16, 8), "float32"))
        np.testing.assert_array_equal(c[:, 5], np.float32(expected))


def test_shuffles_within_a_quad(checked):
    x = np.arange(64, dtype="float32").reshape(8, 2, 4)
    expected = x.copy()
    expected[:, 0] = x[:, 0].sum(axis=1, keepdims=True)
    compiled("ampere", checked).quads(1, 64, x)
    np.testing.assert_array_equal(x, expected)
