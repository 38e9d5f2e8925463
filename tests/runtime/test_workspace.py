from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import te
from te.runtime.signature import Parameter
from tests.runtime import handwritten, kernels

# Asks for `size` bytes, writes the last one, and returns the address of the workspace.
REPORT_ADDRESS = """
define i32 @kernel(ptr %arguments, ptr %context) {
  %size.at = load ptr, ptr %arguments
  %size = load i64, ptr %size.at
  %available.at = getelementptr %Context, ptr %context, i32 0, i32 4
  %available = load i64, ptr %available.at
  %is_enough = icmp uge i64 %available, %size
  br i1 %is_enough, label %run, label %ask
ask:
  %detail.at = getelementptr %Context, ptr %context, i32 0, i32 7
  store i64 %size, ptr %detail.at
  ret i32 1
run:
  %workspace.at = getelementptr %Context, ptr %context, i32 0, i32 3
  %workspace = load ptr, ptr %workspace.at
  %end = getelementptr i8, ptr %workspace, i64 %size
  %last = getelementptr i8, ptr %end, i64 -1
  store i8 1, ptr %last
  %out.at = getelementptr %Argument, ptr %arguments, i64 1
  %out = load ptr, ptr %out.at
  store ptr %workspace, ptr %out
  ret i32 0
}
"""


@pytest.fixture
def address():
    parameters = [Parameter("size", "scalar", "int64"), Parameter("out", "output", "uint64")]
    kernel = handwritten.build(REPORT_ADDRESS, parameters)
    return lambda size: kernel(size).item()


def test_the_workspace_is_aligned_and_reused(address):
    for size in 1, 1000, 5 << 20:
        first = address(size)
        assert first % 64 == 0
        assert address(size) == address(1) == first


@pytest.mark.parametrize(("size", "text"), [(1 << 60, str(1 << 60)), (-8, "more than \\d+")])
def test_a_workspace_that_cannot_be_had(address, size, text):
    with pytest.raises(MemoryError, match=f"cannot allocate {text} bytes"):
        address(size)
    assert address(100) != 0


@pytest.mark.parametrize("callers", [8, 40])
def test_concurrent_calls_do_not_share_a_workspace(callers):
    n = te.var("n")
    A = te.placeholder((n,), "int32", name="A")
    B = te.compute((n,), lambda i: A[i] + 1, name="B")
    C = te.compute((n,), lambda i: B[i] + B[n - 1 - i], name="C")
    kernel = kernels.build([C], [A, C])

    def call(value):
        a = np.full(200_000 + value, value, "int32")
        return all((kernel(a) == 2 * value + 2).all() for _ in range(10))

    with ThreadPoolExecutor(callers) as executor:
        assert all(executor.map(call, range(callers)))
