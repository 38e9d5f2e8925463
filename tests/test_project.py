"""The rules that hold for the project as a whole."""

import inspect
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

import te
import topi
from tests.test_structure import LAYERS, ROOT, sources


def python(*arguments, cwd=ROOT):
    result = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_heavy_libraries_are_imported_only_when_needed():
    script = """
import sys, te, topi
assert not {"llvmlite", "sympy", "torch"} & set(sys.modules)
A = te.placeholder((te.var("n"),))
te.build(te.create_schedule((A + A).op))
print(sorted({"llvmlite", "sympy", "torch", "ml_dtypes"} & set(sys.modules)))
"""
    assert python("-c", script).strip() == "['llvmlite']"


def test_the_wheel_holds_every_source_file_and_runs_the_demo(tmp_path):
    copy, unpacked = tmp_path / "copy", tmp_path / "unpacked"
    shutil.copytree(
        ROOT,
        copy,
        symlinks=True,
        ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build"),
    )
    # By way of the sdist, so that it is checked too.
    python("-m", "build", "--no-isolation", "--outdir", str(tmp_path), cwd=copy)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(unpacked)
    relative = (path.relative_to(ROOT).as_posix() for folder in LAYERS for path in sources(folder))
    expected = {name if name.startswith("te/") else f"te/{name}" for name in relative}
    assert packed == expected | {path.relative_to(ROOT).as_posix() for path in sources("topi")}
    assert python("-c", "import te; print(te.__file__)", cwd=unpacked).startswith(str(unpacked))
    found = "m.entry_points(group='torch_dynamo_backends')['te'].load().__module__"
    script = f"import importlib.metadata as m; print({found})"
    assert python("-c", script, cwd=unpacked).strip() == "te.frontend.torch"
    assert python("-m", "te", "demo", "--size", "67", cwd=unpacked).count(" ok\n") >= 4


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_and_links_of_a_page_work(page, tmp_path):
    text = page.read_text()
    for link in re.findall(r"\]\(([^)#:]+)[)#]", re.sub(r"```.*?```|`.*?`", "", text, flags=re.S)):
        assert (page.parent / link).exists(), link
    script = tmp_path / "examples.py"
    script.write_text("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)))
    start = f"import os, runpy, sys; sys.path[0] = os.getcwd(); os.chdir({str(tmp_path)!r})"
    python("-c", f"{start}; runpy.run_path({str(script)!r})")


def public_modules(module):
    """A module, and those that its `__all__` leads to."""
    members = (getattr(module, name) for name in getattr(module, "__all__", ()))
    return [module, *(x for m in members if inspect.ismodule(m) for x in public_modules(m))]


@pytest.mark.parametrize(
    "module",
    [te, te.tir, te.loops, te.graph, te.steps, te.runtime, te.autotune, *public_modules(topi)],
    ids=lambda module: module.__name__,
)
def test_every_public_name_exists_and_is_documented(module):
    words = set(re.findall(r"\w+", " ".join(page.read_text() for page in PAGES)))
    assert all(hasattr(module, name) for name in module.__all__)
    assert set(module.__all__) <= words
