"""The rules that hold for the project as a whole."""

import shutil
import subprocess
import sys
import zipfile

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
