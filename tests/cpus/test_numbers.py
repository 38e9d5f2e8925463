"""The numerical semantics, the 16-bit floats and the math functions, on other CPUs."""

import numpy as np
import pytest

import te
from benchmarks.math_functions import ulp_errors
from te.targets.hardware import Processor
from tests.codegen import test_half as half
from tests.codegen import test_math as math
from tests.codegen import test_semantics as semantics

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def ways(guest, target, monkeypatch):
    monkeypatch.setattr(semantics, "WAYS", {"scalar": [target], "vector": [target, 16]})
    if any(each.pattern == "vcvtps2ph" for each in guest.emulator.errata):
        monkeypatch.setattr(Processor, "converts_half", False)  # or it would excuse every cast


test_integers = semantics.test_integer_operators_wrap_and_never_trap
test_constant_divisors = semantics.test_division_and_shift_by_a_constant_match_those_by_data
test_bools = semantics.test_bool_operators_are_those_of_numpy
test_floats = semantics.test_float_operators_follow_ieee
test_float_constants = semantics.test_float_constants_allow_no_algebra
test_nextafter_and_ldexp = semantics.test_nextafter_and_ldexp_are_exact
test_casts = semantics.test_casts_round_once_and_saturate
test_16_bit_arithmetic = semantics.test_16_bit_floats_round_after_every_operation


@pytest.mark.parametrize("wide", ["float32", "float64"])
@pytest.mark.parametrize("dtype", half.HALVES)
def test_every_16_bit_float_is_converted(dtype, wide, target):
    checks = half.TestConversion()
    checks.test_widens_every_value(dtype, wide, 16, target)
    checks.test_rounds_once_to_even(dtype, wide, 16, target)
    checks.test_nan_stays_nan(dtype, wide, 16, target)


@pytest.mark.parametrize("dtype", math.DTYPES)
@pytest.mark.parametrize(
    "names", [list(math.UNARY), [x for x in math.BINARY if x != "ldexp"]], ids=["unary", "binary"]
)
def test_math_functions(names, dtype, target):
    operands = [x[:-1] for x in math.operands_for(names[0], dtype)]
    cases = {name: getattr(te.tir, name) for name in names}
    results = (semantics.compiled(cases, operands, target, lanes) for lanes in (None, 16))
    for name, scalar, vector in zip(names, *results, strict=True):
        math.assert_identical(vector, scalar)
        with np.errstate(all="ignore"):
            if name in math.EXACT:
                math.assert_identical(vector, math.FUNCTIONS[name](*operands))
            else:
                exact = math.FUNCTIONS[name](*(x.astype("float64") for x in operands))
                assert ulp_errors(vector, exact).max() <= 4, name
