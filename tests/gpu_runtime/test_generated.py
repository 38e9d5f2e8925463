"""Kernels from `te.build`. These run in the emulator, on the stand-in driver, and on a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import te
from tests.gpu_runtime.foreigners import mirror, shifted

pytestmark = pytest.mark.usefixtures("cuda_target")

M = np.arange(35, dtype="float32").reshape(5, 7)


def test_the_classic_pattern_with_wide_accesses():
    A = te.placeholder((1024,), name="A")
    B = te.compute(A.shape, lambda i: A[i] + 1, name="B")
    s = te.create_schedule(B.op)
    rest, lanes = s[B].split(B.op.axis[0], factor=4)
    blocks, threads = s[B].split(rest, factor=64)
    s[B].bind(blocks, te.thread_axis("blockIdx.x"))
    s[B].bind(threads, te.thread_axis("threadIdx.x"))
    s[B].vectorize(lanes)
    kernel, device = te.build(s, [A, B], "cuda"), te.device("cuda", 0)
    values = np.arange(1024, dtype="float32")
    b = te.nd.empty((1024,), "float32", device)
    kernel(te.nd.array(values, device), b)
    assert_array_equal(b.numpy(), values + 1)
    assert_array_equal(kernel(mirror(shifted(values, 4), device)).numpy(), values + 1)
    assert "__global__" in kernel.imported_modules[0].get_source()


def test_stages_with_symbolic_sizes_a_constant_and_a_scalar(gpu):
    A, scale = te.placeholder((te.var("n"), 7), name="A"), te.var("scale", "float16")
    W, k = te.constant(M[1]), te.reduce_axis((0, 7), name="k")
    S = te.compute(A.shape[:1], lambda i: te.sum(A[i, k] * W[k], axis=k), name="S")
    B = te.compute(A.shape, lambda i, j: A[i, j] * scale.astype("float32") / S[i], name="B")
    kernel = te.build(te.create_schedule(B.op), [A, scale, B], "cuda")
    for a in M, M[:2], M[:0]:
        result = kernel(te.nd.array(a, gpu), 0.5).numpy()
        assert_allclose(result, a * 0.5 / (a @ M[1])[:, None], rtol=1e-6)


def test_a_scan():
    X = te.placeholder((te.var("m"), te.var("n")), name="X")
    state = te.placeholder(X.shape, name="state")
    first = te.compute((1, X.shape[1]), lambda _, i: X[0, i], name="first")
    later = te.compute(X.shape, lambda t, i: state[t - 1, i] + X[t, i], name="later")
    Y = te.scan(first, later, state, inputs=[X])
    assert_array_equal(te.build(te.create_schedule(Y.op), [X, Y], "cuda")(M), M.cumsum(axis=0))


def test_a_read_out_of_bounds_is_worded_as_on_the_cpu():
    A, I = te.placeholder((7,), name="A"), te.placeholder((3,), "int32", name="I")
    B = te.compute((3,), lambda i: A[I[i]], name="B")
    messages = set()
    for target in "cuda", "llvm":
        kernel = te.build(te.create_schedule(B.op), [A, I, B], target)
        with pytest.raises(te.BoundsError) as caught:
            kernel(M[0], np.array([1, -2, 3], "int32"))
        messages.add(str(caught.value))
        assert kernel(M[0], np.array([6, 0, 3], "int32")).tolist() == [6, 0, 3]
    assert len(messages) == 1


def test_a_model_whose_sizes_come_from_data():
    parser = pytest.importorskip("onnx.parser")
    proto = parser.parse_model("""<ir_version: 9, opset_import: ["" : 17]>
        g (int64 count) => (int64[?] y) <int64 zero = {0}, int64 one = {1}> {
            y = Range(zero, count, one)
        }""")
    model = te.frontend.onnx.compile(proto, "cuda", progress=False)
    for count in 5, 0, 70000:  # the last is above the first capacity
        assert_array_equal(model.run([count])[0], np.arange(count))
    (found,) = model.run([te.nd.array(np.array(3), te.cuda())])
    assert found.numpy().tolist() == [0, 1, 2]
