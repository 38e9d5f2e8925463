"""CUDA kernels carry their program, their source and their device code."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import te
from te.runtime.gpu import nvcc
from tests.export import kernels
from tests.export.kernels import LOOKED_UP, ROWS, TABLE, WEIGHTS, run
from tests.support import description


@pytest.fixture
def no_nvcc(monkeypatch):
    return lambda: monkeypatch.setattr(nvcc, "find", lambda: None)


def test_a_library_carries_everything(cuda_target, tmp_path, no_nvcc):
    kernel = kernels.lookup(cuda_target)
    kernel.export_library(tmp_path / "x.so")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["x.h", "x.so"]
    no_nvcc()
    loaded = te.load_module(tmp_path / "x.so")
    assert type(loaded) is type(kernel) and description(loaded) == description(kernel)
    assert loaded.get_source("ptx") == kernel.get_source("ptx")
    assert loaded.resources == kernel.resources
    assert_array_equal(loaded(te.nd.array(TABLE, te.cuda()), ROWS, 0.5).numpy(), LOOKED_UP)
    with pytest.raises(te.BoundsError, match="77"):
        loaded(TABLE, np.array([77], "int32"), 0.5)


def test_the_classic_flow(cuda_target, tmp_path):
    kernel = kernels.lookup(cuda_target)
    kernel.save(tmp_path / "x.o")
    run("cc", "-shared", "-Wl,--gc-sections", "x.o", "-o", "x.so", cwd=tmp_path)
    host = te.load_module(tmp_path / "x.so")
    for name in "x.ptx", "x.cubin", "x.cu":
        kernel.imported_modules[0].save(tmp_path / name)
        host.import_module(te.load_module(tmp_path / name))
    assert_array_equal(host(TABLE, ROWS, 0.5), LOOKED_UP)
    assert te.load_module(tmp_path / "x.ptx").get_source() == kernel.get_source("ptx")

    (tmp_path / "x.ptx").write_text(kernel.get_source("ptx").replace("mul.rn.f32", "add.rn.f32"))
    with pytest.raises(te.Error, match=r"x\.ptx is not the device code"):
        host.import_module(te.load_module(tmp_path / "x.ptx"))
    with pytest.raises(te.ArgumentError, match="import_module takes device code"):
        host.import_module(kernel)
    with pytest.raises(te.ArgumentError, match=r"imported_modules\[0\]\.save"):
        kernel.save(tmp_path / "x.ptx")


def test_only_an_emulated_kernel_is_stored_without_nvcc(tmp_path, no_nvcc, monkeypatch):
    no_nvcc()
    monkeypatch.delenv("TE_CUDA_EMULATE", raising=False)
    with pytest.raises(te.DeviceError, match="nvcc is not on the PATH"):
        kernels.add(1, "cuda -arch=sm_80").save(tmp_path / "x.o")
    kernel = kernels.running_sum("cuda -emulate")
    kernel.save(tmp_path / "x.o")
    assert description(te.load_module(tmp_path / "x.o")) == description(kernel)


def test_shared_memory_is_described_again(tmp_path, no_nvcc):
    no_nvcc()
    A = te.placeholder((4,), name="A")
    B = te.compute((4,), lambda i: A[3 - i], name="B")
    s = te.create_schedule(B.op)
    block, thread = s[B].split(B.op.axis[0], 4)
    s[B].bind(block, te.thread_axis("blockIdx.x"))
    s[B].bind(thread, te.thread_axis("threadIdx.x"))
    s[s.cache_read(A, "shared", [B])].compute_at(s[B], block)
    (kernel := te.build(s, target="cuda -emulate")).save(tmp_path / "x.o")
    loaded = te.load_module(tmp_path / "x.o")
    assert description(loaded) == description(kernel) and loaded.program.device.functions[0].shared
    assert_array_equal(loaded(WEIGHTS), WEIGHTS[::-1])


@pytest.mark.no_gpu
def test_a_c_program_links_a_library_that_looks_for_the_driver_at_its_first_call(tmp_path):
    kernels.lookup("cuda -emulate").export_library(tmp_path / "lookup.so")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "lookup.h"
        int main(void) {
            te_argument arguments[4] = {{0, 0}, {0, 0}, {0, 0}, {0, 0}};
            te_cuda_options options = {0, 0, 0, {0, 0, 0, 0}};
            int32_t status = te_lookup_run(arguments, &options);
            puts(te_lookup_error(status));
            return status != TE_DRIVER_ERROR || te_lookup_run(NULL, NULL) != TE_INVALID_CALL;
        }
    """)
    program = kernels.compile_program(tmp_path / "main.c", tmp_path, tmp_path / "lookup.so")
    assert run("env", "CUDA_VISIBLE_DEVICES=", program).startswith("The CUDA driver is missing")
