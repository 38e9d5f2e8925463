"""Compositions are pickled and exported, and a C program runs one."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import te
from tests.compose import parts
from tests.export.kernels import compile_program, python, run


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "network.so"
    pickle.loads(pickle.dumps(parts.network())).export_library(path)
    return path


def test_a_pickled_and_a_loaded_composition(library, tmp_path):
    parts.check_network(pickle.loads(pickle.dumps(parts.network())))
    loaded = pickle.loads(pickle.dumps(te.load_module(library)))
    parts.check_network(loaded)
    loaded.export_library(tmp_path / "network.so")
    assert (tmp_path / "network.h").read_text() == library.with_suffix(".h").read_text()
    with pytest.raises(te.ArgumentError, match=r"Step 0 \(network\) was loaded from a library"):
        te.compose([(loaded, loaded.args)], loaded.args)


def test_loading_without_llvmlite_and_steps_from_another_process(library, tmp_path):
    script = """
        import pathlib, pickle, sys, te
        from tests.compose import parts
        parts.check_network(te.load_module(sys.argv[1]))
        print("llvmlite" in sys.modules)
        pathlib.Path(sys.argv[2]).write_bytes(pickle.dumps(parts.dense()))
    """
    assert python(script, library, tmp_path / "dense") == "False"
    x, y, z = (te.placeholder((3, 8)) for _ in range(3))
    w = te.constant(2 * np.eye(8, dtype="float32"))
    arrived = pickle.loads((tmp_path / "dense").read_bytes())
    twice = te.compose([(arrived, [x, w, y]), (parts.dense(), [y, w, z])], [x, z])
    assert (twice(np.ones((3, 8), "float32")) == 4).all() and len(twice.program.host.parts) == 1


def test_a_c_program_with_its_own_workspaces_and_threads(library):
    folder = library.parent
    data = [parts.TABLE, parts.ROWS, parts.PICKS, parts.expected().astype("float32")]
    (folder / "data").write_bytes(b"".join(each.tobytes() for each in data))
    program = compile_program(Path(__file__).with_name("network.c"), folder, library)
    assert run(program, folder / "data").startswith("Step 4 (lookup): ")
    symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert symbols == ["te_network_error", "te_network_run", "te_network_table"]
