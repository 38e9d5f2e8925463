"""Recurrences."""

import numpy as np
import pytest

import te
from tests.support import guarded
from tests.te.running import check, run, schedule_of, signed, vectorize


def running_sum(steps, width):
    X, State = (
        te.placeholder((steps, width), name="X"),
        te.placeholder((steps, width), name="State"),
    )
    Init = te.compute((1, width), lambda _, i: X[0, i], "Init")
    Update = te.compute((steps, width), lambda t, i: State[t - 1, i] + X[t, i], "Update")
    return te.scan(Init, Update, State, inputs=[X], name="Total"), Init, Update


def test_attributes_and_default_arguments():
    Total, Init, Update = running_sum(6, 5)
    assert isinstance(Total.op, te.ScanOp) and Total.op.input_tensors == [Init, Update]
    assert (Total.name, Total.shape, Total.dtype) == ("Total", (6, 5), "float32")
    time = Total.op.scan_axis
    assert (time.dom.min, time.dom.extent, time.iter_type) == (1, 5, 3)
    assert [arg.name for arg in te.build(schedule_of(Total)).args] == ["X", "Total"]


@pytest.mark.parametrize("how", ["plain", "vector", "parallel", "time split", "cached"])
def test_running_sum_of_symbolic_size(target, how):
    Total, Init, Update = running_sum(te.var("steps"), te.var("width"))
    s = schedule_of(Total)
    if how in ("vector", "parallel"):
        for stage in (s[Init], s[Update]):
            outer = vectorize(stage, stage.op.axis[1])
            if how == "parallel":
                stage.parallel(outer)
    elif how == "time split":
        s[Total].unroll(s[Total].split(Total.op.scan_axis, 3)[1])
    elif how == "cached":
        cache = s.cache_write(Update, "local")
        s[cache].compute_at(s[Update], s[Update].split(Update.op.axis[1], 4)[0])
    kernel = te.build(s, target=target)
    for shape in [(6, 11), (1, 3), (2, 0)]:
        check(kernel(guarded(signed(*shape))), signed(*shape).cumsum(0))
    with pytest.raises(te.Error, match=r"Init|X"):
        kernel(guarded(signed(0, 3)))


def test_a_consumer_of_a_scan(target):
    Total, _, _ = running_sum(6, 25)
    C = te.compute((6, 25), lambda t, i: Total[t, i] + 1, "C")
    expected = np.add.outer(np.arange(6) + 2, np.zeros(25))
    check(run(C, target, np.ones((6, 25), "float32")), expected)
    s = schedule_of(C)
    outer, _ = s[C].split(C.op.axis[0], 3)
    try:
        s[Total].compute_at(s[C], outer)
        result = run(s, target, np.ones((6, 25), "float32"))
    except te.ScheduleError as error:
        assert "Total" in str(error)
    else:
        check(result, expected)


def test_a_consumer_of_part_of_the_last_step(target):
    Total, _, _ = running_sum(6, 5)
    C = te.compute((2,), lambda i: Total[5, i + 2])
    check(run(C, target, signed(6, 5)), signed(6, 5).sum(0)[2:4])


def test_several_initial_steps(target):
    State = te.placeholder((12,), "int64")
    Init = te.compute((2,), lambda t: t.astype("int64"))
    Update = te.compute((12,), lambda t: State[t - 1] + State[t - 2])
    check(run(te.scan(Init, Update, State), target), [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89])


def test_no_initial_steps(target):
    X, State = te.placeholder((7,)), te.placeholder((7,))
    Update = te.compute((7,), lambda t: te.if_then_else(t > 0, State[t - 1], 0.0) + X[t])
    Total = te.scan(te.compute((0,), lambda t: 0.0), Update, State)
    check(run(Total, target, signed(7)), signed(7).cumsum())


@pytest.mark.parametrize("kind", ["placeholder", "constant"])
def test_an_input_as_the_init(target, kind):
    State = te.placeholder((4, 3))
    Init = te.placeholder((1, 3)) if kind == "placeholder" else te.constant(signed(1, 3))
    Doubling = te.scan(Init, te.compute((4, 3), lambda t, i: State[t - 1, i] * 2), State)
    result = run(Doubling, target, *[signed(1, 3)] * (kind == "placeholder"))
    check(result, signed(1, 3) * [[1], [2], [4], [8]])


@pytest.mark.parametrize("together", [False, True])
def test_several_states(target, together):
    X = te.placeholder((6, 5), name="X")
    P, Q = te.placeholder((6, 5), name="P"), te.placeholder((6, 5), "int32", "Q")
    inits = te.compute((1, 5), lambda _, i: (X[0, i], i))

    def cell(t, i):
        return Q[t - 1, 4 - i] + X[t, i], Q[t - 1, i] - P[t - 1, i].astype("int32")

    updates = [te.compute((6, 5), lambda t, i, n=n: cell(t, i)[n]) for n in range(2)]
    results = te.scan(inits, te.compute((6, 5), cell) if together else updates, [P, Q])
    assert [tensor.dtype for tensor in results] == ["float32", "int32"]
    x = signed(6, 5)
    p, q = [x[0]], [np.arange(5)]
    for t in range(1, 6):
        p, q = [*p, q[-1][::-1] + x[t]], [*q, q[-1] - p[-1]]
    check(run(results, target, x), [p, q])
    check(run(results[1] + 0, target, x), q)


def test_an_update_that_reads_another_at_the_same_step(target):
    X, C, H = (te.placeholder((5, 3), name=name) for name in "XCH")
    Zero = te.compute((1, 3), lambda _, i: 0.0)
    NextC = te.compute((5, 3), lambda t, i: C[t - 1, i] + X[t, i] - H[t - 1, i], "NextC")
    NextH = te.compute((5, 3), lambda t, i: NextC[t, 2 - i] * 2, "NextH")
    x, c, h = signed(5, 3), np.zeros((5, 3)), np.zeros((5, 3))
    for t in range(1, 5):
        c[t] = c[t - 1] + x[t] - h[t - 1]
        h[t] = c[t, ::-1] * 2
    check(run(te.scan([Zero, Zero], [NextH, NextC], [H, C]), target, x), [h, c])


@pytest.mark.sweep
@pytest.mark.parametrize("how", ["root", "inline", "at", "at time", "rfactor", "cache_read"])
def test_a_cell_with_stages_and_a_reduction(target, how):
    steps = te.var("steps")
    X, W = te.placeholder((steps, 5), "int32", "X"), te.placeholder((5, 5), "int32", "W")
    State, k = te.placeholder((steps, 5), "int32", "State"), te.reduce_axis((0, 5), "k")
    Scaled = te.compute((steps, 5), lambda t, i: X[t, i] * 3, "Scaled")
    Active = te.compute((steps, 5), lambda t, i: State[t - 1, i] % 7, "Active")
    Mixed = te.compute((steps, 5), lambda t, i: te.sum(Active[t, k] * W[k, i], k), "Mixed")
    Update = te.compute((steps, 5), lambda t, i: Mixed[t, i] + Scaled[t, i], "Update")
    Hidden = te.scan(te.compute((1, 5), lambda _, i: i), Update, State)
    s = schedule_of(Hidden)
    if how == "inline":
        s[Active].compute_inline()
        s[Scaled].compute_inline()
    elif how == "at":
        outer = vectorize(s[Update], Update.op.axis[1], 2)
        for tensor in (Scaled, Active, Mixed):
            s[tensor].compute_at(s[Update], outer)
    elif how == "at time":
        s[Scaled].compute_at(s[Hidden], Hidden.op.scan_axis)
        s[Mixed].compute_at(s[Update], Update.op.axis[0])
    elif how == "rfactor":
        s.rfactor(Mixed, s[Mixed].split(k, 2)[1])
    elif how == "cache_read":
        s.cache_read(State, "local", [Active])
        s[s.cache_read(W, "local", [Mixed])].compute_at(s[Mixed], Mixed.op.axis[1])
    x, w = signed(6, 5, dtype="int32"), signed(5, 5, dtype="int32")
    expected = [np.arange(5)]
    for row in x[1:]:
        expected.append(expected[-1] % 7 @ w + row * 3)
    check(run(s, target, x, w), expected)


def test_reductions_in_the_update_itself(target):
    Cost, State = te.placeholder((4, 4)), te.placeholder((5, 4))
    k = te.reduce_axis((0, 4))
    Update = te.compute(
        (5, 4), lambda t, i: te.max(State[t - 1, k] + Cost[k, i], k) - te.min(State[t - 1, k], k)
    )
    cost, expected = signed(4, 4), [np.zeros(4)]
    for _ in range(4):
        expected.append((expected[-1][:, None] + cost).max(0) - expected[-1].min())
    check(run(te.scan(te.compute((1, 4), lambda *_: 0.0), Update, State), target, cost), expected)


def test_an_update_that_sums_over_all_earlier_steps(target):
    State = te.placeholder((8,), "int32")

    def catalan(t):
        k = te.reduce_axis((0, t))
        return te.sum(State[k] * State[t - 1 - k], k)

    Numbers = te.scan(te.compute((1,), lambda _: 1), te.compute((8,), catalan), State)
    check(run(Numbers, target), [1, 1, 2, 5, 14, 42, 132, 429])


def test_a_stage_of_the_cell_that_is_read_at_an_earlier_step(target):
    State = te.placeholder((6,), "int32", "State")
    Doubled = te.compute((6,), lambda t: State[t] * 2, "Doubled")
    Update = te.compute((6,), lambda t: Doubled[t - 1] + 1, "Update")
    Result = te.scan(te.compute((1,), lambda _: 1), Update, State)
    check(run(Result, target), [1, 3, 7, 15, 31, 63])


def test_one_scan_feeds_another(target):
    Total, _, _ = running_sum(6, 3)
    State = te.placeholder((6, 3))
    Init = te.compute((1, 3), lambda _, i: Total[5, i])
    Update = te.compute((6, 3), lambda t, i: te.max(State[t - 1, i], Total[5 - t, i]))
    expected = np.maximum.accumulate(signed(6, 3).cumsum(0)[::-1])
    check(run(te.scan(Init, Update, State), target, signed(6, 3)), expected)


def test_a_loaded_step_is_checked(target):
    Parent, State = te.placeholder((5,), "int32"), te.placeholder((5,), "int32", "State")
    Update = te.compute((5,), lambda t: State[Parent[t]] + 1, "Update")
    Depth = te.scan(te.compute((1,), lambda _: 0), Update, State, name="Depth")
    kernel = te.build(schedule_of(Depth), target=target)
    check(kernel(np.int32([-1, 0, 1, 0, 2])), [0, 1, 2, 1, 3])
    with pytest.raises(te.BoundsError, match=r"Update reads State\[3\].*Depth\.idx"):
        kernel(np.int32([-1, 0, 3, 0, 2]))


@pytest.mark.parametrize("step", [lambda t: t, lambda t: 5 - t, lambda t: t - 2])
def test_reading_a_step_that_does_not_exist_yet(target, step):
    State = te.placeholder((6,), name="State")
    Update = te.compute((6,), lambda t: State[step(t)] + 1, "Update")
    with pytest.raises(te.BoundsError, match=r"Update reads State.*time axis Total\.idx"):
        run(te.scan(te.compute((1,), lambda _: 0.0), Update, State, name="Total"), target)


@pytest.mark.parametrize("primitive", ["parallel", "vectorize"])
def test_time_is_sequential(primitive):
    Total, _, _ = running_sum(6, 25)
    with pytest.raises(te.ScheduleError, match=r"Total\.idx"):
        getattr(schedule_of(Total)[Total], primitive)(Total.op.scan_axis)


@pytest.mark.parametrize("change", ["parallel", "reorder", "fuse"])
def test_the_time_axis_of_the_update_holds_one_step(target, change):
    Total, _, Update = running_sum(6, 5)
    s, (t, i) = schedule_of(Total), Update.op.axis
    try:
        getattr(s[Update], change)(*{"parallel": [t], "reorder": [i, t], "fuse": [t, i]}[change])
        result = run(s, target, signed(6, 5))
    except te.ScheduleError as error:
        assert "time" in str(error)
    else:
        check(result, signed(6, 5).cumsum(0))


def test_inlining_the_update_changes_nothing(target):
    Total, _, Update = running_sum(6, 5)
    s = schedule_of(Total)
    s[Update].compute_inline()
    check(run(s, target, signed(6, 5)), signed(6, 5).cumsum(0))


def test_the_init_and_the_update_may_have_layouts_of_their_own(target):
    X, State = te.placeholder((4, 6), name="X"), te.placeholder((4, 6))
    Init = te.compute((1, 6), lambda _, j: X[0, j])
    Update = te.compute((4, 6), lambda t, j: State[t - 1, j] + X[t, j])
    s = te.create_schedule(te.scan(Init, Update, State).op)
    for stage in s[Init], s[Update]:
        stage.transform_layout(lambda t, j: (j // 4, t, j % 4))
    check(run(s, target, signed(4, 6)), signed(4, 6).cumsum(0))


def kept_steps(s, name):
    return str(te.lower(s)).partition(f"{name} = allocate(float32[")[2].partition(",")[0]


@pytest.mark.parametrize(("last", "kept"), [(1, "1"), (3, "3")])
def test_only_the_steps_that_are_read_are_kept(target, last, kept):
    steps = te.var("steps")
    Total, _, _ = running_sum(steps, 5)
    End = te.compute((last, 5), lambda t, i: Total[steps - last + t, i], "End")
    assert kept_steps(schedule_of(End), "Total") == kept
    kernel = te.build(schedule_of(End), target=target)
    for count in 3, 4, 11:
        check(kernel(guarded(signed(count, 5))), signed(count, 5).cumsum(0)[-last:])


def test_states_that_read_each_other_are_not_overwritten_early(target):
    X = te.placeholder((1, 4), name="X")
    A, B = (te.placeholder((9, 4), name=name) for name in "AB")
    NewA = te.compute(A.shape, lambda t, i: B[t - 1, i], "NewA")
    NewB = te.compute(A.shape, lambda t, i: A[t - 1, i] + B[t - 1, i], "NewB")
    first, _ = te.scan([X, X], [NewA, NewB], [A, B], name="Pair")
    x = signed(1, 4)
    check(run(te.compute((4,), lambda i: first[8, i], "End"), target, x), 34 * x[0])


@pytest.mark.parametrize("kind", ["parallel", "vectorize", "unroll"])
def test_an_attached_scan_covers_its_columns(cpu_target, kind):
    Total, _, _ = running_sum(6, 11)
    End = te.compute((11,), lambda i: Total[5, i], "End")
    s = schedule_of(End)
    outer, _ = s[End].split(End.op.axis[0], 4)
    getattr(s[End], kind)(outer)
    s[Total].compute_at(s[End], outer)
    assert "Total = allocate(float32[1, 4])" in str(te.lower(s))
    check(run(s, cpu_target, signed(6, 11)), signed(6, 11).sum(0))


@pytest.mark.parametrize("stride", [1, 3])
def test_a_scan_goes_on_with_its_consumer(cpu_target, stride):
    Total, _, _ = running_sum(20, 3)
    Some = te.compute((6, 3), lambda t, i: Total[t * stride + 2, i] - Total[t * stride, i], "Some")
    s, sums = schedule_of(Some), signed(20, 3).cumsum(0)
    s[Total].compute_at(s[Some], Some.op.axis[0])
    assert kept_steps(s, "Total") == "3"
    check(run(s, cpu_target, signed(20, 3)), sums[2::stride][:6] - sums[::stride][:6])
