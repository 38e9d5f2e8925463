"""Several kernels: stages that are not scheduled, scans, constants and extern stages."""

import numpy as np
import pytest

import te
from te.ir import stmt as ir
from tests.cuda import kernels
from tests.cuda.kernels import Case, bind, running_sum, small, spread
from tests.support import host_statements


def launches(kernel, *inputs):
    """How many kernels one call launches."""

    def count(body):
        steps = lambda stmt: inputs[0].shape[0] - 1 if isinstance(stmt, ir.For) else 1  # noqa: E731
        return sum(isinstance(x, ir.Launch) + count(ir.children(x)) * steps(x) for x in body)

    return count(host_statements(kernel))


def test_a_schedule_that_was_not_touched_is_mapped_to_threads():
    C = kernels.product(*map(te.var, "mnk"))[2]
    D = te.compute(C.shape, lambda i, j: C[i, j] + C[0, 0], "D")
    a, b = small(37, 5), small(5, 29)
    source = Case(te.create_schedule(D.op), [a, b], a @ b + (a @ b)[0, 0]).check().get_source()
    assert source.count("__launch_bounds__(256)") == 2
    assert source.count("= threadIdx.x;") == source.count("= blockIdx.x;") == 2


def test_scheduled_and_unscheduled_stages_mix_and_lowering_comes_first():
    A = te.placeholder((100,), name="A")
    B = te.compute((100,), lambda i: A[i] * 2, "B")
    C = te.compute((100,), lambda i: B[99 - i] + 1, "C")
    s = te.create_schedule(C.op)
    spread(s[C], C.op.axis[0], 32)
    before = s.as_python(), s[C].leaf_iter_vars
    function = te.lower(s)
    assert "for i_inner in threadIdx.x(32):" in str(function)
    assert before == (s.as_python(), s[C].leaf_iter_vars)
    a = small(100)
    Case(s, [a], a[::-1] * 2 + 1).check(te.build(function, target="cuda"))


def test_a_factor_that_feeds_a_binding_does_not_shrink():
    A = te.placeholder((10,), name="A")
    B = te.compute((10,), lambda i: -A[i], "B")
    s = te.create_schedule(B.op)
    spread(s[B], B.op.axis[0], 64)
    assert "__launch_bounds__(64)" in Case(s, [small(10)], -small(10)).check().get_source()


def test_indices_are_64_bits_wide_unless_32_are_enough():
    def source(n):
        A = te.placeholder((n,), "int8", "A")
        return te.build(te.create_schedule((A + A).op), target="cuda").get_source()

    def widened(text):
        return "long long" in text.partition("__global__")[2]

    assert not widened(source(2**31 - 256))
    assert widened(source(2**31 + 1)) and widened(source(te.var("n")))


def test_an_index_beyond_32_bits_is_exact():
    B = te.compute((3, 40), lambda i, j: (i * 2**31 + j * 2**27 - 5).astype("int64"), "B")
    i, j = np.indices((3, 40))
    Case(te.create_schedule(B.op), [], i * 2**31 + j * 2**27 - 5).check()


@pytest.mark.parametrize("scheduled", [False, True])
def test_a_scan_whose_threads_keep_to_their_columns_runs_all_steps_in_one_kernel(scheduled):
    case = running_sum(9, 70, scheduled=scheduled)
    assert launches(case.check(), *case.inputs) == 2
    running_sum(1, 3).check(case.build())


@pytest.mark.parametrize("scheduled", [False, True])
def test_a_scan_that_reads_its_neighbours_launches_each_step(scheduled):
    case = running_sum(9, 300, shift=40, scheduled=scheduled)
    assert launches(case.check(), *case.inputs) == 9


def test_a_recurrent_cell_with_env_threads_and_caches_at_the_scan():
    X, W = te.placeholder((1, 24), name="X"), te.placeholder((24, 24), name="W")
    state, k = te.placeholder((4, 24), name="state"), te.reduce_axis((0, 24), "k")
    init = te.compute((1, 24), lambda _, i: X[0, i], "init")
    update = te.compute((4, 24), lambda t, i: te.sum(state[t - 1, k] * W[k, i], axis=k), "update")
    S = te.scan(init, update, state, name="S")
    s = te.create_schedule(S.op)
    weights, last = s.cache_read(W, "local", [update]), s.cache_read(state, "shared", [update])
    bx, tx = te.thread_axis((0, 3), "blockIdx.x"), te.thread_axis((0, 8), "threadIdx.x")
    s[S].env_threads([bx, tx])
    for stage in init, update:
        block, thread = s[stage].split(stage.op.axis[1], 8)
        s[stage].bind(block, bx)
        s[stage].bind(thread, tx)
    s[weights].compute_at(s[S], tx)
    s[last].compute_at(s[S], S.op.scan_axis)
    s[last].bind(s[last].split(last.op.axis[1], 8)[1], tx)
    x, w = small(1, 24), small(24, 24)
    expected = np.concatenate([x @ np.linalg.matrix_power(w, t) for t in range(4)])
    source = Case(s, [x, w], expected).check().get_source()
    assert "__shared__ float state_shared[24]" in source and "float W_local[24]" in source


def test_a_bound_stage_of_constants_is_computed_at_build():
    w = small(6, 40)
    W, k = te.constant(w, name="W"), te.reduce_axis((0, 40), "k")
    T = te.compute((6,), lambda i: te.sum(W[i, k], axis=k), "T")
    A = te.placeholder((6,), name="A")
    s = te.create_schedule((A * T).op)
    bind(s[T], bx=T.op.axis[0], tx=k)
    kernel = Case(s, [small(6)], small(6) * w.sum(axis=1)).check()
    assert kernel.get_source().count("__global__") == 1


def test_a_failed_check_names_the_read_and_leaves_the_kernel_usable():
    case = kernels.gather()
    kernel = case.build()
    with pytest.raises(te.BoundsError, match=r"B reads A.* 9\b"):
        kernel(case.inputs[0], case.inputs[1] + 3)
    case.check(kernel)


def test_a_long_chain_of_guarded_reads_stays_short():
    last = A = te.placeholder((40,), name="A")
    stages, expected = [], (a := small(40))
    for _ in range(25):

        def body(i, x=last):
            return te.if_then_else(i > 0, x[i - 1], 1.0) - te.if_then_else(i < 39, x[i + 1], 0.0)

        stages.append(last := te.compute(A.shape, lambda i, body=body: body(i) * 0.5))
        expected = (np.append(1, expected[:-1]) - np.append(expected[1:], 0)) * 0.5
    s = te.create_schedule(last.op)
    for stage in stages[:-1]:
        s[stage].compute_inline()
    kernel = te.build(s, target="cuda")
    assert len(kernel.get_source()) < 200_000
    np.testing.assert_allclose(kernel(a), expected, atol=1e-5)


def test_an_extern_stage_opens_threads_and_gets_its_barriers():
    def reverse_twice(ins, outs):
        builder = te.tir.ir_builder.create()
        middle = builder.allocate("float32", (96,), "middle")
        for source, result, step in (ins[0], middle, 1), (middle, builder.buffer_ptr(outs[0]), 2):
            with builder.new_scope():
                tile = builder.allocate("float32", (32,), "tile", scope="shared")
                bx, tx = te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")
                builder.scope_attr(bx, "thread_extent", 3)
                builder.scope_attr(tx, "thread_extent", 32)
                tile[tx] = source[(2 - bx) * 32 + tx]
                result[bx * 32 + tx] = tile[31 - tx] + step * tx
        return builder.get()

    A = te.placeholder((96,), name="A")
    a, lanes = small(96), np.tile(np.arange(32, dtype="float32"), 3)
    s = te.create_schedule(te.extern((96,), [A], reverse_twice, "B").op)
    source = Case(s, [a], (a[::-1] + lanes)[::-1] + 2 * lanes).check().get_source()
    assert source.count("__global__") == source.count("__syncthreads") == 2


def test_a_device_function_comes_from_import_c():
    A = te.placeholder((5,), name="A")
    B = te.compute((5,), lambda i: te.tir.call_pure_extern("float32", "twice", A[i]), "B")
    s = te.create_schedule(B.op)
    block, _ = spread(s[B], B.op.axis[0], 8)
    s[B].pragma(block, "import_c", "__device__ float twice(float x) { return x + x; }")
    Case(s, [small(5)], small(5) * 2).check()


def test_the_state_of_a_scan_is_not_fetched_before_it_is_computed():
    X, state = te.placeholder((5, 32), name="X"), te.placeholder((5, 32), name="state")
    init = te.compute((1, 32), lambda _, i: X[0, i], "init")
    update = te.compute((5, 32), lambda t, i: state[t - 1, 31 - i] + X[t, i], "update")
    S = te.scan(init, update, state, name="S")
    last = te.compute((32,), lambda i: S[4, i], "last")
    s = te.create_schedule(last.op)
    caches = [s.cache_read(tensor, "shared", [update]) for tensor in (state, X)]
    s[S].compute_at(s[last], spread(s[last], last.op.axis[0], 8)[0])
    for cache in caches:
        s[cache].compute_at(s[S], S.op.scan_axis)
        bind(s[cache], tx=s[cache].split(cache.op.axis[1], 8)[1])
        s[cache].double_buffer()
    x = small(5, 32)
    with pytest.warns(te.ScheduleWarning, match="state.shared is not pipelined") as warned:
        Case(s, [x], x[::2].sum(axis=0) + x[1::2, ::-1].sum(axis=0)).check()
    assert len(warned) == 1


def test_a_float_constant_is_exact_and_no_longer_than_it_must_be():
    # Read as a double first, the fewest digits of the last one would give its neighbour.
    numbers = [np.float32(0.1), np.finfo("float32").max, np.uint32(0x15AE43FD).view("float32")]
    outputs = te.compute((1,), lambda i: [te.const(float(x), "float32") for x in numbers])
    kernel = te.build(te.create_schedule(outputs[0].op), target="cuda")
    assert [array[0] for array in kernel()] == numbers
    assert "= 0.1f;" in kernel.get_source() and "7.038531e-26f" not in kernel.get_source()


def test_the_host_counts_the_passes_of_a_parallel_prefix_sum():
    n = te.var("n")

    def sweep(ins, outs):
        builder = te.tir.ir_builder.create()
        sums, last = builder.buffer_ptr(outs[0]), builder.allocate("float32", (n,), "last")

        def each(count, statement):
            with builder.new_scope():
                builder.scope_attr(i := te.thread_axis("blockIdx.x"), "thread_extent", count)
                statement(i)

        each(n, lambda i: sums.__setitem__(i, ins[0][i]))
        with builder.for_range(0, te.ceil(te.log2(n.astype("float64"))).astype("int32")) as level:
            step = 1 << level
            each(n, lambda i: last.__setitem__(i, sums[i]))
            each(n - step, lambda i: sums.__setitem__(i + step, last[i] + last[i + step]))
        return builder.get()

    s = te.create_schedule(te.extern((n,), [te.placeholder((n,))], sweep).op)
    kernel = te.build(s, target="cuda")
    for length in 1, 8, 21:
        Case(s, [small(length)], np.cumsum(small(length))).check(kernel)


def test_a_range_that_hangs_on_a_float_scalar_is_checked_on_the_device():
    A, share = te.placeholder((10,), name="A"), te.var("share", "float32")
    k = te.reduce_axis((0, (share * 10).astype("int32")), "k")
    kernel = te.build(
        te.create_schedule(te.compute((1,), lambda _: te.sum(A[k], axis=k)).op), "cuda"
    )
    assert kernel(small(10), 0.5) == small(10)[:5].sum()
    with pytest.raises(te.BoundsError):
        kernel(small(10), 1.5)
