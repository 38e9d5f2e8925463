"""Exported AArch64 libraries, with their own threads, in C programs under qemu-user."""

import pytest

import te
from tests.cpus.emulators import Qemu
from tests.cpus.harness import require
from tests.export import kernels
from tests.export.kernels import compile_program, run

pytestmark = pytest.mark.long

QEMU = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"


def program_for(target, folder):
    require(Qemu)
    kernel = kernels.matmul(target)
    assert "fmla" in kernel.get_source("asm")
    kernel.export_library(library := folder / "matmul.so")
    return compile_program("matmul.c", folder, library, compiler="aarch64-linux-gnu-gcc")


def test_a_neon_matmul(tmp_path):
    program = program_for("llvm -mtriple=aarch64-linux-gnu", tmp_path)
    said = run(*QEMU, "-cpu", "cortex-a53", program, TE_NUM_THREADS="3")
    assert said == "parent: status 0, 0 wrong, 2 new threads"
    with pytest.raises(te.DeviceError, match="built for aarch64-linux-gnu"):
        te.load_module(tmp_path / "matmul.so")


def test_the_features_of_the_cpu_are_checked(tmp_path):
    program = program_for("llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n2", tmp_path)
    assert "status 0, 0 wrong" in run(*QEMU, "-cpu", "max", program)
    assert "status -1" in run(*QEMU, "-cpu", "cortex-a53", program)
