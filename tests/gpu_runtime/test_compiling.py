"""PTX, machine code and resources, which need nvcc and no GPU."""

import subprocess

import pytest

import te
from te.runtime.gpu import nvcc
from tests.gpu_runtime import programs
from tests.support import cubin


def test_the_source_needs_no_tools(monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: None)
    add = programs.add("cuda -arch=sm_80")
    sources = {add.get_source(form) for form in ("", "cuda", "cu")}
    assert sources == {add.imported_modules[0].get_source()} == {add.program.device.source}
    with pytest.raises(te.ArgumentError, match="not 'sass'"):
        add.get_source("sass")
    assert "launch('add', n0, A, B, C, grid=((n0 + 31) // 32, 1, 1)" in add.get_source("host")
    with pytest.raises(te.DeviceError, match=r"nvcc is not on the PATH.*TE_CUDA_EMULATE=1"):
        add.get_source("ptx")


@pytest.mark.usefixtures("needs_nvcc")
class TestWithNvcc:
    def test_ptx_is_for_the_targets_architecture(self):
        assert ".target sm_90" in programs.add("cuda -arch=sm_90").get_source("ptx")
        assert ".target sm_80" in programs.add("cuda -emulate").get_source("ptx")

    def test_resources_of_each_function(self):
        m = programs.Maker()
        operands = {"A": m.array("A", "input")}, {"B": m.array("B", "output")}
        sharing = """__shared__ float tile[32];
          tile[threadIdx.x] = A[threadIdx.x]; __syncthreads(); B[threadIdx.x] = tile[n];"""
        spilling = """float x[300];
          _Pragma("unroll") for (int i = 0; i < 300; i++) x[i] = ((volatile float*)A)[i];
          _Pragma("unroll") for (int i = 0; i < 300; i++) ((volatile float*)B)[i] = x[i];"""
        body = m.launch("sharing", sharing, *operands), m.launch("spilling", spilling, *operands)
        m.functions[0] = m.functions[0]._replace(dynamic_shared_bytes=1000)
        first, second = m.kernel("cuda -arch=sm_80", body).resources
        assert 0 < first.registers < second.registers <= 255
        assert repr(first) == (
            f"<sharing: {first.registers} registers, 1128 shared bytes, 0 spill bytes, "
            "0 stack bytes>"
        )
        assert (second.name, second.shared_bytes) == ("spilling", 0)
        assert min(second.spill_bytes, second.stack_bytes) >= 4 * (300 - 255)

    def test_code_and_report_are_cached_together(self, monkeypatch):
        first = programs.add("cuda -arch=sm_80")
        expected = cubin(first), first.resources
        assert expected[0].startswith(b"\x7fELF")
        assert cubin(first, "sm_75") != expected[0]
        monkeypatch.delattr(subprocess, "run")
        second = programs.add("cuda -arch=sm_80")
        assert (cubin(second), second.resources) == expected

    def test_a_failure_has_nvccs_message(self):
        with pytest.raises(te.DeviceError, match=r"(?s)compile f for sm_80.*out of cheese"):
            cubin(programs.add("cuda -arch=sm_80", head="#error out of cheese\n"))
        with pytest.raises(te.DeviceError, match=r"(?s)compile f for sm_11.*sm_11"):
            cubin(programs.add("cuda -arch=sm_11"))
        with pytest.raises(te.DeviceError, match="needs sm_80 or later, but it is being compiled"):
            cubin(programs.add("cuda -arch=sm_75", least_arch=80))
