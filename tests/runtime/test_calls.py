"""The forms of a call: outputs left out, keywords, scalars, constants and failures."""

import copy
import math
import sys

import numpy as np
import pytest

import te
from te import dtypes
from te.ir.expr import ONE, Failure
from te.runtime.signature import Parameter
from tests.runtime import handwritten, kernels

A4 = np.arange(4, dtype="float32")


@pytest.fixture(params=["llvm", "interpret"])
def target(request):
    return request.param


def test_an_output_left_out_is_new_each_time_and_follows_the_sizes(target):
    sizes = [3, 3, 3, 5, 5, 3]
    results = [kernels.copy(target)(np.full(n, i, "float32")) for i, n in enumerate(sizes)]
    assert [result.tolist() for result in results] == [[i] * n for i, n in enumerate(sizes)]


def test_a_result_is_of_the_kind_of_the_inputs(target):
    for _ in range(2):
        assert type(kernels.copy(target)(A4)) is np.ndarray
        assert type(kernels.copy(target)(te.nd.array(A4))) is te.nd.NDArray


def test_a_call_returns_only_what_it_allocated(target):
    A = te.placeholder((4,), name="A")
    B = te.compute((4,), lambda i: A[i] + 1, name="B")
    C = te.compute((2,), lambda i: A[i].astype("int8"), name="C")
    kernel = kernels.build([B, C], [A, B, C], target)
    for _ in range(2):
        b, c = kernel(A4)
        assert (b.tolist(), c.tolist(), c.dtype) == ([1, 2, 3, 4], [0, 1], np.int8)
    assert kernel(A4, b).tolist() == [0, 1]
    assert kernel(A4, C=c).tolist() == [1, 2, 3, 4]
    assert kernel(A4, b, c) is None


def test_a_shape_may_follow_from_a_scalar(target):
    n = te.var("n")
    B = te.compute((n + 1,), lambda i: i, name="B")
    kernel = kernels.build([B], [n, B], target)
    for size in 2, 2, 4, 1:
        assert kernel(size).tolist() == list(range(size + 1))
    with pytest.raises(te.ArgumentError, match=r"B would have a negative size: \(-4,\).*n is -5"):
        kernel(-5)


def test_an_output_that_sets_a_size_cannot_be_left_out(target):
    B = te.compute((te.var("n"),), lambda i: i, name="B")
    with pytest.raises(te.ArgumentError, match=r"B cannot be left out.*\(n,\)"):
        kernels.build([B], [B], target)()


def test_keywords(target):
    c = np.zeros(4, "float32")
    kernels.add(target)(A4, C=c, B=A4)
    assert c.tolist() == kernels.add(target)(B=A4, A=A4).tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize(
    ("positional", "keywords", "message"),
    [
        (1, [], r"add\(A, B, C\) takes 3 arguments, got 1: B is missing"),
        (4, [], r"add\(A, B, C\) takes 3 arguments, got 4"),
        (2, ["A"], "A is given twice"),
        (2, ["self"], "no argument named self"),
    ],
)
def test_wrong_argument_lists(target, positional, keywords, message):
    with pytest.raises(te.ArgumentError, match=message):
        kernels.add(target)(*[A4] * positional, **dict.fromkeys(keywords, A4))


def test_repeated_names_are_told_apart_by_position():
    kernel = handwritten.build(handwritten.DO_NOTHING, [Parameter("x", "input", "int8", ())] * 2)
    with pytest.raises(te.ArgumentError, match="several arguments named x"):
        kernel(np.int8(1), x=np.int8(1))
    with pytest.raises(te.ArgumentError, match=r"x \(number 2\) has dtype int16"):
        kernel(np.int8(1), np.int16(1))


def echo(dtype, target):
    x = te.var("x", dtype)
    B = te.compute((), lambda: x, name="B")
    kernel = kernels.build([B], [x, B], target)

    def call(value):
        """The value as the kernel sees it, which must not depend on the form of the call."""
        out = np.zeros((), dtypes.to_numpy(dtype))
        kernel(value, out)
        assert out.tobytes() == kernel(x=value).tobytes()
        return out.item()

    return call


@pytest.mark.parametrize("dtype", [*dtypes.SIGNED, *dtypes.UNSIGNED])
def test_integer_scalars(target, dtype):
    call = echo(dtype, target)
    low, high = dtypes.integer_range(dtype)
    for value in low, high, True, np.int64(7), np.uint8(7), np.dtype(dtype).type(high):
        assert call(value) == value
    for value in low - 1, high + 1, 10**30:
        with pytest.raises(te.ArgumentError, match=f"x is {value}, expected {low} to {high}"):
            call(value)
    for value in 1.0, np.float32(1), "1", None, np.ones(1, dtype):
        with pytest.raises(te.ArgumentError, match=r"x has type .*, expected an integer"):
            call(value)


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_float_scalars(target, dtype):
    call = echo(dtype, target)
    for value in 0.1, -1.0, -1, 3, np.float64(0.3), np.float32(0.5), np.int8(2), -math.inf:
        assert call(value) == dtypes.round_float(float(value), dtype)
    assert math.isnan(call(math.nan))
    with pytest.raises(te.ArgumentError, match="expected at most"):
        call(10**400 if dtype == "float64" else 1e39)
    for value in 1j, "1", None:
        with pytest.raises(te.ArgumentError, match=f"expected a {dtype} number"):
            call(value)


def test_bool_scalars(target):
    call = echo("bool", target)
    assert [call(value) for value in (True, False, np.True_)] == [True, False, True]
    with pytest.raises(te.ArgumentError, match="x is 2"):
        call(2)


def test_constants_are_passed_by_the_kernel(target):
    A = te.placeholder((4,), name="A")
    W = te.constant(A4[::-1])
    B = te.compute((4,), lambda i: A[i] * W[i], name="B")
    assert kernels.build([B], [A, B], target)(A4).tolist() == [0, 2, 2, 0]


def test_six_thousand_arguments():
    text = """
    define i32 @kernel(ptr %arguments, ptr %context) {
      %last.at = getelementptr %Argument, ptr %arguments, i64 5999
      %out.at = getelementptr %Argument, ptr %arguments, i64 6000
      %last = load ptr, ptr %last.at
      %out = load ptr, ptr %out.at
      %value = load i64, ptr %last
      store i64 %value, ptr %out
      ret i32 0
    }"""
    parameters = [Parameter(f"x{i}", "input", "int64", (ONE,)) for i in range(6000)]
    kernel = handwritten.build(text, [*parameters, Parameter("out", "output", "int64", (ONE,))])
    inputs, out = list(np.arange(6000).reshape(-1, 1)), np.zeros(1, "int64")
    kernel(*inputs, out)
    assert out.tolist() == kernel(*inputs).tolist() == [5999]
    assert len(repr(kernel)) < 200


@pytest.mark.parametrize(
    ("status", "error", "message"),
    [
        (4, te.BoundsError, "B reads A\\[7\\]"),
        (5, te.ArgumentError, "7 is odd"),
        (6, te.InternalError, "unknown status 6"),
    ],
)
def test_failures_that_a_kernel_reports(status, error, message):
    text = f"""
    define i32 @kernel(ptr %arguments, ptr %context) {{
      %detail.at = getelementptr %Context, ptr %context, i32 0, i32 7, i32 3
      store i64 7, ptr %detail.at
      ret i32 {status}
    }}"""
    failures = (Failure("bounds", "B reads A[{3}]"), Failure("argument", "{3} is odd"))
    with pytest.raises(error, match=message):
        handwritten.build(text, failures=failures)()


def test_no_call_keeps_a_reference_to_its_arguments():
    kernel, a, c, wrong = kernels.add(), te.nd.array(A4), A4.copy(), np.zeros(5, "float32")
    watched = (a, a._array, c, wrong)
    before = [sys.getrefcount(each) for each in watched]
    for _ in range(20):
        kernel(a, a, c)
        kernel(a, c)
        kernel(a, c, c)
        for arguments in (a, wrong, c), (a, c, 1):
            with pytest.raises(te.ArgumentError):
                kernel(*arguments)
    del arguments
    assert [sys.getrefcount(each) for each in watched] == before


def test_what_a_kernel_tells_about_itself(target):
    kernel = kernels.add(target)
    assert isinstance(kernel, te.runtime.Kernel)
    assert [tensor.name for tensor in kernel.args] == ["A", "B", "C"]
    assert repr(kernel) == "<Kernel add(A: float32[n], B: float32[n], C: out float32[n])>"
    assert (
        kernel[kernel.entry_name] is kernel.get_function("add") is copy.deepcopy(kernel) is kernel
    )
    with pytest.raises(te.Error, match="no function 'sub' here, only 'add'"):
        kernel["sub"]
