"""Targets that do not exist, and kernels for another CPU."""

import platform

import numpy as np
import pytest

import te
from tests.schedule.checks import chain


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("lvm", "no target 'lvm'. The targets are llvm"),
        ("", "such as \"llvm\", got ''"),
        (0, 'such as "llvm", got 0'),
        (["llvm"], 'such as "llvm"'),
        ("llvm -mcpu", "takes -mcpu=..."),
        ("llvm -O3", "got '-O3'"),
        ("llvm -arch=sm_80", "got '-arch=sm_80'"),
        ("interpret -mcpu=core-avx2", "takes no options"),
        ("llvm -mcpu=pentium-9", "'pentium-9' is not a recognized processor"),
        ("llvm -mattr=+avx9", "'+avx9' is not a recognized feature"),
        ("llvm -mtriple=riscv64-linux-gnu", "x86_64 and aarch64, not for riscv64"),
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=core-avx2", "not a recognized processor"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64 -mattr=-sse2", "SSE2"),
    ],
)
def test_bad_target_is_refused_quietly(target, message, capfd):
    with pytest.raises(te.DefinitionError) as caught:
        te.build(chain(3)[0], target=target)
    assert message in str(caught.value)
    assert capfd.readouterr().err == ""


def test_kernel_for_another_architecture_builds_but_does_not_run():
    other = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    kernel = te.build(chain(3)[0], target=f"llvm -mtriple={other}-linux-gnu")
    with pytest.raises(te.DeviceError, match=other):
        kernel(np.zeros(3, "int32"))


def test_unknown_kind_of_source_lists_the_known():
    with pytest.raises(te.Error, match='"ll" or "asm"'):
        te.build(chain(3)[0]).get_source("ptx")
