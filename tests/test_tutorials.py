"""Every lesson runs as a notebook, from top to bottom."""

import re
import shutil
from pathlib import Path

import nbclient
import nbformat
import pytest

FOLDER = Path(__file__).parents[1] / "tutorials"
LESSONS = sorted(FOLDER.glob("*.ipynb"))


def test_the_index_lists_every_lesson():
    listed = re.findall(r"\((\w+\.ipynb)\)", (FOLDER / "README.md").read_text())
    assert listed == [lesson.name for lesson in LESSONS] != []


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)
def test_a_lesson_runs_with_no_error_or_warning(lesson, request, tmp_path):
    notebook = nbformat.read(lesson, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells), "outputs are not kept"
    shutil.copy(FOLDER / "llama.py", tmp_path)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    if "cuda -emulate" in lesson.read_text() and not request.config.getoption("--gpu"):
        assert any("emulator" in output.get("text", "") for output in outputs)
