import numpy as np
import pytest

import te
from te.frontend.notebook.explain.occupancy import resident_warps
from te.runtime.gpu import nvcc
from tests.notebook import examples
from tests.schedule import test_skew
from tests.schedule.test_rolling_update import flash
from tests.te.test_scatter import segments

CPU = "llvm -mcpu=core-avx2 -num-cores=4"


def said(s, target=CPU):
    return " ".join(str(te.explain(s, target)).split())


def follow(s, target=CPU, **variables):
    """Explains `s` among these variables, and runs the suggestion there. Returns both texts."""
    scope = {"te": te, "s": s, "target": target, **variables}
    before = s.as_python()
    exec("explanation = te.explain(s, target)", scope)
    assert s.as_python() == before
    exec(scope["explanation"].suggestion, scope)
    assert all(scope[name] is value for name, value in variables.items())
    return scope["explanation"].suggestion, said(scope["s"], target)


def assert_same_result(s, target="llvm"):
    plain = te.build(te.create_schedule(s.outputs))
    arrays = examples.inputs(plain)
    np.testing.assert_allclose(te.build(s, target=target)(*arrays), plain(*arrays), rtol=1e-6)


@pytest.fixture
def no_nvcc(monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: None)


def test_work_is_a_formula_for_symbolic_shapes():
    text = said(te.create_schedule(examples.matmul(te.var("n"))))
    assert "2*n**3 FLOPs" in text and "12*n**2 bytes" in text and "take n as 1024" in text
    assert "524,288 FLOPs" in said(te.create_schedule(examples.matmul(64)))


@pytest.mark.parametrize(
    ("n", "home"), [(64, "16 KiB L1"), (256, "256 KiB L2"), (2048, "16 MiB main")]
)
def test_buffers_are_held_against_the_caches(n, home):
    assert f"input {home}" in said(te.create_schedule(examples.transpose(n)))


@pytest.mark.parametrize(("n", "tile", "factor"), [(998, 8, "1.25"), (1000, 2, "2"), (8, 1, "2.4")])
def test_overlapping_regions_count_as_recomputation(n, tile, factor):
    Blur, E = examples.blur(n)
    s = te.create_schedule(Blur)
    assert "Recomputation None" in said(s)
    s[E].compute_at(s[Blur], s[Blur].split(Blur.op.axis[0], tile)[0])
    assert f"E is computed {factor} times" in said(s)
    s[E].rolling_buffer()
    assert "Recomputation None" in said(s)


def test_costly_inlining_is_undone():
    Blur, E = examples.blur(10_000)
    s = te.create_schedule(Blur)
    s[E].compute_inline()
    assert "E is inlined, so each element is computed up to 3 times" in said(s)
    step, after = follow(s, E=E)
    assert step == "s[E].compute_root()" and "Recomputation None" in after


def test_a_large_intermediate_that_is_read_once_is_inlined():
    A = te.placeholder((1 << 20,), name="A")
    s = te.create_schedule(A * A + A)
    assert follow(s)[0] == "s.stages[1].compute_inline()"


def test_it_says_why_a_loop_is_not_vector_code():
    T = examples.transpose(16)
    s = te.create_schedule(T)
    assert "scalar: no loop is marked" in said(s)
    s[T].vectorize(T.op.axis[0])
    s[T].parallel(T.op.axis[1])
    assert "i is not vectorized, since it holds the parallel loop j" in said(s)


@pytest.mark.parametrize("axis", [0, 1])
def test_gathers_and_scatters_are_those_of_the_generated_code(axis):
    T = examples.transpose(16)
    s = te.create_schedule(T)
    s[T].vectorize(T.op.axis[axis])
    word, buffer = [("scatter", "T"), ("gather", "A")][axis]
    assert f"16 lanes: {word}s {buffer} (stride 16)" in said(s)
    assert f"llvm.masked.{word}" in te.build(s, target=CPU).get_source("ll")


@pytest.mark.parametrize(
    ("define", "primitive", "effect"),
    [
        (examples.matmul, "unroll", "j.inner, 16 lanes: contiguous"),
        (examples.row_sums, "rfactor", "k.inner, 16 lanes: contiguous"),
        (examples.transpose, "reorder", "transposes a tile in registers"),
        (lambda n: examples.blur(n)[0], "vectorize", "16 lanes: contiguous"),
    ],
)
def test_the_first_step_gives_vector_code_and_the_same_result(define, primitive, effect):
    s = te.create_schedule(define(72))
    step, after = follow(s, i=5, j_outer="the user's own")
    assert primitive in step and effect in after
    assert_same_result(s)


def test_a_matmul_is_tiled_shared_among_threads_and_packed():
    C = examples.matmul(400)
    s = te.create_schedule(C)
    steps = [follow(s, C=C)[0] for _ in range(3)]
    assert "vectorize" in steps[0] and "parallel" in steps[1] and "transform_layout" in steps[2]
    assert te.explain(s, CPU).suggestion is None
    assert_same_result(s)


def test_packing_replaces_a_gather():
    C = examples.matmul(64, transposed=True)
    s = te.create_schedule(C)
    outer, lane = s[C].split(C.op.axis[1], 8)
    s[C].reorder(outer, *C.op.reduce_axis, lane)
    s[C].vectorize(lane)
    assert "gathers B" in said(s)
    assert "gathers" not in follow(s)[1]
    assert_same_result(s)


def test_stages_of_one_name_are_told_apart():
    A = te.placeholder((64,))
    first = te.compute((64,), lambda i: A[i] + 1)
    s = te.create_schedule(te.compute((64,), lambda i: first[i] * 2))
    s[first].vectorize(first.op.axis[0])
    assert "s.stages[2].vectorize" in follow(s)[0]


def test_a_long_pipeline_is_summarised():
    assert len(str(te.explain(te.create_schedule(examples.chain(210)))).splitlines()) < 60


def test_what_cannot_be_explained_is_refused():
    T = examples.transpose()
    s = te.create_schedule(T)
    with pytest.raises(te.ScheduleError, match="Expected a schedule"):
        te.explain(T)
    with pytest.raises(te.DefinitionError, match="interpreter"):
        te.explain(s, "interpret")
    s[T].bind(T.op.axis[0], te.thread_axis("threadIdx.x"))
    with pytest.raises(te.ScheduleError, match="no GPU threads"):
        te.explain(s, "llvm")


def test_a_warp_for_each_row_coalesces_a_row_sum(no_nvcc):
    s = te.create_schedule(examples.row_sums(64))
    assert "not coalesced: 32 sectors of 32 bytes, where 4 would do" in said(s, "cuda")
    after = follow(s, "cuda")[1]
    assert "not coalesced" not in after and "Recomputation None" in after
    assert "Registers are unknown" in after
    assert_same_result(s, "cuda -emulate=fast")


def test_a_transpose_gets_a_shared_tile_and_then_padding(no_nvcc):
    s = te.create_schedule(examples.transpose(64))
    after = follow(s, "cuda")[1]
    assert "not coalesced" not in after and "8-way bank conflict" in after
    assert "Recomputation None" in after
    step, after = follow(s, "cuda")
    assert "storage_align" in step and "8-way" not in after
    assert_same_result(s, "cuda -emulate=fast")


@pytest.mark.skipif(nvcc.find() is None, reason="needs nvcc")
def test_occupancy_uses_the_registers_that_nvcc_reports():
    s = te.create_schedule(examples.transpose(64))
    (resources,) = te.build(s, target="cuda -arch=sm_80").resources
    assert f"T 16 256 {resources.registers} 0 B 100%" in said(s, "cuda -arch=sm_80")


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        ((80, 256, 128, 0), (16, 64, "registers")),
        ((80, 32, 16, 0), (32, 64, "blocks")),
        ((80, 128, 16, 41 << 10), (12, 64, "shared memory")),
        ((86, 1024, 16, 0), (32, 48, "threads")),
        ((110, 32, 16, 0), (24, 48, "blocks")),
        ((75, 32, 16, 4353), (14, 32, "shared memory")),
    ],
)
def test_each_limit_on_occupancy(launch, expected):
    assert resident_warps(*launch) == expected


def test_a_scatter_keeps_its_picked_loop_inside_the_terms():
    Y = segments(1000, 50, 16)
    suggestion, _ = follow(te.create_schedule(Y), Y=Y)
    assert ".reorder(k, i, j)" in suggestion
    assert r"\text{ where } i = \mathrm{Ids}_{k}" in Y._repr_latex_()


def test_scans_show_their_folded_states_and_their_widest_wavefront():
    assert "M.fold.v1 float32[1, 4, 4] in Out, i.outer" in said(flash(64, 64)[0])
    s, stage, t, x = test_skew.stencil(13, 400)
    front, tile = test_skew.tile_time(stage, t, x)
    stage.reorder(stage.skew(tile, front, 3), front)
    stage.parallel(front)
    assert "Heat.idx.outer, 4 tasks" in said(s)
