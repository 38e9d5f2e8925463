"""The log: resuming, damage, other writers, and the stored format."""

import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import te
from te.autotune import TuningWarning
from te.autotune.records import Log
from tests.autotune import stored
from tests.autotune.tuning import Pretence, check_matmul, marked, marks, matmul, pretend

pytestmark = pytest.mark.filterwarnings("error::te.autotune.TuningWarning")


def longer_is_faster(schedule):
    return 1e-3 * 0.9 ** len(schedule.trace.steps)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    log = tmp_path_factory.mktemp("records") / "log.jsonl"
    result = pretend(matmul(), Pretence(longer_is_faster), trials=10, log=log)
    assert result.speedups[0] > 1
    return log.read_bytes(), result.schedules[0].as_python()


@pytest.fixture
def log(tuned, tmp_path):
    (tmp_path / "log").write_bytes(tuned[0])
    return tmp_path / "log"


def test_no_trials_gives_the_best_without_measuring(tuned, log, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    schedule = te.tune(matmul(), trials=0, log=log)
    assert schedule.as_python() == tuned[1]
    assert te.tune(matmul(), trials=10, log=log).as_python() == tuned[1]  # the budget is spent
    assert log.read_bytes() == tuned[0]
    check_matmul(schedule)


@pytest.mark.parametrize(
    ("C", "target"), [(matmul(m=50), "llvm"), (matmul(), "llvm -num-cores=77")]
)
def test_another_computation_or_target_gets_its_default(C, target, log):
    with pytest.warns(TuningWarning, match="no time for C"):
        schedule = te.tune(C, target, trials=0, log=log)
    assert schedule.as_python() == te.auto_schedule(C, target).as_python()


def test_an_interrupted_search_resumes(tmp_path):
    log = tmp_path / "new" / "log"
    with pytest.raises(KeyboardInterrupt):
        pretend(matmul(), Pretence(longer_is_faster, limit=5), trials=9, log=log)
    before = Log(log).entries
    assert len(before) == 5
    assert te.autotune.Tuner(matmul(), trials=0, log=log).run().seconds == [
        pytest.approx(min(x.seconds for x in before))
    ]
    pool = Pretence(longer_is_faster)
    assert len(pretend(matmul(), pool, trials=9, log=log).history) == 9
    assert len(pool.jobs) == 4 + 1  # and the finals
    assert len({x.id for x in Log(log).entries[:-1]}) == 9


def test_a_tuner_with_no_log_resumes_too():
    tuner, pool = te.autotune.Tuner(matmul(), trials=6, progress=False), Pretence(limit=3)
    tuner._pool = lambda targets: pool
    with pytest.raises(KeyboardInterrupt):
        tuner.run()
    pool.limit = 7
    assert len(tuner.run().history) == 6


def test_the_tuner_that_ends_last_keeps_what_another_found(tmp_path):
    def template(knobs):
        return marked(x=knobs.choose("x", range(50)))

    def cost(schedule):
        return 1e-3 if marks(schedule)["x"] == 49 else 2e-3

    slow = te.autotune.Tuner(template, trials=2, log=tmp_path / "log", seed=0, progress=False)
    slow._pool = lambda targets: Pretence(cost)
    pretend(template, Pretence(cost), trials=50, log=tmp_path / "log")
    assert slow.run().knobs == [{"x": 49}]
    assert pretend(template, None, trials=0, log=tmp_path / "log").knobs == [{"x": 49}]


@pytest.mark.parametrize("is_refused", [False, True])
def test_an_edit_to_a_branch_of_a_template_drops_its_times(is_refused, tmp_path):
    def template(knobs):
        x = knobs.choose("x", [3, 2, 1])
        if x == 1 and is_edited:
            if is_refused:
                raise te.ScheduleError("no more")
            x = 9
        return marked(x=x)

    log, pool, is_edited = tmp_path / "log", Pretence(lambda s: marks(s)["x"] * 1e-3), False
    assert pretend(template, pool, log=log).knobs == [{"x": 1}]
    is_edited = True
    assert pretend(template, None, trials=0, log=log).knobs == [{"x": 2}]
    result = pretend(template, pool, log=log)
    assert (result.knobs, len(result.history)) == ([{"x": 2}], 2 if is_refused else 3)


def respaced(data):
    lines = (json.dumps(json.loads(line), sort_keys=True) for line in data.splitlines())
    return "\n".join(lines).encode()


@pytest.mark.parametrize(
    "change",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: b"\n \n" + data.replace(b"\n", b"\n\n\xef\xbb\xbf"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: data.decode().encode("utf-16"),
        respaced,
    ],
)
def test_a_log_that_an_editor_saved_is_read_and_added_to(change, tuned, log):
    entries = Log(log).entries
    log.write_bytes(change(tuned[0]))
    Log(log).add(entries[0])
    assert Log(log).entries == [*entries, entries[0]]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda line: line[:100], "line 2 .*cut or damaged"),
        (lambda line: line.replace(b'"seconds":', b'"seconds":1'), "cut or damaged"),
        (lambda line: b"\xff\0" * 9, "cut or damaged"),
        (lambda line: b"[" * 100_000, "cut or damaged"),
        (lambda line: b"[1]", "cut or damaged"),
        (lambda line: b'{"input": []}', "not a tuning record"),
        (lambda line: line.replace(b'"version":1', b'"version":99'), "99 needs a newer te"),
    ],
)
def test_a_bad_line_is_skipped_with_a_warning(change, words, tuned, log):
    entries, lines = Log(log).entries, tuned[0].split(b"\n")
    log.write_bytes(b"\n".join([lines[0], change(lines[1]), *lines[2:]]))
    with pytest.warns(TuningWarning, match=words) as caught:
        assert Log(log).entries == entries[:1] + entries[2:]
    assert caught[0].filename == __file__


def test_a_cut_last_line_does_not_spoil_the_next(tuned, log):
    entries = Log(log).entries
    log.write_bytes(tuned[0][:-20])
    with pytest.warns(TuningWarning):
        Log(log).add(entries[0])
        assert Log(log).entries == [*entries[:-1], entries[0]]


def test_concurrent_writers_lose_nothing(log):
    script = """if True:
        import dataclasses, sys
        from te.autotune.records import Log
        log = Log(sys.argv[1])
        for n in range(150):
            name = f"{sys.argv[2]}{n}"
            log.add(dataclasses.replace(log.entries[0], id=name, message="x" * 20000))
    """
    before = len(Log(log).entries)
    writers = [subprocess.Popen([sys.executable, "-c", script, log, name]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0] * 3
    assert len({entry.id for entry in Log(log).entries[before:]}) == 450


def test_a_log_that_cannot_be_used_is_refused_before_any_trial(tmp_path):
    (tmp_path / "file").touch()
    for log in tmp_path, tmp_path / "file" / "log":
        with pytest.raises(te.ArgumentError, match="The log"):
            te.tune(matmul(), log=log)


@pytest.mark.parametrize("name", stored.TASKS)
def test_version_1_gives_the_schedules_that_it_stored(name, tmp_path, monkeypatch):
    """It also holds after the scheduler has changed, as here by other cache sizes."""
    log = shutil.copy(Path(__file__).with_name("version_1.jsonl"), tmp_path)
    expected = json.loads(Path(__file__).with_name("version_1_schedules.json").read_text())
    monkeypatch.setattr("te.targets.hardware._TYPICAL_CACHES", (1 << 10, 4 << 10, 16 << 10))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        schedule = te.tune(stored.TASKS[name](), trials=0, log=log)
    assert schedule.as_python().splitlines() == expected[name]
    te.lower(schedule)
