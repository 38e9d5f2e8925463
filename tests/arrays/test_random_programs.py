import numpy as np
import pytest

import te
from tests.arrays.programs import Program

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check(seed, target):
    program = Program(seed)
    function = te.jit(lambda *inputs: program(*inputs), target=target)
    # The later calls have symbolic sizes.
    for grown in (0, 0, 0), (2, 2, 0), (1, 3, 0), (0, 1, 1):
        inputs = program.inputs(np.add(program.sizes, grown)) if any(grown) else program.first
        if (expected := program.expected(inputs)) is None:
            continue
        for n, (found, wanted) in enumerate(zip(function(*inputs), expected, strict=True)):
            tolerance = {"float16": 2e-3, "float32": 2e-6}.get(wanted.dtype.name, 1e-14)
            where = f"step {n} on {[x.shape for x in inputs]} of\n{program}"
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), where
            np.testing.assert_allclose(
                found * 1.0, wanted * 1.0, tolerance, tolerance, err_msg=where
            )


@pytest.mark.parametrize("seed", range(12))
def test_a_random_program_agrees_with_numpy(seed):
    check(seed, "interpret" if seed % 6 else "llvm")


@pytest.mark.long
@pytest.mark.parametrize("seed", range(12, 1000))
def test_many_random_programs_agree_with_numpy(seed):
    check(seed, "interpret" if seed % 4 else "llvm")
