"""The life of machine code: loading, refusing and freeing it."""

import ctypes
import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest

import te
from te.runtime.native import loader, support
from te.runtime.native.compiler import Source
from te.runtime.signature import Parameter
from te.targets.hardware import Processor
from tests.runtime import handwritten, kernels


def add_constant(value):
    A = te.placeholder((3,), "int32", name="A")
    B = te.compute((3,), lambda i: A[i] + value, name="B")
    return kernels.build([B], [A, B])


def calling(function):
    text = f"""
    declare double @{function}(double)
    define i32 @kernel(ptr %arguments, ptr %context) {{
      %out = load ptr, ptr %arguments
      %value = load double, ptr %out
      %result = call double @{function}(double %value)
      store double %result, ptr %out
      ret i32 0
    }}"""
    return handwritten.build(text, [Parameter("x", "output", "float64")])


@pytest.mark.parametrize("is_called_first", [False, True])
def test_the_callable_alone_keeps_the_code(is_called_first):
    kernel, a = add_constant(5), np.zeros(3, "int32")
    if is_called_first:
        kernel(a)
    call = kernel.__call__
    del kernel
    gc.collect()
    assert add_constant(6)(a).tolist() == [6, 6, 6]
    assert call(a).tolist() == [5, 5, 5]


def test_dropping_a_kernel_frees_its_code_without_the_cycle_collector():
    kernel = handwritten.build(handwritten.DO_NOTHING)
    kernel()
    library = weakref.ref(kernel.runner._library)
    gc.disable()
    try:
        del kernel
        assert library() is None
    finally:
        gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_over_many_kernels_and_calls(run_python):
    script = """
        import numpy as np
        from te.runtime.signature import Parameter
        from tests.runtime import handwritten, test_workspace
        code = handwritten.source(test_workspace.REPORT_ADDRESS)
        parameters = [Parameter("size", "scalar", "int64"), Parameter("out", "output", "uint64")]
        out = np.zeros((), "uint64")
        def resident_kib(kernels, calls):
            for _ in range(kernels):
                kernel = handwritten.load(code, parameters)
                kernel(100_000, out)
            for _ in range(calls):
                kernel(100_000, out)
            return int(open("/proc/self/statm").read().split()[1]) * 4
        before = resident_kib(200, 1000)
        print(resident_kib(2000, 10**6) - before)
    """
    assert int(run_python(script)[0]) < 1024


def test_building_and_first_calls_from_eight_threads(run_python, tmp_path):
    script = """
        import threading, numpy as np
        from concurrent.futures import ThreadPoolExecutor
        from tests.runtime import kernels
        barrier = threading.Barrier(8)
        def build_and_call(value):
            barrier.wait()
            return kernels.parallel_double()(np.full(99, value)).sum() // 198
        print(*ThreadPoolExecutor(8).map(build_and_call, range(8)))
    """
    assert run_python(script, TE_CACHE_DIR=str(tmp_path)) == list("01234567")


def test_first_calls_of_one_kernel_from_eight_threads():
    kernel, barrier = add_constant(1), threading.Barrier(8)

    def call(value):
        barrier.wait()
        return kernel(np.full(3, value, "int32"))[0]

    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(call, range(8))) == list(range(1, 9))


def test_symbols_of_the_process_and_those_added_to_llvm_are_found():
    negate = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: -x)
    llvm.add_symbol("te_test_negate", ctypes.cast(negate, ctypes.c_void_p).value)
    x = np.array(8.0)
    calling("cbrt")(x)
    calling("te_test_negate")(x)
    assert x == -2


def test_an_undefined_symbol_raises_at_construction():
    with pytest.raises(te.Error, match="calls cbrtt, which this process does not define"):
        calling("cbrtt")


def test_code_that_cannot_be_linked_raises_too():
    text = "declare i32 @unlisted()\ndefine i32 @kernel() { %r = call i32 @unlisted()\nret i32 %r }"
    for change in {"imports": ()}, {"imports": (), "data": b"no object file"}:
        with pytest.raises(te.Error, match="handwritten cannot be loaded"):
            handwritten.load(handwritten.source(text, **change))


def test_code_for_another_machine_can_be_read_but_not_called():
    is_x86 = loader.host_target().triple.startswith("x86_64")
    triple = f"{'aarch64' if is_x86 else 'x86_64'}-unknown-linux-gnu"
    kernel = kernels.add(f"llvm -mtriple={triple}")
    assert triple in kernel.get_source("ll")
    a = np.zeros(1, "float32")
    for use in kernel, kernel.benchmark:
        with pytest.raises(te.DeviceError, match=f"built for {triple}"):
            use(a, a)


def test_missing_cpu_features_are_named(monkeypatch):
    monkeypatch.setattr(loader, "_host_features", lambda: {"avx2": True, "avx512f": False})
    code = handwritten.source(handwritten.DO_NOTHING, features=("avx2", "avx512f", "sve"))
    with pytest.raises(te.DeviceError, match=r"lacks: avx512f, sve\."):
        handwritten.load(code)()


@pytest.mark.parametrize("triple", ["x86_64-linux-gnu", "aarch64-linux-gnu", "arm64-apple-darwin"])
@pytest.mark.parametrize(("name", "needed"), [("entry", "calloc"), ("pool", "pthread_create")])
def test_the_runtime_compiles_for_each_platform(triple, name, needed):
    processor = Processor(triple.replace("arm64", "aarch64"), "generic", "", frozenset(), False)
    code = Source(support.source(name, processor.triple), "", processor).object_code
    assert needed in code.imports and needed.encode() in code.data


def test_importing_the_runtime_loads_nothing_heavy(run_python):
    script = """
        import sys, te.runtime
        print(*{"llvmlite", "ml_dtypes", "platformdirs", "pycuda", "torch"} & set(sys.modules))
    """
    assert run_python(script) == []
