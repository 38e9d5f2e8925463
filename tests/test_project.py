"""The rules that hold for the project as a whole."""

import ast
import inspect
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import te
import topi

ROOT = Path(__file__).parents[1]
# Each folder, and the other folders that it may import.
LAYERS = {
    "te": set(),
    "runtime": {"te"},
    "schedule": {"te"},
    "codegen": {"te", "runtime", "schedule"},
    "autotune": {"te", "runtime", "schedule", "codegen"},
    "graph": {"te"},
    "frontend": {"te", "runtime", "schedule", "codegen", "autotune", "graph"},
}
EXEMPT = {ROOT / "te/__init__.py", ROOT / "te/__main__.py"}


def sources(folder):
    """The files of a folder, without those behind its links."""
    suffixes = (".py", ".ll", ".typed", ".h", ".cpp")
    files = (path for path in (ROOT / folder).rglob("*") if path.suffix in suffixes)
    return sorted(path for path in files if path.resolve() == path)


def imported_layers(text):
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    parts = [name.split(".") for name in names]
    assert not any(first in LAYERS and first != "te" for first, *_ in parts)
    return {
        rest[0] if rest and rest[0] in LAYERS else "te" for first, *rest in parts if first == "te"
    }


def test_the_layer_check_sees_each_form_of_import():
    text = "import te.runtime.nd\nfrom te import schedule\ndef f():\n from te.codegen.llvm import x"
    assert imported_layers(text) == {"runtime", "schedule", "codegen"}


@pytest.mark.parametrize("folder", LAYERS)
def test_a_folder_imports_only_those_below_it(folder):
    for path in sources(folder):
        if path.suffix == ".py" and path not in EXEMPT:
            assert imported_layers(path.read_text()) <= LAYERS[folder] | {folder}, path


def private_uses_of_te(text):
    """What a file takes from te, other than by `import te` and its public attributes."""
    public = {"te": te.__all__, "te.tir": te.tir.__all__}
    found = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            found |= {x.name for x in node.names if x.name.startswith("te.")}
            found |= {x.asname for x in node.names if x.name == "te" and x.asname}
        elif isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "te":
            found.add(node.module)
        elif isinstance(node, ast.Attribute):
            hidden = node.attr.startswith("_") and not node.attr.endswith("__")
            owner = ast.unparse(node.value)
            if (hidden and owner != "self") or node.attr not in public.get(owner, [node.attr]):
                found.add(ast.unparse(node))
    return found


def test_the_check_of_public_names_sees_each_form_of_use():
    text = "import te, te.ir\nfrom te.arith import x\nte.tir.buffer, te.dtypes, te.exp(a.op._axes)"
    expected = {"te.ir", "te.arith", "te.tir.buffer", "te.dtypes", "a.op._axes"}
    assert private_uses_of_te(text) == expected


def test_topi_uses_only_the_public_names_of_te():
    for path in sources("topi"):
        assert not private_uses_of_te(path.read_text()), path


@pytest.mark.parametrize("folder", ["graph", "frontend/onnx"])
def test_the_model_compiler_uses_only_the_public_names_of_te(folder):
    for path in sources(folder):
        found = private_uses_of_te(path.read_text())
        own = "._replace", "._fields", "other._places"  # of named tuples, and of its own class
        found = {x for x in found if not x.endswith(own)}
        assert not {x for x in found if not x.startswith(("te.graph", "te.frontend.onnx"))}


def test_the_onnx_front_end_defines_no_operator():
    for path in sources("frontend/onnx"):
        defines = r"\bimport topi|\b(compute|extern|scan|operator|Operator|elementwise)\("
        assert not re.search(defines, path.read_text()), path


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
    [te, te.tir, te.runtime, te.autotune, *public_modules(topi)],
    ids=lambda module: module.__name__,
)
def test_every_public_name_exists_and_is_documented(module):
    words = set(re.findall(r"\w+", " ".join(page.read_text() for page in PAGES)))
    assert all(hasattr(module, name) for name in module.__all__)
    assert set(module.__all__) <= words
