"""recompute, alone and with rolling_update."""

import json

import numpy as np
import pytest

import te
from te.autotune.serialization import replay, steps_of
from tests.schedule.checks import allocation, check, integers, names, text


def both_ways(n=7, m=5):
    """The sums of the rows and of the columns of the square of a product."""
    A, B = te.placeholder((n, 3), "int32", name="A"), te.placeholder((m, 3), "int32", name="B")
    k, i, j = te.reduce_axis((0, 3), "k"), te.reduce_axis((0, n), "i"), te.reduce_axis((0, m), "j")
    P = te.compute((n, m), lambda x, y: te.sum(A[x, k] * B[y, k], axis=k), name="P")
    Q = te.compute((n, m), lambda x, y: P[x, y] * P[x, y], name="Q")
    Rows = te.compute((n,), lambda x: te.sum(Q[x, j], axis=j), name="Rows")
    Columns = te.compute((m,), lambda y: te.sum(Q[i, y], axis=i), name="Columns")
    return te.create_schedule([Rows, Columns]), P, Q, Rows, Columns


def check_both_ways(s):
    a, b = integers(7, 3), integers(5, 3)
    squares = (a @ b.T) ** 2
    check(s, [a, b], squares.sum(1, dtype="int32"), squares.sum(0, dtype="int32"))


def test_each_copy_is_attached_to_its_own_reader():
    s, P, Q, Rows, Columns = both_ways(te.var("n"), te.var("m"))
    Q2 = s.recompute(Q, [Columns])
    P2 = s.recompute(P, Q2)
    assert names(s[Columns].op.input_tensors) == ["Q.again"]
    assert names(s[Rows].op.input_tensors) == ["Q"]
    for stages, reader in ((P, Q), Rows), ((P2, Q2), Columns):
        for tensor in stages:
            s[tensor].compute_at(s[reader], reader.op.axis[0])
    assert (allocation(s, "P"), allocation(s, "P_again")) == ("1, m", "n, 1")
    check_both_ways(s)


def test_a_lone_reduction_rolls_and_the_steps_are_recorded():
    s, P, Q, Rows, Columns = both_ways()
    P2 = s.recompute(P, s.recompute(Q, Columns))
    fold = s.rolling_update([], Columns, s[Columns].split(Columns.op.reduce_axis[0], 4)[0])
    assert s[P2].attachment[0] is s[fold.scan]
    assert allocation(s, "P_again") == "4, 5"
    check_both_ways(s)

    scope = {"te": te, "Rows": Rows, "Columns": Columns}
    exec(s.as_python(), scope)
    assert text(scope["s"]) == text(s)
    assert text(replay(s.outputs, json.loads(json.dumps(steps_of(s))))) == text(s)


def test_repeated_work_is_not_counted():
    s, P, Q, _, Columns = both_ways()
    before = te.lower(s).flops
    s.recompute(P, s.recompute(Q, Columns))
    assert te.lower(s).flops is before


def test_a_copy_has_all_the_outputs_and_covers_what_its_readers_need():
    A = te.placeholder((6,), "int32", name="A")
    Up, Down = te.compute((9,), lambda i: (A[i] + 1, A[i] - 1), name="Pair")
    Low = te.compute((2,), lambda i: Up[i], name="Low")
    High = te.compute((3,), lambda i: Up[i + 3] * Down[i + 3], name="High")
    s = te.create_schedule([Low, High])
    assert len(s.recompute(Down, High)) == 2
    a = integers(6)
    check(s, [a], a[:2] + 1, a[3:] ** 2 - 1, targets=["interpret"])


def test_the_reads_of_a_copy_are_checked():
    A, At = te.placeholder((4,), "int32", name="A"), te.placeholder((4,), "int32", name="At")
    B = te.compute((4,), lambda i: A[At[i]], name="B")
    First, Last = te.compute((2,), lambda i: B[i]), te.compute((2,), lambda i: B[i + 2])
    s = te.create_schedule([First, Last])
    s.recompute(B, Last)
    with pytest.raises(te.Error, match="A"):
        te.build(s, [A, At, First, Last], "interpret")(integers(4), np.int32([0, 1, 2, 4]))


def test_refusals_leave_the_schedule_as_it_was():
    s, P, Q, Rows, Columns = both_ways()
    s.cache_write(Rows, "local")
    before = text(s), s.as_python()
    for tensor, readers, reason in [
        (P.op.input_tensors[0], P, "no formula"),
        (Q, [], "at least one reader"),
        (P, Columns, "Columns does not read P"),
        (P, Q, "nothing else reads P"),
        (Q, s[Rows].op.input_tensors, "Apply recompute first"),
    ]:
        with pytest.raises(te.ScheduleError, match=reason):
            s.recompute(tensor, readers)
    assert (text(s), s.as_python()) == before


def test_a_stage_of_a_cell_is_refused():
    First, State = te.placeholder((1,), name="First"), te.placeholder((5,), name="State")
    Twice = te.compute((5,), lambda t: State[t - 1] * 2, name="Twice")
    More = te.compute((5,), lambda t: Twice[t] + 1, name="More")
    s = te.create_schedule(te.scan(First, te.compute((5,), lambda t: Twice[t] * More[t]), State))
    with pytest.raises(te.ScheduleError, match="depends on the state"):
        s.recompute(Twice, More)
