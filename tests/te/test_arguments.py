"""The argument list, scalar arguments, and sizes that are solved from shapes."""

import numpy as np
import pytest

import te
from tests.support import guarded
from tests.te.running import check, run, schedule_of, signed


def test_default_order_is_placeholders_then_scalars_then_outputs(target):
    n, alpha, shift = te.var("n"), te.var("alpha", "float32"), te.var("shift")
    B, A = te.placeholder((n,), name="B"), te.placeholder((n,), name="A")
    C = te.compute((n,), lambda i: A[i] + shift + alpha * B[i], "C")
    D = te.compute((n,), lambda i: -C[i], "D")
    kernel = te.build(te.create_schedule([D.op, C.op]), target=target)
    assert [arg.name for arg in kernel.args] == ["B", "A", "alpha", "shift", "D", "C"]
    a, b = signed(5), signed(5, seed=1)
    c = a - 3 + 0.5 * b
    check(kernel(b, a, 0.5, -3), [-c, c])
    check(kernel(A=a, shift=-3, B=b, alpha=0.5), [-c, c])
    given = np.empty_like(a)
    check(kernel(b, a, 0.5, -3, given), c)
    assert kernel(b, a, 0.5, -3, given, np.empty_like(a)) is None
    check(given, -c)


@pytest.mark.parametrize(
    "dtype, value",
    [
        ("bool", True),
        ("int8", -128),
        ("uint8", 255),
        ("int32", -(2**31)),
        ("int64", -(2**63)),
        ("uint64", 2**64 - 1),
        ("float16", 0.1),
        ("bfloat16", 0.1),
        ("float32", 0.1),
        ("float64", 0.1),
    ],
)
def test_scalars_of_every_dtype_pass_by_value(target, dtype, value):
    x = te.var("x", dtype)
    C, wide = te.compute((2,), lambda i: (x, x.astype("float64")))
    assert C.dtype == wide.op.output(0).dtype == dtype
    expected = np.full(2, value, dtype)
    same, widened = run(C, target, value)
    assert same.tobytes() == expected.tobytes()
    check(widened, expected.astype("float64"))


def test_a_size_may_also_be_passed_and_must_then_agree(target):
    n = te.size_var("n")
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i] * n, "B")
    kernel = te.build(schedule_of(B), [n, A, B], target)
    check(kernel(3, signed(3)), signed(3) * 3)
    with pytest.raises(te.ArgumentError, match="A"):
        kernel(4, signed(3))


def test_a_size_variable_is_never_negative(target):
    count = te.size_var("count")
    kernel = te.build(schedule_of(te.compute((2,), lambda i: (i + count) // 2)), target=target)
    check(kernel(3), [1, 2])
    with pytest.raises(te.ArgumentError, match="count"):
        kernel(-3)


def test_one_kernel_serves_every_size(target):
    n, m = te.var("n"), te.var("m", "int64")
    A = te.placeholder((n, m), name="A")
    kernel = te.build(schedule_of(te.compute((m, n), lambda j, i: A[i, m - 1 - j])), target=target)
    for shape in [(3, 5), (1, 1), (0, 4), (4, 0), (7, 2)]:
        check(kernel(guarded(signed(*shape))), signed(*shape)[:, ::-1].T)


def test_size_solved_from_a_linear_expression(target):
    n = te.var("n")
    A = te.placeholder((2 * n + 1,), name="A")
    kernel = te.build(schedule_of(te.compute((n,), lambda i: A[2 * i + 2])), target=target)
    for size in (1, 3, 11):
        check(kernel(guarded(signed(size))), signed(size)[2::2])
    for size in (0, 4):
        with pytest.raises(te.ArgumentError, match="A"):
            kernel(signed(size))


def test_size_solved_from_a_product(target):
    n, m = te.var("n"), te.var("m")
    Flat, Row = te.placeholder((n * m,), name="Flat"), te.placeholder((m,), name="Row")
    C = te.compute((n, m), lambda i, j: Flat[i * m + j] - Row[j])
    kernel = te.build(schedule_of(C), target=target)
    check(kernel(guarded(signed(15)), signed(5)), signed(15).reshape(3, 5) - signed(5))
    assert kernel(signed(0), signed(0)).size == 0
    with pytest.raises(te.ArgumentError, match="Flat"):
        kernel(signed(14), signed(5))


def test_a_factor_of_an_empty_product_is_zero_unless_it_is_passed(target):
    n, m = te.var("n"), te.var("m")
    Flat, Row = te.placeholder((n * m,), name="Flat"), te.placeholder((m,), name="Row")
    C = te.compute((n, m), lambda i, j: Flat[i * m + j] - Row[j])
    solved = te.build(schedule_of(C), target=target)
    assert solved(signed(0), signed(0)).shape == (0, 0)
    passed = te.build(schedule_of(C), [Flat, Row, n, C], target=target)
    assert passed(signed(0), signed(0), 3).shape == (3, 0)


def test_size_solved_from_a_square(target):
    n = te.var("n")
    A = te.placeholder((n * n,), name="A")
    kernel = te.build(schedule_of(te.compute((n,), lambda i: A[i * n + i])), target=target)
    check(kernel(guarded(signed(49))), signed(49)[::8])
    with pytest.raises(te.ArgumentError, match="A"):
        kernel(signed(50))


def test_sizes_solved_from_a_system(target):
    n, m = te.var("n"), te.var("m")
    A, B = te.placeholder((n + m,), name="A"), te.placeholder((n - m,), name="B")
    C = te.compute((n, m), lambda i, j: A[i + j] + B[0])
    kernel = te.build(schedule_of(C), target=target)
    a, b = signed(7), signed(3)
    check(kernel(a, b), a[np.add.outer(range(5), range(2))] + b[0])
    with pytest.raises(te.ArgumentError):
        kernel(signed(7), signed(2))
    with pytest.raises(te.ArgumentError):
        kernel(signed(1), signed(5))  # m would be -2


def test_a_size_that_cannot_be_solved_is_an_argument(target):
    n = te.var("n")
    A = te.placeholder((n // 2,), name="A")
    B = te.compute((n // 2,), lambda i: A[i] + n, "B")
    kernel = te.build(schedule_of(B), target=target)
    assert [arg.name for arg in kernel.args] == ["A", "n", "B"]
    check(kernel(signed(3), 7), signed(3) + 7)
    with pytest.raises(te.ArgumentError, match="determines n"):
        te.build(schedule_of(B), [A, B], target)


def test_a_size_that_only_the_output_has(target):
    n = te.var("n")
    kernel = te.build(schedule_of(te.compute((n,), lambda i: n - i, "Count")), target=target)
    out = np.zeros(3, "int32")
    kernel(out)
    check(out, [3, 2, 1])
    with pytest.raises(te.ArgumentError, match="Count"):
        kernel()


def test_an_output_with_a_derived_shape_may_come_first(target):
    n = te.var("n")
    A = te.placeholder((n, n), name="A")
    B = te.compute((n - 2, n - 2), lambda i, j: A[i + 2, j] - A[i, j + 2], "B")
    a, b = signed(5, 5), np.full((3, 3), np.nan, "float32")
    te.build(schedule_of(B), [B, A], target)(b, a)
    check(b, a[2:, :-2] - a[:-2, 2:])
    with pytest.raises(te.ArgumentError, match="B"):
        run(B, target, signed(1, 1))


def test_an_intermediate_in_the_arguments_is_written_whole(target):
    A = te.placeholder((6,), name="A")
    B = te.compute((6,), lambda i: A[i] + 1, "B")
    C = te.compute((2,), lambda i: B[i] * 2, "C")
    b, c = te.build(schedule_of(C), [A, B, C], target)(signed(6))
    check(b, signed(6) + 1)
    check(c, b[:2] * 2)


def test_empty_tensors(target):
    A, B = te.placeholder((2, 0)), te.placeholder((0, 3))
    k = te.reduce_axis((0, 0))
    out = np.full((2, 3), np.nan, "float32")
    product = te.compute((2, 3), lambda i, j: te.sum(A[i, k] * B[k, j], k))
    te.build(schedule_of(product), target=target)(signed(2, 0), signed(0, 3), out)
    check(out, np.zeros((2, 3)))
    flat = te.compute((0, 10), lambda i, j: A[(i * 10 + j) // 0, (i * 10 + j) % 0])
    assert run(flat, target, signed(2, 0)).shape == (0, 10)
    assert run(-A, target, signed(2, 0)).shape == (2, 0)
    check(run(te.compute((2,), lambda i: te.max(A[i, k], k)), target, signed(2, 0)), [-np.inf] * 2)


def test_a_fused_loop_with_an_empty_inner_axis_returns(target):
    A = te.placeholder((te.var("n"), te.var("m")))
    B = A + 1
    s = schedule_of(B)
    s[B].split(s[B].fuse(*B.op.axis), 4)
    assert run(s, target, signed(3, 0)).shape == (3, 0)


def test_an_intermediate_of_a_gibibyte():
    size = 16384
    B = te.compute((size, size), lambda i, j: (i - 2 * j).astype("float32"), "B")
    last = np.int64(size - 1)
    C = te.compute((2, np.int64(2)), lambda i, j: B[i * last, j * last], "C")
    check(run(C, "llvm"), [[0, -2 * last], [last, -last]])


def test_a_tensor_with_more_elements_than_int32_counts():
    size = 46341
    A = te.placeholder((size, np.int64(size)), "uint8", "A")
    B = te.compute(A.shape, lambda i, j: A[i, j], "B")
    k, r = te.reduce_axis((0, size), "k"), te.reduce_axis((0, size), "r")
    C = te.compute((), lambda: te.max(B[k, r], [k, r], where=k >= size - 1), "C")
    s = schedule_of(C)
    s[B].compute_inline()
    s[C].fuse(k, r)
    a = np.zeros((size, size), "uint8")  # pages that are never touched take no memory
    a[-1, -1] = 77
    assert te.build(s)(a) == 77
