import itertools

import numpy as np
import pytest

import te
from te.frontend.notebook.compare import comparison
from tests.notebook import examples


@pytest.fixture(autouse=True)
def short_turns(monkeypatch):
    monkeypatch.setattr(comparison, "_TURN_SECONDS", 0.002)
    monkeypatch.setattr(comparison, "_LONGEST_WAIT", 0.01)


@pytest.fixture(scope="module")
def kernel():
    return te.build(te.create_schedule(examples.matmul(16)))


@pytest.fixture
def arrays(kernel):
    return examples.inputs(kernel)


def test_it_shows_a_table_and_a_point_for_each(kernel, arrays):
    result = te.compare({"NumPy": np.matmul, "te": kernel}, *arrays)
    assert [(x.flops, x.bytes) for x in result.timings.values()] == [(2 * 16**3, 3 * 1024)] * 2
    assert [line.split()[0] for line in repr(result).splitlines()[1:3]] == ["NumPy", "te"]
    assert result._repr_html_().count("<circle") == 2
    assert "float32 peak" in result._repr_html_()


def test_contestants_take_turns():
    calls = []
    result = te.compare({name: lambda name=name: calls.append(name) or 1 for name in "ab"})
    assert [name for name, _ in itertools.groupby(calls)] == ["a", "b"] * 6
    assert "<svg" not in result._repr_html_()  # nothing tells how much arithmetic they do


def test_a_disagreement_is_raised_before_any_timing(kernel, arrays):
    calls = []

    def wrong(a, b):
        calls.append(result := a @ b)
        result[3, 5] += 1
        return result

    with pytest.raises(te.Error, match=r"wrong disagrees with te: 1 of 256 .* At \[3, 5\]"):
        te.compare({"te": kernel, "wrong": wrong}, *arrays)
    assert len(calls) == 1
    assert "agree" in repr(te.compare({"te": kernel, "wrong": wrong}, *arrays, tolerance=0.5))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda a, b: (a @ b)[0], "shape"),
        (lambda a, b: (a @ b, a), "2 results"),
        (lambda a, b: a * np.nan, "nan"),
        (lambda a, b: None, "returns nothing"),
        (3, "not a kernel or a function"),
    ],
)
def test_other_results_are_refused(kernel, arrays, other, message):
    with pytest.raises(te.Error, match=message):
        te.compare({"te": kernel, "other": other}, *arrays)


@pytest.mark.parametrize("convert", [np.array, te.nd.array])
def test_outputs_may_be_passed_and_are_not_written(kernel, arrays, convert):
    a, b, c = map(convert, (*arrays, np.zeros((16, 16), "float32")))
    contestants = {
        "te": kernel,
        "writes": lambda *all: kernel(*all),
        "returns": lambda a, b: kernel(a, b),
    }
    contestants["builtin"] = np.matmul if convert is np.array else kernel
    assert list(te.compare(contestants, a, b, c).timings) == list(contestants)
    assert not np.asarray(c).any()


def test_an_old_result_in_the_output_does_not_pass_for_a_new_one(kernel, arrays):
    with pytest.raises(te.Error, match="idle disagrees"):
        te.compare({"te": kernel, "idle": lambda a, b, c: None}, *arrays, kernel(*arrays))


def test_an_emulated_kernel_has_no_speed_and_no_point(kernel, arrays):
    emulated = te.build(te.create_schedule(examples.matmul(16)), target="cuda -emulate=fast")
    result = te.compare({"GPU": emulated, "CPU": kernel, "NumPy": np.matmul}, *arrays)
    assert repr(result).splitlines()[1].split() == ["GPU", "emulated"]
    assert [x.emulated for x in result.timings.values()] == [True, False, False]
    assert result._repr_html_().count("<circle") == 2
