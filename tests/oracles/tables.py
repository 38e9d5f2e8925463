"""Layouts from CuTe and from Triton, which need no GPU and share no code with te.

They are looked for in the folder `TE_ORACLES`, or else in the one that `make oracles` fills.

| Table | Entry |
|---|---|
| `mma.{bytes}.{a,b,c}`, `wgmma.{a,c}` | [thread][value]: a column-major index. B is (n, k). |
| `turing.{bytes}.{a,b,c}` | The same, for the shapes of sm_75. Only CuTe has these and the next. |
| `ldmatrix.{transposed}.{source,result}` | [thread][value]: the number of a half |
| `descriptors.{transposed}.{span}` | [each half of A, and B][step of k], for the next |
| `shared.{transposed}.{span}` | [row][k]: the offset of a half, in a tile of 128 by 64 |
"""

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from te.runtime.emulator import compiler

FOLDER = Path(__file__).parent
PACKAGES = Path(os.environ.get("TE_ORACLES") or FOLDER.parents[1] / ".venv/oracles").resolve()


def require(*parts):
    """The paths of these parts of the packages. Skips the test if one is absent."""
    paths = [PACKAGES / part for part in parts]
    if not all(path.exists() for path in paths):
        pytest.skip(f"{parts[0]} is not in {PACKAGES}: run `make oracles`")
    return paths


def _output(*command, **variables):
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


def _parse(output):
    lines = re.findall(r'^(\S+) ([\["].*)$', output, re.MULTILINE)
    return {
        name: json.loads(text) if text[0] == '"' else np.array(json.loads(text), "uint64")
        for name, text in lines
    }


def run_with_triton(script):
    """What a script prints. In a process of its own, so that PyTorch does not find Triton."""
    require("triton")
    with tempfile.TemporaryDirectory() as cache:
        return _output(sys.executable, script, PYTHONPATH=str(PACKAGES), TRITON_CACHE_DIR=cache)


@functools.cache
def cute():
    toolkit = "nvidia/cu13/include"
    headers = require("cutlass_library/source/include", toolkit, f"{toolkit}/cccl")
    flags = ["-std=c++17", "-w", *(f"-I{path}" for path in headers)]
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/tables"
        _output(*compiler.find().command, *flags, FOLDER / "cute_tables.cpp", "-o", program)
        return _parse(_output(program))


@functools.cache
def triton():
    return _parse(run_with_triton(FOLDER / "triton_tables.py"))
