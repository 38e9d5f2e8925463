"""The dot-product instructions of other CPUs."""

import pytest

from tests.codegen.integer_products import check_blocks, check_product

pytestmark = [
    pytest.mark.long,
    pytest.mark.parametrize(
        "guest", ["avx512", "vnni", "neon", "dotprod", "i8mm"], indirect=True, scope="module"
    ),
]


@pytest.mark.parametrize("terms", [None, 8])
@pytest.mark.parametrize(
    "data, weights, span",
    [
        ("uint8", "int8", None),
        ("uint8", "int8", (-128, 127)),
        ("uint8", "int8", (-64, 64)),
        ("int8", "int8", (-127, 127)),
        ("int8", "uint8", (0, 255)),
        ("uint8", "uint8", (0, 255)),
        ("int8", "uint4", (0, 15)),
    ],
)
def test_a_product(target, data, weights, span, terms):
    check_product(target, data, weights, span, terms=terms)


@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_blocks(target, dtype):
    check_blocks(target, dtype, "int8")
