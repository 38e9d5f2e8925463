import numpy as np
import pytest

import te
from te import dtypes
from tests.runtime import kernels

torch = pytest.importorskip("torch")


@pytest.fixture(params=["llvm", "interpret"])
def add(request):
    return kernels.add(request.param)


def ramp():
    return torch.arange(4.0)


def negative_view():
    """One element, so that the view is contiguous and only its negative bit sets it apart."""
    tensor = torch.tensor([1 + 2j]).conj().imag
    assert tensor.is_neg()
    assert tensor.is_contiguous()
    return tensor


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_each_dtype_in_place_and_returned(dtype):
    kernel = kernels.copy(dtype=dtype)
    a = torch.tensor([1, 0, 1]).to(getattr(torch, dtype))
    b = torch.zeros_like(a)
    assert kernel(a, b) is None
    for result in b, kernel(a), kernel(a):
        assert (result.dtype, result.tolist()) == (a.dtype, [1, 0, 1])


def test_tensors_mix_with_other_arrays(add):
    c = torch.zeros(6)
    add(np.ones(4, "float32"), te.nd.array(ramp()), c[1:5])
    assert c.tolist() == [0, 1, 2, 3, 4, 0]


def test_strided_inputs():
    a, b, c = torch.arange(6.0).reshape(2, 3).T, torch.ones(2).expand(3, 2), torch.zeros(3, 2)
    kernels.add(rank=2)(a, b, c)
    assert torch.equal(c, a + b)


def test_rank_zero_and_empty():
    assert kernels.add(rank=0)(torch.tensor(1.0), torch.tensor(2.0)).item() == 3
    assert kernels.add()(torch.zeros(0), torch.zeros(0), torch.zeros(0)) is None
    assert kernels.add()(torch.zeros(0), torch.zeros(0)).shape == (0,)


def test_the_negative_bit_is_honoured(add):
    c = torch.zeros(1)
    add(negative_view(), torch.zeros(1), c)
    assert c.tolist() == [-2]
    with pytest.raises(te.ArgumentError, match=r"C .* negative bit"):
        add(c, c, negative_view())


def test_an_input_that_requires_grad_is_read_as_detached(add):
    result = add(torch.nn.Parameter(ramp()), ramp().requires_grad_() * 2)
    assert (result.tolist(), result.requires_grad) == ([0, 3, 6, 9], False)


def test_an_output_that_requires_grad_needs_no_grad(add):
    c = torch.nn.Parameter(torch.zeros(4))
    with pytest.raises(te.ArgumentError, match=r"C .* requires grad"):
        add(ramp(), ramp(), c)
    with torch.no_grad():
        add(ramp(), ramp(), c)
    assert c.tolist() == [0, 2, 4, 6]


def test_autograd_notices_that_a_saved_tensor_was_overwritten(add):
    saved = ramp()
    loss = (ramp().requires_grad_() * saved).sum()
    add(ramp(), ramp(), saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(add):
    with torch.inference_mode():
        c = torch.zeros(4)
        add(ramp(), ramp(), c)
    assert c.tolist() == [0, 2, 4, 6]


def test_a_tensor_can_still_be_resized_after_a_call(add):
    a, c = ramp(), torch.zeros(4)
    add(a, a, C=c)
    assert a.resize_(1000).shape == c.resize_(1000).shape == (1000,)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ramp().double(), "has dtype float64, expected float32"),
        (lambda: ramp().int(), "has dtype int32, expected float32"),
        (lambda: ramp().cfloat(), "dtype complex64"),
        (lambda: torch.zeros(5), r"has shape \(5,\), expected \(4,\)"),
        (lambda: torch.zeros(4, 1), "has rank 2"),
        (lambda: torch.zeros(1).expand(4), "has elements that may share memory"),
        (lambda: torch.zeros(4, device="meta"), "on meta, expected the CPU"),
        (lambda: ramp().to_sparse(), "sparse"),
    ],
)
def test_wrong_tensors(add, make, message):
    with pytest.raises(te.ArgumentError, match=f"argument C .*{message}"):
        add(ramp(), ramp(), make())


def test_overlap(add):
    a = torch.arange(7.0)
    add(0 * ramp(), a[:4], a[3:])
    assert a.tolist() == [0, 1, 2, 0, 1, 2, 3]
    add(a.numpy()[:4], a[:4], a[::2])
    assert a.tolist() == [0, 1, 2, 0, 4, 2, 0]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool"])
def test_dlpack_round_trips_share_memory(dtype):
    tensor = torch.zeros(3, dtype=getattr(torch, dtype))
    for source in tensor, torch.to_dlpack(tensor):
        array = te.nd.from_dlpack(source)
        back = torch.from_dlpack(array)
        assert (array.dtype, back.dtype, back.data_ptr()) == (
            dtype,
            tensor.dtype,
            tensor.data_ptr(),
        )
    array[:] = 1
    assert tensor.tolist() == [1, 1, 1]
