"""Targets, `lower`, `build`, calls, and saved modules."""

import os
import platform

import numpy as np
import pytest

import te
from te.runtime.pool import threads

X = np.arange(8, dtype="float32")


def increment(amount=1):
    A = te.placeholder((te.var("n"),), name="A")
    B = te.compute(A.shape, lambda i: A[i] + amount, name="B")
    return te.create_schedule(B.op), [A, B]


def result(tvm, function, dev=None):
    out = tvm.nd.empty(X.shape, ctx=dev)
    assert function(tvm.nd.array(X, dev), out) is None
    return out.numpy().tolist()


def test_the_attributes_of_targets(tvm):
    Target = tvm.target.Target
    gpu = Target("cuda -arch=sm_80 -libs=cublas,cudnn -max_num_threads=1024", host="llvm")
    assert (gpu.kind.name, gpu.keys, gpu.host.kind.name) == ("cuda", ["cuda", "gpu"], "llvm")
    assert (gpu.max_num_threads, gpu.thread_warp_size, gpu.arch) == (1024, 32, "sm_80")
    assert gpu.libs == ["cublas", "cudnn"] and gpu == tvm.target.cuda(arch="sm_80")
    arm = Target("llvm -device=arm_cpu -target=aarch64-linux-gnu -mattr=+neon")
    assert (arm.keys, arm.mattr, arm.vector_bytes) == (["arm_cpu", "cpu"], ["+neon"], 16)
    assert Target({"kind": "llvm", "mcpu": "core-avx2"}).mcpu == "core-avx2"
    assert Target("nvidia/geforce-rtx-3080").kind.name == "cuda"
    assert Target("opencl").keys == ["opencl", "gpu"]
    with pytest.raises(tvm.TVMError, match="There is no target 'lvm'"):
        Target("lvm")


def test_the_attributes_of_a_gpu(tvm, cuda_target):
    gpu = tvm.gpu(0)
    assert (gpu.max_threads_per_block, gpu.warp_size, gpu.device_id) == (1024, 32, 0)
    assert gpu.max_thread_dimensions == [1024, 1024, 64] and tvm.cpu().max_thread_dimensions is None
    assert tvm.contrib.nvcc.have_fp16(gpu.compute_version)
    assert [len(x.marks()) for x in (tvm.testing.requires_gpu, tvm.testing.requires_rocm)] == [0, 1]


def test_the_current_target(tvm):
    assert tvm.target.Target.current() is None
    with pytest.raises(tvm.TVMError, match="no current target"):
        tvm.target.Target.current(allow_none=False)
    with tvm.target.cuda() as entered:
        assert tvm.target.Target.current() is entered
        assert len(tvm.build(*increment()).imported_modules) == 1
    with te.Target("llvm"):
        assert tvm.target.Target.current().keys == ["cpu"]


@pytest.mark.parametrize("kind", ["opencl", "metal", "vulkan", "rocm", "nvptx", "hexagon"])
def test_other_devices_are_absent(tvm, cuda_target, kind):
    assert not tvm.device(kind, 0).exist and not tvm.context(tvm.target.Target(kind)).exist
    assert not tvm.runtime.enabled(kind) and not tvm.testing.device_enabled(kind)
    with pytest.raises(tvm.TVMError, match=f"te does not provide the target {kind}"):
        tvm.build(*increment(), kind)
    with pytest.raises(tvm.TVMError, match="is not available"):
        tvm.nd.array(X, tvm.device(kind))


@pytest.mark.no_gpu
def test_a_gpu_that_is_not_there_is_absent(tvm, monkeypatch):
    monkeypatch.delenv("TE_CUDA_EMULATE", raising=False)
    assert not tvm.gpu(0).exist and not tvm.contrib.nvcc.have_tensorcore()
    assert tvm.testing.enabled_targets() == [("llvm", tvm.cpu(0))]
    assert not tvm.runtime.enabled("rpc")


@pytest.mark.parametrize("target", [None, "c", "llvm -mcpu=native --system-lib", "cuda"])
def test_a_module_runs_and_is_timed(tvm, cuda_target, target):
    module, dev = tvm.driver.build(*increment(), target, name="up"), tvm.device(target or "cpu")
    for function in module, module["up"], module.get_function("__tvm_main__"):
        assert result(tvm, function, dev) == list(X + 1)
    timer = module.time_evaluator("up", dev, 2, 3, f_preproc="cache_flush_cpu_non_first_arg")
    timing = timer(tvm.nd.array(X, dev), tvm.nd.array(X, dev))
    assert 0 < timing.min <= timing.median <= timing.max and timing.std >= 0


def test_code_for_another_cpu_is_shown_and_runs_as_built_for_this_one(tvm):
    # No one CPU has both of these.
    features = {"x86_64": "+xop,+avx512f", "aarch64": "+sme,+tme"}[platform.machine()]
    module = tvm.build(*increment(), f"llvm -mattr={features}")
    source = module.get_source("asm")
    with pytest.warns(UserWarning, match="It runs as built for this CPU") as caught:
        assert result(tvm, module) == result(tvm, module) == list(X + 1)
    assert len(caught) == 1 and module.get_source("asm") == source


def test_the_name_may_be_positional_in_either_order(tvm):
    assert tvm.build(*increment(), "llvm", "llvm", None, "new").entry_name == "new"
    module = tvm.build(*increment(), "llvm", "llvm", "old")
    assert module.entry_name == "old" and "te_old" in module.get_source("asm")


def test_lowered_functions_build_into_one_module(tvm):
    one, two = (tvm.lower(*increment(n), name=f"add{n}") for n in (1, 2))
    assert one["add1"].script() == str(one) and str(one.body).startswith("for i in")
    for module in tvm.build([one, two], "llvm"), tvm.build({"llvm": [one, two]}):
        assert result(tvm, module) == list(X + 1) and result(tvm, module["add2"]) == list(X + 2)
    with pytest.raises(tvm.TVMError, match="a name of its own"):
        tvm.build([one, one])
    with pytest.raises(tvm.TVMError, match="There is no function 'add3'"):
        module["add3"]


def test_wrong_arguments_are_a_tvm_error(tvm):
    s, args = increment()
    module, x = tvm.build(s, args), tvm.nd.array(X)
    for wrong in [x], [x, x, x], [x, tvm.nd.empty((9,))], [x, tvm.nd.empty((8,), "int32")]:
        with pytest.raises(tvm.TVMError):
            module(*wrong)
    with pytest.raises(tvm.TVMError, match="lack the input A"):
        tvm.build(s, args[1:])


def test_an_output_that_is_not_listed_is_a_temporary(tvm):
    _, (A, B) = increment()
    C = te.compute(A.shape, lambda i: B[i] * 2)
    assert result(tvm, tvm.build(te.create_schedule([B.op, C.op]), [A, C])) == list(X * 2 + 2)


def test_an_argument_that_is_inlined_or_foreign_keeps_its_place(tvm):
    _, (A, B) = increment()
    C = te.compute(A.shape, lambda i: B[i] * 2, name="C")
    Foreign = te.compute(A.shape, lambda i: C[i], name="Foreign")
    s = te.create_schedule(C.op)
    s[B].compute_inline()
    lowered = tvm.lower(s, iter([A, B, C, Foreign]), simple_mode=True)
    assert [arg.name for arg in lowered["main"].params] == ["A", "B", "C", "Foreign"]
    with pytest.warns(te.ScheduleWarning, match="is never written") as caught:
        module = tvm.build(lowered)
    assert len(caught) == 2
    arrays = [tvm.nd.array(X) for _ in range(4)]
    module(*arrays)
    assert (np.array(arrays) == [X, X, X * 2 + 2, X]).all()


def test_an_array_may_be_both_input_and_output(tvm):
    A = te.placeholder((8,))
    B = te.compute((8,), lambda i: A[7 - i])
    x = tvm.nd.array(X)
    tvm.build(te.create_schedule(B.op), [A, B])(x, x)
    assert x.numpy().tolist() == list(X[::-1])


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_a_buffer_may_broadcast(tvm, cuda_target, target):
    A, B = (te.placeholder((te.var("rows"), te.var("columns"))) for _ in range(2))
    C = te.compute((te.var("rows"), te.var("columns")), lambda i, j: A[i, j] + B[i, j])
    binds = {t: tvm.tir.decl_buffer(t.shape, buffer_type="auto_broadcast") for t in (A, B)}
    module = tvm.build(te.create_schedule(C.op), [A, B, C], target, binds=binds)
    a, b, dev = X.reshape(8, 1), X.reshape(1, 8), tvm.device(target)
    c = tvm.nd.empty((8, 8), device=dev)
    module(tvm.nd.array(a, dev), tvm.nd.array(b, dev), c)
    assert (c.numpy() == a + b).all()


def test_the_thread_count_follows_the_variable(tvm, monkeypatch):
    monkeypatch.setattr("te.frontend.classic.threads._followed", "")
    before = threads.num_threads()
    s, args = increment()
    s[args[1]].parallel(args[1].op.axis[0])
    module = tvm.build(s, args)
    try:
        for count in 3, 1:
            monkeypatch.setenv("TVM_NUM_THREADS", str(count))
            assert result(tvm, module) == list(X + 1) and threads.num_threads() == count
        monkeypatch.setenv("TVM_NUM_THREADS", "many")
        with pytest.raises(tvm.TVMError, match="TVM_NUM_THREADS is 'many'"):
            tvm.runtime.num_threads()
    finally:
        threads.set_num_threads(before)


def test_a_hook_may_edit_the_cuda_source(tvm, cuda_target):
    @tvm.register_func
    def tvm_callback_cuda_postproc(code, target):
        assert target.kind.name == "cuda"
        return code.replace("41", "42")

    assert result(tvm, tvm.build(*increment(41), "cuda"), tvm.cuda()) == list(X + 42)


def test_a_hook_may_compile_the_cuda_source(tvm, monkeypatch):
    monkeypatch.delenv("TE_CUDA_EMULATE", raising=False)

    @tvm.register_func("tvm_callback_cuda_compile", override=True)
    def compile_(code):
        return tvm.contrib.nvcc.compile_cuda(code, target_format="ptx", options="--use_fast_math")

    module = tvm.build(*increment(), "cuda -arch=sm_90")
    ptx = module.imported_modules[0].get_source("ptx")
    assert ".target sm_90" in ptx and "add.rn.ftz.f32" in ptx


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_a_module_is_saved_and_loaded(tvm, cuda_target, target):
    module, temp = tvm.build(*increment(), target, name="up"), tvm.contrib.utils.tempdir()
    module.save(temp.relpath("up.o"))
    tvm.contrib.cc.create_shared(temp.relpath("up.so"), [temp.relpath("up.o")])
    loaded = [tvm.runtime.load_module(temp.relpath("up.so"))]
    for device_code in module.imported_modules:
        device_code.save(temp.relpath("up.ptx"))
        loaded[0].import_module(tvm.runtime.load_module(temp.relpath("up.ptx")))
    for name in "packed.so", "packed.tar":
        module.export_library(temp.relpath(name))
        loaded.append(tvm.module.load(temp.relpath(name)))
    module.export_library(temp / "linked.so", tvm.contrib.cc.create_shared)
    loaded.append(tvm.runtime.load_module(temp / "linked.so"))
    for each in loaded:
        assert result(tvm, each["up"], tvm.device(target)) == list(X + 1)
    folder = temp.temp_dir
    del temp
    assert not os.path.exists(folder)


def test_a_compiler_that_fails_is_reported(tvm, tmp_path, monkeypatch):
    (tmp_path / "x.c").write_text("int f() { return undeclared; }")
    with pytest.raises(tvm.TVMError, match="undeclared"):
        tvm.contrib.cc.create_shared(tmp_path / "x.so", [str(tmp_path / "x.c")])
    with pytest.raises(tvm.TVMError, match="Cannot run"):
        tvm.contrib.cc.create_shared(tmp_path / "x.so", ["x.o"], cc=str(tmp_path / "no-compiler"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(tvm.TVMError, match="needs clang"):
        tvm.contrib.clang.create_llvm("int f() { return 1; }")


def test_arrays(tvm):
    x = tvm.nd.array(X.astype("float64"), device=tvm.cpu(0))
    assert (x.dtype, x.shape, x.context) == ("float64", (8,), tvm.cpu())
    y = tvm.ndarray.empty((8,), "int32").copyfrom(X)
    assert y.copyto(x).same_as(x) and y.copyto(tvm.cpu()).asnumpy().tolist() == list(X)
    tvm.nd.from_dlpack(x.to_dlpack())[:] = 2
    assert x.numpy().sum() == 16
    with pytest.raises(tvm.TVMError, match="only one"):
        tvm.nd.array(X, tvm.cpu(), ctx=tvm.cpu())
