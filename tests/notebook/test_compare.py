import itertools
from xml.etree import ElementTree

import numpy as np
import pytest

import te
from te.frontend.notebook.compare import ceilings, comparison, roofline
from te.runtime.timing import Timing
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


def test_unsteady_times_get_a_note():
    steady, unsteady = ({"a": Timing((1, 1, 1, x, x), 0, 0)} for x in (1.1, 3))
    assert "vary widely" in repr(comparison.Comparison(unsteady, [], None))
    assert "vary widely" not in repr(comparison.Comparison(steady, [], None))


@pytest.fixture
def probes(monkeypatch):
    """Stand-ins for the probes, which give whatever rates this dict holds."""
    rates = {"gflops": 10, "gb_per_s": 5}
    monkeypatch.setattr(ceilings, "_records", {})
    monkeypatch.setattr(ceilings, "_arithmetic", lambda *_: rates["gflops"])
    monkeypatch.setattr(ceilings, "_bandwidth", lambda *_: rates["gb_per_s"])
    return rates


def point(gflops, gb_per_s, size=10**6):
    seconds = size / gb_per_s / 1e9
    return Timing((seconds,), round(gflops * seconds * 1e9), size)


def test_a_beaten_ceiling_is_measured_again_and_keeps_its_best(probes):
    assert ceilings.measure_ceilings("float32", {"a": point(8, 1)}).gflops == 10
    probes.update(gflops=100, gb_per_s=2)
    found = ceilings.measure_ceilings("float32", {"a": point(80, 1)})
    assert (found.gflops, found.memory_gb_per_s, found.raised_by) == (100, 5, ())


@pytest.mark.parametrize("size", [10**6, 10**10])
def test_on_a_busy_machine_no_point_is_above_a_ceiling_or_on_a_label(probes, size):
    points = {"sums": point(80, 1, size), "reads": point(2, 40, size), "slow": point(1, 0.5, size)}
    found = ceilings.measure_ceilings("float32", points)
    assert found.gflops == pytest.approx(80) and found.raised_by == ("reads", "sums")
    assert (found.cached_gb_per_s or found.memory_gb_per_s) == pytest.approx(40)
    assert "rate of reads, sums" in repr(comparison.Comparison(points, list(points), found))
    assert ceilings.measure_ceilings("float32", {"slow": points["slow"]}).gflops == 10

    drawn = ElementTree.fromstring(roofline.draw_roofline(points, found))
    labels = [float(x.get("y")) for x in drawn.iterfind(".//{*}text") if "GB/s" in x.text]
    tops = [float(x.get("cy")) - float(x.get("r")) for x in drawn.iterfind(".//{*}circle")]
    assert len(tops) == 3 and max(labels) < min(tops)
