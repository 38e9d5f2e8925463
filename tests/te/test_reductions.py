"""Built-in and custom reducers, and reductions anywhere in a body."""

import numpy as np
import pytest

import te
from tests.te.running import check, run, schedule_of, signed, vectorize


def _first_largest(a, b):
    """The same for any order of the terms: NaN wins, and then the lower index."""
    tie = te.any(a[1] == b[1], te.all(te.isnan(a[1]), te.isnan(b[1])))
    keep = te.if_then_else(tie, a[0] < b[0], te.any(te.isnan(a[1]), a[1] > b[1]))
    return te.if_then_else(keep, a[0], b[0]), te.if_then_else(keep, a[1], b[1])


argmax = te.comm_reducer(_first_largest, lambda i, x: (te.max_value(i), -np.inf), "argmax")
product = te.comm_reducer(lambda a, b: a * b, lambda dtype: te.const(1, dtype), "product")


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float16", "bfloat16", "float64"])
def test_sum_max_and_min_in_the_dtype_of_the_expression(target, dtype):
    A, k = te.placeholder((3, 7), dtype), te.reduce_axis((0, 7))
    outputs = [te.compute((3,), lambda i, f=f: f(A[i, k], k)) for f in (te.sum, te.max, te.min)]
    assert {tensor.dtype for tensor in outputs} == {dtype}
    a = (signed(3, 7, dtype="int32") + np.array([[0], [-20], [20]])).astype(dtype)
    check(run(outputs, target, a), [a.sum(1, dtype), a.max(1), a.min(1)])


def test_reductions_of_bools(target):
    A, k = te.placeholder((3, 2), "bool"), te.reduce_axis((0, 2))

    def body(i):
        return te.max(A[i, k], k), te.min(A[i, k], k), te.sum(A[i, k].astype("int32"), k)

    a = np.array([[0, 0], [0, 1], [1, 1]], bool)
    check(run(te.compute((3,), body), target, a), [a.any(1), a.all(1), a.sum(1)])


def test_several_axes_with_offset_and_symbolic_bounds(target):
    n = te.var("n")
    A = te.placeholder((n, 5))
    k, r = te.reduce_axis((2, n - 1), "k"), te.reduce_axis((-2, 3), "r")
    kernel = te.build(
        schedule_of(te.compute((), lambda: te.sum(A[k, r + 2] * (k + r), [k, r]))), target=target
    )
    for rows in (0, 2, 3, 7):
        weights = np.add.outer(range(rows), range(-2, 3))
        assert kernel(signed(rows, 5)) == (signed(rows, 5) * weights)[2:-1].sum()


def test_where_skips_points_and_guards_their_reads(target):
    A, k = te.placeholder((9,)), te.reduce_axis((-1, 2))
    C = te.compute((9,), lambda i: te.max(A[i + k], k, where=te.all(i + k >= 0, i + k < 9)))
    D = te.compute((), lambda: te.sum(A[k + 1], axis=k, where=A[k + 1] > 0))
    s = schedule_of([C, D])
    vectorize(s[C], C.op.axis[0])
    a = signed(9)
    window, positive = run(s, target, a)
    check(window, [a[max(i - 1, 0) : i + 2].max() for i in range(9)])
    assert positive == a[:3].clip(0).sum()


@pytest.mark.parametrize("rewrite", ["none", "rfactor", "cache_write", "reorder"])
def test_init_counts_once(target, rewrite):
    A, Start, k = te.placeholder((3, 129)), te.placeholder((3,)), te.reduce_axis((0, 129))
    C = te.compute((3,), lambda i: te.sum(A[i, k], k, init=10))
    D = te.compute((3,), lambda i: te.sum(A[i, k], k, init=Start[i]))
    s = schedule_of([C, D])
    for tensor in (C, D):
        if rewrite == "rfactor":
            s.rfactor(tensor, s[tensor].split(k, 8)[1])
        elif rewrite == "cache_write":
            s.cache_write(tensor, "local")
        elif rewrite == "reorder":
            s[tensor].reorder(k, tensor.op.axis[0])
    check(run(s, target, np.ones((3, 129), "float32"), signed(3)), [[139] * 3, signed(3) + 129])


def test_an_empty_list_of_axes_reduces_one_point(target):
    A = te.placeholder((5,))
    check(
        run(te.compute((5,), lambda i: te.sum(A[i], [], init=1)), target, signed(5)), signed(5) + 1
    )


def test_a_half_sum_accumulates_in_float32(target):
    A, k = te.placeholder((4096,), "float16"), te.reduce_axis((0, 4096))
    C = te.compute(
        (), lambda: (te.sum(A[k], k), te.sum(A[k].astype("float32"), k).astype("float16"))
    )
    check(run(C, target, np.ones(4096, "float16")), [4096, 4096])


def test_a_custom_reducer_also_works_elementwise(target):
    A, k = te.placeholder((3, 4), "int32"), te.reduce_axis((0, 4))
    C = te.compute((3,), lambda i: (product(A[i, k], axis=k), product(A[i, 0], A[i, 1], 2)))
    a = signed(3, 4, dtype="int32")
    check(run(C, target, a), [a.prod(1), a[:, 0] * a[:, 1] * 2])


def test_components_update_from_the_old_values_at_once(target):
    shift = te.comm_reducer(lambda a, b: (a[1] + b[0], a[0] + a[1] * b[1]), lambda *_: (0, 1))
    k = te.reduce_axis((0, 10))
    check(run(te.compute((), lambda: shift((0, 1), k)), target), [55, 89])


def test_a_reducer_may_use_a_scalar_argument(target):
    x, start = te.var("x", "float32"), te.var("start", "float32")
    horner = te.comm_reducer(lambda total, c: total * x + c, lambda _: start)
    A, k = te.placeholder((4,)), te.reduce_axis((0, 4))
    result = run(te.compute((), lambda: horner(A[k], k)), target, signed(4), 2.0, 3.0)
    assert result == np.polyval([3, *signed(4)], 2)


def test_a_reducer_that_is_not_associative_is_never_regrouped(target):
    squares = te.comm_reducer(lambda a, b: a + b * b, lambda _: 0, "squares")
    A, k = te.placeholder((4,), "int32"), te.reduce_axis((0, 4), "k")
    C = te.compute((), lambda: squares(A[k], k))
    s = schedule_of(C)
    outer, _ = s[C].split(k, 2)
    with pytest.raises(te.ScheduleError, match="squares"):
        s.rfactor(C, outer)
    assert run(s, target, np.int32([1, 2, 3, 4])) == 30


@pytest.mark.parametrize("factor", [None, "outer", "inner"])
def test_argmax_with_nan_infinity_and_ties(target, factor):
    n = te.var("n")
    A, k = te.placeholder((n,)), te.reduce_axis((0, n))
    index, _ = te.compute((), lambda: argmax((k, A[k]), k))
    largest = te.compute((), lambda: te.max(A[k], k))
    s = schedule_of([index, largest])
    for tensor in (index, largest) if factor else ():
        s.rfactor(tensor, s[tensor].split(k, 2)[factor == "inner"])
    kernel = te.build(s, target=target)
    for values in ([2, np.nan, 7, 4, np.nan], [-np.inf] * 3, [3, 5, 5], signed(23)):
        a = np.float32(values)
        check(kernel(a), [a.argmax(), a.max(), a.max()])


def test_argmax_of_an_inlined_stage_through_a_cache(target):
    A, k = te.placeholder((4, 5)), te.reduce_axis((0, 5))
    E = te.compute((4, 5), lambda i, j: te.exp(A[i, j]))
    index, value = te.compute((4,), lambda i: argmax((k, E[i, k]), k))
    s = schedule_of(index)
    s[E].compute_inline()
    cache, _ = s.cache_write([index, value], "local")
    s[cache].compute_at(s[index], vectorize(s[index], index.op.axis[0], 3))
    a = signed(4, 5)
    where, largest = run(s, target, a)
    check(where, a.argmax(1))
    np.testing.assert_allclose(largest, np.exp(a.max(1)), rtol=1e-6)


def test_a_tuple_reducer_with_where_and_init(target):
    A, k = te.placeholder((5, 7)), te.reduce_axis((0, 7))
    C = te.compute((5,), lambda i: argmax((k, A[i, k]), k, where=k % 2 == 1, init=(-1, 4))[0])
    a = signed(5, 7)
    odd = a[:, 1::2]
    check(run(C, target, a), np.where(odd.max(1) > 4, odd.argmax(1) * 2 + 1, -1))


@pytest.mark.parametrize("rewrite", ["none", "cache_write", "rfactor", "reorder", "vectorize"])
def test_a_reduction_with_an_epilogue_is_one_stage(target, rewrite):
    A, B, Bias = te.placeholder((5, 7)), te.placeholder((7, 11)), te.placeholder((11,))
    k = te.reduce_axis((0, 7), "k")
    C = te.compute(
        (5, 11), lambda i, j: te.max(te.sum(A[i, k] * B[k, j], k) + Bias[j], 0).astype("int16")
    )
    assert C.op.reduce_axis == [k] and set(C.op.input_tensors) == {A, B, Bias}
    s, (i, j) = schedule_of(C), C.op.axis
    if rewrite == "cache_write":
        cache = s.cache_write(C, "local")
        assert s[cache].op.reduce_axis == [k] and s[C].op.reduce_axis == []
        s[cache].compute_at(s[C], i)
    elif rewrite == "rfactor":
        s.rfactor(C, s[C].split(k, 3)[1])
    elif rewrite == "reorder":
        s[C].reorder(k, j, i)
    elif rewrite == "vectorize":
        s[C].reorder(k, j)
        vectorize(s[C], j)
    a, b, bias = signed(5, 7), signed(7, 11), signed(11)
    check(run(s, target, a, b, bias), (a @ b + bias).clip(0))


def test_two_reductions_in_one_body(target):
    A, k = te.placeholder((5, 7)), te.reduce_axis((0, 7))
    r = te.reduce_axis((0, 5))
    C = te.compute(
        (5, 7), lambda i, j: te.sum(A[i, k], k) * te.max(A[i, k], k) - te.sum(A[r, j], r), "C"
    )
    hoisted = [tensor for tensor in C.op.input_tensors if tensor is not A]
    assert [len(tensor.op.reduce_axis) for tensor in hoisted] == [1, 1]
    a = signed(5, 7)
    expected = (a.sum(1) * a.max(1))[:, None] - a.sum(0)
    check(run(C, target, a), expected)
    s = schedule_of(C)
    for tensor in hoisted:
        s[tensor].compute_at(s[C], C.op.axis[0])
    check(run(s, target, a), expected)


def test_nested_reductions(target):
    n = te.var("n")
    A = te.placeholder((3, n, 4))
    k, r, q = te.reduce_axis((1, n), "k"), te.reduce_axis((0, 4), "r"), te.reduce_axis((0, 3), "q")
    C = te.compute((3,), lambda i: te.max(te.sum(A[i, k, r] * te.min(A[q, k, r], q), r) + k, k))
    a = signed(3, 5, 4)
    check(run(C, target, a), ((a * a.min(0)).sum(2) + np.arange(5))[:, 1:].max(1))
    check(run(C, target, signed(3, 0, 4)), [-np.inf] * 3)


def test_a_nested_reduction_may_reuse_the_axis(target):
    A, k = te.placeholder((3, 5)), te.reduce_axis((0, 5))
    C = te.compute((3,), lambda i: te.sum(A[i, k] - te.max(A[i, k], k), k))
    a = signed(3, 5)
    check(run(C, target, a), (a - a.max(1, keepdims=True)).sum(1))


def test_reductions_in_where_init_bounds_and_indices(target):
    A, k, r = te.placeholder((4, 6)), te.reduce_axis((0, 6), "k"), te.reduce_axis((0, 6), "r")

    def body(i):
        positives = te.sum((A[i, r] > 0).astype("int32"), r)
        front = te.reduce_axis((0, positives), "front")
        return [
            te.sum(A[i, k], k, where=A[i, k] < te.max(A[i, r], r)),
            te.sum(A[i, k], k, init=te.min(A[i, r], r)),
            te.sum(A[i, front], front),
            A[0, argmax((k, A[i, k]), k)[0]],
        ]

    a = signed(4, 6)
    fronts = [row[: (row > 0).sum()].sum() for row in a]
    expected = [
        (a * (a < a.max(1)[:, None])).sum(1),
        a.sum(1) + a.min(1),
        fronts,
        a[0, a.argmax(1)],
    ]
    check(run(te.compute((4,), body), target, a), expected)
    for n, values in enumerate(expected):
        check(run(te.compute((4,), lambda i, n=n: body(i)[n]), target, a), values)


@pytest.mark.parametrize("attached", [False, True])
@pytest.mark.parametrize("use", ["index", "guard"])
def test_the_result_of_a_reduction_as_an_index_or_a_guard(target, use, attached):
    I, k = te.placeholder((3, 2), "int32"), te.reduce_axis((0, 2))
    Table = te.compute((4,), lambda i: i * 10 + 1, "Table")

    def body(i):
        largest = te.max(I[i, k], k)
        return Table[largest] if use == "index" else te.if_then_else(largest > 1, Table[i + 2], 0)

    C = te.compute((3,), body, "C")
    s = schedule_of(C)
    if attached:
        s[Table].compute_at(s[C], C.op.axis[0])
    kernel = te.build(s, target=target)
    check(
        kernel(np.int32([[3, 0], [1, 2], [0, -5]])), [31, 21, 1] if use == "index" else [21, 31, 0]
    )
    with pytest.raises(te.BoundsError, match=r"C reads Table\[4\]"):
        kernel(np.int32([[3, 0], [1, 2], [0, 4]]))


def test_a_reduction_under_a_condition_reads_only_where_it_holds(target):
    A, B, k = te.placeholder((3, 4)), te.placeholder((2, 4)), te.reduce_axis((0, 4))
    C = te.compute(
        (5,), lambda i: te.if_then_else(i < 3, te.sum(A[i, k], k), te.max(B[i - 3, k], k))
    )
    a, b = signed(3, 4), signed(2, 4)
    check(run(C, target, a, b), [*a.sum(1), *b.max(1)])


def test_a_reduction_under_a_condition_on_another_reduction(target):
    I, A = te.placeholder((3, 4), "int32"), te.placeholder((5,))
    k, r = te.reduce_axis((0, 4), "k"), te.reduce_axis((0, 4), "r")
    C = te.compute(
        (3,), lambda i: te.if_then_else(te.max(I[i, r], r) < 5, te.sum(A[I[i, k]], k), -1.0)
    )
    index, a = np.int32([[0, 1, 4, 4], [2, 9, 0, 1], [3, 3, 2, 0]]), signed(5)
    check(run(C, target, index, a), [a[index[0]].sum(), -1, a[index[2]].sum()])


def test_a_reduction_under_a_condition_on_an_axis_that_it_does_not_use(target):
    A, k = te.placeholder((4, 3)), te.reduce_axis((0, 3))

    def body(i, j):
        above = te.if_then_else(j < i, te.sum(A[i - 1, k], k), 0.0)
        return te.sum(A[i, k] * A[j, k], k) + above

    a = signed(4, 3)
    expected = a @ a.T + np.tril(np.roll(a.sum(1), 1)[:, None] * np.ones(4), -1)
    check(run(te.compute((4, 4), body), target, a), expected)


def test_a_reduction_under_a_mask_reads_only_rows_that_the_mask_uses(target):
    Mask, I = te.placeholder((3, 2), "bool"), te.placeholder((3,), "int32")
    A, k = te.placeholder((2, 4)), te.reduce_axis((0, 4))

    def body(i, j):
        return te.sum(A[j, k] * i, k) + te.if_then_else(Mask[i, j], te.max(A[I[i], k], k), 0.0)

    mask, a = np.array([[1, 0], [0, 0], [1, 1]], bool), signed(2, 4)
    expected = np.outer(range(3), a.sum(1)) + mask * a.max(1)[[1, 0, 0], None]
    check(run(te.compute((3, 2), body), target, mask, np.int32([1, 99, 0]), a), expected)


def test_layer_norm_in_one_body_does_not_cancel(target):
    A, k, r = te.placeholder((1, 4)), te.reduce_axis((0, 4), "k"), te.reduce_axis((0, 4), "r")

    def body(i, j):
        mean = te.sum(A[i, k], k) / 4
        variance = te.sum((A[i, r] - mean) * (A[i, r] - mean), r) / 4
        return (A[i, j] - mean) * te.rsqrt(variance + 1e-5)

    result = run(te.compute((1, 4), body), target, np.float32([[80000, 80001, 80002, 80003]]))
    np.testing.assert_allclose(result, [[-1.34164, -0.44721, 0.44721, 1.34164]], atol=1e-5)


def test_inlining_a_reduction_is_refused():
    A, k = te.placeholder((3, 3)), te.reduce_axis((0, 3))
    B = te.compute((3, 3), lambda i, j: te.sum(A[i, k] * A[k, j], k), "B")
    with pytest.raises(te.ScheduleError, match=r"B.*reduc"):
        schedule_of(B + 1)[B].compute_inline()


def test_an_online_softmax_that_starts_from_a_finite_maximum_may_be_factored(target):
    def combine(a, b):
        top = te.max(a[0], b[0])
        return top, a[1] * te.exp(a[0] - top) + b[1] * te.exp(b[0] - top)

    online = te.comm_reducer(combine, lambda top, _: (te.min_value(top), 0.0))
    A, k = te.placeholder((8, 8), name="A"), te.reduce_axis((0, 8), "k")
    Top, Total = te.compute((8,), lambda i: online((A[i, k], 1.0), k, where=k >= i))
    s = te.create_schedule(Top.op)
    s.rfactor(Top, s[Top].split(k, 2)[0])
    a = np.random.default_rng(0).standard_normal((8, 8), "float32")
    top, total = te.build(s, [A, Top, Total], target=target)(a)
    np.testing.assert_allclose(total * np.exp(top), np.triu(np.exp(a)).sum(1), rtol=1e-5)


@pytest.mark.parametrize(
    "combine",
    [
        lambda x, y: x + te.if_then_else(te.isnan(y), 1.0, 0.0),
        lambda x, y: x + te.if_then_else(y > 2000, 1.0, 0.0),
        lambda x, y: te.max(te.min(x + y, 32767), -32768),
    ],
)
def test_the_probe_finds_a_reducers_thresholds(combine):
    A, k = te.placeholder((8,), name="A"), te.reduce_axis((0, 8), "k")
    R = te.compute((), lambda: te.comm_reducer(combine, lambda _: 0.0)(A[k], k))
    s = te.create_schedule(R.op)
    with pytest.raises(te.ScheduleError, match="when they are folded"):
        s.rfactor(R, s[R].split(k, 4)[0])
