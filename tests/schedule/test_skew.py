"""The loops of a scan: tiles in space and time, wavefronts, and the dependences that limit them."""

import numpy as np
import pytest

import te
from tests.schedule.checks import allocation, check, integers, loops, text


def stencil(steps, size, reach=1):
    """Its cell has two stages, and only the last step is read."""
    A, State = (
        te.placeholder((size,), "int32", "A"),
        te.placeholder((steps, size), "int32", "State"),
    )
    Init = te.compute((1, size), lambda _, x: A[x], "Init")
    Left = te.compute(State.shape, lambda t, x: State[t - 1, te.max(x - reach, 0)] * 3, "Left")
    New = te.compute(
        State.shape, lambda t, x: Left[t, x] - Left[t, te.min(x + 2 * reach, size - 1)]
    )
    Heat = te.scan(Init, New, State, name="Heat")
    Last = te.compute((size,), lambda x: Heat[steps - 1, x], "Last")
    s = te.create_schedule(Last)
    return s, s[Heat], Heat.op.scan_axis, Heat.op.axis[0]


def check_stencil(s, steps, size, reach=1, **options):
    state = a = integers(size)
    for _ in range(steps - 1):
        left = state[np.maximum(np.arange(size) - reach, 0)] * 3
        state = left - left[np.minimum(np.arange(size) + 2 * reach, size - 1)]
    check(s, [a], state, **options)


def tile_time(stage, t, x, slope=2):
    front, step = stage.split(t, 3)
    tile, point = stage.split(stage.skew(x, step, slope), 4)
    stage.reorder(front, tile, step, point)
    return front, tile


def test_tiles_in_time_keep_a_few_steps():
    s, stage, t, x = stencil(11, te.var("n"))
    tile_time(stage, t, x)
    assert allocation(s, "Heat") == "2, n"
    for size in 1, 3, 23:
        check_stencil(s, 11, size)


def test_wavefronts_run_in_parallel():
    s, stage, t, x = stencil(14, 41)
    front, tile = tile_time(stage, t, x)
    stage.reorder(stage.skew(tile, front, 3), front)
    stage.parallel(front)
    assert any(header.startswith("Heat_idx_outer in parallel") for header in loops(s))
    check_stencil(s, 14, 41)
    exec(s.as_python(), scope := {"te": te, "Last": s.outputs[0].output(0)})
    assert text(scope["s"]) == text(s)


def test_all_of_time_may_be_skewed():
    s, stage, t, x = stencil(9, 19, 2)
    stage.tile(t, stage.skew(x, t, 4), 2, 5)
    check_stencil(s, 9, 19, 2)


@pytest.mark.parametrize("keyword", ["factor", "nparts"])
def test_a_step_in_tiles_of_tiles(keyword):
    s, stage, _, x = stencil(5, te.var("n"))
    stage.parallel(stage.split(stage.split(x, 3)[0], **{keyword: 2})[0])
    check_stencil(s, 5, 23)


def test_a_gpu_runs_a_stencil_step_by_step(cuda_target):
    s, stage, _, x = stencil(5, 23)
    with pytest.raises(te.ScheduleError, match=r"needs State.* at the same time"):
        stage.bind(x, te.thread_axis("blockIdx.x"))
    check_stencil(
        te.auto_schedule(s.outputs[0].output(0), cuda_target), 5, 23, targets=[cuda_target]
    )


def test_padded_steps():
    s, stage, _, x = stencil(5, 23)
    stage.storage_align(x, 4, 2)
    check_stencil(s, 5, 23)


def test_an_illegal_order_is_refused_with_its_dependence():
    s, stage, t, x = stencil(9, 19)
    before, needs = text(s), r"\[t, x\] needs State\[t - 1, x \+ \d\], which a later iteration"
    for change in lambda: stage.reorder(x, t), lambda: stage.tile(t, x, 2, 4):
        with pytest.raises(te.ScheduleError, match=needs + r".* Skew x along time by at least"):
            change()
    with pytest.raises(te.ScheduleError, match=r"needs State.* at the same time"):
        stage.parallel(t)
    assert text(s) == before


def test_the_advised_skew_is_enough():
    for reach in 1, 2, 7:
        _, stage, t, x = stencil(9, 50, reach)
        with pytest.raises(te.ScheduleError, match="at least") as refusal:
            stage.tile(t, x, 2, 4)
        slope = int(str(refusal.value).split("at least ")[1].partition(",")[0])
        stage.tile(t, stage.skew(x, t, slope), 2, 4)


def test_tiles_that_need_each_other_cannot_run_at_once():
    _, stage, t, x = stencil(9, 19)
    front, tile = tile_time(stage, t, x)
    for loop in front, tile:
        with pytest.raises(te.ScheduleError, match=f"another iteration of {loop.name}"):
            stage.parallel(loop)
    with pytest.raises(te.ScheduleError, match="needs State"):
        stage.reorder(stage.skew(tile, front, 1), front)


def test_what_cannot_be_skewed():
    s, stage, t, x = stencil(9, 19)
    last = s[s.outputs[0]]
    for change, reason in [
        (lambda: stage.skew(x, x), "listed twice"),
        (lambda: stage.skew(x, t, 0), "the factor"),
        (lambda: stage.skew(t, x), "needs State"),
        (lambda: last.skew(*last.split(last.op.axis[0], 2)), "not a scan"),
    ]:
        with pytest.raises(te.ScheduleError, match=reason):
            change()
