"""If these fail, little else can work."""

import numpy as np

import te
from tests.cuda import kernels
from tools.gpu_report.findings import Check


def vector_add() -> None:
    n = te.var("n")
    A, B = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
    C = te.compute((n,), lambda i: A[i] + B[i], name="C")
    s = te.create_schedule(C.op)
    kernels.spread(s[C], C.op.axis[0], 128)
    add = te.build(s, target="cuda")
    a, b = np.random.default_rng(0).random((2, 10_001), "float32")
    np.testing.assert_array_equal(add(a, b), a + b)
    x, y, z = (te.nd.array(values, te.cuda()) for values in (a, b, np.zeros_like(a)))
    add(x, y, z)
    np.testing.assert_array_equal(z.numpy(), a + b)


def matmul(is_tiled: bool) -> None:
    n = te.var("n")
    _, _, C = kernels.product(n, n, n)
    tiled = kernels.double_buffered(1, 1, 1, symbolic=True).schedule
    kernel = te.build(tiled if is_tiled else te.create_schedule(C.op), target="cuda")
    a, b = np.random.default_rng(0).random((2, 101, 101), "float32")
    np.testing.assert_allclose(kernel(a, b), a.astype("float64") @ b, rtol=1e-5)


CHECKS: dict[str, Check] = {
    "vector add": vector_add,
    "matmul, unscheduled": lambda: matmul(False),
    "matmul, in shared tiles": lambda: matmul(True),
}
