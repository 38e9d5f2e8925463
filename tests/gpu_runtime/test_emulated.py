"""What holds for emulated devices alone, and for machines without a GPU."""

import numpy as np
import pytest

import te
from tests.gpu_runtime import programs

pytestmark = pytest.mark.no_gpu

A = np.arange(8, dtype="float32")


@pytest.fixture(autouse=True)
def without_the_variable(monkeypatch):
    monkeypatch.delenv("TE_CUDA_EMULATE", raising=False)


def test_a_target_names_an_emulated_device():
    target = te.Target("cuda -emulate -arch=sm_75")
    device = te.device(target, 1)
    assert device.exist
    assert device == te.device("cuda -emulate", 1) != te.cuda(1)
    assert (device.compute_version, device.max_shared_memory_per_block) == ("7.5", 64 << 10)
    result = programs.add(target)(te.nd.array(A, device), A)
    assert (repr(result.device), result.numpy().tolist()) == ("emulated cuda(1)", list(2 * A))


def test_the_emulated_architecture_sets_the_limits():
    with pytest.raises(te.ScheduleError, match="80000 shared bytes, limit 65536"):
        programs.limited("cuda -emulate -arch=sm_75")(A, 32, 1, 20_000)
    with pytest.raises(te.DeviceError, match=r"needs sm_80 or later, but .* is sm_75"):
        programs.add("cuda -emulate -arch=sm_75", least_arch=80)(A, A)


def test_emulation_is_settled_when_a_kernel_is_built(monkeypatch):
    real = programs.add("cuda")
    monkeypatch.setenv("TE_CUDA_EMULATE", "fast")
    emulated, array = programs.add("cuda"), te.nd.array(A, te.cuda())
    with pytest.raises(te.ArgumentError, match=r"A is on emulated cuda\(0\), but .* a real GPU"):
        real(array, array)
    monkeypatch.delenv("TE_CUDA_EMULATE")
    assert emulated(array, array).numpy().tolist() == list(2 * A)


def test_arguments_on_two_gpus_are_refused():
    a, b = (te.nd.array(A, te.device("cuda -emulate", number)) for number in (0, 1))
    with pytest.raises(te.ArgumentError, match=r"B is on .*cuda\(1\), but A is on .*cuda\(0\)"):
        programs.add("cuda -emulate")(a, b)


def test_fresh_memory_is_poisoned():
    device = te.device("cuda -emulate")
    te.nd.array(A, device)  # whose memory the next array gets
    assert np.isnan(te.nd.empty(8, device=device).numpy()).all()
    # The first launch leaves zeros where the second one's temporary will be.
    m = programs.Maker()
    _, B = m.array("A", "input"), m.array("B", "output")
    (allocate_first, first), (allocate_second, second) = m.temporary(), m.temporary()
    clear = m.launch("clear", f"{programs.EACH} T[i] = 0;", {}, {"T": first})
    half = m.launch("half_of", f"{programs.EACH} if (i % 2) B[i] = T[i];", {"T": second}, {"B": B})
    kernel = m.kernel("cuda -emulate", [allocate_first, clear, allocate_second, half])
    assert np.isnan(kernel(A)).all()


def test_an_emulated_array_is_not_offered_as_gpu_memory():
    torch = pytest.importorskip("torch")
    array = te.nd.array(A, te.device("cuda -emulate"))
    assert not hasattr(array, "__cuda_array_interface__")
    for export in torch.from_dlpack, np.from_dlpack:
        with pytest.raises(BufferError, match="not in GPU memory"):
            export(array)


def test_a_wrong_variable_does_not_make_a_probe_raise(monkeypatch):
    monkeypatch.setenv("TE_CUDA_EMULATE", "yes")
    assert not te.cuda().exist
    with pytest.raises(te.Error, match="TE_CUDA_EMULATE is 'yes'"):
        te.cuda().sync()


def test_without_a_gpu_a_call_says_what_is_missing_and_how_to_emulate(run_python):
    script = """
        import sys, numpy as np, te
        from tests.gpu_runtime import programs
        add, a = programs.add("cuda"), np.ones(4, "float32")
        assert "__global__" in add.get_source() and not te.cuda().exist
        try:
            add(a, a)
        except te.DeviceError as error:
            print(error, "pycuda" in sys.modules)
    """
    message = run_python(script, CUDA_VISIBLE_DEVICES="")
    assert "NVIDIA driver" in message
    assert 'target="cuda -emulate"' in message
    assert message.endswith("TE_CUDA_EMULATE=1. False")
