"""Tests that look inside the stand-in driver. test_stand_in.py runs them where it is installed."""

import ctypes
import functools
import gc
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import te
from te.runtime.gpu import nvcc
from te.runtime.gpu.job import Job
from te.runtime.gpu.memory.pool import Block, Pool
from te.runtime.gpu.physical import PhysicalGpu
from te.runtime.native import packing
from tests.compose import parts
from tests.gpu_runtime import ordering, programs
from tests.gpu_runtime.ordering import A
from tests.gpu_runtime.stand_in import DRIVER
from tests.gpu_runtime.stand_in.driver import MEMORY_BYTES, SECONDS_PER_LAUNCH

pytestmark = pytest.mark.usefixtures("cuda_target")


def calls_of(work):
    before = DRIVER.calls.copy()
    work()
    return DRIVER.calls - before


REMOVALS = {
    "order": (PhysicalGpu, "order", lambda *_: None),
    "marks": (PhysicalGpu, "mark", lambda *_: None),
    "claims": (Pool, "claim", lambda *_: None),
    "exports": (Block, "is_exported", property(lambda _: False, lambda *_: None)),
    "holding": (PhysicalGpu, "hold", lambda *_: None),
    "the last wait": (Job, "finish", lambda *_: None),
}


@pytest.mark.parametrize(
    ("removal", "scenario"),
    [
        ("order", ordering.the_streams_that_arrays_name),
        ("order", ordering.an_export_is_ready_on_the_consumers_stream),
        ("marks", ordering.an_array_moves_between_streams),
        ("claims", ordering.an_array_moves_between_streams),
        ("claims", ordering.freed_memory_is_still_being_read),
        ("exports", ordering.exported_memory_is_still_being_read),
        ("holding", ordering.a_library_reuses_a_dropped_array),
        ("the last wait", ordering.a_host_input_changes_after_the_call),
    ],
)
def test_a_scenario_fails_without_the_code_that_orders_it(cuda, monkeypatch, removal, scenario):
    with monkeypatch.context() as patch:
        patch.setattr(*REMOVALS[removal])
        with pytest.raises(AssertionError, match="Arrays are not equal") as failure:
            scenario(cuda)
    te.cuda().sync()  # while the traceback keeps the scenario's arrays alive
    del failure


def test_a_call_fails_without_the_push(monkeypatch):
    context = te.cuda()._gpu()._context
    add = programs.add("cuda")
    add(A, A)
    monkeypatch.setattr(type(context), "push", lambda _: None)
    monkeypatch.setattr(type(context), "pop", lambda _: None)
    with pytest.raises(te.DeviceError, match="The CUDA driver cannot"):
        add(A, A)


def python_calls_of(work):
    """The names of the functions of te that run."""
    names = []

    def note(frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("te."):
            names.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return names


def test_a_repeated_call_only_launches_and_no_python_runs_between_the_launches(gpu):
    chain, a, b = programs.chain("cuda"), te.nd.array(A, gpu), te.nd.array(A, gpu)
    for _ in range(2):
        chain(a, b)
    assert calls_of(lambda: chain(a, b)) == {
        "cuCtxPushCurrent": 1,
        "cuStreamIsCapturing": 1,
        "cuLaunchKernel": 4,
        "cuCtxPopCurrent": 1,
    }
    assert python_calls_of(lambda: chain(a, b)) == ["_quick_call", "current_stream"]
    assert not DRIVER.stack


def test_work_goes_on_the_callers_own_stream_which_may_then_be_destroyed(cuda):
    stream, a, b = ordering.side_stream(cuda), *(te.nd.array(A, te.cuda()) for _ in range(2))
    chain = ordering.loaded("chain")
    chain(a, b, stream=stream)
    before = DRIVER.objects[stream.handle].last
    assert "call" not in python_calls_of(functools.partial(chain, b, a, stream=stream))
    assert DRIVER.objects[stream.handle].last is not before
    del stream
    assert_array_equal(a.numpy(), A + 8)


def test_calls_on_two_streams_do_not_wait_for_each_other(cuda):
    add, streams = ordering.loaded("add"), [ordering.side_stream(cuda) for _ in range(2)]
    arrays = [[ordering.queued(cuda, A, stream) for _ in range(3)] for stream in streams]
    for stream, arguments in zip(streams, arrays, strict=True):
        add(*arguments, stream=stream)
    streams[1].synchronize()
    assert not DRIVER.objects[streams[0].handle].last.is_done
    streams[0].synchronize()


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("named_by", ["keyword", "array", "torch", "cupy"])
def test_a_call_is_captured_into_a_graph(cuda, monkeypatch, named_by, is_warm):
    X = te.placeholder(A.shape, name="X")
    Y = (X + te.constant(A)) * 2  # has a constant and a workspace
    kernel, stream = te.build(te.create_schedule(Y.op), [X, Y], "cuda"), ordering.side_stream(cuda)
    x, y = te.nd.array(A, te.cuda()), te.nd.array(0 * A, te.cuda())
    given = SimpleNamespace(
        __cuda_array_interface__=x.__cuda_array_interface__ | {"stream": stream.handle}
    )
    library = SimpleNamespace(
        Tensor=type("Tensor", (), {}),
        cuda=SimpleNamespace(
            is_initialized=lambda: True,
            get_current_stream=lambda number: SimpleNamespace(ptr=stream.handle),
        ),
        _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda number: stream.handle),
    )
    if named_by in ("torch", "cupy"):
        monkeypatch.setitem(sys.modules, named_by, library)
    call = {
        "keyword": lambda *out: kernel(x, *out, stream=stream),
        "array": lambda *out: kernel(given, *out),
    }.get(named_by, lambda *out: kernel(x, *out))
    for _ in range(2 * is_warm):
        call(y)
    y.copyfrom(0 * A)
    te.cuda().sync()
    with DRIVER.capture(stream) as replay:
        call(y)
        made = call()
    assert not y.numpy().any()
    for factor in 1, 3:
        x.copyfrom(factor * A)
        others = [te.nd.array(-A, te.cuda()) for _ in range(8)]  # would get memory that was freed
        te.cuda().sync()
        replay()
        assert_array_equal([y.numpy(), made.numpy()], [2 * (factor + 1) * A] * 2)
        assert_array_equal([each.numpy() for each in others], [-A] * 8)


@pytest.mark.parametrize("what", ["host", "checks", "timing", "default stream", "copy"])
def test_what_cannot_be_captured_raises_and_leaves_the_capture_alone(cuda, what):
    add, lookup, a = ordering.loaded("add"), programs.lookup("cuda"), te.nd.array(A, te.cuda())
    stream = cuda.Stream() if what == "default stream" else ordering.side_stream(cuda)
    named = ordering.queued(cuda, A, stream, stream=stream.handle)
    c, indices = te.nd.array(A, te.cuda()), te.nd.array(np.int32([1]), te.cuda())
    call = {
        "host": lambda: add(a, A, stream=stream),
        "checks": lambda: lookup(indices, stream=stream),
        "timing": lambda: add.benchmark(a, a, c, stream=stream),
        "default stream": lambda: add(a, a, c),
        "copy": lambda: a.copyfrom(named),
    }[what]

    def refused():
        with pytest.raises(te.DeviceError, match="captured into a CUDA graph"):
            call()

    with DRIVER.capture(stream):
        made = set(calls_of(refused))
    queries = {"cuStreamIsCapturing", "cuPointerGetAttribute"}
    assert made <= {"cuCtxPushCurrent", "cuCtxPopCurrent", *queries}
    call()
    te.cuda().sync()


def test_an_empty_call_launches_nothing():
    assert "cuLaunchKernel" not in calls_of(lambda: programs.add("cuda")(A[:0], A[:0]))


def test_constants_are_uploaded_once_for_each_gpu():
    lookup = programs.lookup("cuda")
    for number in 0, 1:
        indices = te.nd.array(np.array([2, 1], "int32"), te.cuda(number))
        uploads = [calls_of(lambda x=indices: lookup(x))["cuMemcpyHtoDAsync"] for _ in range(2)]
        assert uploads == [1, 0]
        result = lookup(indices)
        assert (result.device, result.numpy().tolist()) == (te.cuda(number), [30, 20])


def test_two_gpus():
    first, second = (te.nd.array(A, te.cuda(number)) for number in (0, 1))
    assert [te.cuda(number).compute_version for number in (0, 1)] == ["8.0", "8.6"]
    with pytest.raises(te.ArgumentError, match=r"B is on cuda\(1\), but A is on cuda\(0\)"):
        programs.add("cuda")(first, second)
    assert_array_equal(programs.add("cuda -arch=sm_80")(first.copyto(te.cuda(1)), second), 2 * A)
    with pytest.raises(te.DeviceError, match=r"cuda\(2\) is not available.* finds 2 GPUs"):
        te.cuda(2).sync()
    with pytest.raises(te.ArgumentError, match=r"A is on cuda\(0\), but the kernel is emulated"):
        programs.add("cuda -emulate")(first, first)


def test_a_stream_of_another_context_is_refused(cuda):
    a, stream = te.nd.array(A, te.cuda(1)), ordering.side_stream(cuda)
    with pytest.raises(te.DeviceError, match="does not belong to the primary context"):
        programs.add("cuda")(a, a, stream=stream)
    assert len(DRIVER.stack) == 1


@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90a"])
def test_machine_code_that_does_not_fit(arch):
    with pytest.raises(te.DeviceError, match=rf"-arch={arch}, .* is sm_80 .* -arch=sm_80"):
        programs.add(f"cuda -arch={arch}")(A, A)


def test_a_driver_that_refuses_the_code(monkeypatch):
    monkeypatch.setattr(te.runtime.gpu.code.Code, "arch_for", lambda *_: "sm_75")
    with pytest.raises(te.DeviceError, match=r"cannot load code for sm_75 on cuda\(0\)"):
        programs.add("cuda")(A, A)


def test_held_blocks_are_freed_before_memory_runs_out(gpu, monkeypatch):
    monkeypatch.setattr(gpu._gpu().pool, "_spare_bytes", MEMORY_BYTES)
    for eighths in 5, 6:
        te.nd.empty(MEMORY_BYTES // 8 * eighths, "uint8", gpu)
    monkeypatch.undo()
    gpu.sync()
    assert sum(storage.size for _, storage in DRIVER.allocations.values()) < MEMORY_BYTES // 8


def test_a_dropped_kernel_is_unloaded_after_its_work(gpu):
    gc.collect()
    result = programs.chain("cuda")(te.nd.array(A, gpu))
    assert calls_of(lambda: programs.add("cuda")(A, A))["cuModuleUnload"] == 1
    assert_array_equal(result.numpy(), A + 4)


def test_time_comes_from_events_and_leaves_the_copies_out(gpu):
    timer, timings = programs.chain("cuda").time_evaluator("f", gpu, number=3, repeat=2), []
    calls = calls_of(lambda: timings.append(timer(A)))
    assert timings[0].results == pytest.approx([4 * SECONDS_PER_LAUNCH] * 2)
    assert (calls["cuMemcpyHtoDAsync"], calls["cuLaunchKernel"]) == (1, 4 * 7)


def test_pycuda_compiles_and_passes_the_report_on(monkeypatch):
    monkeypatch.delattr(nvcc, "_directly")
    assert programs.add("cuda", head="// new\n").resources[0].registers > 0


class Options(ctypes.Structure):
    _fields_ = [(x, ctypes.c_uint64) for x in ("stream", "workspace", "workspace_bytes")]
    _fields_ += [("details", ctypes.c_int64 * 4)]


def through_c(kernel, folder):
    """Calls the C function of the kernel's library, and returns the status and the details."""
    kernel.export_library(folder / "library.so")
    run = ctypes.CDLL(str(folder / "library.so"))[f"te_{kernel.entry_name}_run"]

    def call(*values, **options):
        operands = [
            packing.of_scalar(parameter, x)
            if parameter.role == "scalar"
            else packing.Operand(x._view.address, x.shape)
            for parameter, x in zip(kernel.signature.parameters, values, strict=False)
        ]
        options = Options(**options)
        te.cuda().sync()
        status = run(packing.pack(operands), ctypes.byref(options))
        te.cuda().sync()
        return status, list(options.details)

    return call


def test_a_library_runs_a_composition_through_the_driver_alone(gpu, tmp_path):
    network = parts.network("cuda")
    run, out = through_c(network, tmp_path), te.nd.empty((2, 4), device=gpu)
    table, rows, picks = (te.nd.array(x, gpu) for x in (parts.TABLE, parts.ROWS, parts.PICKS))
    assert run(table, rows, picks, out)[0] == 0
    parts.check(out.numpy())
    room = te.nd.empty(network.workspace_bytes, "uint8", gpu)._view
    status, (needed, *_) = run(table, rows, picks, out, workspace=room.address, workspace_bytes=8)
    assert (status, needed) == (1, network.workspace_bytes - 256)
    out[:] = 0
    assert run(table, rows, picks, out, workspace=room.address, workspace_bytes=needed)[0] == 0
    parts.check(out.numpy())
    assert run(table, rows, picks, out, workspace=room.address + 8)[0] == -3
    assert run(table, picks, picks, out) == (2, [1, 0, 6, 0])
    status, details = run(table, rows, te.nd.array(np.int32([9, 2]), gpu), out)
    failure = network.signature.failures[status - 4]
    assert failure.step == 4 and "[9, " in str(failure.error(*details))
    assert not DRIVER.stack


def test_a_library_refuses_a_launch_too_large_and_opts_in_to_shared_memory(cuda, tmp_path):
    run, stream = through_c(programs.limited("cuda"), tmp_path), ordering.side_stream(cuda)
    a, b = te.nd.array(A, te.cuda()), te.nd.array(0 * A, te.cuda())
    assert run(a, 2048, 1, 1000, b)[0] == -5 and not b.numpy().any()
    assert run(a, 32, 1, 16_000, b, stream=stream.handle)[0] == 0
    assert_array_equal(b.numpy(), A[::-1])


def test_a_tensor_is_ordered_by_pytorchs_current_stream(cuda, monkeypatch):
    """PyTorch for the CPU has no such tensors, so this is a class with what te asks of them."""
    stream = ordering.side_stream(cuda)

    class Tensor:
        is_cuda, is_nested, requires_grad, layout = True, False, False, "strided"
        dtype, device = "torch.float32", "cuda:0"

        def __init__(self, values):
            self.shape, self.array = values.shape, ordering.queued(cuda, values, stream)
            self.data_ptr = lambda: int(self.array.owner[0])
            self.is_neg, self.is_contiguous, self.get_device = bool, lambda: True, int

    written = []
    torch = SimpleNamespace(
        Tensor=Tensor,
        strided="strided",
        float32=None,
        cuda=SimpleNamespace(is_initialized=lambda: True),
        empty=lambda shape, dtype, device: Tensor(np.zeros(shape, "float32")),
        autograd=SimpleNamespace(graph=SimpleNamespace(increment_version=written.append)),
        _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda number: stream.handle),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    a = Tensor(A)
    result = ordering.loaded("chain")(a)
    assert_array_equal(ordering.fetch(cuda, result.array, stream), A + 4)
    ordering.loaded("chain")(result, a)
    assert written[-1] is a
    assert_array_equal(ordering.fetch(cuda, a.array, stream), A + 8)


def test_no_queued_work_went_wrong(gpu):
    gpu.sync()
    assert not DRIVER.faults
