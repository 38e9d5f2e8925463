"""What nvcc makes of the kernels that the emulator's tests run."""

import re

import pytest

from te.codegen.cuda.support import preamble
from te.runtime.gpu import nvcc
from tests.emulator.launching import source_of

needs_nvcc = pytest.mark.skipif(nvcc.find() is None, reason="nvcc is not installed")


@needs_nvcc
@pytest.mark.parametrize(
    ("name", "arch"), [("ampere", "sm_75"), ("ampere", "sm_80"), ("hopper", "sm_90a")]
)
def test_operands_stay_in_registers_and_ptxas_has_no_remarks(name, arch):
    report = nvcc.compile_source(name, source_of(name), arch, "cubin").report
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}
    assert not re.search(r"C75\d\d|warning", report)


def test_a_source_has_only_the_functions_that_it_calls():
    text = preamble("half a; te_mma(); te_wgmma<half, 8, 0, 1>(); te_wgmma<half, 8, 0, 1>();")
    names = re.findall(r"(?:void|unsigned) (te_\w+)", text)
    assert names == ["te_word", "te_wgmma", "te_mma", "te_wgmma"]
    assert "bfloat16" not in text
    assert not preamble("int a;")
