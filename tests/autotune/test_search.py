"""The search, the budget and the finals, on times that are made up."""

import math
import statistics

import pytest

import te
import topi
from te.autotune import Task, Template, model
from te.autotune.measuring.jobs import Outcome
from te.autotune.search import Search
from tests.autotune.tuning import Pretence, check_matmul, marked, marks, matmul, pretend, searched

BEST = {"a": 64, "b": 4, "c": 16, "d": 2, "e": 128}


def five_knobs(knobs):
    return marked(**{name: knobs.choose(name, [1 << n for n in range(9)]) for name in BEST})


def bowl(schedule):
    misses = (abs(math.log2(value / BEST[name])) for name, value in marks(schedule).items())
    return 1e-3 * 1.15 ** sum(misses)


class RandomSearch(Search):
    def choose(self, count, known):
        return self.at_random(count, known)


def test_the_guided_search_beats_random_search_with_half_the_trials():
    def found(kind, trials):
        searches = (
            searched(Template(five_knobs), Pretence(bowl, 0.03, n), trials, kind, n)
            for n in range(3)
        )
        return statistics.geometric_mean(x.standings.least_seconds for x in searches)

    assert found(Search, 32) < found(RandomSearch, 64)


def test_the_cost_model_corrects_the_estimate():
    def described(width, estimate):
        return model.Description({"width": width, "kind": "x"}, {}, estimate)

    examples = [model.Example(described(n, 1 + n / 100), -n / 10, 1) for n in range(16)]
    asked = [described(1, 1.01), described(14, 1.14)]
    assert (model.CostModel([], 0).predict(asked).argmin(axis=1) == 0).all()
    assert (model.CostModel(examples, 0).predict(asked).argmin(axis=1) == 1).all()


def test_the_first_trial_is_the_default_and_none_is_repeated():
    C, pool = matmul(), Pretence()
    search = searched(Task(C), pool, 20)
    trials = search.standings.trials
    assert search.candidate(trials[0]).schedule.as_python() == te.auto_schedule(C).as_python()
    assert len({trial.id for trial in trials}) == len(trials) == 20
    # What the hardware model rules out is never measured.
    assert max(trial.estimate for trial in trials) <= 1.8


@pytest.mark.sweep(cases=2)
@pytest.mark.parametrize("seed", range(6))
def test_noise_does_not_pick_a_slower_schedule(seed):
    def template(knobs):
        return marked(x=knobs.choose("x", range(40)))

    pool = Pretence(lambda s: 1e-3 * (1.04 if marks(s)["x"] else 1), noise=0.1, seed=seed)
    result = pretend(template, pool, trials=40)
    assert min(trial.seconds for trial in result.history[1:]) < result.history[0].seconds
    assert result.knobs == [{"x": 0}]
    assert result.speedups == [1]


def test_a_real_gain_survives_noise():
    def template(knobs):
        return marked(x=knobs.choose("x", range(12)))

    result = pretend(template, Pretence(lambda s: 0.8e-3 if marks(s)["x"] == 7 else 1e-3, 0.05))
    assert len(result.history) == 12  # the space ran out
    assert marks(result.schedules[0]) == result.knobs[0] == {"x": 7}
    assert result.speedups[0] == pytest.approx(1.25, rel=0.1)


def test_tasks_share_the_budget_by_their_run_time():
    def template(cost):
        return lambda knobs: marked(cost=cost, x=knobs.choose("x", range(100)))

    tasks = [Template(template(6)), Template(template(1), weight=3), template(1.0001)]
    result = pretend(tasks, Pretence(lambda s: marks(s)["cost"] * 1e-3), trials=60)
    counts = [sum(trial.task == n for trial in result.history) for n in range(3)]
    assert sum(counts) == 60
    assert counts == pytest.approx([36, 18, 6], abs=2)


def test_equal_tasks_are_tuned_once_and_each_gets_its_own_schedule():
    first, second, pool = matmul(), matmul(names="XYZ"), Pretence(lambda s: 1 / len(s.trace.steps))
    result = pretend([first, second], pool, trials=7)
    assert {trial.task for trial in result.history} == {0}
    assert [s.outputs for s in result.schedules] == [[first.op], [second.op]]
    assert result.knobs[0] == result.knobs[1]
    check_matmul(result.schedules[1])


def test_conditional_knobs_and_refused_values():
    def template(knobs):
        outer, inner = knobs.factors("split", 6)
        if inner == 3:
            raise te.ScheduleError("not three")
        step = knobs.choose("step", [abs, round], default=round) if inner > 1 else None
        return marked(outer=outer, step=getattr(step, "__name__", ""))

    pool = Pretence(lambda s: 1e-3 * marks(s)["outer"] * len(marks(s)["step"] or "none"))
    result = pretend(template, pool)
    assert len(result.history) == 5
    assert result.knobs == [{"split": (1, 6), "step": abs}]


def test_a_template_may_refuse_its_first_options():
    def template(knobs, least=3):
        if (x := knobs.choose("x", range(6))) < least:
            raise te.ScheduleError(f"{x} is too small")
        return marked(x=x)

    assert pretend(template, None, trials=0).knobs == [{"x": 3}]
    assert pretend(template, Pretence(lambda s: 1 / marks(s)["x"])).knobs == [{"x": 5}]
    with pytest.raises(te.ScheduleError, match="0 is too small"):
        te.tune(lambda knobs: template(knobs, least=9))


def test_a_default_need_only_equal_an_option():
    def template(knobs):
        return marked(**knobs.choose("marks", [{"x": 1}, {"x": 2}], default={"x": 2}))

    assert pretend(template, None, trials=0).knobs == [{"marks": {"x": 2}}]


def test_a_knob_may_choose_only_the_body_of_an_intrinsic():
    def template(knobs):
        order = knobs.choose("order", [(0, 1), (1, 0)])

        def body(ins, outs):
            builder = te.tir.ir_builder.create()
            for i in order:
                builder.emit(outs[0].vstore([i], ins[0].vload([i]) + 1))
            return builder.get()

        A = te.placeholder((2,), name="A")
        s = marked()
        _, inner = s.stages[-1].split(s.outputs[0].axis[0], 2)
        pair = te.compute((2,), lambda i: A[i] + 1)
        s.stages[-1].tensorize(inner, te.decl_tensor_intrin(pair.op, body))
        return s

    assert len(pretend(template, Pretence()).history) == 2


@pytest.mark.long
def test_the_last_trial_of_a_budget_is_not_given_up():
    task = Task(topi.nn.relu(matmul(48, 48, 48)))
    for seed in range(8):
        assert len(searched(task, Pretence(), 2, seed=seed).standings.trials) == 2, seed


def test_finals_that_fail_give_the_default_with_a_warning():
    class Flaky(Pretence):
        def run(self, jobs, is_over):
            if len(jobs[0].candidates) > 1:
                return [(0, Outcome("crash", "The worker died."))]
            return super().run(jobs, is_over)

    with pytest.warns(te.autotune.TuningWarning, match="timed again.*died"):
        assert pretend(five_knobs, Flaky(bowl), trials=4).speedups == [1]


def test_records_of_another_size_warm_the_search(tmp_path):
    def template(size):
        def function(knobs):
            s = five_knobs(knobs)
            s.stages[-1].pragma(s.outputs[0].axis[0], "a", marks(s)["a"])
            s.stages[-1].split(s.outputs[0].axis[0], size)
            return s

        return function

    log = tmp_path / "log"
    long = pretend(template(2), Pretence(bowl), trials=48, log=log)
    warm = pretend(template(4), Pretence(bowl), trials=3, log=log)
    cold = pretend(template(4), Pretence(bowl), trials=3)
    assert len(warm.history) == 3
    assert warm.seconds[0] <= long.seconds[0] * 1.001 < cold.seconds[0]


def test_seconds_end_the_search(monkeypatch):
    pool = Pretence(bowl)
    monkeypatch.setattr("te.autotune.rounds.time", type("", (), {"monotonic": pool.jobs.__len__}))
    assert 15 < len(pretend(five_knobs, pool, trials=None, seconds=20).history) < 20


def test_a_seed_repeats_the_search():
    def run(seed):
        return [x.knobs for x in pretend(five_knobs, Pretence(bowl), trials=14, seed=seed).history]

    assert run(1) == run(1) != run(2)


def test_without_lightgbm_the_search_warns_and_goes_on(monkeypatch):
    monkeypatch.setitem(__import__("sys").modules, "lightgbm", None)
    monkeypatch.setattr(model, "_library", model._library.__wrapped__)
    with pytest.warns(te.autotune.TuningWarning, match=r"te-compiler\[tune\]"):
        assert pretend(five_knobs, Pretence(bowl), trials=20).speedups[0] > 1


def test_progress_and_the_plot(capsys):
    import matplotlib.figure

    result = pretend(five_knobs, Pretence(bowl), trials=10, progress=True)
    shown = capsys.readouterr()
    assert "10/10" in shown.out + shown.err
    assert "best " in shown.out + shown.err
    axes = result.plot(matplotlib.figure.Figure().subplots())
    assert all(tick % 1 == 0 for tick in axes.get_xticks())
    assert axes.yaxis.get_major_formatter()(0.01) == "0.01"
    best, points = axes.lines
    assert list(points.get_ydata()) == [trial.seconds * 1e3 for trial in result.history]
    assert best.get_ydata()[-1] == min(points.get_ydata())
    assert "10 trials" in repr(result)


n = te.var("n")
SYMBOLIC = te.placeholder((n,), name="V") * 2


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: te.tune(matmul(), trials=-1), "trials must"),
        (lambda: te.tune(matmul(), trials=2.5), "trials must"),
        (lambda: te.tune(matmul(), trials=None), "needs an end"),
        (lambda: te.tune(matmul(), seconds=0), "seconds must"),
        (lambda: te.tune(matmul(), timeout=None), "timeout must"),
        (lambda: te.tune(matmul(), seed="x"), "seed must"),
        (lambda: te.tune(matmul(), log=3), "path of a file"),
        (lambda: te.tune(matmul(), executor="host:1"), "distributed.Client"),
        (lambda: te.tune(matmul(), "interpret"), "no speed"),
        (lambda: te.tune(matmul(), "cuda -emulate"), "emulated"),
        (lambda: te.tune(matmul(), "llvm -mtriple=aarch64-linux-gnu"), "cannot be measured"),
        (lambda: te.tune(te.create_schedule(matmul().op)), "Give its outputs"),
        (lambda: te.tune([]), "takes tensors"),
        (lambda: te.autotune.Tuner([]), "needs a task"),
        (lambda: te.tune(SYMBOLIC), "needs a value for n"),
        (lambda: Task(SYMBOLIC, values={"m": 3}), "are: n, V"),
        (lambda: Task(SYMBOLIC, values={n: 2.5}), "must be a number"),
        (lambda: Task(SYMBOLIC, values={n: 3, "V": [1.0]}), r"shape \(1,\), not \(3,\)"),
        (lambda: Task(SYMBOLIC, values={n: -3}), r"shape \(-3,\)"),
        (lambda: Task(matmul(), weight=0), "weight must"),
        (lambda: te.tune(lambda knobs: None), "must return a schedule"),
        (lambda: te.tune(lambda: None), "function of"),
        (lambda: te.tune(lambda knobs: knobs.choose("x", [])), "list of options"),
        (lambda: te.tune(lambda knobs: knobs.choose("x", [1], 2)), "not among"),
        (lambda: te.tune(lambda knobs: [knobs.choose("x", [1]) for _ in "ab"]), "two knobs"),
        (lambda: te.tune(lambda knobs: knobs.factors("x", n)), "fixed, positive"),
    ],
)
def test_a_mistake_gets_a_clear_error(call, words):
    with pytest.raises(te.Error, match=words):
        call()


def test_emulation_by_the_environment_is_not_measured_either(monkeypatch):
    monkeypatch.setenv("TE_CUDA_EMULATE", "fast")
    with pytest.raises(te.DeviceError, match="emulated"):
        te.tune(matmul(), "cuda")
    C = matmul()
    assert te.tune(C, "cuda", trials=0).as_python() == te.auto_schedule(C, "cuda").as_python()
