"""Cooperative fetches, and the barriers and the layout that they need."""

import re

import numpy as np
import pytest

import te
from tests.cuda import kernels
from tests.cuda.kernels import FEATURES, Case, bind, small, spread, tiled_matmul


def barriers(kernel):
    return kernel.get_source().count("__syncthreads();")


@pytest.mark.parametrize("feature", FEATURES)
def test_each_feature_matches_numpy(feature):
    FEATURES[feature]().check()


@pytest.mark.parametrize("feature", ["tails", "double buffer", "halo", "spaced threads", "scan"])
def test_the_interpreter_runs_threads_in_turn(feature):
    case = (
        FEATURES[feature]()
        if feature not in ("tails", "double buffer")
        else tiled_matmul(5, 6, 7, tile=4, depth=4)
    )
    case.check(case.build("interpret"))


def test_a_reloaded_tile_has_a_barrier_after_the_fill_and_one_before_the_refill():
    assert barriers(tiled_matmul(128, 128, 128).check()) == 2


def test_edge_threads_load_their_share_and_reach_every_barrier():
    tiled_matmul(100, 100, 100).check()
    kernel = tiled_matmul(100, 100, 100, symbolic=True).check()
    for m, n, k in (1, 1, 1), (17, 3, 33), (16, 32, 0), (0, 4, 4):
        tiled_matmul(m, n, k).check(kernel)


def test_the_block_is_as_large_as_its_largest_stage():
    assert "__launch_bounds__(18)" in kernels.halo().check().get_source()


@pytest.mark.parametrize("scope", ["global", "warp", "shared.dyn"])
def test_a_stage_that_threads_fill_together_is_shared(scope):
    source = kernels.halo(scope=scope).check().get_source()
    assert ("extern __shared__" in source) == (scope == "shared.dyn")
    assert "__shared__" in source


@pytest.mark.parametrize("inside, declaration", [(0, "__shared__ float B[33]"), (1, " float B[2]")])
def test_with_no_scope_the_place_decides(inside, declaration):
    A = te.placeholder((101,), name="A")
    B = te.compute((101,), lambda i: A[i] * 2, "B")
    C = te.compute((100,), lambda i: B[i] - B[i + 1], "C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], spread(s[C], C.op.axis[0], 32)[inside])
    a = small(101)
    assert declaration in Case(s, [a], (a[:-1] - a[1:]) * 2).check().get_source()


def test_a_local_stage_outside_the_thread_loop_holds_one_threads_part():
    A = te.placeholder((64,), name="A")
    B = te.compute((64,), lambda i: A[i] * A[i], "B")
    s = te.create_schedule(B.op)
    cache = s.cache_read(A, "local", [B])
    s[cache].compute_at(s[B], spread(s[B], B.op.axis[0], 32)[0])
    a = small(64)
    assert "float A_local;" in Case(s, [a], a * a).check().get_source()


def test_a_reduction_is_not_repeated_by_threads_that_only_fetch():
    _, B, C = kernels.product(6, 10, 12)
    s = te.create_schedule(C.op)
    cache = s.cache_read(B, "shared", [C])
    i, j = C.op.axis
    outer, inner = s[C].split(C.op.reduce_axis[0], 4)
    s[C].reorder(outer, j, inner)  # the sums are kept in C itself
    bind(s[C], tx=i)
    s[cache].compute_at(s[C], outer)
    bind(s[cache], ty=cache.op.axis[0], tx=cache.op.axis[1])
    a, b = small(6, 12), small(12, 10)
    Case(s, [a, b], a @ b).check()


def test_storage_align_pads_the_rows():
    case = tiled_matmul(32, 32, 32, prepare=lambda x: x.storage_align(x.op.axis[0], 16, 1))
    assert f"A_shared[{16 * 17}];" in case.check().get_source()


def test_shared_memory_above_48_kib_is_dynamic():
    assert "extern __shared__" not in kernels.large_shared(48).check().get_source()
    assert "61440 bytes of dynamic shared memory" in kernels.large_shared(60).check().get_source()


def test_a_buffer_takes_the_place_of_one_that_is_done():
    assert f"{2 * 4096 * 4} bytes of dynamic" in kernels.chained_shared(4096).check().get_source()


def test_a_shared_buffer_of_symbolic_size():
    n = te.var("n")
    A = te.placeholder((3, n), name="A")
    B = te.compute((3, n), lambda i, j: A[i, n - 1 - j], "B")
    s = te.create_schedule(B.op)
    cache = s.cache_read(A, "shared", [B])
    bind(s[B], bx=B.op.axis[0], tx=s[B].split(B.op.axis[1], 32)[1])
    s[cache].compute_at(s[B], B.op.axis[0])
    bind(s[cache], tx=s[cache].split(cache.op.axis[1], 32)[1])
    kernel = te.build(s, target="cuda")
    for width in 1, 45, 13000:
        np.testing.assert_array_equal(kernel(a := small(3, width)), a[:, ::-1])
    with pytest.raises(te.ScheduleError, match=r"400000 shared bytes, limit \d+ \(A.shared has"):
        kernel(small(3, 100000))


@pytest.mark.sweep
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("k", [0, 5, 16, 32, 40, 80])
def test_double_buffering_at_any_number_of_steps(k, symbolic):
    kernels.double_buffered(20, 17, k, symbolic).check()


def test_before_sm_80_double_buffering_loads_before_the_work_and_stores_after_it():
    case = kernels.double_buffered(32, 32, 64)
    kernel = case.check(case.build("cuda -emulate -arch=sm_75"))
    loop = kernel.get_source().partition("for (int k_outer")[2]
    steps = [
        r"A_shared_next = A\[",
        r"__syncthreads",
        r"fmaf\(A_shared\[",
        r"\] = A_shared_next",
    ]
    places = [re.search(step, loop).start() for step in steps]
    assert places == sorted(places)
    assert barriers(kernel) == 1


def test_one_of_two_tiles_may_be_double_buffered():
    def only_a(stage):
        if stage.name == "A.shared":
            stage.double_buffer()

    tiled_matmul(20, 20, 70, prepare=only_a).check()


def test_a_double_buffer_that_needs_its_own_iteration_warns():
    A, _, C = kernels.product(8, 8, 16)
    s = te.create_schedule(C.op)
    first = s.cache_read(A, "shared", [C])
    second = s.cache_read(first, "shared", [C])
    bind(s[C], ty=C.op.axis[0], tx=C.op.axis[1])
    outer, _ = s[C].split(C.op.reduce_axis[0], 4)
    for cache in first, second:
        s[cache].compute_at(s[C], outer)
    s[second].double_buffer()
    a, b = small(8, 16), small(16, 8)
    with pytest.warns(te.ScheduleWarning, match="needs A.shared, which the loop k.outer"):
        Case(s, [a, b], a @ b).check()


@pytest.mark.parametrize("shape, symbolic", [((130, 70, 19), False), ((70, 132, 20), True)])
def test_register_tiles_and_virtual_threads_with_tails(shape, symbolic):
    kernels.sgemm(*shape, symbolic).check()


def test_virtual_threads_repeat_only_the_arrays_that_differ():
    source = kernels.sgemm(128, 128, 16).check().get_source()
    assert "float C_local[64];" in source
    assert "float A_shared_local[8];" in source
    assert "__launch_bounds__(256)" in source


def test_an_array_too_large_for_a_thread_goes_to_global_memory():
    n = te.var("n")
    A = te.placeholder((5, n), name="A")
    B = te.compute((5, n), lambda i, j: A[i, j] + 1, "B")
    C = te.compute((5, n), lambda i, j: B[i, j] * B[i, n - 1 - j], "C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], spread(s[C], C.op.axis[0], 2)[1])
    a = small(5, 9)
    Case(s, [a], (a + 1) * (a + 1)[:, ::-1]).check()


def test_a_cache_that_is_left_at_the_root_warns():
    A, _, C = kernels.product(3, 4, 5)
    s = te.create_schedule(C.op)
    s.cache_read(A, "shared", [C])
    a, b = small(3, 5), small(5, 4)
    with pytest.warns(te.ScheduleWarning, match=r"A.shared .* kept in global memory.*compute_at"):
        Case(s, [a, b], a @ b).check()


def test_a_thread_computes_all_of_a_partial_tile_from_zeros():
    source = kernels.sgemm(130, 133, 16).check().get_source()
    arithmetic = source[source.index("// A_shared_local") : source.index("fmaf(")]
    assert "if (" not in arithmetic
    assert "A_shared_next[i_k_fused_inner] = 0.0f" in source and "? 4 : 0);" in source
