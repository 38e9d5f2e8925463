"""Each barrier, wait, commit and fence of a generated kernel is needed, as the emulator shows."""

import re

import pytest

import te
from te.codegen.cuda import backend
from tests.cuda.kernels import FEATURES, HOPPER_FEATURES

pytestmark = pytest.mark.no_gpu
# Not __syncwarp: after ldmatrix or wgmma, which a warp runs as one, it has nothing left to do.
SYNCHRONIZATION = re.compile(
    r"\b(?:__syncthreads|te_copy_(?:commit|wait)|te_fence_proxy|te_barrier_\w+|te_map_publish"
    r"|te_wgmma_(?:fence|commit|wait))(?:<\d+>)?\([^;]*\);"
)
WITH_SHARED_MEMORY = [
    "shared tiles", "tails", "symbolic sizes", "double buffer", "pipeline", "register tiles",
    "halo", "whole warps", "partial warps", "spaced threads", "dynamic shared", "reused shared",
    "tensor cores", "fragments", "two kernels",
]  # fmt: skip


def remove_each_in_turn(case, monkeypatch, message):
    source, code = case.check().get_source(), backend.Code
    found = list(SYNCHRONIZATION.finditer(source, source.index("// Grid")))
    assert found
    for match in found:
        mutant = f"{source[: match.start()]};{source[match.end() :]}"
        monkeypatch.setattr(
            backend, "Code", lambda name, _, *rest, x=mutant, **more: code(name, x, *rest, **more)
        )
        with pytest.raises(te.DeviceError, match=message):
            case.check()


@pytest.mark.parametrize("feature", WITH_SHARED_MEMORY)
def test_barriers_and_asynchronous_copies(feature, monkeypatch):
    message = r"(race on|reads) \S+\[\d+\].* shared memory"
    remove_each_in_turn(FEATURES[feature](), monkeypatch, message)


@pytest.mark.sweep(cases=2)
@pytest.mark.parametrize("feature", HOPPER_FEATURES)
def test_mbarriers_fences_and_warp_groups(feature, monkeypatch):
    message = "shared memory|deadlock|wrongly"
    remove_each_in_turn(HOPPER_FEATURES[feature](), monkeypatch, message)
