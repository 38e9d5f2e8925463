"""`te.nd` on a GPU. These run in the emulator, on the stand-in driver, and on a GPU."""

import copy
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import te
from te import dtypes
from tests.gpu_runtime.foreigners import Interface, OnlyDLPack, mirror

M = np.arange(12, dtype="float32").reshape(3, 4)


def test_a_gpu_describes_itself(gpu):
    assert gpu.exist
    assert (gpu.max_threads_per_block, gpu.warp_size) == (1024, 32)
    assert float(gpu.compute_version) >= 5
    assert gpu.max_shared_memory_per_block >= 48 << 10
    assert gpu.multi_processor_count >= 1
    assert gpu.device_name
    assert not te.cuda(1000).exist
    assert te.cpu().warp_size is te.cpu().compute_version is None


@pytest.mark.parametrize("dtype", dtypes.ALL)
@pytest.mark.parametrize("values", [M.T, M[0, 1], M[:0]], ids=["strided", "rank 0", "empty"])
def test_there_and_back(gpu, dtype, values):
    values = values.astype(dtypes.to_numpy(dtype))
    array = te.nd.array(values, gpu)
    assert isinstance(array, te.nd.NDArray)
    assert (array.shape, array.dtype, array.device) == (values.shape, dtype, gpu)
    assert_array_equal(array.numpy(), values, strict=True)


def test_copies_in_every_direction(gpu):
    first = te.nd.array(M).copyto(gpu)
    second = first.copyto(te.nd.empty((3, 4), "int8", gpu))
    third = first.copyto(gpu)
    first[:] = 5
    assert_array_equal(first.asnumpy(), np.full((3, 4), 5))
    assert_array_equal(second.copyto(te.cpu()).numpy(), M.astype("int8"), strict=True)
    assert_array_equal(third.copyto(te.nd.empty((3, 4))).numpy(), M)
    first[:] = third
    assert_array_equal(first.copyfrom(first).numpy(), M)
    with pytest.raises(te.ArgumentError, match=r"shape \(4, 3\) into shape \(3, 4\)"):
        first.copyfrom(M.T)


def test_a_deep_copy_has_memory_of_its_own(gpu):
    first = te.nd.array(M, gpu)
    second = copy.deepcopy(first)
    first[:] = 0
    assert second.device == gpu
    assert_array_equal(second.numpy(), M)


@pytest.mark.parametrize("kind", [Interface, OnlyDLPack])
def test_foreign_arrays_are_copied(gpu, kind):
    for device in gpu, te.cpu():
        assert_array_equal(te.nd.array(mirror(M.T, gpu, kind), device).numpy(), M.T)


def test_a_copy_may_overlap_its_source(gpu):
    square = te.nd.array(M[:, :3], gpu)
    square.copyfrom(Interface(square, square._view.address, np.empty((3, 3), "float32").T))
    assert_array_equal(square.numpy(), M[:, :3].T)


def test_numpy_gets_a_copy_that_cannot_be_mistaken_for_a_view(gpu):
    array = te.nd.array(M, gpu)
    assert not np.asarray(array).flags.writeable
    assert np.array(array, "int32").flags.writeable
    with pytest.raises(ValueError, match="cannot be viewed from the CPU"):
        np.asarray(array, copy=False)
    assert repr(array).startswith("<te.nd.NDArray float32 (3, 4) on cuda(0)>\narray([[ 0.,")
    assert str(array) == str(M)


def test_from_dlpack_shares_memory_and_keeps_it_alive(gpu):
    source = mirror(M, gpu, OnlyDLPack)
    shared, alive = te.nd.from_dlpack(source), weakref.ref(source)
    te.nd.from_dlpack(shared).copyfrom(-M)
    assert_array_equal(source.owner.numpy().view("float32"), -M.ravel())
    del source
    assert alive() is not None
    del shared
    gpu.sync()
    gc.collect()
    assert alive() is None


def test_a_strided_share_is_read_and_written(gpu):
    shared = te.nd.from_dlpack(mirror(M.T, gpu, OnlyDLPack).__dlpack__())
    assert_array_equal(shared.numpy(), M.T)
    assert_array_equal(shared.copyfrom(-M.T).numpy(), -M.T)
    assert_array_equal(shared.copyfrom(te.nd.array(2 * M.T, gpu)).numpy(), 2 * M.T)


@pytest.mark.parametrize("size", [1 << 55, 1 << 70])
def test_out_of_memory(gpu, size):
    with pytest.raises(te.DeviceError, match=f"out of memory: cannot allocate {size} bytes"):
        te.nd.empty(size, "uint8", gpu)


def test_memory_is_reused(gpu):
    address = te.nd.empty(12345, device=gpu)._view.address
    assert address % 256 == 0
    assert te.nd.empty(12346, device=gpu)._view.address == address


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_export_by_dlpack(gpu, dtype):
    array = te.nd.array(M.astype(dtypes.to_numpy(dtype)), gpu)
    assert array.__dlpack_device__() == (2, 0)
    shared = te.nd.from_dlpack(array.__dlpack__(stream=1, max_version=(1, 0)))
    copied = te.nd.from_dlpack(array.__dlpack__(copy=True))
    assert (shared.dtype, shared.device) == (dtype, gpu)
    array[:] = 1
    assert_array_equal(shared.numpy(), np.ones((3, 4)))
    assert_array_equal(copied.numpy(), M)
    assert te.nd.from_dlpack(array.__dlpack__(dl_device=(1, 0))).device == te.cpu()


@pytest.mark.gpu
def test_export_by_the_array_interface(gpu):
    array = te.nd.array(M, gpu)
    assert array.__cuda_array_interface__ == {
        "version": 3,
        "shape": (3, 4),
        "typestr": "<f4",
        "data": (array._view.address, False),
        "strides": None,
        "stream": 1,
    }
