"""The generated source under the real compiler, and the machine code that comes of it."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

import te
from benchmarks import gpu_schedules
from te.codegen.cuda import names
from te.ir import make, semantics
from te.runtime.gpu import nvcc
from tests.cuda.kernels import FEATURES, HOPPER_FEATURES

pytestmark = pytest.mark.skipif(nvcc.find() is None, reason="nvcc is not installed")
ARCHES = ["sm_75", "sm_80", "sm_90"]
GLOBAL_LOAD = r"\bLDG(?:STS)?\b"


def compile_strictly(kernel, folder, arch):
    """With every warning an error."""
    (source := folder / "kernel.cu").write_text(kernel.get_source())
    command = [nvcc.find(), "-cubin", f"-arch={arch}", "-Werror=all-warnings", "-Xptxas=-v", source]
    result = subprocess.run([*command, "-o", folder / arch], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert not re.search(r"C75\d\d", result.stdout + result.stderr)  # ptxas has serialized a wgmma


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("feature", FEATURES)
def test_each_feature_compiles_with_no_warning(feature, arch, tmp_path):
    if arch == "sm_75" and feature in ("8-bit fragments", "tfloat32 fragments"):
        with pytest.raises(te.Error, match="sm_80"):
            FEATURES[feature]().build(f"cuda -arch={arch}")
    else:
        compile_strictly(FEATURES[feature]().build(), tmp_path, arch)


@pytest.mark.sweep(cases=2)
@pytest.mark.parametrize("feature", HOPPER_FEATURES)
def test_each_feature_of_hopper_compiles_with_no_warning(feature, tmp_path):
    compile_strictly(HOPPER_FEATURES[feature]().build(), tmp_path, "sm_90a")


def test_every_operator_and_cast_compiles(tmp_path):
    shared = ["add", "sub", "mul", "min", "max", "lt", "le", "eq", "ne", "neg", "abs"]
    integer = ["floordiv", "floormod", "truncdiv", "truncmod", "bit_and", "bit_or", "bit_xor"]
    integer += ["bit_not", "shift_left", "shift_right", "popcount", "clz"]
    binary = ["power", "fmod", "atan2", "hypot", "copysign", "nextafter", "ldexp"]
    unary = {"neg", "bit_not", "popcount", "clz", *semantics.MATH} - {*binary}
    outputs = []
    for dtype in te.dtypes.ALL:
        A, B = te.placeholder((4,), dtype), te.placeholder((4,), dtype)
        ops = shared + (["div", *semantics.MATH] if te.dtypes.is_float(dtype) else integer)

        def body(i, A=A, B=B, ops=ops, dtype=dtype):
            values = [make.apply(op, *[A[i], B[i]][: 1 if op in unary else 2]) for op in ops]
            ends = [te.min_value(dtype), te.max_value(dtype), te.const(1, dtype)]
            return values + [A[i].astype(other) for other in te.dtypes.ALL] + ends

        outputs.append(te.compute((4,), body)[0])
    compile_strictly(te.build(te.create_schedule(outputs), target="cuda"), tmp_path, "sm_75")


def test_no_name_is_left_as_a_macro_of_the_headers(tmp_path):
    (source := tmp_path / "headers.cu").write_text("#include <cuda_bf16.h>\n#include <mma.h>\n")
    listing = subprocess.check_output([nvcc.find(), "-E", "-Xcompiler", "-dM", source], text=True)
    macros = set(re.findall(r"^#define (\w+)(?![\w(])", listing, re.M))
    assert len(macros) > 1000
    assert not macros & set(map(names.identifier, macros))


def test_awkward_names_compile(tmp_path):
    words = ["float", "threadIdx", "NULL", "2", "", "a b", "a_b", "é\n\\", "expf", "te_max", "half"]
    inputs = [te.placeholder((te.var(word),), "float16", word) for word in words]
    C = te.compute((1,), lambda i: te.exp(te.max(*(x[i] for x in inputs))), "int\\")
    compile_strictly(te.build(te.create_schedule(C.op), target="cuda"), tmp_path, "sm_80")


def disassemble(cubin):
    tool = next(Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/nvdisasm"), None)
    if tool is None:
        pytest.skip("nvdisasm is not installed: pip install nvidia-cuda-nvdisasm")
    return subprocess.check_output([tool, "--print-code", cubin], text=True)


def machine_code(kernel, arch, folder):
    (cubin := folder / "kernel.cubin").write_bytes(kernel.program.device.compiled(arch).data)
    return disassemble(cubin)


def work_during_the_fetch(code, work):
    """In the main loop, between the last load of the next tiles and what waits for them."""
    after_the_loads = re.split(GLOBAL_LOAD, code[: code.rindex(work)])[-1]
    return re.split(r"\b(?:STS|DEPBAR)", after_the_loads)[0].count(work)


@pytest.mark.sweep(cases=1)
@pytest.mark.parametrize("arch", ARCHES)
def test_ptxas_fuses_no_multiply_with_an_add(arch, tmp_path):
    """The emulator cannot show this, so the machine code is compared with that of -fmad=false."""
    outputs = []
    for dtype in te.dtypes.FLOATS:
        A, B = te.placeholder((61,), dtype), te.placeholder((61,), dtype)
        outputs.append(te.compute((61,), lambda i, A=A, B=B: (A[i] * B[i] + A[i]) * B[i] - A[i]))
    source = te.build(te.create_schedule(outputs), target="cuda").get_source()
    plain = re.sub(r"__h(add|sub|mul)_rn", r"__h\1", source)

    def listing(text, *flags):
        (path := tmp_path / "kernel.cu").write_text(text)
        command = [nvcc.find(), "-cubin", f"-arch={arch}", *flags, path, "-o", tmp_path / "cubin"]
        subprocess.run(command, check=True)
        return re.findall(r"/\*\w{4}\*/(.*);", disassemble(tmp_path / "cubin"))

    assert listing(source) == listing(source, "-fmad=false") != listing(plain)


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize(
    "schedule, work", [(gpu_schedules.sgemm, "FFMA"), (gpu_schedules.tensor_core_gemm, "HMMA")]
)
def test_a_gemm_has_no_spills_wide_loads_and_overlaps_its_fetch(schedule, work, arch, tmp_path):
    kernel = te.build(*schedule(4096, 4096, 4096), target=f"cuda -arch={arch}")
    (resources,) = kernel.resources
    assert resources.spill_bytes == resources.stack_bytes == 0
    assert 64 < resources.registers < 256 and resources.shared_bytes > 16 << 10

    code = machine_code(kernel, arch, tmp_path)
    loads = re.findall(GLOBAL_LOAD + r"\S*", code)
    assert loads and all(".128" in load for load in loads)
    assert ("LDGSTS" in code) == (arch != "sm_75")
    assert work_during_the_fetch(code, work) >= (256 if work == "FFMA" else 8)
