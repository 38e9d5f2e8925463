"""Passes of a user's own over the loop IR."""

from dataclasses import replace

import numpy as np
import pytest

import te
from te import loops
from te.loops import LoopKind

X = np.arange(24, dtype="float32")


def doubling(size=None):
    A = te.placeholder((size or te.var("n"),), name="A")
    B = te.compute(A.shape, lambda i: A[i] * 2, name="B")
    return te.compute(A.shape, lambda i: B[i] + 1, name="C")


def schedule(size=None):
    return te.create_schedule(doubling(size).op)


def scaling(factor):
    def rule(expr):
        return factor[0] if isinstance(expr, loops.Const) and expr.dtype == "float32" else None

    return lambda function: loops.rewrite(function, rule)


def by_eight(function):
    def change(loop):
        if not isinstance(loop, loops.For):
            return None
        outer, lane = te.var("outer"), te.var("lane")
        body = loops.substitute(loop.body, {loop.var: outer * 8 + lane})
        vector = loops.For(lane, 0, 8, LoopKind.VECTORIZED, body)
        return loops.For(outer, 0, loop.end // 8, LoopKind.SERIAL, vector)

    return loops.transform(function, change)


@pytest.fixture(params=["llvm", "interpret", "cuda"])
def target(request):
    return request.getfixturevalue("cuda_target") if request.param == "cuda" else request.param


def test_passes_run_in_order_on_each_target(target):
    kernel = te.build(schedule(24), target=target, passes=[scaling([5]), scaling([3]), by_eight])
    assert (kernel(X) == X * 3 + 3).all()
    if target != "interpret":  # new loops that are independent still get threads
        assert ("<8 x float>" if target == "llvm" else "threadIdx.x") in kernel.get_source()


def test_lower_gives_the_result_and_leaves_the_schedule_alone():
    s = schedule(24)
    function = te.lower(s, passes=[by_eight])
    assert str(function).count("vectorized(8)") == 2 and "vectorized" not in str(te.lower(s))
    assert (te.build(function, target="interpret", passes=[scaling([4])])(X) == X * 4 + 4).all()


def test_a_changed_pass_never_meets_a_stale_kernel():
    C, factor = doubling(), [3]
    passes = [scaling(factor)]
    assert (te.auto_build(C)(X) == X * 2 + 1).all()
    for factor[0] in 3, 4:
        assert (te.auto_build(C, passes=passes)(X) == X * factor[0] + factor[0]).all()
    assert (te.auto_build(C)(X) == X * 2 + 1).all()


def test_variants_are_of_the_result_of_the_pass():
    A, factor = te.placeholder((te.var("n"), te.var("m"))), [3]
    kernel = te.build(te.create_schedule((A * 2).op), passes=[scaling(factor)])
    factor[0], x = 7, X.reshape(4, 6).copy()
    assert (kernel(x[:, 1:4]) == x[:, 1:4] * 3).all()
    kernel(x, x)
    assert (x.ravel() == X * 3).all()


def test_statements_may_stand_outside_the_stages(target):
    def edges(function):
        A, C = (x.target for x in function.parameters)
        last, n = te.var("last"), A.shape[0]
        return function.with_body(
            [
                loops.Let(last, n - 1),
                loops.If(n > 4, function.body, [loops.Store(loops.load(C, last), -2)]),
                loops.Store(loops.load(C, 0), loops.load(A, last)),
            ]
        )

    kernel, x = te.build(schedule(), target=target, passes=[edges]), np.arange(5000, dtype="f4")
    assert kernel(x).tolist() == [4999, *(x[1:] * 2 + 1)]
    assert kernel(X[1:3]).tolist() == [2, -2]


def test_a_buffer_gets_another_layout(target):
    def reverse(function):
        (old,) = (x.buffer for x in loops.statements(function) if isinstance(x, loops.Allocate))
        new = loops.buffer((3, 8), old.dtype, "Reversed")
        return loops.redirect(function, old, new, lambda i: (2 - i // 8, i % 8))

    function = te.lower(schedule(24), passes=[reverse])
    assert "Reversed[" in str(function) and "B[" not in str(function)
    assert (te.build(function, target=target)(X) == X * 2 + 1).all()


def test_a_new_loop_that_depends_on_itself_gets_no_threads(cuda_target):
    def running(function):
        A, C = (x.target for x in function.parameters)
        i = te.var("i")
        value = loops.load(A, i) + te.if_then_else(i > 0, loops.load(C, i - 1), 0.0)
        loop = loops.For(i, 0, 24, LoopKind.SERIAL, loops.Store(loops.load(C, i), value))
        return loops.transform(function, lambda x: loop if isinstance(x, loops.For) else None)

    s = te.create_schedule((te.placeholder((24,)) + 1).op)
    assert (te.build(s, target=cuda_target, passes=[running])(X) == X.cumsum()).all()


def test_a_long_sum_is_compensated_unless_the_pass_rearranges_it():
    A, k = te.placeholder((1 << 20,), name="A"), te.reduce_axis((0, 1 << 20))
    s = te.create_schedule(te.compute((1,), lambda i: te.sum(A[k] * 2, axis=k)).op)
    x = np.full(1 << 20, 0.1, "float32")
    np.testing.assert_allclose(te.build(s, passes=[scaling([1])])(x), 1 + 0.1 * x.size, rtol=1e-5)

    def capped(function):
        def change(stmt):
            if isinstance(stmt, loops.Store) and stmt.value.op == "accumulate":
                return loops.If(stmt.target < 1000, stmt)
            return None

        return loops.transform(function, change)

    assert te.build(s, passes=[capped])(np.ones_like(x)) == 1000


def test_a_walk_sees_what_is_read_and_not_what_is_stored_to():
    found = loops.expressions(te.lower(schedule()))
    assert [x.buffer.name for x in found if isinstance(x, loops.Load)] == ["A", "B"]


def each(kind, change):
    def mistaken(function):
        A = function.parameters[0].target
        return loops.transform(function, lambda x: change(x, A) if isinstance(x, kind) else None)

    return mistaken


def whole(change):
    def mistaken(function):
        return change(function)

    return mistaken


TENSOR, Store, For = te.placeholder((4,), name="T"), loops.Store, loops.For
MISTAKES = {
    "It returned None": whole(lambda f: None),
    "It returned a tuple": whole(lambda f: f.body),
    "changed the function's parameters": whole(lambda f: replace(f, parameters=f.parameters[:1])),
    "nothing writes the output C": whole(lambda f: f.with_body([])),
    "Expected a statement": whole(lambda f: f.with_body([None])),
    "i is used where it is not defined": each(For, lambda x, A: x.body),
    "B is used where it is not defined": each(loops.Allocate, lambda x, A: []),
    "writes to the input A": each(Store, lambda x, A: [x, Store(loops.load(A, 0), 1)]),
    "B needs float32, but .* is int32": each(
        Store, lambda x, A: replace(x, value=x.value.astype("int32"))
    ),
    "needs float32, but .* is float64": whole(
        lambda f: loops.rewrite(f, lambda x: x.astype("float64") if x.op == "mul" else None)
    ),
    "1 dimensions, but got 2": each(Store, lambda x, A: replace(x, value=loops.load(A, (0, 0)))),
    "wrong number of indices": each(
        Store, lambda x, A: replace(x, target=x.target.with_args(x.target.args * 2))
    ),
    r"T\[0\] belongs in a te.compute": each(Store, lambda x, A: replace(x, value=TENSOR[0])),
    "must be a bool": each(Store, lambda x, A: loops.If(x.value, x)),
    "must be a LoopKind": each(For, lambda x, A: replace(x, kind="parallel")),
    "variable that is in use": each(For, lambda x, A: replace(x, body=x)),
    "a Let assigns i": each(For, lambda x, A: replace(x, body=[loops.Let(x.var, 0), x.body])),
    "not known at the call": each(
        Store, lambda x, A: [loops.Allocate(loops.buffer(x.target.args)), x]
    ),
    "argument A is allocated": each(Store, lambda x, A: [loops.Allocate(A), x]),
    "is not a constant": each(For, lambda x, A: replace(x, kind=LoopKind.UNROLLED)),
    "does not start at 0": each(For, lambda x, A: replace(x, kind=LoopKind.BLOCK_X, begin=1)),
}


@pytest.mark.parametrize("complaint", MISTAKES)
def test_a_mistake_is_reported_with_the_name_of_its_pass(complaint, monkeypatch):
    monkeypatch.setattr(te.ir.verify, "is_enabled", False)  # as it is for users
    with pytest.raises(te.PassError, match=f"The pass mistaken .*{complaint}"):
        te.build(schedule(), passes=[scaling([3]), MISTAKES[complaint]])


def test_a_vector_loop_over_the_terms_of_a_sum_is_refused():
    A, k = te.placeholder((24,), name="A"), te.reduce_axis((0, 24))
    s = te.create_schedule(te.compute((), lambda: te.sum(A[k], axis=k)).op)
    with pytest.raises(te.PassError, match=r"by_eight .* of the vectorized loop lane writes"):
        te.lower(s, passes=[by_eight])


def test_an_exception_of_a_pass_stays_what_it_is():
    with pytest.raises(ZeroDivisionError) as raised:
        te.lower(schedule(), passes=[whole(lambda f: 1 / 0)])
    assert raised.value.__notes__ == ["The pass mistaken raised this."]


@pytest.mark.parametrize("passes", [by_eight, ["unroll"], "unroll"])
def test_passes_are_a_list_of_functions(passes):
    with pytest.raises(te.ArgumentError, match="passes must be a list of functions"):
        te.build(schedule(), passes=passes)


def test_the_interpreter_finds_what_the_verifier_cannot():
    beyond = each(For, lambda x, A: replace(x, end=x.end + 1))
    with pytest.raises(te.BoundsError, match=r"reads A\[24\]"):
        te.build(schedule(), target="interpret", passes=[beyond])(X)


def test_a_new_buffer_keeps_the_rules_of_its_memory():
    X = te.placeholder(64)
    B = te.compute(64, lambda i: X[i] * 2)

    def move(function):
        found = (x.buffer for x in loops.statements(function) if isinstance(x, loops.Allocate))
        return loops.redirect(function, next(found), loops.buffer(64, scope=te.Memory("tiny", 16)))

    with pytest.raises(te.ScheduleError, match="tiny allows only intrinsics"):
        te.build(te.create_schedule(te.compute(64, lambda i: B[63 - i])), passes=[move])
