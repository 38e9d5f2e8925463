"""What nvcc makes of automatic schedules."""

import re

import pytest

import te
import topi
from te.runtime.gpu import nvcc
from tests.auto import gpu_operators as operators
from tests.auto.gpu_checks import build
from tests.auto.gpu_operators import placeholder, product
from tests.cuda.test_nvcc import GLOBAL_LOAD, compile_strictly, machine_code, work_during_the_fetch

pytestmark = pytest.mark.skipif(nvcc.find() is None, reason="nvcc is not installed")


def compiled(output, folder):
    kernel = build(output, "cuda -arch=sm_80")
    for resources in kernel.resources:
        assert resources.spill_bytes == resources.stack_bytes == 0
    return machine_code(kernel, "sm_80", folder)


@pytest.mark.parametrize("dtype, work, count", [("float32", "FFMA", 256), ("float16", "HMMA", 8)])
def test_a_gemm_has_no_spills_wide_loads_and_overlaps_its_fetch(dtype, work, count, tmp_path):
    A, B = (placeholder(4096, 4096, dtype=dtype) for _ in range(2))
    code = compiled(product(A, B, dtype="float32"), tmp_path)
    loads = re.findall(rf"(?:{GLOBAL_LOAD}|\bLDS\b(?! RZ))\S*", code)  # into RZ, it only orders
    assert loads and all(".128" in load for load in loads)
    assert work_during_the_fetch(code, work) >= count


def half(*shape, dtype="float16"):
    return placeholder(*shape, dtype=dtype)


ON_TENSOR_CORES = {
    "square": lambda: topi.matmul(half(4096, 4096), half(4096, 4096)),
    "odd": lambda: topi.matmul(half(2047, 2049), half(2049, 2051)),
    "symbolic": lambda: topi.matmul(half(te.var("m"), 4096), half(4096, 4096)),
    "all symbolic": lambda: topi.matmul(half(te.var("m"), k := te.var("k")), half(k, te.var("n"))),
    "layer": lambda: topi.nn.relu(
        topi.nn.dense(*(half(*x, dtype="bfloat16") for x in [(8192, 1024), (4096, 1024), (4096,)]))
    ),
    "skinny": lambda: topi.nn.dense(half(16, 8192), half(1024, 8192)),
    "int8": lambda: topi.nn.dense(
        *[half(4096, 4096, dtype="int8") for _ in "ab"], out_dtype="int32"
    ),
    "nhwc": lambda: topi.nn.conv2d_nhwc(half(32, 28, 28, 128), half(3, 3, 128, 128), 1, 1, 1),
    "nchw": lambda: topi.nn.conv2d_nchw(half(32, 256, 14, 14), half(256, 256, 3, 3), 1, 1, 1),
}


@pytest.mark.sweep(cases=2)
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("name", ON_TENSOR_CORES)
def test_tensor_cores_have_no_spills_and_no_message_from_ptxas(name, arch, tmp_path):
    kernel = build(ON_TENSOR_CORES[name](), f"cuda -arch={arch}")
    assert {(x.spill_bytes, x.stack_bytes) for x in kernel.resources} == {(0, 0)}
    compile_strictly(kernel, tmp_path, arch)
    code = machine_code(kernel, arch, tmp_path)
    by_groups = arch == "sm_90a" and name != "skinny"
    assert ("IMMA" if name == "int8" else "HGMMA" if by_groups else "HMMA") in code
    assert "LDGSTS" in code or "UTMALDG" in code


def test_partial_tiles_have_no_tests_among_their_arithmetic(tmp_path):
    code = compiled(product(placeholder(2039, 1024), placeholder(1024, 2053)), tmp_path)
    arithmetic = code[code.index("FFMA") : code.rindex("FFMA")]
    assert arithmetic.count("FFMA") > 20 * arithmetic.count("ISETP")


def test_a_min_plus_product_takes_two_instructions_for_a_term(tmp_path):
    code = compiled(operators.min_plus(placeholder(2048, 64), placeholder(64, 2048)), tmp_path)
    assert code.count("FMNMX.NAN") == code.count("FADD") >= 256 and "FSETP" not in code


def test_a_convolution_is_mostly_multiply_adds(tmp_path):
    C = operators.convolution(placeholder(32, 128, 32, 32), placeholder(128, 128, 3, 3), padding=1)
    code = compiled(C, tmp_path)
    assert code.count("FFMA") > 4 * code.count("LDS")


def test_a_softmax_moves_16_bytes_at_a_time(tmp_path):
    code = compiled(operators.softmax(placeholder(4096, 4096)), tmp_path)
    accesses = re.findall(r"\b(?:LDG|STG)\S*", code)
    assert accesses and all(".128" in access for access in accesses)


def test_the_totals_of_a_long_product_take_no_registers():
    n, m, k = map(te.var, "nmk")
    C = topi.matmul(te.placeholder((n, k)), te.placeholder((k, m)))
    (resources,) = te.auto_build(C, "cuda -arch=sm_90").resources
    assert resources.registers <= 160 and resources.spill_bytes == 0
