"""Correct kernels give NumPy's results, and no alarm."""

import numpy as np
import pytest

from tests.emulator.launching import Kernels, SharedBuffer, aligned, compiled, zeros


@pytest.mark.parametrize("n", [37, 256])
def test_tiled_matmul(correct, n):
    a, b = np.random.default_rng(0).integers(-4, 5, (2, n, n)).astype("float32")
    c, tiles = zeros((n, n)), -(-n // 16)
    correct.matmul((tiles, tiles), (16, 16), a, b, c, n, 0, False)
    np.testing.assert_array_equal(c, a @ b)


@pytest.mark.parametrize("threads", [1, 16, 1024])
@pytest.mark.parametrize("listed", [False, True])
def test_a_sum_in_dynamic_shared_memory(correct, threads, listed):
    a, b = np.arange(3 * threads, dtype="int32"), zeros(3, "int32")
    shared = [SharedBuffer("partial", "partial", "int32", 4 * threads, 64)] * listed
    correct.tree_sum(3, threads, a, b, 0, False, dynamic=64 + 4 * threads, shared=shared)
    np.testing.assert_array_equal(b, a.reshape(3, -1).sum(1))


def test_threads_know_their_coordinates_before_and_after_a_barrier(correct):
    shape = (2, 3, 4, 3, 5, 7)
    out = zeros((*shape, 6), "uint32")
    correct.coordinates((4, 3, 2), (7, 5, 3), out)
    np.testing.assert_array_equal(out, np.moveaxis(np.indices(shape), 0, -1))


def test_wide_accesses(correct):
    a, b = aligned(np.arange(256, dtype="float32")), zeros(256)
    correct.wide(1, 64, a, b)
    np.testing.assert_array_equal(b, 2 * a[::-1])


def test_threads_and_blocks_may_write_the_same_value(correct):
    a, b = aligned(np.array([*range(15), np.nan], "float32")), zeros(16)
    correct.redundant(3, 70, a, b)
    np.testing.assert_array_equal(b, a.reshape(2, 8)[:, ::-1].ravel())


def test_threads_may_write_different_bytes_of_one_element(correct):
    words = zeros(8, "int32")
    correct.bytes_of_words(1, 32, words)
    np.testing.assert_array_equal(words.view("uint8"), np.arange(1, 33))


def test_atomics_and_the_status_do_not_race(correct):
    a = np.random.default_rng(0).integers(0, 8, 500, "int32")
    counts, status = zeros(8, "int32"), zeros(5, "uint64")
    correct.histogram(5, 100, a, counts, status)
    np.testing.assert_array_equal(counts, np.bincount(a))
    assert status[:2].tolist() == [7, 1]


def test_each_thread_has_room_for_half_a_megabyte(correct):
    out = zeros(64, "int32")
    correct.large_locals(1, 64, out, 512)
    np.testing.assert_array_equal(out, sum(range(0, 128 * 1024, 512)) + 256 * np.arange(64))


def test_arguments_may_be_the_same_array(correct):
    a = np.arange(5000, dtype="int32")
    correct.shift(50, 100, a, a, 3)
    np.testing.assert_array_equal(a, np.arange(5000) + 3)


def test_what_a_launch_does_not_write_is_kept(correct):
    a, b = np.arange(1100, dtype="int32"), np.full(5000, -1, "int32")
    correct.shift(11, 100, a, b[7:], 0)
    np.testing.assert_array_equal(b, [-1] * 7 + a.tolist() + [-1] * 3893)


def test_an_empty_grid_does_nothing(correct):
    b = zeros(4, "int32")
    correct.shift(0, 4, zeros(0, "int32"), b, 1)
    assert not b.any()


def test_unset_local_values_are_poison():
    kernels, out = compiled("correct"), zeros(1)
    kernels.unset_local(1, 1, out, 2, 2)
    assert out[0] == 1
    kernels.unset_local(1, 1, out, 0, 2)
    assert not abs(out[0]) < 1e30


def test_unset_shared_values_are_poison_even_without_checks():
    b = zeros(2)
    compiled("broken", False).stale_shared(2, 1, b)
    np.testing.assert_array_equal(b, [1, np.nan])


def test_names_that_the_system_uses_are_free(checked):
    source = """
    #include <mma.h>
    extern "C" __global__ void select(int* I, int unix, int linux, int y0, int j1, int line) {
      __shared__ int current[1];  // not __shared__ int other[2];
      int errno = unix + linux, NULL = y0 + j1, EOF = line, Word = 1, call = 2;
      current[0] = errno + NULL + EOF + Word + call;
      I[0] = current[0];
    }
    extern "C" __global__ void index(int* free) { free[1] = 5; }
    extern "C" __global__ void nothing() {}
    """
    kernels, out = Kernels(source, checked), zeros(2, "int32")
    kernels.select(1, 1, out, 1, 2, 3, 4, 5)
    kernels.index(1, 1, out)
    kernels.nothing(2, 2)
    assert out.tolist() == [18, 5]
