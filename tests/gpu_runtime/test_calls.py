"""Calls of CUDA kernels. These run in the emulator, on the stand-in driver, and on a GPU."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import te
from te import dtypes
from tests.gpu_runtime import programs
from tests.gpu_runtime.foreigners import Interface, OnlyDLPack, mirror, shifted

pytestmark = pytest.mark.usefixtures("cuda_target")

A = np.arange(70, dtype="float32")


def test_host_arrays_are_copied_in_and_out():
    add, c = programs.add("cuda"), np.zeros(70, "float32")
    assert add(A, A[::-1], c) is None
    assert_array_equal(c, np.full(70, 69))
    assert_array_equal(add(B=A.astype(">f4"), A=A), 2 * A)
    assert_array_equal(add(A[:5], A[:5]), 2 * A[:5])


def test_a_result_is_of_the_first_arrays_kind_and_on_its_device(gpu):
    add, on_gpu = programs.add("cuda"), te.nd.array(A, gpu)
    results = [add(x, on_gpu) for x in (on_gpu, mirror(A, gpu), te.nd.array(A))]
    assert [result.device for result in results[::2]] == [gpu, te.cpu()]
    assert results[1].device.device_type == gpu.device_type
    for result in results:
        assert_array_equal(result.numpy(), 2 * A)
    assert type(add(A, on_gpu)) is np.ndarray


def test_pytorch_tensors_on_the_cpu_are_host_arrays():
    torch = pytest.importorskip("torch")
    a = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3)
    assert torch.equal(programs.copy("cuda", "bfloat16")(a.T), a.T)


@pytest.mark.parametrize("kind", [Interface, OnlyDLPack])
def test_foreign_arrays_are_used_in_place(gpu, kind):
    c = mirror(np.zeros(70, "float32"), gpu, kind)
    programs.add("cuda")(mirror(A, gpu, kind), A, c)
    assert_array_equal(c.owner.numpy().view("float32"), 2 * A)
    assert getattr(c, "streams", [1]) == [1]


M = np.arange(48, dtype="float32").reshape(6, 8)
LAYOUTS = {
    "transposed": M.T,
    "reversed": M[::-1, ::-2],
    "broadcast": np.broadcast_to(M[2], (3, 8)),
    "one row": M[::2][1:2],
    "byte-swapped": M.astype(">f4"),
    "misaligned": shifted(M, 3),
    "misaligned and transposed": shifted(M, 2).T,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_device_input_may_have_any_layout(gpu, layout):
    result = programs.copy("cuda")(mirror(LAYOUTS[layout], gpu))
    assert_array_equal(result.numpy(), LAYOUTS[layout])


def test_bfloat16_comes_by_dlpack(gpu):
    values = M.astype(ml_dtypes.bfloat16).T
    result = programs.copy("cuda", "bfloat16")(mirror(values, gpu, OnlyDLPack))
    assert_array_equal(result.numpy(), values)


@pytest.mark.parametrize("offset", [1, 4, 16])
def test_pointers_may_be_less_aligned_than_the_code_assumes(gpu, offset):
    b = mirror(shifted(np.zeros(64, "float32"), offset), gpu)
    programs.wide_copy("cuda")(mirror(shifted(A[:64], offset), gpu), b)
    assert_array_equal(b.owner.numpy(), shifted(A[:64], offset).base)


def test_empty_arrays(gpu):
    add, empty = programs.add("cuda"), A[:0]
    for array in empty, te.nd.array(empty, gpu), Interface(None, 0, empty):
        assert add(array, array).shape == (0,)
        assert add(array, array, array) is None


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"typestr": "<f8", "shape": (35,)}, "C has dtype float64, expected float32"),
        ({"typestr": "<c8"}, "C .* dtype complex64, which te does not support"),
        ({"shape": (69,)}, r"C has shape \(69,\), expected \(70,\)"),
        ({"shape": (7, 10)}, "C has rank 2"),
        ({"strides": (0,)}, "C has elements that may share memory"),
        ({"mask": A}, "C .* masked"),
        ({"data": None}, "C .* malformed"),
        ({"strides": (4, 4)}, "C .* malformed"),
        ({"stream": "default"}, "C .* malformed"),
        ({"data": (0, False)}, "C .* not (in the memory of an emulated|on any) GPU"),
        ({"data": (A.ctypes.data, False)}, "C .* not (in the memory of an emulated|on any) GPU"),
    ],
)
def test_a_wrong_output_is_refused_unwritten(gpu, entries, message):
    c = mirror(np.zeros(70, "float32"), gpu, **entries)
    with pytest.raises(te.ArgumentError, match=message):
        programs.add("cuda")(A, A, c)
    assert not c.owner.numpy().any()


def test_a_read_only_array_is_only_an_input(gpu):
    a = mirror(A, gpu)
    a.__cuda_array_interface__["data"] = a.__cuda_array_interface__["data"][0], True
    assert_array_equal(programs.add("cuda")(a, a).numpy(), 2 * A)
    with pytest.raises(te.ArgumentError, match="C is read-only"):
        programs.add("cuda")(A, A, a)


@pytest.mark.parametrize("layout", sorted(LAYOUTS.keys() - {"broadcast"}))
def test_a_device_output_may_have_any_layout(gpu, layout):
    view = LAYOUTS[layout]
    b = mirror(view, gpu)
    programs.copy("cuda")(-view.astype("float32"), b)
    assert_array_equal(programs.copy("cuda")(b).numpy(), -view)
    assert (b.owner.numpy() != mirror(view, gpu).owner.numpy()).sum() == view.size  # the signs


@pytest.mark.parametrize("on_device", [True, False])
def test_inputs_are_read_before_an_output_that_overlaps_them_is_written(gpu, on_device):
    add = programs.add("cuda")
    for source, result in (np.s_[:], np.s_[:]), (np.s_[:60], np.s_[10:]), (np.s_[::2], np.s_[:35]):
        expected, whole = A.copy(), te.nd.array(A, gpu) if on_device else A.copy()
        expected[result] = 2 * A[source]
        a, c = (
            Interface(whole, whole._view.address + 4 * (x.start or 0), A[x])
            if on_device
            else whole[x]
            for x in (source, result)
        )
        add(a, a, c)
        assert_array_equal(np.asarray(whole), expected)


def test_a_cpu_kernel_refuses_device_arrays(gpu):
    X = te.placeholder((70,), name="X")
    on_gpu = te.nd.array(A, gpu)
    for target in "llvm", "interpret":
        kernel = te.build(te.create_schedule((X + X).op), target=target)
        kernel(A)
        for arguments in (on_gpu,), (on_gpu, A.copy()), (A, on_gpu):
            with pytest.raises(te.ArgumentError, match=r"is on cuda\(0\), expected the CPU"):
                kernel(*arguments)


def test_scalars_of_every_size_are_packed_as_the_kernel_expects():
    given = {
        "bool": True, "float64": np.pi, "int8": -128, "float16": 0.1, "int64": -(2**63),
        "bfloat16": -3.3, "uint16": 65535, "float32": np.inf, "uint64": 2**64 - 1, "int32": -5,
    }  # fmt: skip
    results = programs.scalars("cuda", list(given))(*given.values())
    for (dtype, value), result in zip(given.items(), results, strict=True):
        assert result == np.array(value, dtypes.to_numpy(dtype)), dtype


def test_temporaries_share_memory_once_they_are_dead():
    chain = programs.chain("cuda", 5)
    assert_array_equal(chain(A), A + 5)
    assert chain.runner.workspace_bytes([A.shape] * 2) == 384 + 320 + 256  # each starts at 128 n


def test_a_loop_on_the_host():
    assert_array_equal(programs.running_sum("cuda")(M), M.cumsum(axis=0))


def test_a_failed_check_is_raised_and_then_forgotten(gpu):
    lookup = programs.lookup("cuda")
    with pytest.raises(te.BoundsError, match=r"^B reads W\[-4\], but W has 3 elements.$"):
        lookup(te.nd.array(np.array([1, -4], "int32"), gpu))
    assert lookup(np.array([2, 0], "int32")).tolist() == [30, 10]


@pytest.mark.parametrize(
    ("numbers", "error", "message"),
    [
        ((2048, 1, 70), te.ScheduleError, "2048 threads, limit 1024"),
        ((32, 65536, 70), te.ScheduleError, "blockIdx.y is 65536, limit 65535"),
        ((32, 1, 65536), te.ScheduleError, r"262144 shared bytes, limit \d+ \(A.shared has 262144"),
        ((32, 1, 69), te.BoundsError, "^69 words cannot hold 70.$"),
    ],
)
def test_nothing_is_launched_if_a_later_step_is_refused(gpu, numbers, error, message):
    b = te.nd.array(np.zeros(70, "float32"), gpu)
    with pytest.raises(error, match=message):
        programs.limited("cuda")(A, *numbers, b)
    assert not b.numpy().any()


def test_steps_follow_the_scalars_of_each_call():
    limited = programs.limited("cuda")
    for words in 70, 15_000, 16_000, 70:  # the middle ones have to opt in
        assert_array_equal(limited(A, 32, 2, words), A[::-1])
    assert_array_equal(limited(A, 2048, 0, 70), np.ones(70))
    with pytest.raises(te.ArgumentError, match="Unlucky"):
        limited(A[:2], 32, 1, 13)


def test_the_stream_keyword_gives_way_to_a_parameter():
    assert_array_equal(programs.add("cuda")(A, A, stream=0), 2 * A)
    add = programs.add("cuda", ["A", "stream", "C"])
    assert_array_equal(add(A, stream=A, stream_=None), 2 * A)
    for wrong in "default", -1, 7, True, 0.0, np.array(0):
        with pytest.raises(te.ArgumentError, match=r"stream_ is .*, expected a CUDA stream"):
            add(A, A, stream_=wrong)


def test_a_gpu_that_is_too_old():
    with pytest.raises(te.DeviceError, match=r"needs sm_990 or later, but .*cuda\(0\) is sm_"):
        programs.add("cuda", least_arch=990)(A, A)


def test_threads_share_a_kernel(gpu):
    chain = programs.chain("cuda")

    def work(number):
        return chain(A + number), chain(mirror(A + number, gpu)).numpy()

    with ThreadPoolExecutor(4) as threads:
        for number, results in enumerate(threads.map(work, range(24))):
            assert_array_equal(results, [A + number + 4] * 2)


def test_timing(gpu):
    add, c = programs.add("cuda"), np.zeros(70, "float32")
    timing = add.time_evaluator("f", gpu, number=2, repeat=3)(A, te.nd.array(A, gpu), c)
    assert_array_equal(c, 2 * A)
    assert (timing.flops, timing.bytes) == (70, 3 * A.nbytes)
    assert timing.emulated == ("emulator" in gpu.device_name) == ("emulated" in repr(timing))
    assert len(timing.results) == (1 if timing.emulated else 3)
    assert add.benchmark(A, A).emulated == timing.emulated
