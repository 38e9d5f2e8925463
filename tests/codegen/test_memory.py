"""Scratch buffers neither overflow the stack nor are shared by threads."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import te
from tests.schedule.checks import chain, integers, verify


def on_small_stack(function, *arguments):
    previous = threading.stack_size(128 << 10)
    try:
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(function, *arguments).result()
    finally:
        threading.stack_size(previous)


def stack_bytes(kernel):
    return sum(map(int, re.findall(r"alloca \[(\d+) x i8\]", kernel.get_source("ll"))))


def mirrored(rows, columns):
    """Each row of C needs all of a row of B, so a buffer that threads shared would show."""
    _, _, B, _ = chain(rows, columns)
    C = te.compute((rows, columns), lambda i, j: B[i, j] * B[i, columns - 1 - j], name="C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], C.op.axis[0])
    return s, C


def mirror(a):
    return (a + 1) * (a[:, ::-1] + 1)


def test_small_cache_in_a_long_loop_is_allocated_once():
    _, _, B, _ = chain(1024, 1024 + 15)
    k = te.reduce_axis((0, 16), name="k")
    C = te.compute((1024, 1024), lambda i, j: te.sum(B[i, j + k], axis=k), name="C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], C.op.axis[1])
    kernel, a = te.build(s), integers(1024, 1024 + 15)
    for function in kernel.get_source("ll").split("\ndefine ")[1:]:
        assert "alloca" not in function.partition("\n\n")[2]
    expected = sum(a[:, n : n + 1024] + 1 for n in range(16))
    np.testing.assert_array_equal(on_small_stack(kernel, a), expected)


def test_large_local_cache_is_not_on_the_stack():
    s, A, B, _ = chain(2048, 2048, dtype="float32")
    s.cache_read(A, "local", B)
    s[B].set_scope("local")
    kernel, a = te.build(s), integers(2048, 2048, dtype="float32")
    assert stack_bytes(kernel) == 0
    np.testing.assert_array_equal(on_small_stack(kernel, a), (a + 1) * 2)


@pytest.mark.parametrize("size", [512, 2048])
@pytest.mark.parametrize("attached", [False, True])
def test_many_live_buffers_share_one_stack_budget(size, attached):
    A = te.placeholder((2, size), "int32", name="A")
    rows = 2 if attached else 1
    parts = [te.compute((rows, size), lambda i, j: A[i, j] * n) for n in range(100)]  # noqa: B023
    C = te.compute((rows, size), lambda i, j: sum(x[i, size - 1 - j] for x in parts), name="C")
    s = te.create_schedule(C.op)
    for part in parts if attached else ():
        s[part].compute_at(s[C], C.op.axis[0])
    kernel, a = te.build(s), integers(2, size)
    assert stack_bytes(kernel) <= 32 << 10
    np.testing.assert_array_equal(on_small_stack(kernel, a), a[:rows, ::-1] * 4950)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("columns", [61, 5003], ids=["stack", "workspace"])
def test_scratch_in_a_parallel_loop_is_private(columns, symbolic):
    s, C = mirrored(211, te.var("n") if symbolic else columns)
    s[C].parallel(C.op.axis[0])
    kernel, a = te.build(s), integers(211, columns)
    for _ in range(5):
        verify(kernel, [a], mirror(a))


def test_scratch_in_a_vector_loop_is_private_to_each_lane():
    s, C = mirrored(13, 1009)
    s[C].vectorize(C.op.axis[0])
    verify(te.build(s), [integers(13, 1009)], mirror(integers(13, 1009)))


def test_scratch_is_private_to_each_caller():
    s, C = mirrored(te.var("m"), te.var("n"))
    s[C].parallel(C.op.axis[0])
    kernel = te.build(s)
    arrays = [integers(53, 1009 * (n % 5 + 1), seed=n) for n in range(32)]
    with ThreadPoolExecutor(4) as executor:
        for a, result in zip(arrays, executor.map(kernel, arrays), strict=True):
            np.testing.assert_array_equal(result, mirror(a))


def test_external_call_in_a_parallel_loop_has_its_own_arguments():
    A = te.placeholder((100_003,), "int32", name="A")
    B = te.compute(A.shape, lambda i: te.tir.call_pure_extern("int32", "abs", A[i]), name="B")
    s = te.create_schedule(B.op)
    s[B].parallel(B.op.axis[0])
    verify(te.build(s), [integers(100_003)], abs(integers(100_003)))


def test_buffer_is_not_reused_while_a_later_stage_needs_it():
    size = te.var("n")
    stages = [te.placeholder((size,), "int32", name="A")]
    stages += [te.compute((size,), lambda i: stages[0][i] + 1)]
    for _ in range(6):
        stages.append(te.compute((size,), lambda i: stages[-1][size - 1 - i] * 2))
    C = te.compute((size,), lambda i: stages[-1][i] - stages[1][size - 1 - i], name="C")
    kernel = te.build(te.create_schedule(C.op))
    for a in (integers(5), integers(10_007), integers(1)):
        verify(kernel, [a], (a + 1) * 64 - (a[::-1] + 1))


def test_scratch_too_large_to_exist_is_a_memory_error():
    n = te.var("n")
    B = te.compute((n, n, n), lambda i, j, k: i + j + k, name="B")
    C = te.compute((2,), lambda i: B[i * (n - 1), i * (n - 1), i * (n - 1)], name="C")
    kernel = te.build(te.create_schedule(C.op), [n, C])
    with pytest.raises(MemoryError):
        kernel(2**22)
    assert kernel(5).tolist() == [0, 12]
