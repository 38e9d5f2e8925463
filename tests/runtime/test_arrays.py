"""Which arrays a kernel takes, and how it refuses the others."""

import array
import ctypes
import pickle
import tracemalloc

import numpy as np
import pytest

import te
from te import dtypes
from tests.runtime import kernels


@pytest.fixture(params=["llvm", "interpret"])
def target(request):
    return request.param


def floats(*shape):
    return np.random.default_rng(shape).integers(-99, 99, shape).astype("float32")


def misaligned(values):
    result = np.zeros(values.nbytes + 1, "uint8")[1:].view(values.dtype)
    result[:] = values
    assert not result.flags.aligned
    return result


def read_only(values):
    result = values.copy()
    result.flags.writeable = False
    return result


class OnlyDLPack:
    def __init__(self, values, device=(1, 0)):
        self.values, self.device = values, device

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


INPUTS = {
    "offset": lambda a: np.concatenate([a[:1], a])[1:],
    "strided": lambda a: np.repeat(a, 3)[::3],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "swapped back": lambda a: a.view(a.dtype.newbyteorder().newbyteorder()),
    "ctypes": lambda a: (ctypes.c_float * len(a))(*a),
    "unpickled": lambda a: pickle.loads(pickle.dumps(a)),
    "misaligned": misaligned,
    "read-only": read_only,
    "te.nd": lambda a: te.nd.array(a),
    "DLPack": OnlyDLPack,
    "strided DLPack": lambda a: OnlyDLPack(np.repeat(a, 2)[::2]),
    "old DLPack": OldDLPack,
    "buffer": lambda a: array.array("f", a),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_inputs_of_any_layout(target, kind):
    a, b, c = floats(13), floats(1, 13)[0], np.full(13, np.nan, "float32")
    assert kernels.add(target)(INPUTS[kind](a), b, c) is None
    np.testing.assert_array_equal(c, a + b)


def test_transposed_and_broadcast_inputs(target):
    a, b = floats(5, 7).T, np.broadcast_to(floats(5), (7, 5))
    np.testing.assert_array_equal(kernels.add(target, rank=2)(a, b), a + b)


def test_the_stride_of_a_unit_axis_is_ignored(target):
    a, c = (np.lib.stride_tricks.as_strided(floats(n), (1, 77), (4, 4)) for n in (77, 78))
    kernels.add(target, rank=2)(a, a, c)
    np.testing.assert_array_equal(c, 2 * a)


@pytest.mark.parametrize("wrap", [OnlyDLPack, OldDLPack, memoryview, te.runtime.nd.from_dlpack])
def test_outputs_are_written_in_place(target, wrap):
    a, storage = floats(13), np.zeros(15, "float32")
    kernels.add(target)(a, a, wrap(storage[1:14]))
    np.testing.assert_array_equal(storage, [0, *2 * a, 0])


@pytest.mark.parametrize("wrap", [np.asarray, read_only, OnlyDLPack, te.runtime.nd.array])
def test_contiguous_arguments_are_not_copied(wrap):
    kernel, a, c = kernels.add(), wrap(floats(1 << 18)), floats(1 << 18)
    kernel(a, a, c)
    tracemalloc.start()
    kernel(a, a, c)
    kernel(a, a, C=c)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < c.nbytes // 10


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_each_dtype_is_taken_and_no_other(dtype):
    kernel = kernels.copy(dtype=dtype)
    for other in dtypes.ALL:
        a = np.array([1, 0, 1], dtypes.to_numpy(other))
        b = np.zeros(3, dtypes.to_numpy(dtype))
        if other == dtype:
            kernel(a, b)
            assert b.tolist() == kernel(read_only(a)).tolist() == [1, 0, 1]
        else:
            with pytest.raises(te.ArgumentError, match=f"A has dtype {other}, expected {dtype}"):
                kernel(a, b)


def test_long_long_is_int64(target):
    assert kernels.copy(target, "int64")(np.array([-3], np.longlong)).tolist() == [-3]


def test_rank_zero(target):
    a, c = np.array(2, "float32"), np.zeros((), "float32")
    kernel = kernels.add(target, rank=0)
    kernel(a, np.float32(3), c)
    assert c == 5
    result = kernel(a, a)
    assert (type(result), result.shape, result) == (np.ndarray, (), 4)
    with pytest.raises(te.ArgumentError, match=r"C .* read-only"):
        kernel(a, a, np.float32(0))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_arrays(target, shape):
    a = np.zeros(shape, "float32")
    assert kernels.add(target, rank=2)(a, a, a) is None
    assert kernels.add(target, rank=2)(a, a).shape == shape


@pytest.mark.parametrize(
    ("b", "message"),
    [
        (np.zeros(4), "B has dtype float64, expected float32"),
        (np.zeros(4, "datetime64[s]"), r"B has dtype datetime64\[s\], expected float32"),
        (floats(2, 2), r"B has rank 2 and shape \(2, 2\), expected rank 1 and shape \(n,\)"),
        (floats(5), r"B has shape \(5,\), expected \(4,\).*\(n,\).*A .*\(4,\)"),
        ([1.0, 2.0, 3.0, 4.0], "B has type list, expected an array"),
        (None, "B has type NoneType, expected an array"),
        (1.0, "B has type float, expected an array"),
        (OnlyDLPack(floats(4), device=(2, 1)), r"B .* on cuda\(1\), expected the CPU"),
    ],
)
def test_wrong_inputs(target, b, message):
    c = np.zeros(4, "float32")
    with pytest.raises(te.ArgumentError, match=message):
        kernels.add(target)(floats(4), b, c)
    assert not c.any()


@pytest.mark.parametrize(
    "kind", ["strided", "reversed", "strided DLPack", "byte-swapped", "misaligned"]
)
def test_an_output_may_have_any_layout(target, kind):
    c = INPUTS[kind](np.zeros(4, "float32"))
    kernels.add(target)(floats(4), floats(4), c)
    assert getattr(c, "values", c).tolist() == (2 * floats(4)).tolist()


def test_a_read_only_output_is_refused(target):
    with pytest.raises(te.ArgumentError, match="C is read-only"):
        kernels.add(target)(floats(4), floats(4), INPUTS["read-only"](np.zeros(4, "float32")))


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        (slice(0, 4), slice(0, 4)),
        (slice(0, 4), slice(3, 7)),
        (slice(3, 7), slice(0, 4)),
        (slice(3, None, -1), slice(0, 4)),
        (slice(0, 8, 2), slice(4, 8)),
    ],
)
def test_an_input_is_read_before_an_output_that_overlaps_it(target, source, destination):
    A = te.placeholder((4,), name="A")
    B = te.compute((4,), lambda i: A[3 - i], name="B")
    reverse = kernels.build([B], [A, B], target)
    storage = np.arange(8, dtype="float32")
    expected = storage.copy()
    expected[destination] = storage[source][::-1]
    reverse(storage[source], storage[destination])
    assert storage.tolist() == expected.tolist()


def test_outputs_may_not_overlap_each_other(target):
    A = te.placeholder((4,), name="A")
    B = te.compute((4,), lambda i: A[i] + 1, name="B")
    C = te.compute((4,), lambda i: A[i] + 2, name="C")
    out = te.nd.empty((4,))
    with pytest.raises(te.ArgumentError, match="B overlaps argument C"):
        kernels.build([B, C], [A, B, C], target)(floats(4), out, np.asarray(out))


def test_inputs_may_overlap_and_an_output_may_lie_beside_or_between_them(target):
    storage = np.arange(8, dtype="float32")
    kernels.add(target)(storage[:4], storage[:4], storage[4:])
    assert storage.tolist() == [0, 1, 2, 3, 0, 2, 4, 6]
    kernels.add(target)(storage[::7], storage[::7], storage[3:5])
    assert storage.tolist() == [0, 1, 2, 0, 12, 2, 4, 6]
