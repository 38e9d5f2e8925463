"""Whole scripts in the classic idiom. Each checks its own results."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.mark.filterwarnings("ignore:.*It runs as built for this CPU")
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[pytest.mark.long] * (path.stem == "tuning_workload"))
        for path in sorted(SCRIPTS.glob("*.py"))
    ],
)
def test_a_script_runs_to_its_end(name, tvm, cuda_target, capsys):
    runpy.run_path(str(SCRIPTS / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.endswith("done\n")


def command(*arguments, **environment):
    line = [sys.executable, "-m", "te", "classic", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.parametrize("name", ["cpu_matmul", "gpu_reductions"])
def test_the_command_runs_a_script(name, cuda_target):
    result = command(SCRIPTS / f"{name}.py")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.endswith("done\n")


def test_a_script_has_its_arguments_its_neighbours_and_its_exit_status(tmp_path):
    (tmp_path / "neighbour.py").write_text("from tvm import te\nrank = te.placeholder(3).ndim")
    script = tmp_path / "main.py"
    script.write_text(
        "import sys, neighbour\nprint(__name__, sys.argv, neighbour.rank)\nsys.exit(5)"
    )
    result = command(script, "--size", "3", "-h")
    assert result.stdout == f"__main__ {[str(script), '--size', '3', '-h']} 1\n"
    assert result.returncode == 5


def test_a_traceback_starts_in_the_script(tmp_path):
    script = tmp_path / "main.py"
    script.write_text("from tvm import relay\nrelay.var('x')")
    result = command(script)
    assert result.returncode == 1
    assert result.stderr.splitlines()[1] == f'  File "{script}", line 2, in <module>'
    assert "te does not provide tvm.relay.var" in result.stderr


def test_a_script_that_is_not_there(tmp_path):
    result = command(tmp_path / "nothing.py")
    assert result.returncode == 2 and "there is no file" in result.stderr


def test_a_notebook_is_no_script(tmp_path):
    (tmp_path / "lesson.ipynb").write_text("{}")
    result = command(tmp_path / "lesson.ipynb")
    assert result.returncode == 2 and "classic.install()" in result.stderr
    assert command().stderr.endswith("required: script\n")


OPERATOR_TESTS = """
import numpy as np
import pytest
import tvm.testing
import tvm.topi.testing
from tvm import te, topi

dtype = tvm.testing.parameter("float32", "int32")
shape, axis = tvm.testing.parameters(((4, 6), 1), ((5,), 0))


@tvm.testing.fixture(cache_return_value=True)
def data(shape, dtype):
    return np.random.randint(9, size=shape).astype(dtype)


def test_sum(target, dev, data, axis):
    X = te.placeholder(data.shape, data.dtype)
    with tvm.target.Target(target):
        Y = topi.sum(X, axis)
        s = tvm.topi.testing.get_reduce_schedule(target)(Y)
    y = tvm.nd.empty(topi.utils.get_const_tuple(Y.shape), Y.dtype, dev)
    tvm.build(s, [X, Y], target)(tvm.nd.array(data, dev), y)
    tvm.testing.assert_allclose(y.numpy(), data.sum(axis))


@tvm.testing.parametrize_targets("llvm", "opencl")
def test_listed(target, dev):
    assert dev.exist


@tvm.testing.exclude_targets("cuda")
@tvm.testing.known_failing_targets("llvm")
def test_failing(target):
    assert False


class TestOwnParameter:
    dtype = tvm.testing.parameter(by_dict={"wide": "float64"})

    @tvm.testing.uses_gpu
    @tvm.testing.requires_cuda
    @tvm.testing.requires_llvm
    def test_it(self, dtype):
        assert dtype == "float64"


@tvm.testing.requires_vulkan
def test_absent():
    assert False


@tvm.testing.skip_if_32bit
@tvm.testing.skip_if_32bit(reason="too large")
@pytest.mark.parametrize("target", ["llvm", "metal"])
def test_listed_for_pytest(target, dev):
    assert dev.exist


if __name__ == "__main__":
    tvm.testing.main()
"""


def test_a_file_of_tests_runs_on_each_target(tmp_path, cuda_target):
    script = tmp_path / "test_operators.py"
    script.write_text(OPERATOR_TESTS)
    result = command(script, "-q", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "11 passed, 3 skipped, 1 xfailed in" in result.stdout, result.stdout + result.stderr
    assert result.returncode == 0


def test_pytest_takes_the_layer_as_a_plugin(tmp_path):
    (tmp_path / "conftest.py").write_text("import tvm.testing")
    (tmp_path / "test_it.py").write_text("def test_it(target, dev):\n    assert dev.exist")
    line = [sys.executable, "-m", "pytest", "-p", "te.frontend.classic.pytest_plugin", tmp_path]
    environment = os.environ | {"TVM_TEST_TARGETS": "llvm;c;metal"}
    assert " 2 passed in " in subprocess.check_output(line, env=environment, text=True)
