"""Runs a notebook in a real Jupyter kernel."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

WORK = """
A = te.placeholder((32, 32), name="A")
k = te.reduce_axis((0, 32), name="k")
C = te.compute((32,), lambda j: te.sum(A[k, j], axis=k), name="C")
s = te.create_schedule(C)
kernel = te.build(s)
a = np.ones((32, 32), "float32")
display(C, s, kernel, te.explain(s), te.compare({"te": kernel}, a))
made.append([weakref.ref(x) for x in (A, C, k, s, kernel, kernel.runner._library, a)])
"""
CELLS = {
    "setup": "import gc, weakref, numpy as np, te\nmade = []",
    "first": WORK,
    "again": WORK,
    # The first collection frees the expressions, whose keys hold the tensors that they read.
    "alive": "gc.collect(), gc.collect()\n[sum(x() is not None for x in run) for run in made]",
    "mistake": "def schedule():\n    s[C].parallel(k)\n\nschedule()",
    "refused": "s[C].split(k, 5, disable_predication=True)\ns",
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    with pytest.MonkeyPatch.context() as patch:
        for variable in "IPYTHONDIR", "JUPYTER_DATA_DIR":  # so that no user's settings apply
            patch.setenv(variable, str(tmp_path_factory.mktemp("jupyter")))
        resources = {"metadata": {"path": str(Path(__file__).parents[2])}}
        NotebookClient(notebook, allow_errors=True, timeout=120, resources=resources).execute()
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def test_each_object_has_a_rich_display_and_a_plain_one(outputs):
    formats = [set(output.data) - {"text/plain"} for output in outputs["first"]]
    assert formats == [{"text/latex"}, *[{"text/html"}] * 4]
    assert not any(" at 0x" in output.data["text/plain"] for output in outputs["first"])


def test_running_a_cell_again_frees_what_it_made(outputs):
    assert outputs["alive"][0].data["text/plain"] == "[0, 7]"


def test_a_traceback_ends_at_the_users_line(outputs):
    (error,) = outputs["mistake"]
    text = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error.traceback))
    assert error.ename == "ScheduleError"
    assert re.findall(r"-> \d+ +(.*)", text) == ["schedule()", "s[C].parallel(k)"]


def test_a_late_refusal_cites_the_cell(outputs):
    assert "The call is at Cell In[6], line 1." in outputs["refused"][0].data["text/html"]
