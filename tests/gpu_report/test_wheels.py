"""Packing the folder of wheels, and taking from it what the interpreter lacks."""

import sys
import zipfile

import pytest

from tools import gpu_wheels
from tools.gpu_wheels import packing, unpacking
from tools.gpu_wheels.__main__ import find_interpreter


def wheel(folder, name, version, *needs, tag="py3-none-any"):
    folder.mkdir(exist_ok=True)
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {x}" for x in needs)]
    with zipfile.ZipFile(path := folder / f"{name}-{version}-{tag}.whl", "w") as archive:
        archive.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(lines))
        archive.writestr(f"{name}/__init__.py", "pass\n" * 1000)
    return path


def test_only_what_is_missing_or_too_old_is_taken(tmp_path):
    folder, site = tmp_path / "wheels", tmp_path / "site"
    wheel(folder, "top_one", "1.0", "numpy>=1", "below", "unasked; extra == 'more'")
    wheel(folder, "below", "2.0", "sympy>=900", "Top-One")
    for name in "numpy", "sympy", "unasked":
        wheel(folder, name, "900")
    lines = list(unpacking.supply(["top-one", "sympy"], folder, site))
    assert {path.parent.name for path in site.glob("*/*.py")} == {"top_one", "below", "sympy"}
    assert len(lines) == 3 and all("is taken from" in line for line in lines)


def test_a_wheel_of_another_python_or_version_is_not_taken(tmp_path):
    wheel(tmp_path, "foreign", "1.0", tag="cp27-cp27m-linux_x86_64")
    wheel(tmp_path, "old", "1.0")
    lines = list(unpacking.supply(["foreign", "old>=2"], tmp_path, tmp_path / "site"))
    assert len(lines) == 2 and all("has no such wheel" in line for line in lines)
    assert not (tmp_path / "site").exists()


def test_a_recompressed_wheel_has_the_same_files(tmp_path):
    original = wheel(tmp_path / "fetched", "some", "1.0")
    packing.recompress(original, tmp_path)
    assert (tmp_path / original.name).stat().st_size < original.stat().st_size / 5
    list(unpacking.supply(["some"], tmp_path, tmp_path / "site"))
    assert (tmp_path / "site/some/__init__.py").read_text() == "pass\n" * 1000


def test_the_folder_is_replaced_only_by_wheels_that_fit(tmp_path):
    earlier, new = wheel(tmp_path / "folder", "some", "1.0"), wheel(tmp_path, "some", "2.0")
    with pytest.raises(SystemExit, match="over the limit"):
        packing.publish([new], earlier.parent, new.stat().st_size - 1)
    assert list(earlier.parent.iterdir()) == [earlier]
    packing.publish([new], earlier.parent, new.stat().st_size)
    assert list(earlier.parent.iterdir()) == [earlier.with_name(new.name)]


def test_the_emulator_needs_all_but_pycuda():
    everything, emulated = (set(gpu_wheels.requirements(with_pycuda=x)) for x in (True, False))
    assert [line[:6] for line in everything - emulated] == ["pycuda"]
    assert any(line.startswith("llvmlite") for line in emulated)


def test_an_interpreter_is_found_or_asked_for():
    assert find_interpreter(sys.executable) == sys.executable
    with pytest.raises(SystemExit, match=r"python3\.99 cannot be run"):
        find_interpreter("3.99")
