"""Accesses that are out of range, misaligned, forbidden or of unset memory."""

import numpy as np
import pytest

import te
from tests.emulator.launching import SharedBuffer, aligned, compiled, raises, zeros

TILE = [SharedBuffer("A.shared", "tile_1", "float32", 32)]


@pytest.mark.parametrize(
    ("start", "to", "message"),
    [
        (1, 0, "In stage_copy, thread 7 of block 0 reads A[8], but A has 8 elements."),
        (-1, 0, "thread 0 of block 0 reads A[-1], but A has 8 elements."),
        (0, 3, "thread 5 of block 0 writes B[8], but B has 8 elements."),
        (0, -8, "thread 0 of block 0 writes B[-8]"),
        (100_000, 0, "reads A[100000]"),
        (1 << 28, 0, "reads memory far outside every array"),
        (0, 1 << 44, "writes memory far outside every array"),
    ],
)
def test_a_global_access_out_of_range_is_stopped_though_the_arrays_adjoin(
    broken, start, to, message
):
    memory = np.arange(32, dtype="float32")
    a, b = memory[8:16], memory[16:24]
    with raises(te.BoundsError, message):
        broken.copy(1, 8, a, b, start, to)
    assert [*memory[:16], *memory[24:]] == [*range(16), *range(24, 32)]
    broken.copy(1, 8, a, b, 0, 0)
    np.testing.assert_array_equal(b, a)


def test_an_empty_array_has_no_element(broken):
    with raises(te.BoundsError, "reads A[0], but A has 0 elements"):
        broken.copy(1, 1, zeros(0), zeros(1), 0, 0)


def test_a_wide_access_must_fit_whole(broken):
    with raises(te.BoundsError, "but A has 6 elements"):
        broken.copy_wide(1, 1, zeros(6), zeros(8), 4, 0)
    with raises(te.BoundsError, "but B has 7 elements"):
        broken.copy_wide(1, 1, zeros(8), zeros(7), 0, 4)


def test_a_wide_access_must_be_aligned(broken):
    message = "by a misaligned access: the address must be a multiple of 16 bytes."
    with raises(te.DeviceError, f"A[2] {message}"):
        broken.copy_wide(1, 1, zeros(8), zeros(8), 2, 0)
    with raises(te.DeviceError, f"B[0] {message}"):
        broken.copy_wide(1, 1, zeros(8), aligned(zeros(8), offset=8), 0, 0)


def test_shared_memory_is_aligned_only_as_declared(broken):
    with raises(te.DeviceError, "tile[0] by a misaligned access"):
        broken.weakly_aligned(1, 1, zeros(1))


def test_an_input_cannot_be_written(broken):
    a = zeros(4)
    with raises(te.DeviceError, "thread 0 of block 0 writes A[3], which the kernel may only read"):
        broken.write_input(1, 1, a)
    assert not a.any()


@pytest.mark.parametrize(("written", "read"), [(8, 0), (-1, 0), (0, 8), (0, -3)])
def test_a_shared_index_out_of_range(broken, written, read):
    with raises(te.BoundsError, f"A.shared[{written + read}], but A.shared has 8 elements"):
        broken.shared_index(1, 1, zeros(1), written, read, shared=TILE)


def test_a_read_of_unset_shared_memory(broken):
    with raises(te.DeviceError, "reads A.shared[3] in shared memory, which no thread of the block"):
        broken.shared_index(1, 1, zeros(1), 2, 3, shared=TILE)
    with raises(te.DeviceError, "thread 0 of block 1 reads tile[5] in shared memory, which no"):
        broken.stale_shared(2, 4, zeros(2))
    with raises(te.DeviceError, "reads sums[0] in shared memory, which no"):
        broken.accumulate_unset(1, 8, zeros(8))


def test_dynamic_shared_memory_names_every_buffer_at_a_place(broken):
    shared = [
        SharedBuffer("P", "tile", "float32", 32, 32),
        SharedBuffer("Q", "other", "float16", 16, 40),
    ]
    with raises(te.DeviceError, "reads P[3] or Q[2] in shared memory, which no thread"):
        broken.dynamic_index(1, 1, zeros(1), 0, 3, dynamic=64, shared=shared)


@pytest.mark.parametrize(
    ("index", "dynamic", "message"),
    [
        (8, 64, "writes P[8], but P has 8 elements"),
        (8, 128, "writes P[8], but P has 8 elements"),
        (-1, 64, "writes P[-1], but P has 8 elements"),
        (4, 48, "writes P[4], but the launch has 48 bytes of dynamic shared memory"),
    ],
)
def test_a_dynamic_shared_index_out_of_range(broken, index, dynamic, message):
    shared = [SharedBuffer("P", "tile", "float32", 32, 32)]
    with raises(te.BoundsError, message):
        broken.dynamic_index(1, 1, zeros(1), index, 0, dynamic=dynamic, shared=shared)


@pytest.mark.parametrize(
    ("written", "read", "message"),
    [
        (4, 0, "thread 0 of block 0 accesses sums[4], but sums has 4 elements.\n  line "),
        (-1, 0, "sums[-1], but sums has 4 elements"),
        (0, 1 << 30, f"others[{1 << 30}], but others has 6 elements"),
    ],
)
def test_a_local_index_out_of_range(broken, written, read, message):
    with raises(te.BoundsError, message):
        broken.local_index(1, 1, zeros(1), written, read)


def test_a_wide_local_access_must_fit_and_be_aligned(broken):
    with raises(te.BoundsError, "beyond the end of the local array held"):
        broken.local_wide(1, 1, zeros(1), 4)
    with raises(te.DeviceError, "the local array held by a misaligned access"):
        broken.local_wide(1, 1, zeros(1), 1)


def test_a_reference_just_past_a_local_array():
    x = np.ones(1, "float16")
    compiled("numbers").add_to_local(1, 1, x, 3)
    assert x[0] == 2
    with raises(te.BoundsError, "thread 0 of block 0 accesses"):
        compiled("numbers").add_to_local(1, 1, x, 4)


def test_an_integer_division_by_zero_does_not_end_the_process(broken):
    with raises(te.DeviceError, "thread 0 of block 0 divides an integer by zero"):
        broken.divide(1, 1, zeros(1, "int32"), 0)
