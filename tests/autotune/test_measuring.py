"""Real workers: they check what they time, and the search outlives them."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import psutil
import pytest

import te
import topi
from te.autotune import Task, Tuner
from te.autotune.measuring.samples import Sample
from te.autotune.records import Log
from tests.autotune.tuning import check_matmul, matmul


def test_tuning_gives_a_right_schedule_and_leaves_no_process(tmp_path):
    before = psutil.Process().children()
    check_matmul(te.tune(matmul(), "llvm", trials=6, log=tmp_path / "log", progress=False))
    *trials, verdict = Log(tmp_path / "log").entries
    assert [trial.status for trial in trials] == ["ok"] * 6
    assert 0 < verdict.seconds <= verdict.default_seconds
    assert psutil.Process().children() == before


def troubled(knobs, first="fine"):
    kinds = ["fine", "crash", "hang", "wrong", "lazy", "refused", "missing", "also fine"]
    kind = knobs.choose("kind", kinds, default=first)
    A = te.placeholder((16,), name="A")

    def body(ins, outs):
        builder = te.tir.ir_builder.create()
        if name := {"crash": "abort", "hang": "pause", "missing": "no_such_function"}.get(kind):
            builder.emit(te.tir.call_extern("int32", name))
        with builder.for_range(0, 15 if kind == "lazy" else 16) as i:
            builder.buffer_ptr(outs[0])[i] = builder.buffer_ptr(ins[0])[i] + (kind == "wrong")
        return builder.get()

    B = te.extern((16,), [A], body, name="B")
    C = te.compute((16,), lambda i: B[i] * 2, name="C")
    s = te.create_schedule(C.op)
    s[C].split(C.op.axis[0], 5 if "fine" not in kind else len(kind), None, kind == "refused")
    return s


@pytest.mark.long
def test_a_candidate_that_fails_is_recorded_and_the_search_goes_on():
    result = Tuner(troubled, timeout=4, progress=False).run()
    trials = {trial.knobs["kind"]: trial for trial in result.history}
    assert {kind: trial.status for kind, trial in trials.items()} == {
        "fine": "ok", "also fine": "ok", "crash": "crash", "hang": "timeout", "wrong": "wrong",
        "lazy": "wrong", "refused": "refused", "missing": "error",
    }  # fmt: skip
    assert "Abort" in trials["crash"].message
    assert "1 of 16 elements" in trials["lazy"].message
    assert all((trial.seconds is None) == (trial.status != "ok") for trial in result.history)
    assert "fine" in result.knobs[0]["kind"]


def test_a_template_may_start_with_a_failure_but_needs_one_success():
    def starting_with_a_crash(*kinds):
        class Narrowed:
            def __init__(self, knobs):
                self.choose = lambda name, *_, **__: knobs.choose(name, kinds)

        return lambda knobs: troubled(Narrowed(knobs))

    result = Tuner(starting_with_a_crash("crash", "fine"), progress=False).run()
    assert (result.knobs, result.speedups) == ([{"kind": "fine"}], [None])
    with pytest.raises(te.Error, match=r"None of the 1 candidates.*Abort"):
        te.tune(starting_with_a_crash("crash"), progress=False)


def test_a_default_that_fails_says_why_and_can_be_tried_again(tmp_path):
    Table, Index = te.placeholder((4,), name="Table"), te.placeholder((64,), "int32", "Index")
    C = te.compute((64,), lambda i: Table[Index[i] - 100], name="C")
    with pytest.raises(te.Error, match=r"default schedule fails.*BoundsError.*values="):
        te.tune(C, trials=2, log=tmp_path / "log", progress=False)
    task = Task(C, values={Index: np.full(64, 101)})
    result = Tuner(task, trials=2, log=tmp_path / "log", progress=False).run()
    assert result.seconds[0] > 0


def test_a_call_to_python_is_explained():
    A = te.placeholder((8,), name="A")
    B = te.extern((8,), [A], lambda ins, outs: te.tir.call_packed("tuned.copy", ins[0], outs[0]))
    with pytest.raises(te.Error, match="do not reach the processes"):
        te.tune(B, progress=False)


def test_symbolic_sizes_are_measured_at_their_values_and_stay_symbolic():
    n, scale = te.var("n"), te.var("scale", "float32")
    X = te.placeholder((n, 33), name="X")
    Y = te.compute((n, 33), lambda i, j: te.log(X[i, j]) * scale, name="Y")
    kernel = te.build(te.tune(Task(Y, values={"n": 100}), trials=3, progress=False))
    x = np.random.rand(7, 33).astype("float32")
    np.testing.assert_allclose(kernel(x, 2.0), np.log(x) * 2, 1e-5, 1e-6)


def sample_of(output):
    schedule = te.create_schedule(output)
    kernel = te.build(schedule)
    return Sample(kernel, schedule, kernel.args, {})


def test_the_check_sees_one_missing_term_and_allows_regrouping():
    A, k = te.placeholder((4, 4096), name="A"), te.reduce_axis((0, 4096), "k")
    sample = sample_of(whole := topi.sum(A, axis=1))
    assert sample.complaint(te.build(te.auto_schedule(whole))) == ""
    short = te.compute((4,), lambda i: te.sum(A[i, k], axis=k, where=k != 7))
    assert "differ" in sample.complaint(te.build(te.create_schedule(short)))


def test_the_check_allows_a_regrouped_sum_to_break_a_tie_the_other_way():
    A, k = te.placeholder((20_000, 200), name="A"), te.reduce_axis((0, 200), "k")
    sample = sample_of(topi.argsort(topi.sum(A, axis=1)))

    def order(term):
        total = te.compute((20_000,), lambda i: te.sum(term(i), axis=k))
        return te.build(te.create_schedule(topi.argsort(total)))

    backwards = order(lambda i: A[i, 199 - k])
    assert (backwards(sample.arguments[0]) != sample.expected[0]).any()
    assert sample.complaint(backwards) == ""
    assert "differ" in sample.complaint(order(lambda i: A[i, te.max(k, 1)]))


def test_the_reference_has_the_code_that_a_template_imports():
    def template(knobs):
        A = te.placeholder((8,), name="A")
        B = te.compute((8,), lambda i: te.tir.call_pure_extern("float32", "twice", A[i]))
        how = knobs.choose("how", ["fadd float %x, %x", "fmul float %x, 2.0", "fneg float %x"])
        s = te.create_schedule(B.op)
        text = f"define float @twice(float %x) {{\n%y = {how}\nret float %y\n}}"
        s[B].pragma(B.op.axis[0], "import_llvm", text)
        return s

    history = Tuner(template, progress=False).run().history
    assert {trial.knobs["how"][:4]: trial.status for trial in history} == {
        "fadd": "ok", "fmul": "ok", "fneg": "wrong",
    }  # fmt: skip


def test_inputs_suit_logarithms_and_indices():
    A, Index = te.placeholder((2,), name="A"), te.placeholder((50,), "int32", "Index")
    sample = sample_of(te.compute((50,), lambda i: te.log(A[Index[i]] - 0.2)))
    assert np.isfinite(sample.expected[0]).all()
    assert set(sample.arguments[1]) == {0, 1}


@pytest.mark.sweep(cases=1)
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_unguarded_script_is_stopped_and_resumed(how, tmp_path):
    script, log = tmp_path / "script.py", tmp_path / "log"
    script.write_text(
        textwrap.dedent("""
        import signal, sys, te
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print("started")
        A, k = te.placeholder((64, 64)), te.reduce_axis((0, 64))
        C = te.compute((64, 64), lambda i, j: te.sum(A[i, k] * A[j, k], axis=k))
        te.tune(C, trials=int(sys.argv[1]), log="log")
    """)
    )
    process = psutil.Popen([sys.executable, script, "500"], cwd=tmp_path, stderr=subprocess.DEVNULL)
    while not log.exists() or log.read_text().count("\n") < 3:
        assert process.poll() is None
        time.sleep(0.02)
    workers = process.children()
    os.kill(process.pid, how)
    assert process.wait(60) != 0
    _, alive = psutil.wait_procs(workers, timeout=3)
    assert workers and all(worker.status() == "zombie" for worker in alive)
    kept = Log(log).entries
    assert {trial.status for trial in kept} == {"ok"}
    command = [sys.executable, script, str(len(kept) + 2)]
    again = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert again.stdout == "started\n"
    assert len({trial.id for trial in Log(log).entries[:-1]}) == len(kept) + 2
