"""Whatever becomes of one check, the report tells it and goes on."""

import io
import re
import time

from tools.gpu_report import runner
from tools.gpu_report.parts import Part
from tools.gpu_report.report import Report


def run(*parts, seconds=600):
    report = Report(file := io.StringIO(), is_emulated=False)
    runner.run(parts, report, 1, time.monotonic() + seconds)
    statuses = re.findall(r"^(ok|skipped|[A-Z]+) +\w+: ([^:\n]+)", file.getvalue(), re.M)
    return [f"{name}: {status}" for status, name in statuses], file.getvalue(), report.failures


def test_a_process_that_fails_dies_or_hangs_does_not_end_the_others():
    absent = Part("tests.gpu_report.absent", "", 100, 1)
    statuses, text, failures = run(absent, Part("tests.gpu_report.troubles", "", 100, 3))
    assert statuses == [
        "start of a process: CRASHED",
        "spoils: FAILED",
        "follows: ok",
        "aborts: CRASHED",
        "hangs: TIMEOUT",
        "lacks: skipped",
        "aborts at exit: ok",
        "exit of a process: CRASHED",
    ]
    assert len(failures) == 5
    for told in "No module named", "an illegal address", "a warning", "Aborted", "is not installed":
        assert told in text
    assert re.search(r"hangs\n.*Timeout.*\n.*\n.*troubles.py", text), "it shows where it hangs"


def test_a_part_and_the_whole_run_keep_to_their_time():
    hanging = Part("tests.gpu_report.hanging", "", 1, 600)
    start = time.monotonic()
    _, text, failures = run(hanging, hanging._replace(seconds=600), hanging, seconds=4)
    assert time.monotonic() - start < 15
    assert text.count("== hanging") == 3 and len(failures) >= 3
    assert "no time was left to start it" in text and "reached" not in text


def test_nothing_follows_an_essential_part_that_fails():
    absent = Part("tests.gpu_report.absent", "", 100, 1, is_essential=True)
    statuses, text, _ = run(absent, absent)
    assert statuses == ["start of a process: CRASHED"] and "cannot run without" in text
