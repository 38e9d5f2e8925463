"""The emulators run what they should, and faults that are planted in the compiler are caught."""

import numpy as np
import pytest

import te
from te.codegen.llvm.memory import Memory
from tests.cpus.harness import CPUS, Fault, emulating

pytestmark = pytest.mark.long


def mapped(target, function=lambda x: x * 2, dtype="float32"):
    A = te.placeholder((te.var("n"),), dtype, name="A")
    B = te.compute(A.shape, lambda i: function(A[i]), name="B")
    s = te.create_schedule(B.op)
    outer, lane = s[B].split(B.op.axis[0], 16)
    s[B].parallel(outer)
    s[B].vectorize(lane)
    return te.build(s, target=target)


@pytest.mark.parametrize("guest", CPUS, indirect=True)
def test_a_masked_tail_may_lie_beside_an_unmapped_page(guest, monkeypatch):
    kernel = mapped(guest.target, te.tan)  # which calls the C library
    for size, at_start in (0, False), (1, False), (1021, False), (1024, True), (21, True):
        monkeypatch.setattr(guest, "at_start", at_start)
        x = np.linspace(-1, 1, size, dtype="float32")
        np.testing.assert_allclose(kernel(x), np.tan(x), rtol=1e-6)


@pytest.mark.parametrize(
    "access, at_start, message",
    [("load", False, "SIGSEGV"), ("store", False, "SIGSEGV"), ("store", True, "canary")],
)
def test_a_dropped_mask_is_caught(guest, monkeypatch, access, at_start, message):
    right = getattr(Memory, access)
    with monkeypatch.context() as patch:
        patch.setattr(Memory, access, lambda *arguments: right(*arguments[:-1], None))
        faulty = mapped(guest.target)
    monkeypatch.setattr(guest, "at_start", at_start)
    x = np.arange(32, dtype="float32")
    with pytest.raises(Fault, match=message):
        faulty(x[:31])
    np.testing.assert_array_equal(faulty(x), x * 2)


def test_errata_excuse_only_kernels_with_their_instructions(guest):
    for dtype in "int32", "int64":
        x = np.arange(21, dtype=dtype)
        np.testing.assert_array_equal(mapped(guest.target, lambda x: -x >> x, dtype)(x), -x >> x)
        is_affected = dtype == "int64" and guest.emulator.architecture == "x86_64"
        assert bool(guest.errata_in(guest.called[-1])) == is_affected


def test_a_failed_check_raises_its_error(target):
    A, I = te.placeholder((5,), name="A"), te.placeholder((3,), "int32", name="I")
    kernel = te.build(te.create_schedule(te.compute((3,), lambda i: A[I[i]]).op), target=target)
    with pytest.raises(te.BoundsError, match="77"):
        kernel(np.ones(5, "float32"), np.int32([0, 77, 1]))


@pytest.mark.parametrize("newer, older", [("vnni", "avx512"), ("sve", "neon")])
def test_an_instruction_that_the_model_lacks_is_refused(newer, older, tmp_path):
    with emulating(CPUS[newer]._replace(model=CPUS[older].model), tmp_path) as guest:
        kernel = mapped(guest.target, te.popcount, "int32")
        with pytest.raises(Fault, match="SIGILL"):
            kernel(np.arange(21, dtype="int32"))
