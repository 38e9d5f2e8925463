"""The command line with damaged files and failing writes, and the names of exported models."""

import contextlib
import io
import os
import resource
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import te
from te.frontend.cli import main

ROOT = Path(__file__).parents[2]
X = np.float32([3, -1])


def proto(operator):
    head = '<ir_version: 9, opset_import: ["" : 17]> g (float[2] x) => (float[2] y)'
    return onnx.parser.parse_model(f"{head} {{ y = {operator}(x) }}")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("files")
    onnx.save(proto("Neg"), made / "encoder.onnx")
    np.save(made / "x.npy", X)
    assert main(["compile", str(made / "encoder.onnx")]) == 0
    return made


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def complaint(capsys, command):
    capsys.readouterr()
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


def damaged(content, step):
    for place in range(0, len(content), step):
        yield content[:place]
        yield content[:place] + bytes([content[place] ^ 0xA5]) + content[place + 1 :]


def archived(method):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        archive.write("x.npy")
    return stream.getvalue()


@pytest.mark.parametrize("step", [13, pytest.param(1, marks=pytest.mark.long)])
def test_a_damaged_archive_is_read_right_or_named_in_one_line(step, capsys):
    refused = 0
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA:
        for content in damaged(archived(method), step):
            Path("bad.npz").write_bytes(content)
            status = main(["run", "encoder.so", "-i", "bad.npz"])
            out, err = capsys.readouterr()
            assert (status, out, err.count("\n")) in [
                (1, "", 1),
                (0, "y: float32[2] = [-3.  1.]\n", 0),
            ]
            refused += status
    assert refused > 800 // step


def test_other_damaged_files(capsys):
    good = Path("x.npy").read_bytes()
    huge = good.replace(b"(2,), }" + b" " * 14, b"(200000000000000,), }")
    for content in b"", b"1,2\n", good[:-1], good.replace(b"}", b"("), good + b"\0" * 4, huge:
        Path("bad.npy").write_bytes(content)
        assert "bad.npy cannot be read" in complaint(capsys, "run encoder.so -i x=bad.npy")
    Path("bad.so").write_bytes(Path("encoder.so").read_bytes()[:5000])
    assert "bad.so is truncated" in complaint(capsys, "bench bad.so")
    for more in "", " --tune 1":
        said = complaint(capsys, f"compile encoder.onnx --log x.npy{more}")
        assert "x.npy holds no tuning record" in said
    assert Path("x.npy").read_bytes() == good


@contextlib.contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_failed_write_loses_nothing(capsys, monkeypatch):
    run = "run encoder.so -i x.npy -o"
    assert main(f"{run} y.npz".split()) == 0
    os.mkdir("taken.h")
    Path("taken.tar").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    assert "none/y.npz: No such file" in complaint(capsys, f"{run} none/y.npz")
    assert "taken.h: Is a directory" in complaint(capsys, "compile encoder.onnx -o taken.tar")
    for command in f"{run} y.npz", "compile encoder.onnx":
        with files_limited_to(100):
            said = complaint(capsys, command)
        assert "Cannot write" in said and "File too large" in said
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)  # root may write to any file
        assert "read-only" in complaint(capsys, f"{run} y.npz")
    assert before == {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def test_an_output_may_be_a_link_or_a_pipe():
    os.symlink("real.npz", "link.npz")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    for output in "link.npz", "pipe":
        assert main(["run", "encoder.so", "-i", "x.npy", "-o", output]) == 0
    with open(reader, "rb") as stream:
        for source in "real.npz", io.BytesIO(stream.read()):
            with np.load(source) as found:
                assert found["y"].tolist() == [-3, 1]


def python(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, text=True, **options)


def test_a_standard_output_that_fails(folder):
    with open("x.npy") as unwritable:
        command = "-m", "te", "run", folder / "encoder.so", "-i", folder / "x.npy"
        done = python(*command, stdout=unwritable)
    assert (done.returncode, done.stderr) == (1, "Error: A write failed: Bad file descriptor.\n")


def test_an_unsupported_system_is_named(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os\ndel os.register_at_fork")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    (line,) = python("-m", "te", "info", env=environment).stderr.splitlines()
    assert "is not supported" in line and "WSL" in line
    script = "try: import topi\nexcept ImportError as error: print(type(error).__mro__)"
    assert "te.Error" in python("-c", script, env=environment).stdout


def test_models_have_names_of_their_own_and_link_into_one_program():
    onnx.save(proto("Abs"), "model.onnx")
    assert main(["compile", "model.onnx", "-o", "a.tar", "--name", "given"]) == 0
    te.frontend.onnx.compile(proto("Relu")).export_library("b.tar")
    for name in "ab":
        with tarfile.open(f"{name}.tar") as archive:
            archive.extractall(filter="data")
    Path("main.c").write_text("""
        #include <stdio.h>
        #include "encoder.h"
        #include "a.h"
        #include "b.h"
        #include "a.h"
        int main(void) {
            float x[] = {3, -2}, y[2];
            int64_t n = 2;
            te_argument both[] = {{x, &n}, {y, &n}};
            if (!te_encoder_run(both, 0)) printf("%g %g ", y[0], y[1]);
            if (!te_given_run(both, 0)) printf("%g %g ", y[0], y[1]);
            if (!te_b_run(both, 0)) printf("%g %g", y[0], y[1]);
        }
    """)
    link = ["cc", "-Wall", "-Werror", "main.c", "./encoder.so", "a.o", "b.o", "-lm", "-pthread"]
    subprocess.run(link, check=True)
    assert subprocess.check_output("./a.out") == b"-3 2 3 2 3 0"

    te.frontend.onnx.compile("model.onnx", name="encoder").export_library("b.tar")
    assert b"both called te_encoder" in subprocess.run(link, capture_output=True).stderr
    with pytest.raises(te.ArgumentError, match="name must be ASCII"):
        te.frontend.onnx.compile("model.onnx", name="")
