import threading

import numpy as np
import pytest

import te
from te.runtime import callbacks, get_global_func, nd, register_func
from te.runtime.signature import Callback
from tests.runtime import handwritten

# Calls the first callback with (out, i), and reports its failure.
CALL_BACK = """
  call void @call_back(ptr %context, ptr %arguments, i64 %i)
"""
HELPER = """
define internal void @call_back(ptr %context, ptr %arguments, i64 %i) {
  %passed = alloca [2 x %Argument]
  %scalar = alloca i64
  store i64 %i, ptr %scalar
  %out = load %Argument, ptr %arguments
  store %Argument %out, ptr %passed
  %second = getelementptr %Argument, ptr %passed, i64 1
  store ptr %scalar, ptr %second
  %callback.at = getelementptr %Context, ptr %context, i32 0, i32 5
  %callback = load ptr, ptr %callback.at
  %result = call i32 %callback(ptr %context, i64 0, ptr %passed)
  %status = zext i32 %result to i64
  %status.at = getelementptr %Context, ptr %context, i32 0, i32 6
  atomicrmw max ptr %status.at, i64 %status monotonic
  ret void
}
"""


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(callbacks, "_registry", {})


@pytest.fixture(scope="module")
def kernel():
    visit = Callback("visit", (("int64", 1), ("int64", None)))
    return handwritten.parallel_loop(CALL_BACK, HELPER, callbacks=(visit,))


def test_the_forms_of_registration():
    @register_func
    def bare():
        return 1

    @register_func("named")
    def other():
        return 2

    assert register_func("direct", len) is len
    assert [get_global_func(name) for name in ("bare", "named", "direct")] == [bare, other, len]


def test_replacing_needs_override():
    register_func("f", len)
    with pytest.raises(te.Error, match="override=True"):
        register_func("f", abs)
    register_func("f", abs, override=True)
    assert get_global_func("f") is abs


def test_wrong_registrations():
    with pytest.raises(te.ArgumentError, match="takes a name"):
        register_func(3, len)
    with pytest.raises(te.ArgumentError, match="takes a function"):
        register_func("f", 3)


def test_a_missing_function(kernel):
    assert get_global_func("visit", allow_missing=True) is None
    for use in lambda: get_global_func("visit"), lambda: kernel(np.zeros(1, "int64"), 1):
        with pytest.raises(te.Error, match="No function is registered as 'visit'"):
            use()


def test_arrays_arrive_writable_and_scalars_as_numbers(kernel):
    @register_func
    def visit(array, i):
        assert (type(array), array.shape, array.dtype, type(i)) == (nd.NDArray, (5,), "int64", int)
        np.asarray(array)[i] = i + 1

    out = np.zeros(5, "int64")
    kernel(out, 4)
    callbacks.call("visit", [out, np.int64(4)])
    assert out.tolist() == [1, 2, 3, 4, 5]


def test_callbacks_run_on_pool_threads_at_the_same_time(kernel, set_threads):
    set_threads(3)
    barrier, seen = threading.Barrier(3, timeout=60), set()

    @register_func
    def visit(array, i):
        seen.add(threading.get_ident())
        barrier.wait()

    kernel(np.zeros(3, "int64"), 3)
    assert len(seen) == 3


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_reaches_the_caller_once(kernel, set_threads, error):
    set_threads(4)

    @register_func
    def visit(array, i):
        if i >= 2:
            raise error("in the callback")

    with pytest.raises(error, match="in the callback"):
        kernel(np.zeros(1, "int64"), 50)
    assert kernel(np.zeros(1, "int64"), 2) is None


def test_a_callback_may_call_the_kernel_that_called_it(kernel, set_threads):
    set_threads(3)

    @register_func
    def visit(array, i):
        inner = np.zeros(array.shape[0] - 1, "int64")
        kernel(inner, len(inner))
        np.asarray(array)[i] = inner.sum() if len(inner) else 1

    out = np.zeros(5, "int64")
    kernel(out, 5)
    assert out.tolist() == [24] * 5


def test_an_array_that_is_kept_stops_viewing_the_kernels_memory(kernel):
    kept = []
    register_func("visit", lambda array, i: kept.append(array))
    out = np.array([7])
    kernel(out, 1)
    out[0] = 8
    assert kept[0].numpy().tolist() == [7]
