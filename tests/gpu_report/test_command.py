"""`make gpu-report` as a user runs it."""

import os
import re
import signal
import subprocess
import sys

import pytest

from te.runtime.gpu import nvcc
from tests.gpu_runtime import stand_in, toolkit
from tools.gpu_report.parts import PARTS
from tools.gpu_wheels import ROOT

pytestmark = pytest.mark.no_gpu
MAKE = "make", "--no-print-directory", "gpu-report"
# A machine that runs other tests meanwhile is slow.
PATIENT = "--jobs 2 --seconds 3000"


@pytest.fixture
def report(tmp_path):
    """Gives the exit status and the report. `startup` runs first in each worker."""

    def run(options="", startup="", emulate="1"):
        (tmp_path / "sitecustomize.py").write_text(
            f"import sys\nif 'tools.gpu_report.worker' in sys.orig_argv: exec({startup!r}, {{}})"
        )
        path = tmp_path / "report.txt"
        variables = f"PYTHON={sys.executable}", f"REPORT={path}", f"WHEELS={tmp_path}/none"
        done = subprocess.run(
            [*MAKE, *variables, f"REPORT_OPTIONS={PATIENT} {options}"],
            cwd=ROOT,
            env=os.environ | {"TE_CUDA_EMULATE": emulate, "PYTHONPATH": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert done.stdout == path.read_text(), done.stderr
        return done.returncode, done.stdout

    return run


@pytest.mark.long
def test_every_part_runs_in_the_emulator_with_labels_and_no_ratio(report):
    status, text = report()
    assert status == 0, text
    assert all(line.startswith("[emulated]") for line in text.splitlines())
    assert not re.search(r"\bratio\b|\d [mµn]s\b", text)
    passed = set(re.findall(r"\] ok +(\w+):", text))
    assert passed == {part.name for part in PARTS} - {"sanitizer"}
    assert all("needs a GPU" in line for line in re.findall(r"\] skipped .*", text))


def test_a_wrong_result_fails_the_command(report):
    flip_a_sign = """
from te.runtime.gpu.emulated import EmulatedGpu
download = EmulatedGpu.download
def wrong(gpu, array, *rest):
    download(gpu, array, *rest)
    array.flat[-1] *= -1
EmulatedGpu.download = wrong
"""
    status, text = report("--parts first", flip_a_sign)
    assert status != 0
    assert text.count("FAILED   first:") == text.count("Not right: first:") == 3
    assert all(line.startswith("[emulated]") for line in text.splitlines())


def test_with_no_gpu_it_says_so_and_stops(report, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    status, text = report(emulate="0")
    assert status != 0
    assert "cuda(0) is not available" in text and "== first" not in text


@pytest.mark.skipif(nvcc.find() is None, reason="nvcc is not installed")
def test_the_first_kernels_go_through_pycuda(report, tmp_path):
    pycuda = toolkit.pycuda()
    paths = str(stand_in.build(tmp_path, pycuda)), str(pycuda)
    startup = f"from tests.gpu_runtime import stand_in; stand_in.install(*{paths})"
    status, text = report("--parts machine first", startup, emulate="0")
    assert status == 0, text
    assert "device: Stand-in" in text and text.count("ok       first:") == 3
    assert "emulated" not in text


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda x: x.name)
def test_a_run_that_is_cut_short_leaves_its_findings(ending, tmp_path):
    path = tmp_path / "report.txt"
    with subprocess.Popen(
        [sys.executable, "-m", "tools.gpu_report", "--report", path, *PATIENT.split()],
        cwd=ROOT,
        env=os.environ | {"TE_CUDA_EMULATE": "1", "TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
    ) as command:
        next(line for line in command.stdout if "== first" in line)
        command.send_signal(ending)
        assert command.wait(60) != 0
    text = path.read_text()
    assert "ok       machine: device" in text and "Finished" not in text
    assert ("Interrupted" in text) == (ending == signal.SIGTERM)
