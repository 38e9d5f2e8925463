import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import te.runtime


@pytest.fixture
def set_threads():
    """`set_num_threads`, undone after the test."""
    before = te.runtime.num_threads()
    yield te.runtime.set_num_threads
    te.runtime.set_num_threads(before)


@pytest.fixture
def run_python():
    """Runs a script in a new interpreter, requires a clean exit, and returns its printed words."""

    def run(script, **variables):
        environment = {name: os.environ[name] for name in os.environ if name != "TE_NUM_THREADS"}
        finished = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(script)],
            cwd=Path(__file__).parents[2],
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (finished.returncode, finished.stderr) == (0, "")
        return finished.stdout.split()

    return run
