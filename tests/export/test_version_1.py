"""Files of format version 1, which every release must load. Never write them again.

`lookup.o` is `kernels.lookup("llvm -mcpu=x86-64")`. `cuda.so` links the objects of `lookup` and
`running_sum` for "cuda -arch=sm_80". `network.o` and `cuda_network.o` are `parts.network` for those
targets, and `cuda_flip.o` reverses and scales rows through dynamic shared memory.
"""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import te
from te.runtime.export.metadata import Reader
from te.runtime.gpu import nvcc
from te.runtime.signature import evaluate
from tests.compose import parts
from tests.export.kernels import LOOKED_UP, ROWS, TABLE, python
from tests.export.test_round_trips import check_behaviour

FOLDER = Path(__file__).with_name("version_1")


def test_a_cpu_kernel_with_and_without_llvmlite():
    te.build(te.create_schedule(te.compute((1,), lambda i: i).op))  # imports llvmlite
    check_behaviour(te.load_module(FOLDER / "lookup.o"))
    script = """
        import sys
        from tests.export.test_round_trips import *
        check_behaviour(te.load_module(sys.argv[1]))
        print("llvmlite" in sys.modules)
    """
    assert python(script, FOLDER / "lookup.o") == "False"


def test_cuda_kernels(monkeypatch):
    monkeypatch.setenv("TE_CUDA_EMULATE", "1")
    monkeypatch.setattr(nvcc, "find", lambda: None)
    module = te.load_module(FOLDER / "cuda.so")
    assert_array_equal(module["lookup"](TABLE, ROWS, 0.5), LOOKED_UP)
    assert_array_equal(module["default_function"](TABLE), np.cumsum(TABLE, 0))
    assert ".target sm_80" in module.get_source("ptx") and module.resources[0].registers > 0


def test_a_composition_for_the_cpu():
    parts.check_network(te.load_module(FOLDER / "network.o"))


def test_cuda_kernels_are_migrated_and_can_be_stored_and_composed_again(monkeypatch, tmp_path):
    monkeypatch.setenv("TE_CUDA_EMULATE", "1")
    network = te.load_module(FOLDER / "cuda_network.o")
    network.export_library(tmp_path / "network.so")
    for kernel in network, te.load_module(tmp_path / "network.so"):
        parts.check_network(kernel, lambda size: te.nd.empty(size, "uint8", te.cuda()))
    flip, (x, y, z) = (
        te.load_module(FOLDER / "cuda_flip.o"),
        (te.placeholder(TABLE.shape) for _ in range(3)),
    )
    assert_array_equal(flip(TABLE, 0.5), TABLE[:, ::-1] * 0.5)
    assert_array_equal(
        te.compose([(flip, [x, 2, y]), (flip, [y, -1, z])], [x, z])(TABLE), -2 * TABLE
    )


@pytest.mark.parametrize(
    ("terms", "value"),
    [
        ([["scalar", 1], ["floordiv", [0], 2]], -4),
        ([["scalar", 1], ["floormod", [0], 2]], 1),
        ([["floordiv", 5, 0], ["floormod", 5, 0], ["add", [0], [1]]], 0),
        ([["dim", 0, 1], ["isqrt", [0]]], 3),
        ([["scalar", 1], ["isqrt", [0]]], 0),
        (
            [
                ["scalar", 1],
                ["lt", [0], 2],
                ["and", [1], 1],
                ["select", [2], 4, 0],
                ["add", [3], [1]],
            ],
            5,
        ),
        ([["dim", 0, 1], ["cast:float64", [0]], ["0x1.8p+3:"], ["lt", [1], [2]]], 1),
        ([["scalar", 1], ["mul:int8", [0], 50]], -94),
    ],
)
def test_the_terms_of_its_expressions(terms, value):
    stored = {"terms": terms, "parameters": [{"dtype": "float32"}, {"dtype": "int32"}]}
    expression = Reader(stored, memoryview(b"")).expression([len(terms) - 1])
    assert evaluate(expression, [(2, 10), -7]) == value
