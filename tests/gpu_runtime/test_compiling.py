"""PTX, machine code and resources, which need nvcc and no GPU."""

import subprocess

import pytest

import te
from te.runtime.gpu import nvcc
from te.runtime.gpu.functions import Function, SharedBuffer
from tests.gpu_runtime import programs


def test_the_source_needs_no_tools(monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: None)
    add = programs.add("cuda -arch=sm_80")
    sources = {add.get_source(form) for form in ("", "cuda", "cu")}
    assert sources == {add.imported_modules[0].get_source()} == {add._program.source}
    with pytest.raises(te.ArgumentError, match="not 'll'"):
        add.get_source("ll")
    with pytest.raises(te.DeviceError, match=r"nvcc is not on the PATH.*TE_CUDA_EMULATE=1"):
        add.get_source("ptx")


@pytest.mark.usefixtures("needs_nvcc")
class TestWithNvcc:
    def test_ptx_is_for_the_targets_architecture(self):
        assert ".target sm_90" in programs.add("cuda -arch=sm_90").get_source("ptx")
        assert ".target sm_80" in programs.add("cuda -emulate").get_source("ptx")

    def test_resources_of_each_function(self):
        arguments = programs.reads("A", 0), programs.writes("B", 1), programs.SIZE
        tile = SharedBuffer("tile", "tile", "float32", 128)
        sharing = Function("sharing", "B", arguments, (tile,))
        spilling = Function("spilling", "B", arguments)
        bodies = {
            sharing: """__shared__ float tile[32];
              tile[threadIdx.x] = A[threadIdx.x]; __syncthreads(); B[threadIdx.x] = tile[n];""",
            spilling: """float x[300];
              _Pragma("unroll") for (int i = 0; i < 300; i++) x[i] = ((volatile float*)A)[i];
              _Pragma("unroll") for (int i = 0; i < 300; i++) ((volatile float*)B)[i] = x[i];""",
        }
        steps = programs.over(sharing, shared_bytes=1000), programs.over(spilling, 1, 1, programs.N)
        parameters = programs.vector("A", "input"), programs.vector("B", "output")
        first, second = programs.make("cuda -arch=sm_80", parameters, bodies, steps).resources
        assert 0 < first.registers < second.registers <= 255
        assert repr(first) == (
            f"<sharing: {first.registers} registers, 1128 shared bytes, 0 spill bytes, "
            "0 stack bytes>"
        )
        assert (second.name, second.shared_bytes) == ("spilling", 0)
        assert min(second.spill_bytes, second.stack_bytes) >= 4 * (300 - 255)

    def test_code_and_report_are_cached_together(self, monkeypatch):
        first = programs.add("cuda -arch=sm_80")
        expected = first._cubin(), first.resources
        assert expected[0].startswith(b"\x7fELF")
        assert first._cubin("sm_75") != expected[0]
        monkeypatch.delattr(subprocess, "run")
        second = programs.add("cuda -arch=sm_80")
        assert (second._cubin(), second.resources) == expected

    def test_a_failure_has_nvccs_message(self):
        with pytest.raises(te.DeviceError, match=r"(?s)compile f for sm_80.*out of cheese"):
            programs.add("cuda -arch=sm_80", head="#error out of cheese\n")._cubin()
        with pytest.raises(te.DeviceError, match=r"(?s)compile f for sm_11.*sm_11"):
            programs.add("cuda -arch=sm_11")._cubin()
        with pytest.raises(te.DeviceError, match="needs sm_80 or later, but it is being compiled"):
            programs.add("cuda -arch=sm_75", least_arch=80)._cubin()
