"""The static counts find the main loop, and te's stay under the bar."""

import os
import subprocess
import sys

import pytest

from benchmarks import machine_code
from te.runtime.gpu import nvcc
from tests.oracles import tables

LISTING = """
        /*0000*/       MOV R1, c[0x0][0x28] ;
.L_x_0:
        /*0010*/       CS2R R4, SRZ ;
.L_x_1:
        /*0020*/       SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [R2], R3 ;
        /*0030*/  @!P0 BRA `(.L_x_1) ;
        /*0040*/   @P1 BRA `(.L_x_2) ;
        /*0050*/       LDGSTS.E.BYPASS.128 [R6], [R8.64] ;
.L_x_2:
        /*0060*/       HMMA.16816.F32 R4, R8, R12, R4 ;
        /*0070*/   @P2 BRA `(.L_x_3) ;
        /*0080*/       ISETP.GE.AND P0, PT, R0, R1, PT ;
        /*0090*/       FSEL R4, R4, -INF, P0 ;
        /*00a0*/       BRA `(.L_x_4) ;
.L_x_3:
        /*00b0*/       FMUL R4, R4, 0.125 ;
.L_x_4:
        /*00c0*/   @P3 BRA `(.L_x_1) ;
        /*00d0*/       STG.E [R2.64], R4 ;
        /*00e0*/   @P4 BRA `(.L_x_0) ;
        /*00f0*/       EXIT ;
"""


def test_an_iteration_takes_its_copies_and_skips_the_mask():
    code = machine_code.parse(LISTING)
    loop = machine_code.iteration(code, machine_code.PRODUCTS)
    assert " ".join(loop) == "SYNCS BRA BRA LDGSTS HMMA BRA FMUL BRA"
    assert machine_code.iteration(code, {"UTMALDG"}) == []


@pytest.mark.long
@pytest.mark.skipif(nvcc.find() is None, reason="needs nvcc")
@pytest.mark.parametrize("work", ["Product", "convolution", "4096x64", "4096x128"])
def test_the_main_loops_are_near_tritons_and_do_not_spill(work, tmp_path):
    tables.require("triton")
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks.static_counts", "--only", work],
        cwd=tables.FOLDER.parents[1],
        env=os.environ | {"TRITON_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("| sm_") == 2
